package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestDocumentedACLsForSplitting(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Redis62.Start(t), t.Context()
	server.SetUser("u", redistest.DocumentedACL(t, "Every command", "inspect", "The hook", "split plan", "split")...)
	server.SetUser("app", append(redistest.DocumentedACL(t, "The hook"), "~p:*", "~kt:*", "+ttl")...)
	splittest.Fill(t, server.Client(), "p:1", "hash", 6000)
	app := splittest.Hook(t, splittest.Servers{Client: func() redis.UniversalClient {
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "app", DisableIdentity: true, Protocol: 2, ReadTimeout: time.Minute})
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}}, splittest.Enforce("p:*", "hash", config.Together))
	redistest.Eventually(t, "the hook has reported", func() bool { return server.Client().Exists(ctx, "kt:clients").Val() == 1 })

	for _, line := range []string{
		"start p:1 --sample 50ms --until-ready --execute", "read p:1 50 --execute", "status p:1", "verify p:1",
		"run --match p:* --sample 0 --stages 100 --hold 0 --execute", "merge p:1 --stages 100 --hold 0 --execute", "gc --execute",
	} {
		words := strings.Fields(line)
		var out strings.Builder
		if code := run(ctx, slices.Concat([]string{"split", words[0], "redis://u:u@" + server.Addr}, words[1:]), nil, &out, &out); code != 0 {
			wantNoDenial(t, server)
			t.Fatalf("split %s exits %d:\n%s", line, code, &out)
		}
		for _, cmd := range []redis.Cmder{
			app.HSet(ctx, "p:1", "f", 1), app.HIncrBy(ctx, "p:1", "f", 1), app.Expire(ctx, "p:1", time.Hour),
			app.HDel(ctx, "p:1", "f"), app.HGetAll(ctx, "p:1"), app.HLen(ctx, "p:1"), app.TTL(ctx, "p:1"),
		} {
			redistest.Must(t, cmd)
		}
	}
	wantNoDenial(t, server)
}
