package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// maxPasses bounds how often work starts over because the key changes under it.
const maxPasses = 5

// Errors for a key that Run has nothing to do with.
var (
	ErrNoKey = errors.New("there is no such key")
	ErrType  = errors.New("only hashes, lists, sets and sorted sets have elements to archive")
)

var errSpread = errors.New("its buckets are spread, and only a hash in one slot can be read through; run keytamer split resize --placement together first")

// Preview counts what Run would move, and changes nothing.
func (a *Archiver) Preview(ctx context.Context, key string, s Selection) (Result, error) {
	j := a.newJob(key)
	err := j.begin(ctx, &s)
	if err == nil {
		err = j.pass(ctx, &s, func(_ string, elements []cold.Element) (int, error) {
			j.count(elements, strings.Repeat("1", len(elements)))
			return len(elements), nil
		})
	}
	return j.outcome("read", err)
}

// Run moves a key's cold elements to the store.
func (a *Archiver) Run(ctx context.Context, key string, s Selection) (Result, error) {
	j := a.newJob(key)
	if err := j.begin(ctx, &s); err != nil && !errors.Is(err, ErrNoKey) { // a killed run may have emptied it
		return j.outcome("archive", err)
	}
	err := j.owning(ctx, func() error {
		j.Result = Result{Key: j.Key}
		if err := j.begin(ctx, &s); err != nil && (!errors.Is(err, ErrNoKey) || len(j.batches) == 0) {
			return err
		}
		if s.Through {
			if err := j.allowThrough(ctx); err != nil {
				return err
			}
		}
		if j.Type == "none" {
			return nil
		}
		return j.move(ctx, &s)
	})
	return j.outcome("archive", err)
}

// Backup moves all of a key to the store, so that nothing is left of it but the anchor and the empty parts of a split key or a segmented list.
func (a *Archiver) Backup(ctx context.Context, key string) (Result, error) {
	j, s := a.newJob(key), &Selection{Oldest: "tail", backup: true}
	err := j.owning(ctx, func() error {
		j.Result = Result{Key: j.Key}
		for pass := 0; ; pass++ {
			keyType := j.Type
			err := j.begin(ctx, s)
			if errors.Is(err, ErrNoKey) || err == nil && j.total == 0 {
				j.Type, j.Skipped = cmp.Or(keyType, j.Type), 0
				break
			}
			if err == nil && pass == maxPasses {
				err = errors.New("clients keep writing to it; what has left it is in the store. Stop them and run this again, or run keytamer archive restore")
				if j.Type == "hash" && j.split == nil && !j.Force {
					err = fmt.Errorf("its last %d fields have TTLs of their own, which a backup cannot keep (add --force to take them without), or %w", j.total, err)
				}
			}
			if err == nil {
				err = j.move(ctx, s)
			}
			if err != nil {
				return err
			}
		}
		if current(j.batches) < len(j.batches) {
			if _, err := j.ship(ctx, s, Batch{Type: typeDeleted}, nil); err != nil {
				return err
			}
		}
		j.run.Through = false
		return nil
	})
	return j.outcome("back up", err)
}

// begin looks at the key, and refuses one that the selection does not fit.
func (j *job) begin(ctx context.Context, s *Selection) (err error) {
	j.Type, err = j.look(ctx)
	switch {
	case err != nil:
		return err
	case j.Type == "none":
		return ErrNoKey
	case s.backup && j.split != nil && j.split.Timed() && !j.Force:
		return errors.New("a group of its fields has a TTL, which a backup cannot keep; add --force to take them without")
	case !hasElements(j.Type) && s.backup:
		j.total = 1
		return nil
	case !hasElements(j.Type):
		return fmt.Errorf("it is a %s, and %w", j.Type, ErrType)
	}
	if err := s.check(j.Type); err != nil {
		return err
	}
	j.total, err = j.length(ctx)
	return err
}

func (j *job) allowThrough(ctx context.Context) error {
	t, ok := j.Store.(tables)
	if !ok {
		return errNoIndex
	}
	if err := j.checkEviction(ctx); err != nil {
		return err
	}
	switch ttl, err := j.ttl(ctx); {
	case err != nil:
		return err
	case ttl > 0:
		return errors.New("it has a TTL, and its archived fields would be read through after it has expired; PERSIST it, or take archive out of its rule")
	case j.split != nil && j.split.Timed():
		return errors.New("a group of its fields has a TTL, and its archived fields would be read through after it has expired; take archive out of its rule")
	case j.spread():
		return errSpread
	}
	if err := t.addIndex(ctx); err != nil {
		return err
	}
	seq, err := j.next(ctx, "")
	if err != nil {
		return err
	}
	j.run.Through = true
	return j.run.Open(ctx, seq)
}

// move makes a pass that ships what is cold, and another if the key is split or merged meanwhile, or its server replaced.
func (j *job) move(ctx context.Context, s *Selection) error {
	for pass := 1; ; pass++ {
		keyType := j.Type
		before := j.processes(ctx)
		err := j.pass(ctx, s, func(end string, elements []cold.Element) (int, error) {
			b := Batch{Type: keyType, End: end}
			if !hasElements(keyType) && keyType != "string" {
				b.Type = typeDump
			}
			return j.ship(ctx, s, b, elements)
		})
		if err == nil && j.processes(ctx) != before { // a cursor skips elements on another server than its own
			err = form.ErrChanged
		}
		if !errors.Is(err, form.ErrChanged) || pass == maxPasses {
			return err
		}
		j.Undated = 0
		if err := j.begin(ctx, s); errors.Is(err, ErrNoKey) {
			j.Type = keyType
			return nil
		} else if err != nil {
			return err
		}
	}
}

// sink takes a batch of cold elements, and returns how many of them it has dealt with.
type sink func(end string, elements []cold.Element) (int, error)

// pile collects one batch.
type pile struct {
	elements []cold.Element
	bytes    int
}

func (j *job) add(p *pile, e cold.Element) (full bool) {
	p.elements, p.bytes = append(p.elements, e), p.bytes+sizeOf(e)
	return len(p.elements) >= cmp.Or(j.Batch, DefaultBatch) || p.bytes >= batchBytes
}

func (j *job) pass(ctx context.Context, s *Selection, take sink) error {
	switch {
	case j.Type == "list":
		return j.passList(ctx, s, take)
	case !hasElements(j.Type):
		e, err := j.whole(ctx)
		if err == nil {
			_, err = take("", []cold.Element{e})
		}
		return err
	case s.KeepLast > 0:
		lowest, err := j.nthScore(ctx, s.KeepLast)
		if err != nil {
			return err
		}
		s.lowestKept = &lowest
	}
	var p pile
	names := map[string]bool{}
	flush := func() (err error) {
		if len(p.elements) > 0 {
			_, err = take("", p.elements)
		}
		p = pile{elements: p.elements[:0]}
		clear(names)
		return err
	}
	if err := j.scan(ctx, func(e cold.Element) error {
		if names[e.Name] || !j.isCold(s, e) {
			return nil
		}
		names[e.Name] = true
		if j.add(&p, e) {
			return flush()
		}
		return nil
	}); err != nil {
		return err
	}
	return flush()
}

// passList takes items from the old end, up to the first that stays. Taking one out of the middle would walk the list.
func (j *job) passList(ctx context.Context, s *Selection, take sink) error {
	end, err := j.oldestEnd(ctx, s)
	if err != nil {
		return err
	}
	var size upstream.Page
	var page []string
	var done, skip int64 // skip counts the items that a preview has dealt with, which are still there
	for stalls := 0; stalls < maxPasses; {
		length, err := j.length(ctx)
		if err != nil {
			return err
		}
		var p pile
		room, full, warm := min(length-s.KeepLast-skip, j.total-done), false, false
		for j.Undated = 0; !full && !warm && int64(len(p.elements)) < room; {
			have := int64(len(p.elements))
			if page, err = j.items(ctx, end, skip+have, min(int64(size.Next(page)), room-have)); err != nil {
				return err
			}
			warm = len(page) == 0
			for i := 0; i < len(page) && !full && !warm; i++ {
				e := cold.Element{Value: page[i]}
				warm = !j.isCold(s, e)
				full = !warm && j.add(&p, e)
			}
		}
		if len(p.elements) == 0 {
			return nil
		}
		n, err := take(end, p.elements)
		j.Skipped = 0 // what has not left is read again
		if err != nil {
			return err
		}
		stalls++
		if n > 0 {
			stalls = 0
		}
		done += int64(n)
		if j.run == nil {
			skip = done
		}
		j.show("reading", done)
	}
	return fmt.Errorf("clients keep changing the list's %s, so no item there stays long enough to be archived; is that its old end?", end)
}
