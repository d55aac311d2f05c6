//go:build unix

package soak

import (
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// cluster has three primaries with a replica each. A replica takes over only when it is
// told that it may, so that a busy machine causes no failover that the soak does not know of.
type cluster struct{ site *site }

const noFailover = "cluster-replica-no-failover"

func startCluster(s *site) manager {
	c, t, ctx := cluster{s}, s.t, s.t.Context()
	for range 3 {
		s.addShard("--cluster-enabled", "yes", "--cluster-node-timeout", "1500", "--"+noFailover, "yes",
			"--cluster-replica-validity-factor", "0", "--cluster-require-full-coverage", "no")
	}
	for i, n := range s.nodes() {
		redistest.Must(t, n.direct.Do(ctx, "cluster", "set-config-epoch", i+1))
	}
	for i, shard := range s.shards {
		redistest.Must(t, shard.primary.direct.ClusterAddSlotsRange(ctx, s.firstSlot(i), s.firstSlot(i+1)-1))
	}
	for i, n := range s.nodes() {
		host, port, _ := net.SplitHostPort(n.relay.addr())
		for _, other := range s.nodes()[:i] {
			redistest.Must(t, other.direct.Do(ctx, "cluster", "meet", host, port, n.Port+10000))
		}
	}
	for _, shard := range s.shards {
		id := redistest.Must(t, shard.primary.direct.ClusterMyID(ctx)).Val()
		redistest.Eventually(t, "the replica knows its primary", func() bool { return shard.replica.direct.ClusterReplicate(ctx, id).Err() == nil })
	}
	return c
}

func (c cluster) addrs() (addrs []string) {
	for _, n := range c.site.nodes() {
		addrs = append(addrs, n.relay.addr())
	}
	slices.Sort(addrs) // an archive knows a key by its URL
	return addrs
}

func (c cluster) url() string { return "redis://" + strings.Join(c.addrs(), ",") }

func (c cluster) client() redis.UniversalClient {
	return redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.addrs(), ReadTimeout: doorTimeout, ClusterStateReloadInterval: doorTimeout / 2})
}

func (c cluster) promote(s *shard, elect bool) {
	t, ctx, heir := c.site.t, c.site.t.Context(), s.replica.direct
	promoted := func() bool { return c.site.replication(s.replica)["role"] == "master" }
	if elect {
		redistest.Must(t, heir.ConfigSet(ctx, noFailover, "no"))
		within(5*time.Second, promoted)
		redistest.Must(t, heir.ConfigSet(ctx, noFailover, "yes"))
	}
	redistest.Eventually(t, "the replica has taken over", func() bool {
		heir.Do(ctx, "cluster", "failover", "takeover") // a primary refuses it
		return promoted()
	})
}

func (c cluster) follow(s *shard) {
	redistest.Eventually(c.site.t, "the old primary is a replica", func() bool { return c.site.replication(s.replica)["role"] == "slave" })
}

func (c cluster) settle() {
	ctx := c.site.t.Context()
	for _, n := range c.site.nodes() {
		redistest.Eventually(c.site.t, "the nodes agree on the primaries", func() bool {
			agreed := 0
			for _, slots := range n.direct.ClusterSlots(ctx).Val() { //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
				if slices.ContainsFunc(c.site.shards, func(s *shard) bool { return s.primary.relay.addr() == slots.Nodes[0].Addr }) {
					agreed++
				}
			}
			return agreed == len(c.site.shards) && strings.Contains(n.direct.ClusterInfo(ctx).Val(), "cluster_state:ok") &&
				strings.Count(n.direct.ClusterNodes(ctx).Val(), "slave") == len(c.site.shards)
		})
	}
}
