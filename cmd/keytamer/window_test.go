package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/window"
)

func TestWindowDealStopsForClientsOfTheOldKey(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rdb := server.Client()
	redistest.Must(t, rdb.LPush(t.Context(), "feed", time.Now().Unix()))
	deal := func(flags string) (code int, output string) {
		var out strings.Builder
		code = run(t.Context(), strings.Fields("window deal "+server.URL()+" feed --time value --period day --zone UTC --keep 9 "+flags), nil, &out, &out)
		return code, out.String()
	}
	repeat := func(call func(context.Context)) *splittest.Task {
		return splittest.Go(t, func(ctx context.Context) error {
			for tick := time.Tick(time.Millisecond); ctx.Err() == nil; <-tick {
				call(ctx)
			}
			return nil
		})
	}
	feed, err := window.NewFeed(rdb, "feed", window.Options{Period: window.Day, Zone: time.UTC, Keep: 9})
	if err != nil {
		t.Fatal(err)
	}
	repeat(func(ctx context.Context) { _, _ = feed.Latest(ctx, 5) })

	hooked := splittest.Hook(t, splittest.Standalone(server), splittest.Enforce("feed", "list", config.Together))
	for name, old := range map[string]redis.UniversalClient{"directly": rdb, "through the hook": hooked} {
		reader := repeat(func(ctx context.Context) { old.LRange(ctx, "feed", 0, 4) })
		redistest.Eventually(t, "the preview warns of a client that reads "+name, func() bool {
			code, out := deal("--sample 100ms")
			return code == 0 && strings.Contains(out, "sent LRANGE feed") && strings.Contains(out, "Would deal 1 element")
		})
		if code, out := deal("--sample 2s --execute"); code != 1 || !strings.Contains(out, "sent LRANGE feed") || rdb.LLen(t.Context(), "feed").Val() != 1 {
			t.Errorf("with a client that reads %s it exits %d:\n%s", name, code, out)
		}
		reader.Stop()
	}
	if code, out := deal("--sample 200ms --execute"); code != 0 || !strings.Contains(out, "Dealt 1 element") {
		t.Errorf("with only the window package it exits %d:\n%s", code, out)
	}
}
