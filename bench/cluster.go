package main

import (
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// cluster starts primaries that share the slots evenly, until the suite ends, and returns a client of each.
func (b *bench) cluster(primaries int) []*redis.Client {
	var nodes []*redis.Client
	var first *localredis.Server
	for i := range primaries {
		server := b.server("--cluster-enabled", "yes")
		nodes = append(nodes, b.client(server.Addr))
		if i == 0 {
			first = server
		}
		b.check(nodes[i].ClusterAddSlotsRange(b.ctx, i*16384/primaries, (i+1)*16384/primaries-1).Err())
		host, port, _ := strings.Cut(first.Addr, ":")
		b.check(nodes[i].Do(b.ctx, "cluster", "meet", host, port, busPortOf(b, nodes[0])).Err())
	}
	for _, node := range nodes {
		for !strings.Contains(node.ClusterInfo(b.ctx).Val(), "cluster_state:ok") {
			b.check(upstream.Sleep(b.ctx, 50*time.Millisecond))
		}
	}
	return nodes
}

func (b *bench) clusterClient(addr string) *redis.ClusterClient {
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}})
	b.cleanup(func() { _ = rdb.Close() })
	return rdb
}

// busPortOf returns the port on which a cluster's node talks to the others.
func busPortOf(b *bench, node *redis.Client) string {
	for line := range strings.Lines(node.ClusterNodes(b.ctx).Val()) {
		_, rest, _ := strings.Cut(line, "@")
		if strings.Contains(line, "myself") {
			return rest[:strings.IndexAny(rest, ", ")]
		}
	}
	return ""
}
