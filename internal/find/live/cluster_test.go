package live_test

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestReplicasWhileSlotsMove(t *testing.T) {
	onEach(t, []redistest.Version{redistest.Default, redistest.Valkey91}, func(t *testing.T, version redistest.Version) {
		cluster, ctx := version.StartCluster(t, 3, 1), t.Context()
		const plain, perSlot = 3000, 40
		fill(t, cluster.Client(), "k", plain)
		for slot := range 4 {
			fill(t, cluster.Client(), "{"+keyname.Tag(slot*1000)+"}", perSlot)
		}
		const total = plain + 4*perSlot
		inSync := func() {
			for i, primary := range cluster.Primaries {
				rdb, replica := primary.Client(), cluster.Replicas[i].Client()
				redistest.Eventually(t, "the replica is current", func() bool { return rdb.DBSize(ctx).Val() == replica.DBSize(ctx).Val() })
			}
		}
		inSync()
		d, from, to := redistest.Connect(t, cluster.URL()), cluster.Primaries[0], cluster.Primaries[1]
		r := scanWith(ctx, t, d, live.Options{Replicas: true}, nil)
		r.want(total, true)
		for i, node := range r.nodes {
			if node.Name != cluster.Replicas[i].Addr || !node.Cluster {
				t.Errorf("node %d is %+v, want the replica %s", i, node, cluster.Replicas[i].Addr)
			}
		}

		for i, replicas := range []bool{true, false} {
			opts, batches := live.Options{Replicas: replicas}, 0
			// The whole scan falls within the move.
			cluster.MoveSlot(2000*i, from, to, func() {
				if batches++; batches == 5 {
					inSync()
					scanWith(ctx, t, d, opts, nil).want(total, true, "slots moved")
					for _, n := range []string{"0", "13", "26", "39"} {
						if _, err := live.Measure(ctx, d, "{"+keyname.Tag(2000*i)+"}"+n); err != nil {
							t.Error(err)
						}
					}
				}
			})
			// The whole move falls within the scan.
			inSync()
			scanWith(ctx, t, d, opts, map[int]func(){1: func() { cluster.MoveSlot(2000*i+1000, from, to, nil) }}).want(total, true, "slots moved")
		}
	})
}

func TestALostNodeLeavesTheOthers(t *testing.T) {
	t.Parallel()
	cluster, ctx := redistest.StartCluster(t, 3, 0, "--cluster-require-full-coverage", "no"), t.Context()
	fill(t, cluster.Client(), "k", 3000)
	d, victim := redistest.Connect(t, cluster.URL()), cluster.Primaries[2]
	survivors := 3000 - int(victim.Client().DBSize(ctx).Val())
	for _, at := range []map[int]func(){{1: victim.Kill}, nil} { // during the scan, and before it
		r := scanWith(ctx, t, d, live.Options{}, at)
		r.want(-1, false, "The node was lost")
		if !r.nodes[0].Complete || !r.nodes[1].Complete || len(r.keys) < survivors {
			t.Errorf("got %d keys, want at least %d; nodes %+v, %+v", len(r.keys), survivors, r.nodes[0], r.nodes[1])
		}
	}
}

func TestTLSClusterByHostName(t *testing.T) {
	t.Parallel()
	certificate, ctx := redistest.NewCertificate(t), t.Context()
	cluster := redistest.Redis74.StartCluster(t, 3, 0, certificate.ServerArgs()...)
	for _, endpoints := range []string{"ip", "hostname", "unknown-endpoint"} {
		for _, node := range cluster.Primaries {
			redistest.Must(t, node.Client().ConfigSet(ctx, "cluster-preferred-endpoint-type", endpoints))
		}
		d := redistest.ConnectWith(t, cluster.URL(), certificate.Options())
		if endpoints != "unknown-endpoint" {
			fill(t, d.Client, "k", 300)
		}
		scanWith(ctx, t, d, live.Options{}, nil).want(300, true)
	}
}
