package conformance

import (
	"fmt"
	"iter"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	storedform "github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

func withBuckets(shape plan.Shape, buckets int) plan.Shape {
	shape.Buckets = buckets
	return shape
}

func (tw *twins) abortSplit() { tw.op.Must(tw.op.Abort(tw.Context(), migrate.Subject{Name: tw.key})) }

// phases takes the key through a split, a resize and a merge, and yields the name of each phase.
// No migrator runs in between, so the followers fall behind.
func (tw *twins) phases(shape plan.Shape) iter.Seq[string] {
	op, key := tw.op, tw.key
	copyTo := func(buckets, percent int) {
		op.Begin(key, withBuckets(shape, buckets))
		op.Copy(key)
		op.Read(key, percent)
	}
	decide := func(keep string) {
		_, err := op.Store().Edit(tw.Context(), op.Anchor(key), func(a *bucket.Anchor) { a.Keep, a.Plan = keep, a.Plan+1 })
		op.Must(err)
	}
	steps := []struct {
		name string
		do   func()
	}{
		{"not split", func() {}},
		{"copying", func() { op.Begin(key, withBuckets(shape, 16)) }},
		{"ready", func() { op.Copy(key) }},
		{"gray read", func() { op.Read(key, 50) }},
		{"observation", func() { op.Read(key, 100) }},
		{"rolled back", func() { op.Read(key, 0) }},
		{"aborting", func() { op.Read(key, 50); decide("old") }},
		{"aborted", tw.abortSplit},
		{"cleanup", func() { copyTo(16, 50); decide("new") }},
		{"done", func() { op.Must(op.Finish(tw.Context(), migrate.Subject{Name: key})) }},
		{"resizing", func() { copyTo(1024, 20) }},
		{"resized", func() { op.Complete(key) }},
		{"merging", func() { copyTo(0, 50) }},
		{"merged", func() { op.Complete(key) }},
	}
	return func(yield func(string) bool) {
		for _, step := range steps {
			step.do()
			if !yield(step.name) {
				return
			}
		}
	}
}

func liveThroughPhases(tw *twins, shape plan.Shape) {
	shape.Lanes = 8
	rounds := 40
	if shape.Groups != nil {
		rounds = 15 // only the choice of a field's bucket differs
	}
	tw.fill(250)
	for tw.stage = range tw.phases(shape) {
		tw.exercise(rounds, nil)
	}
	tw.wantNoParts()
}

func (tw *twins) wantNoParts() {
	tw.Helper()
	if parts := tw.parts(); len(parts) > 0 {
		tw.Errorf("the merge has left %q", parts)
	}
}

// dieInPhases has a key of three elements keep becoming empty and losing its TTL, until it is deleted.
func dieInPhases(tw *twins, shape plan.Shape) {
	for _, phase := range []string{"copying", "gray read", "observation", "aborting", "done", "merging"} {
		tw.rename(pick(tw.generator, oddNames...))
		tw.fill(3)
		for tw.stage = range tw.phases(shape) {
			if tw.stage == phase {
				break
			}
		}
		tw.lethal, tw.apps = false, tw.site.apps
		tw.exercise(75, nil)
		tw.lethal = true
		for tw.op.Anchor(tw.key) != nil {
			tw.exercise(10, nil)
		}
		tw.exercise(10, nil)
		tw.wantNoParts()
	}
}

func (tw *twins) chunkStore() chunk.Store {
	store, err := chunk.StoreFor(tw.site.archiver.Conn, tw.site.rules(config.Enforce), tw.key)
	tw.op.Must(err)
	return store
}

func (tw *twins) takeStringOver() {
	_, err := tw.chunkStore().TakeOver(tw.Context(), tw.key, tw.form.rule(tw.site, config.Enforce).Chunk.WithDefaults())
	tw.op.Must(err)
}

func (tw *twins) restoreString() {
	_, err := tw.chunkStore().Restore(tw.Context(), tw.key)
	tw.op.Must(err)
}

func (tw *twins) checkChunksOutliveManifest() {
	tw.Helper()
	d := tw.describe()
	if d.Form != storedform.Chunks {
		return
	}
	names := tw.op.Keys("kt:*:" + d.Manifest.ID + ":c*")
	own, chunks := tw.op.Direct.PTTL(tw.Context(), tw.key).Val(), tw.op.Direct.PTTL(tw.Context(), names[len(names)-1]).Val()
	if own == -1 && chunks != -1 || own > 0 && (chunks < own || chunks > own+10*time.Minute) {
		tw.Fatalf("the manifest's TTL is %v, and a chunk's %v", own, chunks)
	}
}

func liveAsString(tw *twins) {
	seen := map[storedform.Name]int{}
	for seen[tw.form.described] < 30 || seen[storedform.Plain] < 30 {
		if seen[storedform.Plain] > 5000 {
			tw.Fatalf("the key was seen as %v, want much of %s too", seen, tw.form.described)
		}
		tw.exercise(50, func() {
			switch tw.IntN(25) {
			case 0:
				tw.takeStringOver()
			case 1:
				tw.restoreString()
			}
			tw.checkChunksOutliveManifest()
			seen[tw.describe().Form]++
		})
	}
	tw.same(alone, on("del"))
	tw.wantNothingLeft()
}

const segmentSize = 7

func (tw *twins) lists() segment.Store { return segment.Store{Conn: tw.site.archiver.Conn} }

// turnList starts to cut a list into segments, or to merge it.
func (tw *twins) turnList(size int, merging bool) {
	tw.Helper()
	a, err := tw.lists().Start(tw.Context(), tw.key, size)
	tw.op.Must(err)
	_, err = tw.lists().Turn(tw.Context(), a, merging)
	tw.op.Must(err)
}

// moveItems takes a few items across the cut, and reports whether there is more to do.
func (tw *twins) moveItems(n int) bool {
	tw.Helper()
	a := tw.describe().List
	if a == nil {
		return false
	}
	a, _, _, err := tw.lists().Move(tw.Context(), a, n)
	tw.op.Must(err)
	return a != nil && (a.Merging || a.Left() > 0)
}

// convertList takes a list all the way into segments, or back.
func (tw *twins) convertList(merging bool) {
	tw.Helper()
	tw.turnList(segmentSize, merging)
	for more := true; more; {
		more = tw.moveItems(100)
	}
}

func (tw *twins) checkSegments() {
	tw.Helper()
	a := tw.describe().List
	if a == nil {
		return
	}
	for _, name := range tw.parts() {
		part, _ := keyname.ParsePart(name)
		if part.Role == keyname.Segment && (!a.Has(part) || tw.op.Direct.LLen(tw.Context(), name).Val() > a.Size) {
			tw.Fatalf("%s: %q is left over or too long in %+v", tw.stage, name, a)
		}
	}
}

func (tw *twins) moveSlowly() { tw.moveItems(1 + tw.IntN(4)) }

func liveAsList(tw *twins) {
	tw.fill(300)
	tw.stage = "plain"
	tw.exercise(40, nil)
	for _, merging := range []bool{false, true, false, true} {
		tw.stage = fmt.Sprint("merging: ", merging)
		tw.same(alone, on("rpush", names(few))) // so that the list exists
		tw.turnList(segmentSize, merging)
		tw.exercise(60, tw.moveSlowly)
	}
	for _, merging := range []bool{false, true} {
		tw.stage = fmt.Sprint("merged: ", merging)
		tw.same(alone, on("rpush", names(few)))
		tw.convertList(merging)
		tw.exercise(100, nil)
	}
	tw.wantNoParts()
}

// dieAsList has a short list keep becoming empty, losing its TTL and being deleted.
func dieAsList(tw *twins) {
	tw.lethal, tw.elements = true, 12
	for range 25 {
		size := pick(tw.generator, 1, 2, 5)
		tw.stage = fmt.Sprint("in segments of ", size)
		tw.same(alone, on("rpush", names(12)))
		tw.turnList(size, tw.IntN(4) == 0)
		tw.exercise(20, pick(tw.generator, nil, tw.moveSlowly))
		tw.same(alone, parse("unlink K A"))
		tw.wantNothingLeft()
	}
}
