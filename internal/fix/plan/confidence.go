package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Level is how sure a plan is.
type Level string

// The levels.
const (
	Low    Level = "low"
	Medium Level = "medium"
	High   Level = "high"
)

func (l Level) below(other Level) bool {
	order := []Level{Low, Medium, High}
	return slices.Index(order, l) < slices.Index(order, other)
}

// Confidence says how far a plan can be trusted.
type Confidence struct {
	Level Level  `json:"level"`
	Why   string `json:"why"` // a clause
	// Observe has sentences on what to look at before acting. It is empty if enough traffic was seen.
	Observe []string `json:"observe,omitempty"`
}

func confidenceIn(m *framework.Match) Confidence {
	switch {
	case m.Framework == "":
		return Confidence{Level: High, Why: "the server says how far each group has got"}
	case m.Certainty == framework.Sure:
		return Confidence{Level: High, Why: "its elements or the keys beside it show whose it is"}
	case m.Certainty == framework.Likely:
		return Confidence{Level: Medium, Why: "hardly any other key has such a name or shape"}
	}
	return Confidence{Level: Low, Why: "other applications have such keys too"}
}

// weigh says how sure a plan is, unless its rung has a ground of its own, and what to observe first.
func (f *facts) weigh(p *Plan) {
	c, u := &p.Confidence, f.usage
	unread := f.Type == "list" && p.Verb != "" && !u.seenRead()
	switch {
	case c.Level != "":
	case !u.seen():
		c.Level, c.Why = Low, "no traffic was seen, so it goes by the key's type and size alone"
	case unread:
		c.Level, c.Why = Low, "nothing was seen to read it, so it may be a queue whose consumers have stopped"
	case u.observed >= day:
		c.Level, c.Why = High, "its hooks and proxies have observed it for over a day"
	case u.observed > 0:
		c.Level, c.Why = Medium, fmt.Sprintf("its hooks and proxies have observed it for only %s, which misses a nightly job", roughly(max(u.observed.Round(time.Second), time.Second)))
	default:
		c.Level, c.Why = Medium, fmt.Sprintf("it goes by %s %s, which misses a nightly job", u.sample.with[uses], f.inSample())
	}
	nothingToDo := p.Remedy == None && (!f.big() || f.inParts() || f.ofFramework())
	if (!u.seen() || unread) && !nothingToDo {
		c.Observe = f.toObserve(p)
	}
	if unread && p.Remedy == Segment {
		c.Observe = slices.Insert(c.Observe, 0, "Ask whether it is a queue. If so, it is a backlog: start its consumers, and do not split it.")
	}
	p.Ready = len(c.Observe) == 0 && len(u.objections(f.Type)) == 0
}

func (f *facts) toObserve(p *Plan) []string {
	first := "Watch its traffic for longer, as with --sample 30s, while the application is at work."
	switch p.Remedy {
	case AddConsumers:
		return []string{first, "See whether its length rises or falls, and whether its consumers are connected."}
	case Setting, Trim, Expire, Delete:
		if slices.ContainsFunc(p.Actions, func(a Action) bool { return a.Loses != "" }) {
			return []string{first, "Ask its owner whether a rare job, or a reader on a replica, needs what would be lost."}
		}
	case Split, Chunk, Segment, Compress:
		if len(f.scopes) == 0 {
			return []string{first, "Send its clients through the hook or the proxy for a day, with a rule like " + f.observingRule() +
				". That refuses nothing, and keytamer split status then lists what a split would."}
		}
	}
	return []string{first}
}

func (f *facts) observingRule() string {
	setting := "split"
	if f.Type == "string" {
		setting = "chunk"
	}
	return fmt.Sprintf("{match: %s, type: %s, %s: {mode: observe}}", keyname.InRule(keyname.Literal(f.key)), f.Type, setting)
}
