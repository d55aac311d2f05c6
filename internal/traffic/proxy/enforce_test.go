package proxy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

func splitRule(match, keyType string, mode config.Mode, accepted ...string) config.Rule {
	return config.Rule{Match: match, Type: keyType, Split: &config.Split{Mode: mode}, AcceptRefusals: accepted}
}

func rulesOf(rules ...config.Rule) config.Config { return config.Config{Rules: rules} }

func TestReloadToEnforceStopsOnWhatItHasSeen(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	urgent, queues, carts := splitRule("urgent", "list", config.Observe), splitRule("queue:*", "list", config.Observe), splitRule("cart:*", "hash", config.Observe)
	page := config.Rule{Match: "page", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce, Over: config.KB}}
	p := proxytest.Start(t, server.URL(), rulesOf(urgent, queues, carts, page), proxy.Options{})
	w := dial(t, p.Addr)
	w.want("lpush queue:a 1 2 3", ":3", "copy urgent queue:a", ":0", "mset page "+strings.Repeat("x", 2000), "+OK", "memory usage cart:2", "$-1")
	w.want("multi", "+OK", "rpush urgent x", "+QUEUED", "hset cart:1 f v", "+QUEUED", "dbsize", "+QUEUED", "exec", "*3 ")

	// Each key of a command or a transaction counts, and not only the first.
	splittest.WantError(t, p.Reload(rulesOf(urgent, splitRule("queue:*", "list", config.Enforce))), "COPY (last sent to queue:a", "accept_refusals: [COPY]")
	splittest.WantError(t, p.Reload(rulesOf(urgent, splitRule("cart:*", "hash", config.Enforce))), "accept_refusals: [HSET]")
	for _, match := range []string{"queue:a", "queue:b", "*:a"} {
		splittest.WantError(t, p.Reload(rulesOf(splitRule(match, "list", config.Enforce), queues)), "COPY")
	}
	w.want("copy urgent queue:a", ":0")

	for name, cfg := range map[string]config.Config{
		"another rule":  rulesOf(urgent, queues, carts, splitRule("feed:*", "list", config.Enforce)),
		"observe again": rulesOf(urgent, queues, carts),
	} {
		if err := p.Reload(cfg); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, cfg := range []config.Config{
		rulesOf(page), // MSET is served, if not in chunks
		rulesOf(splitRule("queue:*", "list", config.Enforce, "copy")),
		rulesOf(splitRule("queue:*", "list", config.Enforce)), // it begins to refuse nothing
	} {
		if err := p.Reload(cfg); err != nil {
			t.Error(err)
		}
	}
	w.want("copy queue:a other", "-KTREFUSED")
}

func TestABlockedReadAtOneProxyStopsAnother(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	op, observe := splittest.NewOperator(t, splittest.Standalone(server)), rulesOf(splitRule("queue:*", "list", config.Observe))
	first, second := proxytest.Start(t, server.URL(), observe, proxy.Options{}), proxytest.Start(t, server.URL(), observe, proxy.Options{})
	w := dial(t, first.Addr)
	w.send("xread block 0 streams other queue:empty 0 0")
	redistest.Eventually(t, "the report", func() bool { return len(op.Status(migrate.Subject{Name: "queue:empty"}).Refusals) > 0 })
	splittest.WantError(t, second.Reload(rulesOf(splitRule("queue:*", "list", config.Enforce))), "XREAD")
}

func TestSplitStopsOnReportedRefusals(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	op := splittest.NewOperator(t, splittest.Standalone(server))
	splittest.Fill(t, op.Direct, "profile:1", "hash", 300)
	p := proxytest.Start(t, server.URL(), rulesOf(splitRule("profile:*", "hash", config.Enforce), splitRule("queue", "list", config.Enforce)), proxy.Options{})
	dial(t, p.Addr).want("dump profile:2", "-KTREFUSED", "lpush queue 1", ":1", "copy queue other", "-KTREFUSED")
	segment := func() error {
		_, err := op.Convert(ctx, migrate.Subject{Name: "queue"}, migrate.Conversion{Type: "list", Config: &config.Config{}, Rehearse: true})
		return err
	}
	redistest.Eventually(t, "the report", func() bool { return strings.Contains(fmt.Sprint(segment()), "COPY (last sent to queue") })
	_, err := op.Run(ctx, migrate.Subject{Name: "profile:1"}, migrate.Run{Start: migrate.Start{Planner: splittest.Fixed(shape)}})
	splittest.WantError(t, err, "DUMP (last sent to profile:2", "accept_refusals: [DUMP]", "--force")
	op.Must(migrate.New(op.Deployment, migrate.Options{Force: true}).Check(ctx, "profile:1", shape))

	op.Must(p.Reload(rulesOf(splitRule("profile:*", "hash", config.Enforce, "DUMP"), splitRule("queue", "list", config.Enforce, "SORT"))))
	redistest.Eventually(t, "the next report", func() bool { return op.Check(ctx, "profile:1", shape) == nil })
	splittest.WantError(t, segment(), "COPY")
}
