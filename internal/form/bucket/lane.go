package bucket

import (
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// ErrUnreachable is the outcome that a connection may give a call to a node which it knows to be down.
// Push then goes on with the other lanes.
var ErrUnreachable = errors.New("does not answer")

// Control is the content of a control key: a lane's state on one side.
type Control struct {
	// Unreachable says that nothing is known of the control key. It is taken to exist, and not to own.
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

	// Server is the one on which the control key of a Fenced key was last confirmed.
	Server string
	// Suspect is set if a failover may have left the follower of this lane out of date, and Behind if this
	// side is known to be, after a failover or the loss of a bucket. A clean verify clears them.
	Suspect, Behind string
	// Blind says that a client which could not check the server has used this side.
	Blind bool
	// Lost says that a command has found a bucket missing.
	Lost bool

	plan, ttlRev, expireAt int64
	deleted                bool   // the key has been deleted, and this is only a tombstone of that
	peer                   string // the server of the other side
	answeredBy, replaced   string // the server that holds it, and the primary before that; empty unless the key is Fenced
}

// Controls holds a key's control keys by side and lane. Those of a side that it lacks are nil.
type Controls [2][]Control

// Owner returns the side that owns a lane. Between a give and its take, none does.
func (g Controls) Owner(lane int) (side Side, ok bool) {
	if g[New] != nil && g[New][lane].Own && (!g[Old][lane].Own || g[New][lane].Since > g[Old][lane].Since) {
		return New, true
	}
	return Old, g[Old][lane].Own
}

// Reached reports whether a lane's control keys have answered.
func (g Controls) Reached(lane int) bool {
	return !g[Old][lane].Unreachable && (g[New] == nil || !g[New][lane].Unreachable)
}

// Lag returns how many elements the followers may lack.
func (g Controls) Lag() (lag int64) {
	for lane := range g[Old] {
		side, _ := g.Owner(lane)
		lag += g[side][lane].Lag
	}
	return lag
}

// Any reports whether a control key of either side meets a condition.
func (g Controls) Any(is func(Control) bool) bool {
	return slices.ContainsFunc(slices.Concat(g[:]...), is)
}

// Clashes returns how many lanes have had two owners since the last clean verify,
// and at most how many elements were written on the sides that lost.
func (g Controls) Clashes() (lanes int, elements int64) {
	for _, control := range slices.Concat(g[Old], g[New]) {
		if control.Clash > 0 {
			lanes, elements = lanes+1, elements+control.Clash-1
		}
	}
	return lanes, elements
}

func controlsAndJournals(lanes []Lane) []string {
	keys := make([]string, 0, 2*len(lanes))
	for _, lane := range lanes {
		keys = append(keys, lane.Control(), lane.Journal())
	}
	return keys
}

// bySlot groups lanes so that one script can take each group. Those of one side must be adjacent.
func bySlot(lanes []Lane) (groups [][]Lane) {
	for i, lane := range lanes {
		if i == 0 || lane.Side != lanes[i-1].Side || lane.layout().Spread {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], lane)
	}
	return groups
}

func (l Lane) pairCall(args ...any) *upstream.Call {
	return pairScript.Call(append(controlsAndJournals([]Lane{l, l.Other()}), l.Anchor.Key), args)
}

func (l Lane) call(args ...any) *upstream.Call {
	return laneScript.Call([]string{l.Control(), l.Journal()}, args)
}

// peek returns the control keys of some lanes in order, with up to so many names from each journal. It does so with ErrUnreachable
// too. Push, if given, is the plan, the write switch, the revision and the deadline that it stores in those that are out of date.
func (s Store) peek(ctx context.Context, lanes []Lane, names int, push ...any) (controls []Control, unreachable error) {
	var calls []*upstream.Call
	groups := bySlot(lanes)
	for _, group := range groups {
		a, keys, args := group[0].Anchor, controlsAndJournals(group), push
		if len(push) > 0 && !a.Moving() && a.Together() { // it may end dual write, so the script checks the anchor first
			keys, args = append(keys, a.Key), []any{push, a.body}
		}
		calls = append(calls, peekScript.Call(keys, names, a.Fenced(), args))
	}
	upstream.Run(ctx, s.Conn, calls...)
	for n, call := range calls {
		r, err := resultOf(call)
		if errors.Is(err, ErrUnreachable) {
			controls, unreachable = append(controls, slices.Repeat([]Control{{Unreachable: true, Exists: true}}, len(groups[n]))...), err
		} else if err != nil {
			return nil, err
		}
		for i := 2; i < len(r.values); i++ {
			if r.values[i].Kind != resp.Array {
				controls = append(controls, Control{deleted: r.values[i].Int == 1})
				continue
			}
			f := r.values[i].Elems
			controls = append(controls, Control{Exists: true, Own: f[0].Int == 1, Seq: f[1].Int, Since: f[2].Int,
				plan: f[3].Int, ttlRev: f[4].Int, Clash: f[5].Int, expireAt: f[6].Int,
				Server: f[7].Str, peer: f[8].Str, Suspect: f[9].Str, Behind: f[10].Str, Blind: f[11].Str != "", Lost: f[12].Str != "",
				Lag: f[13].Int, Journal: f[14].Strings(), answeredBy: r.values[0].Str, replaced: r.values[1].Str})
		}
	}
	return controls, unreachable
}

// Missing returns how many control keys are missing that the anchor counts on.
func (g Controls) Missing(a *Anchor) (n int) {
	kept, cleaning := a.Kept()
	for _, side := range a.Sides() {
		for _, control := range g[side] {
			if !control.Exists && (!cleaning || side == kept) {
				n++
			}
		}
	}
	return n
}
