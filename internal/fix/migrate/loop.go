package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// A job goes in turns. Each sweeps a few keys and then advances passes for a while, and the sweeps of a round tend
// every key once. No turn goes over all the keys, so a pattern costs the same for each key, however many it has.

const (
	// sweepKeys is how many keys one turn tends.
	sweepKeys = 64
	// passSlice is how long passes go on before the next sweep.
	passSlice = 50 * time.Millisecond
	minIdle   = 20 * time.Millisecond
	maxIdle   = time.Second
	// giveUpAfter is how long a command that someone waits for bears with a server that fails.
	giveUpAfter = time.Minute
)

// round is what the turns have found since they last began with the first key.
type round struct {
	next   int    // the index of the first key that it has yet to tend
	busy   bool   // something has moved on, so the next round may find more to do
	failed bool   // a sweep has failed, so it says nothing of some key
	held   string // why a key is not as its anchor says
}

// until works until done, which it asks after each look at all the keys, returns true or fails.
func (j *job) until(ctx context.Context, label string, done func() (bool, error)) error {
	return j.untilOr(ctx, label, func() bool { return false }, done)
}

// untilOr is until, but also asks done in the middle of a round whenever urgent says so.
func (j *job) untilOr(ctx context.Context, label string, urgent func() bool, done func() (bool, error)) error {
	// The caller waits for the first round, so that does not idle, any more than one that follows a busy one.
	j.label, j.round, j.lastRound = label, round{}, round{busy: true}
	var failingSince time.Time
	for {
		began := time.Now()
		busy, err := j.sweep(ctx, !failingSince.IsZero())
		sweep := time.Since(began)
		idle := j.idleAfter(sweep)
		ended := j.round.next == len(j.keys)
		j.round.failed = j.round.failed || err != nil
		if err == nil && (ended && !j.round.failed || urgent()) {
			var finished bool
			if finished, err = done(); finished {
				return err
			}
		}
		if err == nil {
			var worked bool
			worked, err = j.work(ctx, time.Now().Add(max(idle, passSlice, 2*sweep)))
			busy, err = busy || worked, cmp.Or(err, j.outage.err())
		}
		j.round.busy = j.round.busy || busy
		hurry := busy || !ended && (j.round.busy || j.lastRound.busy)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil || errors.Is(err, form.ErrChanged):
			if ended && !j.round.failed {
				failingSince = time.Time{}
			}
		case is[*Refusal](err) || topology.Refused(err):
			return err
		case !j.copies && !failingSince.IsZero() && time.Since(failingSince) > giveUpAfter:
			if errors.Is(err, bucket.ErrUnreachable) {
				err = fmt.Errorf("%w; all is done that could be without it, so bring it back or fail over, and run this again", err)
			}
			return err
		default:
			if failingSince.IsZero() {
				failingSince = time.Now()
				j.opts.Observer.Printf("%s: %v; trying again", j.subject, err)
			}
			if !errors.Is(err, bucket.ErrUnreachable) { // or else the journals on the other nodes are still drained
				hurry, idle, j.reason = false, 200*time.Millisecond, "waiting: "+err.Error()
			}
		}
		j.report(ctx)
		if ended {
			j.raiseAlarms(ctx)
			j.round, j.lastRound = round{}, j.round
		}
		if !hurry {
			j.rest(ctx, idle)
		}
	}
}

// idleAfter returns the time until the next sweep. Sweeps take a fifth of the time at most, unless they
// would be over a second apart, and far less where the journals do not depend on them.
func (j *job) idleAfter(sweep time.Duration) time.Duration {
	if j.drainer != nil {
		return min(max(minIdle, 16*sweep), maxIdle/2)
	}
	return min(max(minIdle, 4*sweep), maxIdle)
}

// rest waits until the next sweep, which notices the end of ctx. Glances go on meanwhile.
func (j *job) rest(ctx context.Context, idle time.Duration) {
	end := time.Now().Add(idle)
	for j.drainer != nil && time.Until(end) > minIdle && upstream.Sleep(ctx, minIdle) == nil {
		j.glance(ctx)
	}
	_ = upstream.Sleep(ctx, time.Until(end))
}

// sweep tends the round's next keys. After a failure it first finds out which nodes answer.
func (j *job) sweep(ctx context.Context, failing bool) (bool, error) {
	keys := j.nextKeys()
	servers := sync.OnceValues(func() (primaries, error) { return j.primaries(ctx) })
	if failing && j.outage != nil {
		if _, err := servers(); err != nil {
			return false, err
		}
	}
	err := j.readControl(ctx)
	if err == nil && j.copies && j.subject.Pattern && time.Now().After(j.relistAt) && j.outage.err() == nil {
		err = j.relist(ctx)
	}
	if err != nil && !errors.Is(err, bucket.ErrUnreachable) {
		return false, err
	}
	var busy atomic.Bool
	failures := make([]error, len(keys)) // one key's trouble must not hold up the others
	err = inParallel(ctx, len(keys), func(ctx context.Context, i int) error {
		k := keys[i]
		more, err := j.tend(ctx, k, servers)
		switch {
		case err == nil || errors.Is(err, form.ErrChanged):
			more, k.fault = more || err != nil, nil
		case errors.Is(err, bucket.ErrUnreachable):
			k.held = fmt.Sprintf("waiting: %s is on a node that does not answer", k.subject())
		case !j.setAside(k, &k.fault, err):
			failures[i] = err
		}
		if more && k.fault == nil {
			busy.Store(true)
		}
		return nil
	})
	j.sweptLag = 0
	for _, k := range keys {
		j.queuePass(k)
		j.round.held = cmp.Or(j.round.held, k.held)
		if k.active() {
			lag := longestJournal(k.controls)
			j.sweptLag = max(j.sweptLag, lag)
			j.drainer.notice(k.name, lag)
		}
		j.shelve(k)
	}
	j.glance(ctx)
	return busy.Load(), cmp.Or(err, cmp.Or(failures...))
}

// nextKeys takes the keys for one sweep out of the round.
func (j *job) nextKeys() (keys []*key) {
	for ; j.round.next < len(j.keys) && len(keys) < sweepKeys; j.round.next++ {
		if k := j.keys[j.round.next]; k.moving() || k.fault != nil {
			keys = append(keys, k)
		}
	}
	return keys
}

// readControl takes up the job's settings. The call's time also tells the pacer how busy the server is.
func (j *job) readControl(ctx context.Context) error {
	began := time.Now()
	settings, err := j.Settings(ctx, j.subject)
	if err != nil {
		return err
	}
	if j.loaded { // a rest that every sweep renewed would never end
		j.pacer.Observe(time.Since(began))
	}
	j.loaded, j.settings = false, settings
	j.pacer.SetRate(settings.Rate)
	return nil
}

// queuePass lines a key up for its pass, if it needs one.
func (j *job) queuePass(k *key) {
	if !k.queued && j.needsPass(k) {
		k.queued, j.passes = true, append(j.passes, k)
	}
}

// nextPass returns the key whose pass is to be advanced, or nil.
func (j *job) nextPass() *key {
	for len(j.passes) > 0 && !j.needsPass(j.passes[0]) {
		j.dequeuePass()
	}
	if len(j.passes) == 0 {
		return nil
	}
	return j.passes[0]
}

func (j *job) dequeuePass() {
	j.passes[0].queued, j.passes = false, j.passes[1:]
}

// work looks for a pattern's keys and advances passes, one at a time, until the deadline.
func (j *job) work(ctx context.Context, deadline time.Time) (worked bool, err error) {
	j.reason = ""
	for time.Now().Before(deadline) {
		k := j.nextPass()
		finding := k == nil && j.finding()
		gate := j.readGate
		if finding || k != nil && !k.seen().Ready && !k.backfilled {
			gate = j.copyGate
		}
		switch {
		case k == nil && !finding:
			j.reason = j.round.held
			if j.round.next < len(j.keys) {
				j.reason = cmp.Or(j.reason, j.lastRound.held)
			}
			return worked, nil
		case j.settings.Paused:
			j.reason = "paused by the operator; go on with " + j.Command("resume", j.subject, "")
			return worked, nil
		case gate.Paused() != "":
			j.reason = gate.Paused()
			return worked, nil
		case !j.pacer.Allow(0):
			j.reason = j.pacer.Reason()
			return worked, nil
		}
		var elements int
		if finding {
			err = j.finder.advance(ctx, j)
		} else {
			elements, err = j.advanceFirstPass(ctx)
		}
		j.pacer.Allow(elements)
		j.glance(ctx)
		if err != nil || j.reason != "" {
			return worked, err
		}
		worked, j.loaded = true, true
	}
	return worked, nil
}

// advanceFirstPass advances the pass of the first key in line. Between two passes that key goes to the back, so one that never comes out clean holds up no other.
func (j *job) advanceFirstPass(ctx context.Context) (elements int, err error) {
	k := j.passes[0]
	elements, err = j.advancePass(ctx, k)
	if j.setAside(k, &k.passFault, err) {
		k.pass, err = nil, nil
	}
	if k.pass == nil {
		j.dequeuePass()
		j.queuePass(k)
		j.shelve(k)
	}
	return elements, err
}
