package plan

import (
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/find/report"
)

// leaveAlone is for a key that is neither big nor hot, or whose size costs its commands nothing.
func leaveAlone(f *facts, p *Plan) {
	sample := f.usage.sample
	switch {
	case f.heat().hot && !f.big():
		p.pass("it is hot, with %s", f.heat())
	case !f.big():
		underTheLines(f, p)
		if f.heat().calls >= 1 {
			p.advise("With %s it is not hot either; the line is %s calls a second.", f.heat(), config.Count(f.hot.Rate()))
		}
	case f.Type == "string" && sample.with[fewBits] != nil && sample.with[fewBits].total() == sample.with[uses].total() && !f.heat().hot:
		p.decide(None, "its clients use a few bytes of it at a time, which costs the same at any size: %s %s", sample.with[fewBits], f.inSample())
		p.advise("Chunks would refuse those commands. Keep GET, BITCOUNT and BITOP off it; if its memory hurts one node, spread it over several keys in the application.")
	case f.ofFramework() && f.match.Leave && f.match.NoSplit != "" && !f.heat().hot:
		p.decide(None, "all of it is in use, and neither a removal nor a split is safe")
		p.Actions, p.Confidence = f.frameworkActions(), confidenceIn(f.match)
	default:
		p.pass("it is over %s", report.JoinCrossings(f.crossings(), " and "))
	}
}

// ownCure is for what the application's own means cure: a backlog, or a key of a framework that is known.
func ownCure(f *facts, p *Plan) {
	switch {
	case f.backlog != nil:
		verb := "looks like"
		if f.backlog.confidence.Level == High {
			verb = "is"
		}
		p.decide(AddConsumers, "it %s a backlog: %s", verb, f.backlog.sign)
		p.Actions, p.Confidence = []Action{{Text: f.backlog.cure}}, f.backlog.confidence
	case f.ofFramework() && f.match.Leave:
		p.pass("no setting of %s would shrink it", f.match.Framework)
	case f.ofFramework() && f.match.Keytamer != nil:
		p.pass("the lasting cure is the last step above, but a trim helps at once")
	case f.ofFramework():
		p.decide(Setting, "%s has a cure of its own", f.match.Framework)
		p.Actions, p.Confidence = f.frameworkActions(), confidenceIn(f.match)
	default:
		p.pass("it is no backlog as far as can be seen, and no known framework's")
	}
}

// ofFramework reports whether the table knows whose key it is. It also knows streams, which may be anybody's.
func (f *facts) ofFramework() bool { return f.match != nil && f.match.Framework != "" }

// frameworkActions returns what helps now, and then what lasts.
func (f *facts) frameworkActions() (actions []Action) {
	for _, step := range []*Action{f.match.Own, f.match.Keytamer, {Text: f.match.Cure}} {
		if step != nil {
			actions = append(actions, *step)
		}
	}
	return actions
}

// backlog says why a key is taken for work that waits, and what to do about it.
type backlog struct {
	sign       string // a clause
	cure       string
	confidence Confidence
}

const (
	addConsumers = "Check that its consumers run, and add more, or slow the producers down. Do not trim it: each element is work that has not been done."
	// dueShare is the share of scores in the future from which a sorted set is taken for a schedule.
	dueShare = 0.1
)

// scoresAreSums reports whether clients add to a sorted set's scores. Points or money can reach the range of Unix times.
func (f *facts) scoresAreSums() bool { return f.usage.sample.with[addsToScore] != nil }

// findBacklog returns nil unless there is a sign that the key holds work that waits. It errs towards a
// backlog, since that advice destroys nothing. The table comes first: a framework may pop what is stale, or score by expiry.
func (f *facts) findBacklog() *backlog {
	if m := f.match; m != nil && m.Kind == framework.Backlog {
		return &backlog{m.What, m.Cure, confidenceIn(m)}
	}
	if f.ofFramework() || !f.big() {
		return nil
	}
	seen := Confidence{Level: High, Why: "its consumers were seen at work"}
	if f.opts.Object {
		seen = Confidence{Level: Medium, Why: "consumers were seen at work on some keys of the pattern"}
	}
	for _, source := range []*evidence{&f.usage.sample, &f.usage.refusals, &f.usage.slow} {
		if popped := source.with[pops].ofType(f.Type); len(popped) > 0 {
			return &backlog{fmt.Sprintf("clients take elements from it (%s)", popped), addConsumers, seen}
		}
	}
	if with := f.usage.sample.with; f.Type == "zset" && f.times.known() && with[readsLow] != nil && with[removes] != nil {
		return &backlog{fmt.Sprintf("its scores are times, and clients read the earliest and remove them (%s, %s)", with[readsLow], with[removes]), addConsumers, seen}
	}
	if due := 1 - f.times.shareBefore(time.Now().Add(time.Minute)); f.Type == "zset" && f.times.known() && due >= dueShare && !f.scoresAreSums() {
		return &backlog{
			fmt.Sprintf("about %.0f %% of its scores are times in the future, as of jobs that are not due yet", 100*due),
			"Leave what is not due yet. If some is overdue, check that its consumers run, and add more. Do not trim it: the lowest scores are the next to be due, not the coldest. " +
				"Only if its owner says that the scores are when members expire, keytamer trim with --older-than removes those that have.",
			Confidence{Level: Medium, Why: "it goes by a sample of the scores, which could also be when entries expire"},
		}
	}
	return nil
}
