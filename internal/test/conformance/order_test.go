package conformance

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// boardSize gives each of 16 buckets more than a page of members.
const boardSize = 6000

// boardMember returns the name of the i-th member of a board. Some names order differently by bytes than by a locale.
func boardMember(i int) string { return []string{"e", "E", "\xff", "e\x00"}[i%4] + strconv.Itoa(i) }

// scorings give the i-th member of a board its score.
var scorings = map[string]func(i int) float64{
	"all tied":  func(int) float64 { return 7 },
	"long ties": func(i int) float64 { return []float64{math.Inf(-1), -0.1, 0, 7, 7, 1e17, math.Inf(1)}[i%7] },
	"fractions": func(i int) float64 { return float64(i*7919%boardSize) / 10 },
	// A hash does not deal like this, but the answers must not rest on that.
	"bucket by bucket": func(i int) float64 { return float64(bucket.Hash(boardMember(i))%16*40) + float64(i%50)/2 },
}

// newBoard returns twins that are ordinary sorted sets.
func (s *site) newBoard(t *testing.T, size int, score func(int) float64) *twins {
	f := &form{name: "half split zset", keyType: zsetType} // every site has its rule
	tw := s.newTwins(t, f, s.apps...)
	for from := 0; from < size; from += 2000 {
		var members []redis.Z
		for i := from; i < min(from+2000, size); i++ {
			members = append(members, redis.Z{Member: boardMember(i), Score: score(i)})
		}
		redistest.Must(t, tw.op.Direct.ZAdd(t.Context(), tw.key, members...))
		redistest.Must(t, tw.op.Direct.ZAdd(t.Context(), tw.twin, members...))
	}
	return tw
}

// deepCommand returns a rank, a count or a range anywhere in a board.
func (g *generator) deepCommand() command {
	bound := func() string {
		return pick(g, "", "", "(") + pick(g, "-inf", "+inf", "7", "0", "-0.1", "1e17", strconv.Itoa(g.IntN(600)))
	}
	offset, count := pick(g, 0, g.IntN(200), g.IntN(boardSize), g.IntN(boardSize), boardSize-g.IntN(40)), pick(g, 1, 2, 10, 10, 50, 256, 257, g.IntN(boardSize))
	scores, limit := g.oneOf("", "withscores"), []string{"limit", strconv.Itoa(offset), strconv.Itoa(pick(g, count, count, count, -1))}
	byRank := pick(g, "zrange", "zrevrange")
	return pick(g, on(pick(g, "zrank", "zrevrank"), boardMember(g.IntN(boardSize+100))), on("zcount", bound(), bound()),
		on(byRank, offset, offset+count-1, scores), on(byRank, -offset-count, -offset-1, scores),
		on(byRank, offset-boardSize, offset+count, scores), on(byRank, offset, pick(g, -1, offset+count-boardSize), scores),
		on("zrangebyscore", pick(g, "-inf", bound()), pick(g, "+inf", bound()), scores, limit),
		on("zrevrangebyscore", pick(g, "+inf", bound()), pick(g, "-inf", bound()), scores, limit))
}

func (tw *twins) sameOrder(stage string) {
	tw.Helper()
	tw.stage = stage
	for range 25 {
		tw.same(alone, tw.deepCommand())
	}
	tw.same(pipeline, on("zcard"), on(pick(tw.generator, "zrange", "zrevrange"), 0, -1, "withscores"),
		on("zrange", math.MaxInt64, math.MaxInt64), on("zrange", math.MinInt64, 2), on("zrange", math.MinInt64, 2-boardSize),
		on("zrangebyscore", "-inf", "+inf", "limit", boardSize-2, math.MaxInt64), on("zrangebyscore", "-inf", "+inf", "limit", math.MaxInt64, 5))
}

// wantALostBucketNoticed deletes a bucket that is not the first in its script.
func (tw *twins) wantALostBucketNoticed() {
	tw.Helper()
	redistest.Must(tw, tw.op.Direct.Del(tw.Context(), tw.op.Anchor(tw.key).LanesOn(bucket.Old)[11].Bucket(0)))
	for _, cmd := range parseAll("zcount K 0 9", "zrank K e0", "zrevrange K 0 9", "zrange K 3000 3001", "zrange K 0 -1") {
		tw.wantError(tw.apps[0], "KTBROKEN", alone, cmd)
	}
}

func TestRanksAndRangesAtAnyDepth(t *testing.T) {
	t.Parallel()
	for _, placement := range []config.Placement{config.Together, config.Spread} {
		t.Run(string(placement), func(t *testing.T) {
			t.Parallel()
			if placement == config.Spread {
				redistest.Slow(t)
			}
			s := newSite(t, redistest.Default, placement == config.Spread)
			for name, score := range scorings {
				if name != "long ties" && (testing.Short() || placement == config.Spread) {
					continue
				}
				t.Run(name, func(t *testing.T) {
					tw := s.newBoard(t, boardSize, score)
					shape := plan.Shape{Type: "zset", Buckets: 1024, Lanes: 16, Placement: placement}
					tw.op.Begin(tw.key, shape)
					tw.op.Copy(tw.key)
					tw.sameOrder("ready")
					tw.op.Complete(tw.key)
					tw.sameOrder("in many buckets")
					tw.op.Begin(tw.key, withBuckets(shape, bucket.OrderedBuckets))
					tw.op.Copy(tw.key)
					tw.op.Read(tw.key, 100)
					tw.sameOrder("resizing")
					tw.op.Complete(tw.key)
					tw.sameOrder("in few buckets")
					tw.wantALostBucketNoticed()
				})
			}
		})
	}
}

// Servers print scores in different ways, and a range goes on from a score as it was printed.
func TestDeepRangesOnOtherServers(t *testing.T) {
	t.Parallel()
	redistest.Slow(t)
	for _, version := range []redistest.Version{redistest.Redis62, redistest.Redis88, redistest.Valkey91} {
		t.Run(version.String(), func(t *testing.T) {
			tw := newSite(t, version, false).newBoard(t, boardSize, func(i int) float64 { return scorings[[]string{"long ties", "fractions"}[i%2]](i) })
			tw.op.Begin(tw.key, plan.Shape{Type: "zset", Buckets: 4, Lanes: 4})
			tw.sameOrder("copying")
			tw.op.Complete(tw.key)
			tw.sameOrder("done")
		})
	}
}

func TestAStaleRouteDoesNotHideAWriteOnTheNewSide(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw := s.newBoard(t, 200, scorings["fractions"])
	tw.op.Begin(tw.key, plan.Shape{Type: "zset", Buckets: 4, Lanes: 4})
	tw.op.Copy(tw.key)
	reads := parseAll("zcard K", "zrevrange K 0 9", "zcount K 0 +inf", "zrevrank K e0")
	tw.sameThrough(s.apps[0], alone, reads...)
	tw.op.Read(tw.key, 50)
	for i := range 20 {
		tw.sameThrough(s.apps[1], alone, on("zadd", 1000+i, fmt.Sprint("new", i)))
	}
	tw.sameThrough(s.apps[0], alone, reads...)
}

// bucketCalls returns how many commands on sorted sets a server has run, in scripts too.
func bucketCalls(t *testing.T, rdb redis.UniversalClient) (total int) {
	for name, stats := range redistest.Must(t, rdb.InfoMap(t.Context(), "commandstats")).Val()["Commandstats"] {
		var calls int
		if _, err := fmt.Sscanf(stats, "calls=%d", &calls); err == nil && strings.HasPrefix(name, "cmdstat_z") {
			total += calls
		}
	}
	return total
}

func TestADeepPageTakesFewCalls(t *testing.T) {
	t.Parallel()
	redistest.Slow(t)
	s := newSite(t, redistest.Default, false)
	for _, c := range []struct {
		stage      string
		size, most int
	}{{"copying", 201_000, 2}, {"done", 20_000, 30 * bucket.OrderedBuckets}} {
		tw := s.newBoard(t, c.size, func(i int) float64 { return float64(i * 7919 % c.size) })
		tw.stage = c.stage
		tw.op.Begin(tw.key, plan.Shape{Type: "zset", Buckets: bucket.OrderedBuckets, Lanes: 16})
		if c.stage == "done" {
			tw.op.Complete(tw.key)
		}
		calls := math.MaxInt
		for range 5 { // the engines' reports add to the count now and then
			before := bucketCalls(t, tw.op.Direct)
			tw.same(alone, on("zrevrange", c.size/2, c.size/2+49, "withscores"))
			calls = min(calls, bucketCalls(t, tw.op.Direct)-before)
		}
		if calls > c.most {
			t.Errorf("%s: a page in the middle takes %d commands, want at most %d", c.stage, calls, c.most)
		}
	}
}

func TestALongRangeIsOneCallWhileTheOriginalKeyServesIt(t *testing.T) {
	t.Parallel()
	tw := newSite(t, redistest.Default, false).newBoard(t, boardSize, scorings["fractions"])
	tw.op.Begin(tw.key, plan.Shape{Type: "zset", Buckets: 4, Lanes: 4})
	calls := math.MaxInt
	for range 5 { // the engines' reports add to the count now and then
		before := bucketCalls(t, tw.op.Direct)
		tw.same(alone, on("zrangebyscore", 10, 500, "withscores"))
		calls = min(calls, bucketCalls(t, tw.op.Direct)-before)
	}
	if calls > 3 {
		t.Errorf("it takes %d commands, want the twin's, a first page and the range itself", calls)
	}
}

func TestWholeReadsAmidWrites(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw := s.newBoard(t, boardSize, scorings["fractions"])
	tw.op.Begin(tw.key, plan.Shape{Type: "zset", Buckets: 4, Lanes: 4})
	tw.op.Complete(tw.key)
	ctx := t.Context()

	t.Run("a range has the members whose scores change", func(t *testing.T) {
		var writer sync.WaitGroup
		stop := make(chan struct{})
		defer writer.Wait()
		defer close(stop)
		writer.Go(func() {
			for round := 0; ; round++ {
				var jumps []redis.Z
				for i := range 100 {
					jumps = append(jumps, redis.Z{Member: boardMember(i), Score: float64((round+i)%2*2000 - 1000)})
				}
				select {
				case <-stop:
					return
				default:
					s.apps[0].ZAdd(ctx, tw.key, jumps...)
				}
			}
		})
		for _, a := range s.apps {
			for _, read := range [][]any{{"zrange", 0, -1}, {"zrangebyscore", -2000, 2000}, {"zrevrangebyscore", 2000, -2000, "limit", 0, boardSize}, {"zrange", 0, boardSize}} {
				all, err := a.Do(ctx, slices.Insert(read, 1, any(tw.key))...).StringSlice()
				if distinct := len(slices.Compact(slices.Sorted(slices.Values(all)))); len(all) != boardSize || distinct != boardSize {
					t.Errorf("%v through the %s: %d members, %d of them distinct, %v, want %d", read, a.door, len(all), distinct, err, boardSize)
				}
			}
		}
	})

	t.Run("a shared read has every write before it", func(t *testing.T) {
		for n, a := range s.apps {
			var readers sync.WaitGroup
			stop := make(chan struct{})
			for range 4 {
				readers.Go(func() {
					for {
						select {
						case <-stop:
							return
						default:
							a.ZCard(ctx, tw.key)
							a.ZRevRange(ctx, tw.key, 0, 0)
							a.ZRevRange(ctx, tw.key, 1, 1)
						}
					}
				})
			}
			const writes = 60
			for i := range writes {
				size := int64(boardSize + n*writes + i + 1)
				name := fmt.Sprint("new ", size)
				err := a.ZAdd(ctx, tw.key, redis.Z{Member: name, Score: float64(size)}).Err()
				count, top := a.ZCard(ctx, tw.key), a.ZRevRange(ctx, tw.key, 0, 0)
				if count.Val() != size || !slices.Equal(top.Val(), []string{name}) {
					t.Errorf("through the %s, after the ZADD of %q (error %v): %v; %v", a.door, name, err, count, top)
					break
				}
			}
			close(stop)
			readers.Wait()
		}
	})
}
