//go:build unix

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// The old primary never wakes, and the cluster client would not look at the slots by itself for an hour.
func TestTheHookFindsTheHeirOfAHungPrimary(t *testing.T) {
	t.Parallel()
	const key, timeout = "{k}:split", time.Second
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := redistest.StartCluster(t, 3, 1)
		home := cluster.FirstOwner(keyname.Slot(key))
		outliveHang(t, key, splittest.Cluster(cluster), cluster.Primaries[home], func() redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadTimeout: timeout, ClusterStateReloadInterval: time.Hour})
		}, func() {
			redistest.Must(t, cluster.Replicas[home].Client().Do(t.Context(), "cluster", "failover", "takeover"))
		})
	})
	t.Run("Sentinel", func(t *testing.T) {
		t.Parallel()
		group := redistest.StartSentinel(t)
		outliveHang(t, key, splittest.Sentinel(group), group.Primary, func() redis.UniversalClient {
			return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: []string{group.Watcher.Addr}, ReadTimeout: timeout})
		}, func() {
			watcher := group.Watcher.Client()
			redistest.Eventually(t, "a failover starts", func() bool { return watcher.Do(t.Context(), "sentinel", "failover", redistest.MasterName).Err() == nil })
		})
	})
}

func outliveHang(t *testing.T, key string, servers splittest.Servers, primary *redistest.Server, client func() redis.UniversalClient, promote func()) {
	op := splittest.NewOperator(t, servers)
	splittest.Fill(t, op.Direct, key, "hash", 20)
	op.Begin(key, plan.Shape{Type: "hash", Buckets: 4, Lanes: 2, Placement: config.Together})
	op.Complete(key)
	servers.Client = func() redis.UniversalClient {
		rdb := client()
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}
	rdb := splittest.Hook(t, servers, splittest.Enforce(key, "hash", config.Together))
	redistest.Eventually(t, "the client is connected", func() bool { return rdb.HSet(t.Context(), key, "f", 1).Err() == nil })
	direct := primary.Client()
	redistest.Eventually(t, "the replica has every write", func() bool {
		pipe := direct.Pipeline()
		pipe.Set(t.Context(), "{k}:mark", "", 0)
		replicas := pipe.Do(t.Context(), "wait", 1, 1000)
		_, _ = pipe.Exec(t.Context())
		return replicas.Val() == int64(1)
	})
	op.Must(primary.Signal(syscall.SIGSTOP))
	defer primary.Kill()
	promote()
	redistest.Eventually(t, "the split key is served again", func() bool { return rdb.HSet(t.Context(), key, "f", 2).Err() == nil })
}
