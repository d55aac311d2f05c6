package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// listItem returns an item that a list is likely to have once, several times or not at all.
func (g *generator) listItem() string {
	return pick(g, g.element(), g.element(), "", "limit", "1 2", "\x00\xff\r\n")
}

func (g *generator) listSearch() command {
	options := slices.Concat(g.oneOf("", "", "rank 2", "RANK -1", "rank -3", "rank 0"), g.oneOf("", "count 0", "COUNT 2", "count 1"), g.oneOf("", "", "maxlen 0", "maxlen 9", "MAXLEN 150"))
	if !g.since70 && slices.Contains(options, "0") {
		options = nil
	}
	return pick(g, on("lpos", g.listItem(), options), on("lrem", pick(g, 0, 1, -1, 2, -3, 1<<62), g.listItem()),
		on("linsert", pick(g, "before", "AFTER"), g.listItem(), g.listItem()))
}

// listPopOrMove returns a command that waits only for a moment if the list is empty.
func (g *generator) listPopOrMove() command {
	end := func() string { return pick(g, "left", "RIGHT") }
	if g.since70 && g.IntN(3) == 0 {
		return slices.Concat(parse(pick(g, "lmpop 1 K", "lmpop 2 A K", "blmpop 0.01 1 K")), command{end()}, g.oneOf("", "count 1", "COUNT 9"))
	}
	return pick(g, on("lmove", theKey, end(), end()), on("rpoplpush", theKey), on("blpop", "0.01"), parse("brpop A K 0.01"))
}

// fitsListTransaction leaves out commands of several keys, and searches of a list whose segments may be too many for one script.
func (g *generator) fitsListTransaction(cmd command) bool {
	keys := slices.DeleteFunc(slices.Clone(cmd), func(word string) bool { return word != theKey && word != absentKey })
	return len(keys) == 1 && (!g.lethal || !slices.Contains([]string{"lpos", "lrem", "linsert"}, cmd[0]))
}

// pair is two keys in one slot, each with its twin.
type pair struct{ first, second *twins }

// newPair makes each of two keys absent, ordinary, or as a form has it.
func (s *site) newPair(t *testing.T, f *form, states [2]string) pair {
	var both [2]*twins
	for i, state := range states {
		both[i] = s.newTwins(t, f, s.apps...)
		both[i].rename("{pair}")
		if state != "absent" {
			both[i].fill(few)
		}
		if state == "in parts" {
			f.enter(both[i])
		}
	}
	return pair{both[0], both[1]}
}

// same sends a command in which 1 and 2 follow an @ for the keys, and fails the test unless it does to the twins what it does to them.
func (p pair) same(a app, text string) {
	tw := p.first
	tw.Helper()
	spell := func(first, second string) (args []any) {
		for word := range strings.FieldsSeq(text) {
			args = append(args, strings.NewReplacer("@1", first, "@2", second, "@none", tw.absent, "@set", tw.beside(tw.key)).Replace(word))
		}
		return args
	}
	how := pick(tw.generator, alone, pipeline)
	want := send(tw.Context(), a.direct, how, [][]any{spell(tw.twin, p.second.twin)})
	got := send(tw.Context(), a, how, [][]any{spell(tw.key, p.second.key)})
	untwinned := strings.NewReplacer(tw.twin, tw.key, p.second.twin, p.second.key)
	if got, want := fmt.Sprintf("%#v", got), untwinned.Replace(fmt.Sprintf("%#v", want)); got != want {
		tw.Fatalf("%s, through the %s in RESP%d, %s:\n got %s\nwant %s", text, a.door, a.protocol, how, got, want)
	}
}

var popsAndMoves = map[string][]string{
	"list": {
		"lmove @1 @2 left right", "lmove @2 @1 RIGHT right", "lmove @1 @1 left left", "rpoplpush @1 @2", "rpoplpush @2 @2", "lmove @none @1 left left",
		"blmove @1 @2 right left 0.01", "brpoplpush @2 @1 0.01", "blpop @1 @2 0.01", "brpop @none @2 @1 0.01", "blpop @1 @1 .01",
		"lmpop 2 @1 @2 left", "lmpop 3 @none @2 @1 right count 9", "blmpop 0.01 2 @2 @1 LEFT COUNT 2",

		"lmove @1 @set left left", "lmove @set @1 left left", "blpop @set @1 0.01", "brpop @1 @set 0.01",
		"lmove @1 @2 up left", "lmove @1 @2 left", "blmove @1 @2 left left soon", "blmove @1 @2 left down soon", "brpoplpush @1 @2 -1", "blpop @1 @2 nan",
		"blpop @1 1e300", "lmpop 1 @1 min", "lmpop 1 @1 left count 0", "lmpop 1 @1 left count", "lmpop 1 @1 left count 1 count 1", "blmpop x 1 @1 up",
	},
	"zset": {
		"bzpopmin @1 @2 0.01", "bzpopmax @none @2 @1 0.01", "zmpop 2 @1 @2 min", "zmpop 3 @none @2 @1 MAX count 9", "bzmpop 0.01 2 @2 @1 min COUNT 2",
		"bzpopmin @set @1 0.01", "bzpopmax @1 -1", "zmpop 1 @1 left", "bzmpop 0.01 1 @1 min count 0",
	},
}

func TestPopsAndMovesAnswerAsTheServerDoes(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Redis88, !testing.Short())
	states := [][2]string{{"in parts", "in parts"}, {"in parts", "ordinary"}, {"absent", "in parts"}}
	for _, f := range s.forms {
		lines := popsAndMoves[f.keyType.name]
		if lines == nil {
			continue
		}
		for _, both := range states {
			t.Run(fmt.Sprint(f.name, both), func(t *testing.T) {
				p := s.newPair(t, f, both)
				for _, at := range p.first.Perm(len(lines)) {
					p.same(pick(p.first.generator, s.apps...), lines[at])
				}
				p.first.sameContent()
				p.second.sameContent()
			})
		}
	}
}

// The list has far more segments than one script goes through, so searches pause, and shifts are settled in further calls.
func TestSearchesFarFromTheEnds(t *testing.T) {
	t.Parallel()
	const length = 1200
	s := newSite(t, redistest.Default, false)
	for _, size := range []int{2, 100} {
		tw := s.newTwins(t, halfSegmented(), s.apps...)
		tw.elements = length
		items := names(length)
		for i := 0; i < length; i += 1 + tw.IntN(12) {
			items[i] = "limit"
		}
		tw.same(alone, on("rpush", items))
		tw.turnList(size, false)
		for range 30 {
			tw.stage = "in segments of " + strconv.Itoa(size)
			for moved := 0; moved < 50; moved += size {
				tw.moveItems(size)
			}
			tw.same(alone, on("lpos", "limit", "rank", pick(tw.generator, 1, -150), "count", 0))
			tw.same(alone, pick(tw.generator, on("lrem", 0, tw.element()), on("lrem", pick(tw.generator, 3, -3), "limit"), on("linsert", "after", tw.element(), "limit")))
		}
		tw.same(alone, on("lrem", pick(tw.generator, 0, -length), "limit"))
		tw.sameContent()
		tw.checkSegments()
	}
}
