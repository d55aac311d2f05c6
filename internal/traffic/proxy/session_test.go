package proxy_test

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

func TestClientsShareConnectionsButNoState(t *testing.T) {
	t.Parallel()
	p := plain(t, redistest.Start(t).URL())
	var clients []*wire
	for i := range 100 {
		w := dial(t, p.Addr)
		w.send(fmt.Sprint("select ", i%2), fmt.Sprint("client setname c", i))
		w.expect("+OK", "+OK")
		clients = append(clients, w)
	}
	for i, w := range clients {
		w.send(fmt.Sprint("set k", i, " v", i), fmt.Sprint("get k", i), fmt.Sprint("exists k", i^1), "client getname")
	}
	for i, w := range clients {
		value, name := fmt.Sprint("v", i), fmt.Sprint("c", i)
		w.expect("+OK", fmt.Sprint("$", len(value), " ", value, " "), ":0", fmt.Sprint("$", len(name), " ", name, " "))
	}
	if links, most := metric(t, p, "upstream_connections"), 8; links > most {
		t.Errorf("100 clients of two databases take %d connections, want at most %d", links, most)
	}
}

func TestTransactions(t *testing.T) {
	t.Parallel()
	p := plain(t, redistest.Start(t).URL())
	a, b := dial(t, p.Addr), dial(t, p.Addr)
	a.want("multi", "+OK", "incr n", "+QUEUED")
	b.want("get n", "$-1")
	a.want("exec", "*1 :1", "watch n", "+OK")
	b.want("incr n", ":2")
	a.want("multi", "+OK", "watch n", "-ERR WATCH inside MULTI", "incr n", "+QUEUED", "exec", "*-1", "watch n", "+OK", "unwatch", "+OK")
	b.want("incr n", ":3", "watch other", "+OK", "multi", "+OK", "incr n", "+QUEUED", "exec", "*1 :4")
	a.want("multi", "+OK", "incr n", "+QUEUED", "subscribe c", "-ERR keytamer: the proxy does not carry SUBSCRIBE inside MULTI", "exec", "-EXECABORT")
	a.want("multi", "+OK", "select 1", "+QUEUED", "exec", "*1 +OK", "get n", "$-1")
	b.want("watch n", "+OK", "get n", "$1 4", "multi", "+OK", "get n", "+QUEUED", "exec", "*1 $1 4")
}

func TestBlockedClientHoldsNobodyAndTakesNothingWhenGone(t *testing.T) {
	t.Parallel()
	p := plain(t, redistest.Start(t).URL())
	blocked, other := dial(t, p.Addr), dial(t, p.Addr)
	blocked.send("ping", "blpop q 0", "ping after")
	blocked.expect("+PONG")
	other.await("info clients", "blocked_clients:1")
	other.want("rpush q x", ":1")
	blocked.expect("*2 $1 q $1 x", "$5 after")

	blocked.send("blpop q 0")
	other.await("info clients", "blocked_clients:1")
	_ = blocked.Close()
	other.await("info clients", "blocked_clients:0")
	other.want("rpush q y", ":1", "llen q", ":1")

	blocked = dial(t, p.Addr)
	id := blocked.value("client id").Int
	blocked.send("blpop none 0")
	other.await("info clients", "blocked_clients:1")
	other.want(fmt.Sprint("client unblock ", id), ":1")
	blocked.expect("*-1")
}

func TestBlockingCommandsInAPipeline(t *testing.T) {
	// With a guard or a rule for segments, the engine has a part in the commands on the queues.
	queues := func(rule config.Rule) config.Config {
		rule.Match, rule.Type = "q*", "list"
		return config.Config{Rules: []config.Rule{rule}}
	}
	for name, rules := range map[string]config.Config{
		"no rule": {},
		"guard":   queues(config.Rule{Guard: &config.Guard{TTL: config.Lifetime(time.Hour)}}),
		"observe": queues(config.Rule{Split: &config.Split{}}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := proxytest.Start(t, redistest.Start(t).URL(), rules, proxy.Options{})
			w, other := dial(t, p.Addr), dial(t, p.Addr)
			w.send("incr n", "rpush q0 a", "blpop q0 0", "blmove q1 q2 left left 0", "incr n", "brpop q3 0.01", "blpop q3 0", "lrange q2 0 -1", "incr n")
			w.expect(":1", ":1", "*2 $2 q0 $1 a")
			other.await("info clients", "blocked_clients:1")
			other.want("get n", "$1 1", "rpush q1 b", ":1") // nothing has overtaken the command that waits
			w.expect("$1 b", ":2", "*-1")
			other.await("info clients", "blocked_clients:1")
			w.send("incr n") // it comes while the client is blocked
			other.want("get n", "$1 2", "rpush q3 c", ":1")
			w.expect("*2 $2 q3 $1 c", "*1 $1 b", ":3", ":4")

			// What follows is never run if the client leaves first.
			for _, line := range []string{"blpop q1 0", "blmove q1 q4 left left 0"} {
				w = dial(t, p.Addr)
				w.send(line, "incr n")
				other.await("info clients", "blocked_clients:1")
				_ = w.Close()
				other.await("info clients", "blocked_clients:0")
			}
			redistest.Eventually(t, "they are gone", func() bool { return metric(t, p, "clients") == 2 })
			other.want("rpush q1 d", ":1", "llen q1", ":1", "get n", "$1 4")
		})
	}
}

func TestStartNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--busy-reply-threshold", "10")
	server.SetUser("limited", "+ping")
	open, limited := redistest.Connect(t, server.URL()), redistest.Connect(t, "redis://limited:limited@"+server.Addr)
	if _, err := proxy.New(t.Context(), limited, config.Config{}, proxy.Options{}); err == nil || !strings.Contains(err.Error(), "needs +command") {
		t.Errorf("without the right: %v", err)
	}
	direct := dial(t, server.Addr)
	dial(t, server.Addr).send("eval while(true)do\tend 0")
	direct.await("ping", "BUSY")
	if _, err := proxy.New(t.Context(), open, config.Config{}, proxy.Options{}); err == nil || !strings.Contains(err.Error(), "held up by a script") {
		t.Errorf("while a script runs: %v", err)
	}
	direct.want("script kill", "+OK")
}

func TestPushes(t *testing.T) {
	t.Parallel()
	p := plain(t, redistest.Start(t).URL())
	two, three, monitor, other := dial(t, p.Addr), dial(t, p.Addr), dial(t, p.Addr), dial(t, p.Addr)
	two.want("subscribe c", "*3 $9 subscribe")
	three.want("hello 3", "%7", "psubscribe c*", ">3 $10 psubscribe", "client tracking on", "+OK", "get k", "_", "rpush l message a b", ":3", "lrange l 0 -1", "*3 $7 message")
	three.send("blpop q 0")
	other.await("info clients", "blocked_clients:1")
	for i := range 300 {
		other.want(fmt.Sprintf("publish c %03d", i), ":2")
	}
	for i := range 300 {
		two.expect(fmt.Sprintf("*3 $7 message $1 c $3 %03d", i))
		three.expect(fmt.Sprintf(">4 $8 pmessage $2 c* $1 c $3 %03d", i))
	}
	monitor.want("monitor", "+OK")
	other.want("set k v", "+OK", "rpush q x", ":1")
	three.expect(">2 $10 invalidate *1 $1 k", "*2 $1 q")
	for line := ""; !strings.Contains(line, `"set" "k" "v"`); {
		if line = monitor.read(); line[0] != '+' {
			t.Fatalf("MONITOR gave %q", line)
		}
	}
	// A subscriber whose connection is gone must know, so that it subscribes again.
	other.want("client kill type pubsub", ":2")
	two.expect("closed")
}

func TestSlowSubscriberMissesNothing(t *testing.T) {
	t.Parallel()
	p := plain(t, redistest.Start(t, "--client-output-buffer-limit", "pubsub 0 0 0").URL())
	slow, other, padding := dial(t, p.Addr), dial(t, p.Addr), strings.Repeat("x", 100000)
	slow.want("subscribe c", "*3")
	for i := range 300 {
		other.want(fmt.Sprintf("publish c %03d%s", i, padding), ":1")
	}
	for i := range 300 {
		slow.expect(fmt.Sprintf("*3 $7 message $1 c $100003 %03d", i))
	}
}

func TestWaitCoversWritesOnSharedConnections(t *testing.T) {
	t.Parallel()
	primary := redistest.Redis74.Start(t, "--repl-diskless-sync-delay", "0")
	replica := redistest.Redis74.Start(t, "--replicaof", "127.0.0.1", fmt.Sprint(primary.Port))
	w := dial(t, plain(t, primary.URL()).Addr)
	w.want("set k 1", "+OK", "wait 1 0", ":1")
	if err := replica.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	w.want("set k 2", "+OK", "wait 1 50", ":0", "dbsize", ":1")
	w.send("wait 1 0")
	if err := replica.Signal(syscall.SIGCONT); err != nil {
		t.Fatal(err)
	}
	w.expect(":1")
	dial(t, replica.Addr).want("get k", "$1 2")
}

func TestScriptKillPassesTheScript(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--busy-reply-threshold", "10")
	p := plain(t, server.URL())
	looping, direct := dial(t, p.Addr), dial(t, server.Addr)
	looping.send("eval while(true)do\tend 0")
	direct.await("ping", "BUSY")
	dial(t, p.Addr).want("script kill", "+OK")
	looping.expect("-ERR Script killed")
}

func TestSlowReaderHoldsBackOnlyItself(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	const size = 96 << 20
	p := proxytest.Start(t, redistest.Start(t).URL(), config.Config{}, proxy.Options{Connections: 1})
	slow, other := dial(t, p.Addr), dial(t, p.Addr)
	other.want(fmt.Sprint("setrange big ", size-1, " x"), ":")
	slow.send("get big")
	redistest.Eventually(t, "the reply is stuck", func() bool { return metric(t, p, "buffered_bytes") >= 4<<20 })
	for range 100 {
		other.want("incr n", ":")
	}
	if got := slow.read(); len(got) != len(fmt.Sprint("$", size))+size+4 || !strings.HasSuffix(got, "\x00x\r\n") {
		t.Errorf("got %d bytes that end in %q", len(got), got[len(got)-4:])
	}
	slow.want("get n", "$3 100")
	redistest.Eventually(t, "nothing is buffered", func() bool { return metric(t, p, "buffered_bytes") == 0 })
}

func TestReplyLargerThanTheBufferIsStreamed(t *testing.T) {
	t.Parallel()
	const size = 96 << 20
	w := dial(t, proxytest.Start(t, redistest.Start(t).URL(), config.Config{}, proxy.Options{MaxClientBuffer: 8 * config.MB}).Addr)
	w.want(fmt.Sprint("setrange big ", size-1, " x"), ":")
	w.send("get big", "ping")
	if got := len(w.read()); got < size {
		t.Errorf("got %d bytes, want over %d", got, size)
	}
	w.expect("+PONG")
}

func TestPipelineSentBeforeAnyReplyIsRead(t *testing.T) {
	t.Parallel()
	w, value := dial(t, plain(t, redistest.Start(t).URL()).Addr), strings.Repeat("x", 4000)
	const count = 10000 // more than the sockets hold, in both directions
	w.write([]byte(strings.Repeat(string(resp.AppendCommand(nil, "echo", value)), count)))
	for range count {
		w.expect("$4000 " + value)
	}
}

func TestLimits(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--proto-max-bulk-len", "1mb")
	p := proxytest.Start(t, server.URL(), config.Config{}, proxy.Options{
		MaxClients: 2, MaxArguments: 10, MaxArgumentBytes: 2 * config.MB, MaxClientBuffer: 3 * config.MB,
	})
	bystander, mb := dial(t, p.Addr), strings.Repeat("x", 1<<20)
	bystander.want("set big "+mb, "+OK")
	alone := func() *wire {
		redistest.Eventually(t, "the last client is gone", func() bool { return metric(t, p, "clients") == 1 })
		bystander.want("ping", "+PONG")
		return dial(t, p.Addr)
	}
	for input, want := range map[string]string{
		"*11\r\n":             "-ERR Protocol error: invalid multibulk length: the limit is 10 arguments",
		"*1\r\n$2097153\r\n":  "-ERR Protocol error: invalid bulk length: the limit is 2097152 bytes",
		"POST / HTTP/1.1\r\n": "closed",
		"*9\r\n" + strings.Repeat("$1048576\r\n"+mb+"\r\n", 4): "-ERR keytamer: too many bytes are buffered",
	} {
		w := alone()
		_, _ = w.Write([]byte(input)) // it may be cut short
		w.expect(want, "closed")
	}

	w := alone()
	w.want("set k "+mb+"x", "-ERR") // the server ends that connection, which is not the bystander's
	w.want("multi", "+OK", "set a "+mb, "+QUEUED", "set b "+mb, "+QUEUED", "set c "+mb, "-ERR keytamer: too many bytes", "exec", "-EXECABORT", "dbsize", ":1")
	dial(t, p.Addr).expect("-ERR max number of clients reached", "closed")
	_ = w.Close()
	alone()
	if got := [...]int{metric(t, p, "protocol_errors_total"), metric(t, p, "overflows_total"), metric(t, p, "clients_rejected_total")}; got != [...]int{2, 1, 1} {
		t.Errorf("protocol errors, overflows and rejections: %v, want 2, 1, 1", got)
	}
}

func TestWriteWithUnknownOutcomeIsNotRepeated(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	cutter := startCutter(t, server.Addr)
	p := plain(t, cutter.addr)
	w := dial(t, p.Addr)
	w.want("incr n", ":1")
	cutter.next.Store(true)
	if got := w.do("incr n"); !strings.Contains(got, "may or may not have run") {
		t.Errorf("got %q for a write whose reply was lost", got)
	}
	cutter.next.Store(true)
	w.want("get n", "$1 2") // a read is repeated

	w.want("multi", "+OK", "incr n", "+QUEUED")
	cutter.next.Store(true)
	w.want("exec", "-ERR keytamer: lost the connection", "get n", "$1 3")
	if got := metric(t, p, "unknown_outcomes_total"); got != 2 {
		t.Errorf("unknown_outcomes_total=%d, want 2", got)
	}
}

// cutter relays TCP, and on request drops a connection in place of the next reply that is about the key n.
type cutter struct {
	addr string
	next atomic.Bool
}

func startCutter(t *testing.T, target string) *cutter {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	c := &cutter{addr: listener.Addr().String()}
	pipe := func(dst, src net.Conn, pass func([]byte) bool) {
		defer dst.Close()
		defer src.Close()
		for buf := make([]byte, 64<<10); ; {
			n, err := src.Read(buf)
			if err != nil || !pass(buf[:n]) {
				return
			}
			_, _ = dst.Write(buf[:n]) // the other direction notices
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := new(net.Dialer).DialContext(t.Context(), "tcp", target)
			if err != nil {
				return
			}
			var doomed atomic.Bool
			go pipe(server, client, func(data []byte) bool {
				if strings.Contains(string(data), "\r\nn\r\n") && c.next.Swap(false) {
					doomed.Store(true)
				}
				return true
			})
			go pipe(client, server, func([]byte) bool { return !doomed.Load() })
		}
	}()
	return c
}

func TestServerDownAndBack(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := proxytest.Start(t, server.URL(), config.Config{}, proxy.Options{RetryFor: 20 * time.Millisecond})
	w, watcher := dial(t, p.Addr), dial(t, p.Addr)
	w.want("select 2", "+OK", "set k v", "+OK")
	watcher.want("watch k", "+OK")
	server.Kill()
	watcher.expect("closed")
	w.await("set k v", "the command did not run")
	if got := get(t, p, "/healthz").Code; got != http.StatusServiceUnavailable {
		t.Errorf("/healthz is %d without a server", got)
	}
	if err := server.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	w.await("set k v", "+OK")
	dial(t, server.Addr).want("select 2", "+OK", "get k", "$1 v")
	redistest.Eventually(t, "/healthz is well", func() bool { return get(t, p, "/healthz").Code == http.StatusOK })
}

func TestSilentServerTimesOut(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	server := redistest.Start(t, "--enable-debug-command", "yes")
	w := dial(t, proxytest.Start(t, server.URL(), config.Config{}, proxy.Options{ReplyTimeout: time.Second}).Addr)
	w.await("ping", "PONG")
	w.want("debug sleep 1000", "-ERR keytamer: lost the connection to "+server.Addr+" (the server does not answer)")
}

func TestShutdownFinishesWhatIsUnderWay(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := proxytest.Start(t, server.URL(), config.Config{}, proxy.Options{DrainTimeout: time.Hour})
	idle, blocked, inMulti, paused, direct := dial(t, p.Addr), dial(t, p.Addr), dial(t, p.Addr), dial(t, p.Addr), dial(t, server.Addr)
	idle.want("ping", "+PONG")
	inMulti.want("multi", "+OK", "incr n", "+QUEUED")
	blocked.send("blpop q 0")
	direct.await("info clients", "blocked_clients:1")
	direct.want("client pause 600000 write", "+OK")
	paused.send("set late v")
	direct.await("info clients", "blocked_clients:2")
	go p.Stop()
	idle.expect("closed")
	blocked.expect("closed")
	direct.want("client unpause", "+OK")
	paused.expect("+OK", "closed")
	inMulti.want("exec", "*1 :1")
	inMulti.expect("closed")
}

func TestShutdownGivesUp(t *testing.T) {
	t.Parallel()
	p := proxytest.Start(t, redistest.Start(t).URL(), config.Config{}, proxy.Options{DrainTimeout: time.Millisecond})
	w := dial(t, p.Addr)
	w.want("multi", "+OK")
	p.Stop()
	w.expect("closed")
}
