package bucket

import (
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Push copies the anchor's plan, write switch and deadline to every control key that lacks them, and returns the control keys,
// with up to so many names from each journal. If the anchor is out of date by then, the error is ErrChanged.
//
// It is the one call that sees the whole key, so it also mends what a failover may have left: an anchor that
// is back after a DEL, a side in doubt, a lane with two owners, or an anchor that is older than its control keys.
func (s Store) Push(ctx context.Context, a *Anchor, names int) (Controls, error) {
	var backoff upstream.Backoff
	for round := 0; ; round++ {
		controls, reachedAll, err := s.pushOnce(ctx, a, names)
		if err != nil {
			return Controls{}, err
		}
		if controls.Any(func(g Control) bool { return g.deleted }) {
			_, err := s.Delete(ctx, a)
			return Controls{}, errors.Join(form.ErrChanged, err)
		}
		rejoined, err := s.rejoin(ctx, a, 0, controls)
		if err == nil && !rejoined {
			if err := s.deposeSecondOwners(ctx, a, controls); err != nil {
				return controls, err
			}
			return controls, s.updateAnchor(ctx, a, controls, reachedAll)
		}
		if err == nil && round > 0 { // one rejoin was not enough, so a deposed primary is still answering
			err = backoff.Wait(ctx)
		}
		if err != nil {
			return Controls{}, err
		}
	}
}

func (s Store) pushOnce(ctx context.Context, a *Anchor, names int) (controls Controls, reachedAll bool, err error) {
	all, err := s.peek(ctx, a.LanesOn(a.Sides()...), names, a.Plan, a.Moving(), a.TTLRev, a.ExpireAt)
	reachedAll = err == nil
	if reachedAll || errors.Is(err, ErrUnreachable) {
		err = s.timeGroups(ctx, a)
	}
	if err != nil && !errors.Is(err, ErrUnreachable) {
		return Controls{}, false, err
	}
	controls[Old] = all[:a.Lanes]
	if a.Moving() {
		controls[New] = all[a.Lanes:]
	}
	return controls, reachedAll, nil
}

// deposeSecondOwners leaves each lane with one owner. There can be two only after a hand-over that did not check the servers,
// or after two failovers that crossed. The side that took the lane with the higher number got it from the other, and keeps it.
// A lane also seems to have two if it flipped between the looks at its sides, but then the script does nothing.
func (s Store) deposeSecondOwners(ctx context.Context, a *Anchor, controls Controls) error {
	for lane := range controls[New] {
		if !controls[Old][lane].Own || !controls[New][lane].Own {
			continue
		}
		winner, _ := controls.Owner(lane)
		loser := &controls[winner.Other()][lane]
		r, err := s.run(ctx, Lane{a, winner.Other(), lane}.call("depose", loser.Since, controls[winner][lane].Server))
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

// updateAnchor notes that the deadline has been pushed, and raises the anchor's counters above those of the control keys. A failover
// may have taken the anchor back in time, and they would ignore it then. If only the caller's copy is old, the stored anchor stays as it is.
func (s Store) updateAnchor(ctx context.Context, a *Anchor, controls Controls, reachedAll bool) error {
	if a.Owed && reachedAll {
		if _, _, err := s.change(ctx, a, "pushed", a.TTLRev); err != nil {
			return err
		}
	}
	var ttlRev int64
	for _, control := range slices.Concat(controls[Old], controls[New]) {
		ttlRev = max(ttlRev, control.ttlRev)
	}
	if ttlRev > a.TTLRev {
		if _, _, err := s.change(ctx, a, "raise", ttlRev); err != nil {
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

// RaisePlan puts the anchor's plan above that of the control keys. For a key at rest the caller must know that the anchor is not on
// a deposed primary. The new primary may have begun a move, and a push of the raised anchor would turn off the journals of that move.
func (s Store) RaisePlan(ctx context.Context, a *Anchor, controls Controls) (*Anchor, error) {
	return s.Edit(ctx, a, func(b *Anchor) {
		b.Plan = controls.Plan() + 1
		if len(b.Verified) > 0 {
			b.Verified = []string{"none"} // no server has this id, so a migrator verifies again
		}
	})
}

// ClearSuspicions clears the suspicions that the control keys had when a verify began, now that it was clean.
func (s Store) ClearSuspicions(ctx context.Context, a *Anchor, controls Controls) error {
	var calls []*upstream.Call
	for _, lane := range a.LanesOn(a.Sides()...) {
		if g := controls[lane.Side][lane.Number]; g.Clash > 0 || g.Suspect != "" || g.Behind != "" || g.Blind {
			calls = append(calls, lane.call("clear", "clash", g.Clash, "suspect", g.Suspect, "behind", g.Behind, "blind", g.Blind))
		}
	}
	return upstream.RunAll(ctx, s.Conn, calls...)
}
