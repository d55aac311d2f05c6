package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// withJob runs a command that someone waits for, on the subject's keys that are being moved.
// One that goes forward waits for slow servers.
func (m *Migrator) withJob(ctx context.Context, s Subject, forward bool, do func(*job) error) error {
	j, err := m.openJob(ctx, s, false)
	if err != nil {
		return err
	}
	defer j.close()
	// A pattern's job that has found no key yet can only be called off.
	if len(j.keys) == 0 && (forward || !s.Pattern || j.id == "") {
		return m.nothing(s)
	}
	if forward {
		if err := j.watchServers(ctx); err != nil {
			return err
		}
	}
	return do(j)
}

// SetRead moves the read switch, and returns once each lane is with its side. Zero is a
// rollback. Dual write stays on. Of a pattern it moves the keys that are ready.
func (m *Migrator) SetRead(ctx context.Context, s Subject, percent int) error {
	return m.withJob(ctx, s, percent > 0, func(j *job) error {
		j.vouched = j.forced()
		return j.setRead(ctx, percent)
	})
}

func (j *job) setRead(ctx context.Context, percent int) error {
	if percent < 0 || percent > 100 {
		return refusef("the read switch goes from 0 to 100, not to %d", percent)
	}
	for _, k := range j.moving() {
		switch {
		case k.anchor.Keep != "" && !j.subject.Pattern:
			return refusef("%s is in cleanup, which keeps the %s side and cannot be undone", j.subject, k.anchor.Keep)
		case !k.anchor.Ready && !j.subject.Pattern && percent > 0:
			return refusef("%s is still being copied; wait for the phase %q, and if no migrator is running, start one: %s",
				j.subject, bucket.Ready, j.Command("start", j.subject, "--execute"))
		}
	}
	if err := j.checkTrusted(ctx, func(a bucket.Anchor) *bucket.Anchor { a.OnNew = percent; return &a }); err != nil {
		return err
	}
	if j.subject.Pattern {
		if err := j.setControl(ctx, j.subject, "percent", strconv.Itoa(percent)); err != nil {
			return err
		}
		if err := j.relist(ctx); err != nil {
			return err
		}
	}
	keys := j.moving()
	err := inParallel(ctx, len(keys), func(ctx context.Context, i int) error {
		_, err := j.setPercent(ctx, keys[i].name, percent)
		return err
	})
	if err != nil {
		return err
	}
	return j.until(ctx, fmt.Sprintf("moving reads to %d %%", percent), j.settled)
}

// checkTrusted refuses a change of the anchors that would hand a lane to a
// side which is damaged, or unless that is forced, may be out of date.
func (j *job) checkTrusted(ctx context.Context, change func(bucket.Anchor) *bucket.Anchor) error {
	all, err := j.primaries(ctx)
	if err != nil {
		return err
	}
	keys := j.moving()
	return inParallel(ctx, len(keys), func(ctx context.Context, i int) error {
		a, guards, err := j.look(ctx, keys[i].name)
		if err != nil || a == nil || !a.Moving() || a.Keep != "" {
			return err
		}
		next := change(*a)
		if guards.Missing(next) > 0 {
			if err := j.broken(ctx, a, guards); !errors.Is(err, bucket.ErrChanged) {
				return err
			}
		}
		if j.forced() {
			return nil
		}
		if err := all.evicting(); err != nil && next.OnNew > a.OnNew && !a.New.Whole() {
			return err
		}
		for lane := range a.Lanes {
			if side, _ := guards.Owner(lane); side != next.Target(lane) && all.doubt(a, guards) != "" {
				return j.distrust(keys[i].subject(), all.doubt(a, guards))
			}
		}
		return nil
	})
}

// look returns a key's anchor and guards, or nil if it is not split.
func (m *Migrator) look(ctx context.Context, key string) (*bucket.Anchor, bucket.Guards, error) {
	for {
		found, err := m.store.Read(ctx, key)
		if err != nil || found.Anchor == nil {
			return nil, bucket.Guards{}, err
		}
		if guards, err := m.store.Push(ctx, found.Anchor, 0); !errors.Is(err, bucket.ErrChanged) {
			return found.Anchor, guards, err
		}
	}
}

// Verify compares the sides of each key, and with repair makes the followers match their owners.
// A key that is still being copied has no verdict. Of one at rest only the counters are checked.
func (m *Migrator) Verify(ctx context.Context, s Subject, repair bool) (verdicts []Verdict, err error) {
	anchors, err := m.Anchors(ctx, s)
	if err != nil {
		return nil, err
	}
	for _, a := range anchors {
		switch {
		case !a.Moving():
			verdict, err := m.verifyAtRest(ctx, a, repair)
			if err != nil {
				return nil, err
			}
			verdicts = append(verdicts, verdict)
		case !a.Ready && !s.Pattern:
			return nil, refusef("%s is still being copied, and its migrator verifies it afterwards; see %s", s, m.Command("status", s, ""))
		}
	}
	err = m.withJob(ctx, s, true, func(j *job) error {
		more, err := j.verify(ctx, repair, func(*key) bool { return true })
		verdicts = append(verdicts, more...)
		return err
	})
	if errors.Is(err, ErrNothing) && len(verdicts) > 0 {
		err = nil
	}
	return verdicts, err
}

func (m *Migrator) verifyAtRest(ctx context.Context, a *bucket.Anchor, repair bool) (Verdict, error) {
	verdict := Verdict{Key: keyname.Escape(a.Key)}
	lanes, err := m.store.Recount(ctx, a, bucket.Old, repair)
	if len(lanes) > 0 {
		verdict.Tampered, verdict.Repaired = []string{"only"}, repair
	}
	if err == nil {
		verdict.Checked, err = m.store.Raw(a, bucket.Old).Len(ctx)
	}
	if errors.Is(err, bucket.ErrChanged) {
		err = fmt.Errorf("verify %s: it has just been changed or has lost a guard; see %s", verdict.Key, m.Command("status", Subject{Name: a.Key}, ""))
	}
	return verdict, err
}

func (j *job) verify(ctx context.Context, repair bool, which func(*key) bool) (verdicts []Verdict, err error) {
	for _, k := range j.keys {
		k.wanted, k.repairing, k.verdict = k.moving() && k.anchor.Ready && which(k), repair, nil
	}
	err = j.until(ctx, "verifying", func() (bool, error) {
		return j.count(func(k *key) bool { return k.wanted && j.needsPass(k) }) == 0, nil
	})
	for _, k := range j.keys {
		if k.wanted = false; k.verdict != nil {
			verdicts = append(verdicts, *k.verdict)
		}
	}
	return verdicts, err
}

// ErrDifferences is wrapped by the error of a cleanup that a verify has stopped.
var ErrDifferences = errors.New("the two sides differ")

// Finish verifies once more, and if that is clean, drops the old side. The read switch must be at 100.
// With Force it keeps the new side of a key whose old side has lost a part, which no verify can vouch for.
func (m *Migrator) Finish(ctx context.Context, s Subject) error {
	return m.withJob(ctx, s, true, func(j *job) error {
		if j.forced() {
			if err := j.salvage(ctx); err != nil {
				return err
			}
		}
		return j.finish(ctx)
	})
}

func (j *job) salvage(ctx context.Context) error {
	for _, k := range j.moving() {
		a, guards, err := j.look(ctx, k.name)
		if err == nil && a != nil && a.Ready && a.Keep == "" && !intact(guards[bucket.Old]) && intact(guards[bucket.New]) {
			a, err = j.store.Edit(ctx, a, func(b *bucket.Anchor) { b.Keep, b.Plan = bucket.New.String(), b.Plan+1 })
		}
		if err != nil {
			return err
		}
		k.see(a)
	}
	return nil
}

// mayFinish returns why a key's old side cannot be dropped, if it cannot.
func (j *job) mayFinish(a *bucket.Anchor) error {
	if s := (Subject{Name: a.Key}); a.Keep == bucket.Old.String() {
		return refusef("%s is being aborted; complete that with %s", s, j.Command("abort", s, "--execute"))
	} else if a.Keep == "" && a.OnNew < 100 {
		return refusef("%s is in the phase %q, and cleanup needs every read on the new side; go there first with %s",
			s, a.Phase(), j.Command("read", j.subject, "100 --execute"))
	}
	return nil
}

func (j *job) checkFinish(ctx context.Context) error {
	all, err := j.primaries(ctx)
	for _, k := range j.moving() {
		if err == nil {
			err = j.mayFinish(k.anchor)
		}
		if err == nil && k.anchor.Keep == "" && !k.anchor.New.Whole() && !j.forced() {
			err = all.evicting()
		}
	}
	return err
}

func (j *job) finish(ctx context.Context) error {
	for verified := false; ; verified = true {
		if err := j.checkFinish(ctx); err != nil {
			return err
		}
		if verified {
			// A pattern takes a while, and a server may have failed over since its first key.
			doubts, err := j.doubted(ctx)
			if err != nil {
				return err
			} else if len(doubts) == 0 {
				break
			}
		}
		verdicts, err := j.verify(ctx, false, func(k *key) bool { return k.anchor.Keep == "" })
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(verdicts, func(v Verdict) bool { return !v.Clean() }); i >= 0 {
			return fmt.Errorf("%w in %s, so nothing was dropped; see how with %s", ErrDifferences, verdicts[i].Key, j.Command("verify", j.subject, ""))
		}
	}
	return j.cleanUp(ctx, bucket.New, func(k *key, a *bucket.Anchor) (bool, error) {
		return k.verdict != nil && len(a.Verified) > 0, j.mayFinish(a)
	})
}

// doubted returns the ready keys whose followers cannot be trusted without a verify, and why.
func (j *job) doubted(ctx context.Context) (map[*key]string, error) {
	if err := j.until(ctx, j.label, func() (bool, error) { return true, nil }); err != nil {
		return nil, err
	}
	all, err := j.primaries(ctx)
	doubts := map[*key]string{}
	for _, k := range j.moving() {
		if why := all.doubt(k.anchor, k.guards); why != "" {
			doubts[k] = why
		}
	}
	return doubts, err
}

// Abort gives every lane back to the old side, and drops the new one.
func (m *Migrator) Abort(ctx context.Context, s Subject) error {
	return m.withJob(ctx, s, false, func(j *job) error {
		if err := j.checkTrusted(ctx, func(a bucket.Anchor) *bucket.Anchor { a.Keep = bucket.Old.String(); return &a }); err != nil {
			return err
		}
		return j.cleanUp(ctx, bucket.Old, func(_ *key, a *bucket.Anchor) (bool, error) {
			if a.Keep == bucket.New.String() && !s.Pattern {
				return false, refusef("%s is in cleanup, which cannot be undone; complete it with %s, and then use merge",
					s, m.Command("finish", s, "--execute"))
			}
			return true, nil
		})
	})
}

// cleanUp makes the choice of a side final for each key that allows it, and sees the cleanups through.
func (j *job) cleanUp(ctx context.Context, keep bucket.Side, allows func(*key, *bucket.Anchor) (bool, error)) error {
	if j.subject.Pattern {
		if err := j.setControl(ctx, j.subject, "keep", keep.String()); err != nil {
			return err
		}
		if err := j.relist(ctx); err != nil {
			return err
		}
	}
	keys := j.moving()
	err := inParallel(ctx, len(keys), func(ctx context.Context, i int) error {
		_, err := j.edit(ctx, keys[i].name, func(a *bucket.Anchor) (bool, error) {
			if !a.Moving() || a.New.ID != keys[i].target.ID {
				return false, nil
			}
			allowed, err := allows(keys[i], a)
			allowed = allowed && a.Keep == ""
			a.Keep, a.Plan = keep.String(), a.Plan+1
			return allowed, err
		})
		return err
	})
	if err == nil {
		err = j.awaitCleanups(ctx)
	}
	if err != nil {
		return err
	}
	return j.end(ctx)
}

func (j *job) awaitCleanups(ctx context.Context) error {
	return j.until(ctx, "cleanup", func() (bool, error) {
		return j.count(func(k *key) bool { return k.moving() && k.anchor.Keep != "" }) == 0, nil
	})
}

// end tidies up after the keys that are done. It fails if some are not.
func (j *job) end(ctx context.Context) error {
	err := inParallel(ctx, len(j.keys), func(ctx context.Context, i int) error {
		if k := j.keys[i]; k.anchor == nil {
			return j.delist(ctx, k.name)
		}
		return nil
	})
	if left := j.moving(); err == nil && len(left) > 0 {
		return refusef("%s was started or changed meanwhile, and is still in the phase %q; run the command again", left[0].subject(), left[0].anchor.Phase())
	}
	return errors.Join(err, j.closeControl(ctx))
}
