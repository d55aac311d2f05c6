package bucket

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// query is a command as transaction.lua takes it.
type query struct {
	function string
	args     []string
	steps    []Step // in place of args, for the function "steps"
	needs    need
	// reply turns the function's reply into the command's, as RESP2 has it. It is nil if they are the same.
	reply func(resp.Value) resp.Value
}

// need is how much of a key a query looks at. Each includes the ones before it.
type need int

const (
	namedElements need = iota
	counters
	allBuckets
)

// queryFor returns the query of a request that a transaction may hold.
func (c client) queryFor(r *form.Request, rt *route) (query, error) {
	h := handlers[r.Name]
	if h.steps == nil {
		q, err := h.query(c, r, rt)
		if err == nil && r.Spec.Type != "" && r.Spec.Type != rt.anchor.Type {
			err = form.ErrWrongType
		}
		return q, err
	}
	var prepared stepped
	if !c.prepare(&prepared, r, rt) {
		return query{}, r.Failure()
	}
	return query{function: "steps", steps: prepared.steps, reply: unlessFailed(h.merge)}, nil
}

// unlessFailed returns the first error among the replies to some steps, or merges them.
func unlessFailed(merge func([]resp.Value) resp.Value) func(resp.Value) resp.Value {
	return func(replies resp.Value) resp.Value {
		if i := slices.IndexFunc(replies.Elems, func(v resp.Value) bool { return v.Kind == resp.Error }); i >= 0 {
			return replies.Elems[i]
		}
		return merge(replies.Elems)
	}
}

func digit(set bool) string {
	if set {
		return "1"
	}
	return "0"
}

// clamped spells a number so that Lua holds it exactly.
func clamped(n int64) string { return strconv.FormatInt(min(max(n, -beyondAll), beyondAll), 10) }

func bulks(items []string) resp.Value {
	reply := resp.Value{Kind: resp.Array, Elems: make([]resp.Value, len(items))}
	for i, item := range items {
		reply.Elems[i] = resp.NewBulk(item)
	}
	return reply
}

func (client) lengthQuery(*form.Request, *route) (query, error) {
	return query{function: "length", needs: counters}, nil
}

func (client) everythingQuery(r *form.Request, _ *route) (query, error) {
	return query{function: "everything", args: []string{r.Name}, needs: allBuckets}, nil
}

func (client) deleteQuery(*form.Request, *route) (query, error) {
	return query{function: "delete"}, nil
}

func (client) expiryQuery(r *form.Request, _ *route) (query, error) {
	e, err := form.ParseExpiry(r)
	return query{function: "expire", args: e.Args()}, err
}

// describeQuery is for EXISTS, TOUCH and the form.Describers.
func (client) describeQuery(r *form.Request, rt *route) (query, error) {
	return query{function: "describe", reply: func(v resp.Value) resp.Value {
		switch exists := v.Elems[0]; {
		case r.Name == "exists" || r.Name == "touch":
			return exists
		case exists.Int == 0:
			return form.Describe(r, "none", 0, 0)
		}
		return form.Describe(r, rt.anchor.Type, v.Elems[1].Int, v.Elems[2].Int)
	}}, nil
}

// countQuery is for ZCOUNT and ZLEXCOUNT.
func (c client) countQuery(r *form.Request, _ *route) (query, error) {
	by := orderOf(r)
	return query{function: "count", args: []string{string(by), r.Args[2], r.Args[3]}, needs: allBuckets}, c.checkEnds(r.Key, by, r.Args[2], r.Args[3])
}

func (client) rankQuery(r *form.Request, _ *route) (query, error) {
	withScore, err := parseRank(r)
	return query{function: "rank", args: []string{digit(r.Name == "zrevrank"), r.Args[2], digit(withScore)}, needs: allBuckets}, err
}

// rangeOf returns the query for a span. The reply has "names", "scores" too, or only their "number".
func rangeOf(by order, s span, reply string, removes bool) query {
	low, high := s.from, s.to
	if s.reverse && by != inRankOrder {
		low, high = high, low
	}
	return query{function: "range", needs: allBuckets,
		args: []string{string(by), digit(s.reverse), low, high, clamped(s.offset), clamped(s.count), reply, digit(removes)}}
}

// readQuery is for ZRANGE and its kin.
func (c client) readQuery(r *form.Request, _ *route) (query, error) {
	q, by, err := c.parseAnyRange(r)
	if q.withScores {
		return rangeOf(by, q.span, "scores", false), err
	}
	return rangeOf(by, q.span, "names", false), err
}

// trimQuery is for ZREMRANGEBYRANK, ZREMRANGEBYSCORE and ZREMRANGEBYLEX.
func (c client) trimQuery(r *form.Request, _ *route) (query, error) {
	by := orderOf(r)
	q := rangeOf(by, span{from: r.Args[2], to: r.Args[3], count: -1}, "number", true)
	if by != inRankOrder {
		q.function = "trim"
	}
	return q, c.checkEnds(r.Key, by, r.Args[2], r.Args[3])
}

func popOf(verb string, count int64) query {
	if count == 0 {
		return query{function: "nothing", reply: func(resp.Value) resp.Value { return bulks(nil) }}
	}
	return rangeOf(inRankOrder, span{reverse: verb == "zpopmax", from: "0", to: clamped(count - 1), count: -1}, "scores", true)
}

// popQuery is for ZPOPMIN and ZPOPMAX.
func (c client) popQuery(r *form.Request, rt *route) (query, error) {
	count, err := c.parsePopCount(r, rt)
	return popOf(r.Name, count), err
}

// namedPopQuery is for the form.SortedSetPops on one key. As in any transaction, none of them waits.
func (client) namedPopQuery(r *form.Request, _ *route) (query, error) {
	p, err := form.ParsePop(r)
	q := popOf(p.Verb, p.Count)
	q.reply = func(taken resp.Value) resp.Value { return p.Reply(r.Key, taken.Strings()) }
	return q, err
}

// pickQuery is for SPOP and the random picks.
func (c client) pickQuery(r *form.Request, rt *route) (query, error) {
	p, err := c.parsePick(r, rt)
	return query{function: "pick", args: []string{clamped(p.count), digit(p.values), digit(r.Name == "spop")}, needs: allBuckets,
		reply: func(picked resp.Value) resp.Value { return p.reply(picked.Strings()) }}, err
}

// getDelQuery is for HGETDEL.
func (c client) getDelQuery(r *form.Request, rt *route) (query, error) {
	fields, err := c.parseFields(r, rt)
	q := query{function: "steps", reply: unlessFailed(func(replies []resp.Value) resp.Value {
		values := make([]resp.Value, len(replies)/2)
		for i := range values {
			values[i] = replies[2*i]
		}
		return list(values)
	})}
	for _, field := range fields {
		args, hash := []string{field}, Hash(field)
		q.steps = append(q.steps, Step{Verb: "HGET", Args: args, Hash: hash}, Step{Verb: "HDEL", Args: args, Effect: Removes, Hash: hash})
	}
	return q, err
}

// parseRank reads the option of ZRANK and ZREVRANK.
func parseRank(r *form.Request) (withScore bool, err error) {
	switch {
	case len(r.Args) > 4:
		return false, r.ArityError()
	case len(r.Args) == 4 && !strings.EqualFold(r.Args[3], "withscore"):
		return false, form.ErrSyntax
	}
	return len(r.Args) == 4, nil
}

// seed returns a number for math.randomseed. Before Redis 7, every script starts with the same one.
func seed() int { return int(rand.Int32()) }
