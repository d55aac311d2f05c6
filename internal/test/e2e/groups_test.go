package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestGroupHasItsOwnKeyAndTTL(t *testing.T) {
	t.Parallel()
	servers := splittest.Standalone(redistest.Start(t))
	cfg := splittest.Enforce("p:*", "hash", config.Together)
	cfg.Rules[0].Split.Groups = []config.Group{{Name: "hot", Fields: []string{"name", "s:kept"}}, {Name: "session", Prefixes: []string{"s:"}, TTL: config.Duration(time.Hour)}}
	ctx, op := t.Context(), splittest.NewOperator(t, servers)
	for door, open := range doortest.All {
		rdb, key := open(t, servers, cfg), "p:"+door
		shape := plan.Shape{Type: "hash", Buckets: 16, Lanes: 4, Placement: config.Together, Groups: bucket.GroupsOf(&cfg.Rules[0])}
		splittest.Fill(t, rdb, key, "hash", 100)
		redistest.Must(t, rdb.HSet(ctx, key, "name", "Ann", "s:kept", 1, "s:1", 1, "s:2", 2))
		op.Begin(key, shape)
		op.Complete(key)
		part := func(lane int) string { return bucket.Lane{Anchor: op.Anchor(key), Number: lane}.Bucket(0) }
		want := func(when string, lane int, ttl time.Duration, fields ...string) {
			t.Helper()
			got, left := slices.Sorted(maps.Keys(op.Direct.HGetAll(ctx, part(lane)).Val())), op.Direct.TTL(ctx, part(lane)).Val()
			if !slices.Equal(got, fields) || left.Round(time.Hour) != ttl || ttl == 0 && left > 0 {
				t.Fatalf("%s, %s: lane %d has %q for %v, want %q for %v", door, when, lane, got, left, fields, ttl)
			}
		}
		want("split", 1, 0, "name", "s:kept")
		want("split", 2, time.Hour, "s:1", "s:2")
		redistest.Must(t, op.Direct.Expire(ctx, part(2), 10*time.Minute))
		redistest.Must(t, rdb.HSet(ctx, key, "name", "Bea"))
		if left := op.Direct.TTL(ctx, part(2)).Val(); left > 10*time.Minute {
			t.Errorf("a write to another group has renewed the TTL to %v", left)
		}
		redistest.Must(t, rdb.HDel(ctx, key, "s:2"))
		want("written", 2, time.Hour, "s:1")

		redistest.Must(t, op.Direct.PExpire(ctx, part(2), time.Millisecond))
		redistest.Eventually(t, "the group expires", func() bool { return rdb.HLen(ctx, key).Val() == 102 })
		redistest.Must(t, rdb.HIncrBy(ctx, key, "s:3", 1))
		want("written again", 2, time.Hour, "s:3")
		_, err := rdb.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.HDel(ctx, key, "name").Err() })
		if !strings.Contains(fmt.Sprint(err), "groups expire by themselves") {
			t.Errorf("a transaction gives %v, want a refusal", err)
		}

		// The clock stands still while there are two layouts.
		shape.Buckets = 0
		op.Begin(key, shape)
		op.Copy(key)
		redistest.Must(t, rdb.HIncrBy(ctx, key, "s:3", 1))
		want("merging", 2, 0, "s:3")
		op.Must(op.Abort(ctx, migrate.Subject{Name: key}))
		want("aborted", 2, time.Hour, "s:3")
		op.Begin(key, shape)
		op.Complete(key)
		if all := op.Direct.HGetAll(ctx, key).Val(); len(all) != 103 || all["s:3"] != "2" || op.Direct.TTL(ctx, key).Val() != -1 {
			t.Errorf("the merged hash has %d fields, s:3=%q and the TTL %v", len(all), all["s:3"], op.Direct.TTL(ctx, key).Val())
		}
	}
}
