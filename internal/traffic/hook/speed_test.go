package hook

import (
	"context"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// stub answers in place of the server.
type stub struct{ redis.Hook }

func (stub) DialHook(next redis.DialHook) redis.DialHook { return next }
func (stub) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(context.Context, redis.Cmder) error { return nil }
}
func (stub) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func unmatched(tb testing.TB, keys int) (*redis.Client, []redis.Cmder) {
	rdb := redistest.Start(tb).Client()
	e, err := Attach(rdb, config.Config{Rules: []config.Rule{{Match: "login:*", Type: "string", Guard: &config.Guard{MaxValue: config.KB}}}})
	if err != nil {
		tb.Fatal(err)
	}
	e.Close() // its background work would allocate
	rdb.AddHook(stub{})
	cmds := make([]redis.Cmder, keys)
	for i := range cmds {
		cmds[i] = redis.NewStringCmd(tb.Context(), "hget", "user:"+strconv.Itoa(i), "name")
	}
	return rdb, cmds
}

func TestCountingDoesNotAllocate(t *testing.T) {
	rdb, cmds := unmatched(t, 3000)
	cmds[0] = redis.NewSliceCmd(t.Context(), "mget", []byte("a"), "b")
	if n := testing.AllocsPerRun(20, func() {
		for _, cmd := range cmds {
			_ = rdb.Process(t.Context(), cmd)
		}
	}); n != 0 {
		t.Errorf("%d commands that no rule matches allocate %v times, want 0", len(cmds), n)
	}
}

func BenchmarkUnmatched(b *testing.B) {
	for _, keys := range []int{1, 4096} {
		b.Run(strconv.Itoa(keys), func(b *testing.B) {
			rdb, cmds := unmatched(b, keys)
			ctx := b.Context()
			for i := 0; b.Loop(); i++ {
				_ = rdb.Process(ctx, cmds[i&(keys-1)])
			}
		})
	}
}
