package segment

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// maxSteps is the most steps in one script.
const maxSteps = 128

// Step is one command on a list, as steps.lua takes it.
//
//	LPUSH RPUSH          elements      the length
//	LPUSHX RPUSHX        elements      the length
//	LPOP RPOP            count         elements; RPOP's count is negative
//	LINDEX               index         none or one element
//	LSET                 index, value  1, or no elements if there is no such index
//	LRANGE               start, stop   elements, or if they are too many for one script their positions, as "from to"
//	LTRIM                start, stop   1
//	LLEN, DEL                          the length; 1 if it had elements
//	EXPIRE               kind, ms, conditions   whether it did
//	DEADLINE                           expireAt and the server's time
//
// But for pushes, LRANGE, LLEN and DEL, the reply on an empty list is null.
// A step that would return over 10,000 elements in one script does not run, and replies "limit".
type Step struct {
	Verb    string
	Indexes []int64  // the numbers that come first
	Args    []string // the rest
}

// likelySegments returns the segments that some steps need if the list is still as a has it, with the needed ones.
// Each comes with reach neighbours on either side.
func (a *Anchor) likelySegments(steps []Step, needed []int64, reach int64) (segments []int64) {
	needed = append(needed, a.segmentOf(a.Cut), a.segmentOf(a.Tail-1))
	for _, step := range steps {
		for _, index := range step.Indexes {
			switch {
			case step.Verb == "PAGE": // it has positions, and not indexes
				needed = append(needed, a.segmentOf(index))
			case index < 0:
				needed = append(needed, a.segmentOf(max(a.Cut, a.Tail+exact(index))))
			default:
				needed = append(needed, a.segmentOf(min(a.Tail, a.Head+exact(index))))
			}
		}
	}
	for _, segment := range needed {
		for near := segment - reach; near <= segment+reach; near++ {
			segments = append(segments, near)
		}
	}
	slices.Sort(segments)
	return slices.Compact(segments)
}

// exact brings an index into the range in which Lua's numbers are exact.
func exact(index int64) int64 { return max(-1<<52, min(index, 1<<52)) }

// run runs steps in one script. Unless atomic is set, only the first ones may run, but at least one. A list that has no TTL
// afterwards gets ttl. It returns a reply for each step that has run, and the anchor as it is then. That is nil if the key is no
// longer segmented. It never repeats a write. Other, unless it is nil, is a script that runs in place of the steps; see RunScript.
//
// A script has to declare its keys, and other clients move the list's ends. So a script that lacks a segment changes nothing
// and says which it needs, and each further try declares more of their neighbours.
func (s Store) run(ctx context.Context, a *Anchor, steps []Step, atomic bool, ttl time.Duration, other *upstream.Call) ([]resp.Value, *Anchor, error) {
	var args []string
	write := false
	for _, step := range steps {
		args = append(args, step.Verb, strconv.Itoa(len(step.Indexes)+len(step.Args)))
		for _, index := range step.Indexes {
			args = append(args, strconv.FormatInt(exact(index), 10))
		}
		args = append(args, step.Args...)
		write = write || !slices.Contains([]string{"LINDEX", "LRANGE", "PAGE", "LLEN", "DEADLINE"}, step.Verb)
	}
	var backoff upstream.Backoff
	var needed []int64
	for tries := int64(0); ; tries++ {
		call := stepsScript.Call(a.keys(a.likelySegments(steps, needed, min(tries*tries, 32))...), a.ID, atomic, ttl, args)
		call.Write = write
		if other != nil {
			call = form.Combine(call, other, adapter)
		}
		r, err := s.send(ctx, a.Key, call)
		if err == nil && r.code == codeStale && tries > 3 {
			err = backoff.Wait(ctx)
		}
		if err != nil {
			return nil, nil, err
		}
		s.cleanUp(ctx, a, r)
		if r.code != codeStale {
			return r.values[0].Elems, r.anchor, nil
		}
		a, needed = r.anchor, nil
		for _, segment := range r.values[0].Elems {
			needed = append(needed, segment.Int)
		}
	}
}

// cleanUp does what a script on the list a has left to its caller. It ignores failures, since the
// steps have their outcome by now. What stays undone is found by gc, or on the list of expiring keys.
func (s Store) cleanUp(ctx context.Context, a *Anchor, r result) {
	for _, dropped := range r.values[1].Elems {
		_ = s.Sweep(ctx, a, dropped.Elems[0].Int, dropped.Elems[1].Int)
	}
	switch {
	case r.code != codeOK && (r.anchor == nil || r.anchor.ID != a.ID): // it may have expired
		_, _ = s.free(ctx, a)
	case r.anchor == nil: // the steps have deleted it
		s.leave(ctx, a)
	case r.values[2].Int == 1: // its deadline has come nearer
		_ = s.enter(ctx, a)
	}
}

// Do runs one step. The error is ErrChanged if the key is no longer segmented.
func (s Store) Do(ctx context.Context, a *Anchor, step Step) (reply resp.Value, now *Anchor, err error) {
	replies, now, err := s.run(ctx, a, []Step{step}, false, 0, nil)
	if len(replies) == 0 {
		return reply, nil, cmp.Or(err, form.ErrChanged)
	}
	return replies[0], now, nil
}
