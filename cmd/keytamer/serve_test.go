package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
	"github.com/keytamer-dev/keytamer/internal/watch/notify"
)

const serveConfig = `
targets: {shop: "%s"}
channels:
  growth: {type: webhook, url: "%s", owners: [growth]}
serve:
  group_wait: 50ms
  patrol: {poll: 100ms, scan: off, slow: 1h, hot_qps: 100000000, hot_bytes: 100gb}
rules:
  - match: "profile:*"
    type: hash
    owner: growth
    guard: {ttl: forever, warn_elements: 1000, split_elements: 4000, sample_every: 100}
    split: {mode: enforce, auto: {stages: [50, 100], hold: %s}}
`

// startServe runs keytamer serve in dir, at addr if that is free, and returns its address and a function that kills it.
func startServe(t *testing.T, dir, addr string) (string, func()) {
	if free, err := net.Listen("tcp", addr); err != nil || free.Close() != nil {
		addr = "127.0.0.1:0"
	}
	log, err := os.CreateTemp(dir, "log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), "keytamer", "serve", "--listen", addr)
	cmd.Dir, cmd.Stderr = dir, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	said := func() string { text, _ := os.ReadFile(log.Name()); return string(text) }
	kill := sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait(); t.Log(said()) })
	t.Cleanup(kill)
	var ready []string
	redistest.Eventually(t, "serve is ready", func() bool {
		ready = regexp.MustCompile(`dashboard=http://(\S+) `).FindStringSubmatch(said())
		return ready != nil
	})
	return ready[1], kill
}

func TestServeWarnsSplitsAndClosesAcrossAKill(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	const key = "profile:1"
	var mu sync.Mutex
	var heard, ids []string
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var message notify.Message
		mu.Lock()
		defer mu.Unlock()
		if json.NewDecoder(r.Body).Decode(&message) != nil || slices.Contains(ids, message.ID) {
			return // the kill may cut a message off, or have it sent again
		}
		ids = append(ids, message.ID)
		for _, a := range message.Alerts {
			if a.Kind == "big_key" {
				heard = append(heard, fmt.Sprint(message.Status, " ", a.Key, " ", a.Owner))
			}
		}
	}))
	defer webhook.Close()
	hears := func(want ...string) {
		t.Helper()
		redistest.Eventually(t, fmt.Sprint("the webhook has heard just ", want), func() bool {
			mu.Lock()
			defer mu.Unlock()
			return slices.Equal(heard, want)
		})
	}

	server, dir := redistest.Start(t), t.TempDir()
	configure := func(hold string) {
		if err := os.WriteFile(filepath.Join(dir, defaultConfigFile), fmt.Appendf(nil, serveConfig, server.URL(), webhook.URL, hold), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	configure("1h") // the first process gets no further than the first stage
	cfg, err := keytamer.LoadConfig(filepath.Join(dir, defaultConfigFile))
	if err != nil {
		t.Fatal(err)
	}
	rdb := server.Client()
	tamer, err := keytamer.Attach(rdb, cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer tamer.Close()
	fields := 0
	grow := func(by int) {
		var pairs []any
		for range by {
			pairs, fields = append(pairs, fmt.Sprint("f", fields), fields), fields+1
		}
		if err := rdb.HSet(context.WithoutCancel(t.Context()), key, pairs...).Err(); err != nil {
			t.Errorf("a write failed: %v", err)
		}
	}

	addr, kill := startServe(t, dir, "127.0.0.1:0")
	book, err := ledger.Open(t.Context(), filepath.Join(dir, defaultLedger), ledger.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer book.Close()
	trail := func() string {
		actions, _ := book.Audit(t.Context(), ledger.AuditQuery{})
		var lines []string
		for _, a := range slices.Backward(actions) {
			lines = append(lines, a.Actor+": "+a.Verb+": "+a.Detail)
		}
		return strings.Join(lines, "\n")
	}
	for range 15 {
		grow(100)
	}
	hears("firing profile:1 growth")
	if kind := server.Client().Type(t.Context(), key).Val(); kind != "hash" || trail() != "" {
		t.Fatalf("below split_elements the key is a %s, and the audit trail has:\n%s", kind, trail())
	}

	for range 30 {
		grow(100)
	}
	writing, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		// Too few calls for a busy machine's delays to count against the new side.
		for pace := time.Tick(250 * time.Millisecond); writing.Err() == nil; <-pace {
			grow(1)
		}
	})
	redistest.Eventually(t, "the split holds its first stage", func() bool { return strings.Contains(trail(), "50 % on the new side") })
	kill()
	configure("10ms")
	addr, _ = startServe(t, dir, addr)
	hears("firing profile:1 growth", "resolved profile:1 growth")
	stop()
	writer.Wait()

	redistest.Eventually(t, "the entry is fixed", func() bool {
		e, err := book.Lookup(t.Context(), "shop", 0, key)
		return err == nil && e.State == ledger.StateFixed && e.Split
	})
	reply, err := http.Get("http://" + addr + "/api/v1/ledger?state=fixed")
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	var page ledger.Page
	if err := json.NewDecoder(reply.Body).Decode(&page); err != nil || len(page.Entries) != 1 || page.Entries[0].Key != key {
		t.Errorf("the API lists as fixed %+v, %v", page, err)
	}
	if !regexp.MustCompile(`(?s)^keytamer: split planned.*50 %.*100 %.*keytamer: split finished.*keytamer: fixed`).MatchString(trail()) {
		t.Errorf("the audit trail is:\n%s", trail())
	}
	stored := redistest.Must(t, rdb.HGetAll(t.Context(), key)).Val()
	for i := range fields {
		if got := stored[fmt.Sprint("f", i)]; got != fmt.Sprint(i) {
			t.Fatalf("field %d of %d is %q", i, fields, got)
		}
	}
}
