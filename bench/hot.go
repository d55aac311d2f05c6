package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/traffic/count"
)

const saleKey = "product:1"

func benchHot(b *bench) {
	addr := b.server().Addr
	check(b.client(addr).Set(b.ctx, saleKey, strings.Repeat("v", 100), 0).Err())
	b.hotCounting()
	b.hotCache(addr)
	b.hotCopies()
}

// quickestNanos returns the nanoseconds of each call, in the quickest of many short turns that they take in turn.
func quickestNanos(calls ...func(i int)) []float64 {
	const turn = 1 << 14
	best := slices.Repeat([]float64{math.Inf(1)}, len(calls))
	for round := range 10 * *roundsFlag {
		for side, call := range calls {
			began := time.Now()
			for i := range turn {
				call(round*turn + i)
			}
			best[side] = min(best[side], float64(time.Since(began))/turn)
		}
	}
	return best
}

func (b *bench) hotCounting() {
	const n = 1 << 12
	zipf, keys, counter := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, 1_000_000), make([]string, n), count.New()
	for i := range keys {
		keys[i] = "user:" + strconv.FormatUint(zipf.Uint64(), 10)
	}
	took := quickestNanos(func(i int) { count.Add(counter, &count.Call[string]{Key: keys[i%n], Sent: 20, Received: 100}) })
	b.record("Count a command in the sketch, Zipf keys", "ns", took[0], atMost(50))
}

func (b *bench) hotCache(addr string) {
	ours := b.client(addr)
	tamer := b.attach(ours, keytamer.Rule{Match: "product:*", Cache: &keytamer.Cache{TTL: keytamer.Duration(3 * time.Second), MaxEntries: 100_000, MaxBytes: 64 << 20}})
	peer := must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, ForceSingleClient: true}))
	b.cleanup(peer.Close)
	builtIn := redis.NewClient(&redis.Options{Addr: addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{MaxEntries: 100_000}})
	defer builtIn.Close()
	took := quickestNanos(
		func(int) { check(ours.Get(b.ctx, saleKey).Err()) },
		func(int) { check(peer.DoCache(b.ctx, peer.B().Get().Key(saleKey).Cache(), 3*time.Second).Error()) },
		func(int) { check(builtIn.Get(b.ctx, saleKey).Err()) })
	b.compare("A cache hit", "ns", took[0], "rueidis DoCache", took[1], atMost(1.5))
	b.compare("A cache hit", "ns", took[0], "go-redis's own cache", took[2], atMost(1/2.5))

	writer, before := b.client(addr), tamer.Stats().Caches[0]
	for range 100 {
		check(writer.Set(b.ctx, saleKey, "changed", 0).Err())
		for began := time.Now(); time.Since(began) < 10*time.Millisecond; {
			check(ours.Get(b.ctx, saleKey).Err())
		}
	}
	after := tamer.Stats().Caches[0]
	hits, misses := float64(after.Hits-before.Hits), float64(after.Misses-before.Misses)
	b.record("Reads kept off Redis, with a write every 10 ms", "%", 100*hits/(hits+misses), atLeast(99))
}

func (b *bench) hotCopies() {
	const reads = 30_000
	nodes := b.cluster()
	rdb := b.clusterClient(nodes[0].Options().Addr)
	tamer := b.attach(rdb, keytamer.Rule{Match: "product:*", Copies: &keytamer.Copies{Count: primaries}})
	check(rdb.Set(b.ctx, saleKey, "v", 0).Err())
	for tamer.Stats().Copies.Hits == 0 {
		check(rdb.Get(b.ctx, saleKey).Err())
	}
	for _, node := range nodes {
		check(node.ConfigResetStat(b.ctx).Err())
	}
	for range reads / 100 {
		pipe := rdb.Pipeline()
		for range 100 {
			pipe.Get(b.ctx, saleKey)
		}
		must(pipe.Exec(b.ctx))
	}
	var total, most float64
	for _, node := range nodes {
		commands := float64(b.info(node, "stats").Int("total_commands_processed"))
		total, most = total+commands, max(most, commands)
	}
	b.record("The busiest of three primaries' share of all commands, with copies", "%", 100*most/total, atMost(40))
}
