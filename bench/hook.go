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

	"golang.org/x/sync/errgroup"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
)

var profileRules = []keytamer.Rule{
	{Match: "cart:*", Owner: "checkout"},
	{Match: "rank:*", Type: "zset", Split: &keytamer.Split{}},
	{Match: "profile:*", Type: "hash", Split: &keytamer.Split{Mode: keytamer.Enforce}},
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
	check(errors.Join(errs...))
	return float64(calls.Load()) / time.Since(began).Seconds()
}

func benchHook(b *bench) {
	addr := b.server().Addr
	plain, hooked := closedAtEnd(b, redis.NewClient(&redis.Options{Addr: addr})), closedAtEnd(b, redis.NewClient(&redis.Options{Addr: addr}))
	b.attach(hooked, profileRules...)
	b.fillTwins(plain)
	b.compareTwins("in scope but not split", hooked, plain, noTarget)
	b.split(addr, "start", "--sample", "0", "--until-ready")
	b.flipPauses(addr, hooked)
	b.split(addr, "run", "--stages", "100", "--hold", "0")
	b.compareTwins("split key", hooked, plain, atLeast(0.85))
	b.unmatchedCost(addr)

	addr = b.cluster()[0].Options().Addr
	plainCluster, hookedCluster := b.clusterClient(addr), b.clusterClient(addr)
	b.attach(hookedCluster, profileRules...)
	b.fillTwins(plainCluster)
	b.split(addr, "run", "--sample", "0", "--stages", "100", "--hold", "0")
	b.compareTwins("spread over three primaries", hookedCluster, plainCluster, noTarget)
}

const plainTwin = "plain"

var hookValue = strings.Repeat("v", 56)

func (b *bench) fillTwins(rdb redis.UniversalClient) {
	for _, key := range []string{plainTwin, giantHash} {
		for from := 0; from < hookFields; from += 1000 {
			pairs := make([]string, 0, 2000)
			for i := range 1000 {
				pairs = append(pairs, "tag_"+strconv.Itoa(from+i), hookValue)
			}
			check(rdb.HSet(b.ctx, key, pairs).Err())
		}
	}
}

func (b *bench) split(addr, verb string, flags ...string) {
	b.exec(slices.Concat([]string{b.keytamer(), "split", verb, addr, giantHash, "--execute"}, flags)...)
}

// compareTwins holds the hash under the rule, through the hook, against its twin without.
func (b *bench) compareTwins(phase string, hooked, plain redis.UniversalClient, t target) {
	clients := map[string]redis.UniversalClient{giantHash: hooked, plainTwin: plain}
	for _, verb := range []string{"HGET", "HSET"} {
		pairs := race(5*max(*roundsFlag, 1), func(key string) float64 {
			return b.callers(16, 250*time.Millisecond, func(rng *rand.Rand) error {
				if verb == "HGET" {
					return clients[key].HGet(b.ctx, key, hookField(rng)).Err()
				}
				return clients[key].HSet(b.ctx, key, hookField(rng), hookValue).Err()
			})
		}, giantHash, plainTwin)
		middle := pairs[len(pairs)/2]
		b.compare(fmt.Sprintf("%s a second, %s, 16 callers", verb, phase), "", middle.ours, "go-redis", middle.theirs, t)
	}
}

// flipPauses moves the read switch back and forth under four writers, and notes the slowest write during each move of 16 lanes.
func (b *bench) flipPauses(addr string, hooked *redis.Client) {
	const moves = 100
	m := migrate.New(b.deployment(addr), migrate.Options{})
	var worst atomic.Int64
	ctx, stop := context.WithCancel(b.ctx)
	defer stop()
	var writers errgroup.Group
	for i := range 4 {
		writers.Go(func() error {
			for rng := rand.New(rand.NewPCG(uint64(i), 2)); ctx.Err() == nil; {
				began := time.Now()
				if err := hooked.HSet(b.ctx, giantHash, hookField(rng), i).Err(); err != nil {
					return err
				}
				for took, was := int64(time.Since(began)), worst.Load(); took > was && !worst.CompareAndSwap(was, took); {
					was = worst.Load()
				}
			}
			return nil
		})
	}
	var pauses, rollbacks latencies
	for move := range moves {
		worst.Store(0)
		began := time.Now()
		check(m.SetRead(b.ctx, migrate.Subject{Name: giantHash}, 100*(1-move%2)))
		pauses = append(pauses, time.Duration(worst.Load()))
		if move%2 == 1 {
			rollbacks = append(rollbacks, time.Since(began))
		}
	}
	stop()
	check(writers.Wait())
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
	hooked := b.client(addr)
	b.attach(hooked, profileRules...)
	ns, allocations := measure(hooked)
	b.record("Added to a key that none of 3 rules matches", "ns", ns-bareNs, atMost(100))
	b.record("Allocations added to it", "", allocations-bareAllocations, atMost(0))
}
