package bucket

import (
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
)

// NeedsTogether is the objection to a transaction on a spread key.
const NeedsTogether = "a transaction cannot be atomic over spread buckets; give the rule placement: together, or use a plain pipeline"

const (
	txWhole   = "a transaction on a split key can hold only element commands, DEL and expiry; send this one apart"
	txTimed   = "a transaction cannot be right on a hash whose groups expire by themselves; use a plain pipeline"
	txTooLong = "a transaction on a split key can touch at most 128 elements; send smaller ones"
)

func (f inBuckets) ObjectToTransaction(requests []*form.Request) (*form.Request, string) {
	first, alone := form.OnOneKey(f, requests)
	if !alone {
		return first, form.NeedsOneKey
	}
	elements := 0
	for _, r := range requests {
		h := handlers[r.Name]
		if h.steps == nil && h.inTransaction == nil {
			return r, txWhole
		}
		if r.Spec.Fits(len(r.Args)) {
			steps, _ := stepsFor(r, h) // a command that is wrong fails by itself
			elements += len(steps)
		}
	}
	switch {
	case first.Rule.Split.Placement == config.Spread:
		return first, NeedsTogether
	case slices.ContainsFunc(first.Rule.Split.Groups, func(g config.Group) bool { return g.TTL > 0 }):
		return first, txTimed
	case elements > Batch:
		return first, txTooLong
	}
	return nil, ""
}

// The transaction becomes one script.
func (inBuckets) Transact(fc *form.Client, requests []*form.Request) (ran bool, err error) {
	c, rt := newClient(fc), requests[0].Route.(*route)
	c.Served.Add(int64(len(requests)))
	for tries := new(retries); rt != nil; {
		a := rt.anchor
		if !a.Together() { // it was split under another rule
			return true, c.Refuse(requests[0], NeedsTogether)
		} else if a.Timed() {
			return true, c.Refuse(requests[0], txTimed)
		}
		var prepared []*stepped
		var steps []Step
		for _, request := range requests {
			if r := new(stepped); c.prepare(r, request, rt) {
				prepared, steps = append(prepared, r), append(steps, r.steps...)
			}
		}
		if len(steps) == 0 {
			return true, nil
		}
		if ttl := form.TTLOf(requests); ttl > 0 {
			steps = append(steps, wideStep("GUARD", nil, new(unlessItHasOne(ttl))))
		}
		side := rt.believed().Lane(a, a.LaneOf(a.placeStep(&steps[0]))).Side
		var out Outcome
		if out, ran, rt, err = c.sendAlone(rt, newTx(a, rt.believed(), steps), side, tries); ran {
			c.endTransaction(a, prepared, out)
			return true, nil
		}
	}
	return err != nil, err
}

func (c client) endTransaction(a *Anchor, requests []*stepped, out Outcome) {
	replies := out.Replies
	for _, r := range requests {
		for i := range r.steps {
			r.answer(i, replies[i], nil)
		}
		replies = replies[len(r.steps):]
	}
	if out.Emptied {
		c.Remember(a.Key, nil)
		// The key is deleted whatever happens here; gc finds buckets that stay behind.
		if err := c.store.DropParts(c.Ctx, a); err != nil && !errors.Is(err, context.Canceled) {
			c.Errors.Add(1)
		}
	}
}
