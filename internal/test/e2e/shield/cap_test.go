package shield

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/guard"
)

func TestMaxElements(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, app := servers.Client(), open(t, servers, `rules:
- {match: "c:split", type: hash, split: {mode: enforce}, guard: {ttl: forever, max_elements: 3}}
- {match: "c:timed", guard: {ttl: 1h, max_elements: 3}}
- {match: "c:many", guard: {ttl: forever, max_elements: 50}}
- {match: "c:warned", guard: {ttl: forever, max_elements: 3, mode: warn, sample_every: 1}}
- {match: "c:*", guard: {ttl: forever, max_elements: 3}}`)
		// A command that ends in ! is refused.
		steps := []string{"hset c:h a 1 b 2 a 3", "hset c:h c 1 d 1 !", "hset c:h a 1 c 1 c 2", "hincrby c:h a 1", "hincrby c:h d 1 !", "hsetnx c:h d 1 !", "hmset c:h b 5",
			"sadd c:s a b c d !", "sadd c:s a b c c", "sadd c:s b", "sadd c:s d !",
			"zadd c:z ch 1 a 2 b 0 c", "zadd c:z xx 1 d", "zincrby c:z 1 c", "zincrby c:z 1 d !", "zadd c:z nx 5 d !", "geoadd c:z 1 1 d !",
			"rpush c:l a a", "lpush c:l a a !", "lpush c:l a", "linsert c:l before a b !", "lset c:l 0 b", "lpop c:l", "rpush c:l a",
			"xadd c:x * f v", "xadd c:x * f v", "xadd c:x * f v g v", "xadd c:x * f v !", "xadd c:x maxlen 3 * f v",
			"sadd c:timed a b c", "sadd c:timed d !"}
		inTransaction := func(args ...any) error {
			_, err := app.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Do(ctx, args...).Err() })
			return err
		}
		refusals := int64(0)
		for _, send := range []func(...any) error{func(args ...any) error { return app.Do(ctx, args...).Err() }, inTransaction} {
			redistest.Must(t, direct.FlushAll(ctx))
			for _, step := range steps {
				text, refused := strings.CutSuffix(step, " !")
				if err := send(command(text, "")...); refused != errors.Is(typed(err), guard.ErrTooLarge) || !refused && err != nil {
					t.Errorf("%s: %v", step, err)
				}
				if refused {
					refusals++
				}
			}
			if direct.TTL(ctx, "c:timed").Val() <= 0 || direct.TTL(ctx, "c:h").Val() != -1 || direct.HLen(ctx, "c:h").Val() != 3 {
				t.Error("a TTL or a length is wrong")
			}
		}
		for _, event := range app.Stats().Guards {
			refusals -= event.Rejected
		}
		if refusals != 0 {
			t.Errorf("the counts are off by %d: %+v", refusals, app.Stats().Guards)
		}

		refill := func(members ...any) error {
			_, err := app.TxPipelined(ctx, func(p redis.Pipeliner) error {
				p.Del(ctx, "c:s")
				for _, member := range members {
					p.SAdd(ctx, "c:s", member)
				}
				return nil
			})
			return err
		}
		if fits, over := refill("x", "y", "z", "x"), refill("w", "x", "y", "z"); fits != nil || !errors.Is(typed(over), guard.ErrTooLarge) {
			t.Errorf("transactions that replace a full key: %v and %v", fits, over)
		}

		var writers sync.WaitGroup
		for range 8 {
			writers.Go(func() {
				for range 20 {
					app.RPush(ctx, "c:many", "v")
				}
			})
		}
		writers.Wait()
		if n := direct.LLen(ctx, "c:many").Val(); n != 50 {
			t.Errorf("writers that race have left %d items, want 50", n)
		}

		redistest.Must(t, app.HSet(ctx, "c:split", "a", 1, "b", 2))
		splittest.NewOperator(t, servers).Begin("c:split", plan.Shape{Type: "hash", Buckets: 8, Lanes: 1, Placement: config.Together})
		if fits, over := app.HSet(ctx, "c:split", "c", 1).Err(), app.HSet(ctx, "c:split", "d", 1).Err(); fits != nil || !errors.Is(typed(over), guard.ErrTooLarge) {
			t.Errorf("a split key: %v and %v", fits, over)
		}

		redistest.Must(t, app.SAdd(ctx, "c:warned", 1, 2, 3, 4))
		redistest.Eventually(t, "mode: warn reports the key", func() bool { return eventOf(app, clients.TooManyElements).Example == "c:warned" })
	})
}
