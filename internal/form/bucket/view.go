package bucket

import (
	"context"
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// callsAtOnce bounds how many bucket-wide scripts are sent together. Their requests are
	// small, so a server would run a longer pipeline of them without serving anyone else.
	callsAtOnce = 4
	// MaxLag is the longest journal that a whole-key read copies by itself.
	MaxLag = 1000
)

// View reads one side of a key as a whole. It is no snapshot. Its methods
// fail with ErrChanged once the side is dropped, or the key may have expired,
// and with a LostError if a bucket that they need is missing. Those of a Raw view check only the first.
type View struct {
	Store
	Anchor *Anchor
	Side   Side
	checks string // as in read.lua
}

// Raw returns a view of a side as it is stored, up to date or not.
func (s Store) Raw(a *Anchor, side Side) View { return View{Store: s, Anchor: a, Side: side} }

// Open returns a view that has every write acknowledged so far. The side must be
// complete: it is the old one, or the backfill is done.
func (s Store) Open(ctx context.Context, a *Anchor, side Side) (View, error) {
	if !a.Moving() {
		return View{s, a, side, "eo"}, nil
	}
	controls, err := s.peek(ctx, a.LanesOn(side), 0)
	if err != nil {
		return View{}, err
	}
	var owners []Lane
	for number, control := range controls {
		switch {
		case !control.Exists || control.InDoubt():
			return View{}, form.ErrChanged
		case control.Behind != "" && !control.Own:
			return View{}, ErrBehind
		case !control.Own:
			owners = append(owners, Lane{a, side.Other(), number})
		}
	}
	if controls, err = s.peek(ctx, owners, MaxLag); err != nil {
		return View{}, err
	}
	var transfers []Transfer
	for i, control := range controls {
		switch {
		case !control.Exists || control.InDoubt():
			return View{}, form.ErrChanged
		case control.Own && control.Lag > MaxLag:
			return View{}, errLagging
		case control.Own:
			transfers = append(transfers, control.Drain(owners[i]))
		}
	}
	checks := "e"
	if side == New && a.Together() {
		checks = "er"
	}
	return View{s, a, side, checks}, s.Copy(ctx, transfers)
}

// Drain returns the transfer of the names that were read from an owner's journal.
func (g Control) Drain(owner Lane) Transfer {
	return Transfer{Owner: owner, Names: g.Journal, Ack: true, WholeJournal: g.Lag == int64(len(g.Journal)), Seen: g.Seq}
}

// reading is a call of read.lua, on up to Batch buckets of a lane.
type reading struct {
	*upstream.Call
	lane        Lane
	first, last int
}

// call reads up to n of a lane's buckets, from the i-th.
func (v View) call(lane Lane, i, n int, verb string, args ...any) reading {
	keys := append([]string{lane.Control()}, lane.buckets(i, n)...)
	r := reading{lane: lane, first: i, last: i + len(keys) - 2}
	var index, id string
	if v.checks != "" && lane.layout().Whole() {
		index = "w"
	} else if v.checks != "" && lane.counted() {
		index = strconv.Itoa(i)
	}
	if v.checks != "" && !lane.layout().Spread {
		keys, id = append(keys, v.Anchor.Key), v.Anchor.ID
	}
	r.Call = readScript.Call(keys, verb, v.Anchor.Type, v.checks+","+index+","+id+","+v.server(lane), args)
	return r
}

// read returns the verb's own part of each reply, once it has made sure that no bucket was lost.
func (v View) read(ctx context.Context, readings ...reading) ([][]resp.Value, error) {
	calls := make([]*upstream.Call, len(readings))
	for i := range readings {
		calls[i] = readings[i].Call
	}
	replies, err := v.runOK(ctx, calls...)
	for i := 0; i < len(replies) && err == nil; i++ {
		asked, unsure := readings[i], replies[i][0].Int == 1
		// A lost bucket does not come back, so what was read is right if the counters agree afterwards.
		for at := asked.first / Batch * Batch; unsure && at <= asked.last && err == nil; at += Batch {
			err = v.checkBucket(ctx, asked.lane, at)
		}
		replies[i] = replies[i][1:]
	}
	return replies, err
}

func (v View) sum(ctx context.Context, calls []reading, atOnce int) (total int64, err error) {
	for round := range slices.Chunk(calls, atOnce) {
		results, err := v.read(ctx, round...)
		if err != nil {
			return 0, err
		}
		for _, r := range results {
			total += r[0].Int
		}
	}
	return total, nil
}

// Len returns the number of elements.
func (v View) Len(ctx context.Context) (int64, error) {
	var calls []reading
	for _, lane := range v.Anchor.distinctLanes(v.Side) {
		buckets := 0 // the control key's counters tell
		if !lane.counted() {
			buckets = 1
		}
		calls = append(calls, v.call(lane, 0, buckets, "count"))
	}
	return v.sum(ctx, calls, MaxLanes)
}

// Exists reports whether a key has an element. Usually one call tells.
func (s Store) Exists(ctx context.Context, a *Anchor) (bool, error) {
	for _, number := range []int{0, a.Lanes - 1} {
		// A bucketed lane that owns and is not empty settles it, however far the other side lags.
		if lane := a.Planned().Lane(a, number); !lane.layout().Whole() {
			r, err := s.run(ctx, View{s, a, lane.Side, "eo"}.call(lane, 0, 0, "count").Call)
			if err != nil || r.Status == OK && r.values[1].Int > 0 {
				return err == nil, err
			}
		}
	}
	v, err := s.Open(ctx, a, a.ReadSide())
	if err != nil {
		return false, err
	}
	n, err := v.Len(ctx)
	return n > 0, err
}

// overBuckets adds up a verb's result over every bucket, perCall of them in a script.
func (v View) overBuckets(ctx context.Context, perCall int, verb string, args ...any) (int64, error) {
	var calls []reading
	for _, lane := range v.Anchor.distinctLanes(v.Side) {
		for i := 0; i < lane.Len(); i += perCall {
			calls = append(calls, v.call(lane, i, perCall, verb, args...))
		}
	}
	return v.sum(ctx, calls, callsAtOnce)
}

// heads gives take the first limit members of each bucket, with their scores, from the score
// from up to the score to, or down if reverse. What take returns replaces to for later buckets.
func (v View) heads(ctx context.Context, reverse bool, from, to string, limit int64, take func(pairs []string) (string, error)) error {
	verb := "ZRANGEBYSCORE"
	if reverse {
		verb = "ZREVRANGEBYSCORE"
	}
	lanes := v.Anchor.distinctLanes(v.Side)
	next := make([]int, len(lanes))
	for width := 4; len(lanes) > 0; width = min(2*width, Batch) {
		calls := make([]reading, min(len(lanes), callsAtOnce))
		for i := range calls {
			calls[i] = v.call(lanes[i], next[i], width, "heads", verb, from, to, limit)
		}
		results, err := v.read(ctx, calls...)
		if err != nil {
			return err
		}
		for i, r := range slices.Backward(results) {
			if to, err = take(r[1].Strings()); err != nil {
				return err
			}
			next[i] += int(r[0].Int)
			if next[i] == lanes[i].Len() {
				lanes, next = slices.Delete(lanes, i, i+1), slices.Delete(next, i, i+1)
			}
		}
	}
	return nil
}
