package bucket

import (
	"context"
	"errors"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Take is the second half of a hand-over: it makes a side the lane's owner. N is a Seq that the other side had while it did not own,
// and from is the server on which it was confirmed then. Nothing happens unless n is above this side's Seq, so anyone may call it at any time.
func (s Store) Take(ctx context.Context, lane Lane, n int64, from string) error {
	if lane.Anchor.Together() {
		return upstream.RunAll(ctx, s.Conn, lane.pairCall("settle"))
	}
	r, err := s.run(ctx, lane.call("take", n, from))
	if err == nil && r.Status == Doubt {
		return s.rejoinLane(ctx, lane)
	}
	return err
}

// Seize makes a side the lane's owner although the other has not given it. It is for when the other is lost.
func (s Store) Seize(ctx context.Context, lane Lane) error {
	return upstream.RunAll(ctx, s.Conn, lane.call("seize"))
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
	_, err := s.runOK(ctx, calls...)
	return err
}

// Flip hands a lane from its owner to the other side, under the anchor's plan, which must have been pushed.
// Writers wait meanwhile, 50 ms at most. It returns false if the lane stays where it is.
// Forced, it goes ahead although the other side may be out of date, and does without what lost buckets had.
func (s Store) Flip(ctx context.Context, owner Lane, forced bool) (bool, error) {
	// The freeze lasts until the journal is copied, so the journal is made short while writers may still go on.
	for round := 0; ; round++ {
		controls, err := s.peek(ctx, []Lane{owner}, MaxLag)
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
	r, err := s.run(ctx, owner.call("freeze", 2*Batch))
	if err != nil || r.Status != OK {
		return false, err
	}
	// The give is sent even if the copy fails. It is refused then, but it ends the freeze.
	copyErr := s.Copy(ctx, []Transfer{{Owner: owner, Names: r.values[0].Strings(), Ack: true, Salvage: forced}})
	a := owner.Anchor
	give := owner.call("give", a.Plan, forced, owner.Other().layout().ID)
	if a.Together() {
		give = owner.pairCall("hand", a.Plan, forced, a.body)
	}
	r, err = s.run(ctx, give)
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

// mend does what a client owes after an Op was refused as NotOwner, Doubt or Unsure, so that it may be sent again.
// The error is ErrChanged if the anchor has to be read and pushed first.
func (s Store) mend(ctx context.Context, out Outcome) error {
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
