package segment

import (
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

const errLimit = form.ErrLimit + " one pop, or an LRANGE in a transaction, can take at most 10,000 elements of a segmented list; take fewer at a time"

// listWork is the requests of a pipeline on one segmented list.
type listWork struct {
	Batch
	route    *route
	requests []*form.Request // those that have not run, in order
	steps    []Step          // one for each
}

func newWork(r *form.Request) *listWork {
	rt := r.Route.(*route)
	return &listWork{Batch: Batch{Anchor: rt.anchor.Load()}, route: rt}
}

// add takes a request, or answers it if its arguments are wrong.
func (w *listWork) add(r *form.Request) {
	step, err := handlers[r.Name].step(r)
	r.Finish(resp.Value{}, err)
	if err == nil {
		w.requests, w.steps = append(w.requests, r), append(w.steps, step)
	}
}

// inOneScript returns how many of the steps may go in one script. A script gives the list its guard's TTL at its
// end, so a step that looks at the TTL after a guarded write waits for the next script.
func (w *listWork) inOneScript() int {
	guarded := false
	for i, step := range w.steps {
		if i == MaxSteps || guarded && (step.Verb == "EXPIRE" || step.Verb == "DEADLINE") {
			return i
		}
		guarded = guarded || w.requests[i].TTL > 0
	}
	return len(w.steps)
}

// Serve implements form.Form. Each round trip has one script for each list.
func (Form) Serve(c *form.Client, requests []*form.Request) {
	var works []*listWork
	byKey := map[string]*listWork{}
	for _, r := range requests {
		if byKey[r.Key] == nil {
			byKey[r.Key] = newWork(r)
			works = append(works, byKey[r.Key])
		}
		byKey[r.Key].add(r)
	}
	for {
		works = slices.DeleteFunc(works, func(w *listWork) bool {
			for _, r := range w.requests {
				r.Again = w.Anchor == nil
			}
			return w.Anchor == nil || len(w.requests) == 0
		})
		if len(works) == 0 {
			return
		}
		batches := make([]*Batch, len(works))
		for i, w := range works {
			n := w.inOneScript()
			w.Batch = Batch{Anchor: w.Anchor, Steps: w.steps[:n], TTL: form.TTLOf(w.requests[:n])}
			batches[i] = &w.Batch
		}
		Store{c.Conn}.Run(c.Ctx, batches...)
		for _, w := range works {
			w.answer(c)
		}
	}
}

// Transact implements form.Form. The transaction becomes one script.
func (Form) Transact(c *form.Client, requests []*form.Request) (ran bool, err error) {
	w := newWork(requests[0])
	for _, r := range requests {
		w.add(r)
	}
	if len(w.steps) > 0 {
		w.Steps, w.Atomic, w.TTL = w.steps, true, form.TTLOf(w.requests)
		Store{c.Conn}.Run(c.Ctx, &w.Batch)
		w.answer(c)
	}
	return len(w.requests) == 0, w.Err
}

// answer takes the outcome of the batch.
func (w *listWork) answer(c *form.Client) {
	switch {
	case w.Err != nil: // what comes later must not overtake a step that may yet run
		for _, r := range w.requests {
			c.Answer(r, resp.Value{}, w.Err)
		}
		w.requests = nil
		return
	case w.Anchor == nil:
		c.Forget(w.requests[0].Key, w.route)
	default:
		w.route.anchor.Store(w.Anchor)
	}
	for _, reply := range w.Replies {
		r := w.requests[0]
		var err error
		switch from, to, long := Span(reply); {
		case long:
			reply, err = readSpan(c, w.Anchor, from, to)
		case OverLimit(reply):
			err = errLimit
		}
		if errors.Is(err, form.ErrChanged) {
			return // it was the last step, and is sent again
		}
		c.Answer(r, handlers[r.Name].reply(r, reply), err)
		r.HasTTL = r.TTL > 0
		w.requests, w.steps = w.requests[1:], w.steps[1:]
	}
}

func readSpan(c *form.Client, a *Anchor, from, to int64) (resp.Value, error) {
	reply, budget := resp.Value{Kind: resp.Array}, c.Budget()
	err := Store{c.Conn}.ReadSpan(c.Ctx, a, from, to, func(page []resp.Value) error {
		for _, element := range page {
			if err := budget.Spend(element.Str); err != nil {
				return err
			}
		}
		reply.Elems = append(reply.Elems, page...)
		return nil
	})
	return reply, err
}
