package engine

import (
	"errors"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// maxPlainKeys is the most keys that one script is given for DEL or EXISTS. Lua fails near 8,000.
const maxPlainKeys = 500

// request is a Command with what the engine makes of it.
type request struct {
	*Command
	name string       // in lower case
	spec *spec        // nil if the command is not supported
	rule *config.Rule // of key; nil if no key matches
	key  string       // the first key that matches
	form form         // of rule

	handled   bool   // a key goes through the engine, if only for a stage
	madeUp    bool   // a key's rule is made up; see ruleUnder
	care      care   // what keeps it from a key in parts that is not known
	enforced  bool   // a key's rule is Enforce
	objection string // why it cannot be right on a split key, and the way out
	inPieces  bool   // it has too many keys, or keys in too many slots, for one script

	parted  bool            // a key is known to be stored in parts
	route   *route          // if they are buckets
	list    *segment.Anchor // if they are segments
	steps   []bucket.Step
	replies []resp.Value // one for each step
	waiting int          // how many steps have no reply yet
}

func (e *Engine) classifyAll(cmds []*Command) []*request {
	requests := make([]*request, len(cmds))
	for i, cmd := range cmds {
		requests[i] = e.classify(cmd)
	}
	return requests
}

func (e *Engine) classify(cmd *Command) *request {
	r := &request{Command: cmd}
	cmd.Reply, cmd.Passed, cmd.Err = resp.Value{}, false, nil
	e.chooseRule(r)
	if r.handled {
		r.care = e.careFor(r)
	}
	return r
}

// reclassify is for a request that has not run, after more is known of its keys.
func (e *Engine) reclassify(r *request) { *r = *e.classify(r.Command) }

// formHasChanged classifies requests that have not run again, and reports whether that gives any another form, or none.
func (e *Engine) formHasChanged(requests []*request) (changed bool) {
	for _, r := range requests {
		was := *r
		e.reclassify(r)
		changed = changed || r.form != was.form || (r.rule == nil) != (was.rule == nil)
	}
	return changed
}

func (e *Engine) chooseRule(r *request) {
	cmd, mixed := r.Command, false
	for _, i := range cmd.Keys {
		c := e.coverOf(cmd.Args[i])
		rule, madeUp := e.ruleUnder(c, cmd.Args[i])
		r.handled, r.madeUp = r.handled || c.handled(), r.madeUp || madeUp
		mixed = mixed || rule != nil && r.rule != nil && formOf(rule) != formOf(r.rule)
		if rule != nil && (r.rule == nil || !r.enforced && rule.Split.Mode == config.Enforce) {
			r.rule, r.key, r.enforced = rule, cmd.Args[i], rule.Split.Mode == config.Enforce
		}
	}
	if r.handled {
		r.name = strings.ToLower(cmd.Args[0])
	}
	if r.rule == nil {
		return
	}
	if !mixed {
		r.form = formOf(r.rule)
	}
	switch r.spec, r.objection = r.form.spec(r.name); {
	case cmd.Opaque:
		r.objection = handMadeMulti
	case mixed && (r.spec == nil || r.spec.keyType != ""):
		r.objection = mixedForms
	case r.spec == nil:
	case r.spec.object != nil:
		r.objection = r.spec.object(cmd.Args)
	case r.spec.keyType == "" && len(cmd.Keys) > 1:
		r.inPieces = mixed || len(cmd.Keys) > maxPlainKeys
		for _, i := range cmd.Keys {
			r.inPieces = r.inPieces || e.opts.Cluster && keyname.Slot(cmd.Args[i]) != keyname.Slot(r.key)
		}
	}
}

// finish sets the outcome. An error reply stays a reply.
func (r *request) finish(reply resp.Value, err error) {
	if replyErr, ok := errors.AsType[resp.ReplyError](err); ok {
		reply, err = resp.NewError(string(replyErr)), nil
	}
	r.Reply, r.Err, r.Passed = reply, err, false
}

func fail(requests []*request, err error) {
	for _, r := range requests {
		r.finish(resp.Value{}, err)
	}
}

func (r *request) arityError() resp.Value {
	return resp.NewError("ERR wrong number of arguments for '" + r.name + "' command")
}
