package router

import (
	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

// Trial says what a door would refuse under a rule, by the door's own code. It does no I/O.
type Trial struct{ router *Router }

// NewTrial returns the Trial of a rule in force.
func NewTrial(rule config.Rule) Trial {
	t := New(&form.Host{})
	t.rules.Store(&[]config.Rule{rule})
	return Trial{t}
}

// Transaction returns why the calls between a MULTI and its EXEC would be refused, with the way out, or "".
func (t Trial) Transaction(calls [][]string) string {
	cmds := make([]*form.Command, len(calls))
	for i, args := range calls {
		cmds[i] = &form.Command{Args: args, Keys: command.KeysOf(args)}
	}
	requests := t.router.classifyAll(cmds)
	for _, r := range requests {
		r.Enforced = false // a form then also names what it serves only while the key is small
	}
	_, why := t.router.newTransaction(requests).objection()
	return why
}
