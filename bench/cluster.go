package main

import (
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// cluster starts primaries that share the slots evenly, until the suite ends, and returns a client of each.
func (b *bench) cluster(primaries int) []*redis.Client {
	var nodes []*redis.Client
	for i := range primaries {
		nodes = append(nodes, b.client(b.server("--cluster-enabled", "yes").Addr))
		check(nodes[i].ClusterAddSlotsRange(b.ctx, i*16384/primaries, (i+1)*16384/primaries-1).Err())
		host, port, _ := strings.Cut(nodes[0].Options().Addr, ":")
		check(nodes[i].ClusterMeet(b.ctx, host, port).Err())
	}
	for _, node := range nodes {
		for !strings.Contains(node.ClusterInfo(b.ctx).Val(), "cluster_state:ok") {
			check(upstream.Sleep(b.ctx, 50*time.Millisecond))
		}
	}
	return nodes
}

func (b *bench) clusterClient(addr string) *redis.ClusterClient {
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}})
	b.cleanup(func() { _ = rdb.Close() })
	return rdb
}
