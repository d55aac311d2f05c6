//go:build unix

package soak

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
)

// patience is how long the operator and the final reads keep trying.
const patience = 2 * time.Minute

// operator runs a round's commands, and does what they print when they fail. It never adds --force.
type operator struct {
	round *round
	since atomic.Int64 // when it began to insist on a stage, or 0
	woke  atomic.Int64 // when a stopped migrator last went on

	mu        sync.Mutex
	migrators []*process
}

func (o *operator) rests() bool { return o.since.Load() == 0 }

// signal sends a signal to the migrators that run, and returns them.
func (o *operator) signal(signal syscall.Signal) []*process {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.migrators = slices.DeleteFunc(o.migrators, func(p *process) bool { return !p.signal(signal) })
	return slices.Clone(o.migrators)
}

// dismiss ends the standing migrators.
func (o *operator) dismiss() {
	for _, p := range o.signal(syscall.SIGKILL) {
		<-p.exited
	}
}

// wake lets stopped migrators go on for a while. Then it ends them, as their commands must not run into later stages.
func (o *operator) wake(stopped []*process, release func()) {
	o.woke.Store(now())
	for _, p := range stopped {
		p.signal(syscall.SIGCONT)
	}
	release()
	within(doorTimeout, func() bool { return !slices.ContainsFunc(stopped, (*process).running) })
	for _, p := range stopped {
		p.kill()
		o.round.log("the woken migrator has ended with %d: %s", p.code(), p.printed())
	}
	o.woke.Store(now())
}

func (o *operator) arguments(command string) []string {
	words, key := strings.Fields(command), []string{o.round.key}
	if o.round.form.keyType == "string" {
		key = []string{"--match", o.round.key + ".*"}
	}
	if words[0] == "archive" {
		words = append(words, "--store", o.round.store())
	}
	return slices.Concat(words[:2], []string{o.round.url}, key, words[2:])
}

// execute runs a command until it exits, is stopped, prints until, or the deadline comes. It reports whether that was a success.
func (o *operator) execute(command, until string, deadline time.Time) (succeeded bool, p *process) {
	o.round.log("$ keytamer %s", command)
	o.mu.Lock()
	p = o.round.spawn(o.arguments(command)...)
	o.migrators = append(o.migrators, p)
	o.mu.Unlock()
	stands := func() bool { return until != "" && strings.Contains(p.printed(), until) }
	within(time.Until(deadline), func() bool { return !p.running() || p.wasStopped() || stands() })
	o.round.log("exit code %d: %s", p.code(), p.printed())
	return p.code() == 0 || p.running() && stands() && !p.wasStopped(), p
}

// status returns where the key stands, which is zero for an ordinary key.
func (o *operator) status() (migrate.KeyStatus, error) {
	status, err := o.fullStatus()
	if len(status.Keys) == 0 {
		return migrate.KeyStatus{}, err
	}
	return status.Keys[0], err
}

func (o *operator) fullStatus() (status migrate.Status, err error) {
	p := o.round.spawn(o.arguments("split status --format json")...)
	within(patience, func() bool { return !p.running() })
	p.kill()
	printed := p.printed()
	if err := json.NewDecoder(strings.NewReader(printed)).Decode(&status); err != nil {
		return status, fmt.Errorf("split status has printed %q", printed)
	}
	for _, k := range status.Keys {
		o.round.log("status: %s, %d buckets, %d %% and %d of %d lanes on the new side", k.Phase, k.Buckets, k.ReadPercent, k.LanesOnNew, k.Lanes)
	}
	if len(status.Alarms) > 0 {
		o.round.log("alarms: %q", status.Alarms)
	}
	return status, nil
}

// remedy finds the commands in a failure's advice that are safe whatever the operator is after.
var remedy = regexp.MustCompile(`keytamer (split verify|archive run|archive restore)\b`)

// heed does what a failed command has advised.
func (o *operator) heed(failed stage, printed string, deadline time.Time) {
	const differences = 4 // an exit code
	switch advice := remedy.FindStringSubmatch(printed); {
	case advice == nil || strings.HasPrefix(failed.command, advice[1]):
	case advice[1] == "archive run":
		o.execute(archive.command+" --execute", "", deadline)
	case advice[1] == "archive restore":
		o.execute(restore.command+" --execute", "", deadline)
	default:
		if _, p := o.execute("split verify", "", deadline); p.code() == differences || strings.Contains(p.printed(), "--execute") {
			o.execute("split verify --execute", "", deadline)
		}
	}
}

// outcome is how the operator has left a stage.
type outcome struct {
	claimed bool  // the command has said that it is done
	began   int64 // when that run of it did
	stuck   bool  // it has found no way on but --force
	err     error
}

// insist runs a stage's command until it succeeds, or has nothing left to do.
func (o *operator) insist(s stage, deadline time.Time) outcome {
	o.since.Store(now())
	defer o.since.Store(0)
	for pause := 50 * time.Millisecond; time.Now().Before(deadline) && o.round.t.Context().Err() == nil; pause = min(2*pause, time.Second) {
		began := now()
		succeeded, p := o.execute(s.command+" --execute", s.until, deadline)
		if succeeded || s.mayFail {
			return outcome{claimed: succeeded, began: began}
		}
		if strings.Contains(p.printed(), "--force --execute") {
			return outcome{stuck: true}
		}
		if s.goal != nil && p.code() > 0 {
			if reached, err := s.goal(o); reached && err == nil {
				return outcome{}
			}
		}
		o.heed(s, p.printed(), deadline)
		time.Sleep(pause)
	}
	return outcome{err: errors.New("it does not get done")}
}

// confirm is called when the site is whole. It holds a command to its word, and repeats one whose work a failover has undone.
func (o *operator) confirm(s stage, last outcome) error {
	deadline := time.Now().Add(patience)
	if last.stuck { // perhaps only while a node was down
		last = o.insist(s, deadline)
	}
	for ; last.err == nil; last = o.insist(s, deadline) {
		if last.stuck {
			return errors.New("it advises --force, although every node is there")
		}
		if s.goal == nil || s.mayFail && !last.claimed {
			return nil
		}
		reached, err := s.goal(o)
		if err == nil && reached {
			return nil
		}
		excused := o.woke.Load() > last.began || o.round.risks.between(subject{key: o.round.key}, last.began, now())
		if err == nil && last.claimed && !excused {
			return errors.New("it has said that it is done, and it is not")
		}
		if s.until != "" {
			o.dismiss()
		}
	}
	return last.err
}
