package migrate

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Tolerance says how badly the new side may fare. A zero field takes its default.
type Tolerance struct {
	// Errors is the share of calls that may fail. The default is 0.01.
	Errors float64
	// Slowdown is how many times slower calls may be than before the start, and on the new side than on the old. The default is 3.
	Slowdown float64
	// Lag is how many elements one lane's journal may list. The default is 1,000, where whole-key reads fail.
	Lag int64
}

const (
	// strikes is how many reports in a row must show trouble. One alone may be a hiccup.
	strikes = 3
	// Differences below these are noise.
	latencySlack = 2 * time.Millisecond
	fewCalls     = 20
)

// Traffic is what the clients have seen of a subject in their last reports.
type Traffic struct {
	Old clients.Load `json:"old"`
	New clients.Load `json:"new"`
}

// inReport returns a function that tells whether a figure of a report, which names a key or a rule, is of the subject.
func (s Subject) inReport(report clients.Report) func(key, rule string) bool {
	// A report names only its busiest keys, so a pattern goes by the rule that covers it, if one does.
	if covering := report.ScopeFor(s.Name).Match; s.Pattern && covering != "" {
		return func(_, rule string) bool { return rule == covering }
	}
	return func(key, rule string) bool {
		name, _ := keyname.Parse(key) // the client has escaped it
		return rule == "" && s.Has(name)
	}
}

// add adds a report's share of a subject.
func (t *Traffic) add(s Subject, report clients.Report) {
	concerns := s.inReport(report)
	for _, seen := range report.Traffic {
		if concerns(seen.Key, seen.Rule) {
			t.Old.Add(seen.Old)
			t.New.Add(seen.New)
		}
	}
}

// excuse takes the errors of the keys that a pattern has left out from its traffic, so that they do not roll the others back.
func (j *job) excuse(t *Traffic, report clients.Report) {
	for _, seen := range report.Traffic {
		name, _ := keyname.Parse(seen.Key)
		if k := j.byName[name]; k != nil && seen.Rule == "" && (k.fault != nil || k.passFault != nil) {
			t.Old.Errors, t.New.Errors = max(0, t.Old.Errors-seen.Old.Errors), max(0, t.New.Errors-seen.New.Errors)
		}
	}
}

// freshReports remembers the last report of each client that it has read.
type freshReports struct{ sequences map[string]int64 }

// read returns the reports that it has not returned before.
func (f *freshReports) read(ctx context.Context, conn upstream.Conn) (fresh []clients.Report, err error) {
	reports, err := clients.List(ctx, conn)
	if err != nil {
		return nil, err
	}
	sequences := map[string]int64{}
	for _, report := range reports {
		sequences[report.ID] = report.Sequence
		if report.Sequence != f.sequences[report.ID] {
			fresh = append(fresh, report)
		}
	}
	f.sequences = sequences
	return fresh, nil
}

// watch judges a job's stages by the clients' reports.
type watch struct {
	job       *job
	tolerance Tolerance
	sampled   time.Time
	reports   freshReports
	baseline  time.Duration // the old side's latency when it last had traffic
	before    timings       // nil until it has been read
	strikes   int
}

func newWatch(j *job, t Tolerance) *watch {
	return &watch{job: j, tolerance: Tolerance{cmp.Or(t.Errors, 0.01), cmp.Or(t.Slowdown, 3), cmp.Or(t.Lag, bucket.MaxLag)}}
}

// due reports whether the clients have new reports by now.
func (w *watch) due() bool { return time.Since(w.sampled) >= clients.Interval+clients.Interval/10 }

// sample reads the reports if new ones are due, and returns the trouble if it has lasted.
func (w *watch) sample(ctx context.Context) string {
	if !w.due() {
		return ""
	}
	w.sampled = time.Now()
	reports, err := w.reports.read(ctx, w.job.conn)
	if err != nil {
		return "" // the sweep reports a server that fails
	}
	var traffic Traffic
	for _, report := range reports {
		traffic.add(w.job.subject, report)
		w.job.excuse(&traffic, report)
	}
	if traffic.Old.Calls >= fewCalls {
		w.baseline = traffic.Old.Latency()
	}
	if w.before == nil {
		w.before = w.job.timingsBefore(ctx)
	}
	trouble := cmp.Or(w.tolerance.judge(traffic, w.baseline, w.job.longestJournal()), w.tolerance.judgeTimings(timingsOf(w.job.subject, reports), w.before))
	w.strikes++
	if trouble == "" {
		w.strikes = 0
	}
	if w.strikes < strikes {
		return ""
	}
	return trouble
}

func (t Tolerance) judge(traffic Traffic, baseline time.Duration, lag int64) string {
	share := func(l clients.Load) float64 { return float64(l.Errors) / float64(max(1, l.Calls+l.Errors)) }
	switch now := traffic.New; {
	case share(now) > t.Errors+share(traffic.Old):
		return fmt.Sprintf("%.1f %% of the calls to the new side fail", 100*share(now))
	case baseline > 0 && now.Calls >= fewCalls && float64(now.Latency()-latencySlack) > t.Slowdown*float64(baseline):
		return fmt.Sprintf("calls to the new side take %s, against %s on the old one", now.Latency(), baseline)
	case lag > t.Lag:
		return fmt.Sprintf("a journal lists %s elements, limit %s", config.Count(lag), config.Count(t.Lag))
	}
	return ""
}

// longestJournal returns the most elements that one lane's journal listed at the last sweep, or at the drainer's last visit.
func (j *job) longestJournal() int64 {
	longest := j.sweptLag
	for name, lag := range j.drainer.lags() {
		if k := j.byName[name]; k != nil && k.active() {
			longest = max(longest, lag)
		}
	}
	return longest
}
