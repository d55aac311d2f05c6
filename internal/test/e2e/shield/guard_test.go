package shield

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/guard"
)

// command makes a command of words, with V standing for a value.
func command(text, value string) (args []any) {
	for word := range strings.FieldsSeq(text) {
		if word == "V" {
			word = value
		}
		args = append(args, word)
	}
	return args
}

func TestMaxValue(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, rdb := servers.Client(), open(t, servers, `rules:
- {match: "g:*", guard: {max_value: 4, ttl: forever}}
- {match: "w:*", type: string, guard: {max_value: 4, mode: warn}}`)
		commands := []string{"set g:k V keepttl", "setex g:k 10000 V", "getset g:k V", "append g:k V", "setrange g:k 0 V", "mset other longer g:k V",
			"hset g:k long-field 1 f V", "sadd g:k a V", "zadd g:k nx ch 1234567 V", "rpush g:k V", "xadd g:k maxlen ~ 100000 * long-field V"}
		for _, text := range commands {
			if err := rdb.Do(ctx, command(text, "12345")...).Err(); !errors.Is(typed(err), guard.ErrTooLarge) || direct.Exists(ctx, "g:k").Val() != 0 {
				t.Errorf("%s past the limit: %v, want a refusal and no key", text, err)
			}
			if err := rdb.Do(ctx, command(text, "1234")...).Err(); err != nil && !errors.Is(err, redis.Nil) {
				t.Errorf("%s at the limit: %v", text, err)
			}
			direct.Del(ctx, "g:k")
		}
		redistest.Must(t, rdb.HDel(ctx, "g:k", "a field that is too long"))
		redistest.Must(t, rdb.Set(ctx, "w:k", "12345", 0))

		fill := func(p redis.Pipeliner) error {
			p.Incr(ctx, "n")
			return p.Set(ctx, "g:k", "12345", 0).Err()
		}
		if _, err := rdb.TxPipelined(ctx, fill); !errors.Is(typed(err), guard.ErrTooLarge) || direct.Exists(ctx, "n").Val() != 0 {
			t.Errorf("transaction: %v, want all of it refused", err)
		}
		if _, err := rdb.Pipelined(ctx, fill); !errors.Is(typed(err), guard.ErrTooLarge) || direct.Get(ctx, "n").Val() != "1" {
			t.Errorf("pipeline: %v, want only the SET refused", err)
		}
		reported(t, direct, "the rejections and the warning", func(r clients.Report) bool {
			return len(r.Guards) == 2 && r.Guards[0].Rejected == int64(len(commands)+2) && r.Guards[1].Warned == 1 && r.Guards[1].Example == "w:k"
		})
	})
}

func many(head string, n int, each string) string {
	var text strings.Builder
	text.WriteString(head)
	for i := range n {
		text.WriteString(" " + strings.ReplaceAll(each, "#", fmt.Sprint(i)))
	}
	return text.String()
}

// Each write answers as it does without a guard, and leaves the same data with a TTL.
func TestWritesGetATTL(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, rdb := servers.Client(), open(t, servers, `rules: [{match: "g:*", guard: {ttl: 30d}}]`)
		for _, text := range []string{"set K v", "set K v keepttl", "set K v nx get", "setnx K v", "getset K v", "append K v", "mset K v", "mset K v other v",
			"incr K", "incrby K 9007199254740993", "incrbyfloat K 0.1", "setbit K 9 1", "bitfield K set u8 0 1", "pfadd K a",
			"hset K f v", "hmset K f v", "hincrby K f -9007199254740993", "sadd K a b", "zadd K 1 a", "zadd K incr 1.5 a", "zincrby K 2.5 a",
			"geoadd K 1 2 a", "rpush K a b", "xadd K 1-1 f v", "sunionstore K source", "copy source K", "eval redis.call('sadd',KEYS[1],1) 1 K",
			many("hset K", 9000, "f# v"), many("zadd K ch", 9000, "# m#"), many("lpush K", 9000, "#"), many("pfadd K", 9000, "#"),
			"hset K f", "zadd K x a", many("zadd K", 9000, "# m#") + " x a", "set K"} {
			direct.FlushAll(ctx)
			direct.SAdd(ctx, "source", "a")
			got, err := rdb.Do(ctx, command(strings.Replace(text, " K", " g:k", 1), "")...).Result()
			want, wantErr := direct.Do(ctx, command(strings.Replace(text, " K", " plain", 1), "")...).Result()
			text = text[:min(len(text), 40)]
			if !cmp.Equal(got, want) || (err == nil) != (wantErr == nil) {
				t.Errorf("%s = %#v, %v; want %#v, %v", text, got, err, want, wantErr)
			}
			if direct.Exists(ctx, "g:k").Val() != direct.Exists(ctx, "plain").Val() || direct.LIndex(ctx, "g:k", 8000).Val() != direct.LIndex(ctx, "plain", 8000).Val() {
				t.Errorf("%s left other data than without a guard", text)
			}
			if ttl := direct.TTL(ctx, "g:k").Val(); ttl != -2 && ttl < 29*24*time.Hour || direct.TTL(ctx, "other").Val() > 0 {
				t.Errorf("%s left a TTL of %v, want 30d on the guarded key alone", text, ttl)
			}
		}

		// The application's own TTL stays, also one that it sets only if there is none.
		rdb.Set(ctx, "g:own", "v", time.Hour)
		rdb.Append(ctx, "g:own", "v")
		if set, err := rdb.SetNX(ctx, "g:own", "v", redis.KeepTTL).Result(); set || err != nil {
			t.Errorf("SetNX on an existing key = %v, %v", set, err)
		}
		for key, run := range map[string]func() redis.Pipeliner{"g:pipe": rdb.Pipeline, "g:tx": rdb.TxPipeline} {
			p := run()
			p.Incr(ctx, key)
			p.ExpireNX(ctx, key, time.Hour)
			p.SAdd(ctx, key+"2", "a")
			p.SAdd(ctx, key+"3", "a")
			p.Persist(ctx, key+"3")
			if _, err := p.Exec(ctx); err != nil || direct.TTL(ctx, key+"2").Val() < 24*time.Hour {
				t.Errorf("%s2 has the TTL %v, %v; want 30d", key, direct.TTL(ctx, key+"2").Val(), err)
			}
			if ttl := direct.TTL(ctx, key+"3").Val(); ttl != -1 {
				t.Errorf("%s3 has the TTL %v after PERSIST", key, ttl)
			}
		}
		for _, key := range []string{"g:own", "g:pipe", "g:tx"} {
			if ttl := direct.TTL(ctx, key).Val(); ttl <= 0 || ttl > time.Hour {
				t.Errorf("%s has the TTL %v, want its own hour", key, ttl)
			}
		}
	})
}

func TestTTLIsSetInTheSameStepAndDelUnlinks(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, rdb := servers.Client(), open(t, servers, `rules: [{match: "g:*", guard: {ttl: 1h}}]`)
		done := make(chan struct{})
		go func() {
			defer close(done)
			for range 500 {
				rdb.HSet(ctx, "g:k", "f", "v")
				rdb.Del(ctx, "g:k")
			}
		}()
		for running, seen := true, false; running; {
			select {
			case <-done:
				running = false
			default:
				if !seen && direct.PTTL(ctx, "g:k").Val() == -1 {
					seen = true
					t.Error("another client saw the key without a TTL")
				}
			}
		}
		if stats := direct.Info(ctx, "commandstats").Val(); strings.Contains(stats, "cmdstat_del:") || !strings.Contains(stats, "cmdstat_unlink:calls=500,") {
			t.Errorf("want 500 UNLINK and no DEL:\n%s", stats)
		}
	})
}

func TestGuardOnACluster(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Cluster(redistest.StartCluster(t, 3, 0)), t.Context()
	direct, op := servers.Client(), splittest.NewOperator(t, servers)
	const rules = `rules:
- {match: "s:*", type: hash, split: {mode: enforce}, guard: {ttl: 1h, warn_elements: 10, split_elements: 20, sample_every: 1}}
- {match: "g:*", guard: {ttl: 1h}}`
	for i, open := range []door{viaHook, viaProxy} {
		rdb, split := open(t, servers, rules), fmt.Sprint("s:", i)
		splittest.Fill(t, direct, split, "hash", 100)
		op.Begin(split, plan.Shape{Type: "hash", Buckets: 4, Lanes: 4, Placement: config.Spread})
		op.Complete(split)
		keys := []string{split, split + "plain"}
		for n := range 20 {
			keys = append(keys, fmt.Sprint("g:", i, ":", n))
		}
		p := rdb.Pipeline()
		for _, key := range keys {
			p.HSet(ctx, key, "f", "v")
		}
		_, err := p.Exec(ctx)
		op.Must(err)
		for _, key := range keys {
			if ttl := rdb.TTL(ctx, key).Val(); ttl <= 0 {
				t.Errorf("%s has the TTL %v", key, ttl)
			}
		}
		if ttl := direct.TTL(ctx, split).Val(); ttl <= 0 {
			t.Errorf("the anchor has the TTL %v", ttl)
		}
		redistest.Eventually(t, "the split key's logical size", func() bool {
			big := rdb.Stats().Oversized
			return len(big) == 1 && big[0].Elements == 101 && !big[0].WantsSplit
		})
	}
}

func TestSizesAndWholeReads(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, rdb := servers.Client(), open(t, servers, `rules: [{match: "g:*", guard: {ttl: forever, whole_reads: reject}}]`)
		splittest.Fill(t, rdb, "g:edge", "set", 5000)
		splittest.Fill(t, rdb, "g:warn", "zset", 6000)
		splittest.Fill(t, rdb, "g:split", "hash", 51_000)
		reported(t, direct, "a request for a split and a warning", func(r clients.Report) bool {
			big := r.Oversized
			return len(big) == 2 && big[0].Key == "g:split" && big[0].Type == "hash" && big[0].WantsSplit && big[1].Key == "g:warn" && !big[1].WantsSplit
		})
		for text, refused := range map[string]bool{"hgetall g:split": true, "zrange g:warn 0 -1": true, "zrangebyscore g:warn -inf +inf": true,
			"zrange g:warn 0 9": false, "zrangebyscore g:warn -inf +inf limit 0 9": false, "hscan g:split 0": false, "smembers g:edge": false} {
			if err := rdb.Do(ctx, command(text, "")...).Err(); errors.Is(typed(err), guard.ErrWholeRead) != refused {
				t.Errorf("%s: %v, want refused = %v", text, err, refused)
			}
		}
		direct.ZRemRangeByRank(ctx, "g:warn", 10, -1)
		redistest.Eventually(t, "a key that has shrunk to be read again", func() bool { return rdb.ZRange(ctx, "g:warn", 0, -1).Err() == nil })

		splittest.Fill(t, direct, "g:theirs", "set", 6000)
		redistest.Eventually(t, "a client that only reads to learn the size", func() bool {
			return errors.Is(typed(rdb.SMembers(ctx, "g:theirs").Err()), guard.ErrWholeRead)
		})
	})
}

func TestEveryKeyIsCounted(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, rdb := servers.Client(), open(t, servers, `rules: [{match: "g:*", guard: {ttl: 1h}}]`)
		direct.Set(ctx, "large", strings.Repeat("x", 100_000), 0)
		reported(t, direct, "hot keys, a hot field and a large reply", func(r clients.Report) bool {
			p := rdb.Pipeline()
			for range 300 {
				p.HGet(ctx, "plain", "stock")
				p.HGet(ctx, "plain", "stock")
				p.HSet(ctx, "g:k", "f", "v")
			}
			_, _ = p.Exec(ctx) // the field is missing
			rdb.Get(ctx, "large")
			keys, large := r.Hot.Keys, r.Hot.Large
			return len(keys) == 3 && keys[0].Key == "plain" && keys[0].Reads == keys[0].Calls && len(keys[0].Fields) == 1 && keys[0].Fields[0].Name == "stock" &&
				keys[1].Key == "g:k" && keys[1].Writes == keys[1].Calls && keys[0].Calls == 2*keys[1].Calls &&
				len(large) == 1 && large[0].Key == "large" && large[0].Largest/100 == 1000
		})
	})
}
