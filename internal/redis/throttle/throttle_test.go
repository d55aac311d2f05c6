package throttle_test

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// work runs batches of 100 units that each take latency, on synctest's clock.
func work(t *testing.T, p *throttle.Pacer, batches int, latency time.Duration) time.Duration {
	t.Helper()
	began := time.Now()
	for range batches {
		if err := p.Wait(t.Context(), 100); err != nil {
			t.Fatal(err)
		}
		time.Sleep(latency)
		p.Observe(latency)
	}
	return time.Since(began)
}

func TestPacerKeepsToItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := throttle.NewPacer(1000)
		time.Sleep(time.Hour) // idle time earns no burst
		if got := work(t, p, 101, time.Millisecond); got < 9900*time.Millisecond || got > 10100*time.Millisecond {
			t.Errorf("10,100 units at 1,000 a second took %s, want 10s", got)
		}
		if p.Allow(1) {
			t.Error("Allow admitted work that is over the rate")
		}
	})
}

func TestANewRateReachesAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := throttle.NewPacer(1)
		time.AfterFunc(time.Second, func() { p.SetRate(99) })
		if got := work(t, p, 2, 0); got > 2*time.Second || got < 1900*time.Millisecond {
			t.Errorf("took %s, want 2s", got)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := p.Wait(ctx, 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Wait=%v, want the context's error", err)
		}
	})
}

func TestPacerSlowsForLoadButNotForDistance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if got := work(t, throttle.NewPacer(0), 100, 200*time.Millisecond); got != 20*time.Second {
			t.Errorf("a far server: took %s, want 20s", got)
		}
		p := throttle.NewPacer(0)
		work(t, p, 100, time.Millisecond)
		if got := work(t, p, 100, 20*time.Millisecond); got < 4*time.Second || got > 6*time.Second || p.Reason() == "" {
			t.Errorf("a busy server: took %s (%q), want 2s of calls and 2s to 4s of rest", got, p.Reason())
		}
		if got := work(t, p, 100, time.Millisecond); got > 140*time.Millisecond || p.Reason() != "" {
			t.Errorf("after recovery: took %s (%q), want 100ms and one rest", got, p.Reason())
		}
		work(t, p, 6000, 20*time.Millisecond)
		if got := work(t, p, 100, 20*time.Millisecond); got != 2*time.Second {
			t.Errorf("a server that stays slower: took %s, want 2s", got)
		}
	})
}

func TestDecide(t *testing.T) {
	off := throttle.Limits{Latency: throttle.Off, ReplicaLag: throttle.Off, FreeMemory: throttle.Off}
	for want, h := range map[string]throttle.Health{
		"":                                       {Latency: 99 * time.Millisecond, ReplicaLag: time.Second, UsedMemory: 1 << 40},
		"paused: replica lag 3.1s, limit 1s (n)": {ReplicaLag: 3123 * time.Millisecond},
		"paused: latency up by 250ms, limit 100ms (n)": {Latency: 250 * time.Millisecond},
		"paused: free memory 1 MB, limit 5 MB (n)":     {UsedMemory: 99 << 20, MaxMemory: 100 << 20},
		"paused: a replica is taking a full copy (n)":  {Syncing: true},
		"paused: probe failed: connection refused (n)": {Err: syscall.ECONNREFUSED},
	} {
		h.Node = "n"
		if got := (throttle.Limits{}).Decide([]throttle.Health{{}, h}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if got := off.Decide([]throttle.Health{h}); (got != "") != (h.Err != nil) {
			t.Errorf("with every check off, %+v gives %q", h, got)
		}
	}
}

func TestGateFollowsTheServer(t *testing.T) {
	t.Parallel()
	group, ctx := redistest.StartSentinel(t), t.Context()
	rdb := group.Primary.Client()
	gate, err := throttle.NewGate(ctx, redistest.Connect(t, group.Primary.URL()), throttle.Limits{ReplicaLag: 100 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	pausesFor := func(reason string, cure func() error) {
		t.Helper()
		redistest.Eventually(t, "the gate pauses for "+reason, func() bool { return strings.Contains(gate.Paused(), reason) })
		if err := errors.Join(cure(), gate.Wait(ctx, nil)); err != nil {
			t.Fatal(err)
		}
	}

	redistest.Must(t, rdb.Set(ctx, "k", 1, 0))
	redistest.Eventually(t, "the replica reports an offset", func() bool { return !strings.Contains(rdb.Info(ctx, "replication").Val(), ",offset=0,") })
	if err := group.Replica.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	redistest.Must(t, rdb.Set(ctx, "k", 2, 0))
	pausesFor("replica lag", func() error { return group.Replica.Signal(syscall.SIGCONT) })

	redistest.Must(t, rdb.ConfigSet(ctx, "maxmemory", "100kb"))
	pausesFor("free memory", func() error { return rdb.ConfigSet(ctx, "maxmemory", "0").Err() })

	group.Primary.Kill()
	pausesFor("probe failed", func() error { return group.Primary.Restart(ctx) })
}

func TestGateRefusesToWaitForAPermission(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	redistest.Must(t, server.Client().Do(t.Context(), "acl", "setuser", "default", "-info"))
	if _, err := throttle.NewGate(t.Context(), redistest.Connect(t, server.URL()), throttle.Limits{}); err == nil || !strings.Contains(err.Error(), "allow this user INFO") {
		t.Errorf("got %v, want the missing permission", err)
	}
}
