package page

import (
	"context"
	_ "embed" // the script
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// The most members in a page. Printing their scores is most of a server's work, and passing them through a script doubles it.
const (
	ScoredPage   = 1024
	unscoredPage = 4096
	scriptedPage = 512
)

// Edge is one end of a Range.
type Edge struct {
	kind        string // as in edges.lua
	score, name string
}

// AtScore returns the edge at a bound as ZCOUNT takes it.
func AtScore(bound string) Edge { return Edge{kind: "s", score: bound} }

// AtMember returns the edge that includes a member. A name and a score say exactly where that stands, even after it has been removed.
func AtMember(name, score string) Edge { return Edge{"i", score, name} }

// Range is some neighbouring members of a sorted set, which may be an ordinary key or a bucket.
type Range struct {
	Key                 string
	Reverse, WithScores bool
	From, To            Edge  // in the order of the range
	Count               int64 // the most members; a negative one means all
	FirstPage           int   // its most members
}

// rangeReader is one reading of a Range.
type rangeReader struct {
	Range
	ctx    context.Context
	conn   upstream.Conn
	budget *form.Budget
}

// headPage is the reply of members.lua.
type headPage struct {
	length, before, inRange int64
	items                   []string
	last                    []string // the name and the score of the page's last member
	outline                 string
}

// Read returns the members in order and each once, with its score after each name if that is asked for.
// The error is ErrGone if the key is found missing.
//
// A member whose score changes may jump from where the pages have yet to go to where they have been. So pages count only as long as the
// range is still, and otherwise it is read again in a way that withstands that; see readChanging.
func (g Range) Read(ctx context.Context, conn upstream.Conn, budget *form.Budget) ([]string, error) {
	r, unspent := rangeReader{g, ctx, conn, budget}, *budget
	head, err := r.head(g, min(g.FirstPage, scriptedPage))
	if err != nil {
		return nil, err
	}
	items, still, err := r.readStill(head)
	if still || err != nil {
		return items, err
	}
	*budget = unspent
	return r.readChanging(head)
}

// width returns how many items a member has.
func (g Range) width() int {
	if g.WithScores {
		return 2
	}
	return 1
}

// edges returns the arguments of edges.lua.
func (g Range) edges() []any {
	return []any{g.Reverse, g.Count, g.From.kind, g.From.score, g.From.name, g.To.kind, g.To.score, g.To.name}
}

// head reads up to so many members from the start of a range, at one instant.
func (r rangeReader) head(g Range, members int) (headPage, error) {
	reply, err := upstream.Ask(r.ctx, r.conn, membersScript.Call([]string{g.Key}, g.edges(), members, g.WithScores))
	if err != nil {
		return headPage{}, err
	}
	v := reply.Elems
	if v[0].Int == 0 {
		return headPage{}, ErrGone
	}
	return headPage{v[0].Int, v[1].Int, v[2].Int, v[3].Strings(), v[4].Strings(), v[5].Str}, nil
}

// readStill reads the rest of the range by rank, and reports whether it has stayed still. That is so if no member has come twice, and
// a script right behind each page has found the range's outline unchanged, and the last member of the page before in its place.
func (r rangeReader) readStill(head headPage) (items []string, still bool, err error) {
	width := r.width()
	if err := r.budget.SpendBytes(head.inRange*form.ElementOverhead + int64(bytesOf(head.items))); err != nil {
		return nil, false, err
	}
	if int64(len(head.items)/width) == head.inRange {
		return head.items, true, nil
	}
	items = make([]string, 0, int(head.inRange)*width)
	seen, repeats := newNames(int(head.inRange)), false
	err = alongside(func(page []string) {
		items = append(items, page...)
		for i := 0; i < len(page); i += width {
			repeats = !seen.add(page[i]) || repeats
		}
	}, func(take func([]string)) (err error) {
		take(head.items)
		still, err = r.readByRank(head, take)
		return err
	})
	return items, still && !repeats, err
}

// readByRank gives take the pages after the head, for as long as the range is still. They do not pass through Lua.
func (r rangeReader) readByRank(head headPage, take func([]string)) (still bool, err error) {
	name, shape, options, most := "zrange", upstream.List, []string(nil), unscoredPage
	if r.Reverse {
		name = "zrevrange"
	}
	if r.WithScores {
		shape, options, most = upstream.Pairs, []string{"withscores"}, ScoredPage
	}
	width, end := r.width(), head.before+head.inRange
	items, after := head.items, head.last
	for next, size := head.before+int64(len(items)/width), len(items)/width; next < end; {
		size = nextSize(size, most, bytesOf(items), len(items)/width)
		start, stop := next-1, min(next+int64(size), end)-1
		page, check := upstream.Keyed(name, r.Key, start, stop, options), ranksScript.Call([]string{r.Key}, r.edges(), start, stop)
		page.Shape = shape
		if err := upstream.RunAll(r.ctx, r.conn, page, check); err != nil {
			return false, err
		}
		items = page.Strings()
		outline, first, last := check.Reply.Elems[0].Str, check.Reply.Elems[1].Strings(), check.Reply.Elems[2].Strings()
		if outline != head.outline || !slices.Equal(first, after) {
			return false, nil
		}
		if len(items) != int(stop-start+1)*width || items[0] != after[0] || items[len(items)-width] != last[0] {
			return false, nil
		}
		items, after, next = items[width:], last, stop+1
		take(items)
		if err := r.budget.SpendBytes(int64(bytesOf(items))); err != nil {
			return false, err
		}
	}
	return true, nil
}

// NameOrder defines the Lua function namePrecedes, which orders two members of one score.
//
//go:embed lua/precedes.lua
var NameOrder string
