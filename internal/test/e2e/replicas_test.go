package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func newForgetful(t *testing.T) *forgetful {
	cluster := redistest.StartCluster(t, 2, 1, "--cluster-replica-no-failover", "yes")
	return &forgetful{Operator: splittest.NewOperator(t, splittest.Cluster(cluster)), t: t, cluster: cluster}
}

// heldGive is a migrator's connection whose first give waits for a signal, and then goes to one particular server.
type heldGive struct {
	upstream.Conn
	server        upstream.Conn
	once          sync.Once
	reached, send chan struct{}
}

func (h *heldGive) Do(ctx context.Context, calls ...*upstream.Call) {
	conn := h.Conn
	if len(calls) == 1 && slices.Contains(calls[0].Args, "give") {
		h.once.Do(func() {
			close(h.reached)
			<-h.send
			conn = h.server
		})
	}
	conn.Do(ctx, calls...)
}

func TestAPrimaryThatWakesAfterItsFailoverCannotGiveALaneAway(t *testing.T) {
	t.Parallel()
	base := newForgetful(t)
	ctx, hung, send := t.Context(), base.cluster.Primaries[0], make(chan struct{})
	keys, tasks := map[string]*forgetful{}, map[string]*splittest.Task{}
	for door := range doortest.All {
		f := base.add("profile:" + door)
		conn := &heldGive{Conn: f.Store().Conn, server: &goredis.Conn{Client: hung.Client()}, reached: make(chan struct{}), send: send}
		conn.server.Do(ctx, upstream.Keyed("exists", f.subject.Name)) // it is connected before the server hangs
		keys[door] = f
		tasks[door] = splittest.Go(t, func(ctx context.Context) error {
			return f.With(migrate.Options{Conn: conn}).SetRead(ctx, f.subject, 100)
		})
		<-conn.reached
	}
	keys["hook"].awaitReplica()
	base.Must(hung.Signal(syscall.SIGSTOP))
	close(send)
	base.promote()
	for door, f := range keys {
		app := doortest.All[door](t, base.serversWithin(time.Second), splittest.Enforce("profile:*", "hash", config.Spread))
		redistest.Eventually(t, "the new primary takes a write", func() bool { return app.HSet(ctx, f.subject.Name, "meanwhile", 1).Err() == nil })
	}
	base.Must(hung.Signal(syscall.SIGCONT))
	for door, f := range keys {
		base.Must(tasks[door].Wait())
		base.Must(base.Finish(ctx, f.subject))
		app := doortest.All[door](t, base.servers(), splittest.Enforce("profile:*", "hash", config.Spread))
		if all, err := app.HGetAll(ctx, f.subject.Name).Result(); len(all) != 101 {
			t.Errorf("through the %s the key has %d fields, and meanwhile=%q: %v", door, len(all), all["meanwhile"], err)
		}
	}
}

func TestNoSideIsDroppedBeforeTheReplicasHaveTheOther(t *testing.T) {
	t.Parallel()
	f := newForgetful(t).add("profile:")
	ctx, replica := t.Context(), f.cluster.Replicas[1]
	f.Read(f.subject.Name, 100)
	finish := func(reason string, then func()) {
		t.Helper()
		log := new(splittest.Log)
		task := splittest.Go(t, func(ctx context.Context) error { return f.With(migrate.Options{Observer: log}).Finish(ctx, f.subject) })
		log.Await(t, reason)
		if n := f.Direct.HLen(ctx, bucket.Lane{Anchor: f.Anchor(f.subject.Name)}.Bucket(0)).Val(); n != 100 {
			t.Fatalf("the old side has %d fields", n)
		}
		then()
		f.Must(task.Wait())
	}
	f.Must(replica.Signal(syscall.SIGSTOP))
	finish("has yet to get the latest writes", func() { f.Must(replica.Signal(syscall.SIGCONT)) })

	// Nor does a key become ready meanwhile, since the replica would not even know of its control keys.
	f.Must(replica.Signal(syscall.SIGSTOP))
	shape := plan.Shape{Type: "hash", Buckets: 4, Lanes: 1, Placement: config.Spread}
	f.subject.Name = f.KeyApart("profile:second", shape)
	splittest.Fill(t, f.Direct, f.subject.Name, "hash", 100)
	f.Begin(f.subject.Name, shape)
	f.tend().Await(t, "has yet to get the latest writes")
	if f.Anchor(f.subject.Name).Ready {
		t.Fatal("the key is ready")
	}
	f.Must(replica.Signal(syscall.SIGCONT))
	redistest.Eventually(t, "the key is ready", func() bool { return f.Anchor(f.subject.Name).Ready })

	f.Read(f.subject.Name, 100)
	replica.Kill()
	finish("bring them back, CLUSTER FORGET them, or add --force", func() { f.Must(f.With(migrate.Options{Force: true}).Finish(ctx, f.subject)) })
}

// On a plain key the DEL would be undone. Here the buckets are gone, so it has to stand.
func TestAKeyWhoseDELAFailoverForgetsIsNotLeftBroken(t *testing.T) {
	t.Parallel()
	base := newForgetful(t)
	keys := map[string]*forgetful{}
	for door := range doortest.All {
		keys[door] = base.add("profile:" + door)
		base.Complete(keys[door].subject.Name)
	}
	keys["hook"].cutReplica()
	for door, f := range keys {
		redistest.Must(t, doortest.All[door](t, base.servers(), splittest.Enforce("profile:*", "hash", config.Spread)).Del(t.Context(), f.subject.Name))
	}
	base.failOver()
	for door, f := range keys {
		if base.Anchor(f.subject.Name) == nil {
			t.Fatal("the replica has not forgotten the DEL")
		}
		app := doortest.All[door](t, base.servers(), splittest.Enforce("profile:*", "hash", config.Spread))
		if got, err := app.HGet(t.Context(), f.subject.Name, "e1").Result(); !errors.Is(err, redis.Nil) {
			t.Errorf("through the %s HGET gives %q, %v", door, got, err)
		}
		redistest.Must(t, app.HSet(t.Context(), f.subject.Name, "again", 1))
	}
}

func TestAClientThatCannotNoticeAFailoverHoldsUpTheReadSwitch(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0)
	f := (&forgetful{Operator: splittest.NewOperator(t, splittest.Cluster(cluster)), t: t, cluster: cluster}).add("profile:")
	allow := func(rule string) {
		for _, node := range cluster.Primaries {
			redistest.Must(t, node.Client().Do(t.Context(), "acl", "setuser", "app", "on", ">app", "~*", "+@all", rule))
		}
	}
	allow("-info")
	app := splittest.Hook(t, splittest.Servers{Client: func() redis.UniversalClient {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "app", Password: "app"})
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}}, splittest.Enforce("profile:*", "hash", config.Spread))
	redistest.Must(t, app.HSet(t.Context(), f.subject.Name, "served", "all the same"))
	splittest.WantError(t, f.SetRead(t.Context(), f.subject, 100), "+info", "split verify")
	allow("+info")
	_, err := f.Verify(t.Context(), f.subject, false)
	f.Must(err)
	f.Complete(f.subject.Name)
}

func TestASplitGoesOnWhenAFailoverForgetsItsNewSide(t *testing.T) {
	t.Parallel()
	f, shape := newForgetful(t), plan.Shape{Type: "hash", Buckets: 4, Lanes: 2, Placement: config.Spread}
	f.subject.Name = f.KeyApart("profile:", shape)
	f.cutReplica()
	for i := 0; f.cluster.FirstOwner(keyname.Slot(f.subject.Name)) == 0; i++ { // the key itself is on the shard that stays
		f.subject.Name = fmt.Sprint("profile:", i)
	}
	splittest.Fill(t, f.Direct, f.subject.Name, "hash", 100)
	f.Begin(f.subject.Name, shape)
	f.failOver()
	for name, door := range doortest.All {
		app := door(t, f.servers(), splittest.Enforce("profile:*", "hash", config.Spread))
		redistest.Must(t, app.HSet(t.Context(), f.subject.Name, name, 1))
		redistest.Must(t, app.HLen(t.Context(), f.subject.Name))
	}
	f.Complete(f.subject.Name)
	app := splittest.Hook(t, f.servers(), splittest.Enforce("profile:*", "hash", config.Spread))
	if all, err := app.HGetAll(t.Context(), f.subject.Name).Result(); len(all) != 102 {
		t.Errorf("the key has %d fields: %v", len(all), err)
	}
}
