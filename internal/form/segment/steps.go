package segment

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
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
//	PAGE                 from, to, shifts   some elements and the positions that are left, or nothing if the place is lost
//	LPOS LREM LINSERT    as lua/search.lua has them
//
// But for pushes, LRANGE, LLEN and DEL, the reply on an empty list is null.
// A step that would return over 10,000 elements in one script does not run, and replies "limit". If all must run, none does.
type Step struct {
	Verb    string
	Indexes []int64  // the numbers that come first
	Args    []string // the rest

	segments []int64 // those that it needs, where its indexes do not tell
}

// likelySegments returns the segments that some steps need if the list is still as a has it, with the needed ones.
// Each comes with reach neighbours on either side.
func (a *Anchor) likelySegments(steps []Step, needed []int64, reach int64) (segments []int64) {
	needed = append(needed, a.segmentOf(a.Cut), a.segmentOf(a.Tail-1))
	var atHead, atTail int64 // how many elements are pushed
	for _, step := range steps {
		switch {
		case step.segments != nil:
			needed = append(needed, step.segments...)
			continue
		case searches[step.Verb]: // in a transaction
			needed, reach = append(needed, a.searchFromEnd(step.Indexes[0], a.searchReach())...), max(reach, 1)
			continue
		case strings.HasPrefix(step.Verb, "LPUSH"):
			atHead += int64(len(step.Args))
		case strings.HasPrefix(step.Verb, "RPUSH"):
			atTail += int64(len(step.Args))
		}
		for _, index := range step.Indexes {
			if index < 0 {
				needed = append(needed, a.segmentOf(max(a.Cut, a.Tail+exact(index))))
			} else {
				needed = append(needed, a.segmentOf(min(a.Tail, a.Head+exact(index))))
			}
		}
	}
	needed = append(needed, a.segmentOf(a.Cut-atHead), a.segmentOf(a.Tail-1+atTail))
	for _, segment := range needed {
		for near := segment - reach; near <= segment+reach; near++ {
			segments = append(segments, near)
		}
	}
	slices.Sort(segments)
	return slices.Compact(segments)
}

// along returns at most n segments in a row, from one on in a direction. It stops one beyond the list's end.
func (a *Anchor) along(segment, direction, n int64) []int64 {
	segments := []int64{segment}
	for next := segment + direction; int64(len(segments)) < n && next >= a.segmentOf(a.Cut)-1 && next <= a.segmentOf(a.Tail-1)+1; next += direction {
		segments = append(segments, next)
	}
	return segments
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
	args, write := argsOf(steps)
	script := stepsScript
	if slices.ContainsFunc(steps, func(step Step) bool { return searches[step.Verb] }) {
		script = searchScript
	}
	for at := (attempts{anchor: a}); ; {
		call := script.Call(at.keys(steps), at.anchor.ID, atomic, ttl, args)
		call.Write, call.Commits = write, atomic
		if other != nil {
			call = form.Combine(call, other, adapter)
		}
		r, err := s.send(ctx, a.Key, call)
		if err != nil {
			return nil, nil, err
		}
		s.cleanUp(ctx, at.anchor, r)
		if r.code != codeStale {
			return r.values[0].Elems, r.anchor, nil
		}
		if err := at.again(ctx, r); err != nil {
			return nil, nil, err
		}
	}
}

// argsOf returns steps as steps.lua takes them, and whether any may write.
func argsOf(steps []Step) (args []string, write bool) {
	for _, step := range steps {
		args = append(args, step.Verb, strconv.Itoa(len(step.Indexes)+len(step.Args)))
		for _, index := range step.Indexes {
			args = append(args, strconv.FormatInt(exact(index), 10))
		}
		args = append(args, step.Args...)
		write = write || !slices.Contains([]string{"LINDEX", "LRANGE", "PAGE", "LPOS", "LLEN", "DEADLINE"}, step.Verb)
	}
	return args, write
}

// attempts is what the tries at one script have found out about the segments that it needs.
type attempts struct {
	anchor  *Anchor
	needed  []int64
	tries   int64
	backoff upstream.Backoff
}

// keys returns what the next try at some steps declares.
func (at *attempts) keys(steps []Step) []string {
	return at.anchor.keys(at.anchor.likelySegments(steps, at.needed, min(at.tries*at.tries, 32))...)
}

// again takes the result of a try that was stale. After several it pauses, and in the end it gives up.
func (at *attempts) again(ctx context.Context, r result) error {
	at.anchor, at.needed = r.anchor, nil
	for _, segment := range r.values[0].Elems {
		at.needed = append(at.needed, segment.Int)
	}
	at.tries++
	if at.tries > 4 {
		return at.backoff.Wait(ctx)
	}
	return nil
}

// cleanUp does what a script on the list a has left to its caller. It ignores failures, since the
// steps have their outcome by now. What stays undone is found by gc, or on the list of expiring keys.
func (s Store) cleanUp(ctx context.Context, a *Anchor, r result) {
	if r.anchor != nil {
		_ = s.settle(ctx, r.anchor) // or else the next command on the list does
	}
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
