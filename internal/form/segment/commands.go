package segment

import (
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// handler serves a command on a segmented list.
type handler struct {
	// step and reply serve it as one step. A move has none.
	step  func(r *form.Request) (Step, error)
	reply func(r *form.Request, ofStep resp.Value) resp.Value
	// alone, unless it is nil, serves it outside a transaction, where it may take several calls. It returns ErrChanged only if nothing has run.
	alone func(c *form.Client, r *form.Request) (resp.Value, error)
}

// handlers has the commands that a segmented list serves. Package command has their arities.
var handlers = form.ByCommand(map[string]*handler{
	"lpush rpush lpushx rpushx llen": {step: withIndexes(0), reply: number},

	"lpop rpop":         {step: popStep, reply: popped},
	"lindex":            {step: withIndexes(1), reply: firstElement},
	"lset":              {step: withIndexes(1), reply: wasSet},
	"lrange":            {step: withIndexes(2), reply: func(_ *form.Request, v resp.Value) resp.Value { return v }},
	"ltrim":             {step: withIndexes(2), reply: func(*form.Request, resp.Value) resp.Value { return resp.OK }},
	"lpos lrem linsert": {step: searchStep, reply: searched, alone: serveSearch},
	form.ListPops:       {step: keyedPopStep, reply: poppedWithKey, alone: form.ServePop},
	form.ListMoves:      {alone: serveMove},
	"del unlink":        {step: verb("DEL"), reply: number},
	"exists touch":      {step: verb("LLEN"), reply: func(_ *form.Request, v resp.Value) resp.Value { return form.Truth(v.Int > 0) }},
	form.Expirers:       {step: expiryStep, reply: number},
	form.Describers:     {step: verb("DEADLINE"), reply: description},
})

// objections says why a segmented list cannot serve some other commands, and what to do instead.
var objections = form.ByCommand(map[string]string{
	form.Scripts:   form.ScriptSeesAnchor,
	form.KeyMovers: form.ActsOnAnchor,

	"sort sort_ro": "the server would need all the segments in one call; read the list with LRANGE and sort it in the application",
	"watch":        "writes go to segments, so a watcher cannot rely on seeing them; use a transaction without WATCH",
})

// withIndexes is for a command whose first n arguments after the key are indexes.
func withIndexes(n int) func(*form.Request) (Step, error) {
	return func(r *form.Request) (step Step, err error) {
		step = Step{Verb: strings.ToUpper(r.Name), Indexes: make([]int64, n), Args: r.Args[2+n:]}
		for i := 0; i < n && err == nil; i++ {
			step.Indexes[i], err = form.ParseInt(r.Args[2+i])
		}
		return step, err
	}
}

func verb(name string) func(*form.Request) (Step, error) {
	return func(*form.Request) (Step, error) { return Step{Verb: name}, nil }
}

func expiryStep(r *form.Request) (Step, error) {
	e, err := form.ParseExpiry(r)
	return Step{Verb: "EXPIRE", Args: e.Args()}, err
}

func popStep(r *form.Request) (Step, error) {
	switch {
	case len(r.Args) == 2:
		return popOf(r.Name, 1), nil
	case len(r.Args) > 3:
		return Step{}, r.ArityError()
	}
	n, err := form.ParseInt(r.Args[2])
	if err != nil || n < 0 {
		return Step{}, resp.ReplyError("ERR value is out of range, must be positive")
	}
	return popOf(r.Name, n), nil
}

// popOf returns the step for lpop or rpop. As an index, its count tells which segments it needs.
func popOf(name string, count int64) Step {
	if name == "rpop" {
		return Step{Verb: "RPOP", Indexes: []int64{-count}}
	}
	return Step{Verb: "LPOP", Indexes: []int64{count}}
}

// keyedPopStep is for one of form.ListPops in a transaction, where it does not block.
func keyedPopStep(r *form.Request) (Step, error) {
	p, err := form.ParsePop(r)
	return popOf(p.Verb, p.Count), err
}

func poppedWithKey(r *form.Request, v resp.Value) resp.Value {
	p, _ := form.ParsePop(r) // its step has been made
	return p.Reply(r.Key, v.Strings())
}

func number(_ *form.Request, v resp.Value) resp.Value { return resp.NewInt(v.Int) }

func firstElement(_ *form.Request, v resp.Value) resp.Value {
	if len(v.Elems) == 0 {
		return resp.Value{}
	}
	return v.Elems[0]
}

func popped(r *form.Request, v resp.Value) resp.Value {
	switch {
	case len(r.Args) == 2:
		return firstElement(r, v)
	case v.Kind == resp.Null:
		return resp.Value{Kind: resp.NullArray}
	}
	return v
}

func wasSet(_ *form.Request, v resp.Value) resp.Value {
	switch v.Kind {
	case resp.Int:
		return resp.OK
	case resp.Null:
		return resp.NewError("ERR no such key")
	}
	return resp.NewError("ERR index out of range")
}

func description(r *form.Request, v resp.Value) resp.Value {
	if v.Kind == resp.Null {
		return form.Describe(r, "none", 0, 0)
	}
	return form.Describe(r, "list", v.Elems[0].Int, v.Elems[1].Int)
}
