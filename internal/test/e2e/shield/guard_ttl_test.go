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
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// waysToSend returns functions that send one command alone, in a pipeline and in a transaction.
func waysToSend(ctx context.Context, rdb redis.UniversalClient) map[string]func(args ...any) error {
	inside := func(open func() redis.Pipeliner) func(args ...any) error {
		return func(args ...any) error {
			pipe := open()
			cmd := pipe.Do(ctx, args...)
			pipe.Exists(ctx, "g:none")
			_, _ = pipe.Exec(ctx) // the command has its own error
			return cmd.Err()
		}
	}
	return map[string]func(args ...any) error{
		"alone": func(args ...any) error { return rdb.Do(ctx, args...).Err() }, "in a pipeline": inside(rdb.Pipeline), "in a transaction": inside(rdb.TxPipeline),
	}
}

func TestOnlyAWriteGivesATTL(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := splittest.Standalone(redistest.Redis88.Start(t)), t.Context()
		direct, rdb := servers.Client(), open(t, servers, `rules: [{match: "g:*", guard: {ttl: 1h}}]`)
		redistest.Must(t, direct.FunctionLoad(ctx, `#!lua name=lib
redis.register_function('size', function(keys) return redis.call('scard', keys[1]) end)`))
		for way, send := range waysToSend(ctx, rdb) {
			for text, want := range map[string]string{
				"bitfield g:bits get u8 0": "", "getex g:bits": "", "vcard g:vectors": "", "sort g:set": "", "sort g:set by store get g:bits": "",
				"georadius g:geo 1 2 5 km": "", "copy g:set g:bits": "", "copy g:set g:bits db 1 replace": "", "renamenx g:set g:bits": "",
				"eval return(redis.call('scard',KEYS[1])) 1 g:set": "", "fcall size 1 g:set": "",
				"bitfield g:bits set u8 0 1": "g:bits", "sort g:set store g:new": "g:new", "georadius g:geo 1 2 5 km store g:new": "g:new",
				"sunionstore g:new g:set": "g:new", "copy g:set g:new": "g:new", "vadd g:vectors values 2 0 1 b": "g:vectors",
				"xgroup create g:new group 0 mkstream":                                       "g:new",
				"eval return(redis.call('sunionstore',KEYS[1],KEYS[2])) 2 g:new g:set":       "g:new",
				"eval redis.call('del',KEYS[1])return(redis.call('incr',KEYS[1])) 1 g:timed": "g:timed",
			} {
				_, err := direct.Pipelined(ctx, func(p redis.Pipeliner) error {
					for _, text := range []string{"flushall", "setbit g:bits 7 1", "vadd g:vectors values 2 1 0 a", "sadd g:set 1", "geoadd g:geo 1 2 a", "setex g:timed 99999 1"} {
						p.Do(ctx, command(text, "")...)
					}
					return nil
				})
				if err != nil {
					t.Fatal(err)
				}
				if err := send(command(text, "")...); err != nil {
					t.Errorf("%s %s: %v", text, way, err)
				}
				given := slices.DeleteFunc(direct.Keys(ctx, "g:*").Val(), func(key string) bool {
					ttl := direct.TTL(ctx, key).Val()
					return ttl < 0 || ttl > time.Hour
				})
				if got := strings.Join(given, " "); got != want {
					t.Errorf("%s %s gave a TTL to %q, want %q", text, way, got, want)
				}
			}
		}
	})
}

func TestAGuardThatWarnsChangesNothing(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		op, rdb := splittest.NewOperator(t, servers), open(t, servers, `rules:
- {match: "g:*", guard: {mode: warn, ttl: 1h}}
- {match: "h:*", type: hash, split: {mode: enforce}, guard: {mode: warn, ttl: 1h}}`)
		for way, send := range waysToSend(ctx, rdb) {
			for _, text := range []string{"set g:k v", "hset g:k f v", "incr g:k", "eval return(redis.call('incr',KEYS[1])) 1 g:k"} {
				op.Must(send(command(text, "")...))
				if ttl := op.Direct.TTL(ctx, "g:k").Val(); ttl != -1 {
					t.Errorf("%s %s left the TTL %v", text, way, ttl)
				}
				op.Must(send("del", "g:k"))
			}
		}
		if stats := op.Direct.Info(ctx, "commandstats").Val(); strings.Contains(stats, "cmdstat_unlink:") {
			t.Errorf("DEL was sent as UNLINK:\n%s", stats)
		}
		splitHash(t, op, "h:1", config.Together)
		redistest.Must(t, rdb.HSet(ctx, "h:1", "f", "v"))
		if ttl := rdb.TTL(ctx, "h:1").Val(); ttl != -1 {
			t.Errorf("the split key has the TTL %v", ttl)
		}
		redistest.Eventually(t, "a warning of the key without a TTL", func() bool {
			return slices.ContainsFunc(rdb.Stats().Guards, func(e clients.GuardEvent) bool { return e.Kind == clients.NoExpiry && e.Example == "h:1" })
		})
	})
}

// Another client gives the key five minutes after each of the writer's round trips in turn. That must stand.
func TestAGuardNeverOverwritesAnothersTTL(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Standalone(redistest.Redis62.Start(t)), t.Context()
	op, rules := splittest.NewOperator(t, servers), fmt.Sprintf(partedRules, config.Together, "owner: test")
	writer, other := viaHook(t, servers, rules), viaProxy(t, servers, rules)
	writer.AddHook(between{})
	splitHash(t, op, "h:split", config.Together)
	op.Direct.RPush(ctx, "l:cut", "a", "b", "c")
	_, err := segment.Store{Conn: &goredis.Conn{Client: op.Direct}}.Start(ctx, "l:cut", 2)
	op.Must(err)
	for key, text := range map[string]string{"h:plain": "hset K f v", "h:split": "hset K f v", "l:cut": "rpush K v", "l:plain": "rpush K v",
		"s:chunked": "set K V keepttl", "s:plain": "set K v keepttl", "p:plain": "sadd K v"} {
		write := command(strings.Replace(text, "K", key, 1), strings.Repeat("x", 5000))
		for turn, trips := 1, 1; turn <= trips+1; turn++ {
			redistest.Must(t, other.Do(ctx, write...))
			redistest.Must(t, other.Persist(ctx, key))
			trips = 0
			watched := context.WithValue(ctx, between{}, func() {
				if trips++; trips == turn {
					redistest.Must(t, other.Expire(ctx, key, 5*time.Minute))
				}
			})
			pipe := writer.Pipeline()
			pipe.Do(watched, write...)
			pipe.Do(watched, "expire", key, "never", "nx") // it fails, but keeps the TTL out of the write's own step
			_, _ = pipe.Exec(watched)
			if ttl := other.TTL(ctx, key).Val(); ttl <= 0 || (ttl <= 5*time.Minute) != (turn <= trips) {
				t.Errorf("%s has the TTL %v, when another client gave it 5m after round trip %d of %d", key, ttl, turn, trips)
			}
		}
	}
}
