package segment

import (
	"slices"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// Pushes to one end of a list add up to one push, pops from it to one pop, and lengths to one. That is the cheapest step for any number
// of callers. Nothing else joins them, so a full server or a broken segment fails only those that it would have failed alone.
var joinable = [...]string{"LPUSH", "RPUSH", "LPOP", "RPOP", "LLEN"}

// parcel is one caller's steps, which all have the same joinable verb.
type parcel struct {
	route *route
	steps []Step
	ttl   time.Duration

	// These are as Store.run returns them.
	replies []resp.Value
	anchor  *Anchor
	err     error
}

// elements returns how many a push or a pop is about.
func (step Step) elements() int {
	if len(step.Indexes) == 0 {
		return len(step.Args)
	}
	count := exact(step.Indexes[0])
	return int(min(max(count, -count), form.TripSize+1))
}

// sizeToJoin returns how much of a shared trip some steps take, or 0 if they cannot be joined.
func sizeToJoin(a *Anchor, steps []Step) int {
	elements, bytes := 0, 0
	for _, step := range steps {
		if step.Verb != steps[0].Verb || !slices.Contains(joinable[:], step.Verb) || step.elements() == 0 && step.Verb != "LLEN" {
			return 0
		}
		elements += max(step.elements(), 1)
		for _, element := range step.Args {
			bytes += len(element)
		}
	}
	if elements > form.TripSize {
		return 0
	}
	if len(steps[0].Indexes) > 0 && a.Size < MaxSize { // its segments are short because its elements are long
		bytes = elements * segmentBytes / int(a.Size)
	}
	return form.SizeOf(elements, bytes)
}

// send is Store.run for the first n steps. It joins them if it can, with those of other callers too.
func (w *listWork) send(c *form.Client, n int, atomic bool) ([]resp.Value, *Anchor, error) {
	steps, ttl := w.steps[:n], form.TTLOf(w.requests[:n])
	size := sizeToJoin(w.anchor, steps)
	if atomic || size == 0 {
		return Store{c.Conn}.run(c.Ctx, w.anchor, steps, atomic, ttl, nil)
	}
	p := &parcel{route: w.route, steps: steps, ttl: ttl}
	sharing := &w.route.sharing[slices.Index(joinable[:], steps[0].Verb)]
	var err error
	switch {
	case !w.mayShare:
		sendJoined(c, []*parcel{p})
	case strings.HasSuffix(steps[0].Verb, "POP"):
		err = sharing.Take(c, p, size, sendJoined)
	default:
		err = sharing.Do(c, p, size, sendJoined)
	}
	if err != nil {
		return nil, nil, err
	}
	return p.replies, p.anchor, p.err
}

// sendJoined runs the steps of some parcels as one, and deals its reply out.
func sendJoined(c *form.Client, parcels []*parcel) {
	all, ttl := Step{Verb: parcels[0].steps[0].Verb}, time.Duration(0)
	for _, p := range parcels {
		for _, step := range p.steps {
			all.Args = append(all.Args, step.Args...)
			if len(all.Indexes) == 0 {
				all.Indexes = slices.Clone(step.Indexes)
			} else {
				all.Indexes[0] += step.Indexes[0]
			}
		}
		ttl = max(ttl, p.ttl)
	}
	replies, now, err := Store{c.Conn}.run(c.Ctx, parcels[0].route.anchor.Load(), []Step{all}, false, ttl, nil)
	var length int64 // before the pushes
	var popped []resp.Value
	if len(replies) > 0 {
		length, popped = replies[0].Int-int64(len(all.Args)), replies[0].Elems
	}
	for _, p := range parcels {
		p.anchor, p.err = now, err
		for i := 0; i < len(p.steps) && len(replies) > 0; i++ {
			var reply resp.Value // a pop that finds the list empty gets null
			if n := p.steps[i].elements(); len(all.Indexes) == 0 {
				length += int64(n)
				reply = resp.NewInt(length)
			} else if n = min(n, len(popped)); n > 0 {
				reply, popped = resp.Value{Kind: resp.Array, Elems: popped[:n:n]}, popped[n:]
			}
			p.replies = append(p.replies, reply)
		}
	}
}
