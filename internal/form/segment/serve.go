package segment

import (
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

const (
	errLimit            = form.ErrLimit + " one pop can take at most 10,000 elements of a segmented list; take fewer at a time"
	errTransactionLimit = form.ErrLimit + " in a transaction on a segmented list, a pop or an LRANGE can take at most 10,000 elements, " +
		"and LPOS, LREM and LINSERT must end near where they begin; take fewer at a time, or send the command apart"
)

// failureOf returns the error that a step's reply stands for, if any.
func failureOf(key string, reply resp.Value, inTransaction bool) error {
	switch {
	case reply.Str == "broken":
		return errBroken(key)
	case reply.Str != "limit":
		return nil
	case inTransaction:
		return errTransactionLimit
	}
	return errLimit
}

// listWork is the requests of a pipeline on one segmented list.
type listWork struct {
	anchor   *Anchor // the latest that is known, or nil once the key is no longer segmented
	route    *route
	requests []*form.Request // those that have not run, in order
	steps    []Step          // one for each
	mayShare bool            // they may share a script with other callers' requests
}

func newWork(r *form.Request) *listWork {
	rt := r.Route.(*route)
	return &listWork{anchor: rt.anchor.Load(), route: rt}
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
		if i == maxSteps || guarded && (step.Verb == "EXPIRE" || step.Verb == "DEADLINE") {
			return i
		}
		guarded = guarded || w.requests[i].TTL > 0
	}
	return len(w.steps)
}

// Each round trip has one script for each list.
func (inSegments) Serve(c *form.Client, requests []*form.Request) {
	if alone := handlers[requests[0].Name].alone; alone != nil {
		r := requests[0]
		reply, err := alone(c, r)
		r.Again = errors.Is(err, form.ErrChanged)
		if !r.Again {
			c.Answer(r, reply, err)
		}
		return
	}
	var works []*listWork
	byKey := map[string]*listWork{}
	for _, r := range requests {
		if byKey[r.Key] == nil {
			byKey[r.Key] = newWork(r)
			works = append(works, byKey[r.Key])
		}
		byKey[r.Key].add(r)
	}
	c.Interleave(len(works), func(c *form.Client, i int) {
		w := works[i]
		// A job that waited for other callers would hold up those that share its round trips.
		w.mayShare = len(works) == 1 && !slices.ContainsFunc(requests, func(r *form.Request) bool { return !r.MayShare })
		for w.anchor != nil && len(w.requests) > 0 {
			_ = w.run(c, w.inOneScript(), false) // the requests have the error
		}
		for _, r := range w.requests {
			r.Again = true
		}
	})
}

// The transaction becomes one script.
func (inSegments) Transact(c *form.Client, requests []*form.Request) (ran bool, err error) {
	w := newWork(requests[0])
	for _, r := range requests {
		w.add(r)
	}
	if len(w.steps) > 0 {
		err = w.run(c, len(w.steps), true)
	}
	return len(w.requests) == 0, err
}

// run sends the first n steps as one script, and answers the requests of those that have run.
func (w *listWork) run(c *form.Client, n int, atomic bool) (err error) {
	var replies []resp.Value
	replies, w.anchor, err = w.send(c, n, atomic)
	switch {
	case err != nil: // all fail, because what comes later must not overtake a step that may yet run
		for _, r := range w.requests {
			c.Answer(r, resp.Value{}, err)
		}
		w.requests = nil
	case w.anchor == nil:
		c.Forget(w.requests[0].Key, w.route)
	default:
		w.route.anchor.Store(w.anchor)
	}
	for _, reply := range replies {
		err := failureOf(w.requests[0].Key, reply, atomic)
		if err == nil && reply.Str != "" {
			reply, err = readSpan(c, w.anchor, w.requests[0], reply.Str)
		}
		if errors.Is(err, form.ErrChanged) {
			break // it was the last step, and is sent again
		}
		r := w.requests[0]
		c.Answer(r, handlers[r.Name].reply(r, reply), err)
		r.HasTTL = r.TTL > 0
		w.requests, w.steps = w.requests[1:], w.steps[1:]
	}
	return err
}
