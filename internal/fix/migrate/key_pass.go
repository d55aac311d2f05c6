package migrate

import (
	"context"
	"errors"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

// needsPass reports whether a key has a pass under way, or due.
func (j *job) needsPass(k *key) bool {
	if !k.active() || k.wanted || !j.copies {
		return k.active() && k.wanted
	}
	a := k.seen()
	return !a.Ready && a.Keep == ""
}

// advancePass does one round of a key's pass, and begins or ends it if need be.
func (j *job) advancePass(ctx context.Context, k *key) (elements int, err error) {
	if k.shelved() {
		found, err := j.store.Read(ctx, k.name)
		if err != nil {
			return 0, err
		}
		k.see(found.Anchor)
		if !j.needsPass(k) {
			return 0, nil
		}
	}
	if k.pass == nil {
		kind := check
		switch {
		case !k.anchor.Ready && !k.backfilled:
			kind = backfill
		case !k.anchor.Ready || k.repairing:
			kind = repair
		}
		if k.controls, err = j.store.Push(ctx, k.anchor, 0); err != nil {
			return 0, err
		}
		if k.controls.Missing(k.anchor) > 0 {
			return 0, j.renew(ctx, k)
		}
		if kind == repair {
			if err := j.checkOwnersSound(ctx, k); err != nil {
				return 0, err
			}
			if k.controls, err = j.store.Push(ctx, k.anchor, 0); err != nil { // with the suspicions that the check has made
				return 0, err
			}
		}
		if k.controls.AnyUnheard() { // one side may be a deposed primary
			return 0, form.ErrChanged
		}
		if k.pass, err = j.newPass(ctx, k.anchor, k.controls, kind); err != nil {
			return 0, err
		}
	}
	elements, finished, err := k.pass.advance(ctx, j.pacer.Batch(roundSums))
	if ttl, ok := errors.AsType[bucket.FieldTTLError](err); ok {
		return 0, refusef("%s cannot be split: %v; remove the fields' TTLs first, after %s", k.subject(), ttl, j.Command("abort", k.subject(), "--execute"))
	}
	if err == nil && finished {
		err = j.endPass(ctx, k)
	}
	if errors.Is(err, form.ErrChanged) && k.pass != nil && k.pass.kind != backfill {
		k.pass = nil // it may have met another server
	}
	return elements, j.explain(err)
}

func (j *job) endPass(ctx context.Context, k *key) error {
	p := k.pass
	if p.kind == backfill {
		k.pass, k.backfilled = nil, true
		return nil
	}
	if !p.anchor.Ready && p.verdict.Clean() && p.anchor.Fenced() {
		var err error
		if j.reason, err = j.awaitStart(ctx, k); j.reason != "" || err != nil {
			return err
		}
	}
	verdict, fix := p.verdict, bucket.FixNone
	if p.kind == repair {
		fix = bucket.FixFollowers
	}
	for _, side := range p.anchor.Sides() {
		lanes, err := j.store.Recount(ctx, p.anchor, side, fix)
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
	k.pass = nil
	if !all.running(p.servers) {
		return nil // what it compared may have been lost since, so it is done again
	}
	a, err := edit(ctx, p.store, k.name, func(a *bucket.Anchor) (bool, error) {
		if home, err := p.store.Locate(ctx, a); err == nil && !a.Fenced() && home != p.home {
			return false, form.ErrChanged // the edit would be refused for good
		}
		if !p.covers(a) || a.Ready != p.anchor.Ready || !a.Ready && a.Plan != p.anchor.Plan {
			return false, form.ErrChanged
		}
		a.Verified = nil
		if verdict.Clean() {
			a.Ready, a.Verified = true, p.servers
		}
		return true, nil
	})
	if err != nil || a == nil {
		return err
	}
	k.anchor = a
	if verdict.Clean() {
		// Only the suspicions that the pass began with: it may have compared a lane before a later one was made.
		if err := j.store.ClearSuspicions(ctx, a, p.controls); err != nil {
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

// awaitStart returns why the replicas may still lack the start of a key's move or its backfill, if they may.
func (j *job) awaitStart(ctx context.Context, k *key) (waiting string, err error) {
	p := k.pass
	home, err := j.store.Locate(ctx, k.anchor)
	if err != nil {
		return "", err
	}
	if p.endedAt.IsZero() || home != p.home {
		p.endedAt, p.home = time.Now(), home
	}
	q := healthyReplicas
	if j.opts.Force && time.Since(p.endedAt) > giveUpAfter { // a service may list replicas that its primaries do not feed
		q = connectedReplicas
	}
	return j.awaitReplicas(ctx, p.anchor, k.controls, home, p.endedAt, q)
}
