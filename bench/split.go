package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/bench/dataset"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

func init() {
	register("copy", "the first copy of the giant hash", benchCopy)
	register("hook", "the hook's cost, and the pause at a flip", benchHook)
}

const giantHash = "profile:tags"

var profileRule = keytamer.Config{Rules: []keytamer.Rule{
	{Match: "cart:*", Owner: "checkout"},
	{Match: "rank:*", Type: "zset", Split: &keytamer.Split{}},
	{Match: "profile:*", Type: "hash", Split: &keytamer.Split{Mode: keytamer.Enforce}},
}}

func (b *bench) deployment(addr string) *topology.Deployment {
	address, err := topology.Parse(addr, topology.Options{})
	b.check(err)
	d, err := topology.Connect(b.ctx, address)
	b.check(err)
	b.cleanup(func() { _ = d.Close() })
	return d
}

// attached returns a client with go-redis's default settings and the hook.
func (b *bench) attached(addr string, cfg keytamer.Config) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	b.cleanup(func() { _ = rdb.Close() })
	tamer, err := keytamer.Attach(rdb, cfg)
	b.check(err)
	b.cleanup(tamer.Close)
	return rdb
}

// phaseClock is a migrate.Observer that calls done when the copying is over.
type phaseClock struct{ done func() }

func (phaseClock) Printf(string, ...any) {}

func (c phaseClock) Update(state progress.State) {
	if state.Label == "verifying" {
		c.done()
	}
}

func benchCopy(b *bench) {
	server := b.serverWith(dataset.Giant)
	rdb, d := b.client(server.Addr), b.deployment(server.Addr)
	fields := float64(rdb.HLen(b.ctx, giantHash).Val())
	planner := plan.NewPlanner(d, &keytamer.Config{})
	defer planner.Close()
	p, err := planner.Plan(b.ctx, giantHash, plan.Options{})
	b.check(err)

	// The usual recipe, for as long as it takes to see its rate.
	began, copied := time.Now(), 0
	for cursor := uint64(0); time.Since(began) < 5*time.Second; {
		var page []string
		page, cursor, err = rdb.HScan(b.ctx, giantHash, cursor, "", 500).Result()
		b.check(err)
		for ; len(page) > 0; page, copied = page[2:], copied+1 {
			b.check(rdb.HSet(b.ctx, "recipe:"+strconv.Itoa(copied%p.Buckets), page[0], page[1]).Err())
		}
	}
	recipe := float64(copied) / time.Since(began).Seconds()

	ctx, stop := context.WithCancel(b.ctx)
	defer stop()
	m := migrate.New(d, migrate.Options{Force: true, Observer: phaseClock{stop}})
	subject := migrate.Subject{Name: giantHash}
	b.check(rdb.ConfigResetStat(b.ctx).Err())
	began = time.Now()
	seen := b.bystander(server.Addr, func() {
		_, err = m.Tend(ctx, subject, migrate.Start{Planner: func(context.Context, string) (plan.Shape, error) { return p.Shape, nil }}, nil)
	})
	if took := time.Since(began); ctx.Err() != nil {
		b.compare("First copy, fields a second", "", fields/took.Seconds(), "HSCAN and HSET", recipe, atLeast(7))
	} else {
		b.check(err)
	}
	b.record("First copy, server calls' p99", "ms", b.serverP99(rdb, "evalsha"), atMost(1))
	b.record("First copy, a bystander's p99", "ms", milliseconds(seen.percentile(99)), atMost(5))
	b.check(m.Abort(b.ctx, subject))

	var used usage
	seen = b.bystander(server.Addr, func() {
		used = b.exec(b.keytamer(), "split", "start", server.Addr, giantHash, "--force", "--until-ready", "--execute")
	})
	b.record("`split start`: copy and verify", "s", used.Wall.Seconds(), noTarget)
	b.record("`split start`, a bystander's p99", "ms", milliseconds(seen.percentile(99)), atMost(5))
	b.record("`split start`, peak memory", "MiB", used.peakMiB(), atMost(64))
}

// serverP99 returns a command's p99 in milliseconds, as the server has timed it. That needs Redis 7.0.
func (b *bench) serverP99(rdb *redis.Client, command string) float64 {
	info, err := topology.ReadInfo(b.ctx, rdb, "latencystats")
	b.check(err)
	micros, err := strconv.ParseFloat(info.Pairs("latency_percentiles_usec_" + command)["p99"], 64)
	b.check(err)
	return micros / 1000
}

const hookFields = 200_000

func hookField(rng *rand.Rand) string { return "tag_" + strconv.Itoa(rng.IntN(hookFields)) }

// callers runs call from n goroutines for a while, and returns the calls a second.
func (b *bench) callers(n int, length time.Duration, call func(*rand.Rand) error) float64 {
	var group sync.WaitGroup
	var calls atomic.Int64
	errs, began := make([]error, n), time.Now()
	for i := range n {
		group.Go(func() {
			for rng := rand.New(rand.NewPCG(uint64(i), 1)); errs[i] == nil && time.Since(began) < length; calls.Add(1) {
				errs[i] = call(rng)
			}
		})
	}
	group.Wait()
	b.check(errors.Join(errs...))
	return float64(calls.Load()) / time.Since(began).Seconds()
}

func benchHook(b *bench) {
	server := b.server()
	plain, hooked := redis.NewClient(&redis.Options{Addr: server.Addr}), b.attached(server.Addr, profileRule)
	defer plain.Close()
	value := strings.Repeat("v", 56)
	for _, key := range []string{"plain", giantHash} {
		for from := 0; from < hookFields; from += 1000 {
			pairs := make([]string, 0, 2000)
			for i := range 1000 {
				pairs = append(pairs, "tag_"+strconv.Itoa(from+i), value)
			}
			b.check(plain.HSet(b.ctx, key, pairs).Err())
		}
	}
	keytamerSplit := func(args ...string) {
		b.exec(slices.Concat([]string{b.keytamer(), "split", args[0], server.Addr, giantHash}, args[1:], []string{"--execute"})...)
	}
	compare := func(phase string, t target) {
		for _, verb := range []string{"HGET", "HSET"} {
			var rates [2][]float64
			for range *roundsFlag {
				for side, rdb := range []*redis.Client{hooked, plain} {
					key := []string{giantHash, "plain"}[side]
					rates[side] = append(rates[side], b.callers(16, time.Second, func(rng *rand.Rand) error {
						if verb == "HGET" {
							return rdb.HGet(b.ctx, key, hookField(rng)).Err()
						}
						return rdb.HSet(b.ctx, key, hookField(rng), value).Err()
					}))
				}
			}
			b.compare(fmt.Sprintf("%s a second, %s, 16 callers", verb, phase), "", median(rates[0]), "go-redis", median(rates[1]), t)
		}
	}
	compare("in scope but not split", noTarget)
	keytamerSplit("start", "--sample", "0", "--until-ready")
	b.flipPauses(server.Addr, hooked)
	keytamerSplit("run", "--stages", "100", "--hold", "0")
	compare("split key", atLeast(0.85))
	b.unmatchedCost(server.Addr)
}

// flipPauses moves the read switch back and forth under four writers, and notes the slowest write during each move of 16 lanes.
func (b *bench) flipPauses(addr string, hooked *redis.Client) {
	const moves = 100
	m := migrate.New(b.deployment(addr), migrate.Options{})
	var worst atomic.Int64
	var failure atomic.Pointer[error]
	ctx, stop := context.WithCancel(b.ctx)
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for i := range 4 {
		writers.Go(func() {
			for rng := rand.New(rand.NewPCG(uint64(i), 2)); ctx.Err() == nil; {
				began := time.Now()
				if err := hooked.HSet(b.ctx, giantHash, hookField(rng), i).Err(); err != nil {
					failure.Store(&err)
				}
				for took, was := int64(time.Since(began)), worst.Load(); took > was && !worst.CompareAndSwap(was, took); {
					was = worst.Load()
				}
			}
		})
	}
	var pauses, rollbacks latencies
	for move := range moves {
		worst.Store(0)
		began := time.Now()
		b.check(m.SetRead(b.ctx, migrate.Subject{Name: giantHash}, 100*(1-move%2)))
		if pauses = append(pauses, time.Duration(worst.Load())); move%2 == 1 {
			rollbacks = append(rollbacks, time.Since(began))
		}
	}
	if err := failure.Load(); err != nil {
		b.check(*err)
	}
	slices.Sort(pauses)
	b.record("Longest pause of a writer while 16 lanes flip, p99", "ms", milliseconds(pauses.percentile(99)), atMost(10))
	b.record("Rollback from 100 % under those writers, median", "ms", milliseconds(median(rollbacks)), noTarget)
}

// answerer is the last hook of a chain. It answers in place of the server, so that nanoseconds can be seen.
type answerer struct{}

func (answerer) DialHook(next redis.DialHook) redis.DialHook { return next }

func (answerer) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (answerer) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(context.Context, redis.Cmder) error { return nil }
}

func (b *bench) unmatchedCost(addr string) {
	cmds := make([]redis.Cmder, 1024)
	for i := range cmds {
		cmds[i] = redis.NewStringCmd(b.ctx, "hget", fmt.Sprintf("session:%d:data", 10_000_000+i*7919), "field")
	}
	measure := func(rdb *redis.Client) (ns, allocations float64) {
		rdb.AddHook(answerer{})
		result := testing.Benchmark(func(tb *testing.B) {
			for i := 0; tb.Loop(); i++ {
				_ = rdb.Process(b.ctx, cmds[i%len(cmds)])
			}
		})
		return float64(result.T.Nanoseconds()) / float64(result.N), float64(result.AllocsPerOp())
	}
	bareNs, bareAllocations := measure(b.client(addr))
	ns, allocations := measure(b.attached(addr, profileRule))
	b.record("Added to a key that none of 3 rules matches", "ns", ns-bareNs, atMost(100))
	b.record("Allocations added to it", "", allocations-bareAllocations, atMost(0))
}
