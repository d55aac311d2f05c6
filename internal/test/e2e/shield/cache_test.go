package shield

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

// With this TTL, only an invalidation can end a reply during a test.
const (
	longCache = `cache: {ttl: 1h, max_entries: 1000, max_bytes: 1mb}`
	cacheRule = `rules: [{match: "c:*", ` + longCache + `}]`
)

// cachedAs waits until a read gives a value, and from memory.
func cachedAs(t *testing.T, rdb doortest.App, text string, want any) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprint(text, " to be cached as ", want), func() bool {
		before := rdb.Stats().Caches[0]
		got := rdb.Do(t.Context(), command(text, "")...).Val()
		return before.TrackingError == nil && got == want && rdb.Stats().Caches[0].Hits > before.Hits
	})
}

var reads = []string{"get c:s", "get c:none", "get c:h", "mget c:s c:none c:h", "strlen c:s", "exists c:s", "hget c:h f", "hmget c:h f x", "hgetall c:h", "hgetall c:none",
	"smembers c:t", "smismember c:t a b", "zscore c:z a", "zmscore c:z a x", "zrange c:z 0 -1", "zrange c:z 0 -1 withscores", "zrank c:z b", "zrange c:z x", "hget c:h"}

func fillTypes(t *testing.T, rdb redis.UniversalClient) {
	for _, text := range []string{"set c:s v", "hset c:h f 1 g 2", "sadd c:t a", "zadd c:z 1.5 a 1000000 b"} {
		redistest.Must(t, rdb.Do(t.Context(), command(text, "")...))
	}
}

func sameAsDirect(t *testing.T, rdb, direct redis.UniversalClient, reads []string) {
	t.Helper()
	for _, text := range reads {
		want, wantErr := direct.Do(t.Context(), command(text, "")...).Result()
		for range 8 {
			if got, err := rdb.Do(t.Context(), command(text, "")...).Result(); !cmp.Equal(got, want) || fmt.Sprint(err) != fmt.Sprint(wantErr) {
				t.Fatalf("%s = %#v, %v; want %#v, %v", text, got, err, want, wantErr)
			}
		}
	}
}

func TestCacheAnswersLikeTheServer(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, rdb := servers.Client(), open(t, servers, cacheRule)
		fillTypes(t, direct)
		cachedAs(t, rdb, "get c:none", nil)
		sameAsDirect(t, rdb, direct, reads)

		redistest.Must(t, direct.ConfigResetStat(ctx))
		var readers sync.WaitGroup
		for range 50 {
			readers.Go(func() { rdb.HGet(ctx, "c:h", "g") })
		}
		readers.Wait()
		if stats := direct.Info(ctx, "commandstats").Val(); !strings.Contains(stats, "cmdstat_hget:calls=1,") {
			t.Errorf("want 50 concurrent misses to load once:\n%s", stats)
		}

		direct.Set(ctx, "c:none", "theirs", 0)
		cachedAs(t, rdb, "get c:none", "theirs")
		direct.FlushAll(ctx)
		cachedAs(t, rdb, "get c:none", nil)

		for i := range 2000 {
			rdb.HGet(ctx, "c:h", strconv.Itoa(i))
		}
		redistest.Eventually(t, "the bounds", func() bool { c := rdb.Stats().Caches[0]; return c.Entries <= 1000 && c.Bytes <= 1<<20 })
	})
}

// Tracking is refused here, so it cannot hide a fault.
func withoutTracking(t *testing.T) (splittest.Servers, *redis.Client) {
	server := redistest.Start(t)
	redistest.Must(t, server.Client().Do(t.Context(), "acl", "setuser", "default", "-subscribe"))
	return splittest.Standalone(server), server.Client()
}

func TestAProcessReadsItsOwnWrites(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, direct := withoutTracking(t)
		rdb, ctx := open(t, servers, cacheRule), t.Context()
		var workers sync.WaitGroup
		var latest atomic.Int64
		for worker := range 10 {
			workers.Go(func() {
				for i := range 1000 {
					key := fmt.Sprint("c:", worker*1000+i)
					latest.Store(int64(worker*1000 + i))
					missing := rdb.Get(ctx, key).Err()
					rdb.Set(ctx, key, i, 0)
					if got := rdb.Get(ctx, key).Val(); !errors.Is(missing, redis.Nil) || got != strconv.Itoa(i) {
						t.Errorf("GET %s after SET = %q, want %d", key, got, i)
						return
					}
					if i%4 == 0 { // a load that races with another's write
						rdb.Get(ctx, fmt.Sprint("c:", latest.Load()))
					}
				}
			})
		}
		workers.Wait()

		rdb.Get(ctx, "c:k")
		p := rdb.Pipeline()
		before, _, after := p.Get(ctx, "c:k"), p.Set(ctx, "c:k", "1", 0), p.Get(ctx, "c:k")
		if _, _ = p.Exec(ctx); before.Val() != "" || after.Val() != "1" || rdb.Get(ctx, "c:k").Val() != "1" {
			t.Errorf("pipeline: %v, then %v", before, after)
		}
		direct.Set(ctx, "c:k", "2", 0)
		err := rdb.Watch(ctx, func(tx *redis.Tx) error {
			n, _ := tx.Get(ctx, "c:k").Int()
			_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, "c:k", n+1, 0).Err() })
			return err
		}, "c:k")
		if got := rdb.Get(ctx, "c:k").Val(); err != nil || got != "3" {
			t.Errorf("after an increment under WATCH: %q, %v; want 3", got, err)
		}
		if rdb.FlushAll(ctx); rdb.Get(ctx, "c:k").Val() != "" {
			t.Error("a reply outlived the client's own FLUSHALL")
		}

		direct.Set(ctx, "c:brief", "v", 300*time.Millisecond)
		rdb.Get(ctx, "c:brief")
		redistest.Eventually(t, "the key to expire", func() bool { return direct.Exists(ctx, "c:brief").Val() == 0 })
		if got := rdb.Get(ctx, "c:brief").Val(); got != "" {
			t.Error("a reply outlived its key")
		}
	})
}

// deafConn loses what the server sends while deaf is set, once it has subscribed.
type deafConn struct {
	net.Conn
	deaf       *atomic.Bool
	subscribed atomic.Bool
}

func (c *deafConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if strings.Contains(string(p[:n]), "__redis__") {
			c.subscribed.Store(true)
		}
		if err != nil || !c.subscribed.Load() || !c.deaf.Load() {
			return n, err
		}
	}
}

func TestTTLCapsStalenessOverADeadLink(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	server, ctx, deaf := redistest.Start(t), t.Context(), new(atomic.Bool)
	client := server.Client()
	servers := splittest.Servers{Client: func() redis.UniversalClient {
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return &deafConn{Conn: conn, deaf: deaf}, err
		}})
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}}
	rdb := viaHook(t, servers, `rules: [{match: "c:*", cache: {ttl: 300ms, max_entries: 10, max_bytes: 1mb}}]`)
	cachedAs(t, rdb, "get c:k", nil)
	deaf.Store(true)
	client.Set(ctx, "c:k", "new", 0)
	for written, late := time.Now(), false; !late; time.Sleep(10 * time.Millisecond) {
		if late = time.Since(written) > 300*time.Millisecond; rdb.Get(ctx, "c:k").Val() != "new" && late {
			t.Error("a read that began a TTL after the write does not see it")
		}
	}
	redistest.Eventually(t, "the dead link to be noticed", func() bool { return rdb.Stats().Caches[0].TrackingError != nil })
}

func TestOnlyHotKeysAreCached(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		rdb := open(t, servers, `rules: [{match: "*", cache: {ttl: 1h, max_entries: 10, max_bytes: 1mb, hot_rate: 3}}]`)
		cachedAs(t, rdb, "get hot", nil)
		servers.Client().Set(ctx, "hot", "v", 0)
		cachedAs(t, rdb, "get hot", "v")
		before := rdb.Stats().Caches[0]
		rdb.Get(ctx, "cold")
		if rdb.Get(ctx, "cold"); rdb.Stats().Caches[0].Hits != before.Hits {
			t.Error("a cold key was cached")
		}
	})
}

func TestCacheFollowsBucketsSlotsAndFailovers(t *testing.T) {
	t.Parallel()
	cluster, ctx := redistest.StartCluster(t, 3, 1), t.Context()
	servers := splittest.Cluster(cluster)
	op, direct := splittest.NewOperator(t, servers), servers.Client()
	const rules = `rules: [{match: "c:*", type: hash, split: {mode: enforce}, ` + longCache + `}]`
	apps := []doortest.App{viaHook(t, servers, rules), viaProxy(t, servers, rules)}
	all := func(text string, want any) {
		t.Helper()
		for _, rdb := range apps {
			cachedAs(t, rdb, text, want)
		}
	}
	splittest.Fill(t, direct, "c:split", "hash", 100)
	op.Begin("c:split", plan.Shape{Type: "hash", Buckets: 4, Lanes: 4, Placement: config.Spread})
	op.Complete("c:split")
	all("hget c:split e1", "1")
	redistest.Must(t, splittest.Hook(t, servers, splittest.Enforce("c:*", "hash", config.Spread)).HSet(ctx, "c:split", "e1", "changed"))
	all("hget c:split e1", "changed")

	write := func(value string) {
		redistest.Eventually(t, "a write", func() bool { return direct.HSet(ctx, "c:k", "f", value).Err() == nil })
		all("hget c:k f", value)
	}
	write("first")
	slot := keyname.Slot("c:k")
	owner := cluster.Primaries[(cluster.FirstOwner(slot)+1)%3]
	cluster.MoveSlot(slot, cluster.Primaries[cluster.FirstOwner(slot)], owner, func() {})
	write("moved")

	replica := redis.NewClient(&redis.Options{})
	redistest.Eventually(t, "the owner's replica", func() bool {
		addrs := strings.Split(owner.Client().Info(ctx, "replication").Val(), ",port=")
		if len(addrs) > 1 {
			_ = replica.Close()
			port, _, _ := strings.Cut(addrs[1], ",")
			replica = redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + port})
		}
		return len(addrs) > 1
	})
	defer replica.Close()
	redistest.Eventually(t, "a failover", func() bool {
		replica.Do(ctx, "cluster", "failover", "takeover")
		return replica.HSet(ctx, "c:k", "f", "promoted").Err() == nil
	})
	all("hget c:k f", "promoted")
	write("tracked again")
}

func TestCachedKeysKeepEachUsersRights(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	server.SetUser("reader", "~c:*", "+get", "+multi", "+discard", "+select")
	server.SetUser("other", "~c:*", "+@all")
	server.SetUser("outsider", "~x:*", "+@all")
	p := proxytest.Start(t, server.URL(), load(t, cacheRule), proxy.Options{})
	as := func(user string, db int) doortest.App {
		rdb := redis.NewClient(&redis.Options{Addr: p.Addr, Username: user, Password: user, DB: db, ReadTimeout: time.Minute})
		t.Cleanup(func() { _ = rdb.Close() })
		return doortest.App{UniversalClient: rdb, Stats: p.Stats}
	}
	reader, other := as("reader", 0), as("other", 0)
	redistest.Must(t, other.Set(ctx, "c:k", "secret", 0))
	cachedAs(t, reader, "get c:k", "secret")
	hits := p.Stats().Caches[0].Hits
	if other.Get(ctx, "c:k").Val() != "secret" || as("reader", 1).Get(ctx, "c:k").Val() != "" || p.Stats().Caches[0].Hits != hits {
		t.Error("another user or database got a reply that was not loaded for it")
	}
	redistest.Must(t, other.Set(ctx, "c:k", "new", 0))
	if got := reader.Get(ctx, "c:k").Val(); got != "new" {
		t.Errorf("after another user's write through the proxy: %q", got)
	}
	cachedAs(t, reader, "get c:k", "new")
	refusals := []error{as("outsider", 0).Get(ctx, "c:k").Err(), reader.MGet(ctx, "c:k").Err()}
	redistest.Must(t, other.Do(ctx, "acl", "setuser", "reader", "-get"))
	for i, err := range append(refusals, reader.Get(ctx, "c:k").Err()) {
		if !strings.HasPrefix(fmt.Sprint(err), "NOPERM") {
			t.Errorf("read %d: %v, want NOPERM", i, err)
		}
	}
}
