package bucket

import (
	"context"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// LostError says that a bucket which a command needs has been removed by something other than keytamer.
type LostError struct{ Lane Lane }

func (e LostError) Error() string { return e.Unwrap().Error() }

func (e LostError) Unwrap() error {
	return form.ErrBroken + resp.ReplyError(" a bucket of the split key "+keyname.Brief(e.Lane.Anchor.Key)+
		" is missing, as after an eviction or a DEL of it; keytamer split status names the way out")
}

// Fix says whose counters a recount sets to what the buckets hold, which accepts a loss. The values are as in recount.lua.
type Fix int

// The choices.
const (
	FixNone      Fix = iota
	FixFollowers     // they are then Behind until a clean verify
	FixAny
)

// recount holds a bucket and those that share its counter against their control key.
func (s Store) recount(ctx context.Context, lane Lane, index int, fix Fix) (differed, stillDiffer bool, err error) {
	if fix != FixFollowers {
		return s.recountOnce(ctx, lane, index, fix)
	}
	differed, stillDiffer, err = s.recountOnce(ctx, lane, index, FixNone)
	if !differed || !lane.Anchor.Moving() {
		return differed, stillDiffer, err
	}
	// Once its counters are set right the follower looks sound, so first its owners must know not to give it a lane.
	calls := []*upstream.Call{lane.Other().call("suspect")}
	for number := 0; lane.layout().Whole() && number < lane.Anchor.Lanes; number++ {
		calls = append(calls, Lane{lane.Anchor, lane.Side.Other(), number}.call("suspect"))
	}
	results, err := s.run(ctx, calls...)
	if err != nil || slices.ContainsFunc(results, func(r result) bool { return r.Status != OK }) {
		return true, true, err
	}
	return s.recountOnce(ctx, lane, index, FixFollowers)
}

func (s Store) recountOnce(ctx context.Context, lane Lane, index int, fix Fix) (differed, stillDiffer bool, err error) {
	keys := append([]string{lane.keeper()}, lane.buckets(index/Batch*Batch, Batch)...)
	if lane.layout().Whole() {
		for _, other := range lane.Anchor.LanesOn(lane.Side)[1:] {
			keys = append(keys, other.Control())
		}
	}
	r, err := s.runOne(ctx, recountScript.Call(keys, lane.Anchor.Type, lane.counter(index), itoa(int(fix))))
	if err == nil && r.Status != OK {
		err = form.ErrChanged
	}
	if err != nil {
		return false, false, err
	}
	return r.values[0].Int == 1, r.values[1].Int == 1, nil
}

// checkBucket is for a bucket that is missing and not known to be empty. It returns a LostError unless it is empty.
func (s Store) checkBucket(ctx context.Context, lane Lane, index int) error {
	_, lost, err := s.recount(ctx, lane, index, FixNone)
	if lost {
		return LostError{lane}
	}
	return err
}

// Recount holds the buckets of a side against their control keys. It returns the lanes in
// which they differed: those were changed behind keytamer's back.
func (s Store) Recount(ctx context.Context, a *Anchor, side Side, fix Fix) (lanes []int, err error) {
	for _, lane := range a.holders(side) {
		for i := 0; i < lane.Len() && lane.ttl() == 0; i += Batch {
			differed, _, err := s.recount(ctx, lane, i, fix)
			if err != nil {
				return nil, err
			}
			if differed {
				lanes = append(lanes, lane.Number)
			}
		}
	}
	if a.Layout(side).Whole() && len(lanes) > 0 { // all lanes share that bucket
		for number := 1; number < a.Lanes; number++ {
			lanes = append(lanes, number)
		}
	}
	return slices.Compact(lanes), nil
}
