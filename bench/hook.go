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
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
)

func init() { register("hook", "the hook's cost, and the pause at a flip", benchHook) }

var profileRule = keytamer.Config{Rules: []keytamer.Rule{
	{Match: "cart:*", Owner: "checkout"},
	{Match: "rank:*", Type: "zset", Split: &keytamer.Split{}},
	{Match: "profile:*", Type: "hash", Split: &keytamer.Split{Mode: keytamer.Enforce}},
}}

// attached returns a client with go-redis's default settings and the hook.
func (b *bench) attached(addr string, cfg keytamer.Config) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	b.cleanup(func() { _ = rdb.Close() })
	tamer, err := keytamer.Attach(rdb, cfg)
	b.check(err)
	b.cleanup(tamer.Close)
	return rdb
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
