package proxy_test

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// scanAll returns the distinct keys of a whole SCAN, sorted.
func scanAll(w *wire, options string) []string {
	w.t.Helper()
	seen := map[string]bool{}
	for cursor := "0"; ; {
		page := w.value(strings.TrimSpace("scan " + cursor + " " + options))
		for _, key := range page.Elems[1].Elems {
			seen[key.Str] = true
		}
		if cursor = page.Elems[0].Str; cursor == "0" {
			return slices.Sorted(maps.Keys(seen))
		}
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.Redis88.StartCluster(t, 3, 0)
	p := plain(t, cluster.URL())

	t.Run("one keyspace", func(t *testing.T) {
		w := dial(t, p.Addr)
		var want []string
		for i := range 200 {
			want = append(want, fmt.Sprintf("k%03d", i))
			w.want("set "+want[i]+" v", "+OK", "set "+keyname.Part{Tag: keyname.Tag(i * 80), Layout: "x", Role: keyname.Bucket, Key: "k000"}.String()+" v", "+OK")
		}
		if got := scanAll(w, "count 7"); !slices.Equal(got, want) {
			t.Errorf("SCAN gave %q", got)
		}
		w.want("keys *", "*200 ", "randomkey", "$4 k", "flushall", "+OK", "randomkey", "$-1", "dbsize", ":0")
		if got := w.do("info") + w.do("hello"); strings.Count(got, "standalone") != 2 || !strings.Contains(got, "cluster_enabled:0") {
			t.Errorf("the cluster shows in %q", got)
		}
		sha := w.value("script load return(KEYS[1])").Str
		w.want("evalsha "+sha+" 1 a", "$1 a", "evalsha "+sha+" 1 b", "$1 b", "evalsha "+sha+" 1 c", "$1 c")
		w.want("rename a b", "-CROSSSLOT", "multi", "+OK", "set a 1", "+QUEUED", "set b 1", "+QUEUED", "exec", "-CROSSSLOT", "dbsize", ":0")
		w.want("watch a", "+OK", "multi", "+OK", "set b 1", "+QUEUED", "exec", "-CROSSSLOT")
		w.want("multi", "+OK", "flushall", "-ERR keytamer", "exec", "-EXECABORT", "select 1", "-ERR SELECT is not allowed", "ping", "+PONG")
	})

	t.Run("shard channels", func(t *testing.T) {
		w, other := dial(t, p.Addr), dial(t, p.Addr)
		w.want("ssubscribe a", "*3 $10 ssubscribe", "ssubscribe b", "*3 $10 ssubscribe")
		other.want("spublish a x", ":1")
		w.expect("*3 $8 smessage $1 a")
		w.send("sunsubscribe", "get a")
		w.expect("*3 $12 sunsubscribe", "*3 $12 sunsubscribe", "$-1")
	})

	t.Run("a script's error is not a redirect", func(t *testing.T) {
		outsider, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer outsider.Close()
		script := fmt.Sprintf(`redis.call('incr',KEYS[1]);return{err='MOVED\032%d\032%s'}`, keyname.Slot("once"), outsider.Addr())
		dial(t, p.Addr).want("eval "+script+" 1 once", "-MOVED", "get once", "$1 1")
	})

	t.Run("resharding", func(t *testing.T) {
		w, watcher, blocked := dial(t, p.Addr), dial(t, p.Addr), dial(t, p.Addr)
		slot, rounds := keyname.Slot("m"), 0
		round := func() {
			rounds++
			for i := range 20 {
				w.send(fmt.Sprint("incr {m}", i), fmt.Sprint("get {m}", i), "incr elsewhere")
			}
			for range 20 {
				w.expect(fmt.Sprint(":", rounds, " "), fmt.Sprint("$1 ", rounds, " "), ":")
			}
			w.want("multi", "+OK", "incr {m}tx", "+QUEUED", "exec", fmt.Sprint("*1 :", rounds, " "))
		}
		round()
		watcher.want("watch {m}0", "+OK")
		blocked.send("blpop {m}q 0")
		from := cluster.FirstOwner(slot)
		dial(t, cluster.Primaries[from].Addr).await("info clients", "blocked_clients:1")
		cluster.MoveSlot(slot, cluster.Primaries[from], cluster.Primaries[(from+1)%3], round)
		round()
		watcher.want("multi", "+OK", "del {m}0", "+QUEUED", "exec", "*-1")
		w.want("rpush {m}q x", ":1")
		blocked.expect("*2 $4 {m}q")
		if metric(t, p, "redirects_total") == 0 {
			t.Error("nothing was redirected")
		}
	})
}

// writeThroughFailover expects every write either to count or to be reported as in doubt, and a kept connection.
func writeThroughFailover(t *testing.T, w *wire, failover func(), replica *redistest.Server) {
	t.Helper()
	w.want("set {b}before v", "+OK", "wait 1 0", ":1")
	failover()
	redistest.Eventually(t, "writes reach the new primary", func() bool {
		if got := w.do("incr {b}after"); got[0] != ':' && !strings.Contains(got, "may or may not have run") {
			t.Fatalf("got %q during the failover", got)
		}
		promoted := dial(t, replica.Addr)
		defer promoted.Close()
		return strings.Contains(promoted.do("role"), "master") && w.do("set {b}mark v") == "+OK\r\n" && promoted.do("getdel {b}mark") == "$1\r\nv\r\n"
	})
	w.want("get {b}before", "$1 v")
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 1, "--cluster-node-timeout", "60000")
	w := dial(t, plain(t, cluster.URL()).Addr)
	writeThroughFailover(t, w, func() {
		cluster.Primaries[0].Kill()
		dial(t, cluster.Replicas[0].Addr).want("cluster failover takeover", "+OK")
	}, cluster.Replicas[0])
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	p := plain(t, group.URL())
	w, subscriber := dial(t, p.Addr), dial(t, p.Addr)
	subscriber.want("subscribe c", "*3")
	writeThroughFailover(t, w, func() {
		sentinel := dial(t, group.Watcher.Addr)
		redistest.Eventually(t, "the replica is promoted", func() bool {
			sentinel.do("sentinel failover " + redistest.MasterName) // again, if it was aborted
			return strings.Contains(sentinel.do("sentinel get-master-addr-by-name "+redistest.MasterName), fmt.Sprint(group.Replica.Port))
		})
	}, group.Replica)
	subscriber.expect("closed")
}
