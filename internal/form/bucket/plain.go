package bucket

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Reads of a key at rest need no script each. They go to their buckets as plain commands, with one look at a control key in
// their slot. No lane can move before every control key has been told of a later plan. So if this one still has the plan of the
// caller's anchor, the layout owned every lane when the reads began, and whatever they have found is a true value.
//
// A read that has found nothing proves nothing, since its bucket may be lost or dropped. It is made again by a script.

const (
	// minPlainReads is how many reads it takes for plain commands and their look to cost less than one script.
	minPlainReads = 4
	// A miss costs a second round trip, so reads go by script while more than one in missWeight finds nothing.
	missWeight                = 16
	tolerableDebt, utmostDebt = 8 * missWeight, 64 * missWeight
)

// readHistory is what a key's latest reads have found. Callers that race may lose each other's notes, which only costs speed.
type readHistory struct {
	missDebt   atomic.Int32 // a miss adds missWeight, and every read takes 1 off
	replyBytes atomic.Int32 // the mean size of a reply
}

func (h *readHistory) mostlyHits() bool { return h.missDebt.Load() <= tolerableDebt }

// noteReads takes the replies to some reads. It has none if their look has failed, which may well happen again.
func (h *readHistory) noteReads(replies []resp.Value) {
	if len(replies) == 0 {
		h.missDebt.Store(utmostDebt)
		return
	}
	debt, bytes := int(h.missDebt.Load())-len(replies), 0
	for i := range replies {
		if !isHit(&replies[i]) {
			debt += missWeight
		}
		bytes += len(replies[i].Str)
	}
	h.missDebt.Store(int32(min(max(debt, 0), utmostDebt)))
	h.replyBytes.Store(int32(bytes / len(replies)))
}

func isHit(reply *resp.Value) bool {
	return reply.Kind == resp.Bulk || reply.Kind == resp.Int && reply.Int != 0
}

// plainReads returns a call for each of some reads whose lanes share a slot, made in reads, and then the look. That is a script, which also keeps a
// client that reads from replicas on the primary.
func plainReads(a *Anchor, steps []Step, reads []upstream.Call) []*upstream.Call {
	calls, words := make([]*upstream.Call, len(steps), len(steps)+1), make([]string, 0, 3*len(steps))
	names := newBucketNames(a, len(steps))
	var lane Lane
	var verb string
	for i := range steps {
		step := &steps[i]
		if i == 0 || step.Verb != steps[i-1].Verb {
			verb = upstream.Spell(step.Verb)
		}
		place := a.placeStep(step)
		lane = Lane{a, Old, a.LaneOf(place)}
		words = append(words, verb, names.of(lane, lane.Index(place)), step.Args[0])
		reads[i].Args, reads[i].Key, calls[i] = slices.Clip(words[3*i:]), 1, &reads[i]
	}
	keys := []string{lane.Control(), a.Key}
	if a.Old.Spread {
		keys = keys[:1]
	}
	return append(calls, restScript.Call(keys, a.Plan, a.ID))
}

// plainReplies returns the reply to each of plainReads, or none if the look has not found the key at rest.
func plainReplies(calls []*upstream.Call) ([]resp.Value, error) {
	reads, look := calls[:len(calls)-1], calls[len(calls)-1]
	replies, failure := make([]resp.Value, len(reads)), look.Err
	for i, call := range reads {
		replies[i] = call.Reply
		if failure == nil {
			failure = call.Err
		}
	}
	if look.Refused() { // it has been repeated for as long as a script would be
		failure = cmp.Or(failure, look.Reply.Err())
	}
	if failure != nil || look.Reply.Kind != resp.Int || look.Reply.Int != 1 {
		return nil, failure
	}
	return replies, nil
}
