package archive

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// discardBatch is the most elements in a batch that no store takes. A small one is fresh when it is removed.
const discardBatch = 1024

// sink takes a batch of cold elements, and returns how many of them it has dealt with.
type sink func(end string, elements []cold.Element) (int, error)

// pile collects one batch.
type pile struct {
	elements    []cold.Element
	bytes, most int
}

func (j *job) newPile(s *Selection) *pile {
	if s.Discard {
		return &pile{most: cmp.Or(j.Batch, discardBatch)}
	}
	return &pile{most: cmp.Or(j.Batch, DefaultBatch)}
}

func (p *pile) add(e cold.Element) (full bool) {
	p.elements, p.bytes = append(p.elements, e), p.bytes+sizeOf(e)
	return len(p.elements) >= p.most || p.bytes >= batchBytes
}

// handTo gives the batch to a sink, unless it is empty, and begins another.
func (p *pile) handTo(take sink) (err error) {
	if len(p.elements) > 0 {
		_, err = take("", p.elements)
	}
	p.elements, p.bytes = p.elements[:0], 0
	return err
}

// pass gives take the key's cold elements, a batch at a time.
func (j *job) pass(ctx context.Context, s *Selection, take sink) error {
	if s.Linked != nil {
		take = j.sifting(ctx, s, take)
	}
	switch {
	case j.Type == "list":
		return j.passList(ctx, s, take)
	case j.Type == "stream":
		return j.passStream(ctx, s, take)
	case hasMembers(j.Type):
		return j.passMembers(ctx, s, take)
	}
	e, err := j.whole(ctx)
	if err == nil {
		_, err = take("", []cold.Element{e})
	}
	return err
}

// sifting returns a sink that gives take only the elements that their named keys let go.
func (j *job) sifting(ctx context.Context, s *Selection, take sink) sink {
	return func(end string, elements []cold.Element) (int, error) {
		going, live, err := s.Linked.Sift(ctx, j.key.Name, j.Type, elements)
		j.edges.staying(live...)
		if err == nil {
			err = s.Linked.Measure(ctx, j.key.Name, j.Type, going, j.edges != nil)
		}
		if err != nil || len(going) == 0 {
			return 0, err
		}
		return take(end, going)
	}
}

func (j *job) passMembers(ctx context.Context, s *Selection, take sink) error {
	if err := j.findLowestKept(ctx, s); err != nil {
		return err
	}
	p, names := j.newPile(s), map[string]bool{}
	if err := j.scan(ctx, func(e cold.Element) error {
		if !j.isCold(s, e) {
			j.edges.staying(e)
			return nil
		}
		if names[e.Name] { // a scan may give one twice
			return nil
		}
		names[e.Name] = true
		if !p.add(e) {
			return nil
		}
		clear(names)
		return p.handTo(take)
	}); err != nil {
		return err
	}
	return p.handTo(take)
}

// passList takes items from the old end, up to the first that stays. Taking one out of the middle would walk the list.
func (j *job) passList(ctx context.Context, s *Selection, take sink) error {
	end, err := j.oldestEnd(ctx, s)
	if err != nil {
		return err
	}
	var missed *cold.Element // the first of the last batch, if none of that has left
	var done int64
	for misses, pushedOver := 0, 0; pushedOver < maxPasses; {
		var skip int64
		if j.edges != nil { // what a preview has dealt with is still there
			skip = done
		}
		items, full, err := j.coldItems(ctx, s, end, skip, j.total-done)
		if err != nil || len(items) == 0 || misses == maxPasses { // or consumers take the last few first, each time
			return cmp.Or(err, j.edges.listRest(ctx, end, skip))
		}
		if missed != nil && slices.Contains(items, *missed) {
			pushedOver++
		} else if missed != nil && !full {
			misses++
		}
		n, err := take(end, items)
		j.Skipped = 0 // what has not left is read again
		switch {
		case err != nil:
			return err
		case n > 0:
			missed, misses, pushedOver = nil, 0, 0
		default:
			missed = &items[0]
			if full { // consumers have popped it all, which counts towards the end as well
				n = len(items)
			}
		}
		done += int64(n)
		j.show("reading", done)
	}
	return fmt.Errorf("clients keep pushing to the list's %s, so no item there stays long enough to be taken out; is that its old end?", end)
}

// coldItems reads a batch of at most so many items from a list's old end, past the first skip.
func (j *job) coldItems(ctx context.Context, s *Selection, end string, skip, most int64) (items []cold.Element, full bool, err error) {
	length, err := j.length(ctx)
	p, room := j.newPile(s), min(length-s.KeepLast-skip, most)
	var page []string
	j.Undated, j.Unnamed = 0, 0
	for err == nil && int64(len(p.elements)) < room {
		have := int64(len(p.elements))
		if page, err = j.items(ctx, end, skip+have, min(int64(j.page.Next(page)), room-have)); len(page) == 0 {
			break
		}
		for _, item := range page {
			if e := (cold.Element{Value: item}); !j.isCold(s, e) {
				return p.elements, false, nil
			} else if p.add(e) {
				return p.elements, true, nil
			}
		}
	}
	return p.elements, false, err
}

// passStream takes entries from the oldest on, up to the first that stays.
func (j *job) passStream(ctx context.Context, s *Selection, take sink) error {
	held, group, err := j.heldFrom(ctx, s)
	p, from, room := j.newPile(s), "-", j.total-s.KeepLast
	var page []cold.Element
	for warm := false; err == nil && room > 0 && !warm; {
		if page, err = j.entries(ctx, j.key.Name, from, "+", min(int64(j.page.After(bytesOf(page))), room)); len(page) == 0 {
			break
		}
		for i := 0; i < len(page) && !warm && err == nil; i++ {
			warm = !j.isCold(s, page[i])
			if !warm && held != "" && cold.CompareIDs(page[i].Name, held) >= 0 {
				warm, j.HeldBy, j.HeldAt = true, keyname.Escape(group), page[i].Name
			}
			if warm {
				break
			}
			from, room = "("+page[i].Name, room-1
			if p.add(page[i]) {
				err = p.handTo(take)
			}
		}
		j.show("reading", j.total-s.KeepLast-room)
	}
	if err == nil {
		err = p.handTo(take)
	}
	if err != nil {
		return err
	}
	return j.edges.streamRest(ctx, from)
}

func bytesOf(elements []cold.Element) (bytes int64) {
	for _, e := range elements {
		bytes += int64(sizeOf(e))
	}
	return bytes
}
