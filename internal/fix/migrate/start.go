package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/keyspec"
	"github.com/keytamer-dev/keytamer/internal/redis/monitor"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// roomMargin is for the journals, and for the error of the estimate.
const roomMargin = 1.1

// Begin publishes a key's new layout, which turns dual write on. The key is ordinary, or split and at
// rest. It refuses if a server could evict a bucket or lacks room, or if the clients' reports do not allow it.
func (m *Migrator) Begin(ctx context.Context, key string, shape plan.Shape) (*bucket.Anchor, error) {
	found, layout, err := m.prepare(ctx, key, shape)
	if err != nil {
		return nil, err
	}
	// Before, so that a crash leaves no split key unlisted; after, in case gc has just tidied it away.
	if err := m.enlist(ctx, key); err != nil {
		return nil, fmt.Errorf("list the key as split: %w", err)
	}
	var a *bucket.Anchor
	if found.Anchor != nil {
		a, err = m.store.Move(ctx, found.Anchor, layout)
	} else {
		a, err = m.store.Start(ctx, key, shape.Type, shape.Lanes, layout, shape.Groups...)
	}
	if err != nil {
		return nil, fmt.Errorf("start on %s: %w", keyname.Escape(key), err)
	}
	return a, m.enlist(ctx, key)
}

// Check returns the error that Begin would, and changes nothing.
func (m *Migrator) Check(ctx context.Context, key string, shape plan.Shape) error {
	_, _, err := m.prepare(ctx, key, shape)
	return err
}

func (m *Migrator) prepare(ctx context.Context, key string, shape plan.Shape) (found bucket.Found, layout bucket.Layout, err error) {
	all, err := m.primaries(ctx)
	if err == nil {
		found, err = m.store.Read(ctx, key)
	}
	if err == nil && shape.Buckets > 0 {
		err = all.evicting()
	}
	if err != nil {
		return found, layout, err
	}
	if keyname.IsOwn(key) {
		return found, layout, refusef("%s is one of keytamer's own keys", keyname.Escape(key))
	}
	switch {
	case found.Anchor == nil && found.Type != shape.Type:
		return found, layout, &Declined{fmt.Sprintf("it has been deleted or replaced, and is no longer a %s", shape.Type)}
	case found.Anchor == nil && shape.Buckets == 0:
		return found, layout, &Declined{"it is an ordinary key already"}
	}
	layout = shape.Layout(key, all.shards())
	if err = all.checkRoom(layout, shape); err == nil && shape.Buckets > 0 {
		err = m.checkClients(ctx, key, shape, found.Anchor != nil)
	}
	return found, layout, err
}

func (all primaries) checkRoom(layout bucket.Layout, shape plan.Shape) error {
	need := map[string]float64{}
	for lane := range shape.Lanes {
		p := all.of(layout.Slot(lane))
		if p.err != nil {
			return p.err
		}
		need[p.Primary] += roomMargin * float64(shape.RoomBytes) / float64(shape.Lanes)
		limit, name := p.info.Int("maxmemory"), "maxmemory"
		if limit == 0 {
			limit, name = p.info.Int("total_system_memory"), "the machine's memory"
		}
		if free := limit - p.info.Int("used_memory"); limit > 0 && need[p.Primary] > float64(free) {
			return refusef("there is too little room for the second copy, which takes about %s: %s has %s free under %s; make room or raise the limit",
				config.Size(shape.RoomBytes), p.Primary, config.Size(max(free, 0)), name)
		}
	}
	return nil
}

// recentReports are the clients' reports as they were read for one key.
type recentReports struct {
	key     string
	at      time.Time
	reports []clients.Report
}

// reportsFor returns the clients' reports. A pattern's keys come in quick succession, and share one reading.
func (m *Migrator) reportsFor(ctx context.Context, key string) ([]clients.Report, error) {
	if r := m.recent.Load(); r != nil && r.key != key && time.Since(r.at) < clients.Interval/2 {
		return r.reports, nil
	}
	reports, err := clients.List(ctx, m.conn)
	if err == nil {
		m.recent.Store(&recentReports{key, time.Now(), reports})
	}
	return reports, err
}

// checkClients needs a live client that enforces the key, and none that treats it otherwise.
// The clients of a key that is split already have shown that they can.
func (m *Migrator) checkClients(ctx context.Context, key string, shape plan.Shape, split bool) error {
	if m.opts.Force {
		return nil
	}
	reports, err := m.reportsFor(ctx, key)
	if err != nil {
		return err
	}
	name, enforced := keyname.Escape(key), split
	for _, report := range reports {
		switch scope := report.ScopeFor(key); {
		case scope.Mode == "": // another application, for all we know; the sample will tell
		case scope.Placement == config.Together && shape.Placement == config.Spread:
			return refusef("%s expects the buckets of %s together, and may send transactions; use --placement together", report.Name(), name)
		case split:
		case scope.Mode != config.Enforce:
			return refusef("%s has %s in observe mode, and so would pass on commands that harm a split key; see which it sends with %s, then deploy the rule %q with mode: enforce",
				report.Name(), name, m.Command("status", Subject{Name: key}, ""), scope.Match)
		case scope.Type != shape.Type:
			return refusef("%s expects %s to be a %s, but it is a %s; correct the type of the rule %q", report.Name(), name, scope.Type, shape.Type, scope.Match)
		default:
			enforced = true
		}
	}
	if setting := "split: {mode: enforce}"; !enforced {
		if shape.Type == "string" {
			setting = "chunk: {size: 64kb}"
		}
		return refusef("no running client has %s in scope, and one without keytamer would fail on it once it is split; attach the hook or the proxy with a rule like {match: %q, type: %s, %s}, or use --force if every client is stopped",
			name, keyname.Escape(keyname.Literal(key)), shape.Type, setting)
	}
	return nil
}

// harmless commands come from monitoring, and only get a misleading answer from an anchor.
var harmless = map[string]bool{"type": true, "memory": true, "object": true, "exists": true, "ttl": true, "pttl": true, "pexpiretime": true}

// CheckStrangers watches the subject's nodes with MONITOR, and refuses if a
// client without keytamer uses its keys meanwhile.
func (m *Migrator) CheckStrangers(ctx context.Context, s Subject, length time.Duration) error {
	if m.opts.Force || length <= 0 {
		return nil
	}
	shards, err := m.d.Shards(ctx)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	strangers := map[string]string{}
	var group errgroup.Group
	for _, shard := range shards {
		if !s.Pattern && !shard.Has(keyname.Slot(s.Name)) {
			continue
		}
		group.Go(func() error {
			var caller monitor.Command // the last line that was not a script's
			_, err := monitor.Sample(ctx, m.d, shard.Primary, length, func(cmd monitor.Command) bool {
				if cmd.Client != "lua" {
					caller = cmd
				}
				if caller.Args == nil || upstream.Marked(caller.Args[0]) || cmd.DB != m.d.Address.DB || harmless[strings.ToLower(cmd.Args[0])] {
					return true
				}
				mu.Lock()
				defer mu.Unlock()
				for _, i := range keyspec.Of(cmd.Args) {
					if s.Has(cmd.Args[i]) && !keyname.IsOwn(cmd.Args[i]) {
						strangers[caller.Client] = keyname.Escape(strings.ToUpper(cmd.Args[0]) + " " + cmd.Args[i])
					}
				}
				return len(strangers) < 3
			})
			return err
		})
	}
	if err := group.Wait(); topology.Refused(err) {
		return refusef("cannot look for clients without keytamer (%v); if you know that there are none, add --sample 0", err)
	} else if err != nil || len(strangers) == 0 {
		return err
	}
	var seen []string
	for _, client := range slices.Sorted(maps.Keys(strangers)) {
		seen = append(seen, fmt.Sprintf("%s sent %s", client, strangers[client]))
	}
	return refusef("clients use %s without going through keytamer, and would fail or destroy it once it is split: %s; attach the hook or the proxy to them, or stop them",
		s, strings.Join(seen, ", "))
}

// Declined is a planner's error for a key that it will not split.
type Declined struct{ Reason string }

func (d *Declined) Error() string { return d.Reason }

// Planner returns the shape for a key, or a *Declined.
type Planner func(ctx context.Context, key string) (plan.Shape, error)

// begin plans and starts a key, unless it is being moved already.
func (j *job) begin(ctx context.Context, key string, start Start) error {
	for {
		a, err := j.store.Peek(ctx, key)
		switch {
		case err != nil:
		case a == nil || a.Dying || !a.Moving() && start.Again:
			var shape plan.Shape
			if shape, err = start.Planner(ctx, key); err == nil {
				a, err = j.Begin(ctx, key, shape)
			}
		case !a.Moving():
			return &Declined{"another migrator has split it meanwhile"}
		}
		if err == nil {
			j.add(a)
		}
		if !errors.Is(err, bucket.ErrChanged) { // or else another migrator was quicker
			return err
		}
	}
}
