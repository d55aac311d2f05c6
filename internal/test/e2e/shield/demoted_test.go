package shield

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

var generations = []redistest.Version{redistest.Redis62, redistest.Default, redistest.Redis88, redistest.Valkey91}

func eachGeneration(t *testing.T, test func(*testing.T, redistest.Version)) {
	t.Parallel()
	for _, version := range generations {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

// go-redis hides such a failover from the user of a plain key, so no write here may fail or run twice.
func TestTheHookLeavesADemotedPrimary(t *testing.T) {
	eachGeneration(t, func(t *testing.T, version redistest.Version) {
		stable, ctx := splittest.StartStableAddress(t, version), t.Context()
		op := splittest.NewOperator(t, stable.Servers)
		splitHash(t, op, "h:1", config.Together)
		redistest.Must(t, op.Direct.RPush(ctx, "l:1", "a"))
		_, err := segment.Store{Conn: &goredis.Conn{Client: op.Direct}}.Start(ctx, "l:1", 2)
		op.Must(err)
		rules := fmt.Sprintf(partedRules, config.Together, "copies: {}")
		writes := []string{"hincrby h:1 n 1", "hincrby h:plain n 1", "expire h:1 9000", "expire h:plain 9000", "rpush l:1 b", "set s:1 V", "incr p:1"}
		var alone, pipelined []doortest.App
		for range writes { // each has a client of its own, so that none gains from another's recovery
			alone, pipelined = append(alone, viaHook(t, stable.Servers, rules)), append(pipelined, viaHook(t, stable.Servers, rules))
		}
		writeAll := func() {
			for i, text := range writes {
				write := command(text, strings.Repeat("v", 5000))
				if err := alone[i].Do(ctx, write...).Err(); err != nil {
					t.Errorf("%s: %v", text, err)
				}
				pipe := pipelined[i].Pipeline()
				pipe.Do(ctx, write...)
				pipe.Do(ctx, write...)
				if _, err := pipe.Exec(ctx); err != nil {
					t.Errorf("%s, in a pipeline: %v", text, err)
				}
			}
		}
		writeAll()
		stable.FailOver()
		writeAll()
		fresh := viaHook(t, stable.Servers, rules)
		got := []any{fresh.HGet(ctx, "h:1", "n").Val(), fresh.HGet(ctx, "h:plain", "n").Val(), fresh.Get(ctx, "p:1").Val(), fresh.LLen(ctx, "l:1").Val()}
		if want := []any{"6", "6", "6", int64(7)}; !slices.Equal(got, want) {
			t.Errorf("six writes of each gave %v, want %v", got, want)
		}
	})
}

func TestOwnCallsLeaveADemotedPrimary(t *testing.T) {
	eachGeneration(t, func(t *testing.T, version redistest.Version) {
		stable, ctx := splittest.StartStableAddress(t, version), t.Context()
		op := splittest.NewOperator(t, stable.Servers)
		splittest.Fill(t, op.Direct, "h:1", "hash", 300)
		op.Begin("h:1", plan.Shape{Type: "hash", Buckets: 4, Lanes: 4})
		rdb := viaHook(t, stable.Servers, `rules: [{match: "h:*", type: hash, split: {mode: enforce}}]`)
		transaction := func() error {
			_, err := rdb.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.HSet(ctx, "h:2", "f", 1).Err() })
			return err
		}
		op.Must(transaction())
		nested := &goredis.Conn{Client: stable.Client()}
		increment := func() []*upstream.Call {
			write := &upstream.Call{Args: []string{"eval", `return {0, {redis.pcall('INCR', KEYS[1])}}`, "1", "n"}, Key: 3, Write: true}
			calls := []*upstream.Call{upstream.Keyed("get", "n"), write, upstream.Keyed("get", "n")}
			op.Must(upstream.RunAll(ctx, nested, calls...))
			return calls
		}
		increment()

		stable.FailOver()
		if calls := increment(); calls[0].Reply.Str != "1" || calls[2].Reply.Str != "2" {
			t.Errorf("the reads round a script's write gave %q and %q, want 1 and 2", calls[0].Reply.Str, calls[2].Reply.Str)
		}
		op.Complete("h:1")
		redistest.Eventually(t, "a transaction runs", func() bool { return transaction() == nil })
		direct := stable.Primary.Client()
		redistest.Must(t, direct.FlushAll(ctx))
		reported(t, direct, "the hook reports to the new primary", func(clients.Report) bool { return true })
	})
}
