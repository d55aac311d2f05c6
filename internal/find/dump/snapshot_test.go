package dump_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/dump"
	"github.com/keytamer-dev/keytamer/internal/find/findtest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func snapshot(t *testing.T, url string, opts dump.Options) (*findtest.Collector, error) {
	t.Helper()
	found := new(findtest.Collector)
	return found, dump.Snapshot(t.Context(), redistest.Connect(t, url), opts, found)
}

func TestSnapshotOfEveryServer(t *testing.T) {
	for _, version := range redistest.All {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			server, ctx := version.Start(t, "--repl-diskless-sync-delay", "0", "--hash-max-ziplist-value", "10"), t.Context()
			rdb := server.Client()
			redistest.Must(t, rdb.Eval(ctx, "for i = 1, 20000 do redis.call('SET', 'key:' .. i, i) end return 1", nil))
			redistest.Must(t, rdb.HSet(ctx, "table", "f", "over ten bytes"))
			redistest.Must(t, rdb.HSet(ctx, "expiring", "f", "v"))
			rdb.Do(ctx, "HEXPIRE", "expiring", 9999, "FIELDS", 1, "f") // where the server can
			for _, diskless := range []string{"yes", "no"} {
				redistest.Must(t, rdb.ConfigSet(ctx, "repl-diskless-sync", diskless))
				found, err := snapshot(t, server.URL(), dump.Options{})
				if err != nil || len(found.Keys) != 20_002 || !found.Nodes[0].Complete {
					t.Fatalf("diskless %s: %d keys, %v", diskless, len(found.Keys), err)
				}
				if got := found.Key("table").Encoding; got != "hashtable" {
					t.Errorf("the server's threshold was not used: the encoding is %s", got)
				}
			}
		})
	}
}

func TestSnapshotPermissions(t *testing.T) {
	server := redistest.Redis74.Start(t, "--repl-diskless-sync-delay", "0")
	rdb, ctx := server.Client(), t.Context()
	redistest.Must(t, rdb.Eval(ctx, "redis.call('SET', 'zero', 0) redis.call('SELECT', 2) return redis.call('SET', 'two', 2)", nil))
	redistest.Must(t, rdb.Do(ctx, "ACL", "SETUSER", "least", "on", ">s3cret", "+sync", "+replconf", "+select"))
	url := "redis://least:s3cret@" + server.Addr
	found, err := snapshot(t, url+"/2", dump.Options{})
	if err != nil || len(found.Keys) != 1 || found.Key("two").DB != 2 || found.Nodes[0].KeysTotal != 1 {
		t.Fatalf("got %+v, %v; want the key of database 2", found.Keys, err)
	}
	wantNotes(t, found, "CONFIG GET failed")
	for _, command := range []string{"replconf", "sync"} {
		redistest.Must(t, rdb.Do(ctx, "ACL", "SETUSER", "least", "+replconf", "-"+command))
		_, err = snapshot(t, url, dump.Options{})
		wantError(t, err, "'"+command+"' command); allow SYNC and REPLCONF")
	}
}

func TestSnapshotOfClusterReplicas(t *testing.T) {
	cluster, ctx := redistest.StartCluster(t, 2, 1), t.Context()
	rdb := cluster.Client()
	for i := range 100 {
		redistest.Must(t, rdb.Set(ctx, fmt.Sprint("k", i), i, 0))
	}
	var found *findtest.Collector
	redistest.Eventually(t, "the replicas have every key", func() bool {
		var err error
		found, err = snapshot(t, cluster.URL(), dump.Options{Replicas: true})
		return err == nil && len(found.Keys) == 100
	})
	for i, node := range found.Nodes {
		if node.Name != cluster.Replicas[i].Addr || !node.Cluster {
			t.Errorf("node %d is %+v, want the replica %s", i, node, cluster.Replicas[i].Addr)
		}
	}

	cluster.Replicas[0].Kill()
	var err error
	redistest.Eventually(t, "the second shard is read without the first", func() bool {
		found, err = snapshot(t, cluster.URL(), dump.Options{Replicas: true})
		return len(found.Nodes) == 2 && !found.Nodes[0].Complete && found.Nodes[1].Complete
	})
	wantError(t, err, "no replica that is in step")
}

func TestSnapshotFindsTheReplicaOfAStandalone(t *testing.T) {
	primary := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	redistest.Must(t, primary.Client().Set(t.Context(), "k", "v", 0))
	replica := redistest.Start(t, "--repl-diskless-sync-delay", "0", "--replicaof", "127.0.0.1", strconv.Itoa(primary.Port))
	for _, url := range []string{primary.URL(), replica.URL()} {
		redistest.Eventually(t, "the replica gives its key", func() bool {
			found, err := snapshot(t, url, dump.Options{Replicas: true})
			return err == nil && len(found.Keys) == 1 && found.Nodes[0].Name == replica.Addr
		})
	}
}

func TestSnapshotCanBeStoppedWhileTheServerWaits(t *testing.T) {
	server := redistest.Start(t, "--repl-diskless-sync", "yes", "--repl-diskless-sync-delay", "9999")
	rdb, deployment := server.Client(), redistest.Connect(t, server.URL())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	found, done := new(findtest.Collector), make(chan error, 1)
	go func() { done <- dump.Snapshot(ctx, deployment, dump.Options{}, found) }()
	replicas := func(n string) func() bool {
		return func() bool {
			return strings.Contains(rdb.Info(t.Context(), "replication").Val(), "connected_slaves:"+n)
		}
	}
	redistest.Eventually(t, "the server has the request", replicas("1"))
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) || slices.ContainsFunc(found.Nodes, func(n *find.Node) bool { return n.Complete }) {
		t.Errorf("got %v and %+v", err, found.Nodes)
	}
	redistest.Eventually(t, "the link is closed", replicas("0"))
}

func TestSnapshotOverTLS(t *testing.T) {
	certificate := redistest.NewCertificate(t)
	server := redistest.Redis74.Start(t, append(certificate.ServerArgs(), "--repl-diskless-sync-delay", "0")...)
	deployment := redistest.ConnectWith(t, fmt.Sprint("rediss://localhost:", server.Port), certificate.Options())
	redistest.Must(t, deployment.Client.Set(t.Context(), "k", "v", 0))
	found := new(findtest.Collector)
	if err := dump.Snapshot(t.Context(), deployment, dump.Options{}, found); err != nil || len(found.Keys) != 1 {
		t.Errorf("got %d keys, %v; want 1", len(found.Keys), err)
	}
}
