package bucket

import (
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Push copies the anchor's plan, write switch and deadline to every control key that lacks them, and returns the
// control keys, with up to names from each journal. It also mends what a failover may have left: a side in doubt,
// an anchor older than its control keys, or one that was deleted. If the anchor is out of date by then, the error is ErrChanged.
func (s Store) Push(ctx context.Context, a *Anchor, names int) (Controls, error) {
	var backoff upstream.Backoff
	for round := 0; ; round++ {
		controls, pushed, err := s.pushOnce(ctx, a, names)
		if err != nil {
			return Controls{}, err
		}
		if controls.Any(func(g Control) bool { return g.deleted }) {
			_, err := s.Delete(ctx, a)
			return Controls{}, errors.Join(form.ErrChanged, err)
		}
		var pairs []sides
		for number := 0; a.Fenced() && number < a.Lanes; number++ {
			pairs = append(pairs, sides{number, [2]Control{controls[Old][number], controls[New][number]}})
		}
		rejoined, err := s.rejoin(ctx, a, pairs)
		if err == nil && !rejoined {
			return controls, s.afterPush(ctx, a, controls, pushed)
		}
		if err == nil && round > 0 { // a deposed primary is still answering
			err = backoff.Wait(ctx)
		}
		if err != nil {
			return Controls{}, err
		}
	}
}

// pushOnce also reports whether it has reached every control key.
func (s Store) pushOnce(ctx context.Context, a *Anchor, names int) (controls Controls, pushed bool, err error) {
	var calls []*upstream.Call
	for _, side := range a.Sides() {
		calls = append(calls, peekCalls(a.LanesOn(side), names, itoa(a.Plan), flag(a.Moving()), itoa(a.TTLRev), itoa(a.ExpireAt))...)
	}
	all, err := s.peek(ctx, calls)
	pushed = err == nil
	if pushed || errors.Is(err, ErrUnreachable) {
		err = s.timeGroups(ctx, a)
	}
	if err != nil && !errors.Is(err, ErrUnreachable) {
		return Controls{}, false, err
	}
	controls[Old] = all[:a.Lanes]
	if a.Moving() {
		controls[New] = all[a.Lanes:]
	}
	return controls, pushed, nil
}

func (s Store) afterPush(ctx context.Context, a *Anchor, controls Controls, pushed bool) error {
	if a.Moving() {
		if err := s.settle(ctx, a, controls); err != nil {
			return err
		}
	}
	if a.Owed && pushed {
		if _, _, err := s.change(ctx, a, "pushed", itoa(a.TTLRev)); err != nil {
			return err
		}
	}
	return s.raiseAnchor(ctx, a, controls)
}

// settle leaves each lane with one owner. There can be two only after a hand-over that did not check the
// servers, or after two failovers that crossed. The side that took the lane with the higher number got it
// from the other. If the lane merely flipped between the two looks, the script does nothing.
func (s Store) settle(ctx context.Context, a *Anchor, controls Controls) error {
	for lane := range a.Lanes {
		if !controls[Old][lane].Own || !controls[New][lane].Own {
			continue
		}
		winner, _ := controls.Owner(lane)
		loser := &controls[winner.Other()][lane]
		r, err := s.runOne(ctx, Lane{a, winner.Other(), lane}.call("depose", itoa(loser.Since), controls[winner][lane].Server))
		if err != nil {
			return err
		}
		loser.Own = false
		if r.Status == OK {
			loser.Clash = 1 + loser.Lag
		}
	}
	return nil
}

// raiseAnchor raises the anchor's counters above the control keys', which would ignore it otherwise.
// Control keys are ahead of a copy that is merely stale, too; then the stored anchor stays as it is.
func (s Store) raiseAnchor(ctx context.Context, a *Anchor, controls Controls) error {
	var ttlRev int64
	for _, control := range slices.Concat(controls[Old], controls[New]) {
		ttlRev = max(ttlRev, control.ttlRev)
	}
	if ttlRev > a.TTLRev {
		if _, _, err := s.change(ctx, a, "raise", itoa(ttlRev)); err != nil {
			return err
		}
	}
	if controls.Plan() > a.Plan && a.Moving() {
		_, err := s.RaisePlan(ctx, a, controls)
		return errors.Join(form.ErrChanged, err)
	}
	return nil
}

// Plan returns the latest plan that a control key has. It is above the anchor's if a failover has lost an edit of that.
func (g Controls) Plan() (plan int64) {
	for _, control := range slices.Concat(g[Old], g[New]) {
		plan = max(plan, control.plan)
	}
	return plan
}

// RaisePlan puts the anchor's plan above the control keys'. For a key at rest the caller must know that the anchor
// is not a deposed primary's, whose next push would turn off the journals of a move that its heir has begun.
func (s Store) RaisePlan(ctx context.Context, a *Anchor, controls Controls) (*Anchor, error) {
	return s.Edit(ctx, a, func(b *Anchor) {
		b.Plan = controls.Plan() + 1
		if len(b.Verified) > 0 {
			b.Verified = []string{"none"} // no server has this id, so a migrator verifies again
		}
	})
}

// Vouch clears the marks that the control keys had when a verify began, now that it was clean.
func (s Store) Vouch(ctx context.Context, a *Anchor, controls Controls) error {
	var calls []*upstream.Call
	for _, side := range a.Sides() {
		for _, lane := range a.LanesOn(side) {
			if g := controls[side][lane.Number]; g.Clash > 0 || g.Suspect != "" || g.Behind != "" || g.Blind {
				calls = append(calls, lane.call("clear", "clash", itoa(g.Clash), "suspect", g.Suspect, "behind", g.Behind, "blind", flag(g.Blind)))
			}
		}
	}
	_, err := s.run(ctx, calls...)
	return err
}
