package conformance

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	storedform "github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// onEachPlacement runs a test on one server with keys that are together, and on a cluster with spread ones.
func onEachPlacement(t *testing.T, test func(*testing.T, *site, config.Placement)) {
	t.Parallel()
	for _, placement := range []config.Placement{config.Together, config.Spread} {
		t.Run(string(placement), func(t *testing.T) {
			t.Parallel()
			if placement == config.Spread {
				redistest.Slow(t)
			}
			test(t, newSite(t, redistest.Default, placement == config.Spread), placement)
		})
	}
}

// bigTwins returns ordinary twins of a type, under a rule that every site has.
func (s *site) bigTwins(t *testing.T, keyType *keyType, size int) *twins {
	name := map[string]string{"hash": "hash", "set": "half split set", "zset": "half split zset"}[keyType.name]
	return s.newTwins(t, &form{name: name, keyType: keyType}, s.apps...).fill(size)
}

// layouts takes the key through the arrangements in which pops, picks and ranges take different paths, and yields the name of each.
func (tw *twins) layouts(placement config.Placement) iter.Seq[string] {
	op, key := tw.op, tw.key
	shape := plan.Shape{Type: tw.form.keyType.name, Buckets: bucket.OrderedBuckets, Lanes: 4, Placement: placement}
	return func(yield func(string) bool) {
		for _, step := range []struct {
			name string
			do   func()
		}{
			{"copying", func() { op.Begin(key, shape) }},
			{"gray read", func() { op.Copy(key); op.Read(key, 50) }},
			{"few buckets", func() { op.Complete(key) }},
			{"resizing", func() { op.Begin(key, withBuckets(shape, 1024)); op.Copy(key); op.Read(key, 50) }},
			{"many buckets", func() { op.Complete(key) }},
		} {
			step.do()
			if !yield(step.name) {
				return
			}
		}
	}
}

// modesOn returns the ways in which any command may be sent to a key.
func modesOn(placement config.Placement) []mode {
	if placement == config.Spread {
		return []mode{alone}
	}
	return []mode{alone, transaction}
}

func (g *generator) nameCommand() command {
	end := func() string {
		return pick(g, "-", "+", "[", "(e", "[\xff", "["+boardMember(g.IntN(2000)), "("+boardMember(g.IntN(2000)), "["+boardMember(g.IntN(2000)))
	}
	limit := g.oneOf("", fmt.Sprint("limit ", pick(g, 0, g.IntN(20), g.IntN(1500), -1), pick(g, 0, 1, 10, 700, -1)))
	return pick(g, on("zlexcount", end(), end()), on("zrangebylex", pick(g, "-", end()), pick(g, "+", end()), limit),
		on("zrevrangebylex", pick(g, "+", end()), pick(g, "-", end()), limit), on("zrange", end(), end(), "BYLEX", g.oneOf("", "rev"), limit))
}

func TestRangesByName(t *testing.T) {
	onEachPlacement(t, func(t *testing.T, s *site, placement config.Placement) {
		tw := s.newBoard(t, 2000, scorings["all tied"])
		removals := parseAll("zremrangebylex K [E1 (E13", "zremrangebylex K (e5 [e6", "zremrangebylex K [\xff +", "zremrangebylex K - (E2", "zremrangebylex K - +")
		for tw.stage = range tw.layouts(placement) {
			for _, how := range modesOn(placement) {
				for range 15 {
					tw.same(how, tw.nameCommand())
				}
				tw.same(how, parseAll("zlexcount K a +", "zrangebylex K - + withscores", "zrange K - + bylex byscore", "zremrangebylex K [a b", "zrangebylex K - + limit 1")...)
			}
			tw.same(pick(tw.generator, modesOn(placement)...), removals[0])
			removals = removals[1:]
			tw.sameContent()
		}
	})
}

func TestLongPopsAndRemovals(t *testing.T) {
	onEachPlacement(t, func(t *testing.T, s *site, placement config.Placement) {
		tw := s.newBoard(t, 3*boardSize, func(i int) float64 { return float64(i % 3000) })
		tw.same(alone, on("expire", tw.seconds()))
		low := 0
		for tw.stage = range tw.layouts(placement) {
			low += 400
			tw.same(alone, on("zpopmin"), on("zpopmax", 530), on("zremrangebyscore", low, low+100), on("zremrangebyrank", 7, 600),
				on("zremrangebyrank", -620, -9), on("zpopmin", -1), on("zpopmin", 1, 2), on("zcard"))
			size := int(redistest.Must(t, tw.op.Direct.ZCard(t.Context(), tw.twin)).Val())
			tw.same(alone, on("zremrangebyrank", 0, 550-size), on("zremrangebyrank", size-570, -1), on("zremrangebyrank", 5, 575-size))
			tw.sameContent()
		}
		tw.same(alone, on("zremrangebyscore", "-inf", 2200), on("zpopmax", 1<<62), on("zpopmin"), on("zpopmin", 2), on("exists"), on("zadd", 1, "e"), on("ttl"))
	})
}

func TestDeepRangesInTransactions(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw := s.newBoard(t, boardSize, func(i int) float64 { return scorings[[]string{"long ties", "fractions"}[i%2]](i) })
	for tw.stage = range tw.layouts(config.Together) {
		for range 15 {
			tw.same(transaction, on("zadd", tw.IntN(9), boardMember(tw.IntN(2*boardSize))), tw.deepCommand())
		}
	}
}

// pickVerbs has each type's command for random picks, and its option for values.
var pickVerbs = map[*keyType][]string{hashType: {"hrandfield", "withvalues"}, setType: {"srandmember"}, zsetType: {"zrandmember", "withscores"}}

// flatten returns the items of a reply, in whichever shape.
func flatten(reply any) (items []string) {
	if sorted, isSet := reply.([]string); isSet {
		return sorted
	}
	nested, isArray := reply.([]any)
	if !isArray {
		return []string{fmt.Sprint(reply)}
	}
	for _, item := range nested {
		items = append(items, flatten(item)...)
	}
	return items
}

func TestRandomPicks(t *testing.T) {
	const size = 300
	onEachPlacement(t, func(t *testing.T, s *site, placement config.Placement) {
		for keyType, verb := range pickVerbs {
			if keyType == setType && testing.Short() {
				continue
			}
			tw := s.bigTwins(t, keyType, size)
			for tw.stage = range tw.layouts(placement) {
				for _, how := range modesOn(placement) {
					tw.checkPicks(how, verb, size)
				}
			}
		}
	})
}

func (tw *twins) checkPicks(how mode, verb []string, size int) {
	tw.Helper()
	a, width := pick(tw.generator, tw.apps...), len(verb)
	picks := func(rdb redis.UniversalClient, key string, count int) (times map[string]int, total int) {
		reply := tw.send(rdb, key, how, on(verb[0], count, verb[1:]))[0]
		if nested, _ := reply.([]any); width == 2 && (len(nested) == len(flatten(reply))) != (a.protocol == 2) {
			tw.Fatalf("%s, %s: %s gives %.80v in RESP%d", tw.stage, how, verb, reply, a.protocol)
		}
		times = map[string]int{}
		for element := range slices.Chunk(flatten(reply), width) {
			times[strings.Join(element, "=")]++
			total++
		}
		return times, total
	}
	all, _ := picks(a.direct, tw.twin, size)
	// There are 30 draws for each element. The server's own picks from a table are only roughly fair: they give some 1 and some 85.
	// A bucket that is left out, or drawn far too often, still breaks these bounds.
	for count, want := range map[int]int{1: 1, 40: 40, 200: 200, 1000: size, -3: 3, -30 * size: 30 * size} {
		times, total := picks(a, tw.key, count)
		if total != want || count > 0 && len(times) != want || count == -30*size && len(times) < size*98/100 {
			tw.Errorf("%s, %s: %s %d gives %d elements, %d of them distinct", tw.stage, how, verb, count, total, len(times))
		}
		for element, n := range times {
			if all[element] == 0 || n > 150 {
				tw.Fatalf("%s, %s: %s %d gives %q %d times, which the twin has %d times", tw.stage, how, verb, count, element, n, all[element])
			}
		}
	}
	if one, isString := tw.send(a, tw.key, how, on(verb[0]))[0].(string); !isString || !strings.HasPrefix(one, "e") {
		tw.Errorf("%s, %s: %s gives %q", tw.stage, how, verb[0], one)
	}
	tw.same(how, on(verb[0], 0), on(verb[0], "x"), on(verb[0], 1, "wrong"), on(verb[0], 1, verb[1:], "extra"))
}

func TestSetPopsTakeWhatTheyGive(t *testing.T) {
	redistest.Slow(t)
	onEachPlacement(t, func(t *testing.T, s *site, placement config.Placement) {
		tw := s.bigTwins(t, setType, 7000)
		tw.same(alone, on("expire", tw.seconds()))
		pop := func(how mode, cmd command, want int) {
			taken := flatten(tw.send(pick(tw.generator, tw.apps...), tw.key, how, cmd)[0])
			if removed := tw.send(tw.op.Direct, tw.twin, alone, on("srem", taken))[0]; len(taken) != want || removed != int64(want) {
				t.Fatalf("%s, %s: %q gives %d members, of which the twin had %v, want %d", tw.stage, how, cmd, len(taken), removed, want)
			}
		}
		for tw.stage = range tw.layouts(placement) {
			for _, how := range modesOn(placement) {
				pop(how, on("spop"), 1)
				pop(how, on("spop", 600), 600)
				tw.same(how, on("spop", 0), on("spop", -1), on("spop", 1, 2), on("scard"))
			}
			tw.sameContent()
		}
		pop(alone, on("spop", 1<<40), int(redistest.Must(t, tw.op.Direct.SCard(t.Context(), tw.twin)).Val()))
		tw.same(alone, on("spop"), on("spop", 2), on("srandmember"), on("srandmember", -2), on("sadd", "e"), on("ttl"))
	})
}

func TestAMoveThatFindsNothingHidesNoSplitKeyFromItsPipeline(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw := s.newTwins(t, &form{name: "hash", keyType: setType}, s.apps...).fill(few) // a rule for hashes serves a set too
	tw.op.Begin(tw.key, plan.Shape{Type: "set", Buckets: 8, Lanes: 4})
	for _, a := range s.apps {
		tw.sameThrough(a, pipeline, parseAll("sadd K new", "smove A K e1", "scard K")...)
	}
}

func TestAMoveOfAMissingMemberChecksItsDestination(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw := s.newTwins(t, &form{name: "hash", keyType: setType}, s.apps...).fill(few) // a rule for hashes serves a set too
	tw.op.Begin(tw.key, plan.Shape{Type: "set", Buckets: 8, Lanes: 4})
	tw.same(alone, parseAll("smove K A missing", "set A v", "smove K A missing", "smove K A e1", "del A")...)
	tw.sameContent()
}

// A guarded write gives an empty key its deadline first. Workers that poll the key must not take that away again.
func TestARemovalThatFindsNothingLeavesTheDeadlineOfAnEmptyKey(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	for keyType, removals := range map[*keyType][]command{
		zsetType: parseAll("zpopmin K", "zrem K e1", "zremrangebyrank K 0 -1"),
		setType:  parseAll("spop K", "srem K e1"),
	} {
		tw := s.newTwins(t, &form{name: "hash", keyType: keyType}, s.apps...).fill(1)
		tw.op.Begin(tw.key, plan.Shape{Type: keyType.name, Buckets: 8, Lanes: 4})
		tw.op.Complete(tw.key)
		tw.same(alone, removals[0])
		_, _, err := tw.op.Store().Expire(t.Context(), tw.op.Anchor(tw.key), storedform.Expiry{Kind: storedform.ExpireIn, Ms: 3_600_000})
		tw.op.Must(err)
		tw.same(transaction, removals...)
		if tw.op.Anchor(tw.key).ExpireAt == 0 {
			t.Errorf("%q have taken the deadline", removals)
		}
	}
}

func TestGoRedisReadsEverydayReplies(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	h, z := s.bigTwins(t, hashType, 1), s.bigTwins(t, zsetType, 40)
	for _, tw := range []*twins{h, z} {
		tw.op.Begin(tw.key, plan.Shape{Type: tw.form.keyType.name, Buckets: 8, Lanes: 4})
	}
	ctx := t.Context()
	replies := func(rdb redis.UniversalClient, hash, zset string) string {
		_, popped, err := rdb.ZMPop(ctx, "max", 2, z.absent, zset).Result()
		return fmt.Sprint(rdb.HRandFieldWithValues(ctx, hash, -2).Val(), rdb.ZPopMin(ctx, zset).Val(), rdb.ZPopMax(ctx, zset, 2).Val(), popped, err)
	}
	for _, a := range s.apps {
		if got, want := replies(a, h.key, z.key), replies(a.direct, h.twin, z.twin); got != want {
			t.Errorf("through the %s in RESP%d: got %s, want %s", a.door, a.protocol, got, want)
		}
	}
}
