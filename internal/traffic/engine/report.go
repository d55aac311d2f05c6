package engine

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/traffic/cache"
	"github.com/keytamer-dev/keytamer/internal/traffic/copies"
)

// maxTended is how many keys a report names, and how many are audited each time.
const maxTended = 32

// Stats counts what an engine has done since it started.
type Stats struct {
	// SplitKeys is how many keys are known to be split.
	SplitKeys int
	// Served counts commands on split keys.
	Served int64
	// Retries counts attempts that were turned away and repeated, as during a flip.
	Retries int64
	// Errors counts failures on split keys that an ordinary key would not have had, and lost connections.
	Errors int64
	// Refused counts commands that cannot be right on a split key, and were refused.
	Refused int64
	// Observed counts such commands that were passed on under Observe.
	Observed int64
	// Refusals tells those two apart by rule and command, the most frequent first.
	Refusals []clients.Refusal
	// Hot is the heaviest traffic of the last two seconds or so, on any key.
	Hot clients.Usage
	// Guards counts the commands that ran into a guard, by rule and kind.
	Guards []clients.GuardEvent
	// Oversized has the biggest guarded collections that are past warn_elements.
	Oversized []clients.Oversize
	// Caches has the local cache of each rule that has one.
	Caches []cache.Stats
	// Copies counts the use of read copies.
	Copies copies.Stats
	// ReportError is why the last report did not reach the server. Without reports, splits cannot start.
	ReportError error
}

type counters struct {
	served, retries, errors, refused, observed atomic.Int64
	reportError                                atomic.Pointer[error]
}

// Stats returns the counts so far.
func (e *Engine) Stats() Stats {
	c := &e.counters
	stats := Stats{Served: c.served.Load(), Retries: c.retries.Load(), Errors: c.errors.Load(),
		Refused: c.refused.Load(), Observed: c.observed.Load(), Refusals: e.refusals.list()}
	e.stageStats(&stats)
	if err := c.reportError.Load(); err != nil {
		stats.ReportError = *err
	}
	e.routes.RLock()
	defer e.routes.RUnlock()
	stats.SplitKeys = len(e.routes.byKey)
	return stats
}

// traffic is one key's calls to each side since the last report.
type traffic struct {
	sides      [2]struct{ calls, micros, errors atomic.Int64 }
	auditedFor atomic.Int64 // the last plan under which the key was at rest and audited
	doubt      atomic.Bool  // a command has failed that may have left the key empty and with a deadline
}

func (t *traffic) record(side bucket.Side, took time.Duration) {
	t.sides[side].calls.Add(1)
	t.sides[side].micros.Add(took.Microseconds())
}

func (t *traffic) take(side bucket.Side) clients.Load {
	s := &t.sides[side]
	return clients.Load{Calls: s.calls.Swap(0), Micros: s.micros.Swap(0), Errors: s.errors.Swap(0)}
}

// failed counts an error, unless it is the application's own doing.
func (e *Engine) failed(rt *route, side bucket.Side, err error) {
	if _, replied := errors.AsType[resp.ReplyError](err); !replied && rt.anchor.ExpireAt != 0 {
		rt.doubt.Store(true)
	}
	if isFault(err) {
		e.counters.errors.Add(1)
		rt.sides[side].errors.Add(1)
	}
}

func isFault(err error) bool {
	return !errors.Is(err, resp.ReplyError("ERR")) && !errors.Is(err, resp.ReplyError("WRONGTYPE")) && !errors.Is(err, context.Canceled)
}

// tend renews the report, and audits split keys that are in use.
func (e *Engine) tend(ctx context.Context, sequence int64) {
	ctx, cancel := context.WithTimeout(ctx, clients.Interval)
	defer cancel()
	host, _ := os.Hostname() // it only helps people to tell clients apart
	report := clients.Report{ID: e.id, Door: e.opts.Door, Host: host, Program: filepath.Base(os.Args[0]), PID: os.Getpid(),
		Protocol: clients.Protocol, Sequence: sequence, Refusals: e.refusals.list(), Unwatched: e.texts.stillUnwatched()}
	for _, rule := range *e.rules.Load() {
		scope := clients.Scope{Match: keyname.EscapeGlob(rule.Match), Type: rule.Type}
		if rule.Split != nil {
			scope.Mode, scope.Placement = rule.Split.Mode, rule.Split.Placement
		}
		report.Scope = append(report.Scope, scope)
	}
	report.Hot, report.Guards, report.Oversized = e.takeWindow(), e.guard.Events(), e.guard.Oversized()
	var used []*route
	report.Traffic, used = e.takeTraffic()
	err := clients.Publish(ctx, e.opts.Conn, report)
	e.counters.reportError.Store(&err)
	e.tendShields(ctx)

	s := session{e, ctx, bucket.Store{Conn: e.opts.Conn}}
	for _, rt := range used[:min(len(used), maxTended)] {
		s.audit(rt)
	}
}

// audit does for a key what its migrator would, should that be dead: it settles a lane
// that a failover has left with two owners, and ends dual write after a cleanup.
// It also does what a caller that gave up has left undone.
// It is tried again while the key is in use, so errors do not matter.
func (s *session) audit(old *route) {
	if old.doubt.Swap(false) {
		s.forgetDeadlineIfEmpty(old)
	}
	rt, _, _ := s.look(old.anchor.Key)
	switch {
	case rt == nil:
	case rt.anchor.Moving():
		_, _ = s.store.Push(s.ctx, rt.anchor, 0)
	case s.store.EndDualWrite(s.ctx, rt.anchor) == nil:
		rt.auditedFor.Store(rt.anchor.Plan)
	}
}

// takeTraffic returns the traffic on keys that are being moved, by rule and for
// the busiest keys. It also returns the routes in use that need an audit, in random order.
func (e *Engine) takeTraffic() (all []clients.Traffic, used []*route) {
	var byKey []clients.Traffic
	byRule := map[string]int{}
	e.routes.RLock()
	defer e.routes.RUnlock()
	for key, rt := range e.routes.byKey {
		t := clients.Traffic{Old: rt.take(bucket.Old), New: rt.take(bucket.New)}
		c := e.coverOf(key)
		rule := cmp.Or(c.split, c.first)
		idle := t == (clients.Traffic{}) || rule == nil
		if rt.doubt.Load() || !idle && (rt.anchor.Moving() || rt.auditedFor.Load() != rt.anchor.Plan) {
			used = append(used, rt)
		}
		if idle || !rt.anchor.Moving() {
			continue
		}
		if _, ok := byRule[rule.Match]; !ok {
			byRule[rule.Match], all = len(all), append(all, clients.Traffic{Rule: keyname.EscapeGlob(rule.Match)})
		}
		all[byRule[rule.Match]].Old.Add(t.Old)
		all[byRule[rule.Match]].New.Add(t.New)
		t.Key = keyname.Escape(key)
		byKey = append(byKey, t)
	}
	slices.SortFunc(byKey, func(a, b clients.Traffic) int {
		return cmp.Or(cmp.Compare(b.Old.Errors+b.New.Errors, a.Old.Errors+a.New.Errors), cmp.Compare(b.Old.Calls+b.New.Calls, a.Old.Calls+a.New.Calls))
	})
	return append(all, byKey[:min(len(byKey), maxTended)]...), used
}
