package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// commandSlack is what a key that is being moved may cost for each command of a pipeline, beyond what it did before.
	// Its scripts and its journal take several times as long as a plain command, which shows in a long pipeline.
	commandSlack = 50 * time.Microsecond
	// fewTimings is how many calls of a command must have been timed before the start, for it to be judged.
	fewTimings = 3
)

// timings are how long the applications have waited for a subject, by command. A job's settings keep those from before its start.
type timings map[string]clients.Timing

// timingsOf adds up the reports' shares of a subject.
func timingsOf(s Subject, reports []clients.Report) timings {
	all := timings{}
	for _, report := range reports {
		concerns := s.inReport(report)
		for _, seen := range report.Timings {
			if concerns(seen.Key, seen.Rule) {
				sum := all[seen.Command]
				sum.Add(seen)
				all[seen.Command] = sum
			}
		}
	}
	return all
}

func (t timings) total() (sum clients.Timing) {
	for _, timing := range t {
		sum.Add(timing)
	}
	return sum
}

// currentTimings returns the subject's timings in the clients' last reports. If those cannot be read, the checks of a start say so.
func (j *job) currentTimings(ctx context.Context) timings {
	reports, _ := clients.List(ctx, j.conn)
	return timingsOf(j.subject, reports)
}

// storeTimings keeps the timings from before the start, for a run that takes over later.
func (j *job) storeTimings(ctx context.Context, before timings) error {
	if len(before) == 0 {
		return nil
	}
	text, _ := json.Marshal(before) // it has only numbers and strings
	return j.setControl(ctx, j.subject, "before", string(text))
}

// timingsBefore returns what storeTimings has kept, or nil if there is nothing or it cannot be read now.
func (j *job) timingsBefore(ctx context.Context) (before timings) {
	reply, err := upstream.Ask(ctx, j.conn, upstream.Keyed("hmget", j.subject.jobKey(""), "before"))
	if err != nil || json.Unmarshal([]byte(reply.Elems[0].Str), &before) != nil {
		return nil
	}
	return before
}

// judgeTimings returns the trouble that the applications have with a subject now, and did not have before its start.
// It holds each command against itself, so a change in their mix is no slowdown, and allows for what a split does to it by nature.
func (t Tolerance) judgeTimings(now, before timings) string {
	limited := func(sum clients.Timing) float64 { return float64(sum.Limited) / float64(max(1, sum.Calls)) }
	if share := limited(now.total()); share > t.Errors+limited(before.total()) {
		return fmt.Sprintf("%.1f %% of the calls fail with KTLIMIT", 100*share)
	}
	var judged clients.Timing
	var earlier, expected time.Duration
	for name, timing := range now {
		if was := before[name]; was.Calls >= fewTimings {
			judged.Add(timing)
			took := was.Took() * time.Duration(timing.Calls) / time.Duration(was.Calls)
			earlier, expected = earlier+took, expected+took*time.Duration(plan.NaturalSlowdown(name))
		}
	}
	calls := time.Duration(judged.Calls)
	slack := latencySlack*calls + commandSlack*time.Duration(judged.Commands)
	if judged.Calls < fewCalls || float64(judged.Took()-slack) <= t.Slowdown*float64(expected) {
		return ""
	}
	mean := func(total time.Duration) time.Duration { return (total / calls).Round(time.Microsecond) }
	return fmt.Sprintf("calls take %s, against %s before the move began", mean(judged.Took()), mean(earlier))
}
