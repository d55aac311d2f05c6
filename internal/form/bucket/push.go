package bucket

import (
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Push copies the anchor's plan, write switch and deadline to every guard that lacks them, and returns the
// guards, with up to names from each journal. It also mends what a failover may have left: a side in doubt,
// an anchor older than its guards, or one that was deleted. If the anchor is out of date by then, the error is ErrChanged.
func (s Store) Push(ctx context.Context, a *Anchor, names int) (Guards, error) {
	var backoff upstream.Backoff
	for round := 0; ; round++ {
		guards, pushed, err := s.pushOnce(ctx, a, names)
		if err != nil {
			return Guards{}, err
		}
		if guards.Any(func(g Guard) bool { return g.deleted }) {
			_, err := s.Delete(ctx, a)
			return Guards{}, errors.Join(ErrChanged, err)
		}
		var pairs []sides
		for number := 0; a.Fenced() && number < a.Lanes; number++ {
			pairs = append(pairs, sides{number, [2]Guard{guards[Old][number], guards[New][number]}})
		}
		rejoined, err := s.rejoin(ctx, a, pairs)
		if err == nil && !rejoined {
			return guards, s.afterPush(ctx, a, guards, pushed)
		}
		if err == nil && round > 0 { // a deposed primary is still answering
			err = backoff.Wait(ctx)
		}
		if err != nil {
			return Guards{}, err
		}
	}
}

// pushOnce also reports whether it has reached every guard.
func (s Store) pushOnce(ctx context.Context, a *Anchor, names int) (guards Guards, pushed bool, err error) {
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
		return Guards{}, false, err
	}
	guards[Old] = all[:a.Lanes]
	if a.Moving() {
		guards[New] = all[a.Lanes:]
	}
	return guards, pushed, nil
}

func (s Store) afterPush(ctx context.Context, a *Anchor, guards Guards, pushed bool) error {
	if a.Moving() {
		if err := s.settle(ctx, a, guards); err != nil {
			return err
		}
	}
	if a.Owed && pushed {
		if _, _, err := s.change(ctx, a, "pushed", itoa(a.TTLRev)); err != nil {
			return err
		}
	}
	return s.raiseAnchor(ctx, a, guards)
}

// settle leaves each lane with one owner. There can be two only after a hand-over that did not check the
// servers, or after two failovers that crossed. The side that took the lane with the higher number got it
// from the other. If the lane merely flipped between the two looks, the script does nothing.
func (s Store) settle(ctx context.Context, a *Anchor, guards Guards) error {
	for lane := range a.Lanes {
		if !guards[Old][lane].Own || !guards[New][lane].Own {
			continue
		}
		winner, _ := guards.Owner(lane)
		loser := &guards[winner.Other()][lane]
		r, err := s.runOne(ctx, Lane{a, winner.Other(), lane}.call("depose", itoa(loser.Since), guards[winner][lane].Server))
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

// raiseAnchor raises the anchor's counters above the guards', which would ignore it otherwise.
// Guards are ahead of a copy that is merely stale, too; then the stored anchor stays as it is.
func (s Store) raiseAnchor(ctx context.Context, a *Anchor, guards Guards) error {
	var ttlRev int64
	for _, guard := range slices.Concat(guards[Old], guards[New]) {
		ttlRev = max(ttlRev, guard.ttlRev)
	}
	if ttlRev > a.TTLRev {
		if _, _, err := s.change(ctx, a, "raise", itoa(ttlRev)); err != nil {
			return err
		}
	}
	if guards.Plan() > a.Plan && a.Moving() {
		_, err := s.RaisePlan(ctx, a, guards)
		return errors.Join(ErrChanged, err)
	}
	return nil
}

// Plan returns the latest plan that a guard has. It is above the anchor's if a failover has lost an edit of that.
func (g Guards) Plan() (plan int64) {
	for _, guard := range slices.Concat(g[Old], g[New]) {
		plan = max(plan, guard.plan)
	}
	return plan
}

// RaisePlan puts the anchor's plan above the guards'. For a key at rest the caller must know that the anchor
// is not a deposed primary's, whose next push would turn off the journals of a move that its heir has begun.
func (s Store) RaisePlan(ctx context.Context, a *Anchor, guards Guards) (*Anchor, error) {
	return s.Edit(ctx, a, func(b *Anchor) {
		b.Plan = guards.Plan() + 1
		if len(b.Verified) > 0 {
			b.Verified = []string{"none"} // no server has this id, so a migrator verifies again
		}
	})
}

// Vouch clears the marks that the guards had when a verify began, now that it was clean.
func (s Store) Vouch(ctx context.Context, a *Anchor, guards Guards) error {
	var calls []*upstream.Call
	for _, side := range a.Sides() {
		for _, lane := range a.LanesOn(side) {
			if g := guards[side][lane.Number]; g.Clash > 0 || g.Suspect != "" || g.Behind != "" || g.Blind {
				calls = append(calls, lane.call("clear", "clash", itoa(g.Clash), "suspect", g.Suspect, "behind", g.Behind, "blind", flag(g.Blind)))
			}
		}
	}
	_, err := s.run(ctx, calls...)
	return err
}
