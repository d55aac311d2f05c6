package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

// restAfterRefusal keeps a lane that will not flip from being frozen again and again.
const restAfterRefusal = time.Second

// key is one key of a job, as last seen.
type key struct {
	name   string
	anchor *bucket.Anchor // nil if it is not split
	guards bucket.Guards
	// settled says that the anchor has been pushed, and each lane is with the side that it names.
	settled bool
	// held says why a lane is not with that side yet, and doubt why it will not get there without a verify.
	held, doubt string
	// fault is why a pattern goes on without this key, as of the last look at it, and
	// passFault why it does so until the key's plan changes.
	fault, passFault error
	// target is the layout that it was last seen being moved into.
	target bucket.Layout

	pass       *pass
	clashes    bucket.Guards // as at the start of the pass
	backfilled bool          // this process has copied everything once
	wanted     bool          // a verify has been asked for
	repairing  bool          // and is to repair
	verdict    *Verdict
	restUntil  time.Time
}

func (k *key) moving() bool { return k.anchor != nil && k.anchor.Moving() }

// active reports whether the key is being moved, and has not been set aside.
func (k *key) active() bool { return k.moving() && k.fault == nil && k.passFault == nil }

func (k *key) subject() Subject { return Subject{Name: k.name} }

// see takes a fresh anchor, and forgets what it makes obsolete.
func (k *key) see(a *bucket.Anchor) {
	if a == nil || !a.SamePlan(k.anchor) {
		k.passFault = nil
	}
	k.anchor = a
	k.settled, k.held, k.doubt = !k.moving(), "", ""
	if k.moving() && k.target.ID != a.New.ID {
		*k = key{name: k.name, anchor: a, target: *a.New}
	}
	// Another migrator may have made the key ready.
	if k.pass != nil && (!k.moving() || !k.pass.covers(a) || a.Ready != k.pass.anchor.Ready) {
		k.pass = nil
	}
}

// tend drains a key's journals and moves its lanes towards the anchor's plan.
// It reports whether it has more to do at once.
func (j *job) tend(ctx context.Context, k *key, servers func() (primaries, error)) (busy bool, err error) {
	k.settled = false
	found, err := j.store.Read(ctx, k.name)
	if err != nil {
		return false, err
	}
	a := found.Anchor
	if k.see(a); !k.moving() {
		return false, nil
	}
	if k.guards, err = j.store.Push(ctx, a, bucket.MaxLag); err != nil {
		return false, err
	}
	if k.guards.Missing(a) > 0 {
		return false, j.broken(ctx, a, k.guards)
	}
	var drains []bucket.Transfer
	var misplaced []bucket.Lane
	unreached, cutOff := 0, false // cutOff says that one of those needs its node
	for number := range a.Lanes {
		side, owned := k.guards.Owner(number)
		owner, guard := bucket.Lane{Anchor: a, Side: side, Number: number}, &k.guards[side][number]
		switch {
		case !k.guards.Reached(number):
			unreached, guard.Journal = unreached+1, nil
			cutOff = cutOff || !owned || side != a.Target(number) || a.Keep != ""
			continue
		case !owned:
			return true, j.adopt(ctx, a, k.guards, number)
		case side != a.Target(number):
			misplaced = append(misplaced, owner)
		case a.Keep != "": // the follower is about to be dropped
			guard.Journal = nil
		}
		drains, busy = append(drains, guard.Drain(owner)), busy || len(guard.Journal) == bucket.MaxLag
		guard.Journal = nil
	}
	if err := j.store.Copy(ctx, drains); err != nil {
		return false, err
	}
	if unreached > 0 {
		k.held = fmt.Sprintf("waiting: %d of the %d lanes of %s are on a node that does not answer; the others go on", unreached, a.Lanes, k.subject())
	}
	if k.settled = len(misplaced) == 0 && !cutOff; k.settled && a.Keep != "" {
		k.settled = false
		if lanes, elements := k.guards.Clashes(); lanes > 0 { // it is too late for a verify
			j.opts.Observer.Printf("ALARM: %s: %s", k.subject(), clash(lanes, elements))
		}
		return true, j.store.Finish(ctx, a)
	}
	if len(misplaced) == 0 {
		return busy, nil
	}
	flipped, err := j.flip(ctx, k, misplaced, servers)
	return busy || flipped, err
}

// flip hands lanes to their followers, unless something holds them. It reports whether it has tried any.
func (j *job) flip(ctx context.Context, k *key, owners []bucket.Lane, servers func() (primaries, error)) (tried bool, err error) {
	a := k.anchor
	// A failover may have cost a follower its copies, and even have set the read switch back to it.
	if a.Keep == "" && !j.vouched {
		all, err := servers()
		if err != nil {
			return false, err
		}
		for _, owner := range owners {
			if k.doubt = all.doubtOfLane(a, k.guards, owner.Number); k.doubt != "" {
				k.held = "waiting: " + j.needsVerify(k.subject(), k.doubt, j.subject)
				return false, nil
			}
		}
	}
	if time.Now().Before(k.restUntil) {
		k.held = fmt.Sprintf("waiting: a lane of %s is written faster than its journal is copied; it helps to run this nearer to the servers", k.subject())
		return false, nil
	}
	refused := false
	for _, owner := range owners {
		// A way back is never held up; the way forward waits for replicas.
		if paused := j.readGate.Paused(); paused != "" && owner.Side == bucket.Old && a.Keep == "" {
			k.held = paused
			continue
		}
		flipped, err := j.store.Flip(ctx, owner)
		if err != nil {
			return false, err
		}
		tried, refused = true, refused || !flipped
	}
	if refused {
		k.restIfStill(ctx, j.store, a)
	}
	return tried, nil
}

// restIfStill pauses a key's flips after one was refused, unless that was because the plan has changed.
func (k *key) restIfStill(ctx context.Context, store bucket.Store, a *bucket.Anchor) {
	if now, _ := store.Peek(ctx, k.name); a.SamePlan(now) {
		k.restUntil = time.Now().Add(restAfterRefusal)
	}
}

// adopt finishes the flip of a lane that no side owns.
func (j *job) adopt(ctx context.Context, a *bucket.Anchor, guards bucket.Guards, number int) error {
	giver := bucket.Lane{Anchor: a, Side: bucket.Old, Number: number}
	if guards[bucket.New][number].Seq > guards[bucket.Old][number].Seq {
		giver = giver.Other()
	}
	from, to := guards[giver.Side][number], guards[giver.Side.Other()][number]
	if from.Exists && to.Exists && from.Seq > to.Seq {
		return j.store.Take(ctx, giver.Other(), from.Seq)
	}
	// The two looks were not at one instant. If nothing has moved since, the owner is lost.
	again, err := j.store.Push(ctx, a, 0)
	if err != nil {
		return err
	}
	if _, owned := again.Owner(number); owned || !again.Reached(number) || again[giver.Side][number].Seq != from.Seq || again[giver.Side.Other()][number].Seq != to.Seq {
		return nil
	}
	if kept, cleaning := a.Kept(); cleaning && j.forced() {
		return j.store.Take(ctx, bucket.Lane{Anchor: a, Side: kept, Number: number}, from.Seq+1)
	}
	return j.broken(ctx, a, again)
}

// broken is for a key that lacks a guard. That is damage, unless the anchor has changed meanwhile.
func (j *job) broken(ctx context.Context, a *bucket.Anchor, guards bucket.Guards) error {
	found, err := j.store.Read(ctx, a.Key)
	if err != nil || !a.SamePlan(found.Anchor) {
		return errors.Join(err, bucket.ErrChanged)
	}
	return j.damage(a, guards)
}

// intact reports whether a side has all its guards.
func intact(guards []bucket.Guard) bool {
	return !slices.ContainsFunc(guards, func(g bucket.Guard) bool { return !g.Exists })
}

// damage names what a key has lost, and the side that can still be kept.
func (m *Migrator) damage(a *bucket.Anchor, guards bucket.Guards) error {
	s, way := Subject{Name: a.Key}, "delete the key and restore it from a backup"
	switch kept, cleaning := a.Kept(); {
	case !a.Moving():
	case intact(guards[bucket.Old]) && kept == bucket.Old:
		way = "go back to the old side, which may lack the latest writes: " + m.Command("abort", s, "--force --execute")
	case intact(guards[bucket.New]) && a.Ready && (!cleaning || kept == bucket.New):
		way = "keep the new side, which may lack the latest writes: " + m.Command("finish", s, "--force --execute")
	}
	return refusef("%s has lost a part, as after a flush or the loss of a node; %s", s, way)
}
