package router

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// Refuse implements form.Router.
func (t *Router) Refuse(r *form.Request, why string) resp.ReplyError {
	t.Count(Objection{Rule: r.Rule.Match, Command: r.Name, Why: why}, r.Key, true)
	state := fmt.Sprintf("the rule %s allows to be %s", keyname.InRule(r.Rule.Match), r.Form)
	if first := t.Matching(r.Key).First; first != nil && !r.Form.Takes(first) {
		state = "is a " + r.Rule.Type + " that is stored in parts"
	}
	return resp.ReplyError(fmt.Sprintf("%s %s on %s, which %s: %s", form.ErrRefused, keyname.Brief(strings.ToUpper(r.Name)), keyname.Brief(r.Key), state, why))
}

// Observe implements form.Router.
func (t *Router) Observe(r *form.Request, why string) {
	t.Count(Objection{Rule: r.Rule.Match, Command: r.Name, Why: why, Served: true}, r.Key, false)
}

// countPassed counts a command, or a transaction of several, that is passed on in spite of an objection.
// It counts once under each rule that has one of its keys, since any of them would refuse it under enforce.
func (t *Router) countPassed(offender *form.Request, why string, requests ...*request) {
	t.Count(Objection{Rule: offender.Rule.Match, Command: offender.Name, Why: why}, offender.Key, false)
	counted := []string{offender.Rule.Match}
	for _, r := range requests {
		for _, at := range r.Keys {
			rule := t.Matching(r.Args[at]).First
			if rule != nil && rule.Split != nil && !slices.Contains(counted, rule.Match) {
				counted = append(counted, rule.Match)
				t.Count(Objection{Rule: rule.Match, Command: r.Name, Why: why}, r.Args[at], false)
			}
		}
	}
}

// maxObjections bounds the kinds that are told apart, since a proxy's client can make up commands.
const maxObjections = 128

// Objection is one kind of command that cannot be right on a key in parts.
type Objection struct {
	Rule, Command, Why string
	// Undeclared says that the command uses the key without declaring it.
	Undeclared bool
	// Served says that the command is right all the same, and only keeps its key out of the form.
	Served bool
}

// tally counts the commands of one Objection.
type tally struct {
	refused, passed, lastAt atomic.Int64
	example                 atomic.Value // a key's name
}

// refusals counts objections for the client's report. Making the report takes no lock that a command needs.
type refusals struct {
	tallies sync.Map // a *tally for each Objection
	kinds   atomic.Int64
}

// Count counts a command on a key that was refused, or passed on in spite of an objection.
func (f *refusals) Count(o Objection, key string, refused bool) {
	o.Command = o.Command[:min(len(o.Command), 64)]
	found, known := f.tallies.Load(o)
	if !known {
		o.Command = strings.Clone(o.Command) // a door may reuse its memory
		if f.kinds.Load() >= maxObjections {
			o = Objection{Rule: o.Rule, Command: "others", Why: form.NotSupported}
		}
		first := new(tally)
		first.example.Store(strings.Clone(keyname.Brief(key)))
		if found, known = f.tallies.LoadOrStore(o, first); !known {
			f.kinds.Add(1)
		}
	}
	t := found.(*tally)
	// The latest key shows whether a narrower rule has exempted them since.
	if example := keyname.Brief(key); example != t.example.Load().(string) {
		t.example.Store(strings.Clone(example))
	}
	t.lastAt.Store(time.Now().Unix())
	if refused {
		t.refused.Add(1)
	} else {
		t.passed.Add(1)
	}
}

// Refusals returns the counts so far, the most frequent first.
func (t *Router) Refusals() (all []clients.Refusal) {
	for kind, counts := range t.tallies.Range {
		o, n := kind.(Objection), counts.(*tally)
		accepted := slices.ContainsFunc(t.Rules(), func(rule config.Rule) bool { return rule.Match == o.Rule && rule.AcceptsRefusal(o.Command) })
		all = append(all, clients.Refusal{Rule: keyname.EscapeGlob(o.Rule), Command: keyname.Brief(strings.ToUpper(o.Command)), Reason: o.Why,
			Undeclared: o.Undeclared, Served: o.Served, Accepted: accepted,
			Example: n.example.Load().(string), Refused: n.refused.Load(), Passed: n.passed.Load(), LastAt: time.Unix(n.lastAt.Load(), 0)})
	}
	slices.SortFunc(all, func(a, b clients.Refusal) int {
		return cmp.Or(cmp.Compare(b.Refused+b.Passed, a.Refused+a.Passed), cmp.Compare(a.Command, b.Command))
	})
	return all
}
