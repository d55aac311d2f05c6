package migrate

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/monitor"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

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
		wider, exempt := report.Exempts(key)
		switch scope := report.ScopeFor(key); {
		case exempt && !split:
			return refusef("%s keeps %s out of the rule %s by the earlier rule %s, and so may send commands that a split key cannot serve; give that rule the same type and settings first",
				report.Name(), name, wider.InRule(), scope.InRule())
		case scope.Mode == "": // another application, for all we know; the sample will tell
		case scope.Placement == config.Together && shape.Placement == config.Spread:
			return refusef("%s expects the buckets of %s together, and may send transactions; use --placement together", report.Name(), name)
		case split:
		case scope.Mode != config.Enforce:
			return refusef("%s has %s in observe mode, and so would pass on commands that harm a split key; see which it sends with %s, then deploy the rule %s with mode: enforce",
				report.Name(), name, m.Command("status", Subject{Name: key}, ""), scope.InRule())
		case scope.Type != shape.Type:
			return refusef("%s expects %s to be a %s, but it is a %s; correct the type of the rule %s", report.Name(), name, scope.Type, shape.Type, scope.InRule())
		default:
			enforced = true
			if r := undeclaredUse(report, scope); r != nil {
				return refusef("%s has sent %s for %s, a key of the rule %s, and would have it refused once that key is split: %s; "+
					"if it never uses %s, give this key a rule of its own, before that one", report.Name(), r.Command, r.Example, scope.InRule(), r.Reason, name)
			}
			if len(report.Unwatched) > 0 {
				return refusef("%s has passed on %s, and cannot tell whether that uses %s, which it would miss after a split; "+
					"if it does not, add --force; a script's text can be shown to that client with SCRIPT LOAD", report.Name(), report.Unwatched[0], name)
			}
		}
	}
	setting := "split: {mode: enforce}"
	if !enforced {
		if shape.Type == "string" {
			setting = "chunk: {mode: enforce}"
		}
		return refusef("no running client has %s in scope, and one without keytamer would fail on it once it is split; attach the hook or the proxy with a rule like {match: %s, type: %s, %s}, or use --force if every client is stopped",
			name, keyname.InRule(keyname.Literal(key)), shape.Type, setting)
	}
	return nil
}

// undeclaredAge is how long a script that has used a key without declaring it keeps the rule's keys from being split.
const undeclaredAge = 24 * time.Hour

// undeclaredUse returns a recent command of a client that reaches a key of one of its rules without declaring it, or nil.
func undeclaredUse(report clients.Report, scope clients.Scope) *clients.Refusal {
	for i, r := range report.Refusals {
		example, _ := keyname.Parse(r.Example) // one that is cut short may match no rule
		now := report.ScopeFor(example)
		if r.Undeclared && r.Rule == scope.Match && (now == scope || now.Match == "") && time.Since(r.LastAt) < undeclaredAge {
			return &report.Refusals[i]
		}
	}
	return nil
}

// harmless commands come from monitoring, and only get a misleading answer from an anchor.
var harmless = map[string]bool{"type": true, "memory": true, "object": true, "exists": true, "ttl": true, "pttl": true, "pexpiretime": true}

// CheckStrangers watches the subject's nodes with MONITOR, replicas too, and refuses if a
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
	var seen []string
	var group errgroup.Group
	for _, shard := range shards {
		if !s.Pattern && !shard.Has(keyname.Slot(s.Name)) {
			continue
		}
		replicas, listErr := m.d.Replicas(ctx, shard)
		if listErr != nil {
			m.opts.Observer.Printf("cannot look for clients without keytamer on the replicas of %s: %v", shard.Primary, listErr)
		}
		for i, node := range append([]string{shard.Primary}, replicas...) {
			group.Go(func() error {
				found, err := m.strangersOn(ctx, s, node, i > 0, length)
				if err != nil && i > 0 { // a service may hide its replicas
					m.opts.Observer.Printf("cannot look for clients without keytamer on the replica %s: %v", node, err)
					return nil
				}
				mu.Lock()
				defer mu.Unlock()
				seen = append(seen, found...)
				return err
			})
		}
	}
	if err := group.Wait(); topology.Refused(err) {
		return refusef("cannot look for clients without keytamer (%v); if you know that there are none, add --sample 0", err)
	} else if err != nil || len(seen) == 0 {
		return err
	}
	slices.Sort(seen)
	return refusef("clients use %s without going through keytamer, and would fail or destroy it once it is split: %s; attach the hook or the proxy to them, or stop them; a script has to leave the key alone, whichever way it is sent",
		s, strings.Join(seen[:min(len(seen), mostStrangers)], ", "))
}

const mostStrangers = 3

// strangersOn says who has sent what to one node.
func (m *Migrator) strangersOn(ctx context.Context, s Subject, node string, replica bool, length time.Duration) (seen []string, err error) {
	sent := map[string]string{} // by the client's address
	var caller monitor.Command  // the last line that was not a script's
	_, err = monitor.Sample(ctx, m.d, node, length, func(cmd monitor.Command) bool {
		if cmd.Client != "lua" {
			caller = cmd
		}
		name := strings.ToLower(cmd.Args[0])
		// A replica gets its writes from the primary, and with some scripts their reads.
		followed := replica && (cmd.Client == "lua" || command.Lookup(name).Writes())
		if caller.Args == nil || upstream.SpeltByUs(caller.Args[0]) || cmd.DB != m.d.Address.DB || harmless[name] || followed {
			return true
		}
		for _, i := range command.KeysOf(cmd.Args) {
			if s.Has(cmd.Args[i]) && !keyname.IsOwn(cmd.Args[i]) {
				sent[caller.Client] = keyname.Escape(strings.ToUpper(name) + " " + cmd.Args[i])
				if cmd.Client == "lua" {
					sent[caller.Client] += " in a script"
				}
			}
		}
		return len(sent) < mostStrangers
	})
	if len(sent) == 0 {
		return nil, err
	}
	names := monitor.ClientNames(ctx, m.d, node)
	for client, command := range sent {
		if names[client] != "" {
			client = keyname.Escape(names[client]) + " at " + client
		}
		seen = append(seen, client+" sent "+command)
	}
	return seen, err
}
