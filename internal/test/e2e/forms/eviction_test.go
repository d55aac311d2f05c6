package forms

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// evictor is a hook that acts before each commit of a chunked value.
type evictor struct{ evict func() }

func (evictor) DialHook(next redis.DialHook) redis.DialHook { return next }

func (evictor) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (e evictor) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		for _, arg := range cmd.Args() {
			if word, ok := arg.(*string); ok && *word == "commit" {
				e.evict()
			}
		}
		return next(ctx, cmd)
	}
}

func TestASetOutlastsEvictions(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, chunkRules(t.TempDir()))
	ctx, rdb := t.Context(), s.doors[0]
	first, second := noise(1, 4096), noise(2, 4096)
	evictions, victims := 0, ""
	rdb.AddHook(evictor{func() {
		if evictions > 0 {
			evictions--
			s.Direct.Del(ctx, s.Keys(victims)...)
		}
	}})
	for _, victims = range []string{"kt:*:c1:*", "kt:*:all:*"} {
		for _, times := range []int{1, 100} {
			for _, c := range []struct {
				args        []any
				reply, then any
			}{
				{[]any{"set", "none:a", second, "ex", 1000}, "OK", second},
				{[]any{"set", "none:a", second, "xx"}, "OK", second},
				{[]any{"setnx", "none:new", second}, int64(1), second},
				{[]any{"set", "none:new", second, "get"}, nil, second},
				{[]any{"getset", "none:a", second}, first, second},
			} {
				evictions = 0
				redistest.Must(t, s.Direct.FlushAll(ctx))
				redistest.Must(t, rdb.Set(ctx, "none:a", first, 0))
				evictions = times
				reply, err := rdb.Do(ctx, c.args...).Result()
				key := c.args[1].(string)
				if reply != c.reply || err != nil && c.reply != nil || evictions == times || rdb.Get(ctx, key).Val() != c.then {
					t.Fatalf("%s with %d of %d evictions of %s: %.20q, %v, or the key has another value", c.args[0], times-evictions, times, victims, reply, err)
				}
				s.want("whether it has a TTL", s.Direct.TTL(ctx, key).Val() > time.Minute, len(c.args) == 5)
			}
		}
	}
}

func TestAHugeValueIsNeverStoredPlain(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, chunkRules(t.TempDir()))
	ctx, rdb := t.Context(), s.doors[0]
	rdb.AddHook(evictor{func() { s.Direct.Del(ctx, s.Keys("kt:*:all:*")...) }})
	for key, value := range map[string]string{"lz4:huge": strings.Repeat("x", 9<<20), "far:a": noise(1, 64<<10)} {
		s.wantError(rdb.Set(ctx, key, value, 0).Err(), "TRYAGAIN")
		s.want("whether the key exists", s.Direct.Exists(ctx, key).Val(), int64(0))
	}
}

func TestNoGenerationLingersOnAServerThatEvicts(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, chunkRules(t.TempDir()))
	ctx := t.Context()
	redistest.Must(t, s.Direct.SetRange(ctx, "ballast", 45<<20, "x"))
	redistest.Must(t, s.Direct.Do(ctx, "config", "set", "maxmemory", "58mb", "maxmemory-policy", "allkeys-lru"))
	for i := range 6 {
		if i%3 == 2 {
			redistest.Must(t, s.Direct.Del(ctx, chunk.Generations("none:a")))
		}
		redistest.Must(t, s.doors[i%2].Set(ctx, "none:a", noise(uint64(i), 2048), 0))
		s.want("the chunks", len(s.Keys("kt:*:c?:*")), 2)
	}
}

func TestChunksTakeNoMoreMemoryThanTheirBytes(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, config.Config{Rules: []config.Rule{{Match: "v", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce, Compress: "none"}}}})
	const length = 1_000_000
	redistest.Must(t, s.doors[0].Set(t.Context(), "v", strings.Repeat("v", length), 0))
	var bytes int64
	for _, name := range s.chunksOf("v") {
		bytes += s.Direct.MemoryUsage(t.Context(), name).Val()
	}
	if bytes > length*1.05 {
		t.Errorf("the chunks of %d bytes take %d", length, bytes)
	}
}
