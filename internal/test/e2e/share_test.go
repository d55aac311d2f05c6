package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// sharedKey splits a guarded hash, and returns the server and its rule.
func sharedKey(t *testing.T) (*redistest.Server, *splittest.Operator, config.Config) {
	server := redistest.Start(t)
	op, cfg := splittest.NewOperator(t, splittest.Standalone(server)), splittest.Enforce("k", "hash", config.Together)
	cfg.Rules[0].Guard = &config.Guard{TTL: config.Lifetime(time.Hour)}
	splittest.Fill(t, op.Direct, "k", "hash", 10)
	op.Begin("k", plan.Shape{Type: "hash", Buckets: 8, Lanes: 4})
	op.Complete("k")
	return server, op, cfg
}

func TestCallersThatShareAScriptGetTheirOwnReplies(t *testing.T) {
	t.Parallel()
	const callers, rounds = 32, 200
	server, op, cfg := sharedKey(t)
	rdb, ctx := splittest.Hook(t, splittest.Standalone(server), cfg), t.Context()
	rdb.AddHook(passing{}) // go-redis builds the chain again
	redistest.Must(t, op.Direct.(*redis.Client).ConfigResetStat(ctx))
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			field, rng := "c"+strconv.Itoa(caller), rand.New(rand.NewPCG(1, uint64(caller)))
			for round := range int64(rounds) {
				// Some give up while they wait, and the others' places in the group must not shift.
				short, cancel := context.WithTimeout(ctx, time.Duration(rng.IntN(300))*time.Microsecond)
				rdb.HGet(short, "k", "e1")
				cancel()
				if got, err := rdb.HIncrBy(ctx, "k", field, int64(caller+1)).Result(); got != (round+1)*int64(caller+1) || err != nil {
					t.Errorf("caller %d, round %d: HINCRBY = %d, %v", caller, round, got, err)
					return
				}
			}
		})
	}
	group.Wait()
	info, err := topology.ReadInfo(ctx, op.Direct, "commandstats")
	op.Must(err)
	if scripts, _ := strconv.Atoi(info.Pairs("cmdstat_evalsha")["calls"]); scripts == 0 || scripts >= callers*rounds {
		t.Errorf("%d writes took %d scripts, want fewer", callers*rounds, scripts)
	}
	if ttl := rdb.TTL(ctx, "k").Val(); ttl < time.Minute {
		t.Errorf("TTL = %v, want the guard's hour", ttl)
	}
}

type passing struct{}

func (passing) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (passing) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (passing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// The callers hold every connection of the pool, so a shared script would find none.
func TestCallersKeepToTheirOwnConnections(t *testing.T) {
	t.Parallel()
	const callers = 8
	server, _, cfg := sharedKey(t)
	ctx, servers := t.Context(), splittest.Standalone(server)
	servers.Client = func() redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: callers, MaxActiveConns: callers, ReadTimeout: time.Minute})
	}
	rdb := splittest.Hook(t, servers, cfg).(*redis.Client)
	defer rdb.Close()
	conns, errs := make([]*redis.Conn, callers), make([]error, callers)
	for i := range conns {
		conns[i] = rdb.Conn()
		defer conns[i].Close()
		redistest.Eventually(t, "a connection", func() bool { return conns[i].Ping(ctx).Err() == nil })
	}
	var group sync.WaitGroup
	for i, conn := range conns {
		group.Go(func() {
			for round := 0; round < 300 && errs[i] == nil; round++ {
				errs[i] = conn.HSet(ctx, "k", fmt.Sprint("c", i), round).Err()
			}
		})
	}
	if group.Wait(); errors.Join(errs...) != nil {
		t.Error(errors.Join(errs...))
	}
}

// At rest one control key speaks for all the lanes of a script, so a client that has not heard of a resize must be turned away by it.
func TestAScriptOverManyLanesNoticesAResizeAndALostControl(t *testing.T) {
	t.Parallel()
	_, op, _ := sharedKey(t)
	ctx, store, atRest := t.Context(), bucket.Store{Conn: &goredis.Conn{Client: op.Direct}}, op.Anchor("k")
	var steps []bucket.Step
	for i := range 20 {
		field := "f" + strconv.Itoa(i)
		steps = append(steps, bucket.Step{Verb: "HSET", Args: []string{field, "v"}, Effect: bucket.Adds, Hash: bucket.Hash(field)})
	}
	want := func(when string, status bucket.Status) {
		t.Helper()
		write := bucket.NewOp(atRest, 0, steps, bucket.AnyDeadline)
		upstream.Run(ctx, store.Conn, write.Call)
		if out, err := write.Outcome(); err != nil || out.Status != status {
			t.Errorf("%s: status %v, %v; want %v", when, out.Status, err, status)
		}
	}
	want("at rest", bucket.OK)
	other := atRest.LanesOn(bucket.Old)[atRest.LaneOf(steps[0].Hash+1)].Control()
	redistest.Must(t, op.Direct.Rename(ctx, other, "aside"))
	want("without a control key", bucket.Stale)
	redistest.Must(t, op.Direct.Rename(ctx, "aside", other))
	op.Begin("k", plan.Shape{Type: "hash", Buckets: 16, Lanes: 4})
	op.Copy("k")
	want("during a resize", bucket.Stale)
}
