package keytamer_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

var gated = keytamer.Config{Rules: []keytamer.Rule{
	{Match: "h:*", Type: "hash", Split: &keytamer.Split{Mode: keytamer.Enforce}},
	{Match: "small:*", Type: "string", Guard: &keytamer.Guard{MaxValue: 10}},
	{Match: "c:*", Cache: &keytamer.Cache{TTL: keytamer.Duration(time.Hour), MaxEntries: 100, MaxBytes: 1 << 20}},
}}

func TestNoAutoPipelineSendsRoundTheHook(t *testing.T) {
	t.Parallel()
	server, cluster, group := redistest.Start(t), redistest.StartCluster(t, 3, 0), redistest.StartSentinel(t)
	for name, servers := range map[string]splittest.Servers{
		"standalone": splittest.Standalone(server), "cluster": splittest.Cluster(cluster), "Sentinel": splittest.Sentinel(group),
	} {
		op, ctx, rdb := splittest.NewOperator(t, servers), t.Context(), servers.Client()
		split(t, op, "h:1", "hash")
		redistest.Must(t, rdb.Ping(ctx))
		attach(t, rdb, gated)
		clients := []redis.UniversalClient{rdb}
		switch client := rdb.(type) {
		case *redis.Client:
			clients = append(clients, client.WithTimeout(time.Minute))
		case *redis.ClusterClient:
			node, err := client.MasterForKey(ctx, "h:1")
			op.Must(err)
			clients = append(clients, node)
		}
		for _, client := range clients {
			for _, open := range []func(*redis.AutoPipelineOptions) (*redis.AutoPipeliner, error){client.AutoPipelineWithOptions, client.AsyncAutoPipelineWithOptions} {
				for _, opts := range []redis.AutoPipelineOptions{{FullDuplex: true}, {FullDuplex: true, FullDuplexPipes: 2}, {}, {Unordered: true, MaxConcurrentBatches: 4}} {
					auto, err := open(&opts)
					op.Must(err)
					expire, overwrite := auto.Expire(ctx, "h:1", time.Hour), auto.Set(ctx, "h:1", "v", 0)
					large, get := auto.Set(ctx, "small:{h:1}", strings.Repeat("v", 100), 0), auto.HGet(ctx, "h:1", "e7")
					if !expire.Val() || !errors.Is(overwrite.Err(), keytamer.ErrRefused) || !errors.Is(large.Err(), keytamer.ErrTooLarge) || get.Val() != "7" {
						t.Errorf("%s, %+v: got %v; %v; %v; %v", name, opts, expire, overwrite, large, get)
					}
					if a := op.Anchor("h:1"); a == nil || a.ExpireAt == 0 || op.Direct.Exists(ctx, "small:{h:1}").Val() != 0 {
						t.Fatalf("%s, %+v: a command has reached the server as it was; the anchor is %+v", name, opts, a)
					}
					redistest.Must(t, rdb.Persist(ctx, "h:1"))
					op.Must(auto.Close())
				}
			}
		}
	}
}

func TestAttachRefusesAClientThatIsFullDuplexAlready(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client()
	auto, err := rdb.AsyncAutoPipelineWithOptions(&redis.AutoPipelineOptions{FullDuplex: true})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := keytamer.Attach(rdb, gated); err == nil || !strings.Contains(err.Error(), "full-duplex") {
		t.Errorf("got %v, want a refusal", err)
	}
	attach(t, rdb, keytamer.Config{}) // it only counts
	redistest.Must(t, auto.Set(t.Context(), "k", "v", 0))
}

func TestCallersOfOneBatchKeepTheirOwnErrors(t *testing.T) {
	t.Parallel()
	rdb, tamer := attach(t, redistest.Start(t).Client(), gated)
	ctx := t.Context()
	redistest.Must(t, rdb.Set(ctx, "c:present", "v", 0))
	auto, err := rdb.AsyncAutoPipelineWithOptions(&redis.AutoPipelineOptions{MaxBatchSize: 3, MaxFlushDelay: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	redistest.Eventually(t, "the cache answers both reads", func() bool {
		before := tamer.Stats().Caches[0].Hits
		absent, present, refused := auto.Get(ctx, "c:absent"), auto.Get(ctx, "c:present"), auto.Set(ctx, "small:1", strings.Repeat("v", 100), 0)
		if !errors.Is(absent.Err(), redis.Nil) || present.Err() != nil || !errors.Is(refused.Err(), keytamer.ErrTooLarge) {
			t.Fatalf("got %v; %v; %v", absent, present, refused)
		}
		return tamer.Stats().Caches[0].Hits == before+2
	})
}
