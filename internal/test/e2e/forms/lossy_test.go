package forms

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// spreadRules is chunkRules with every value spread.
func spreadRules(folder string) config.Config {
	cfg := chunkRules(folder)
	for _, rule := range cfg.Rules {
		rule.Chunk.Placement = config.Spread
	}
	return cfg
}

// awaitReplica returns once a primary's replica has all that was written so far.
func awaitReplica(t *testing.T, primary *redistest.Server, anyKey string) {
	t.Helper()
	rdb := primary.Client()
	redistest.Eventually(t, "the replica has every write", func() bool {
		pipe := rdb.Pipeline()
		pipe.Set(t.Context(), "{"+anyKey+"}mark", "", 0)
		replicas := pipe.Do(t.Context(), "wait", 1, 1000)
		_, _ = pipe.Exec(t.Context())
		return replicas.Val() == int64(1)
	})
}

// cutOff keeps a replica from its primary from now on.
func cutOff(t *testing.T, replica *redistest.Server) {
	t.Helper()
	rdb := replica.Client()
	redistest.Must(t, rdb.ConfigSet(t.Context(), "masterauth", "wrong"))
	redistest.Must(t, rdb.ClientKillByFilter(t.Context(), "type", "master"))
}

// awaitSettled waits until the doors have left nothing of these keys that waits for a replica.
func (s *site) awaitSettled(keys ...string) {
	s.Helper()
	for _, key := range keys {
		redistest.Eventually(s.T, key+" is settled", func() bool {
			entries := redistest.Must(s, s.Direct.HVals(s.Context(), chunk.Generations(key))).Val()
			return !slices.ContainsFunc(entries, func(entry string) bool { return entry[2] == 'h' || entry[2] == 'p' })
		})
		if m := s.describe(key).Manifest; m != nil {
			s.want("the spare of "+key, s.Keys("kt:*:"+m.ID+"s:*"), []string(nil))
		}
	}
}

// wantEveryChunk fails unless a value has all its chunks, for longer than it lives itself.
func (s *site) wantEveryChunk(key string) {
	s.Helper()
	d := s.describe(key)
	if d.Form != form.Chunks || d.Manifest.Kind != chunk.Chunks {
		return
	}
	names, own := s.chunksOf(key), s.Direct.PTTL(s.Context(), key).Val()
	s.want("the chunks of "+key, len(names), d.Manifest.Count())
	for _, name := range names {
		if ttl := s.Direct.PTTL(s.Context(), name).Val(); ttl != -1 && (own == -1 || ttl < own) {
			s.Fatalf("%s has the TTL %v, and its chunk %s %v", key, own, name, ttl)
		}
	}
}

// The first shard forgets its last writes. A value whose manifest is there must be as it was before them, and
// one that has only chunks there as it is after them.
func TestALossyFailoverCostsAChunkedValueNoMoreThanAPlainOne(t *testing.T) {
	t.Parallel()
	lags := map[string]func(*testing.T, *redistest.Server){
		"away": cutOff,
		"stalled": func(t *testing.T, replica *redistest.Server) {
			t.Helper()
			redistest.Must(t, replica.Client().Do(t.Context(), "client", "pause", 600_000, "write"))
		},
	}
	for name, lag := range lags {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			loseTheTail(t, lag)
		})
	}
}

func loseTheTail(t *testing.T, lag func(*testing.T, *redistest.Server)) {
	const size, overwrites = 16 << 10, 40
	ctx, folder := t.Context(), t.TempDir()
	cluster, cfg := redistest.Redis74.StartCluster(t, 2, 1, "--cluster-replica-no-failover", "yes"), spreadRules(folder)
	s := siteOn(t, splittest.Cluster(cluster), cfg)
	old, fresh := noise(1, size), noise(2, size)
	overwrite := func(rdb redis.UniversalClient, key string) error { return rdb.Set(ctx, key, fresh, 0).Err() }
	often := func(rdb redis.UniversalClient, key string) error {
		for i := range overwrites {
			redistest.Must(t, rdb.Set(ctx, key, noise(uint64(i+3), size), 0))
		}
		return overwrite(rdb, key)
	}
	del := func(rdb redis.UniversalClient, key string) error { return rdb.Del(ctx, key).Err() }
	storeOf := func(key string) chunk.Store {
		store, err := chunk.StoreFor(s.conn, cfg.Rules, key)
		s.Must(err)
		return store
	}
	cases := []struct {
		name  string
		plain bool // it starts as a plain string
		ttl   time.Duration
		act   func(rdb redis.UniversalClient, key string) error
		after string
	}{
		{name: "none:set", act: overwrite, after: fresh},
		{name: "none:often", act: often, after: fresh},
		{name: "none:was-plain", plain: true, act: overwrite, after: fresh},
		{name: "none:small", act: func(rdb redis.UniversalClient, key string) error { return rdb.Set(ctx, key, "small", 0).Err() }, after: "small"},
		{name: "none:del", act: del},
		{name: "none:getdel", act: func(rdb redis.UniversalClient, key string) error { return rdb.GetDel(ctx, key).Err() }},
		{name: "none:expire", act: func(rdb redis.UniversalClient, key string) error { return rdb.Expire(ctx, key, time.Hour).Err() }, after: old},
		{name: "none:persist", ttl: time.Hour, act: func(rdb redis.UniversalClient, key string) error { return rdb.Persist(ctx, key).Err() }, after: old},
		{name: "none:takeover", plain: true, after: old, act: func(_ redis.UniversalClient, key string) error {
			_, err := storeOf(key).TakeOver(ctx, key, cfg.Rules[3].Chunk.WithDefaults())
			return err
		}},
		{name: "none:merge", after: old, act: func(_ redis.UniversalClient, key string) error {
			_, err := storeOf(key).Restore(ctx, key)
			return err
		}},
		{name: "far:set", act: overwrite, after: fresh},
		{name: "far:often", act: often, after: fresh},
		{name: "far:del", act: del},
	}
	var keys []string
	var acts []func() error
	want := map[string]string{}
	for _, c := range cases {
		for n := range 2 * len(s.doors) {
			shard, rdb, key := n%2, s.doors[n/2], fmt.Sprint(c.name, n)
			for cluster.FirstOwner(keyname.Slot(key)) != shard {
				key += "x"
			}
			keys, acts, want[key] = append(keys, key), append(acts, func() error { return c.act(rdb, key) }), []string{old, c.after}[shard]
			redistest.Must(t, map[bool]redis.UniversalClient{false: rdb, true: s.Direct}[c.plain].Set(ctx, key, old, c.ttl))
		}
	}
	s.awaitSettled(keys...)
	s.want("the lanes while the replicas keep up", s.describe(keys[0]).Manifest.Lanes, 16)
	awaitReplica(t, cluster.Primaries[0], keys[0])

	lag(t, cluster.Replicas[0])
	for i, key := range keys {
		s.Must(acts[i]())
		for range 3 { // however often anybody looks
			s.Must(storeOf(key).Collect(ctx, key))
		}
		if chunks := len(s.Keys("kt:*:*:c*:" + key)); chunks > 22*2*16 {
			t.Errorf("%s has %d chunks, want a bound on the generations that are held", key, chunks)
		}
	}
	cluster.Primaries[0].Kill()
	heir := cluster.Replicas[0].Client()
	redistest.Must(t, heir.Do(ctx, "cluster", "failover", "takeover"))
	redistest.Must(t, heir.Do(ctx, "client", "unpause"))
	for _, node := range []*redistest.Server{cluster.Replicas[0], cluster.Primaries[1], cluster.Replicas[1]} {
		redistest.Eventually(t, "the nodes know of the new primary", func() bool {
			shards, err := s.Deployment.ShardsSeenBy(ctx, node.Addr)
			return err == nil && shards[0].Primary == cluster.Replicas[0].Addr
		})
	}

	s = siteOn(t, splittest.Servers{URL: cluster.Primaries[1].URL(), Client: func() redis.UniversalClient { return cluster.Client() }}, cfg)
	wantValues := func(when string) {
		t.Helper()
		for _, key := range keys {
			for _, rdb := range s.doors {
				if got, err := rdb.Get(ctx, key).Result(); got != want[key] {
					t.Fatalf("%s, %s is %.8q, %v; want %.8q", when, key, got, err, want[key])
				}
			}
		}
	}
	wantValues("at once")
	for _, key := range keys { // the failover may have taken it off the agenda
		s.Must(storeOf(key).Collect(ctx, key))
	}
	s.awaitSettled(keys...)
	for _, key := range keys {
		s.wantEveryChunk(key)
	}
	wantValues("once all is settled")
}

func TestWhatWaitsForReplicasGoesWithoutGC(t *testing.T) {
	t.Parallel()
	ctx, folder := t.Context(), t.TempDir()
	s := siteOn(t, splittest.Cluster(redistest.Redis62.StartCluster(t, 2, 1)), spreadRules(folder))
	var keys []string
	for i, rdb := range s.doors {
		deleted, far, shortened := fmt.Sprint("none:deleted", i), fmt.Sprint("far:deleted", i), fmt.Sprint("none:shortened", i)
		for _, key := range []string{deleted, far, shortened} {
			redistest.Must(t, rdb.Set(ctx, key, noise(1, 8<<10), 0))
			keys = append(keys, key)
		}
		redistest.Must(t, rdb.Del(ctx, deleted))
		redistest.Must(t, rdb.Del(ctx, far))
		redistest.Must(t, rdb.Expire(ctx, shortened, time.Hour))
	}
	s.awaitSettled(keys...)
	redistest.Eventually(t, "every part has a TTL, and no object is left", func() bool {
		objects, _ := os.ReadDir(filepath.Join(folder, "strings"))
		return len(objects) == 0 && !slices.ContainsFunc(s.Keys("kt:{*"), func(name string) bool { return s.Direct.PTTL(ctx, name).Val() == -1 })
	})
	for _, key := range keys {
		s.checkChunksOutliveManifest(key)
	}
}
