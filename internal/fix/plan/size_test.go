package plan_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestBuckets(t *testing.T) {
	for _, c := range []struct {
		elements, bytes int64
		headroom        float64
		want            int
	}{
		{2_000_000, 200_000_000, 1, 2048},
		{2_000_000, 200_000_000, 2, 4096},
		{2_048_001, 0, 1, 4096},
		{100, 33 << 20, 1, 64},
		{math.MaxInt64, 0, 1000, bucket.MaxBuckets},
	} {
		if got := plan.Buckets(c.elements, c.bytes, c.headroom); got != c.want {
			t.Errorf("Buckets(%d, %d, %g) = %d, want %d", c.elements, c.bytes, c.headroom, got, c.want)
		}
	}
}

// The bucket hash is linear, so names in a sequence need not fall as chance would have them.
func TestLargestBucketHoldsForTheRealHash(t *testing.T) {
	for _, format := range []string{"%d", "user:%d", "%012d", "tag_%x:eu"} {
		hashes := make([]uint32, 500_000)
		for i := range hashes {
			hashes[i] = bucket.Hash(fmt.Sprintf(format, i))
		}
		for _, elements := range []int{8000, 130_000, len(hashes)} {
			for _, limit := range []int64{128, 512} {
				sizes := make([]int64, plan.PackedBuckets(int64(elements), limit))
				for _, hash := range hashes[:elements] {
					sizes[int(hash)%len(sizes)]++
				}
				if got := slices.Max(sizes); got > limit || got < limit/4 {
					t.Errorf("%d names like %q in %d buckets: the largest has %d, want a little under %d", elements, format, len(sizes), got, limit)
				}
			}
		}
	}
}

// site is a deployment with a planner.
type site struct {
	*splittest.Operator
	t       *testing.T
	servers splittest.Servers
	cfg     config.Config
}

func newSite(t *testing.T, servers splittest.Servers) *site {
	neverHot := config.Config{Hot: config.Hot{Capacity: 1e9, Network: 1 << 40}} // however fast the machine is
	return &site{Operator: splittest.NewOperator(t, servers), t: t, servers: servers, cfg: neverHot}
}

func (s *site) plan(key string, opts plan.Options) *plan.Plan {
	s.t.Helper()
	planner := plan.NewPlanner(s.Deployment, &s.cfg)
	defer planner.Close()
	p, err := planner.Plan(s.t.Context(), key, opts)
	s.Must(err)
	return p
}

// fill sends verb with the arguments of each of n elements.
func (s *site) fill(verb, key string, n int, element func(i int) []any) {
	for from := 0; from < n; from += 1000 {
		args := []any{verb, key}
		for i := from; i < min(from+1000, n); i++ {
			args = append(args, element(i)...)
		}
		redistest.Must(s.t, s.Direct.Do(s.t.Context(), args...))
	}
}

// stored returns the memory of the keys that match a pattern, and how many have each encoding.
func (s *site) stored(pattern string) (bytes int64, encodings map[string]int) {
	encodings = map[string]int{}
	replies, err := s.Direct.Pipelined(s.t.Context(), func(pipe redis.Pipeliner) error {
		for _, name := range s.Keys(pattern) {
			pipe.MemoryUsage(s.t.Context(), name, 0)
			pipe.ObjectEncoding(s.t.Context(), name)
		}
		return nil
	})
	s.Must(err)
	for pair := range slices.Chunk(replies, 2) {
		bytes += pair[0].(*redis.IntCmd).Val()
		encodings[pair[1].(*redis.StringCmd).Val()]++
	}
	return bytes, encodings
}

func field(valueBytes int) func(int) []any {
	return func(i int) []any { return []any{fmt.Sprint("user:", i), strings.Repeat("v", valueBytes)} }
}

func member(i int) []any { return []any{fmt.Sprint("user:", i)} }

func scored(i int) []any { return []any{1_700_000_000_000 + i, fmt.Sprint("user:", i)} }

func near(got, want int64, tolerance float64) bool {
	return math.Abs(float64(got-want)) <= tolerance*float64(want)
}

func TestBucketsStayCompact(t *testing.T) {
	// 8,100 elements have a mean just under the limit in 16 buckets of 512, and in 64 of 128.
	const elements = 8100
	for _, c := range []struct {
		name, verb string
		version    redistest.Version
		args       []string
		element    func(int) []any
		ordered    string
		buckets    int
		encoding   string
	}{
		{"hash", "hset", "redis-7.4", nil, field(32), "", 64, "listpack"},
		{"hash on 6.2", "hset", "redis-6.2", nil, field(32), "", 64, "ziplist"},
		{"hash on 8.8", "hset", "redis-8.8", nil, field(32), "", 64, "listpack"},
		{"hash on Valkey", "hset", "valkey-9.1", nil, field(32), "", 64, "listpack"},
		{"lower limit", "hset", "", []string{"--hash-max-listpack-entries", "128"}, field(32), "", 128, "listpack"},
		{"wide values", "hset", "redis-7.4", nil, field(100), "", 16, "hashtable"},
		{"wide values allowed", "hset", "redis-7.4", []string{"--hash-max-listpack-value", "128"}, field(100), "", 64, "listpack"},
		{"zset", "zadd", "redis-7.4", nil, scored, plan.No, 128, "listpack"},
		{"zset read by rank", "zadd", "redis-7.4", nil, scored, "", 16, "skiplist"},
		{"set", "sadd", "redis-7.4", nil, member, "", 128, "listpack"},
		{"set before 7.2", "sadd", "redis-6.2", nil, member, "", 16, "hashtable"},
		{"integers", "sadd", "redis-6.2", nil, func(i int) []any { return []any{1_000_000 + i} }, "", 32, "intset"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newSite(t, splittest.Standalone(c.version.Start(t, c.args...)))
			s.fill(c.verb, "k", elements, c.element)
			before, _ := s.stored("k")
			opts := plan.Options{Headroom: 1, Given: plan.Given{Ordered: c.ordered}}
			p := s.plan("k", opts)
			if p.Remedy != plan.Split || p.Buckets != c.buckets || p.Forecast.Encoding != c.encoding {
				t.Fatalf("got\n%s\nwant %d buckets as %s", plan.Review{Plan: p}.Sheet().Text(), c.buckets, c.encoding)
			}
			s.Begin("k", p.Shape)
			s.Complete("k")
			after, encodings := s.stored("kt:*:*:b[0-9]*:k")
			t.Logf("%d bytes before, %d after, %d forecast", before, after, p.Forecast.MemoryBytes)
			if encodings[c.encoding] != c.buckets {
				t.Errorf("encodings %v, want %d of %s", encodings, c.buckets, c.encoding)
			}
			if !near(p.Forecast.MemoryBytes, after, 0.2) {
				t.Errorf("forecast %d bytes, but the buckets take %d", p.Forecast.MemoryBytes, after)
			}
			if c.buckets > 16 && float64(after) > 0.85*float64(before) {
				t.Errorf("the buckets take %d bytes and the key took %d, want a saving", after, before)
			}
			if again := s.plan("k", opts); again.Remedy != plan.None || again.Elements != elements || !near(again.MemoryBytes, after, 0.1) || again.Encoding != c.encoding {
				t.Errorf("planned again: %+v, want no remedy for %d bytes", again, after)
			}
		})
	}
}

func TestAnOrderedSetGetsFewBucketsInOneSlotAPrimary(t *testing.T) {
	s := newSite(t, splittest.Cluster(redistest.StartCluster(t, 3, 0)))
	s.cfg.Big.Elements = 100
	s.fill("zadd", "k", 3000, scored)
	opts := plan.Options{Headroom: 1000}
	s.Begin("k", s.plan("k", plan.Options{Buckets: 256}).Shape)
	s.Complete("k")

	p := s.plan("k", opts)
	if p.Remedy != plan.Resize || p.Buckets != bucket.OrderedBuckets || !advises(p, "Its buckets stay large") {
		t.Fatalf("got\n%s\nwant a resize to %d buckets", plan.Review{Plan: p}.Sheet().Text(), bucket.OrderedBuckets)
	}
	s.Begin("k", p.Shape)
	s.Complete("k")
	if slots := s.Anchor("k").Old.Slots(); slots != 3 {
		t.Errorf("its buckets lie in %d slots, want 3", slots)
	}
	if p := s.plan("k", opts); p.Remedy != plan.None {
		t.Errorf("planned again: %s, since %s; want none", p.Remedy, p.Reason)
	}
}

func TestResizeAndMerge(t *testing.T) {
	s := newSite(t, splittest.Cluster(redistest.StartCluster(t, 3, 0)))
	ids := rand.New(rand.NewPCG(1, 2))
	s.fill("hset", "k", 8100, func(int) []any { return []any{ids.Uint64(), strings.Repeat("v", 32)} })
	whole, _ := s.stored("k")

	// Sized by the mean, some buckets are tables. The planner sees that from the buckets themselves.
	byMean := s.plan("k", plan.Options{Buckets: 16})
	s.Begin("k", byMean.Shape)
	if p := s.plan("k", plan.Options{}); p.Remedy != plan.None || p.Verb != "status" || p.Elements != 8100 {
		t.Errorf("while it moves: %+v, want to be sent to status", p)
	}
	s.Complete("k")
	if _, encodings := s.stored("kt:*:*:b[0-9]*:k"); encodings["hashtable"] == 0 {
		t.Fatalf("encodings %v: the mean would have been enough to size by", encodings)
	}
	p := s.plan("k", plan.Options{Headroom: 1})
	if p.Remedy != plan.Resize || p.BucketsNow != 16 || p.Buckets != 64 || p.Lanes != 16 || p.Placement != config.Spread {
		t.Fatalf("got %+v, want a resize from 16 to 64 spread buckets", p)
	}
	s.Begin("k", p.Shape)
	s.Complete("k")
	if p := s.plan("k", plan.Options{Headroom: 1, Given: plan.Given{Atomic: plan.Yes}}); p.Remedy != plan.Resize || p.Buckets != 64 || p.Placement != config.Together {
		t.Errorf("for transactions: %+v, want the same buckets together", p)
	}

	planner := plan.NewPlanner(s.Deployment, &s.cfg)
	defer planner.Close()
	merge, err := planner.PlanMerge(t.Context(), "k")
	s.Must(err)
	if merge.Remedy != plan.Merge || merge.Buckets != 0 || !near(merge.RoomBytes, whole, 0.2) {
		t.Errorf("merge: %+v, want room for the %d bytes of a table", merge, whole)
	}
}
