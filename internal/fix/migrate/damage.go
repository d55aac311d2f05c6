package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

// broken is for a key that lacks a control key. That is damage, unless the anchor has changed meanwhile.
func (j *job) broken(ctx context.Context, a *bucket.Anchor, controls bucket.Controls) error {
	found, err := j.store.Read(ctx, a.Key)
	if err != nil || !a.SamePlan(found.Anchor) {
		return errors.Join(err, form.ErrChanged)
	}
	return j.damage(a, controls)
}

// renew is for a key that lacks a control key. Before it is ready nothing rests on the new side, so that is simply made again.
func (j *job) renew(ctx context.Context, k *key) error {
	a := k.anchor
	if a.Ready || a.Keep != "" || slices.ContainsFunc(k.controls[bucket.Old], func(g bucket.Control) bool { return !g.Own || g.InDoubt() }) {
		return j.broken(ctx, a, k.controls)
	}
	a, err := j.store.Renew(ctx, a)
	if err != nil {
		return err
	}
	j.opts.Observer.Printf("%s: a part of the new side is gone, as after a failover; copying again", k.subject())
	k.see(a)
	return errors.Join(form.ErrChanged, j.store.Watch(ctx, a, 0))
}

// intact reports whether a side has all its control keys.
func intact(controls []bucket.Control) bool {
	return !slices.ContainsFunc(controls, func(g bucket.Control) bool { return !g.Exists })
}

// damage names what a key has lost, and the side that can still be kept.
func (m *Migrator) damage(a *bucket.Anchor, controls bucket.Controls) error {
	s, advice := Subject{Name: a.Key}, "delete the key and restore it from a backup"
	switch kept, cleaning := a.Kept(); {
	case !a.Moving():
	case intact(controls[bucket.Old]) && !a.Ready && !cleaning:
		advice = "nothing rests on that part yet, so copy again: " + m.Command("start", s, "--execute")
	case intact(controls[bucket.Old]) && kept == bucket.Old:
		advice = "go back to the old side, which may lack the latest writes: " + m.Command("abort", s, "--force --execute")
	case intact(controls[bucket.New]) && a.Ready && (!cleaning || kept == bucket.New):
		advice = "keep the new side, which may lack the latest writes: " + m.Command("finish", s, "--force --execute")
	}
	return refusef("%s has lost a part, as after a flush or the loss of a node; %s", s, advice)
}

// lostBucket says that a side has lost a bucket, and how to get its elements back.
func (m *Migrator) lostBucket(a *bucket.Anchor, side bucket.Side) error {
	s := Subject{Name: a.Key}
	accept := m.Command("verify", s, "--execute")
	advice := "restore the key from a backup, or do without the bucket's elements: " + accept
	switch kept, cleaning := a.Kept(); {
	case !a.Moving() || !a.Ready && side == bucket.New:
	case !a.Ready:
		advice = fmt.Sprintf("restore the key from a backup, or do without the bucket's elements: %s, then %s", m.Command("abort", s, "--force --execute"), accept)
	case cleaning:
		verb := map[bucket.Side]string{bucket.Old: "abort", bucket.New: "finish"}[kept]
		advice = "restore the key from a backup, or do without the bucket's elements: " + m.Command(verb, s, "--force --execute")
	default:
		advice = fmt.Sprintf("the %s side has its elements, but for the latest writes; move traffic to it first with %s, then repair with %s",
			side.Other(), m.Command("read", s, fmt.Sprint(100*int(side.Other()), " --force --execute")), m.Command("verify", s, "--execute"))
	}
	return refusef("something other than keytamer has changed or removed a bucket of %s, and a copy would spread the damage; %s", s, advice)
}

// explain turns a bucket.LostError into a refusal that names the way out, and returns any other error as it is.
func (m *Migrator) explain(err error) error {
	if lost, ok := errors.AsType[bucket.LostError](err); ok {
		return m.lostBucket(lost.Lane.Anchor, lost.Lane.Side)
	}
	return err
}

// checkOwnersSound refuses a repair that would copy damage onto the side that is still good. Forced, it accepts the damage.
// A follower's damage is only marked, for the repair to mend.
func (j *job) checkOwnersSound(ctx context.Context, k *key) error {
	for _, side := range k.anchor.Sides() {
		fix := bucket.FixFollowers
		if j.forced() {
			fix = bucket.FixAny
		}
		lanes, err := j.store.Recount(ctx, k.anchor, side, fix)
		if err != nil {
			return err
		}
		for number, control := range k.controls[side] {
			if control.Own && (control.Behind != "" || slices.Contains(lanes, number)) && !j.forced() {
				return j.lostBucket(k.anchor, side)
			}
		}
	}
	return nil
}
