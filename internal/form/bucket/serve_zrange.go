package bucket

import (
	"cmp"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// countBetween serves ZCOUNT.
func (c client) countBetween(r *form.Request, rt *route) (resp.Value, error) {
	if err := c.checkBounds(r.Key, r.Args[2], r.Args[3]); err != nil {
		return resp.Value{}, err
	}
	var n int64
	err := c.withView(rt, func(v View) (err error) {
		n, err = v.countBetween(c.Ctx, r.Args[2], r.Args[3])
		return err
	})
	return resp.NewInt(n), err
}

// rank serves ZRANK and ZREVRANK.
func (c client) rank(r *form.Request, rt *route) (resp.Value, error) {
	withScore := len(r.Args) == 4
	switch {
	case len(r.Args) > 4:
		return resp.Value{}, r.ArityError()
	case withScore && !strings.EqualFold(r.Args[3], "withscore"):
		return resp.Value{}, form.ErrSyntax
	}
	var rank int64
	var score string
	err := c.withView(rt, func(v View) (err error) {
		rank, score, err = v.rank(c.Ctx, r.Args[2], r.Name == "zrevrank")
		return err
	})
	switch {
	case score == "" && withScore:
		return resp.Value{Kind: resp.NullArray}, err
	case score == "":
		return resp.Value{}, err
	case withScore:
		return resp.Value{Kind: resp.Array, Elems: []resp.Value{resp.NewInt(rank), {Kind: resp.Double, Str: score}}}, err
	}
	return resp.NewInt(rank), err
}

type rangeQuery struct {
	span
	byScore, withScores bool
}

func parseRange(r *form.Request) (q rangeQuery, err error) {
	q.from, q.to, q.count = r.Args[2], r.Args[3], -1
	q.reverse, q.byScore = strings.HasPrefix(r.Name, "zrev"), strings.HasSuffix(r.Name, "byscore")
	for args := r.Args[4:]; len(args) > 0; args = args[1:] {
		switch option := strings.ToLower(args[0]); {
		case option == "withscores":
			q.withScores = true
		case option == "rev" && r.Name == "zrange" && !q.reverse:
			q.reverse = true
		case option == "byscore" && r.Name == "zrange" && !q.byScore:
			q.byScore = true
		case option == "limit" && len(args) > 2:
			if q.offset, err = form.ParseInt(args[1]); err == nil {
				q.count, err = form.ParseInt(args[2])
			}
			args = args[2:]
			if err != nil {
				return q, err
			}
		default:
			return q, form.ErrSyntax
		}
	}
	if !q.byScore && q.count != -1 {
		return q, resp.ReplyError("ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX")
	}
	return q, nil
}

// isShortRange reports whether a range asks for at most a page, whatever the key holds.
func isShortRange(r *form.Request) bool {
	q, err := parseRange(r)
	if err != nil || q.byScore {
		return err == nil && 0 <= q.count && q.count <= pageElements
	}
	start, stop, err := q.ranks()
	return err == nil && (start < 0) == (stop < 0) && stop-start < pageElements
}

// ranks reads the ends of a range by rank.
func (s span) ranks() (start, stop int64, err error) {
	start, err = form.ParseInt(s.from)
	stop, stopErr := form.ParseInt(s.to)
	return min(max(start, -beyondAll), beyondAll), min(max(stop, -beyondAll), beyondAll), cmp.Or(err, stopErr)
}

// zrange serves ZRANGE, ZREVRANGE, ZRANGEBYSCORE and ZREVRANGEBYSCORE.
func (c client) zrange(r *form.Request, rt *route) (resp.Value, error) {
	q, err := parseRange(r)
	if err == nil && q.byScore {
		err = c.checkBounds(r.Key, q.from, q.to)
	}
	if err != nil {
		return resp.Value{}, err
	}
	var members []member
	want := q.span
	err = c.withView(rt, func(v View) (err error) {
		if !q.byScore {
			if want, err = c.spanOfRanks(v, q.span); err != nil {
				return err
			}
		}
		members, err = v.members(c.Ctx, want, c.Budget())
		return err
	})
	if want.reverse != q.reverse {
		slices.Reverse(members)
	}
	width := 1
	if q.withScores {
		width = 2
	}
	reply := resp.Value{Kind: resp.Array, Elems: make([]resp.Value, 0, width*len(members))}
	for _, m := range members {
		reply.Elems = append(reply.Elems, resp.NewBulk(m.name))
		if q.withScores {
			reply.Kind, reply.Elems = resp.Pairs, append(reply.Elems, resp.Value{Kind: resp.Double, Str: m.text})
		}
	}
	return reply, err
}

// spanOfRanks turns a range by rank into one by score. It counts the members only if the ranks are from different ends.
func (c client) spanOfRanks(v View, asked span) (span, error) {
	start, stop, err := asked.ranks()
	if err != nil {
		return span{}, err
	}
	want := span{reverse: asked.reverse, from: "-inf", to: "+inf"}
	switch {
	case start < 0 && stop < 0:
		start, stop, want.reverse = -1-stop, -1-start, !want.reverse
	case stop == -1:
		stop = beyondAll
	case start < 0 || stop < 0:
		n, err := v.Len(c.Ctx)
		if err != nil {
			return span{}, err
		}
		if start < 0 {
			start = max(0, start+n)
		} else {
			stop += n
		}
	}
	if want.reverse {
		want.from, want.to = want.to, want.from
	}
	if start <= stop {
		want.offset, want.count = start, stop-start+1
	}
	return want, nil
}
