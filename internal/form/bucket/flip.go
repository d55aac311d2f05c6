package bucket

import (
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Take makes a side the lane's owner, if n is a Seq that the other side had while it did not own, and is above
// this side's. From is the server on which the other side was confirmed then. Anyone may call it at any time.
func (s Store) Take(ctx context.Context, lane Lane, n int64, from string) error {
	if lane.Anchor.Together() {
		_, err := s.runOne(ctx, lane.pairCall("settle"))
		return err
	}
	r, err := s.runOne(ctx, lane.call("take", itoa(n), from))
	if err == nil && r.Status == Doubt {
		return s.rejoinLane(ctx, lane)
	}
	return err
}

// Seize makes a side the lane's owner although the other has not given it. It is for when the other is lost.
func (s Store) Seize(ctx context.Context, lane Lane) error {
	_, err := s.runOne(ctx, lane.call("seize"))
	return err
}

// Seal ties every lane of a Fenced key in cleanup to the side that is kept. A process that has read the anchor on a
// deposed primary could otherwise still hand a lane to the side that is being dropped. The error is ErrChanged
// unless each lane is still owned on the server that controls name.
func (s Store) Seal(ctx context.Context, a *Anchor, controls Controls) error {
	kept, _ := a.Kept()
	var calls []*upstream.Call
	for _, lane := range a.LanesOn(kept) {
		calls = append(calls, lane.call("seal", controls[kept][lane.Number].Server, lane.Other().layout().ID))
	}
	results, err := s.run(ctx, calls...)
	if slices.ContainsFunc(results, func(r result) bool { return r.Status != OK }) {
		return form.ErrChanged
	}
	return err
}

// Flip hands a lane from its owner to the other side, under the anchor's plan, which must have been pushed.
// Writers wait meanwhile, 50 ms at most. It returns false if the lane stays.
// Forced, it does so although the other side may be out of date, and without what lost buckets had.
func (s Store) Flip(ctx context.Context, owner Lane, forced bool) (bool, error) {
	for round := 0; ; round++ { // the freeze is as short as the journal
		controls, err := s.peek(ctx, peekCalls([]Lane{owner}, MaxLag))
		if err != nil || !controls[0].Own || round == 3 {
			return false, err
		}
		if controls[0].Lag <= Batch/4 || round == 2 && controls[0].Lag <= Batch {
			break
		}
		drain := controls[0].Drain(owner)
		drain.Salvage = forced
		if err := s.Copy(ctx, []Transfer{drain}); err != nil {
			return false, err
		}
	}
	r, err := s.runOne(ctx, owner.call("freeze", itoa(2*Batch)))
	if err != nil || r.Status != OK {
		return false, err
	}
	copyErr := s.Copy(ctx, []Transfer{{Owner: owner, Names: texts(r.values[0].Elems), Ack: true, Salvage: forced}})
	a := owner.Anchor
	give := owner.call("give", itoa(a.Plan), flag(forced), owner.Other().layout().ID)
	if a.Together() {
		give = owner.pairCall("hand", itoa(a.Plan), flag(forced), a.body)
	}
	r, err = s.runOne(ctx, give)
	switch {
	case err != nil || r.Status == Refused:
		return false, errors.Join(copyErr, err)
	case r.Status != OK:
		return false, form.ErrChanged
	case a.Together():
		return true, nil
	}
	return true, s.Take(ctx, owner.Other(), r.values[0].Int, r.values[1].Str)
}

// Mend does what a client owes after an Op was refused as NotOwner, Doubt or Unsure, so that it may be sent again.
// The error is ErrChanged if the anchor has to be read and pushed first.
func (s Store) Mend(ctx context.Context, out Outcome) error {
	switch {
	case out.Status == Unsure:
		return s.checkBucket(ctx, out.Lane, out.bucket)
	case out.Status == Doubt:
		return s.rejoinLane(ctx, out.Lane)
	case out.Status == NotOwner && out.Lane.Anchor.Moving(): // the flip may be half done, and its migrator dead
		return s.Take(ctx, out.Lane.Other(), out.seq, out.server)
	}
	return form.ErrChanged
}
