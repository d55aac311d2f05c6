package bucket

import (
	"context"
	"slices"
	"strconv"
	"strings"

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
	checks string // as in view.lua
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

// reading is a call of a script that begins with view.lua. It reads the same buckets of each of its lanes, and up to Batch in all.
type reading struct {
	*upstream.Call
	lanes       []Lane
	first, last int
	light       bool // it is so little work that those of all lanes may share a round trip
}

// buckets returns how many buckets it reads.
func (r reading) buckets() int { return len(r.lanes) * (r.last + 1 - r.first) }

// call reads up to n of a lane's buckets, from the i-th.
func (v View) call(lane Lane, i, n int, verb string, args ...any) reading {
	return v.bind(reading{lanes: []Lane{lane}, first: i, last: min(i+n, lane.Len()) - 1}, readScript, verb, args...)
}

// bind gives a reading its call.
func (v View) bind(r reading, script upstream.Script, verb string, args ...any) reading {
	a, lane, checked, checks := v.Anchor, r.lanes[0], r.lanes, v.checks
	if lane.layout().Whole() && strings.Contains(checks, "o") { // its one bucket holds every lane
		checked = a.LanesOn(v.Side)
	}
	if checks != "" && !a.Moving() && a.Together() {
		checks += "a"
	}
	keys := make([]string, 0, len(checked)+r.buckets()+1)
	for _, l := range checked {
		keys = append(keys, l.Control())
	}
	for _, l := range r.lanes {
		for i := r.first; i <= r.last; i++ {
			keys = append(keys, l.Bucket(i))
		}
	}
	var index, id string
	if checks != "" && lane.layout().Whole() {
		index = "w"
	} else if checks != "" && lane.counted() {
		index = strconv.Itoa(r.first)
	}
	if checks != "" && !lane.layout().Spread {
		keys, id = append(keys, a.Key), a.ID
	}
	r.Call = script.Call(keys, verb, a.Type, checks+","+strconv.Itoa(len(checked))+","+index+","+id+","+v.server(lane), args)
	return r
}

// neighbours groups lanes of the view's side by their slot, so that one script can read each group.
func (v View) neighbours(lanes []Lane) (groups [][]Lane) {
	layout := v.Anchor.Layout(v.Side)
	if !layout.Spread && len(lanes) > 0 {
		return [][]Lane{lanes}
	}
	for _, lane := range lanes {
		i := slices.IndexFunc(groups, func(group []Lane) bool { return layout.tag(group[0].Number) == layout.tag(lane.Number) })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], lane)
	}
	return groups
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
		for _, lane := range asked.lanes {
			for at := asked.first / Batch * Batch; unsure && at <= asked.last && err == nil; at += Batch {
				err = v.checkBucket(ctx, lane, at)
			}
		}
		replies[i] = replies[i][1:]
	}
	return replies, err
}

// sum adds up the number that each reading answers with.
func (v View) sum(ctx context.Context, readings []reading) (total int64, err error) {
	err = v.readInRounds(ctx, readings, func(_ reading, reply []resp.Value) error {
		total += reply[0].Int
		return nil
	})
	return total, err
}

// readInRounds gives take the reply to each reading. A round trip has callsAtOnce of them, or more if they are light.
func (v View) readInRounds(ctx context.Context, readings []reading, take func(reading, []resp.Value) error) error {
	for len(readings) > 0 {
		n := min(len(readings), callsAtOnce)
		for n < min(len(readings), MaxLanes) && readings[n].light {
			n++
		}
		replies, err := v.read(ctx, readings[:n]...)
		for i := 0; i < n && err == nil; i++ {
			err = take(readings[i], replies[i])
		}
		if err != nil {
			return err
		}
		readings = readings[n:]
	}
	return nil
}

// Len returns the number of elements.
func (v View) Len(ctx context.Context) (int64, error) {
	var readings []reading
	var counted []Lane
	for _, lane := range v.Anchor.distinctLanes(v.Side) {
		if lane.counted() {
			counted = append(counted, lane)
		} else {
			readings = append(readings, v.count(lane))
		}
	}
	for _, lanes := range v.neighbours(counted) {
		readings = append(readings, v.count(lanes...))
	}
	return v.sum(ctx, readings)
}

// count returns the reading that counts the elements of some neighbours that have counters, or of one lane that has none.
func (v View) count(lanes ...Lane) reading {
	r := reading{lanes: lanes, light: true}
	var counters []string
	for i := 0; lanes[0].counted() && i < lanes[0].Len(); i += Batch {
		r.last, counters = -1, append(counters, "n"+lanes[0].counter(i))
	}
	return v.bind(r, readScript, "count", counters)
}

// Exists reports whether a key has an element. Usually one call tells.
func (s Store) Exists(ctx context.Context, a *Anchor) (bool, error) {
	for _, number := range []int{0, a.Lanes - 1} {
		// A bucketed lane that owns and is not empty settles it, however far the other side lags.
		if lane := a.Planned().Lane(a, number); !lane.layout().Whole() {
			r, err := s.run(ctx, View{s, a, lane.Side, "eo"}.count(lane).Call)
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
