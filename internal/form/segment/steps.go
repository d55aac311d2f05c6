package segment

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// MaxSteps is the most steps in one script.
const MaxSteps = 128

// Step is one command on a list, as steps.lua takes it.
//
//	LPUSH RPUSH          elements      the length
//	LPUSHX RPUSHX        elements      the length
//	LPOP RPOP            count         elements; RPOP's count is negative
//	LINDEX               index         none or one element
//	LSET                 index, value  1, or no elements if there is no such index
//	LRANGE               start, stop   elements, or a Span
//	LTRIM                start, stop   1
//	LLEN, DEL                          the length; 1 if it had elements
//	EXPIRE               kind, ms, conditions   whether it did
//	DEADLINE                           expireAt and the server's time
//
// But for pushes, LRANGE, LLEN and DEL, the reply on an empty list is null. See also OverLimit.
type Step struct {
	Verb    string
	Indexes []int64  // the numbers that come first
	Args    []string // the rest
}

// OverLimit reports whether a step has not run, because it would return over 10,000 elements in one script.
func OverLimit(reply resp.Value) bool { return reply.Str == "limit" }

// Span returns the positions of an LRANGE that is too long for one script. ReadSpan gets its elements.
func Span(reply resp.Value) (from, to int64, ok bool) {
	if reply.Str == "" {
		return 0, 0, false
	}
	_, err := fmt.Sscan(reply.Str, &from, &to)
	return from, to, err == nil
}

// Batch is steps on one list, and their outcome.
type Batch struct {
	// Anchor is the latest that is known. Afterwards it is nil if the key is no longer segmented.
	Anchor *Anchor
	Steps  []Step
	// Atomic has all steps run in one script. Otherwise only the first ones may, but at least one.
	Atomic bool
	// TTL is what the list gets if it has none after the script.
	TTL time.Duration

	// Replies has one for each step that has run. There is none if the key was no longer segmented, or with Err.
	Replies []resp.Value
	Err     error

	script *upstream.Call // runs in place of Steps, unless it is nil; see RunScript
	needed []int64        // the segments that the script has asked for
	tries  int64
}

// call declares the segments that the steps need if the list is as it was last seen, and after
// a refusal more and more of their neighbours.
func (b *Batch) call() *upstream.Call {
	a := b.Anchor
	segments := append([]int64{a.segmentOf(a.Cut), a.segmentOf(a.Tail - 1)}, b.needed...)
	args, write := []string{a.ID, "0", itoa(b.TTL.Milliseconds())}, false
	if b.Atomic {
		args[1] = "1"
	}
	for _, step := range b.Steps {
		args = append(args, step.Verb, itoa(len(step.Indexes)+len(step.Args)))
		for _, index := range step.Indexes {
			index = max(-1<<52, min(index, 1<<52)) // Lua's numbers are exact that far
			switch args = append(args, itoa(index)); {
			case step.Verb == "PAGE":
				segments = append(segments, a.segmentOf(index))
			case index < 0:
				segments = append(segments, a.segmentOf(max(a.Cut, a.Tail+index)))
			default:
				segments = append(segments, a.segmentOf(min(a.Tail, a.Head+index)))
			}
		}
		args = append(args, step.Args...)
		write = write || !slices.Contains([]string{"LINDEX", "LRANGE", "PAGE", "LLEN", "DEADLINE"}, step.Verb)
	}
	slices.Sort(segments)
	var around []int64
	reach := min(b.tries*b.tries, 32)
	for _, segment := range segments {
		from := segment - reach
		if len(around) > 0 {
			from = max(from, around[len(around)-1]+1)
		}
		for ; from <= segment+reach; from++ {
			around = append(around, from)
		}
	}
	call := stepsScript.Call(a.keys(around...), args)
	call.Write = write
	if b.script != nil {
		return form.Combine(call, b.script, adapter)
	}
	return call
}

// Run runs batches on different lists, in as few round trips as it can. It never repeats a write.
func (s Store) Run(ctx context.Context, batches ...*Batch) {
	var backoff upstream.Backoff
	for len(batches) > 0 {
		calls := make([]*upstream.Call, len(batches))
		for i, b := range batches {
			calls[i] = b.call()
		}
		upstream.Run(ctx, s.Conn, calls...)
		var again []*Batch
		for i, b := range batches {
			r, err := resultOf(b.Anchor.Key, calls[i])
			if err == nil && r.code == codeStale && b.tries > 3 {
				err = backoff.Wait(ctx)
			}
			if b.Err = err; err != nil {
				continue
			}
			ran := b.Anchor
			b.Anchor = r.anchor
			if r.code != codeOK && (r.anchor == nil || r.anchor.ID != ran.ID) {
				_, _ = s.free(ctx, ran) // in case it has expired; what stays has its turn on the list of expiring keys
			}
			if r.code == codeStale {
				b.needed, b.tries, again = nil, b.tries+1, append(again, b)
				for _, segment := range r.values[0].Elems {
					b.needed = append(b.needed, segment.Int)
				}
				continue
			}
			b.Replies = r.values[0].Elems
			for _, run := range r.values[1].Elems {
				_ = s.Sweep(ctx, ran, run.Elems[0].Int, run.Elems[1].Int) // the steps have run, and gc finds what stays
			}
			if r.code == codeOK && r.anchor == nil {
				s.leave(ctx, ran)
			} else if r.values[2].Int == 1 {
				_ = s.enter(ctx, ran) // gc enters it too
			}
		}
		batches = again
	}
}

// Do runs one step. The error is ErrChanged if the key is no longer segmented.
func (s Store) Do(ctx context.Context, a *Anchor, step Step) (reply resp.Value, now *Anchor, err error) {
	b := Batch{Anchor: a, Steps: []Step{step}}
	switch s.Run(ctx, &b); {
	case b.Err != nil:
		return reply, nil, b.Err
	case len(b.Replies) == 0:
		return reply, nil, form.ErrChanged
	}
	return b.Replies[0], b.Anchor, nil
}

// ReadSpan gives visit the elements at the positions from from up to to, in order and a segment at a time.
// It is no snapshot: it skips what has been removed meanwhile.
func (s Store) ReadSpan(ctx context.Context, a *Anchor, from, to int64, visit func([]resp.Value) error) error {
	for from < to {
		stop := min(to, (a.segmentOf(from)+1)*a.Size)
		page, now, err := s.Do(ctx, a, Step{Verb: "PAGE", Indexes: []int64{from, stop}})
		if err == nil && (now == nil || now.ID != a.ID) {
			err = form.ErrChanged
		}
		if err == nil {
			err = visit(page.Elems)
		}
		if err != nil {
			return err
		}
		a, from, to = now, max(stop, now.Head), min(to, now.Tail)
	}
	return nil
}
