package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestANodeThatIsDownHoldsUpOnlyItsOwnLanes(t *testing.T) {
	t.Parallel()
	cluster, ctx := redistest.StartCluster(t, 3, 0, "--cluster-require-full-coverage", "no"), t.Context()
	servers := splittest.Cluster(cluster)
	op, victim := splittest.NewOperator(t, servers), cluster.Primaries[2]
	// The job's settings are on the node that fails, and the anchor is not.
	key := "profile:"
	for i := 0; cluster.FirstOwner(keyname.Slot(key)) != 0 || cluster.FirstOwner(keyname.Slot("kt:job:key:"+key)) != 2; i++ {
		key = fmt.Sprint("profile:", i)
	}
	s := migrate.Subject{Name: key}
	splittest.Fill(t, op.Direct, key, "hash", 200)
	op.Begin(key, plan.Shape{Type: "hash", Buckets: 8, Lanes: 8, Placement: config.Spread})
	op.Copy(key)
	op.Read(key, 100)
	a, app := op.Anchor(key), splittest.Hook(t, servers, splittest.Enforce("profile:*", "hash", config.Spread))
	lost := func(lane int) bool { return cluster.FirstOwner(a.New.Slot(lane)) == 2 }
	lostLanes := 0
	for lane := range a.Lanes {
		if lost(lane) {
			lostLanes++
		}
	}
	write := func(value string, onLost bool) (field string) {
		for i := 0; field == "" || lost(a.LaneOf(bucket.Hash(field))) != onLost; i++ {
			field = fmt.Sprint("e", i)
		}
		redistest.Must(t, app.HSet(ctx, key, field, value))
		return field
	}
	awaitCopy := func(field, value string) {
		redistest.Eventually(t, "the old side has "+value, func() bool { return op.Direct.HGet(ctx, bucket.Lane{Anchor: a}.Bucket(0), field).Val() == value })
	}
	stranded := write("stranded", true)
	task, log := tend(t, op, s, migrate.Start{}, migrate.Options{})
	log.Await(t, "ready: 1.")

	redistest.Must(t, victim.Client().Save(ctx))
	victim.Kill()
	log.Await(t, fmt.Sprintf("%d of the 8 lanes of %s are on a node that does not answer", lostLanes, key))
	awaitCopy(write("drained by the migrator that was running", false), "drained by the migrator that was running")
	task.Stop()
	task, _ = tend(t, op, s, migrate.Start{}, migrate.Options{})
	awaitCopy(write("drained by a new one", false), "drained by a new one")
	task.Stop()

	splittest.WantError(t, errors.New(op.Status(s).Alarms[0]), victim.Addr+" does not answer")
	splittest.WantError(t, op.Abort(ctx, s), "may be out of date")
	rollback := splittest.Go(t, func(ctx context.Context) error { return op.SetRead(ctx, s, 0) })
	redistest.Eventually(t, "the other lanes are back", func() bool { return op.Status(s).Keys[0].LanesOnNew == lostLanes })
	rollback.Stop()

	op.Must(victim.Restart(ctx))
	redistest.Eventually(t, "the cluster is whole", func() bool { return strings.Contains(victim.Client().ClusterInfo(ctx).Val(), "cluster_state:ok") })
	op.Must(op.Abort(ctx, s))
	if all := op.Direct.HGetAll(ctx, key).Val(); len(all) != 200 || all[stranded] != "stranded" {
		t.Errorf("the key has %d fields, and %s=%q", len(all), stranded, all[stranded])
	}
}
