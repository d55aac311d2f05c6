package page

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// scanShare says that a range which changes is found by a scan of its key if it has at least one member in so many.
const scanShare = 16

// Member is one of a sorted set's.
type Member struct {
	Name  string
	Score float64
	Text  string // the score as the server printed it
}

// NewMember takes a score that a server has printed.
func NewMember(name, text string) Member {
	score, _ := strconv.ParseFloat(text, 64)
	return Member{name, score, text}
}

// Compare orders members as a sorted set does, or the other way round.
func Compare(a, b Member, reverse bool) int {
	if reverse {
		a, b = b, a
	}
	if a.Score != b.Score {
		return cmp.Compare(a.Score, b.Score)
	}
	return strings.Compare(a.Name, b.Name)
}

// gathering collects the members of a range, in any order.
type gathering struct {
	rangeReader
	members []Member
	seen    *names
	// cutoff, unless nil, is the last of Count members. No later one is needed.
	cutoff *Member
}

// readChanging reads a range that others change. A scan finds every member that is in the range throughout, however often its
// score changes, but costs as much as the whole key. So a small share of a key is read by order instead, in both directions.
func (r rangeReader) readChanging(head headPage) (items []string, err error) {
	g := &gathering{rangeReader: r, seen: newNames(int(head.inRange))}
	fromStart, startKnown := r.From.admits(r.Reverse)
	toEnd, endKnown := r.To.admits(!r.Reverse)
	if startKnown && endKnown && head.length <= scanShare*head.inRange {
		err = g.scan(func(m Member) bool { return fromStart(m) && toEnd(m) })
	} else {
		err = g.passTwice()
	}
	if err != nil {
		return nil, err
	}
	g.sort()
	items = make([]string, 0, len(g.members)*r.width())
	for _, m := range g.members {
		items = append(items, m.Name)
		if r.WithScores {
			items = append(items, m.Text)
		}
	}
	return items, nil
}

// admits returns the test for the members from the edge on, upwards or downwards. Known is false if only the server can read its score.
func (e Edge) admits(downwards bool) (test func(Member) bool, known bool) {
	text, open := strings.CutPrefix(e.score, "(")
	score, err := strconv.ParseFloat(text, 64)
	return func(m Member) bool {
		edge := Member{Name: e.name, Score: score}
		if e.kind == "s" {
			edge.Name = m.Name
		}
		order := Compare(m, edge, downwards)
		return order > 0 || order == 0 && !open
	}, err == nil
}

func (g *gathering) full() bool { return g.Count >= 0 && int64(len(g.members)) >= g.Count }

func (g *gathering) add(m Member) error {
	if g.cutoff != nil && Compare(m, *g.cutoff, g.Reverse) > 0 || !g.seen.add(m.Name) {
		return nil
	}
	replaces := g.full()
	g.members = append(g.members, m)
	if !replaces {
		return g.budget.SpendBytes(int64(len(m.Name)+len(m.Text)) + form.ElementOverhead)
	}
	if int64(len(g.members)) >= 2*g.Count {
		g.sort()
		g.cutoff = new(g.members[len(g.members)-1])
	}
	return nil
}

// sort puts the members in order, and drops those past Count.
func (g *gathering) sort() {
	slices.SortFunc(g.members, func(a, b Member) int { return Compare(a, b, g.Reverse) })
	if g.full() {
		g.members = g.members[:g.Count]
	}
}

// scan gathers the members of the whole key that are in the range.
func (g *gathering) scan(inRange func(Member) bool) error {
	scanner := NewScanner(g.ctx, g.conn, "zset", true)
	return scanner.ScanKey(g.Key, func(items []string, _ bool) error {
		var unclear []string
		for pair := range slices.Chunk(items, 2) {
			switch m := NewMember(pair[0], pair[1]); {
			case !inRange(m):
			case g.WithScores && !printedAlike(m.Text):
				unclear = append(unclear, m.Name)
			default:
				m.Name, m.Text = strings.Clone(m.Name), strings.Clone(m.Text) // otherwise one member would keep its whole page in memory
				if err := g.add(m); err != nil {
					return err
				}
			}
		}
		return g.addByName(unclear, inRange)
	})
}

// printedAlike reports whether a score is a short integer. A scan may print any other with more digits than a range does.
func printedAlike(score string) bool {
	_, err := form.ParseInt(score)
	return err == nil && len(score) <= 15
}

// addByName gathers members at the scores that they have now.
func (g *gathering) addByName(names []string, inRange func(Member) bool) error {
	for some := range slices.Chunk(names, scriptedPage/2) {
		scores, err := upstream.Ask(g.ctx, g.conn, scoresScript.Call([]string{g.Key}, some))
		for i := 0; i < len(scores.Elems) && err == nil; i++ {
			if m := NewMember(strings.Clone(some[i]), scores.Elems[i].Str); m.Text != "" && inRange(m) {
				err = g.add(m)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// passTwice gathers the range from its start to its end, and then back. A pass misses a member only if that jumps
// against its direction. So both miss it only if its score both rises and falls during the read.
func (g *gathering) passTwice() error {
	forth := Range{Key: g.Key, Reverse: g.Reverse, WithScores: true, From: g.From, To: g.To, Count: -1}
	back := Range{Key: g.Key, Reverse: !g.Reverse, WithScores: true, From: g.To, To: g.From, Count: -1}
	if err := g.pass(forth, g.full); err != nil {
		return err
	}
	if g.full() {
		g.sort()
		last := g.members[len(g.members)-1]
		back.From = AtMember(last.Name, last.Text)
	}
	return g.pass(back, func() bool { return false })
}

// pass gathers a range page by page, until it ends or there are enough. Each page begins right after the last member of the one before.
func (g *gathering) pass(rest Range, enough func() bool) error {
	for size := min(g.FirstPage, scriptedPage); !enough(); {
		page, err := g.head(rest, size)
		for i := 0; i < len(page.items) && err == nil; i += 2 {
			err = g.add(NewMember(page.items[i], page.items[i+1]))
		}
		if err != nil || page.inRange <= int64(size) {
			return err
		}
		rest.From = Edge{"x", page.last[1], page.last[0]}
		size = nextSize(size, scriptedPage, bytesOf(page.items), size)
	}
	return nil
}
