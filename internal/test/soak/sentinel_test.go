//go:build unix

package soak

import (
	"net"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// sentinel watches one primary with a replica. It fails over only when it is told to.
type sentinel struct {
	site    *site
	addr    string
	watcher *redis.Client
}

func startSentinel(s *site) manager {
	t, ctx, shard := s.t, s.t.Context(), s.addShard()
	server := redistest.Version(*serverVersion).Start(t, "--sentinel")
	m := sentinel{s, server.Addr, server.Client()}
	// It is to notice new roles soon, and not to rest for 30 s when the machine stalls. Redis 6.2 refuses this, and is slower.
	m.watcher.Do(ctx, "sentinel", "debug", "info-period", 500, "tilt-period", 100)
	m.follow(shard)
	host, port, _ := net.SplitHostPort(shard.primary.relay.addr())
	redistest.Must(t, m.watcher.Do(ctx, "sentinel", "monitor", redistest.MasterName, host, port, 1))
	redistest.Must(t, m.watcher.Do(ctx, "sentinel", "set", redistest.MasterName, "down-after-milliseconds", 600_000))
	return m
}

func (m sentinel) url() string { return "redis+sentinel://" + m.addr + "/" + redistest.MasterName }

func (m sentinel) client() redis.UniversalClient {
	return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: []string{m.addr}, ReadTimeout: doorTimeout})
}

func (m sentinel) ask(args ...any) *redis.Cmd {
	return m.watcher.Do(m.site.t.Context(), append(append([]any{"sentinel"}, args...), redistest.MasterName)...)
}

func (m sentinel) promote(s *shard, _ bool) {
	redistest.Eventually(m.site.t, "Sentinel begins a failover", func() bool { return m.ask("failover").Err() == nil })
	redistest.Eventually(m.site.t, "Sentinel names the replica", func() bool {
		named, _ := m.ask("get-master-addr-by-name").StringSlice()
		return strings.Join(named, ":") == s.replica.relay.addr()
	})
}

// follow does what Sentinel would do some seconds later.
func (m sentinel) follow(s *shard) {
	host, port, _ := net.SplitHostPort(s.primary.relay.addr())
	redistest.Must(m.site.t, s.replica.direct.ReplicaOf(m.site.t.Context(), host, port))
	s.replica.relay.cut(func(*link) bool { return true })
}

func (m sentinel) settle() {
	redistest.Eventually(m.site.t, "Sentinel knows the replica", func() bool {
		replicas, _ := m.ask("replicas").Slice()
		if len(replicas) != 1 {
			return false
		}
		replica, _ := replicas[0].(map[any]any)
		return replica["name"] == m.site.shards[0].replica.relay.addr() && replica["master-link-status"] == "ok" && replica["flags"] == "slave"
	})
}
