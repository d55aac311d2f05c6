package migrate

import (
	"context"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/monitor"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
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
		scope, refused := report.ScopeFor(key), checkRefusals(&report, key)
		switch {
		case exempt && !split:
			return refusef("%s keeps %s out of the rule %s by the earlier rule %s, and so may send commands that a split key cannot serve; give that rule the same type and settings first",
				report.Name(), name, wider.InRule(), scope.InRule())
		case scope.Mode == "": // another application, for all we know; the sample will tell
		case scope.Placement == config.Together && shape.Placement == config.Spread:
			return refusef("%s expects the buckets of %s together, and may send transactions; use --placement together", report.Name(), name)
		case split:
		case refused != nil:
			return refused
		case scope.Mode != config.Enforce:
			return refusef("%s has %s in observe mode, and so would pass on commands that harm a split key; see which it sends with %s, then deploy the rule %s with mode: enforce",
				report.Name(), name, m.Command("status", Subject{Name: key}, ""), scope.InRule())
		case scope.Type != shape.Type:
			return refusef("%s expects %s to be a %s, but it is a %s; correct the type of the rule %s", report.Name(), name, scope.Type, shape.Type, scope.InRule())
		default:
			enforced = true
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
		return refusef("no running client has %s in scope, and one without keytamer would fail on it once it is split; attach the hook or the proxy with a rule like {match: %s, type: %s, %s}, after a day with mode: observe, or use --force if every client is stopped",
			name, keyname.InRule(keyname.Literal(key)), shape.Type, setting)
	}
	return nil
}

// checkRefusals refuses while a client of a key reports commands which a split key cannot serve.
func checkRefusals(report *clients.Report, key string) error {
	scope, name := report.ScopeFor(key), keyname.Escape(key)
	var breaking []clients.Refusal
	for _, r := range report.RefusalsOf(key, Subject{Name: key}.Has) {
		if r.Undeclared && r.Recent() {
			return refusef("%s has sent %s for %s, a key of the rule %s, and would have it refused once that key is split: %s; "+
				"if it never uses %s, give this key a rule of its own, before that one", report.Name(), r.Command, r.Example, scope.InRule(), r.Reason, name)
		}
		if router.Breaks(r, scope.Placement) {
			breaking = append(breaking, r)
		}
	}
	if len(breaking) == 0 {
		return nil
	}
	text, setting := clients.Describe(breaking)
	return refusef("%s reports commands of the last day that %s cannot serve once it is split: %s; "+
		"choose another remedy and keep the rule in mode: observe, or if those commands may fail or are no longer sent, add %s to that client's rule %s, or use --force",
		report.Name(), name, text, setting, scope.InRule())
}

// CheckStrangers watches the subject's nodes with MONITOR, replicas too, and refuses if a
// client without keytamer uses its keys meanwhile.
func (m *Migrator) CheckStrangers(ctx context.Context, s Subject, length time.Duration) error {
	if m.opts.Force || length <= 0 {
		return nil
	}
	search := monitor.Search{Name: s.Name, Pattern: s.Pattern, Warn: m.opts.Observer.Printf,
		Excused: func(args []string) bool { return upstream.SpeltByUs(args[0]) }}
	seen, err := search.Users(ctx, m.d, length)
	if topology.Refused(err) {
		return refusef("cannot look for clients without keytamer (%v); if you know that there are none, add --sample 0", err)
	} else if err != nil || len(seen) == 0 {
		return err
	}
	return refusef("clients use %s without going through keytamer, and would fail or destroy it once it is split: %s; attach the hook or the proxy to them, or stop them; a script has to leave the key alone, whichever way it is sent",
		s, strings.Join(seen, ", "))
}
