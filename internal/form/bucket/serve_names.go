package bucket

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// order is what the ends of a range are. The values are as in transaction.lua.
type order string

const (
	inRankOrder  order = "rank"
	inScoreOrder order = "score"
	inNameOrder  order = "lex"
)

func orderOf(r *form.Request) order {
	switch {
	case strings.Contains(r.Name, "lex"), r.Name == "zrange" && command.HasOption(r.Args, 4, "bylex"):
		return inNameOrder
	case strings.HasSuffix(r.Name, "score"), r.Name == "zcount", r.Name == "zrange" && command.HasOption(r.Args, 4, "byscore"):
		return inScoreOrder
	}
	return inRankOrder
}

// checkEnds checks the ends of a range on a split key.
func (c client) checkEnds(key string, by order, from, to string) error {
	isName := func(end string) bool {
		return end == "-" || end == "+" || end != "" && (end[0] == '(' || end[0] == '[')
	}
	switch {
	case by == inRankOrder:
		_, _, err := span{from: from, to: to}.ranks()
		return err
	case by == inScoreOrder:
		return c.checkBounds(key, from, to)
	case !isName(from) || !isName(to):
		return resp.ReplyError("ERR min or max not valid string range item")
	}
	return nil
}

// parseAnyRange is parseRange for ranges by name too. It also checks the ends.
func (c client) parseAnyRange(r *form.Request) (q rangeQuery, by order, err error) {
	if by = orderOf(r); by != inNameOrder {
		q, err = parseRange(r)
	} else if q, err = parseRange(asRangeByScore(r)); err == nil && q.withScores {
		err = resp.ReplyError("ERR syntax error, WITHSCORES not supported in combination with BYLEX")
	}
	if err == nil {
		err = c.checkEnds(r.Key, by, q.from, q.to)
	}
	return q, by, err
}

// asRangeByScore respells a range by name, whose options are those of a range by score.
func asRangeByScore(r *form.Request) *form.Request {
	args := slices.Clone(r.Args)
	for i := 4; i < len(args); i++ {
		if strings.EqualFold(args[i], "bylex") {
			args[i] = "byscore"
		}
	}
	return &form.Request{Command: &form.Command{Args: args}, Name: strings.Replace(r.Name, "bylex", "byscore", 1)}
}

// anyRange serves ZRANGE and its kin.
func (c client) anyRange(r *form.Request, rt *route) (resp.Value, error) {
	if orderOf(r) != inNameOrder {
		return c.zrange(r, rt)
	}
	q, _, err := c.parseAnyRange(r)
	if err != nil {
		return resp.Value{}, err
	}
	var members []member
	err = c.withView(rt, func(v View) (err error) {
		members, err = v.named(c.Ctx, q.span, false, c.Budget())
		return err
	})
	return bulks(itemsOf(members, false)), err
}

// itemsOf returns the names of members, each followed by its score or value if values is set.
func itemsOf(members []member, values bool) (items []string) {
	for _, m := range members {
		items = append(items, m.Name)
		if values {
			items = append(items, m.Text)
		}
	}
	return items
}

// countNamed serves ZLEXCOUNT.
func (c client) countNamed(r *form.Request, rt *route) (resp.Value, error) {
	if err := c.checkEnds(r.Key, inNameOrder, r.Args[2], r.Args[3]); err != nil {
		return resp.Value{}, err
	}
	var n int64
	err := c.withView(rt, func(v View) (err error) {
		n, err = v.sum(c.Ctx, v.sampling(v.everyBucket(Batch), "lexcount", r.Args[2], r.Args[3]))
		return err
	})
	return resp.NewInt(n), err
}

// sampling gives readings their calls of sample.lua.
func (v View) sampling(readings []reading, verb string, args ...any) []reading {
	for i, r := range readings {
		r.light = v.buckets() <= MaxLanes
		readings[i] = v.bind(r, sampleScript, verb, args...)
	}
	return readings
}

// named returns the members of a span whose ends are names, with their scores if those are asked for.
// It reads its way to the offset, as the server does. A name keeps its place, so no member that stays is missed.
func (v View) named(ctx context.Context, s span, scores bool, budget form.Budget) (members []member, err error) {
	if s.count < 0 || s.count > beyondAll {
		s.count = beyondAll
	}
	for more := s.offset >= 0 && s.offset < beyondAll; more && s.count > 0; {
		var batch []member
		if batch, more, err = v.namedPage(ctx, s, scores); err != nil || len(batch) == 0 {
			return members, err
		}
		s.from = "(" + batch[len(batch)-1].Name
		skipped := min(s.offset, int64(len(batch)))
		batch = batch[skipped:min(skipped+s.count, int64(len(batch)))]
		for _, m := range batch {
			if err := budget.Spend(m.Name); err != nil {
				return nil, err
			}
		}
		members, s.offset, s.count = append(members, batch...), s.offset-skipped, s.count-int64(len(batch))
	}
	return members, nil
}

// namedPage returns the first members from a span's beginning, and whether there may be more.
func (v View) namedPage(ctx context.Context, s span, scores bool) (batch []member, more bool, err error) {
	compare := func(a, b member) int {
		if s.reverse {
			a, b = b, a
		}
		return cmp.Compare(a.Name, b.Name)
	}
	depth := min(s.offset+s.count, max(2*pageElements, 4*int64(v.buckets())))
	share := float64(depth) / float64(v.buckets())
	limit := min(int64(share+3*math.Sqrt(share))+2, depth)
	var end member // the earliest at which a bucket may have been cut short
	readings := v.sampling(v.everyBucket(int(min(max(4*pageElements/limit, 1), Batch))), "lex", s.reverse, s.from, s.to, limit, scores)
	err = v.readInRounds(ctx, readings, func(_ reading, reply []resp.Value) error {
		for _, head := range reply {
			names, texts := head.Elems[0].Elems, head.Elems[1].Elems
			for i, name := range names {
				batch = append(batch, member{Name: name.Str})
				if scores {
					batch[len(batch)-1].Text = texts[i].Str
				}
			}
			if int64(len(names)) == limit && (!more || compare(batch[len(batch)-1], end) < 0) {
				end, more = batch[len(batch)-1], true
			}
		}
		return nil
	})
	batch = slices.DeleteFunc(batch, func(m member) bool { return more && compare(m, end) > 0 })
	slices.SortFunc(batch, compare)
	return batch, more, err
}
