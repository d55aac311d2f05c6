package main

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestAPreviewFindsAClientWithoutKeytamer(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	stranger := server.Client()
	splittest.Fill(t, stranger, "p:1", "hash", 6000)
	splittest.Hook(t, splittest.Standalone(server), splittest.Enforce("p:*", "hash", config.Together))
	ctx, stop := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	traffic.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
			stranger.HGet(ctx, "p:1", "f")
		}
	})
	redistest.Eventually(t, "the preview refuses", func() bool {
		var out strings.Builder
		code := run(ctx, []string{"split", "run", server.URL(), "p:1", "--sample", "200ms"}, nil, &out, &out)
		return code == exitFailed && strings.Contains(out.String(), "without going through keytamer")
	})
}

func TestAnInterruptIsNoFailure(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	ctx, stop := context.WithCancel(t.Context())
	stop()
	for _, line := range []string{"doctor URL", "inspect URL k", "hot URL", "split plan URL k", "split gc URL", "delete URL k"} {
		var out strings.Builder
		if code := run(ctx, strings.Fields(strings.Replace(line, "URL", server.URL(), 1)), nil, &out, &out); code != exitPartial {
			t.Errorf("%s exits with %d, want %d:\n%s", line, code, exitPartial, &out)
		}
	}
}
