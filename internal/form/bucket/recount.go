package bucket

import (
	"context"
	"errors"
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

// recount compares the sizes of a bucket, and of those that share its counter, with that counter.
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
	if _, err := s.runOK(ctx, calls...); errors.Is(err, form.ErrChanged) {
		return true, true, nil // this side owns a lane, so it is no follower
	} else if err != nil {
		return true, true, err
	}
	return s.recountOnce(ctx, lane, index, FixFollowers)
}

func (s Store) recountOnce(ctx context.Context, lane Lane, index int, fix Fix) (differed, stillDiffer bool, err error) {
	keys := append([]string{lane.emptyBitsKey()}, lane.buckets(index/Batch*Batch, Batch)...)
	if lane.layout().Whole() {
		for _, other := range lane.Anchor.LanesOn(lane.Side)[1:] {
			keys = append(keys, other.Control())
		}
	}
	r, err := s.runOK(upstream.Alone(ctx), recountScript.Call(keys, lane.Anchor.Type, lane.counter(index), int(fix)))
	if err != nil {
		return false, false, err
	}
	return r[0][0].Int == 1, r[0][1].Int == 1, nil
}

// checkBucket is for a bucket that is missing and not known to be empty. It returns a LostError unless it is empty.
func (s Store) checkBucket(ctx context.Context, lane Lane, index int) error {
	_, lost, err := s.recount(ctx, lane, index, FixNone)
	if lost {
		return LostError{lane}
	}
	return err
}

// Recount compares the buckets of a side with the counters in their control keys. It returns the lanes
// in which they differed: those were changed behind keytamer's back.
func (s Store) Recount(ctx context.Context, a *Anchor, side Side, fix Fix) (lanes []int, err error) {
	for _, lane := range a.distinctLanes(side) {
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
