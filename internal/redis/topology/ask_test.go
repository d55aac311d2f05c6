package topology_test

import (
	"context"
	"syscall"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestShardsDoesNotWaitOutAHungNode(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0, "--cluster-node-timeout", "60000")
	d := redistest.Connect(t, cluster.URL())
	if _, err := d.Shards(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := cluster.Primaries[0].Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cluster.Primaries[0].Signal(syscall.SIGCONT) }() // it may be gone
	ctx, cancel := context.WithTimeout(t.Context(), topology.ReadTimeout)
	defer cancel()
	if shards, err := d.Shards(ctx); err != nil || len(shards) != 2 {
		t.Errorf("Shards()=%v, %v, want two", shards, err)
	}
}
