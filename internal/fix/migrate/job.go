package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

const (
	// passSlice is how long passes go on before the journals are drained again.
	passSlice = 50 * time.Millisecond
	minIdle   = 20 * time.Millisecond
	maxIdle   = time.Second
	// giveUpAfter is how long a command that someone waits for bears with a server that fails.
	giveUpAfter = time.Minute
	relistEvery = 5 * time.Second
	alarmEvery  = 2 * time.Second
)

// job is one command's work on a subject. It is used by one goroutine.
type job struct {
	*Migrator
	subject Subject
	id      string // as in Control
	// copies says that this is the subject's standing migrator: it backfills, looks for a
	// pattern's keys, and bears with a failing server for as long as it takes.
	copies bool
	// vouched says that the operator has forced the read switch, so flips need no verify.
	vouched bool
	finder  *finder // nil unless it looks for a pattern's keys

	keys    []*key
	control Control
	// Verifying and flipping need no memory, and are the way to free some, so they have a gate of their own.
	copyGate, readGate *throttle.Gate
	pacer              *throttle.Pacer

	label            string // what it is doing when no pass is under way
	reason           string // why passes are held back
	relistAt, beaten time.Time
	loaded           bool // it has worked since it last timed the server

	alarms  []string // those that it has raised, and that still hold
	alarmed time.Time
}

// forced reports whether the operator vouches for a side that no verify does. The
// Force of a standing migrator is only about the clients, and outlasts any such word.
func (j *job) forced() bool { return j.opts.Force && !j.copies }

// openJob returns a job with the subject's keys that are being moved. The caller closes it.
func (m *Migrator) openJob(ctx context.Context, s Subject, copies bool) (*job, error) {
	control, err := m.Control(ctx, s)
	j := &job{Migrator: m, subject: s, id: control.ID, copies: copies, pacer: throttle.NewPacer(0), loaded: true}
	if err == nil {
		err = j.relist(ctx)
	}
	if err == nil && copies {
		j.copyGate, err = throttle.NewGate(ctx, m.d, m.opts.Limits)
	}
	if err != nil {
		return nil, err
	}
	return j, nil
}

// watchServers makes passes and flips to the new side wait for slow servers and replicas.
func (j *job) watchServers(ctx context.Context) (err error) {
	limits := j.opts.Limits
	limits.FreeMemory = throttle.Off
	j.readGate, err = throttle.NewGate(ctx, j.d, limits)
	return err
}

func (j *job) close() {
	if !j.beaten.IsZero() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		upstream.Run(ctx, j.conn, upstream.Keyed("del", j.subject.jobKey("beat:"))) // it expires anyway
	}
	for _, gate := range []*throttle.Gate{j.copyGate, j.readGate} {
		if gate != nil {
			gate.Close()
		}
	}
}

// relist adds the subject's keys that others have started.
func (j *job) relist(ctx context.Context) error {
	began := time.Now()
	names, err := j.listed(ctx, j.subject)
	if err != nil {
		return err
	}
	anchors, err := j.readAnchors(ctx, slices.DeleteFunc(names, func(name string) bool {
		i, found := j.find(name)
		return found && j.keys[i].moving()
	}))
	for _, a := range anchors {
		if a.Moving() {
			j.add(a)
		}
	}
	// A pattern may have very many keys at rest, so this takes at most a twentieth of the time.
	j.relistAt = time.Now().Add(max(relistEvery, 20*time.Since(began)))
	return err
}

func (j *job) find(name string) (int, bool) {
	return slices.BinarySearchFunc(j.keys, name, func(k *key, name string) int { return cmp.Compare(k.name, name) })
}

func (j *job) add(a *bucket.Anchor) {
	i, found := j.find(a.Key)
	if !found {
		j.keys = slices.Insert(j.keys, i, &key{name: a.Key})
	}
	if k := j.keys[i]; !k.moving() {
		k.see(a)
	}
}

func (j *job) moving() []*key {
	return slices.DeleteFunc(slices.Clone(j.keys), func(k *key) bool { return !k.moving() })
}

func (j *job) count(is func(*key) bool) (n int) {
	for _, k := range j.keys {
		if is(k) {
			n++
		}
	}
	return n
}

// until works until done, which it asks after each look at all the keys, returns true or fails.
func (j *job) until(ctx context.Context, label string, done func() (bool, error)) error {
	j.label = label
	var failingSince time.Time
	for {
		began := time.Now()
		busy, err := j.sweep(ctx)
		// Sweeps take a fifth of the time at most, unless they would be over a second apart.
		sweep := time.Since(began)
		idle := min(max(minIdle, 4*sweep), maxIdle)
		if err == nil {
			var finished bool
			if finished, err = done(); finished {
				return err
			}
		}
		if err == nil {
			var worked bool
			worked, err = j.work(ctx, time.Now().Add(max(idle, passSlice, 2*sweep)))
			busy = busy || worked
		}
		switch _, final := errors.AsType[*Refusal](err); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil || errors.Is(err, bucket.ErrChanged):
			failingSince = time.Time{}
		case final || topology.Refused(err) || !j.copies && !failingSince.IsZero() && time.Since(failingSince) > giveUpAfter:
			return err
		default:
			if failingSince.IsZero() {
				failingSince = time.Now()
				j.opts.Observer.Printf("%s: %v; trying again", j.subject, err)
			}
			busy, idle, j.reason = false, 200*time.Millisecond, "waiting: "+err.Error()
		}
		if j.report(ctx); !busy {
			_ = upstream.Sleep(ctx, idle) // the next sweep notices the end of ctx
		}
	}
}

// sweep tends every key that is being moved.
func (j *job) sweep(ctx context.Context) (bool, error) {
	began := time.Now()
	control, err := j.Control(ctx, j.subject)
	if err != nil {
		return false, err
	}
	if j.loaded { // a rest that every sweep renewed would never end
		j.pacer.Observe(time.Since(began))
	}
	j.loaded = false
	j.pacer.SetRate(control.Rate)
	j.control = control
	if j.copies && j.subject.Pattern && time.Now().After(j.relistAt) {
		if err := j.relist(ctx); err != nil {
			return false, err
		}
	}
	var busy atomic.Bool
	keys := j.moving()
	failures := make([]error, len(keys)) // one key's trouble must not hold up the others
	servers := sync.OnceValues(func() (primaries, error) { return j.primaries(ctx) })
	err = inParallel(ctx, len(keys), func(ctx context.Context, i int) error {
		more, err := j.tend(ctx, keys[i], servers)
		if errors.Is(err, bucket.ErrChanged) {
			more, err = true, nil
		}
		if failures[i] = err; more {
			busy.Store(true)
		}
		return nil
	})
	return busy.Load(), cmp.Or(err, cmp.Or(failures...))
}

// work looks for a pattern's keys and advances passes, one at a time, until the deadline.
func (j *job) work(ctx context.Context, deadline time.Time) (worked bool, err error) {
	j.reason = ""
	for time.Now().Before(deadline) {
		i := slices.IndexFunc(j.keys, func(k *key) bool { return k.pass != nil && j.needsPass(k) })
		if i < 0 {
			i = slices.IndexFunc(j.keys, j.needsPass)
		}
		finding := i < 0 && j.finding()
		gate := j.readGate
		if finding || i >= 0 && !j.keys[i].anchor.Ready && !j.keys[i].backfilled {
			gate = j.copyGate
		}
		switch {
		case i < 0 && !finding:
			if i = slices.IndexFunc(j.keys, func(k *key) bool { return k.held != "" }); i >= 0 {
				j.reason = j.keys[i].held
			}
			return worked, nil
		case j.control.Paused:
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
			elements, err = j.advancePass(ctx, j.keys[i])
		}
		if j.pacer.Allow(elements); err != nil {
			return worked, err
		}
		worked, j.loaded = true, true
	}
	return worked, nil
}

// report shows the progress, and about once a second leaves it in Redis for status.
func (j *job) report(ctx context.Context) {
	state := progress.State{Label: j.label, Note: j.reason}
	i := slices.IndexFunc(j.keys, func(k *key) bool { return k.pass != nil })
	switch pending := j.count(j.needsPass); {
	case j.finding():
		state.Label, state.Done, state.Total = fmt.Sprintf("walking %s", j.subject), j.finder.walked, j.finder.total
	case j.subject.Pattern && pending > 0:
		state.Label, state.Done, state.Total = j.label+", by key", int64(len(j.keys)-pending), int64(len(j.keys))
	case i >= 0:
		p := j.keys[i].pass
		state.Label, state.Done, state.Total = [...]string{"copying", "verifying", "verifying"}[p.kind], p.progress(), max(p.total, p.progress())
	default:
		for _, k := range j.moving() {
			state.Done += k.guards.Lag()
		}
		state.Label += "; journal lag"
	}
	j.opts.Observer.Update(state)
	if j.copies && time.Since(j.beaten) > time.Second {
		j.beaten = time.Now()
		j.beat(ctx, j.subject, state)
	}
	if j.copies && time.Since(j.alarmed) > alarmEvery {
		j.alarmed = time.Now()
		j.raiseAlarms(ctx)
	}
}

// raiseAlarms says once what has begun to need the operator.
func (j *job) raiseAlarms(ctx context.Context) {
	all, err := j.primaries(ctx)
	if err != nil {
		return // the sweep reports a server that fails
	}
	var alarms []string
	for _, k := range j.moving() {
		if why := all.doubt(k.anchor, k.guards); why != "" && len(alarms) < 3 {
			alarms = append(alarms, j.needsVerify(k.subject(), why, j.subject))
		}
	}
	if err := all.evicting(); err != nil {
		alarms = append(alarms, err.Error())
	}
	for _, alarm := range alarms {
		if !slices.Contains(j.alarms, alarm) {
			j.opts.Observer.Printf("ALARM: %s", alarm)
		}
	}
	j.alarms = alarms
}

// settled reports whether every key is as its anchor says. It fails if one will not get there without a verify.
func (j *job) settled() (bool, error) {
	if i := slices.IndexFunc(j.keys, func(k *key) bool { return k.doubt != "" }); i >= 0 {
		return true, j.distrust(j.keys[i].subject(), j.keys[i].doubt)
	}
	return j.count(func(k *key) bool { return !k.settled }) == 0, nil
}
