package shield

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/cache"
)

// between is a hook that calls the function in a command's context after each round trip: wherever its client might die.
type between struct{}

func (between) DialHook(next redis.DialHook) redis.DialHook { return next }

func (between) look(ctx context.Context) {
	if look, ok := ctx.Value(between{}).(func()); ok {
		look()
	}
}

func (b between) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer b.look(ctx)
		return next(ctx, cmd)
	}
}

func (b between) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		defer b.look(ctx)
		return next(ctx, cmds)
	}
}

const partedRules = `rules:
- {match: "h:*", type: hash, split: {mode: enforce, placement: %s}, guard: {ttl: 1h}, %[2]s}
- {match: "l:*", type: list, split: {mode: enforce}, guard: {ttl: 1h}}
- {match: "s:*", type: string, chunk: {mode: enforce, over: 2kb, size: 1kb}, guard: {ttl: 1h}, %[2]s}
- {match: set, type: set, split: {mode: enforce}, guard: {ttl: 1h}, %[2]s}
- {match: zset, type: zset, split: {mode: enforce}, guard: {ttl: 1h}, %[2]s}
- {match: "p:*", guard: {ttl: 1h}, %[2]s}`

func splitHash(t *testing.T, op *splittest.Operator, key string, placement config.Placement) {
	splittest.Fill(t, op.Direct, key, "hash", 3)
	op.Begin(key, plan.Shape{Type: "hash", Buckets: 4, Lanes: 4, Placement: placement})
	op.Complete(key)
}

func TestAWriteToASplitKeyNeverStandsWithoutATTL(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Cluster(redistest.StartCluster(t, 3, 0)), t.Context()
	op := splittest.NewOperator(t, servers)
	for _, placement := range []config.Placement{config.Spread, config.Together} {
		rules, hash, list := fmt.Sprintf(partedRules, placement, "owner: test"), "h:"+string(placement), "l:"+string(placement)
		writer, other := viaHook(t, servers, rules), viaProxy(t, servers, rules)
		writer.AddHook(between{})
		splitHash(t, op, hash, placement)
		op.Direct.RPush(ctx, list, "a", "b", "c")
		_, err := segment.Store{Conn: &goredis.Conn{Client: op.Direct}}.Start(ctx, list, 2)
		op.Must(err)

		ways := map[string]func(context.Context, func(redis.Pipeliner) error) ([]redis.Cmder, error){"a pipeline": writer.Pipelined}
		if placement == config.Together {
			ways["a transaction"] = writer.TxPipelined
		}
		written := 0
		check := func(what, key string, write func(ctx context.Context, to redis.Cmdable, value string)) {
			t.Helper()
			for way, send := range ways {
				for _, loss := range []string{"PERSIST", "the last element"} { // by another client, so the writer still believes in the TTL
					if written++; loss == "PERSIST" {
						redistest.Must(t, other.Persist(ctx, key))
					} else if key == hash {
						redistest.Must(t, other.HDel(ctx, key, other.HKeys(ctx, key).Val()...))
					} else {
						redistest.Must(t, other.LTrim(ctx, key, 1, 0))
					}
					value, seen := fmt.Sprint("v", written), false
					watched := context.WithValue(ctx, between{}, func() {
						if other.HGet(ctx, hash, "f").Val() != value && other.LIndex(ctx, list, -1).Val() != value {
							return
						}
						if seen = true; other.TTL(ctx, key).Val() < time.Minute {
							t.Errorf("%s: after the loss of %s, %s in %s stands without a TTL", placement, loss, what, way)
						}
					})
					_, err := send(watched, func(p redis.Pipeliner) error { write(watched, p, value); return nil })
					if op.Must(err); !seen {
						t.Errorf("%s: %s in %s was never seen", placement, what, way)
					}
				}
			}
		}
		check("HSET", hash, func(ctx context.Context, to redis.Cmdable, value string) { to.HSet(ctx, hash, "f", value) })
		check("RPUSH", list, func(ctx context.Context, to redis.Cmdable, value string) { to.RPush(ctx, list, value) })

		redistest.Must(t, other.Persist(ctx, list))
		pipe := writer.Pipeline()
		pipe.RPush(ctx, list, "v")
		longer := pipe.ExpireGT(ctx, list, 48*time.Hour)
		if _, err := pipe.Exec(ctx); err != nil || !longer.Val() {
			t.Errorf("%s: EXPIRE GT after RPUSH = %v, %v; want it to find the guard's TTL", placement, longer.Val(), err)
		}

		// A write that leaves the key empty leaves it no deadline either, which a later write would inherit.
		other.HDel(ctx, hash, "f")
		if writer.HIncrByFloat(ctx, hash, "f", 1).Err() != nil || writer.HDel(ctx, hash, "f").Val() != 1 ||
			writer.Do(ctx, "hincrbyfloat", hash, "f", "inf").Err() == nil || op.Anchor(hash).ExpireAt != 0 {
			t.Errorf("%s: the empty key has the deadline %d, want none", placement, op.Anchor(hash).ExpireAt)
		}
		cancelled, cancel := context.WithCancel(ctx)
		gaveUp := writer.HSet(context.WithValue(cancelled, between{}, func() {
			if op.Anchor(hash).ExpireAt != 0 {
				cancel()
			}
		}), hash, "f", "v").Err()
		if cancel(); gaveUp == nil {
			t.Fatalf("%s: the HSET was not cancelled", placement)
		}
		redistest.Eventually(t, "the deadline of a write that never came is gone", func() bool { return op.Anchor(hash).ExpireAt == 0 })

		if placement == config.Together {
			_, err := writer.TxPipelined(ctx, func(p redis.Pipeliner) error {
				p.Del(ctx, hash)
				return p.HSet(ctx, hash, "f", "v").Err()
			})
			if ttl := op.Direct.TTL(ctx, hash).Val(); err != nil || ttl < time.Minute {
				t.Errorf("DEL and HSET in a transaction left the TTL %v, %v; want 1h", ttl, err)
			}
		}
	}
}

func TestShieldsAndGuardsOnEveryServerAndForm(t *testing.T) {
	t.Parallel()
	for i, version := range []redistest.Version{redistest.Redis62, redistest.Redis74, redistest.Redis88, redistest.Valkey91} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			servers, ctx := splittest.Cluster(version.StartCluster(t, 3, 0)), t.Context()
			op, rules := splittest.NewOperator(t, servers), fmt.Sprintf(partedRules, config.Spread, "copies: {count: 3, ttl: 1m}, "+longCache)
			doors := []door{viaHook, viaProxy}
			reader, writer := doors[i%2](t, servers, rules), doors[1-i%2](t, servers, rules)
			splitHash(t, op, "h:1", config.Spread)
			redistest.Eventually(t, "tracking", func() bool {
				reader.Get(ctx, "p:1")
				caches := reader.Stats().Caches
				return len(caches) == 5 && !slices.ContainsFunc(caches, func(c cache.Stats) bool { return c.TrackingError != nil })
			})
			for _, keyType := range []string{"set", "zset"} {
				splittest.Fill(t, op.Direct, keyType, keyType, 3)
				op.Begin(keyType, plan.Shape{Type: keyType, Buckets: 4, Lanes: 4, Placement: config.Spread})
				op.Complete(keyType)
			}
			for round := range 3 {
				value := strings.Repeat(fmt.Sprint(round), 5000)
				for key, verbs := range map[string][2]string{"h:1": {"hset K f V", "hget K f"}, "s:1": {"set K V", "get K"}, "p:1": {"set K V", "get K"},
					"set": {"sadd K V", "scard K"}, "zset": {"zadd K 1 V", "zcount K -inf +inf"}} {
					redistest.Must(t, writer.Do(ctx, command(strings.Replace(verbs[0], "K", key, 1), value)...))
					read := command(strings.Replace(verbs[1], "K", key, 1), "")
					var want any = value
					if strings.HasSuffix(key, "set") {
						want = int64(4 + round)
					}
					if got := writer.Do(ctx, read...).Val(); got != want {
						t.Fatalf("the writer of %s reads %.10v, want %.10v", key, got, want)
					}
					redistest.Eventually(t, "the new value of "+key+" from the other's cache", func() bool {
						hits := func() (n int64) {
							for _, c := range reader.Stats().Caches {
								n += c.Hits
							}
							return n
						}
						before := hits()
						return reader.Do(ctx, read...).Val() == want && hits() > before
					})
					if ttl := writer.TTL(ctx, key).Val(); ttl < time.Minute {
						t.Errorf("%s has the TTL %v, want 1h", key, ttl)
					}
				}
			}
			if kind := op.Direct.Type(ctx, "s:1").Val(); kind != "hash" {
				t.Errorf("the large value is stored as a %s, want a manifest", kind)
			}
		})
	}
}

func TestSetNXGivesNoTTLToAManifestAlone(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, rdb := servers.Client(), open(t, servers, fmt.Sprintf(partedRules, config.Together, "owner: test"))
		for way, send := range map[string]func(context.Context, func(redis.Pipeliner) error) ([]redis.Cmder, error){"pipe": rdb.Pipelined, "tx": rdb.TxPipelined} {
			key := "s:" + way
			redistest.Must(t, rdb.Set(ctx, key, strings.Repeat("x", 5000), 0))
			redistest.Must(t, rdb.Persist(ctx, key))
			_, err := send(ctx, func(p redis.Pipeliner) error {
				p.Do(ctx, "setnx", key, "v")
				return p.Do(ctx, "setnx", key+":new", "v").Err()
			})
			if ttl := direct.TTL(ctx, key+":new").Val(); err != nil || ttl < time.Minute {
				t.Errorf("%s: the new key has the TTL %v, %v; want 1h", way, ttl, err)
			}
			chunks := direct.Keys(ctx, "kt:{*:c[0-9]*:"+key).Val()
			if len(chunks) == 0 {
				t.Fatalf("no chunks among %q", direct.Keys(ctx, "*").Val())
			}
			if manifest, chunk := direct.TTL(ctx, key).Val(), direct.TTL(ctx, chunks[0]).Val(); (manifest > 0) != (chunk > 0) {
				t.Errorf("%s: the manifest has the TTL %v, and its chunk %v", way, manifest, chunk)
			}
		}
	})
}
