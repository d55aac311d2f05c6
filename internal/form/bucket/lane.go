package bucket

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// ErrUnreachable is the outcome that a connection may give a call to a node which it knows to be down.
// Push then goes on with the other lanes.
var ErrUnreachable = errors.New("does not answer")

// Guard is a lane's state on one side.
type Guard struct {
	// Unreachable says that nothing is known of the guard. It is taken to exist, and not to own.
	Unreachable bool

	Exists bool
	Own    bool
	Seq    int64
	Since  int64 // the number with which this side last took the lane
	// Clash is above 0 if this side owned beside the other after a failover, and was
	// deposed. At most Clash-1 of its elements were written meanwhile.
	Clash   int64
	Lag     int64    // the size of the journal
	Journal []string // its oldest names, as many as were asked for

	plan, ttlRev int64
}

// Guards holds a key's guards by side and lane. Those of a side that it lacks are nil.
type Guards [2][]Guard

// Owner returns the side that owns a lane. Between a give and its take, none does.
func (g Guards) Owner(lane int) (side Side, ok bool) {
	if g[New] != nil && g[New][lane].Own && (!g[Old][lane].Own || g[New][lane].Since > g[Old][lane].Since) {
		return New, true
	}
	return Old, g[Old][lane].Own
}

// Reached reports whether a lane's guards have answered.
func (g Guards) Reached(lane int) bool {
	return !g[Old][lane].Unreachable && (g[New] == nil || !g[New][lane].Unreachable)
}

// Lag returns how many elements the followers may lack.
func (g Guards) Lag() (lag int64) {
	for lane := range g[Old] {
		side, _ := g.Owner(lane)
		lag += g[side][lane].Lag
	}
	return lag
}

// Clashes returns how many lanes have had two owners since the last clean verify,
// and at most how many elements were written on the sides that lost.
func (g Guards) Clashes() (lanes int, elements int64) {
	for _, guard := range slices.Concat(g[Old], g[New]) {
		if guard.Clash > 0 {
			lanes, elements = lanes+1, elements+guard.Clash-1
		}
	}
	return lanes, elements
}

func guardsAndJournals(lanes []Lane) []string {
	keys := make([]string, 0, 2*len(lanes))
	for _, lane := range lanes {
		keys = append(keys, lane.Guard(), lane.Journal())
	}
	return keys
}

// bySlot groups lanes of one side so that one script can take each group.
func bySlot(lanes []Lane) [][]Lane {
	if len(lanes) > 0 && !lanes[0].layout().Spread {
		return [][]Lane{lanes}
	}
	return slices.Collect(slices.Chunk(lanes, 1))
}

func laneCalls(lanes []Lane, args ...string) (calls []*upstream.Call) {
	for _, group := range bySlot(lanes) {
		calls = append(calls, laneScript.Call(guardsAndJournals(group), args...))
	}
	return calls
}

func (l Lane) call(args ...string) *upstream.Call {
	return laneScript.Call([]string{l.Guard(), l.Journal()}, args...)
}

// peek runs calls of lane.lua's peek and returns the guards in order, also with ErrUnreachable.
func (s Store) peek(ctx context.Context, calls []*upstream.Call) ([]Guard, error) {
	upstream.Run(ctx, s.Conn, calls...)
	var guards []Guard
	var unreachable error
	for _, call := range calls {
		r, err := resultOf(call)
		if errors.Is(err, ErrUnreachable) {
			keys, _ := strconv.Atoi(call.Args[2])
			guards, unreachable = append(guards, slices.Repeat([]Guard{{Unreachable: true, Exists: true}}, keys/2)...), err
		} else if err != nil {
			return nil, err
		}
		for _, v := range r.values {
			if v.Kind == resp.Null {
				guards = append(guards, Guard{})
				continue
			}
			f := v.Elems
			guards = append(guards, Guard{Exists: true, Own: f[0].Int == 1, Seq: f[1].Int, Since: f[2].Int,
				plan: f[3].Int, ttlRev: f[4].Int, Clash: f[5].Int, Lag: f[6].Int, Journal: texts(f[7].Elems)})
		}
	}
	return guards, unreachable
}

// Push copies the anchor's plan, write switch and deadline to every guard that lacks them, and
// returns the guards, with up to names from each journal. It also mends what a failover that lost
// writes may have left: two owners of a lane, or an anchor older than its guards. If it has
// edited the anchor, the error is ErrChanged.
func (s Store) Push(ctx context.Context, a *Anchor, names int) (Guards, error) {
	var calls []*upstream.Call
	for _, side := range a.Sides() {
		calls = append(calls, laneCalls(a.LanesOn(side),
			"peek", itoa(names), itoa(a.Plan), flag(a.Moving()), itoa(a.TTLRev), itoa(a.ExpireAt))...)
	}
	all, err := s.peek(ctx, calls)
	pushed := err == nil
	if pushed || errors.Is(err, ErrUnreachable) {
		err = s.timeGroups(ctx, a)
	}
	if err != nil && !errors.Is(err, ErrUnreachable) {
		return Guards{}, err
	}
	guards := Guards{all[:a.Lanes]}
	if a.Moving() {
		guards[New] = all[a.Lanes:]
		if err := s.settle(ctx, a, guards); err != nil {
			return Guards{}, err
		}
	}
	if a.Owed && pushed {
		if _, _, err := s.change(ctx, a, "pushed", itoa(a.TTLRev)); err != nil {
			return Guards{}, err
		}
	}
	return guards, s.outrun(ctx, a, all)
}

// settle leaves each lane with one owner. The side that took the lane with the higher number
// got it from the other, whose tenure was therefore over, whatever its server remembers. If the
// lane merely flipped between the two looks, that tenure is gone, and the script does nothing.
func (s Store) settle(ctx context.Context, a *Anchor, guards Guards) error {
	for lane := range a.Lanes {
		if !guards[Old][lane].Own || !guards[New][lane].Own {
			continue
		}
		winner, _ := guards.Owner(lane)
		loser := &guards[winner.Other()][lane]
		r, err := s.runOne(ctx, Lane{a, winner.Other(), lane}.call("depose", itoa(loser.Since)))
		if err != nil {
			return err
		}
		if loser.Own = false; r.Status == OK {
			loser.Clash = 1 + loser.Lag
		}
	}
	return nil
}

// outrun raises the anchor's counters above the guards', which would ignore it otherwise.
// Guards are ahead of a copy that is merely stale, too; then the stored anchor stays as it is.
func (s Store) outrun(ctx context.Context, a *Anchor, guards []Guard) error {
	var plan, ttlRev int64
	for _, guard := range guards {
		plan, ttlRev = max(plan, guard.plan), max(ttlRev, guard.ttlRev)
	}
	if ttlRev > a.TTLRev {
		if _, _, err := s.change(ctx, a, "outrun", itoa(ttlRev)); err != nil {
			return err
		}
	}
	if plan > a.Plan {
		_, err := s.Edit(ctx, a, func(b *Anchor) { b.Plan, b.Verified = plan+1, nil })
		return errors.Join(ErrChanged, err)
	}
	return nil
}

// Absolve forgets the clashes of a key, after a clean verify.
func (s Store) Absolve(ctx context.Context, a *Anchor, guards Guards) error {
	var calls []*upstream.Call
	for _, side := range a.Sides() {
		for _, lane := range a.LanesOn(side) {
			if guards[side][lane.Number].Clash > 0 {
				calls = append(calls, lane.call("absolve"))
			}
		}
	}
	_, err := s.run(ctx, calls...)
	return err
}

// Take makes a side the lane's owner, if n is a Seq that the other side had while it did
// not own, and is above this side's. Anyone may call it at any time.
func (s Store) Take(ctx context.Context, lane Lane, n int64) error {
	_, err := s.runOne(ctx, lane.call("take", itoa(n)))
	return err
}

// Flip hands a lane from its owner to the other side, under the anchor's plan, which must have
// been pushed. Writers wait meanwhile, 50 ms at most. It returns false if the lane stays.
func (s Store) Flip(ctx context.Context, owner Lane) (bool, error) {
	for round := 0; ; round++ { // the freeze is as short as the journal
		guards, err := s.peek(ctx, []*upstream.Call{owner.call("peek", itoa(MaxLag))})
		if err != nil || !guards[0].Own || round == 3 {
			return false, err
		}
		if guards[0].Lag <= Batch/4 || round == 2 && guards[0].Lag <= Batch {
			break
		}
		if err := s.Copy(ctx, []Transfer{guards[0].Drain(owner)}); err != nil {
			return false, err
		}
	}
	r, err := s.runOne(ctx, owner.call("freeze", itoa(2*Batch)))
	if err != nil || r.Status != OK {
		return false, err
	}
	copyErr := s.Copy(ctx, []Transfer{{Owner: owner, Names: texts(r.values[0].Elems), Ack: true}})
	r, err = s.runOne(ctx, owner.call("give", itoa(owner.Anchor.Plan)))
	if err != nil || r.Status != OK {
		return false, errors.Join(copyErr, err)
	}
	return true, s.Take(ctx, owner.Other(), r.values[0].Int)
}

// Missing returns how many guards are missing that the anchor counts on.
func (g Guards) Missing(a *Anchor) (n int) {
	kept, cleaning := a.Kept()
	for _, side := range a.Sides() {
		for _, guard := range g[side] {
			if !guard.Exists && (!cleaning || side == kept) {
				n++
			}
		}
	}
	return n
}
