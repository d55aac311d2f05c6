package forms

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestAChunkRuleWithoutAModeOnlyObserves(t *testing.T) {
	t.Parallel()
	folder, ctx := t.TempDir(), t.Context()
	cfg := chunkRules(folder)
	for _, rule := range cfg.Rules {
		rule.Chunk.Mode = ""
	}
	s := newSite(t, redistest.Default, false, cfg)
	enforcer, value := splittest.Hook(t, s.servers, chunkRules(folder)), noise(1, 100_000)
	for _, rdb := range s.doors {
		redistest.Must(t, rdb.Set(ctx, "none:page", value, 0))
		s.want("what a client without the rule reads", s.Direct.Get(ctx, "none:page").Val(), value)
		redistest.Must(t, rdb.Set(ctx, "none:lock", "me", 0))
		s.want("the script that frees a lock", rdb.Eval(ctx, "return redis.call('DEL', KEYS[1])", []string{"none:lock"}).Val(), int64(1))

		for _, key := range []string{"zstd:chunked", "far:offloaded"} {
			redistest.Must(t, enforcer.Set(ctx, key, value, 0))
			s.want("MGET", rdb.MGet(ctx, key, "absent").Val(), []any{value, nil})
			s.want("TYPE", rdb.Type(ctx, key).Val(), "string")
			s.want("STRLEN", rdb.StrLen(ctx, key).Val(), int64(len(value)))
			s.want("GETSET", rdb.GetSet(ctx, key, value+"!").Val(), value)
			s.want("the value after that", s.Direct.Get(ctx, key).Val(), value+"!")
		}
	}
}
