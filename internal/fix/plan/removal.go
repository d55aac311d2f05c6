package plan

import (
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// A removal is offered only on evidence that the data is stale, always with what it would lose, and as a preview.

const (
	day = 24 * time.Hour
	// coldAge is how long a key must have been unused, or how old an element that nobody reads must be.
	coldAge = config.Duration(30 * day)
	// most is the share of a key that a removal must take, or it would leave the key about as big as before.
	most = 0.5
)

// trimOrExpire is for data that nobody needs any more.
func trimOrExpire(f *facts, p *Plan) {
	idle := time.Duration(f.IdleSeconds) * time.Second
	if f.IdleSeconds == find.Unknown || f.usage.seen() {
		idle = 0
	}
	switch m := f.match; {
	case !f.big():
		p.pass("it is under the lines")
	case f.ofFramework() && m.Keytamer == nil:
		p.pass("no removal from outside %s is known to be safe", m.Framework)
	case f.ofFramework():
		p.decide(Trim, "what is stale in it can go while %s runs", m.Framework)
		p.Actions, p.Confidence = f.frameworkActions(), confidenceIn(m)
	case f.beyondRetention() >= most:
		trimByRule(f, p)
	case f.Type == "stream" && m != nil && m.Keytamer != nil:
		trimStream(f, p)
	case f.lifetime() > 0 && f.ExpireAtMs == find.NoExpiry && idle > f.lifetime():
		expireByRule(f, p, idle)
	case idle >= time.Duration(coldAge):
		deleteUnused(f, p, idle)
	case f.Type == "hash" && f.times.shareBefore(time.Now().Add(-day)) >= most:
		trimExpired(f, p)
	case f.Type == "stream":
		p.pass("no group says which entries have been read")
	case f.Type == "set":
		p.pass("nothing shows that its data is stale; if its members name keys that expire, try keytamer trim with --dangling")
	default:
		p.pass("nothing shows that its data is stale")
	}
}

// trimStream is for a stream whose groups are done with most of it.
func trimStream(f *facts, p *Plan) {
	p.decide(Trim, "every group has read and acknowledged most of it, and XACK deletes nothing")
	p.Actions = f.frameworkActions()
	p.Confidence = Confidence{Level: Medium, Why: "the server says how far each group has got, but not whether anybody reads it without one"}
}

// lifetime returns the TTL that the key's rule wants it to have, or zero.
func (f *facts) lifetime() time.Duration {
	if f.rule == nil || f.rule.Guard == nil {
		return 0
	}
	return time.Duration(f.rule.Guard.TTL)
}

var byIdleTime = Confidence{Level: Medium, Why: "it goes by the primary's idle time, which reads on a replica do not reset"}

func expireByRule(f *facts, p *Plan, idle time.Duration) {
	ttl := config.Duration(f.lifetime())
	p.decide(Expire, "its rule gives keys %s to live, yet it has no TTL and has not been used for %s", ttl, roughly(idle))
	p.Confidence, p.Actions = byIdleTime, []Action{{
		Text:    "Preview a TTL for the rule's keys that have none.",
		Command: fmt.Sprintf("%s --ttl %s", framework.ExpireCommand(f.opts.Server, f.rule.Match), ttl),
		Loses:   fmt.Sprintf("this key and every other of %s that has no TTL, %s from now", keyname.InRule(f.rule.Match), ttl),
	}}
}

func deleteUnused(f *facts, p *Plan, idle time.Duration) {
	flags := []string{"--backup sqlite://backup.db"}
	if !f.Touched { // or else measuring it has made it look used
		flags = append(flags, "--if-idle "+coldAge.String())
	}
	p.decide(Delete, "nobody has used it for %s", roughly(idle))
	p.Confidence, p.Actions = byIdleTime, []Action{{
		Text:    "Preview its removal.",
		Command: f.command("delete", flags...),
		Loses:   fmt.Sprintf("the whole key, %s, until keytamer archive restore brings it back from the backup", config.Size(f.MemoryBytes)),
	}}
}

func roughly(d time.Duration) config.Duration {
	if d > 2*day {
		return config.Duration(d.Truncate(day))
	}
	return config.Duration(d)
}

// trimExpired is for a hash whose values say when they expire.
func trimExpired(f *facts, p *Plan) {
	share := f.times.shareBefore(time.Now().Add(-day))
	p.decide(Trim, "about %.0f %% of its values expired over a day ago, by %s", 100*share, f.times.source)
	p.Confidence = Confidence{Level: Medium, Why: "it goes by the name of a field in a sample of the values"}
	p.Actions = []Action{{
		Text:    "Preview the removal of the fields that have expired.",
		Command: f.command("trim", "--older-than 1d", "--time "+f.times.source),
		Loses:   fmt.Sprintf("about %s fields, which the application may still keep as a record", config.Count(share*float64(f.Elements))),
	}}
}

// archiveCold is for a key that is mostly old, and of which clients read only what is new. Age alone is
// no evidence: a queue whose consumers have stopped is old too, and so is a table of customers.
func archiveCold(f *facts, p *Plan) {
	share := f.times.shareBefore(time.Now().Add(-time.Duration(coldAge)))
	atNewEnd, atOldEnd := f.usage.sample.with[readsHigh], f.usage.sample.with[readsLow]
	if f.times.newestFirst {
		atNewEnd, atOldEnd = atOldEnd, atNewEnd
	}
	switch {
	case !f.big():
		p.pass("it is under the lines")
	case f.ofFramework():
		p.pass("%s would not find what is archived", f.match.Framework)
	case f.Type == "hash" || !f.times.known() || f.scoresAreSums():
		p.pass("nothing shows that some of it is cold")
	case share < most:
		p.pass("most of it is younger than %s", coldAge)
	case float64(f.Elements-nearEnd) < most*float64(f.Elements):
		p.pass("most of it is in its newest %s elements, which would stay", config.Count(nearEnd))
	case atOldEnd != nil || f.usage.sample.with[readsAnywhere] != nil:
		p.pass("most of it is older than %s, but clients read more than its newest elements", coldAge)
	case atNewEnd == nil:
		p.pass("most of it is older than %s, but no reads were seen that show which part is needed", coldAge)
	default:
		p.decide(Archive, "about %.0f %% of it is older than %s, and clients read only its newest elements (%s)", 100*share, coldAge, atNewEnd)
		p.Confidence = Confidence{Level: Medium, Why: "a sample of the traffic misses a job that reads the old elements now and then"}
		p.Actions = f.archiveActions(share)
	}
}

func (f *facts) archiveActions(share float64) []Action {
	var order []string // where the times stand, and which end is the old one
	switch {
	case f.Type == "list" && f.times.newestFirst:
		order = []string{"--time " + f.times.source, "--oldest tail"}
	case f.Type == "list":
		order = []string{"--time " + f.times.source, "--oldest head"}
	}
	old := min(int64(share*float64(f.Elements)), f.Elements-nearEnd)
	actions := []Action{{
		Text:    "Preview the move of its old elements to a store.",
		Command: f.command("archive run", append(order, fmt.Sprintf("--older-than %s --keep-last %d --store sqlite://archive.db", coldAge, nearEnd))...),
		Loses:   fmt.Sprintf("about %s elements from what the application sees, until keytamer archive restore brings them back", config.Count(old)),
	}}
	if f.Type == "stream" {
		return actions
	}
	return append(actions, Action{
		Text:    "So that it does not grow again, a Go application can keep it by day with the window package. Once all its clients do, preview the move into windows.",
		Command: f.command("window deal", append(order, "--period day --zone UTC --keep 30")...),
		Loses:   "each day's elements 30 days later, for good",
	})
}
