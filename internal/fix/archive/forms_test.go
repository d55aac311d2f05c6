package archive_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func (r *rig) wantForm(key string, want form.Name) {
	r.t.Helper()
	if d, err := stored.Describe(r.t.Context(), r.Conn, key); err != nil || d.Form != want {
		r.t.Fatalf("%s is in the form %q, want %q: %v", key, d.Form, want, err)
	}
}

func TestBackupOfChunkedAndOffloadedStrings(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	r := onSQLite(t, servers)
	r.Rules = []config.Rule{{Match: "*", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce, Over: config.KB, Size: config.KB, Compress: "none",
		Offload: &config.Offload{Over: 20 * config.KB, Store: t.TempDir()}}}}
	r.app = splittest.Hook(t, servers, config.Config{Rules: r.Rules})
	for name, repeats := range map[form.Name]int{form.Chunks: 200, form.Object: 2000} {
		key, value := string(name), strings.Repeat(item(0), repeats)
		r.do("set", key, value)
		r.wantForm(key, name)
		_, err := r.Run(ctx, key, olderThan(1))
		splittest.WantError(t, err, "it is a string")
		r.must(r.Backup(ctx, key))
		r.wantContent(key, nil)

		r.do("set", key, value+"newer")
		_, err = r.Restore(ctx, key)
		splittest.WantError(t, err, "never overwrites")
		r.do("del", key)
		r.must(r.Restore(ctx, key))
		r.wantContent(key, []string{value})
	}
}

// The changes in the lanes of the new side are more than one page of the scan could copy to the old side.
func TestAHalfSplitKeyNeedsNoMigrator(t *testing.T) {
	t.Parallel()
	servers := splittest.Cluster(redistest.StartCluster(t, 3, 0))
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	r.Batch = 2500
	for _, placement := range []config.Placement{config.Together, config.Spread} {
		key := string(placement)
		splittest.Fill(t, operator.Direct, key, "hash", 3500)
		operator.Begin(key, plan.Shape{Type: "hash", Buckets: 8, Lanes: 2, Placement: placement})
		operator.Copy(key)
		operator.Read(key, 50)
		for _, act := range []func() (archive.Result, error){
			func() (archive.Result, error) { return r.Run(t.Context(), key, archive.Selection{}) },
			func() (archive.Result, error) { return r.Restore(t.Context(), key) },
			func() (archive.Result, error) { return r.Preview(t.Context(), key, archive.Selection{}) },
		} {
			if result := r.must(act()); result.Elements != 3500 {
				t.Errorf("%s: %+v, want 3500 elements", key, result)
			}
		}
	}
}

func TestKeepLastReachesDeepIntoASplitKey(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	servers := splittest.Standalone(redistest.Start(t))
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	for from := 0; from < 202_000; from += 1000 {
		args := []any{"zadd", "z"}
		for i := from; i < from+1000; i++ {
			args = append(args, float64(i-101_000)/3, fmt.Sprint(i))
		}
		r.do(args...)
	}
	operator.Begin("z", plan.Shape{Type: "zset", Buckets: 4, Lanes: 2})
	for _, kept := range []int64{100_500, 101_500} { // the lowest score that stays is positive, and negative
		if result := r.must(r.Preview(t.Context(), "z", archive.Selection{KeepLast: kept})); result.Elements != 202_000-kept {
			t.Errorf("keeping %d would move %d, want %d", kept, result.Elements, 202_000-kept)
		}
	}
}

// cut gives a list an anchor, and takes at least so many of its items into segments of 7.
func (r *rig) cut(key string, items int64) {
	r.t.Helper()
	lists := segment.Store{Conn: r.Conn}
	a, err := lists.Start(r.t.Context(), key, 7)
	for err == nil && a.Left() > 0 && a.Len()-a.Left() < items {
		a, _, _, err = lists.Move(r.t.Context(), a, 7)
	}
	check(r.t, err)
}

func (r *rig) merge(key string) {
	r.t.Helper()
	lists := segment.Store{Conn: r.Conn}
	a, _, err := lists.Look(r.t.Context(), key)
	check(r.t, err)
	for a, err = lists.Turn(r.t.Context(), a, true); a != nil; {
		a, _, _, err = lists.Move(r.t.Context(), a, 7)
	}
	check(r.t, err)
}

func withLists(t *testing.T, servers splittest.Servers) *rig {
	t.Helper()
	r := onSQLite(t, servers)
	r.app = splittest.Hook(t, servers, splittest.Enforce("*", "list", ""))
	return r
}

func TestSegmentedLists(t *testing.T) {
	t.Parallel()
	for name, servers := range map[string]splittest.Servers{
		"old server": splittest.Standalone(redistest.Redis62.Start(t)), "cluster": splittest.Cluster(redistest.StartCluster(t, 3, 0)),
	} {
		t.Run(name, func(t *testing.T) {
			r, ctx := withLists(t, servers), t.Context()
			for _, inSegments := range []int64{0, 200, 400} {
				key := fmt.Sprint("list", inSegments)
				r.fill(key, "list", 400)
				r.do("expire", key, 100_000)
				want := r.content(key)
				r.cut(key, inSegments)
				for _, s := range []archive.Selection{olderThan(330), {KeepLast: 70, Oldest: "head"}} {
					preview, done := r.must(r.Preview(ctx, key, s)), r.must(r.Run(ctx, key, s))
					preview.Cut = nil
					if preview != done {
						t.Errorf("Preview=%+v and Run=%+v", preview, done)
					}
					r.wantCounts(key, 70, 330)
					r.must(r.Restore(ctx, key))
					r.wantContent(key, want)
				}
				r.must(r.Backup(ctx, key))
				r.wantCounts(key, 0, 400)
				r.must(r.Restore(ctx, key))
				r.wantContent(key, want)
				r.wantForm(key, form.Segments)
				if r.app.TTL(ctx, key).Val() <= 0 {
					t.Errorf("%s came back without its TTL", key)
				}

				// The form changes under a batch that is durable and has not left yet, and between two batches of a restore.
				r.must(r.meanwhile(func() { r.merge(key) }).Run(ctx, key, olderThan(100)))
				r.must(r.meanwhile(func() { r.cut(key, inSegments) }).Run(ctx, key, olderThan(200)))
				r.wantCounts(key, 200, 200)
				r.must(r.meanwhile(func() { r.merge(key) }).Restore(ctx, key))
				r.wantContent(key, want)
			}
		})
	}
}

func TestASegmentedListIsArchivedAboveMaxmemory(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	r := withLists(t, servers)
	r.fill("k", "list", 30)
	want := r.content("k")
	r.cut("k", 30)
	r.do("config", "set", "maxmemory", 1)
	r.must(r.Run(ctx, "k", olderThan(16)))
	_, err := r.Restore(ctx, "k")
	splittest.WantError(t, err, "OOM")
	r.do("config", "set", "maxmemory", 0)
	r.wantCounts("k", 14, 16)
	r.must(r.Restore(ctx, "k"))
	r.wantContent("k", want)
}

func TestKilledAnywhereOnAHalfCutList(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	r := withLists(t, splittest.Standalone(redistest.Start(t)))
	killedAnywhere(r, "list", func(key string) { r.cut(key, 90) })
}

// Between the archiver's calls a client pushes, pops at the old end, and a migrator moves the cut.
func TestASegmentedListUnderPushesAndPops(t *testing.T) {
	t.Parallel()
	r, ctx, random := withLists(t, splittest.Standalone(redistest.Start(t))), t.Context(), rand.New(rand.NewPCG(1, 4))
	r.fill("k", "list", 600)
	r.cut("k", 100)
	pushed, popped, a := 600, map[string]bool{}, r.Archiver
	a.Batch = 20
	a.Conn = interleaved{r.Conn, func() {
		switch dice := random.IntN(100); {
		case dice < 10:
			r.do("lpush", "k", item(pushed))
			pushed++
		case dice < 12:
			popped[r.app.RPop(ctx, "k").Val()] = true
		case dice < 14:
			d, err := stored.Describe(ctx, r.Conn, "k")
			check(t, err)
			_, _, _, err = segment.Store{Conn: r.Conn}.Move(ctx, d.List, 3)
			check(t, err)
		}
	}}
	if moved := r.must(a.Run(ctx, "k", olderThan(500))).Elements; moved < 400 || len(popped) == 0 {
		t.Errorf("%d items were archived and %d popped", moved, len(popped))
	}
	r.must(a.Restore(ctx, "k"))
	var want []string
	for i := pushed - 1; i >= 0; i-- {
		if !popped[item(i)] {
			want = append(want, item(i))
		}
	}
	r.wantContent("k", want)
}
