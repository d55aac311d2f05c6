package ledger

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// retentionSlack is by how much a run may be late besides two of its own intervals.
const retentionSlack = 5 * time.Minute

// Retention is how a rule's retain has fared on one target.
type Retention struct {
	Rule *config.Rule `json:"-"`
	// Since is when the service first had the rule, and Completed when a run last came to its end without a failure.
	Since     time.Time `json:"since,omitzero"`
	Completed time.Time `json:"completed,omitzero"`
	// Seconds is how long that run took.
	Seconds float64 `json:"seconds"`
	// These are sums over all runs: elements removed, keys deleted with them, keys given a TTL, and an estimate of the memory freed.
	Elements    int64 `json:"elements"`
	NamedKeys   int64 `json:"named_keys"`
	TTLs        int64 `json:"ttls"`
	MemoryBytes int64 `json:"memory_bytes"`
	// Obstacle says what has kept the last runs from doing all that the rule asks, and Obstructed for how many in a row.
	Obstacle   string `json:"obstacle,omitempty"`
	Obstructed int    `json:"obstructed,omitempty"`
}

// RetentionJob returns the name of the job that applies a rule's retain.
func RetentionJob(rule *config.Rule) string { return "retain " + keyname.EscapeGlob(rule.Match) }

// Every returns the time between two runs.
func (r *Retention) Every() time.Duration {
	return time.Duration(cmp.Or(r.Rule.Retain.Every, config.DefaultRetainEvery))
}

// Behind says why the keys hold more than the rule allows, or is empty. One obstructed run may be a consumer's passing lag.
func (r *Retention) Behind(now time.Time) string {
	last := r.Since
	if r.Completed.After(last) {
		last = r.Completed
	}
	switch {
	case !last.IsZero() && now.Sub(last) > 2*r.Every()+retentionSlack:
		return fmt.Sprintf("no run has come to its end since %s, and one is due every %s", last.UTC().Format("2006-01-02 15:04 UTC"), config.Duration(r.Every()))
	case r.Obstructed > 1:
		return r.Obstacle
	}
	return ""
}

// Retention returns that of a rule, which is blank if it has never been saved.
func (l *Ledger) Retention(ctx context.Context, target string, rule *config.Rule) (Retention, error) {
	r := Retention{Rule: rule}
	err := l.Note(ctx, target, RetentionJob(rule), &r)
	return r, err
}

// Retentions returns one for each rule of the configuration that has retain.
func (l *Ledger) Retentions(ctx context.Context, target string) (all []Retention, err error) {
	for i := 0; i < len(l.config.Rules) && err == nil; i++ {
		if rule := &l.config.Rules[i]; rule.Retain != nil {
			var r Retention
			r, err = l.Retention(ctx, target, rule)
			all = append(all, r)
		}
	}
	return all, err
}

// SaveRetention stores one.
func (l *Ledger) SaveRetention(ctx context.Context, target string, r Retention) error {
	return l.SaveNote(ctx, target, RetentionJob(r.Rule), r)
}
