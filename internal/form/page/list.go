package page

import (
	"slices"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// A list's items have no identity, and every push, pop or removal before a place changes its index. So each page is read together with
// the overlap, which is the last items that the reply has, and goes on after those. It accepts a place in two cases:
//
//  1. The list is still: its outline has not changed since before the last page, and the overlap is where it was.
//  2. The overlap occurs exactly once among the items around that place, as far to each side as the list can be seen to have moved.
//
// If it occurs twice, as among equal items, the place cannot be told. If it does not occur, the search widens, and then
// tries the items before the overlap, since one of its own may have been removed or changed.
const (
	// An overlap has overlapItems, or fewer that have overlapBytes.
	overlapItems, overlapBytes = 32, 64 << 10
	// maxReach is the most pages to each side of a search, and maxRetreats how many earlier overlaps are tried.
	maxReach, maxRetreats = 4, 3
	// endItems is the most items of each end in an outline, as in first.lua.
	endItems = 8

	errRepeats  = lostPlace("the list is changing, and its items repeat, so a place in it cannot be found again")
	errTooQuick = lostPlace("the list changes faster than a place in it can be found again")
)

// outline is a list's length, and digests of its two ends.
type outline struct {
	length     int64
	head, tail string
}

func outlineOf(v resp.Value) outline { return outline{v.Elems[0].Int, v.Elems[1].Str, v.Elems[2].Str} }

// listWalk is how far a reading of a list has come.
type listWalk struct {
	*reading
	next     int64 // the index after the reply's last item, when that was last seen
	endItems int
	// An outline follows each page. Latest is the last one, and earlier is from before the reply's last items were read.
	earlier, latest outline
	moving          bool // the list has been seen to change
}

// readList takes the first page, and the outline at that instant.
func (r *reading) readList(items []string, first outline) error {
	w := &listWalk{reading: r, next: r.before + int64(len(items)), endItems: min(r.size, endItems), earlier: first, latest: first}
	if r.start < 0 && r.stop >= 0 { // such a range has no end that stays in place
		r.Query = new(*r.Query)
		r.count, r.stop = r.inRange, -1
	}
	err := r.reply.Add(items)
	for done := false; err == nil && !done && !r.full(); {
		if int64(r.reply.Len()) > 2*r.length {
			return errTooQuick // it might never reach the end
		}
		done, err = w.advance()
	}
	return err
}

// advance adds a page to the reply, and reports whether that was the last.
func (w *listWalk) advance() (done bool, err error) {
	for range 1 + maxRetreats {
		overlap, complete := w.overlap()
		found, done, err := w.readAfter(overlap, complete)
		if found || err != nil {
			return done, err
		}
		w.reply.cut(w.reply.Len() - len(overlap))
		w.next -= int64(len(overlap))
	}
	return false, errTooQuick
}

// overlap returns the reply's last items, and whether they are enough to search for.
func (w *listWalk) overlap() (items []string, complete bool) {
	bytes := 0
	for _, item := range slices.Backward(w.reply.items) {
		items, bytes = append(items, item), bytes+len(item)
		if complete = len(items) == overlapItems || bytes >= overlapBytes; complete {
			break
		}
	}
	slices.Reverse(items)
	return items, complete
}

// readAfter adds what follows the overlap to the reply, if it finds that.
func (w *listWalk) readAfter(overlap []string, complete bool) (found, done bool, err error) {
	n, farthest := int64(len(overlap)), int64(maxReach*max(w.size, len(overlap)))
	var reach int64
	if w.moving {
		reach = 2 * n
	}
	for {
		from, before := max(0, w.next-n-reach), w.latest
		items, atEnd, err := w.window(from, w.next+reach+int64(w.size))
		if err != nil {
			return false, false, err
		}
		places, expected := occurrences(items, overlap), int(w.next-n-from)
		at, needed := expected, 2*n
		if w.earlier.head != w.latest.head { // pushes and pops at the tail move nothing
			needed += max(w.latest.length-w.earlier.length, w.earlier.length-w.latest.length)
		}
		still := !w.moving && w.earlier == before && before == w.latest && slices.Contains(places, expected)
		w.moving = !still
		switch {
		case still:
		case !complete || needed > farthest:
			return false, false, errTooQuick
		case len(places) > 1:
			return false, false, errRepeats
		case len(places) == 0 && reach == farthest:
			return false, false, nil
		case len(places) == 0 || reach < needed:
			reach = min(max(4*reach, 2*needed), farthest)
			continue
		default:
			at = places[0]
		}
		w.next, w.earlier = from+int64(len(items)), before
		w.size = nextSize(w.size, inPage["list"], bytesOf(items), len(items))
		return true, atEnd, w.reply.Add(items[at+len(overlap):])
	}
}

// window reads the items from one index up to another, and then the outline. It reports whether they reach the end of the range.
func (w *listWalk) window(from, to int64) (items []string, atEnd bool, err error) {
	stop := to - 1
	if w.stop < -1 && to > w.latest.length+w.stop { // only the server can count from the tail at the same instant
		stop = w.stop
	}
	page, after := upstream.Keyed("lrange", w.Key(), from, stop), endsScript.Call([]string{w.Key()}, w.endItems)
	page.Shape = upstream.List
	if err := upstream.RunAll(w.c.Ctx, w.c.Conn, page, after); err != nil {
		return nil, false, err
	}
	if w.latest = outlineOf(after.Reply); w.latest.length == 0 {
		return nil, false, ErrGone
	}
	items = page.Strings()
	return items, stop < 0 || int64(len(items)) < to-from, nil
}

// occurrences returns every index at which items has the run.
func occurrences(items, run []string) (places []int) {
	for at := 0; at+len(run) <= len(items); at++ {
		if slices.Equal(items[at:at+len(run)], run) {
			places = append(places, at)
		}
	}
	return places
}
