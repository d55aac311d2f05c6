package proxy_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

// managed is two servers behind one address. New connections go to its target, and open ones stay where they are.
type managed struct {
	t         *testing.T
	addr      string
	old, heir *redistest.Server
	target    atomic.Pointer[redistest.Server]
}

func startManaged(t *testing.T, version redistest.Version) *managed {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	m := &managed{t: t, addr: listener.Addr().String(), old: version.Start(t, "--repl-diskless-sync-delay", "0")}
	m.heir = version.Start(t, "--repl-diskless-sync-delay", "0", "--replicaof", "127.0.0.1", fmt.Sprint(m.old.Port))
	dial(t, m.heir.Addr).await("info replication", "master_link_status:up")
	m.target.Store(m.old)
	pipe := func(dst, src net.Conn) {
		defer dst.Close()
		_, _ = io.Copy(dst, src) // it ends one way or another
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := new(net.Dialer).DialContext(t.Context(), "tcp", m.target.Load().Addr)
			if err != nil {
				return
			}
			go pipe(near, far)
			go pipe(far, near)
		}
	}()
	return m
}

// promote makes the replica a primary, once it has every write.
func (m *managed) promote() {
	dial(m.t, m.old.Addr).want("set synced 1", "+OK", "wait 1 0", ":1")
	dial(m.t, m.heir.Addr).want("replicaof no one", "+OK")
}

// demote leaves the old primary with the data that it has, so that a read shows which server has answered.
func (m *managed) demote() {
	dial(m.t, m.old.Addr).want(fmt.Sprint("replicaof 127.0.0.1 ", m.old.Port), "+OK")
}

func stop(t *testing.T, server *redistest.Server) {
	t.Helper()
	if err := server.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Signal(syscall.SIGCONT) }) // it may be gone
}

func TestRefusedWritesFollowTheAddress(t *testing.T) {
	redistest.Slow(t)
	for _, version := range []redistest.Version{redistest.Redis62, redistest.Default, redistest.Valkey91} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			m := startManaged(t, version)
			splitProfiles(t, splittest.Standalone(m.old), "profile:1")
			p := proxytest.Start(t, m.addr, profiles, proxy.Options{})
			cases := []struct{ send, expect []string }{
				{[]string{"incr a"}, []string{":1"}},
				{[]string{"incr b", "get b", "incr b", "get b"}, []string{":1", "$1 1", ":2", "$1 2"}},
				{[]string{"multi", "incr c", "exec"}, []string{"+OK", "+QUEUED", "*1 :1"}},
				{[]string{"multi", "incr d"}, []string{"+OK", "+QUEUED"}},
				{[]string{"eval return(redis.call('incr',KEYS[1])) 1 e"}, []string{":1"}},
				{[]string{"eval return{7,redis.pcall('incr',KEYS[1])} 1 f"}, []string{"*2 :7 :1"}},
				{[]string{"multi", "eval return(redis.call('incr',KEYS[1])) 1 g", "exec"}, []string{"+OK", "+QUEUED", "*1 :1"}},
				{[]string{"hincrby profile:1 e7 1"}, []string{":8"}},
				{[]string{"set h " + strings.Repeat("x", 2<<20)}, []string{"+OK"}},
				{[]string{"blpop ready 0"}, []string{"*2 $5 ready $1 x"}},
			}
			var clients []*wire
			for range cases {
				w := dial(t, p.Addr)
				w.want("hget profile:1 e7", "$1 7", "multi", "+OK", "exec", "*0", "set warm 1", "+OK")
				clients = append(clients, w)
			}
			blocked, subscriber, watcher, direct := dial(t, p.Addr), dial(t, p.Addr), dial(t, p.Addr), dial(t, m.old.Addr)
			pinned := dial(t, p.Addr)
			pinned.want("client id", ":")
			subscriber.want("subscribe c", "*3")
			watcher.want("rpush ready x", ":1", "watch k", "+OK")
			blocked.send("blpop q 0")
			direct.await("info clients", "blocked_clients:1")

			m.promote()
			m.demote()
			for i, c := range cases {
				clients[i].send(c.send...)
			}
			direct.await("info errorstats", "errorstat_READONLY")
			m.target.Store(m.heir)
			for i, c := range cases {
				clients[i].expect(c.expect...)
			}
			dial(t, p.Addr).want("rpush q x", ":1")
			blocked.expect("*2 $1 q $1 x")
			subscriber.expect("closed")
			watcher.expect("closed")
			pinned.expect("closed")
			heir := dial(t, m.heir.Addr)
			heir.want("mget a b c d e f g", "*7 $1 1 $1 2 $1 1 $-1 $1 1 $1 1 $1 1", "flushall", "+OK")
			heir.await("keys kt:client*", "kt:client") // the engine's report
		})
	}
}

func TestReadsFollowTheAddress(t *testing.T) {
	redistest.Slow(t)
	cached := config.Config{Rules: []config.Rule{{Match: "cached", Cache: &config.Cache{TTL: config.Duration(time.Hour), MaxEntries: 10, MaxBytes: config.MB}}}}
	for name, depose := range map[string]func(*managed){
		"demoted": (*managed).demote,
		"hung":    func(m *managed) { stop(m.t, m.old) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := startManaged(t, redistest.Default)
			w := dial(t, proxytest.Start(t, m.addr, cached, proxy.Options{ReplyTimeout: time.Hour}).Addr)
			w.want("mset k old cached old", "+OK", "get k", "$3 old", "get cached", "$3 old")
			m.promote()
			depose(m)
			heir := dial(t, m.heir.Addr)
			heir.want("mset k new cached new", "+OK")
			m.target.Store(m.heir)
			w.await("get k", "new")
			w.await("get cached", "new")
			heir.await("info clients", "tracking_clients:1")
			w.want("get cached", "$3 new")
			heir.want("set cached newer", "+OK")
			w.await("get cached", "newer")
		})
	}
}

func TestOnlyAReplicasRefusalIsRepeated(t *testing.T) {
	t.Parallel()
	m := startManaged(t, redistest.Default)
	opts := proxy.Options{RetryFor: time.Hour}
	refusal := strings.ReplaceAll("{err=[[READONLY You can't write against a read only replica.]]}", " ", "]]..'\\032'..[[")
	w := dial(t, proxytest.Start(t, m.old.Addr, config.Config{}, opts).Addr)
	w.want("eval redis.call('incr',KEYS[1]);return"+refusal+" 1 n", "-READONLY You can't write", "get n", "$1 1")
	w.want("eval return{redis.call('incr',KEYS[1]),"+refusal+"} 1 n", "*2 :2 -READONLY", "get n", "$1 2")

	// A proxy in front of a replica is there on purpose.
	p := proxytest.Start(t, m.heir.Addr, config.Config{}, opts)
	w, subscriber := dial(t, p.Addr), dial(t, p.Addr)
	subscriber.want("subscribe c", "*3")
	w.want("incr n", "-READONLY", "multi", "+OK", "incr n", "-READONLY", "exec", "-EXECABORT")
	subscriber.want("ping", "*2 $4 pong")
}

// rideOutHang expects the calls that wait for a hung primary to end once promote has replaced it, however patient the proxy is.
func rideOutHang(t *testing.T, url string, primary *redistest.Server, promote func()) {
	p := proxytest.Start(t, url, config.Config{}, proxy.Options{ReplyTimeout: time.Hour})
	reader, writer, blocked := dial(t, p.Addr), dial(t, p.Addr), dial(t, p.Addr)
	reader.want("set {b}k v", "+OK", "wait 1 0", ":1", "get {b}k", "$1 v")
	writer.want("ping", "+PONG")
	blocked.send("blpop {b}q 0")
	dial(t, primary.Addr).await("info clients", "blocked_clients:1")
	stop(t, primary)
	newcomer := dial(t, p.Addr)
	reader.send("get {b}k")
	writer.send("incr {b}n")
	newcomer.send("incr {b}m")
	promote()
	reader.expect("$1 v")
	newcomer.expect(":1")
	blocked.expect("-ERR keytamer: lost the connection")
	if got := writer.read(); got != ":1\r\n" && !strings.Contains(got, "may or may not have run") {
		t.Errorf("got %q for a write to the hung primary", got)
	}
	writer.want("set {b}k w", "+OK")
}

func TestHungClusterPrimary(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 1, "--cluster-node-timeout", "60000")
	rideOutHang(t, cluster.URL(), cluster.Primaries[0], func() {
		dial(t, cluster.Replicas[0].Addr).want("cluster failover takeover", "+OK")
	})
}

func TestHungPrimaryAndSentinel(t *testing.T) {
	t.Parallel()
	group, first := redistest.StartSentinel(t), redistest.Start(t, "--sentinel")
	dial(t, first.Addr).want(fmt.Sprint("sentinel monitor ", redistest.MasterName, " 127.0.0.1 ", group.Primary.Port, " 1"), "+OK")
	url := "redis+sentinel://" + first.Addr + "," + group.Watcher.Addr + "/" + redistest.MasterName
	rideOutHang(t, url, group.Primary, func() {
		stop(t, first) // as when a whole machine hangs
		sentinel := dial(t, group.Watcher.Addr)
		redistest.Eventually(t, "the replica is promoted", func() bool {
			if strings.Contains(sentinel.do("sentinel get-master-addr-by-name "+redistest.MasterName), fmt.Sprint(group.Replica.Port)) {
				return true
			}
			sentinel.do("sentinel failover " + redistest.MasterName) // again, if it was aborted
			return false
		})
	})
}
