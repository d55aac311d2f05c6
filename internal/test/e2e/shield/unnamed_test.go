package shield

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func run(t *testing.T, rdb redis.UniversalClient, texts ...string) {
	t.Helper()
	for _, text := range texts {
		redistest.Must(t, rdb.Do(t.Context(), command(text, "")...))
	}
}

func allCache(t *testing.T, apps []doortest.App, text string, want any) {
	t.Helper()
	for _, rdb := range apps {
		cachedAs(t, rdb, text, want)
	}
}

func TestTheCacheSeesChangesThatNameNoKey(t *testing.T) {
	redistest.Slow(t)
	eachGeneration(t, func(t *testing.T, version redistest.Version) {
		args := []string{"--repl-diskless-sync-delay", "0", "--repl-diskless-load", "swapdb"}
		if version != redistest.Redis62 {
			args = append(args, "--enable-debug-command", "yes")
		}
		server, other := version.Start(t, args...), version.Start(t, args...)
		servers, direct := splittest.Standalone(server), server.Client()
		apps := []doortest.App{viaHook(t, servers, cacheRule), viaProxy(t, servers, cacheRule)}
		run(t, other.Client(), "set c:k other")
		run(t, direct, "set c:k spare", "move c:k 1", "set c:k first")
		allCache(t, apps, "get c:k", "first")
		swapBack := []string{"config resetstat", "swapdb 0 1"} // the count of SWAPDB is the same afterwards
		if version == redistest.Redis62 {                      // which does not count RESETSTAT apart from the rest of CONFIG
			swapBack = swapBack[1:]
		}
		for _, step := range []struct {
			commands []string
			want     any
		}{
			{[]string{"swapdb 0 1"}, "spare"},
			{swapBack, "first"},
			{[]string{"save", "flushdb async"}, nil},
			{[]string{"debug reload nosave noflush merge"}, "first"},
			{[]string{"flushall"}, nil},
			{[]string{"replicaof 127.0.0.1 " + strconv.Itoa(other.Port)}, "other"},
			{[]string{"replicaof no one", "set c:k own", "save", "set c:k unsaved"}, "unsaved"},
		} {
			run(t, direct, step.commands...)
			allCache(t, apps, "get c:k", step.want)
		}
		server.Kill()
		if err := server.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		allCache(t, apps, "get c:k", "own")
		run(t, direct, "config set maxmemory-policy allkeys-random", "config set maxmemory 1")
		redistest.Eventually(t, "the key is evicted", func() bool { return direct.Exists(t.Context(), "c:k").Val() == 0 })
		run(t, direct, "config set maxmemory 0")
		allCache(t, apps, "get c:k", nil)
	})
}

// The old primary follows a server that is not there, so it reports none of the new one's writes.
func TestTrackingLeavesADemotedPrimary(t *testing.T) {
	t.Parallel()
	stable := splittest.StartStableAddress(t, redistest.Default)
	apps := []doortest.App{viaHook(t, stable.Servers, cacheRule), viaProxy(t, stable.Servers, cacheRule)}
	run(t, stable.Primary.Client(), "set c:k old")
	allCache(t, apps, "get c:k", "old")
	stable.Promote()
	gone := redistest.Start(t)
	gone.Kill()
	run(t, stable.Replica.Client(), "replicaof 127.0.0.1 "+strconv.Itoa(gone.Port), "client kill type normal")
	for _, value := range []string{"new", "newer"} {
		run(t, stable.Primary.Client(), "set c:k "+value)
		allCache(t, apps, "get c:k", value)
	}
}

// copiedAs waits until a read gives a value, and from a copy.
func copiedAs(t *testing.T, rdb doortest.App, text string, want any) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprint(text, " to be copied as ", want), func() bool {
		before := rdb.Stats().Copies.Hits
		for range 20 { // so that every copy is read
			if rdb.Do(t.Context(), command(text, "")...).Val() != want {
				return false
			}
		}
		return rdb.Stats().Copies.Hits == before+20
	})
}

// beforeCopiesExpire fails a test that has waited so long that the TTL of a minute may have done its work.
func beforeCopiesExpire(t *testing.T, began time.Time) {
	if waited := time.Since(began); waited > 50*time.Second {
		t.Errorf("the replies changed after %v, so only the copies' TTL has ended them", waited)
	}
}

const longCopies = `rules:
- {match: "c:*", copies: {count: 3, ttl: 1m}, ` + longCache + `}
- {match: "*", copies: {count: 3, ttl: 1m}}`

func TestCopiesEndWithAFlushOfTheirKeysNode(t *testing.T) {
	t.Parallel()
	cluster, ctx := redistest.StartCluster(t, 3, 0), t.Context()
	servers := splittest.Cluster(cluster)
	apps := []doortest.App{viaHook(t, servers, longCopies), viaProxy(t, servers, longCopies)}
	home := cluster.Primaries[cluster.FirstOwner(keyname.Slot("k"))].Client()
	run(t, home, "set k v", "set c:{k} v")
	for _, rdb := range apps {
		copiedAs(t, rdb, "get k", "v")
		cachedAs(t, rdb, "get c:{k}", "v")
	}
	defer beforeCopiesExpire(t, time.Now())
	run(t, home, "flushall")
	for _, rdb := range apps {
		copiedAs(t, rdb, "get k", nil)
		cachedAs(t, rdb, "get c:{k}", nil)
	}

	node, err := apps[0].UniversalClient.(*redis.ClusterClient).MasterForKey(ctx, "k")
	if err != nil {
		t.Fatal(err)
	}
	run(t, apps[0], "set k again")
	copiedAs(t, apps[0], "get k", "again")
	run(t, node, "flushdb")
	for range 20 {
		if got := apps[0].Get(ctx, "k").Val(); got != "" {
			t.Fatalf("after its own flush a client reads %q", got)
		}
	}
}

func TestShieldsEndWithAFieldsExpiry(t *testing.T) {
	t.Parallel()
	for _, version := range []redistest.Version{redistest.Redis74, redistest.Redis88, redistest.Valkey90, redistest.Valkey91} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			servers := splittest.Cluster(version.StartCluster(t, 2, 0))
			direct := servers.Client()
			run(t, direct, "set k v")
			const rules = `rules: [{match: "c:*", ` + longCache + `}, {match: "*", copies: {count: 2, ttl: 1m}}]`
			apps := []doortest.App{viaHook(t, servers, rules), viaProxy(t, servers, rules)}
			for _, rdb := range apps {
				copiedAs(t, rdb, "get k", "v")
				cachedAs(t, rdb, "get c:k", nil)
			}
			defer beforeCopiesExpire(t, time.Now())
			var reads []string
			for i, read := range []string{"hget %s brief", "hlen %s", "hgetall %s"} {
				for _, key := range []string{"c:h" + strconv.Itoa(i), "h" + strconv.Itoa(i)} {
					run(t, direct, "hset "+key+" brief 1 lasting 2", "hpexpire "+key+" 1000 fields 1 brief")
					reads = append(reads, fmt.Sprintf(read, key))
				}
			}
			replies := func(rdb redis.UniversalClient) (all []any) {
				for _, text := range reads {
					all = append(all, rdb.Do(t.Context(), command(text, "")...).Val())
				}
				return all
			}
			const expired = "[<nil> <nil> 1 1 map[lasting:2] map[lasting:2]]"
			redistest.Eventually(t, "the fields are gone from every reply", func() bool {
				gone := true
				for i := range 8 {
					gone = fmt.Sprint(replies(apps[i%2])) == expired && gone
				}
				return gone
			})
		})
	}
}
