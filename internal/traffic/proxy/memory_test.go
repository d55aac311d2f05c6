package proxy_test

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

// Each key of bigKeys holds about bigBytes.
const (
	bigElements, elementBytes = 150, 20000
	bigBytes                  = bigElements * elementBytes
)

// bigKeys starts a server with a key in each form, and returns the rules for them.
func bigKeys(t *testing.T) (*redistest.Server, config.Config) {
	server := redistest.Start(t)
	op, direct, padding := splittest.NewOperator(t, splittest.Standalone(server)), dial(t, server.Addr), strings.Repeat("x", elementBytes)
	for i := range bigElements {
		element := fmt.Sprint(i, padding)
		direct.send("sadd set "+element, "zadd zset 1 "+element, "rpush list "+element)
		direct.expect(":", ":", ":")
		for _, key := range []string{"hash", "cached", "guarded", "plain"} {
			direct.want(fmt.Sprint("hset ", key, " ", i, " ", padding), ":1")
		}
	}
	cfg := config.Config{Rules: []config.Rule{
		{Match: "string*", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce}},
		{Match: "cached", Cache: &config.Cache{TTL: config.Duration(time.Hour), MaxEntries: 10, MaxBytes: 64 * config.MB}},
		{Match: "guarded", Guard: &config.Guard{TTL: config.Lifetime(time.Hour)}},
	}}
	for _, kind := range []string{"hash", "set", "zset", "list"} {
		cfg.Rules = append(cfg.Rules, splittest.Enforce(kind, kind, "").Rules...)
		if kind == "list" {
			_, err := op.With(migrate.Options{Force: true}).Convert(t.Context(), migrate.Subject{Name: kind}, migrate.Conversion{Type: kind, Config: &cfg})
			if err != nil {
				t.Fatal(err)
			}
			direct.want("llen list", "-WRONGTYPE")
		} else {
			op.Begin(kind, plan.Shape{Type: kind, Buckets: 8, Lanes: 2, Placement: config.Together})
			op.Complete(kind)
		}
	}
	return server, cfg
}

// peakBuffer watches the proxy's buffers until the returned function is called.
func peakBuffer(p *proxytest.Proxy) (end func() int64) {
	done, peak := make(chan struct{}), make(chan int64)
	go func() {
		for most := int64(0); ; most = max(most, p.BufferedBytes()) {
			select {
			case <-done:
				peak <- most
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	return func() int64 {
		close(done)
		return <-peak
	}
}

func TestLongRepliesTakeTurns(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	server, cfg := bigKeys(t)
	const limit = 4 * config.MB
	p := proxytest.Start(t, server.URL(), cfg, proxy.Options{MaxBuffer: limit, MaxClientBuffer: 2 * limit, StallTimeout: time.Hour})
	w := dial(t, p.Addr)
	w.want("set string "+strings.Repeat("x", bigBytes), "+OK")
	everyField := []string{"hmget", "hash"}
	for i := range bigElements {
		everyField = append(everyField, fmt.Sprint(i))
	}

	for _, lines := range [][]string{
		{strings.Join(everyField, " ")}, {"hgetall hash"}, {"smembers set"}, {"sunion set none"}, {"zrange zset 0 -1"}, {"lrange list 0 -1"},
		{"get string"}, {"mget string none"}, {"hgetall cached"}, {"hgetall plain"}, {"hgetall guarded", "hvals guarded"},
		{"hgetall hash", "lrange list 0 -1", "lrange list 0 -1", "lrange list 0 -1", "get string"}, // more than a client's limit
	} {
		end := peakBuffer(p)
		var clients sync.WaitGroup
		for range 6 {
			w := dial(t, p.Addr)
			clients.Go(func() {
				w.send(lines...)
				for _, line := range lines {
					if got := w.read(); len(got) < bigBytes {
						t.Errorf("%s: got %.200q", line, got)
					}
				}
			})
		}
		clients.Wait()
		if peak, most := end(), int64(3*limit); peak > most {
			t.Errorf("%q: %d bytes were buffered, want at most %d", lines, peak, most)
		}
	}
	redistest.Eventually(t, "nothing is buffered", func() bool { return metric(t, p, "buffered_bytes") < 64<<10 })
}

func TestPostponedCommandsRunOnceAndInOrder(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	server, cfg := bigKeys(t)
	w := dial(t, proxytest.Start(t, server.URL(), cfg, proxy.Options{MaxClientBuffer: 4 * config.MB}).Addr)
	for range 3 {
		w.send("hincrby hash n 1", "hvals hash", "hlen cached", "hincrby cached n 1", "hget cached n", "hgetall hash", "hincrby guarded n 1")
	}
	for i := 1; i <= 3; i++ {
		n := fmt.Sprint(":", i, " ")
		w.expect(n, "*151 ", ":15", n, fmt.Sprint("$1 ", i), "*302 ", n)
	}
}

func TestClientsThatNeverReadHoldNobodyUp(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	server, cfg := bigKeys(t)
	p := proxytest.Start(t, server.URL(), cfg, proxy.Options{MaxBuffer: 32 * config.MB, StallTimeout: 100 * time.Millisecond})
	const size = 24 << 20 // more than the sockets hold
	dial(t, p.Addr).want("set string "+strings.Repeat("x", size), "+OK")
	for range 3 {
		deaf := dial(t, p.Addr)
		_ = deaf.Conn.(*net.TCPConn).SetReadBuffer(64 << 10)
		deaf.send("get string")
	}
	redistest.Eventually(t, "all but the last are dropped", func() bool { return metric(t, p, "overflows_total") == 2 })
	redistest.Eventually(t, "the last one's reply counts", func() bool { return metric(t, p, "buffered_bytes") == size })
	w := dial(t, p.Addr)
	w.want("hlen hash", ":150", "getrange string 0 99999", "$100000 ")
}

func TestWhatIsAcceptedIsReturned(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	server, cfg := bigKeys(t)
	const limit = 2 << 20
	w := dial(t, proxytest.Start(t, server.URL(), cfg, proxy.Options{MaxClientBuffer: limit, MaxBuffer: limit}).Addr)
	value, header := strings.Repeat("x", limit-100), fmt.Sprint("$", limit-100, " x")
	w.want("set string "+value, "+OK", "get string", header, "mget string none", "*2 "+header, "getset string "+value, header)
	w.want("mget string string", "-KTLIMIT", "getdel string", header)
}
