package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// forgetful is a hash of one lane whose anchor and old side are on a shard that is going to lose writes.
type forgetful struct {
	*splittest.Operator
	t       *testing.T
	cluster *redistest.Cluster
	subject migrate.Subject
}

func (f *forgetful) add(prefix string) *forgetful {
	shape, next := plan.Shape{Type: "hash", Buckets: 4, Lanes: 1, Placement: config.Spread}, *f
	key := f.KeyApart(prefix, shape)
	splittest.Fill(f.t, f.Direct, key, "hash", 100)
	f.Begin(key, shape)
	f.Copy(key)
	next.subject = migrate.Subject{Name: key}
	return &next
}

// awaitReplica returns once the first shard's replica has all writes so far.
func (f *forgetful) awaitReplica() {
	ctx, primary := f.t.Context(), f.cluster.Primaries[0].Client()
	redistest.Eventually(f.t, "the replica has every write", func() bool {
		pipe := primary.Pipeline()
		pipe.Set(ctx, "{"+f.subject.Name+"}mark", "", 0)
		replicas := pipe.Do(ctx, "wait", 1, 1000)
		_, _ = pipe.Exec(ctx)
		return replicas.Val() == int64(1)
	})
}

// cutReplica lets it get those, and no more.
func (f *forgetful) cutReplica() {
	ctx, replica := f.t.Context(), f.cluster.Replicas[0].Client()
	f.awaitReplica()
	redistest.Must(f.t, replica.ConfigSet(ctx, "masterauth", "wrong"))
	redistest.Must(f.t, replica.ClientKillByFilter(ctx, "type", "master"))
}

func (f *forgetful) failOver() {
	f.cluster.Primaries[0].Kill()
	f.promote()
}

func (f *forgetful) promote() {
	ctx, replica := f.t.Context(), f.cluster.Replicas[0]
	redistest.Must(f.t, replica.Client().Do(ctx, "cluster", "failover", "takeover"))
	for _, node := range []*redistest.Server{replica, f.cluster.Primaries[1], f.cluster.Replicas[1]} {
		redistest.Eventually(f.t, "the nodes know of the new primary", func() bool {
			shards, err := f.Deployment.ShardsSeenBy(ctx, node.Addr)
			return err == nil && shards[0].Primary == replica.Addr
		})
	}
	f.Operator = splittest.NewOperator(f.t, f.servers())
}

func (f *forgetful) servers() splittest.Servers { return f.serversWithin(time.Minute) }

// serversWithin returns the cluster as the second shard sees it, with clients that wait so long for a reply.
func (f *forgetful) serversWithin(timeout time.Duration) splittest.Servers {
	survivor := f.cluster.Primaries[1]
	return splittest.Servers{URL: survivor.URL(), Client: func() redis.UniversalClient {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{survivor.Addr}, ReadTimeout: timeout})
		f.t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}}
}

// write sets a field on one side, as a client does that believes it to be the owner.
func (f *forgetful) write(side bucket.Side, field string) bucket.Status {
	f.t.Helper()
	step := bucket.Step{Verb: "HSET", Args: []string{field, side.String()}, Effect: bucket.Adds, Hash: bucket.Hash(field)}
	op := bucket.NewOp(f.Anchor(f.subject.Name), bucket.Owners(side), []bucket.Step{step}, bucket.AnyDeadline)
	upstream.Run(f.t.Context(), f.Store().Conn, op.Call)
	out, err := op.Outcome()
	f.Must(err)
	return out.Status
}

// owns looks at a control key without the push that Status makes, which would settle the lane.
func (f *forgetful) owns(side bucket.Side) bool {
	control := bucket.Lane{Anchor: f.Anchor(f.subject.Name), Side: side}.Control()
	return redistest.Must(f.t, f.Direct.HGet(f.t.Context(), control, "own")).Val() == "1"
}

func (f *forgetful) tend() *splittest.Log {
	log := new(splittest.Log)
	splittest.Go(f.t, func(ctx context.Context) error {
		_, err := f.With(migrate.Options{Observer: log}).Tend(ctx, f.subject, migrate.Start{}, func(int) {})
		return err
	})
	return log
}

// wantRepair checks that an abort first repairs the old side, and so keeps the write that only the new side has.
func (f *forgetful) wantRepair() {
	f.t.Helper()
	ctx := f.t.Context()
	f.Must(f.Abort(ctx, f.subject))
	if all := f.Direct.HGetAll(ctx, f.subject.Name).Val(); len(all) != 100 || all["e1"] != "new" {
		f.t.Errorf("%s has %d fields, and e1=%q, although the node that acknowledged it has never failed", f.subject, len(all), all["e1"])
	}
}

func TestAPromotedReplicaThatForgotAHandOverDoesNotServe(t *testing.T) {
	t.Parallel()
	base := newForgetful(t)
	byHook, byProxy, byMigrator, lostEdit := base.add("profile:a"), base.add("profile:b"), base.add("profile:c"), base.add("profile:d")
	all := []*forgetful{byHook, byProxy, byMigrator, lostEdit}
	for _, f := range all[:3] { // the replica gets their read switches, and misses only the give
		_, err := f.Store().Edit(t.Context(), f.Anchor(f.subject.Name), func(a *bucket.Anchor) { a.OnNew, a.Plan = 100, a.Plan+1 })
		f.Must(err)
	}
	byHook.cutReplica()
	for _, f := range all {
		f.Read(f.subject.Name, 100)
		f.write(bucket.New, "e1")
		f.Read(f.subject.Name, 100) // drains the journal into the node that is about to forget
	}
	base.failOver()
	for _, f := range all {
		f.Operator = base.Operator
		if !f.owns(bucket.Old) || !f.owns(bucket.New) {
			t.Fatalf("the replica has not forgotten the hand-over of %s", f.subject)
		}
		if got := f.write(bucket.Old, "e2"); got != bucket.Doubt {
			t.Fatalf("a write to the forgetful side of %s gets %v", f.subject, got)
		}
	}

	// These anchors send clients to the old side again, which lacks e1. No migrator runs.
	for door, f := range map[string]*forgetful{"hook": byHook, "proxy": byProxy} {
		_, err := f.Store().Edit(t.Context(), f.Anchor(f.subject.Name), func(a *bucket.Anchor) { a.OnNew, a.Plan = 0, a.Plan+1 })
		f.Must(err)
		app := doortest.All[door](t, f.servers(), splittest.Enforce("profile:*", "hash", config.Spread))
		if got, err := app.HGet(t.Context(), f.subject.Name, "e1").Result(); got != "new" {
			t.Errorf("through the %s, e1=%q, %v", door, got, err)
		}
		splittest.WantError(t, app.HGetAll(t.Context(), f.subject.Name).Err(), "KTLAGGING", "out of date")
		f.wantRepair()
	}

	byMigrator.tend().Await(t, "verifying again")
	redistest.Eventually(t, "the migrator has repaired the old side", func() bool { return byMigrator.Status(byMigrator.subject).Keys[0].Verified })
	byMigrator.wantRepair()

	if a := lostEdit.Anchor(lostEdit.subject.Name); a.OnNew != 0 {
		t.Fatalf("the read switch is at %d", a.OnNew)
	}
	lostEdit.wantRepair()
}
