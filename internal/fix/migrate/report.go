package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

const alarmEvery = 2 * time.Second

// report shows the progress, and about once a second leaves it in Redis for status.
func (j *job) report(ctx context.Context) {
	began := time.Now()
	if began.Before(j.reportAt) {
		return
	}
	state := progress.State{Label: j.label}
	k := j.nextPass()
	switch pending := j.count(j.needsPass); {
	case j.finding():
		state = j.finder.progress(len(j.keys))
	case j.subject.Pattern && pending > 0:
		state.Label, state.Done, state.Total = j.label+", by key", int64(len(j.keys)-pending), int64(len(j.keys))
	case k != nil && k.pass != nil:
		state = k.pass.progress()
	default:
		for _, k := range j.active() {
			state.Done += k.lag
		}
		state.Label += "; journal lag"
		if time.Until(j.holdUntil) > 0 {
			state.Note = fmt.Sprintf("(%s of the hold left)", time.Until(j.holdUntil).Round(time.Second))
		}
	}
	state.Note = cmp.Or(j.reason, state.Note)
	if len(j.keys) > sweepKeys { // going over them all must take only a small share of the time
		j.reportAt = time.Now().Add(min(50*time.Since(began), time.Second))
	}
	j.opts.Observer.Update(state)
	if j.copies && time.Since(j.beaten) > time.Second {
		j.beaten = time.Now()
		j.beat(ctx, state)
	}
}

// raiseAlarms says once what has begun to need the operator.
func (j *job) raiseAlarms(ctx context.Context) {
	if !j.copies || time.Since(j.alarmed) < alarmEvery {
		return
	}
	j.alarmed = time.Now()
	all, err := j.primaries(ctx)
	if err != nil {
		return // the sweep reports a server that fails
	}
	var alarms []string
	for _, k := range j.active() {
		if d := all.doubt(k.seen(), k.controls); d.why != "" && !d.mendable && k.seen().Keep == "" && len(alarms) < 3 {
			alarms = append(alarms, j.needsVerify(k.subject(), d, j.subject))
		}
	}
	if err := all.knownToEvict(); err != nil {
		alarms = append(alarms, err.Error())
	}
	for _, alarm := range alarms {
		if !slices.Contains(j.alarms, alarm) {
			j.opts.Observer.Printf("ALARM: %s", alarm)
		}
	}
	j.alarms = alarms
}
