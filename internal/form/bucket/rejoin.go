package bucket

import (
	"context"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// The sides of a spread lane are on different servers, and either may fail over by itself. The promoted replica
// may have forgotten any step, and the deposed primary may go on answering. So each control key of a moving key records the
// server on which it was confirmed, and the server of the other side, its peer:
//
//  1. A control key that finds itself on another server is in doubt. It serves nothing and accepts nothing.
//  2. Every message between the sides names the server that it comes from, and a side hears only its peer.
//  3. To rejoin, the side in doubt first meets the other side, which takes the new server as its peer. Whatever
//     the deposed primary has given or sent has either arrived by then, or will never count.
//  4. It is then confirmed with what the other side has said: it yields if that one took the lane later.
//
// For example, the old side gives a lane, the new side takes it, and the old side's primary fails before its replica has the give.
// The promoted replica believes that it owns the lane, but it is in doubt. When it meets the new side, it hears of the later take, and yields.
//
// A side may also have forgotten a copy. So the lane is suspect from then on, and is not given until a clean verify.

// Fenced reports whether the key's control keys check which server they are on.
// In one slot they need not, because a copy or a hand-over is one script there.
func (a *Anchor) Fenced() bool { return a.Moving() && !a.Together() }

// InDoubt reports whether a control key of a Fenced key has yet to be confirmed on the server that holds it now.
func (g Control) InDoubt() bool { return g.Exists && g.answeredBy != "" && g.Server != g.answeredBy }

// Unheard reports whether a side of a lane is confirmed on a server that the other side does not hear.
// Either that server is a deposed primary, or two failovers have crossed, and Doubt is due.
func (g Controls) Unheard(side Side, lane int) bool {
	one, other := g[side][lane], g[side.Other()][lane]
	return one.Server != "" && other.Server != "" && !one.InDoubt() && !other.InDoubt() && other.peer != one.Server
}

// AnyUnheard reports whether a side of any lane is Unheard.
func (g Controls) AnyUnheard() bool {
	for lane := range g[New] {
		if g.Unheard(Old, lane) || g.Unheard(New, lane) {
			return true
		}
	}
	return false
}

// SameServers reports whether each control key is confirmed on the same server as in other.
func (g Controls) SameServers(other Controls) bool {
	same := func(a, b Control) bool { return a.Server == b.Server || a.Unreachable }
	return slices.EqualFunc(g[Old], other[Old], same) && slices.EqualFunc(g[New], other[New], same)
}

// servers are those on which the parts of a key are expected.
type servers struct {
	controls Controls // for a Fenced key, each has its lane's Server
	home     string   // for any other key, the server of the anchor
}

// On returns a Store whose scans, comparisons and edits fail with ErrChanged unless they meet the servers that controls
// name, or for a key in one slot, home. A verify needs that: what a deposed primary holds says nothing of the new one.
func (s Store) On(controls Controls, home string) Store {
	s.expected = &servers{controls, home}
	return s
}

// server returns the server on which a lane is expected, or nothing if any will do.
func (s Store) server(lane Lane) string {
	switch {
	case s.expected == nil:
		return ""
	case lane.Anchor.Fenced():
		return s.expected.controls[lane.Side][lane.Number].Server
	}
	return s.expected.home
}

// Doubt makes a side rejoin. The caller must know that the server on which it is confirmed has not been deposed.
func (s Store) Doubt(ctx context.Context, lane Lane, server string) error {
	return upstream.RunAll(ctx, s.Conn, lane.rejoinCall("doubt", server))
}

func (l Lane) rejoinCall(args ...any) *upstream.Call {
	return rejoinScript.Call([]string{l.Control(), l.Journal()}, args)
}

// rejoinLane rejoins one lane, which needs only the nodes of that lane. The error is ErrChanged if it cannot under this anchor.
func (s Store) rejoinLane(ctx context.Context, lane Lane) error {
	a := lane.Anchor
	if !a.Fenced() {
		return form.ErrChanged
	}
	both, err := s.peek(ctx, []Lane{{a, Old, lane.Number}, {a, New, lane.Number}}, 0)
	if err != nil {
		return err
	}
	tried, err := s.rejoin(ctx, a, lane.Number, Controls{both[:1], both[1:]})
	if err == nil && !tried && both[lane.Side].InDoubt() {
		return form.ErrChanged
	}
	return err
}

// rejoin confirms those control keys that are in doubt, and reports whether it has tried any. They are those of the lanes from first on.
// Anyone may call it at any time. A step that comes too late is refused, and the control key stays in doubt.
func (s Store) rejoin(ctx context.Context, a *Anchor, first int, controls Controls) (tried bool, err error) {
	var doubted []Lane
	kept, cleaning := a.Kept()
	for i := range controls[New] {
		for _, side := range a.Sides() {
			// A side may do without the other if nothing rests on that: it is being dropped, or its backfill is not done.
			control, other, needsNoOther := controls[side][i], controls[side.Other()][i], side == kept && (cleaning || !a.Ready)
			if control.InDoubt() && control.plan <= a.Plan && !other.Unreachable && (other.Exists || needsNoOther) {
				doubted = append(doubted, Lane{a, side, first + i})
			}
		}
	}
	return len(doubted) > 0, s.interleave(ctx, len(doubted), func(ctx context.Context, s Store, i int) error {
		lane := doubted[i]
		control, other := controls[lane.Side][lane.Number-first], controls[lane.Side.Other()][lane.Number-first]
		var heard []any // the other side's server and state, which confirm takes as they are
		if other.Exists {
			r, err := s.run(ctx, lane.Other().rejoinCall("meet", control.answeredBy, control.replaced, other.peer, control.Own, control.Seq, control.Since))
			if err != nil || r.Status != OK {
				return err
			}
			heard = []any{r.values[0].Str, r.values[1].Int, r.values[2].Int, r.values[3].Int, r.values[4].Int, r.values[5].Int, r.values[6].Int}
		}
		return upstream.RunAll(ctx, s.Conn, lane.rejoinCall("confirm", control.answeredBy, control.Since, lane.Side == Old, lane.Other().layout().ID, heard))
	})
}
