package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// passSlice is how long passes go on before the journals are drained again.
	passSlice = 50 * time.Millisecond
	minIdle   = 20 * time.Millisecond
	maxIdle   = time.Second
	// giveUpAfter is how long a command that someone waits for bears with a server that fails.
	giveUpAfter = time.Minute
	relistEvery = 5 * time.Second
)

// job is one command's work on a subject. It is used by one goroutine.
type job struct {
	*Migrator
	subject Subject
	id      string // as in Settings
	// copies says that this is the subject's standing migrator: it backfills, looks for a
	// pattern's keys, and bears with a failing server for as long as it takes.
	copies bool
	// vouched says that the operator has forced the read switch, so flips need no verify.
	vouched bool
	// drives says that it moves the read switch by itself, as Run does.
	drives bool
	// onlyCompares says that it is a verify which must not repair.
	onlyCompares bool
	finder       *finder // nil unless it looks for a pattern's keys

	keys     []*key
	settings Settings
	// Verifying and flipping need no memory, and are the way to free some, so they have a gate of their own.
	copyGate, readGate *throttle.Gate
	pacer              *throttle.Pacer

	replicas replication

	label            string // what it is doing when no pass is under way
	reason           string // why passes are held back
	relistAt, beaten time.Time
	holdUntil        time.Time // the end of the stage that it holds
	loaded           bool      // it has worked since it last timed the server

	alarms  []string // those that it has raised, and that still hold
	alarmed time.Time
}

// forced reports whether the operator vouches for a side that no verify does. The
// Force of a standing migrator is only about the clients, and outlasts any such word.
func (j *job) forced() bool { return j.opts.Force && !j.copies }

// openJob returns a job with the subject's keys that are being moved. The caller closes it.
func (m *Migrator) openJob(ctx context.Context, s Subject, copies bool) (*job, error) {
	m, err := m.withOutages(ctx)
	if err != nil {
		return nil, err
	}
	settings, err := m.Settings(ctx, s)
	j := &job{Migrator: m, subject: s, id: settings.ID, copies: copies, pacer: throttle.NewPacer(0), loaded: true}
	if err == nil || !s.Pattern && errors.Is(err, bucket.ErrUnreachable) { // one key can do without its settings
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
	if err := do(j); err != nil {
		return err
	}
	return j.faults()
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
	j.copyGate.Close()
	j.readGate.Close()
}

// relist adds the subject's keys that others have started.
func (j *job) relist(ctx context.Context) error {
	began := time.Now()
	names, err := j.listed(ctx, j.subject)
	if err != nil {
		return err
	}
	anchors, unreadable, err := j.readAnchors(ctx, slices.DeleteFunc(names, func(name string) bool {
		i, found := j.find(name)
		return found && j.keys[i].moving()
	}))
	for _, a := range anchors {
		if a.Moving() {
			j.add(a)
		}
	}
	for name, why := range unreadable {
		if k := j.key(name); !j.setAside(k, &k.fault, why) {
			return why
		}
	}
	// A pattern may have very many keys at rest, so this takes at most a twentieth of the time.
	j.relistAt = time.Now().Add(max(relistEvery, 20*time.Since(began)))
	return err
}

func (j *job) find(name string) (int, bool) {
	return slices.BinarySearchFunc(j.keys, name, func(k *key, name string) int { return cmp.Compare(k.name, name) })
}

// key returns the job's key of a name, which it adds if need be.
func (j *job) key(name string) *key {
	i, found := j.find(name)
	if !found {
		j.keys = slices.Insert(j.keys, i, &key{name: name})
	}
	return j.keys[i]
}

func (j *job) add(a *bucket.Anchor) {
	if k := j.key(a.Key); !k.moving() {
		k.see(a)
	}
}

// active returns the keys that are being moved, but for those that are set aside.
func (j *job) active() []*key {
	return slices.DeleteFunc(slices.Clone(j.keys), func(k *key) bool { return !k.active() })
}

// setAside lets a pattern go on without a key, if err is that key's own fault, which it notes in one of the key's fields.
func (j *job) setAside(k *key, fault *error, err error) bool {
	reply, _ := errors.AsType[resp.ReplyError](err)
	if !j.subject.Pattern || !is[*Refusal](err) && !is[bucket.UnreadableError](err) && !strings.Contains(string(reply), "WRONGTYPE") {
		return false
	}
	if reply != "" {
		err = fmt.Errorf("something other than keytamer has replaced a part of %s: %w", k.subject(), err)
	}
	if k.fault == nil && k.passFault == nil {
		j.opts.Observer.Printf("ALARM: %v; going on with the other keys", err)
	}
	*fault = err
	return true
}

// faults returns an error that names the keys which were set aside, if there are any.
func (j *job) faults() error {
	var all []error
	for _, k := range j.keys {
		if err := cmp.Or(k.fault, k.passFault); err != nil {
			all = append(all, err)
		}
	}
	if len(all) == 0 {
		return nil
	}
	return refusef("%d of the keys of %s had to be left out, and the others are done: %v", len(all), j.subject, errors.Join(all[:min(len(all), 3)]...))
}

func (j *job) count(counts func(*key) bool) (n int) {
	for _, k := range j.keys {
		if counts(k) {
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
		busy, err := j.sweep(ctx, !failingSince.IsZero())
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
			busy, err = busy || worked, cmp.Or(err, j.outage.err())
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil || errors.Is(err, form.ErrChanged):
			failingSince = time.Time{}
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
				busy, idle, j.reason = false, 200*time.Millisecond, "waiting: "+err.Error()
			}
		}
		j.report(ctx)
		if !busy {
			_ = upstream.Sleep(ctx, idle) // the next sweep notices the end of ctx
		}
	}
}

// sweep tends every key that is being moved. After a failure it first finds out which nodes answer.
func (j *job) sweep(ctx context.Context, failing bool) (bool, error) {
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
	keys := slices.DeleteFunc(slices.Clone(j.keys), func(k *key) bool { return !k.moving() && k.fault == nil })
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
	return busy.Load(), cmp.Or(err, cmp.Or(failures...))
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
		} else if elements, err = j.advancePass(ctx, j.keys[i]); j.setAside(j.keys[i], &j.keys[i].passFault, err) {
			j.keys[i].pass, err = nil, nil
		}
		j.pacer.Allow(elements)
		if err != nil || j.reason != "" {
			return worked, err
		}
		worked, j.loaded = true, true
	}
	return worked, nil
}

// settled reports whether every key is as its anchor says. It fails if one will not get there without the operator.
func (j *job) settled() (bool, error) {
	if err := j.stuck(); err != nil {
		return true, err
	}
	return j.count(func(k *key) bool { return k.active() && !k.settled }) == 0, nil
}

// stuck returns why a key cannot get to where its anchor says without the operator, if one cannot.
func (j *job) stuck() error {
	if i := slices.IndexFunc(j.keys, func(k *key) bool { return k.active() && k.refusal != nil }); i >= 0 {
		return j.keys[i].refusal
	}
	return nil
}
