package forms

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// The replica of the first shard misses the last writes, and then takes over.
func TestChunksAndSegmentsInAFailoverThatLosesWrites(t *testing.T) {
	t.Parallel()
	cluster, ctx := redistest.StartCluster(t, 2, 1, "--cluster-replica-no-failover", "yes"), t.Context()
	cfg := config.Config{Rules: append(listRule(t).Rules,
		config.Rule{Match: "spread:*", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce, Size: config.KB, Placement: config.Spread}},
		config.Rule{Match: "together:*", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce, Size: config.KB, Placement: config.Together}})}
	open := func(servers splittest.Servers) (*site, redis.UniversalClient) {
		s := &site{T: t, Operator: splittest.NewOperator(t, servers)}
		s.conn = s.Store().Conn
		return s, splittest.Hook(t, servers, cfg)
	}
	keyOn := func(shard int, prefix string) string {
		for cluster.FirstOwner(keyname.Slot(prefix)) != shard {
			prefix += "x"
		}
		return prefix
	}
	together, manifestLost, chunksLost, list := keyOn(0, "together:"), keyOn(0, "spread:a"), keyOn(1, "spread:b"), keyOn(0, "l:")
	values := []string{together, manifestLost, chunksLost}
	s, app := open(splittest.Cluster(cluster))
	for _, key := range values {
		redistest.Must(t, app.Set(ctx, key, noise(1, 16<<10), 0))
	}
	redistest.Must(t, s.Direct.Do(ctx, numbered(list, 100)...))
	items := s.Direct.LRange(ctx, list, 0, -1).Val()
	s.turn(list, 10, false)
	s.move(list, 10)

	replica := cluster.Replicas[0].Client()
	awaitReplica(t, cluster.Primaries[0], list)
	cutOff(t, cluster.Replicas[0])
	for _, key := range values {
		redistest.Must(t, app.Set(ctx, key, noise(2, 16<<10), 0))
	}
	s.convert(list, 10, 10, false)
	redistest.Must(t, app.LTrim(ctx, list, 35, -1))
	redistest.Must(t, app.RPush(ctx, list, "forgotten"))

	cluster.Primaries[0].Kill()
	redistest.Must(t, replica.Do(ctx, "cluster", "failover", "takeover"))
	for _, node := range []*redistest.Server{cluster.Replicas[0], cluster.Primaries[1], cluster.Replicas[1]} {
		redistest.Eventually(t, "the nodes know of the new primary", func() bool {
			shards, err := s.Deployment.ShardsSeenBy(ctx, node.Addr)
			return err == nil && shards[0].Primary == cluster.Replicas[0].Addr
		})
	}
	s, fresh := open(splittest.Servers{URL: cluster.Primaries[1].URL(), Client: func() redis.UniversalClient { return cluster.Client() }})

	// The client that has seen the lost writes gets the same answers as a new one.
	redistest.Eventually(t, "the client has found the new primary", func() bool { return app.Exists(ctx, list).Err() == nil })
	for _, rdb := range []redis.UniversalClient{app, fresh} {
		s.want("a value in one slot", rdb.Get(ctx, together).Val(), noise(1, 16<<10))
		s.want("a value whose manifest has survived", rdb.Get(ctx, chunksLost).Val(), noise(2, 16<<10))
		s.want("a value whose new manifest is lost", rdb.Get(ctx, manifestLost).Val(), noise(1, 16<<10))
		s.want("the list", rdb.LRange(ctx, list, 0, -1).Val(), items)
	}
	for _, key := range values {
		redistest.Must(t, app.Set(ctx, key, noise(3, 16<<10), 0))
		s.want("a value that is set again", fresh.Get(ctx, key).Val(), noise(3, 16<<10))
	}
	s.convert(list, 10, 10, false)
	redistest.Must(t, app.RPush(ctx, list, "last"))
	s.convert(list, 10, 10, true)
	s.want("the merged list", s.Direct.LRange(ctx, list, 0, -1).Val(), append(items, "last"))
	s.want("its parts", s.Keys("kt:{*:"+list), []string(nil))
}
