package bucket

import (
	"cmp"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/page"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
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
	withScore, err := parseRank(r)
	if err != nil {
		return resp.Value{}, err
	}
	var rank int64
	var score string
	err = c.withView(rt, func(v View) (err error) {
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
	var items []string
	err = c.withView(rt, func(v View) (err error) {
		items, err = c.readRange(v, r, q)
		return err
	})
	return page.For(r.Origin, resp.NewTexts(page.RangeKind(q.withScores), items)), err
}

// readRange returns the items of a range's reply.
//
// While the original key serves the range, a long one is the application's own command on that key: a snapshot, at
// the cost that it had before the split began. Only a rule that had it paged has it paged still.
func (c client) readRange(v View, r *form.Request, q rangeQuery) (items []string, err error) {
	want := q.span
	if !q.byScore {
		if want, err = c.spanOfRanks(v, q.span); err != nil {
			return nil, err
		}
	}
	mayBeLong := want.count < 0 || want.count >= pageElements
	asBefore := mayBeLong && v.Side == Old && v.Anchor.Old.Whole() && !r.Rule.Guard.Shortens(false)
	if asBefore {
		want.count = pageElements
	}
	members, err := v.members(c.Ctx, want, c.Budget())
	if err != nil {
		return nil, err
	}
	if asBefore && len(members) == pageElements {
		return c.rangeOfOriginal(v, r, q.withScores)
	}
	if want.reverse != q.reverse {
		slices.Reverse(members)
	}
	if !q.withScores {
		items = make([]string, len(members))
		for i, m := range members {
			items[i] = m.Name
		}
		return items, nil
	}
	items = make([]string, 0, 2*len(members))
	for _, m := range members {
		items = append(items, m.Name, m.Text)
	}
	return items, nil
}

// rangeOfOriginal sends a range as it is to the whole bucket.
func (c client) rangeOfOriginal(v View, r *form.Request, withScores bool) ([]string, error) {
	lane := Lane{v.Anchor, v.Side, 0}
	call := upstream.Keyed(r.Name, lane.Bucket(0), r.Args[2:])
	call.Shape = upstream.List
	if withScores {
		call.Shape = upstream.Pairs
	}
	if err := v.runPlain(c.Ctx, lane, call); err != nil {
		return nil, err
	}
	if len(call.Strings()) == 0 {
		return nil, v.confirm(c.Ctx)
	}
	return call.Strings(), nil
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
