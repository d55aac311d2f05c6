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

func (k *key) subject() Subject { return Subject{Name: k.name} }

// see takes a fresh anchor, and forgets what it makes obsolete.
func (k *key) see(a *bucket.Anchor) {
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
	for number := range a.Lanes {
		side, owned := k.guards.Owner(number)
		owner, guard := bucket.Lane{Anchor: a, Side: side, Number: number}, &k.guards[side][number]
		switch {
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
	if k.settled = len(misplaced) == 0; k.settled && a.Keep != "" {
		k.settled = false
		if lanes, elements := k.guards.Clashes(); lanes > 0 { // it is too late for a verify
			j.opts.Observer.Printf("ALARM: %s: %s", k.subject(), clash(lanes, elements))
		}
		return true, j.store.Finish(ctx, a)
	}
	if k.settled {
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
		if k.doubt = all.doubt(a, k.guards); k.doubt != "" {
			k.held = "waiting: " + j.needsVerify(k.subject(), k.doubt, j.subject)
			return false, nil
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
	if _, owned := again.Owner(number); owned || again[giver.Side][number].Seq != from.Seq || again[giver.Side.Other()][number].Seq != to.Seq {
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

// needsPass reports whether a key has a pass under way, or due.
func (j *job) needsPass(k *key) bool {
	return k.moving() && k.anchor.Keep == "" && (k.wanted || j.copies && !k.anchor.Ready)
}

// advancePass does one round of a key's pass, and begins or ends it if need be.
func (j *job) advancePass(ctx context.Context, k *key) (elements int, err error) {
	if k.pass == nil {
		kind := check
		switch {
		case !k.anchor.Ready && !k.backfilled:
			kind = backfill
		case !k.anchor.Ready || k.repairing:
			kind = repair
		}
		if k.guards, err = j.store.Push(ctx, k.anchor, 0); err != nil {
			return 0, err
		}
		if k.guards.Missing(k.anchor) > 0 {
			return 0, j.broken(ctx, k.anchor, k.guards)
		}
		if kind == repair && k.anchor.Ready {
			if err := j.checkOwnersSound(ctx, k); err != nil {
				return 0, err
			}
		}
		k.clashes = k.guards
		if k.pass, err = j.newPass(ctx, k.anchor, kind); err != nil {
			return 0, err
		}
	}
	elements, finished, err := k.pass.advance(ctx)
	if ttl, ok := errors.AsType[bucket.FieldTTLError](err); ok {
		return 0, refusef("%s cannot be split: %v; remove the fields' TTLs first, after %s", k.subject(), ttl, j.Command("abort", k.subject(), "--execute"))
	}
	if err != nil || !finished {
		return elements, err
	}
	return 0, j.endPass(ctx, k)
}

// checkOwnersSound refuses a repair that would copy damage onto the side that is still good.
func (j *job) checkOwnersSound(ctx context.Context, k *key) error {
	for _, side := range k.anchor.Sides() {
		lanes, err := j.store.Recount(ctx, k.anchor, side, false)
		if err != nil {
			return err
		}
		if k.anchor.Layout(side).Whole() { // it has no counters, but it can be gone altogether
			mine, err := j.store.Raw(k.anchor, side).Len(ctx)
			theirs, otherErr := j.store.Raw(k.anchor, side.Other()).Len(ctx)
			if err = errors.Join(err, otherErr); err != nil {
				return err
			}
			for number := 0; mine == 0 && theirs > k.guards.Lag() && number < k.anchor.Lanes; number++ {
				lanes = append(lanes, number)
			}
		}
		for _, number := range lanes {
			if k.guards[side][number].Own && !j.forced() {
				return refusef("the %s side of %s serves lane %d, but something other than keytamer has changed it, so a repair would copy the damage; move traffic to the other side first (%s), or repair with --force",
					side, k.subject(), number, j.Command("read", k.subject(), fmt.Sprint(100*int(side.Other()), " --force --execute")))
			}
		}
	}
	return nil
}

func (j *job) endPass(ctx context.Context, k *key) error {
	p := k.pass
	if p.kind == backfill {
		k.pass, k.backfilled = nil, true
		return nil
	}
	verdict := p.verdict
	for _, side := range p.anchor.Sides() {
		lanes, err := j.store.Recount(ctx, p.anchor, side, p.kind == repair)
		if err != nil {
			return err
		}
		if len(lanes) > 0 {
			verdict.Tampered = append(verdict.Tampered, side.String())
		}
	}
	all, err := j.primaries(ctx)
	if err != nil {
		return err
	}
	if k.pass = nil; !all.running(p.servers) {
		return nil // what it compared may have been lost since, so it is done again
	}
	a, err := j.edit(ctx, k.name, func(a *bucket.Anchor) (bool, error) {
		if !p.covers(a) || a.Ready != p.anchor.Ready || !a.Ready && a.Plan != p.anchor.Plan {
			return false, bucket.ErrChanged
		}
		if a.Verified = nil; verdict.Clean() {
			a.Ready, a.Verified = true, p.servers
		}
		return true, nil
	})
	if err != nil || a == nil {
		return err
	}
	k.anchor = a
	if lanes, _ := k.guards.Clashes(); lanes > 0 && verdict.Clean() {
		// Only those that the pass began with: it may have compared a lane before a later one.
		if err := j.store.Absolve(ctx, a, k.clashes); err != nil {
			return err
		}
	}
	switch {
	case !p.anchor.Ready && a.Ready && j.subject.Pattern:
		return j.followJob(ctx, k)
	case !p.anchor.Ready: // it repairs until a pass is clean
	case p.kind == repair && !verdict.Clean():
		k.repairing, k.verdict = false, &verdict // a check follows
	case k.verdict != nil && verdict.Clean():
		k.wanted, k.verdict.Repaired = false, true
	default:
		k.wanted, k.repairing, k.verdict = false, false, &verdict
	}
	return nil
}

// followJob gives a pattern's key that has just become ready the pattern's read switch. An operator
// changes the job and then the anchors, and this does the reverse, so one of the two sees the other.
func (j *job) followJob(ctx context.Context, k *key) error {
	for applied := 0; ; {
		control, err := j.Control(ctx, j.subject)
		if err != nil || control.Percent == applied {
			return err
		}
		if k.anchor, err = j.setPercent(ctx, k.name, control.Percent); err != nil {
			return err
		}
		applied = control.Percent
	}
}

// setPercent moves the read switch of a key, if it is ready and not in cleanup.
func (m *Migrator) setPercent(ctx context.Context, key string, percent int) (*bucket.Anchor, error) {
	return m.edit(ctx, key, func(a *bucket.Anchor) (bool, error) {
		changes := a.Ready && a.Keep == "" && a.OnNew != percent
		a.OnNew, a.Plan = percent, a.Plan+1
		return changes, nil
	})
}
