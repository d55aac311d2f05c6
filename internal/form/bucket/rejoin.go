package bucket

import (
	"context"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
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
// One side may also have forgotten a copy. So the lane is suspect from then on, and is not given until a clean verify.

// Fenced reports whether the key's control keys check which server they are on.
// In one slot they need not, because a copy or a hand-over is one script there.
func (a *Anchor) Fenced() bool { return a.Moving() && !a.Together() }

// InDoubt reports whether a control key of a Fenced key has yet to be confirmed on the server that holds it now.
func (g Control) InDoubt() bool { return g.Exists && g.answeredBy != "" && g.Server != g.answeredBy }

// Estranged reports whether a side of a lane is confirmed on a server that the other side does not hear.
// Either that server is a deposed primary, or two failovers have crossed, and Doubt is due.
func (g Controls) Estranged(side Side, lane int) bool {
	one, other := g[side][lane], g[side.Other()][lane]
	return one.Server != "" && other.Server != "" && !one.InDoubt() && !other.InDoubt() && other.peer != one.Server
}

// AnyEstranged reports whether a side of any lane is Estranged.
func (g Controls) AnyEstranged() bool {
	for lane := range g[New] {
		if g.Estranged(Old, lane) || g.Estranged(New, lane) {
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
	controls Controls // name those of a Fenced key
	home     string   // is that of any other
}

// On returns a Store whose scans, comparisons and edits fail with ErrChanged unless they meet the servers that controls
// name, or for a key in one slot, home. A verify needs that: what a deposed primary holds says nothing of its heir.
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
	_, err := s.runOne(ctx, lane.rejoinCall("doubt", server))
	return err
}

func (l Lane) rejoinCall(args ...string) *upstream.Call {
	return rejoinScript.Call([]string{l.Control(), l.Journal()}, args)
}

// sides is a lane's control keys on both sides.
type sides struct {
	number   int
	controls [2]Control
}

// rejoinLane rejoins one lane, which needs only the nodes of that lane. The error is ErrChanged if it cannot under this anchor.
func (s Store) rejoinLane(ctx context.Context, lane Lane) error {
	a := lane.Anchor
	if !a.Fenced() {
		return form.ErrChanged
	}
	controls, err := s.peek(ctx, append(peekCalls([]Lane{{a, Old, lane.Number}}, 0), peekCalls([]Lane{{a, New, lane.Number}}, 0)...))
	if err != nil {
		return err
	}
	tried, err := s.rejoin(ctx, a, []sides{{lane.Number, [2]Control(controls)}})
	if err == nil && !tried && controls[lane.Side].InDoubt() {
		return form.ErrChanged
	}
	return err
}

// rejoin confirms the control keys that are in doubt, where the other side lets it, and reports whether it has tried any.
// Anyone may call it at any time. A step that comes too late is refused, and the control key stays in doubt.
func (s Store) rejoin(ctx context.Context, a *Anchor, lanes []sides) (tried bool, err error) {
	var meets, confirms []*upstream.Call
	var pending []*upstream.Call // the confirm for each of meets, which lacks the reply to that
	kept, cleaning := a.Kept()
	for _, pair := range lanes {
		for _, side := range a.Sides() {
			lane, control, other := Lane{a, side, pair.number}, pair.controls[side], pair.controls[side.Other()]
			if !control.InDoubt() || other.Unreachable || control.plan > a.Plan {
				continue
			}
			confirm := lane.rejoinCall("confirm", control.answeredBy, itoa(control.Since), flag(side == Old), lane.Other().layout().ID)
			if other.Exists {
				meets = append(meets, lane.Other().rejoinCall("meet", control.answeredBy, control.replaced, other.peer,
					flag(control.Own), itoa(control.Seq), itoa(control.Since)))
				pending = append(pending, confirm)
			} else if side == kept && (cleaning || !a.Ready) { // before it is ready, the old side is all that counts
				confirms = append(confirms, confirm)
			}
		}
	}
	met, err := s.run(ctx, meets...)
	if err != nil {
		return false, err
	}
	for i, r := range met {
		if r.Status == OK {
			pending[i].Args = append(pending[i].Args, words(r.values)...)
			confirms = append(confirms, pending[i])
		}
	}
	_, err = s.run(ctx, confirms...)
	return len(meets)+len(confirms) > 0, err
}

// words returns numbers and strings of a reply as arguments.
func words(values []resp.Value) []string {
	all := texts(values)
	for i, v := range values {
		if v.Kind == resp.Int {
			all[i] = itoa(v.Int)
		}
	}
	return all
}
