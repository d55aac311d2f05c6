package hot_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/hot"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestDocumentedACL(t *testing.T) {
	t.Parallel()
	const noTouch = "On Redis 7.2 and later, and Valkey"
	server, ctx := redistest.Redis88.Start(t, "--maxmemory-policy", "volatile-lfu"), t.Context()
	rdb := server.Client()
	redistest.Must(t, rdb.Set(ctx, "page", "text", 0))
	traffic(t, splittest.Hook(t, splittest.Standalone(server), config.Config{}), func(ctx context.Context, p redis.Pipeliner) {
		shop(ctx, p)
		p.HGetAll(ctx, "item")
	})
	for source, rules := range map[hot.Source][]string{
		hot.Clients: nil, hot.Monitor: nil, hot.HotKeys: {"+hotkeys"}, hot.LFU: redistest.DocumentedACL(t, "scan", noTouch),
	} {
		server.SetUser("u", append(redistest.DocumentedACL(t, "Every command", "hot"), rules...)...)
		d := redistest.Connect(t, "redis://u:u@"+server.Addr)
		redistest.Eventually(t, "a ranking by "+string(source), func() bool {
			r, err := hot.NewSampler(d, hot.Options{For: 300 * time.Millisecond, Sources: []hot.Source{source}}).Sample(ctx)
			if denied := redistest.Must(t, rdb.Do(ctx, "acl", "log")).Val().([]any); len(denied) > 0 {
				t.Fatalf("the documented ACL is not enough for %s: %v", source, denied)
			}
			return err == nil && r.Complete && len(r.Top) >= 2
		})
	}
}
