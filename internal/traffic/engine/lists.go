package engine

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

var listSpecs map[string]*spec

func init() { // the table refers to functions that refer to the table
	// typed is for a command whose first few arguments after the key are indexes.
	typed := func(arity int, write bool, indexes int) *spec {
		return &spec{keyType: "list", arity: arity, write: write, listStep: func(r *request) (segment.Step, error) {
			step := segment.Step{Verb: strings.ToUpper(r.name), Indexes: make([]int64, indexes), Args: r.Args[2+indexes:]}
			for i := range indexes {
				var err error
				if step.Indexes[i], err = parseInt(r.Args[2+i]); err != nil {
					return step, err
				}
			}
			return step, nil
		}}
	}
	verb := func(verb string) func(*request) (segment.Step, error) {
		return func(*request) (segment.Step, error) { return segment.Step{Verb: verb}, nil }
	}
	expiry := func(r *request) (segment.Step, error) {
		e, err := parseExpiry(r)
		return segment.ExpireStep(e), err
	}
	push, pop := typed(-3, true, 0), &spec{keyType: "list", arity: -2, write: true, listStep: popStep}
	listSpecs = map[string]*spec{
		"lpush": push, "rpush": push, "lpushx": push, "rpushx": push, "lpop": pop, "rpop": pop,
		"llen": typed(2, false, 0), "lindex": typed(3, false, 1), "lset": typed(4, true, 1),
		"lrange": typed(4, false, 2), "ltrim": typed(4, true, 2),
		"persist": {arity: 2, write: true, listStep: expiry},
	}
	for names, spec := range map[string]*spec{
		"del unlink":                           {arity: -2, write: true, listStep: verb("DEL"), many: (*session).eachKey},
		"exists touch":                         {arity: -2, listStep: verb("LLEN"), many: (*session).eachKey},
		"expire pexpire expireat pexpireat":    {arity: -3, write: true, listStep: expiry},
		"type ttl pttl expiretime pexpiretime": {arity: 2, listStep: verb("DEADLINE")},
	} {
		for name := range strings.FieldsSeq(names) {
			listSpecs[name] = spec
		}
	}
}

const (
	txListTooLong = "a transaction on a segmented list can hold at most 128 commands; send smaller ones"
	errListLimit  = ErrLimit + " one pop, or an LRANGE in a transaction, can take at most 10,000 elements of a segmented list; take fewer at a time"
)

var listObjections = tableOf(map[string]string{
	"the server can wait only on an ordinary list; call LPOP or RPOP, and pause when the list is empty": `blpop brpop blmpop blmove brpoplpush`,
	"it is not atomic between a segmented list and another key; pop, then push, or use a stream":        `lmove rpoplpush lmpop`,
	"it would shift or search every segment; use LRANGE and LSET, or a sorted set":                      `linsert lrem lpos sort sort_ro`,
	"writes go to segments, so a watcher cannot rely on seeing them; use a transaction without WATCH":   `watch`,
})

func listObjection(name string) string { return cmp.Or(listObjections[name], objectionTo(name)) }

func popStep(r *request) (segment.Step, error) {
	step := segment.Step{Verb: strings.ToUpper(r.name), Indexes: []int64{1}}
	if len(r.Args) > 3 {
		return step, r.arityError().Err()
	}
	if len(r.Args) == 3 {
		n, err := parseInt(r.Args[2])
		if err != nil || n < 0 {
			return step, resp.ReplyError("ERR value is out of range, must be positive")
		}
		step.Indexes[0] = n
	}
	if step.Verb == "RPOP" { // as an index, the count tells which segments it needs
		step.Indexes[0] = -step.Indexes[0]
	}
	return step, nil
}

func (s *session) lists() segment.Store { return segment.Store{Conn: s.store.Conn} }

// listWork is the requests of a pipeline on one segmented list.
type listWork struct {
	segment.Batch
	requests []*request // those that have not run, in order
	steps    []segment.Step
}

// add takes a request, or answers it if its arguments are wrong.
func (w *listWork) add(r *request) {
	if !r.spec.fits(r.Args) {
		r.finish(r.arityError(), nil)
	} else if step, err := r.spec.listStep(r); err != nil {
		r.finish(resp.Value{}, err)
	} else {
		w.requests, w.steps = append(w.requests, r), append(w.steps, step)
	}
}

// together returns how many steps may go in one script. A guard's TTL comes at its end, so one that
// looks at the TTL waits for the next.
func (w *listWork) together() int {
	guarded := false
	for i, step := range w.steps {
		if i == segment.MaxSteps || guarded && (step.Verb == "EXPIRE" || step.Verb == "DEADLINE") {
			return i
		}
		guarded = guarded || w.requests[i].ttl > 0
	}
	return len(w.steps)
}

// serveLists serves commands on segmented lists, in waves of one script for each list.
// It returns the requests that have not run because their key is no longer segmented.
func (s *session) serveLists(requests []*request) (again []*request) {
	var works []*listWork
	byKey := map[string]*listWork{}
	for _, r := range requests {
		if byKey[r.key] == nil {
			byKey[r.key] = &listWork{Batch: segment.Batch{Anchor: r.list}}
			works = append(works, byKey[r.key])
		}
		byKey[r.key].add(r)
	}
	for {
		works = slices.DeleteFunc(works, func(w *listWork) bool {
			if w.Anchor == nil {
				again = append(again, w.requests...)
			}
			return w.Anchor == nil || len(w.requests) == 0
		})
		if len(works) == 0 {
			return again
		}
		batches := make([]*segment.Batch, len(works))
		for i, w := range works {
			w.Batch = segment.Batch{Anchor: w.Anchor, Steps: w.steps[:w.together()]}
			w.TTL = ttlOf(w.requests[:len(w.Steps)])
			batches[i] = &w.Batch
		}
		s.lists().Run(s.ctx, batches...)
		for _, w := range works {
			s.answerList(w)
		}
	}
}

// answerList takes the outcome of a batch.
func (s *session) answerList(w *listWork) {
	if w.Err != nil { // what comes later must not overtake a step that may yet run
		for _, r := range w.requests {
			s.finishParted(r, resp.Value{}, w.Err)
		}
		w.requests = nil
		return
	}
	s.forms.set(w.requests[0].key, w.Anchor, w.Anchor != nil)
	for _, reply := range w.Replies {
		r := w.requests[0]
		var err error
		if from, to, long := segment.Span(reply); long {
			if reply, err = s.readSpan(w.Anchor, from, to); errors.Is(err, segment.ErrGone) {
				return // it was the last step, and is sent again
			}
		}
		s.finishParted(r, listReply(r, reply), err)
		r.ttlSet = r.ttl > 0
		w.requests, w.steps = w.requests[1:], w.steps[1:]
	}
}

func (s *session) readSpan(a *segment.Anchor, from, to int64) (resp.Value, error) {
	reply, budget := resp.Value{Kind: resp.Array}, s.budget()
	err := s.lists().ReadSpan(s.ctx, a, from, to, func(page []resp.Value) error {
		for _, element := range page {
			if err := budget.spend(element.Str); err != nil {
				return err
			}
		}
		reply.Elems = append(reply.Elems, page...)
		return nil
	})
	return reply, err
}

// listReply turns the reply of a step into the command's.
func listReply(r *request, v resp.Value) resp.Value {
	empty := v.Kind == resp.Null
	if segment.OverLimit(v) {
		return resp.NewError(string(errListLimit))
	}
	switch r.name {
	case "lrange":
		return v
	case "lpop", "rpop", "lindex":
		switch counted := r.name != "lindex" && len(r.Args) == 3; {
		case counted && empty:
			return resp.Value{Kind: resp.NullArray}
		case counted:
			return v
		case len(v.Elems) == 0:
			return resp.Value{}
		}
		return v.Elems[0]
	case "lset":
		if empty {
			return resp.NewError("ERR no such key")
		} else if v.Kind != resp.Int {
			return resp.NewError("ERR index out of range")
		}
		return resp.OK
	case "ltrim":
		return resp.OK
	case "exists", "touch":
		return truth(v.Int > 0)
	case "type", "ttl", "pttl", "expiretime", "pexpiretime":
		if empty {
			return description(r.name, "none", 0, 0)
		}
		return description(r.name, "list", v.Elems[0].Int, v.Elems[1].Int)
	}
	return resp.NewInt(v.Int)
}

// listTx runs a transaction as one script. It returns false if the key is no longer segmented.
func (s *session) listTx(a *segment.Anchor, requests []*request) (segmented bool, err error) {
	var w listWork
	for _, r := range requests {
		r.finish(resp.Value{}, nil)
		if w.add(r); !r.spec.fits(r.Args) {
			return true, errExecAbort
		}
	}
	if len(w.steps) == 0 {
		return true, nil
	}
	w.Batch = segment.Batch{Anchor: a, Steps: w.steps, Atomic: true, TTL: ttlOf(w.requests)}
	s.lists().Run(s.ctx, &w.Batch)
	s.answerList(&w)
	return len(w.requests) == 0, w.Err
}
