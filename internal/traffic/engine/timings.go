package engine

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
)

const (
	// Of the pipelines between two reports, the first timedInFull are timed, and then one in timedOneIn.
	timedInFull, timedOneIn = 256, 64
	// maxTimings bounds the timings that are kept, of keys and of rules each.
	maxTimings = 256
)

// timings are how long callers have waited for keys that may be split, whether or not they are, since the last report.
// So a migrator can hold a key that is being moved against what it was before.
type timings struct {
	taken atomic.Int64

	mu            sync.Mutex
	byKey, byRule timingTable
}

type timingTable map[timedCommand]*clients.Timing

// timedCommand is a command on a key, or on any key of a rule.
type timedCommand struct{ on, name string }

// wanted reports whether a pipeline is to be timed.
func (t *timings) wanted() bool {
	return t.taken.Load() < timedInFull || rand.Uint32()%timedOneIn == 0
}

// noteTiming counts a pipeline that has just ended for one of its commands.
func (e *Engine) noteTiming(cmds []*Command, began time.Time) {
	took := time.Since(began)
	e.timings.taken.Add(1)
	if len(cmds) == 0 || slices.ContainsFunc(cmds, mayHaveWaited) {
		return
	}
	cmd := cmds[rand.IntN(len(cmds))]
	if cmd.Args == nil || len(cmd.Keys) == 0 || errors.Is(cmd.Err, router.ErrPostponed) {
		return
	}
	key, name := cmd.Args[cmd.Keys[0]], command.Lookup(cmd.Args[0]).Name
	rule := e.router.Matching(key).Split
	if rule == nil || rule.Chunk != nil || name == "" {
		return
	}
	timing := clients.Timing{Calls: 1, Commands: int64(len(cmds)), Micros: took.Microseconds()}
	if errors.Is(cmd.Failure(), form.ErrLimit) && e.router.Route(key) != nil {
		timing.Limited = 1
	}
	// A command must not wait for a report, nor for other commands.
	if t := &e.timings; t.mu.TryLock() {
		defer t.mu.Unlock()
		t.byKey.add(timedCommand{key, name}, timing)
		t.byRule.add(timedCommand{rule.Match, name}, timing)
	}
}

func mayHaveWaited(cmd *Command) bool {
	return len(cmd.Args) > 0 && command.Lookup(cmd.Args[0]).Has(command.Blocks)
}

func (table *timingTable) add(c timedCommand, timing clients.Timing) {
	if *table == nil {
		*table = timingTable{}
	}
	if sum := (*table)[c]; sum != nil {
		sum.Add(timing)
	} else if len(*table) < maxTimings {
		c.on = strings.Clone(c.on) // a door may reuse the memory of a key
		(*table)[c] = new(timing)
	}
}

// take returns the timings of the rules, and of the keys that were waited for longest.
func (t *timings) take() (all []clients.Timing) {
	t.mu.Lock()
	byKey, byRule := t.byKey, t.byRule
	t.byKey, t.byRule = nil, nil
	t.mu.Unlock()
	t.taken.Store(0)
	for c, timing := range byKey {
		timing.Key, timing.Command = keyname.Escape(c.on), c.name
		all = append(all, *timing)
	}
	slices.SortFunc(all, func(a, b clients.Timing) int { return cmp.Compare(b.Micros, a.Micros) })
	all = all[:min(len(all), maxReportedKeys)]
	for c, timing := range byRule {
		timing.Rule, timing.Command = keyname.EscapeGlob(c.on), c.name
		all = append(all, *timing)
	}
	return all
}
