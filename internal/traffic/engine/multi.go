package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	txSpread   = "a transaction cannot be atomic over spread buckets; give the rule placement: together, or use a plain pipeline"
	txWatching = "a transaction on a split key cannot depend on WATCH; send it without"
	txOthers   = "a transaction on a split key can hold no other key; send those apart, or use a plain pipeline"
	txWhole    = "a transaction on a split key can hold only element commands, DEL and expiry; send this one apart"
	txTimed    = "a transaction cannot be right on a hash whose groups expire by themselves; use a plain pipeline"
	txTooLong  = "a transaction on a split key can touch at most 128 elements; send smaller ones"

	errExecAbort = resp.ReplyError("EXECABORT Transaction discarded because of previous errors.")
)

// routeTransaction is Multi after the stages.
func (e *Engine) routeTransaction(ctx context.Context, conn upstream.Conn, watching bool, cmds []*Command) error {
	s := session{e, ctx, bucket.Store{Conn: conn}}
	requests := e.classifyAll(cmds)
	err := s.transact(requests, watching)
	if err != nil {
		fail(slices.DeleteFunc(requests, func(r *request) bool { return r.failure() != nil }), err)
	}
	return err
}

func (s *session) transact(requests []*request, watching bool) error {
	culprit, why := objectToTx(requests, watching)
	if culprit != nil && culprit.form == inChunks && why == "" {
		return s.stringTx(requests)
	}
	if culprit == nil || why != "" {
		for _, r := range requests {
			if s.wayOf(r); r.enforced || r.parted {
				if culprit.key != r.key {
					culprit, why = r, txOthers
				}
				return s.refuse(culprit, why).Err()
			}
		}
		if culprit != nil {
			s.observe(culprit, why)
		}
		_, err := s.passTx(requests)
		return err
	}
	var backoff upstream.Backoff
	for tries := 0; ; tries++ {
		if tries > 3 {
			if err := backoff.Wait(s.ctx); err != nil {
				return err
			}
		}
		if s.findParts(culprit); culprit.route != nil {
			if split, err := s.splitTx(culprit.route, requests); split {
				return err
			}
		} else if culprit.list != nil {
			if segmented, err := s.listTx(culprit.list, requests); segmented {
				return err
			}
		}
		suspects, err := s.passTx(requests)
		// An anchor turns every command away, so the transaction has either run or not.
		ran := slices.ContainsFunc(requests, func(r *request) bool { return r.Reply.Kind != resp.Error })
		if err != nil || ran || len(suspects) == 0 || !s.worthRepeating(suspects[0], map[string]string{}) {
			return err
		}
		if s.formHasChanged(requests) {
			return s.transact(requests, watching)
		}
	}
}

// objectToTx returns the first request that matches a rule, or one that
// keeps the transaction from being right on a split key, and why.
func objectToTx(requests []*request, watching bool) (*request, string) {
	i := slices.IndexFunc(requests, func(r *request) bool { return r.rule != nil })
	if i < 0 {
		return nil, ""
	}
	if !slices.ContainsFunc(requests, func(r *request) bool { return r.rule != nil && r.form != inChunks }) {
		return objectToStringTx(requests[i:])
	}
	first, elements := requests[i], 0
	for _, r := range requests {
		switch {
		case r.objection != "":
			return r, r.objection
		case r.rule == nil || r.key != first.key || len(r.Keys) > 1:
			return first, txOthers
		case r.form == inSegments && len(requests) > segment.MaxSteps:
			return first, txListTooLong
		case r.form != inBuckets:
			continue
		case r.spec.steps == nil && r.spec.inTx == nil:
			return r, txWhole
		}
		r.prepare(r.spec.keyType)
		elements += len(r.steps)
	}
	switch {
	case first.rule.Split.Placement == config.Spread:
		return first, txSpread
	case slices.ContainsFunc(first.rule.Split.Groups, func(g config.Group) bool { return g.TTL > 0 }):
		return first, txTimed
	case watching:
		return first, txWatching
	case elements > bucket.Batch:
		return first, txTooLong
	}
	return first, ""
}

// passTx sends a transaction as it is, and returns the requests that may have met an anchor.
func (s *session) passTx(requests []*request) (suspects []*request, err error) {
	calls := make([]*upstream.Call, len(requests))
	for i, r := range requests {
		calls[i] = s.directCall(r)
	}
	err = s.store.Conn.Multi(s.ctx, calls...)
	for i, r := range requests {
		if s.settle(r, calls[i]) {
			suspects = append(suspects, r)
		}
	}
	return suspects, err
}

// splitTx runs a transaction as one script. It returns false if the key is no longer split.
func (s *session) splitTx(rt *route, requests []*request) (split bool, err error) {
	s.counters.served.Add(int64(len(requests)))
	for tries := new(retries); rt != nil; {
		a := rt.anchor
		if !a.Together() {
			return true, s.refuse(requests[0], txSpread).Err()
		} else if a.Timed() {
			return true, s.refuse(requests[0], txTimed).Err()
		}
		var steps []bucket.Step
		for _, r := range requests {
			r.finish(resp.Value{}, nil)
			if s.prepare(r, rt); !r.spec.fits(r.Args) {
				return true, errExecAbort
			}
			steps = append(steps, r.steps...)
		}
		if len(steps) == 0 {
			return true, nil
		}
		if ttl := ttlOf(requests); ttl > 0 {
			steps = append(steps, bucket.GuardStep(unlessItHasOne(ttl)))
		}
		op, began := bucket.NewTx(a, rt.believed(), steps), time.Now()
		side := rt.believed().Lane(a, a.LaneOf(a.PlaceStep(&steps[0]))).Side
		upstream.Run(s.ctx, s.store.Conn, op.Call)
		out, err := op.Outcome()
		last := rt
		switch {
		case err != nil:
		case out.Status != bucket.OK:
			rt, err = s.redirect(rt, out, tries)
		default:
			s.served(rt, side, time.Since(began), out.Replies)
			s.endTx(rt, requests, out)
			return true, nil
		}
		if err != nil {
			s.failed(last, side, err)
			return true, err
		}
	}
	return false, nil
}

func (s *session) endTx(rt *route, requests []*request, out bucket.Outcome) {
	replies := out.Replies
	for _, r := range requests {
		for i := range r.steps {
			r.answer(i, replies[i], nil)
		}
		replies = replies[len(r.steps):]
	}
	if out.Emptied {
		s.routes.set(rt.anchor.Key, nil)
		// The key is deleted whatever happens here; gc finds buckets that stay behind.
		if err := s.store.DropParts(s.ctx, rt.anchor); err != nil && !errors.Is(err, context.Canceled) {
			s.counters.errors.Add(1)
		}
	}
}

// objectToStringTx is objectToTx where every key with a rule is a string. The transaction is sent
// as it is, so a command that a manifest would turn away must follow one that has left none.
func objectToStringTx(requests []*request) (*request, string) {
	plain := map[string]bool{}
	for _, r := range requests {
		switch {
		case r.rule == nil:
		case r.objection != "":
			return r, r.objection
		case r.spec.many != nil || r.needsChunks() && !plain[r.key]:
			return r, txChunked
		case r.spec.replaces && (r.name != "set" || !slices.ContainsFunc(r.Args[min(3, len(r.Args)):], isNX)),
			strings.HasPrefix(r.name, "incr"), strings.HasPrefix(r.name, "decr"):
			for _, i := range r.Keys {
				plain[r.Args[i]] = true
			}
		}
	}
	return requests[0], ""
}

func isNX(arg string) bool { return strings.EqualFold(arg, "nx") }

func (s *session) stringTx(requests []*request) error {
	for _, r := range requests {
		if r.writesLarge() {
			s.observe(r, storedPlain)
		}
	}
	_, err := s.passTx(requests)
	if probes := s.ledgerProbes(requests); err == nil {
		upstream.Run(s.ctx, s.store.Conn, probes...)
		s.collectChunks(probes)
	}
	return err
}
