package segment

import (
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// handler serves a command on a segmented list, as one step.
type handler struct {
	step  func(r *form.Request) (Step, error)
	reply func(r *form.Request, ofStep resp.Value) resp.Value
}

// handlers has the commands that a segmented list serves. Package command has their arities.
var handlers = form.ByCommand(map[string]*handler{
	"lpush rpush lpushx rpushx llen": {withIndexes(0), number},

	"lpop rpop":     {popStep, popped},
	"lindex":        {withIndexes(1), firstElement},
	"lset":          {withIndexes(1), wasSet},
	"lrange":        {withIndexes(2), func(_ *form.Request, v resp.Value) resp.Value { return v }},
	"ltrim":         {withIndexes(2), func(*form.Request, resp.Value) resp.Value { return resp.OK }},
	"del unlink":    {verb("DEL"), number},
	"exists touch":  {verb("LLEN"), func(_ *form.Request, v resp.Value) resp.Value { return form.Truth(v.Int > 0) }},
	form.Expirers:   {expiryStep, number},
	form.Describers: {verb("DEADLINE"), description},
})

// objections says why a segmented list cannot serve some other commands, and what to do instead.
var objections = form.ByCommand(map[string]string{
	form.Scripts:   form.ScriptSeesAnchor,
	form.KeyMovers: form.ActsOnAnchor,

	"blpop brpop blmpop blmove brpoplpush": "the server can wait only on an ordinary list; call LPOP or RPOP, and pause when the list is empty",
	"lmove rpoplpush lmpop":                "it is not atomic between a segmented list and another key; pop, then push, or use a stream",
	"linsert lrem lpos sort sort_ro":       "it would shift or search every segment; use LRANGE and LSET, or a sorted set",
	"watch":                                "writes go to segments, so a watcher cannot rely on seeing them; use a transaction without WATCH",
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
	step := Step{Verb: strings.ToUpper(r.Name), Indexes: []int64{1}}
	if len(r.Args) > 3 {
		return step, r.ArityError()
	}
	if len(r.Args) == 3 {
		n, err := form.ParseInt(r.Args[2])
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
