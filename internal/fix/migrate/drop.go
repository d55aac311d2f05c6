package migrate

import (
	"context"
	"errors"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// stability is a time in which the kept side of a key has owned every lane, on the same servers.
type stability struct {
	since    time.Time // what the replicas must have was written before this; zero if there is no such time
	home     string    // the anchor's server
	controls bucket.Controls
	sealed   bool
}

// checkKept refuses to keep a side that has lost a bucket, unless that is forced.
func (j *job) checkKept(ctx context.Context, a *bucket.Anchor, kept bucket.Side) error {
	if j.forced() {
		return nil
	}
	lanes, err := j.store.Recount(ctx, a, kept, bucket.FixNone)
	if err == nil && len(lanes) > 0 {
		return j.lostBucket(a, kept)
	}
	return err
}

// dropSide ends the cleanup of a key whose kept side owns every lane, unless the other side may hold
// something that it lacks. It reports whether it has.
func (j *job) dropSide(ctx context.Context, k *key) (dropped bool, err error) {
	a := k.anchor
	kept, _ := a.Kept()
	lanes, elements := k.controls.Clashes()
	if lanes > 0 && !j.forced() {
		k.refusal = refusef("nothing of %s was dropped: %s; save those that matter, then run %s, and this again if the split is still under way",
			k.subject(), clash(lanes, elements), j.Command("verify", k.subject(), "--execute"))
		k.held = "waiting: " + k.refusal.Error()
		return false, nil
	}
	if lanes > 0 {
		k.loss = refusef("the %s side of %s is dropped, as --force asked, although %s", kept.Other(), k.subject(), clash(lanes, elements))
	}
	if a.Fenced() {
		k.held, err = j.makeSafe(ctx, k)
	}
	if k.held != "" || err != nil {
		return false, err
	}
	if err := j.checkKept(ctx, a, kept); err != nil {
		return false, err
	}
	return true, j.store.Finish(ctx, a)
}

// makeSafe sees to it that no failover can undo the choice of a side, or give a lane to the other. It returns what it is still waiting for.
// The seal cannot be undone, so it comes only once the replicas have the choice.
func (j *job) makeSafe(ctx context.Context, k *key) (waiting string, err error) {
	a := k.anchor
	home, err := j.store.Locate(ctx, a)
	if err != nil {
		return "", err
	}
	if k.waits.stability.since.IsZero() || k.waits.stability.home != home || !k.controls.SameServers(k.waits.stability.controls) {
		k.waits.stability = stability{since: time.Now(), home: home, controls: k.controls}
	}
	// A replica that has been down still has the old side as it was then, as it has any other key. Of the new side it may have nothing.
	q := healthyReplicas
	kept, _ := a.Kept()
	if j.forced() {
		q = connectedReplicas
	} else if kept == bucket.New {
		q = allReplicas
	}
	for {
		waiting, err = j.awaitReplicas(ctx, a, k.controls, home, k.waits.stability.since, q)
		if waiting != "" || err != nil || k.waits.stability.sealed {
			return waiting, err
		}
		if err := j.store.Seal(ctx, a, k.controls); err != nil {
			return "", err
		}
		k.waits.stability.sealed, k.waits.stability.since = true, time.Now()
	}
}

// endDualWrite makes sure that the control keys of a key at rest keep no journal, also where a failover has made its anchor forget
// the start of a move. If the replicas do not vouch for that anchor in time, it is left to the next sweep of gc.
func (m *Migrator) endDualWrite(ctx context.Context, a *bucket.Anchor) error {
	controls, err := m.store.Push(ctx, a, 0)
	if err == nil && controls.Plan() > a.Plan {
		var home string
		home, err = m.store.Locate(ctx, a)
		j, since := &job{Migrator: m}, time.Now()
		for waiting := "not asked yet"; waiting != "" && err == nil; {
			if time.Since(since) > upstream.Patience {
				return nil
			}
			// Control keys that have not been rejoined since a failover name the former server, so only the anchor's is compared.
			waiting, err = j.awaitReplicas(ctx, a, bucket.Controls{make([]bucket.Control, a.Lanes)}, home, since, healthyReplicas)
			if waiting != "" && err == nil {
				err = upstream.Sleep(ctx, replicaWait)
			}
		}
		if err == nil {
			a, err = m.store.RaisePlan(ctx, a, controls)
		}
	}
	if err == nil {
		err = m.store.EndDualWrite(ctx, a)
	}
	if errors.Is(err, form.ErrChanged) { // another move has begun
		return nil
	}
	return err
}
