package e2e

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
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

// cutReplica lets the first shard's replica get all writes so far, and no more.
func (f *forgetful) cutReplica() {
	ctx, primary, replica := f.t.Context(), f.cluster.Primaries[0].Client(), f.cluster.Replicas[0].Client()
	redistest.Eventually(f.t, "the replica has every write", func() bool {
		pipe := primary.Pipeline()
		pipe.Set(ctx, "{"+f.subject.Name+"}mark", "", 0)
		replicas := pipe.Do(ctx, "wait", 1, 1000)
		_, _ = pipe.Exec(ctx)
		return replicas.Val() == int64(1)
	})
	redistest.Must(f.t, replica.ConfigSet(ctx, "masterauth", "wrong"))
	redistest.Must(f.t, replica.ClientKillByFilter(ctx, "type", "master"))
}

func (f *forgetful) failOver() {
	ctx, replica := f.t.Context(), f.cluster.Replicas[0]
	f.cluster.Primaries[0].Kill()
	redistest.Must(f.t, replica.Client().Do(ctx, "cluster", "failover", "takeover"))
	for _, node := range []*redistest.Server{replica, f.cluster.Primaries[1], f.cluster.Replicas[1]} {
		redistest.Eventually(f.t, "the nodes know of the new primary", func() bool {
			shards, err := f.Deployment.ShardsSeenBy(ctx, node.Addr)
			return err == nil && shards[0].Primary == replica.Addr
		})
	}
	f.Operator = splittest.NewOperator(f.t, f.servers())
}

func (f *forgetful) servers() splittest.Servers {
	survivor := f.cluster.Primaries[1]
	return splittest.Servers{URL: survivor.URL(), Client: func() redis.UniversalClient {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{survivor.Addr}, ReadTimeout: -1})
		f.t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}}
}

func (f *forgetful) app() redis.UniversalClient {
	return splittest.Hook(f.t, f.servers(), splittest.Enforce("profile:*", "hash", config.Spread))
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

// owns looks at a guard without the push that Status makes, which would settle the lane.
func (f *forgetful) owns(side bucket.Side) bool {
	guard := bucket.Lane{Anchor: f.Anchor(f.subject.Name), Side: side}.Guard()
	return redistest.Must(f.t, f.Direct.HGet(f.t.Context(), guard, "own")).Val() == "1"
}

func (f *forgetful) tend() *splittest.Log {
	log := new(splittest.Log)
	splittest.Go(f.t, func(ctx context.Context) error {
		_, err := f.With(migrate.Options{Observer: log}).Tend(ctx, f.subject, migrate.Start{}, func(int) {})
		return err
	})
	return log
}

// repair checks that the clash is flagged and holds up every flip, until a repair has found so many differences.
func (f *forgetful) repair(differences int64) {
	f.t.Helper()
	ctx := f.t.Context()
	if f.write(bucket.Old, "e3") != bucket.NotOwner || !f.owns(bucket.New) {
		f.t.Fatalf("the later owner of %s has not been kept", f.subject)
	}
	splittest.WantError(f.t, errors.New(strings.Join(f.Status(f.subject).Alarms, "")), "with two owners")
	splittest.WantError(f.t, f.Abort(ctx, f.subject), "with two owners")
	_, err := f.Run(ctx, f.subject, migrate.Run{})
	splittest.WantError(f.t, err, "needs you")
	verdicts, err := f.Verify(ctx, f.subject, true)
	if err != nil || verdicts[0].Differences() != differences || !verdicts[0].Repaired {
		f.t.Fatalf("the repair of %s gave %+v, %v, want %d differences", f.subject, verdicts, err, differences)
	}
	if alarms := f.Status(f.subject).Alarms; len(alarms) > 0 {
		f.t.Errorf("after the repair: %q", alarms)
	}
	f.Must(f.Abort(ctx, f.subject))
	if all := f.Direct.HGetAll(ctx, f.subject.Name).Val(); len(all) != 100 || all["e1"] != "new" {
		f.t.Errorf("%s has %d fields, and e1=%q, although the node that acknowledged it has never failed", f.subject, len(all), all["e1"])
	}
}

func TestAFailoverThatLosesWritesIsNoticedAndSettled(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 1, "--cluster-replica-no-failover", "yes")
	base := &forgetful{Operator: splittest.NewOperator(t, splittest.Cluster(cluster)), t: t, cluster: cluster}
	byClient, byMigrator, lostEdit := base.add("profile:a"), base.add("profile:b"), base.add("profile:c")
	all := []*forgetful{byClient, byMigrator, lostEdit}
	for _, f := range all[:2] { // the replica gets their read switches, and misses only the give
		_, err := f.Store().Edit(t.Context(), f.Anchor(f.subject.Name), func(a *bucket.Anchor) { a.OnNew, a.Plan = 100, a.Plan+1 })
		f.Must(err)
	}
	byClient.cutReplica()
	for _, f := range all {
		f.Read(f.subject.Name, 100)
		f.write(bucket.New, "e1")
		f.Read(f.subject.Name, 100) // drains the journal into the node that is about to forget
	}
	base.failOver()
	for _, f := range all {
		if f.Operator = base.Operator; !f.owns(bucket.Old) || !f.owns(bucket.New) {
			t.Fatalf("%s does not have two owners", f.subject)
		}
	}

	// With no migrator, any client that uses the key settles it.
	byClient.write(bucket.Old, "e2")
	app := byClient.app()
	redistest.Eventually(t, "a client has deposed the old side", func() bool {
		if got := app.HGet(t.Context(), byClient.subject.Name, "e1").Val(); got != "new" {
			t.Fatalf("e1=%q", got)
		}
		return !byClient.owns(bucket.Old)
	})
	byClient.repair(2)

	byMigrator.write(bucket.Old, "e2")
	log := byMigrator.tend()
	log.Await(t, "ALARM: "+byMigrator.subject.Name+" needs a verify: a failover left 1 of its lanes with two owners; the later owner was kept, and up to 1 elements")
	byMigrator.repair(2)

	// This anchor asks for the old side again, which lacks e1.
	if a := lostEdit.Anchor(lostEdit.subject.Name); a.OnNew != 0 {
		t.Fatalf("the read switch is at %d", a.OnNew)
	}
	lostEdit.tend().Await(t, "waiting: "+lostEdit.subject.Name+" needs a verify")
	lostEdit.repair(1)
}
