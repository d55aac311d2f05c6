package redistest

import (
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// MasterName is the name under which a Sentinel of this package knows its primary.
const MasterName = "main"

// Sentinel is one Sentinel that watches a primary with one replica.
type Sentinel struct {
	Watcher *Server
	Primary *Server // the primary at the start
	Replica *Server
}

// StartSentinel runs the three servers in the default version, and waits until a failover
// is possible. The arguments go to the primary and the replica.
func StartSentinel(tb testing.TB, args ...string) *Sentinel {
	tb.Helper()
	Slow(tb)
	args = append([]string{"--repl-diskless-sync-delay", "0"}, args...)
	s := &Sentinel{Primary: Start(tb, args...), Watcher: Start(tb, "--sentinel")}
	port := strconv.Itoa(s.Primary.Port)
	s.Replica = Start(tb, append(args, "--replicaof", "127.0.0.1", port)...)
	awaitLink(tb, s.Replica.Client())

	ctx, watcher := tb.Context(), redis.NewSentinelClient(&redis.Options{Addr: s.Watcher.Addr})
	defer watcher.Close()
	Must(tb, watcher.Monitor(ctx, MasterName, "127.0.0.1", port, "1"))
	Must(tb, watcher.Set(ctx, MasterName, "failover-timeout", "5000"))
	Eventually(tb, "Sentinel knows the replica", func() bool {
		replicas := watcher.Replicas(ctx, MasterName).Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok" && !strings.Contains(replicas[0]["flags"], "disconnected")
	})
	return s
}

// URL returns the address as keytamer's commands take it.
func (s *Sentinel) URL() string { return "redis+sentinel://" + s.Watcher.Addr + "/" + MasterName }

// Client returns a new failover client, which is closed when the test ends.
func (s *Sentinel) Client() *redis.Client {
	return closing(s.Watcher.tb, redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: MasterName, SentinelAddrs: []string{s.Watcher.Addr}, ReadTimeout: patience,
	}))
}
