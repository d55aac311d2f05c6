package main

import (
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/bench/dataset"
)

// wholeReads has a read of all of each giant collection. Each returns the size of its reply.
var wholeReads = []struct {
	name string
	read func(*bench, *redis.Client) int
}{
	{"HGETALL", func(b *bench, rdb *redis.Client) int { return len(must(rdb.HGetAll(b.ctx, "profile:tags").Result())) }},
	{"SMEMBERS", func(b *bench, rdb *redis.Client) int {
		return len(must(rdb.SMembers(b.ctx, "campaign:users").Result()))
	}},
	{"ZRANGE", func(b *bench, rdb *redis.Client) int {
		return len(must(rdb.ZRange(b.ctx, "rank:global", 0, -1).Result()))
	}},
	{"ZRANGE WITHSCORES", func(b *bench, rdb *redis.Client) int {
		return len(must(rdb.ZRangeWithScores(b.ctx, "rank:global", 0, -1).Result()))
	}},
	{"LRANGE", func(b *bench, rdb *redis.Client) int {
		return len(must(rdb.LRange(b.ctx, "queue:events", 0, -1).Result()))
	}},
}

func benchPage(b *bench) {
	server := b.serverWith(dataset.Giant, "--slowlog-max-len", "1000000")
	port := b.freePort()
	rules := b.tempFile("keytamer.yaml", `rules: [{match: "*", guard: {ttl: forever, whole_reads: page}}]`)
	b.daemon(port, b.keytamer(), "proxy", "--config", rules, "--upstream", server.Addr, "--listen", port)
	sides := map[string]*redis.Client{"plain": b.client(server.Addr), "hook": b.client(server.Addr), "proxy": b.client("127.0.0.1:" + port)}
	b.attach(sides["hook"], keytamer.Rule{Match: "*", Guard: &keytamer.Guard{TTL: keytamer.Forever, WholeReads: keytamer.Page}})

	for _, whole := range wholeReads {
		elements := whole.read(b, sides["plain"])
		rate := func(side string) float64 {
			began := time.Now()
			got := whole.read(b, sides[side])
			require(got == elements, "%s through the %s gives %d elements, and not %d", whole.name, side, got, elements)
			return float64(elements) / time.Since(began).Seconds() / 1e6
		}
		for _, door := range []string{"hook", "proxy"} {
			pairs := race(max(*roundsFlag, 1), rate, door, "plain")
			b.compare(whole.name+" through the "+door, "M/s", pairs[len(pairs)/2].ours, "plain", pairs[len(pairs)/2].theirs, atLeast(0.6))
		}
		calls := b.serverCalls(sides["plain"], func() { rate("hook") })
		b.record(whole.name+", the server's calls at p99", "ms", milliseconds(calls.percentile(99)), atMost(2))
	}
}

// serverCalls returns how long the server took for each call that reads elements during some work.
func (b *bench) serverCalls(rdb *redis.Client, work func()) (calls latencies) {
	check(rdb.Do(b.ctx, "slowlog", "reset").Err())
	check(rdb.ConfigSet(b.ctx, "slowlog-log-slower-than", "100").Err()) // the calls between the pages would flatter the figure
	work()
	check(rdb.ConfigSet(b.ctx, "slowlog-log-slower-than", "-1").Err())
	for _, entry := range must(rdb.SlowLogGet(b.ctx, 1_000_000).Result()) {
		if entry.ClientAddr != "" && !strings.HasPrefix(entry.ClientAddr, "?") { // what a script calls is a part of that script
			calls = append(calls, entry.Duration)
		}
	}
	if len(calls) == 0 {
		return latencies{100 * time.Microsecond}
	}
	slices.Sort(calls)
	return calls
}
