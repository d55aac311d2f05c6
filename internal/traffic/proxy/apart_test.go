package proxy_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

// runs returns how often a server has run a command.
func runs(direct *wire, name string) int {
	match := regexp.MustCompile(`cmdstat_` + name + `:calls=(\d+)`).FindStringSubmatch(direct.do("info commandstats"))
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(match[1])
	return n
}

// bystanders read and write through a proxy until the returned function is called. None of that may fail.
func bystanders(t *testing.T, p *proxytest.Proxy) (end func()) {
	var running sync.WaitGroup
	done := make(chan struct{})
	for i := range 4 {
		w, line := dial(t, p.Addr), []string{"incr n", "strlen n"}[i%2]
		w.want(line, ":")
		running.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
				}
				if got := w.do(line); got[0] != ':' {
					t.Errorf("a bystander's %s got %q", line, got)
					return
				}
			}
		})
	}
	end = sync.OnceFunc(func() {
		close(done)
		running.Wait()
	})
	t.Cleanup(end)
	return end
}

func TestReplyPastTheOutputLimitFailsAlone(t *testing.T) {
	const lost = "-ERR keytamer: lost the connection"
	limit := []string{"--client-output-buffer-limit", "normal 1mb 0 0"}
	fill := func(direct *wire) {
		for range 30 {
			direct.want("rpush list "+strings.Repeat("x", 100000), ":")
		}
		direct.want("setrange string 3000000 x", ":")
	}
	t.Run("the limit is known", func(t *testing.T) {
		t.Parallel()
		server := redistest.Redis74.Start(t, limit...)
		direct, p := dial(t, server.Addr), plain(t, server.URL())
		fill(direct)
		defer bystanders(t, p)()
		w := dial(t, p.Addr)
		w.want("lrange list 0 -1", lost, "get string", lost, "eval return(redis.call('lindex',KEYS[1],0):rep(30)) 1 list", lost)
		if got := [...]int{runs(direct, "lrange"), runs(direct, "get"), runs(direct, "eval")}; got != [...]int{1, 2, 1} {
			t.Errorf("LRANGE, GET and EVAL ran %v times, want 1, 2 and 1", got)
		}
		w.send("incr m", "get string")
		w.read()
		w.expect(lost)
		w.want("get m", "$1 1")
	})
	t.Run("the limit is hidden", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t, append(limit, "--rename-command", "config", "")...)
		direct, p := dial(t, server.Addr), plain(t, server.URL())
		fill(direct)
		defer bystanders(t, p)()
		w := dial(t, p.Addr)
		w.want("lrange list 0 -1", lost, "get string", lost)
		if got := [...]int{runs(direct, "lrange"), runs(direct, "get")}; got != [...]int{2, 2} {
			t.Errorf("LRANGE and GET ran %v times, want twice each", got)
		}
		// From now on only the client's own calls are repeated.
		before := metric(t, p, "retries_total")
		for range 5 {
			w.want("lrange list 0 -1", lost, "get string", lost)
		}
		if got := metric(t, p, "retries_total") - before; got != 10 {
			t.Errorf("10 reads past the limit caused %d repeats", got)
		}
	})
}

func TestPausedWritesBreakAndHoldNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--client-query-buffer-limit", "1mb")
	direct, p := dial(t, server.Addr), plain(t, server.URL())
	reader, value := dial(t, p.Addr), strings.Repeat("x", 100000)
	direct.want("client pause 600000 write", "+OK")
	var writers []*wire
	for i := range 30 { // together they are past the limit
		w := dial(t, p.Addr)
		w.want("ping", "+PONG")
		w.send(fmt.Sprint("set k", i, " ", value))
		writers = append(writers, w)
	}
	redistest.Eventually(t, "the writes wait", func() bool { return metric(t, p, "upstream_connections") > 15 })
	reader.want("get k0", "$-1", "client setname "+strings.Repeat("x", 2<<20), "-ERR")
	direct.want("client unpause", "+OK")
	for _, w := range writers {
		w.expect("+OK")
	}
}
