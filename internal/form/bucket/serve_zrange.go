package bucket

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// maxRange is the most members that a range may return and skip, counted from its nearer end.
const maxRange = 100_000

var errRangeLimit = resp.ReplyError(fmt.Sprintf(
	"%s a range on a split key can reach %s members deep; page by score with LIMIT, or use ZSCAN", form.ErrLimit, config.Count(maxRange)))

func (c client) countBetween(r *form.Request, rt *route) (resp.Value, error) {
	if err := c.checkBounds(r.Key, r.Args[2], r.Args[3]); err != nil {
		return resp.Value{}, err
	}
	v, err := c.view(rt)
	if err != nil {
		return resp.Value{}, err
	}
	n, err := v.overBuckets(c.Ctx, Batch, "zcount", r.Args[2], r.Args[3])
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
	score, err := c.Call("zscore", r.Key, r.Args[2])
	if err != nil || score.Kind == resp.Null {
		if withScore {
			return resp.Value{Kind: resp.NullArray}, err
		}
		return resp.Value{}, err
	}
	v, err := c.view(rt)
	if err != nil {
		return resp.Value{}, err
	}
	n, err := v.overBuckets(c.Ctx, Batch/4, "below", score.Str, r.Args[2], r.Name == "zrevrank")
	if withScore {
		return resp.Value{Kind: resp.Array, Elems: []resp.Value{resp.NewInt(n), {Kind: resp.Double, Str: score.Str}}}, err
	}
	return resp.NewInt(n), err
}

// span is a range by score: from the score from towards to, it skips offset members and takes count.
type span struct {
	reverse       bool
	from, to      string
	offset, count int64 // a negative count means all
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

// zrange serves ZRANGE, ZREVRANGE, ZRANGEBYSCORE and ZREVRANGEBYSCORE.
func (c client) zrange(r *form.Request, rt *route) (resp.Value, error) {
	q, err := parseRange(r)
	if err == nil && q.byScore {
		err = c.checkBounds(r.Key, q.from, q.to)
	}
	if err != nil {
		return resp.Value{}, err
	}
	v, err := c.view(rt)
	if err != nil {
		return resp.Value{}, err
	}
	want := q.span
	if q.byScore {
		want, err = c.boundCount(v, want)
	} else {
		want, err = c.spanOfRanks(v, want)
	}
	if err != nil {
		return resp.Value{}, err
	}
	members, err := c.merge(v, want)
	if want.reverse != q.reverse {
		slices.Reverse(members)
	}
	reply := resp.Value{Kind: resp.Array}
	for _, m := range members {
		reply.Elems = append(reply.Elems, resp.NewBulk(m.name))
		if q.withScores {
			reply.Kind, reply.Elems = resp.Pairs, append(reply.Elems, resp.Value{Kind: resp.Double, Str: m.text})
		}
	}
	return reply, err
}

// boundCount gives a range by score a count within the limit. It counts first if it has to.
func (c client) boundCount(v View, want span) (span, error) {
	if want.offset < 0 {
		return span{}, nil
	}
	if want.count >= 0 && want.count <= maxRange && want.offset <= maxRange-want.count {
		return want, nil
	}
	low, high := want.from, want.to
	if want.reverse {
		low, high = high, low
	}
	n, err := v.overBuckets(c.Ctx, Batch, "zcount", low, high)
	if err == nil && n > maxRange {
		err = errRangeLimit
	}
	want.count = max(0, maxRange-want.offset)
	return want, err
}

// spanOfRanks turns a range by rank into one by score, from the nearer end.
func (c client) spanOfRanks(v View, ranks span) (span, error) {
	start, err := form.ParseInt(ranks.from)
	stop, stopErr := form.ParseInt(ranks.to)
	if err = cmp.Or(err, stopErr); err != nil {
		return span{}, err
	}
	want := span{reverse: ranks.reverse, from: "-inf", to: "+inf"}
	switch {
	case start >= 0 && stop >= 0 && stop < maxRange/10:
	case start < 0 && stop < 0 && start > -maxRange/10:
		start, stop, want.reverse = -1-stop, -1-start, !want.reverse
	default:
		n, err := v.Len(c.Ctx)
		if err != nil {
			return span{}, err
		}
		toTheEnd := start == 0 && stop == -1
		if start < 0 {
			start = max(0, start+n)
		}
		if stop < 0 {
			stop += n
		}
		if stop = min(stop, n-1); start <= stop && n-1-start < stop {
			start, stop, want.reverse = n-1-stop, n-1-start, !want.reverse
		}
		if start <= stop && stop >= maxRange {
			return span{}, errRangeLimit
		}
		if toTheEnd { // members that are added meanwhile must not push others out
			stop = math.MaxInt32 / 4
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

type member struct {
	name  string
	score float64
	text  string // the score as the server printed it
}

// merge reads the head of each bucket. Once it holds enough members, it
// asks later buckets only for those that are not behind the last of them.
func (c client) merge(v View, want span) ([]member, error) {
	if want.count == 0 {
		return nil, nil
	}
	depth, to := int(want.offset+want.count), want.to
	var best []member
	trim := func() {
		slices.SortFunc(best, func(a, b member) int {
			if want.reverse {
				a, b = b, a
			}
			return cmp.Or(cmp.Compare(a.score, b.score), strings.Compare(a.name, b.name))
		})
		if len(best) >= depth {
			best, to = best[:depth], best[depth-1].text
		}
	}
	budget := c.Budget()
	err := v.heads(c.Ctx, want.reverse, want.from, to, int64(depth), func(pairs []string) (string, error) {
		for ; len(pairs) > 0; pairs = pairs[2:] {
			if len(best) < depth {
				if err := budget.Spend(pairs[0]); err != nil {
					return "", err
				}
			}
			score, _ := strconv.ParseFloat(pairs[1], 64)
			best = append(best, member{pairs[0], score, pairs[1]})
		}
		if len(best) >= 2*depth {
			trim()
		}
		return to, nil
	})
	trim()
	return best[min(int(want.offset), len(best)):], err
}
