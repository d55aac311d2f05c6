package plan_test

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestEstimatesGoByWhatACallIsAbout(t *testing.T) {
	parts := plan.Parts{Elements: 100_000, Buckets: 16, Slots: 1}
	for _, rising := range [][]string{
		{"hget k a", "hmget k a b c", "hset k a 1", "hset k a 1 b 2", "hscan k 0 count 200", "hgetall k"},
		{"zscore k a", "zrevrange k 0 0", "zrevrange k -50 -1", "zrevrange k 1000 1049", "zrangebyscore k 0 9 limit 0 5000", "zrange k 0 -1"},
		{"rpop k", "lrange k 0 999", "lrem k 1 x", "lrange k 0 9223372036854775807"},
	} {
		var last float64
		for _, text := range rising {
			before, after := plan.Estimate(strings.Fields(text), parts)
			if before <= 0 || after <= last {
				t.Errorf("%s costs %g and then %g µs, want more than the %g of the call before", text, before, after, last)
			}
			last = after
		}
	}
}

func TestASplitThatOnlyRaisesTheLoadIsDeclined(t *testing.T) {
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	s.cfg.Hot.Capacity, s.cfg.Hot.Share = 100, 100 // so that any traffic matters
	s.fill("zadd", "board", 100_000, func(i int) []any { return []any{i, i} })
	traffic := s.script("zincrby board 1 1", "zrevrank board 1", "zincrby board 1 2")
	declined := func(p *plan.Plan) bool {
		return p.Remedy == plan.None && p.Forecast == nil && p.Verb == "" && advises(p, "board --buckets 16") && len(p.Cost.Commands) == 2
	}
	p := s.await("board", traffic, declined)
	if c := p.Cost; c.Commands[0].Command != "ZREVRANK" || c.After <= c.Before || !strings.Contains(text(p), "AFTER A SPLIT") {
		t.Errorf("the cost is %+v:\n%s", c, text(p))
	}

	redistest.Must(t, s.Direct.Expire(t.Context(), "board", time.Hour))
	s.await("board", traffic, func(p *plan.Plan) bool {
		return p.Remedy == plan.Split && p.Cost != nil && advises(p, "cures the stall when it expires")
	})
}

func TestChunksAreDeclinedWhereTheyWouldBeEvicted(t *testing.T) {
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	ctx, noise := t.Context(), make([]byte, 1<<20)
	rand.Read(noise)
	redistest.Must(t, s.Direct.MSet(ctx, "noise", noise, "text", strings.Repeat("text", 1<<18)))
	redistest.Must(t, s.Direct.SetRange(ctx, "ballast", 45<<20, "x"))
	for _, c := range []struct {
		limit, policy, key string
		want               plan.Remedy
	}{
		{"1gb", "allkeys-lru", "noise", plan.Chunk},
		{"61mb", "allkeys-lru", "noise", plan.None},
		{"61mb", "allkeys-lru", "text", plan.Chunk},
		{"61mb", "volatile-lru", "noise", plan.Chunk},
		{"61mb", "noeviction", "noise", plan.Chunk},
	} {
		redistest.Must(t, s.Direct.Do(ctx, "config", "set", "maxmemory", c.limit, "maxmemory-policy", c.policy))
		if p := s.plan(c.key, plan.Options{}); p.Remedy != c.want {
			t.Errorf("%+v:\n%s", c, text(p))
		}
	}
}
