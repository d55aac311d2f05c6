package archive_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

var shapes = map[string]plan.Shape{
	"spread":   {Type: "hash", Buckets: 8, Lanes: 4, Placement: config.Spread},
	"together": {Type: "hash", Buckets: 16, Lanes: 4, Placement: config.Together},
	"merged":   {Type: "hash", Lanes: 4, Placement: config.Together},
}

// restoreAll restores until the store has nothing, as each backup takes a restore of its own.
func (r *rig) restoreAll(key string) {
	r.t.Helper()
	for {
		result, err := r.Restore(r.t.Context(), key)
		if errors.Is(err, archive.ErrNothing) {
			return
		}
		r.must(result, err)
	}
}

// The key's own node starts again from a snapshot, as a replica would that lacks the last writes. The others keep their removals.
func TestAKeyMayChangeItsFormAfterAFailoverHasLostTheReceipt(t *testing.T) {
	t.Parallel()
	cluster, ctx := redistest.StartCluster(t, 3, 0), t.Context()
	servers := splittest.Cluster(cluster)
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	r.app, r.Batch = splittest.Hook(t, servers, splittest.Enforce("{home}*", "hash", config.Spread)), 1000
	home := cluster.Primaries[cluster.FirstOwner(keyname.Slot("{home}"))]
	var want []string
	for name := range shapes {
		r.fill("{home}"+name, "hash", 600)
		want = r.content("{home}" + name)
		operator.Begin("{home}"+name, shapes["spread"])
		operator.Complete("{home}" + name)
	}
	// One snapshot serves all keys: each run goes on to the next key once its batch is in the store.
	var run func(names []string)
	run = func(names []string) {
		if len(names) == 0 {
			redistest.Must(t, home.Client().Save(ctx))
			return
		}
		a, stored := r.Archiver, false
		a.Store = spied{Store: r.Store, before: func() error {
			if stored {
				return splittest.ErrKilled
			}
			return nil
		}, after: func() error {
			stored = true
			run(names[1:])
			return nil
		}}
		if _, err := a.Run(ctx, "{home}"+names[0], olderThan(550)); !errors.Is(err, splittest.ErrKilled) {
			t.Fatalf("the run ended with %v", err)
		}
	}
	run([]string{"spread", "together", "merged"})
	r.must(archive.Result{}, home.Restart(ctx))
	redistest.Eventually(t, "the node is back", func() bool { return operator.Direct.Exists(ctx, "{home}").Err() == nil })
	for name, shape := range shapes {
		if name != "spread" {
			operator.Begin("{home}"+name, shape)
			operator.Complete("{home}" + name)
		}
		r.must(r.Restore(ctx, "{home}"+name))
		r.wantContent("{home}"+name, want)
	}
}

func TestNoOrderOfCommandsLosesAnElement(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Cluster(redistest.StartCluster(t, 3, 0)), t.Context()
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	r.app = splittest.Hook(t, servers, splittest.Enforce("k*", "hash", config.Spread))
	for seed := range uint64(4) {
		key, random := fmt.Sprint("k", seed), rand.New(rand.NewPCG(seed, 13))
		r.fill(key, "hash", 400)
		want := r.content(key)
		for range 16 {
			mortal, a := r.mortal(random.IntN(90)), operator.Anchor(key)
			switch choice := random.IntN(6); {
			case choice == 0:
				_, _ = mortal.Restore(ctx, key)
			case choice == 1:
				_, _ = mortal.Backup(ctx, key)
			case choice < 4:
				_, _ = mortal.Run(ctx, key, olderThan(random.IntN(400)))
			case a != nil && a.Moving() && choice == 4:
				operator.Must(operator.Abort(ctx, migrate.Subject{Name: key}))
			case a != nil && a.Moving():
				operator.Complete(key)
			case a != nil && choice == 4:
				operator.Begin(key, shapes["merged"])
			case a != nil && a.Old.Spread:
				operator.Begin(key, shapes["together"])
			case len(r.content(key)) > 0:
				operator.Begin(key, shapes["spread"])
			}
		}
		r.restoreAll(key)
		if a := operator.Anchor(key); a != nil && a.Moving() {
			operator.Copy(key)
		}
		r.wantContent(key, want)
	}
}

// Without a failover the receipt is good, so what clients delete after a run was killed stays deleted.
func TestAKilledRunOnASpreadKeyKeepsOnlyWhatHasLeft(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Cluster(redistest.StartCluster(t, 3, 0)), t.Context()
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	r.app = splittest.Hook(t, servers, splittest.Enforce("k", "hash", config.Spread))
	r.fill("k", "hash", 20)
	operator.Begin("k", shapes["spread"])
	operator.Complete("k")
	killed := r.Archiver
	killed.Store = spied{Store: r.Store, after: func() error { return splittest.ErrKilled }}
	_, _ = killed.Run(ctx, "k", olderThan(10))
	r.do("hdel", "k", item(1))
	r.restoreAll("k")
	r.wantCounts("k", 19, 0)
}

func TestARestoreIntoADeposedPrimaryLeavesTheStoreAlone(t *testing.T) {
	t.Parallel()
	group, ctx := redistest.StartSentinel(t), t.Context()
	r := onSQLite(t, splittest.Sentinel(group))
	r.fill("k", "list", 20)
	redistest.Eventually(t, "the replica follows", func() bool {
		r.do("incr", "tick")
		return !strings.Contains(r.app.Info(ctx, "replication").Val(), ",offset=0,")
	})
	r.must(r.Run(ctx, "k", olderThan(10)))
	depose(t, group)
	r.Patience = 100 * time.Millisecond
	_, err := r.Restore(ctx, "k")
	splittest.WantError(t, err, "does not follow it", "nothing is lost")
	r.wantCounts("k", 20, 10)

	// The new primary is known by now, but the connection still leads to the old one.
	heir := r.Archiver
	heir.Deployment = redistest.Connect(t, group.Replica.URL())
	heir.Conn = &goredis.Conn{Client: group.Primary.Client()}
	if _, err := heir.Restore(ctx, "k"); !errors.Is(err, cold.ErrBehind) {
		t.Errorf("through a connection to the old primary: %v", err)
	}
	r.app = group.Replica.Client()
	heir.Conn = &goredis.Conn{Client: r.app}
	r.must(heir.Restore(ctx, "k"))
	r.wantCounts("k", 20, 0)
}

// A failover would undo the deletions, and an ordinary key would then have its fields again.
func TestDeletionsOnADeposedPrimaryLeaveTheStoreAlone(t *testing.T) {
	t.Parallel()
	group, ctx := redistest.StartSentinel(t), t.Context()
	servers := splittest.Sentinel(group)
	r, through := onSQLite(t, servers), olderThan(10)
	r.app = splittest.Hook(t, servers, config.Config{Rules: []config.Rule{{Match: "*", Type: "hash", Archive: &config.Archive{Store: r.url}}}})
	through.Through, r.Patience = true, 100*time.Millisecond
	deletions := [][]any{{"del", "key"}, {"hdel", "field", item(1)}}
	for _, deletion := range deletions {
		r.fill(deletion[1].(string), "hash", 10)
		r.must(r.Run(ctx, deletion[1].(string), through))
	}
	depose(t, group)
	for _, deletion := range deletions {
		r.do(deletion...)
		_, err := r.Run(ctx, deletion[1].(string), through)
		splittest.WantError(t, err, "does not follow it")
		r.wantCounts(deletion[1].(string), 0, 10)
	}
}

// depose promotes the replica behind the back of the primary, which goes on answering.
func depose(t *testing.T, group *redistest.Sentinel) {
	t.Helper()
	ctx, primary := t.Context(), group.Primary.Client()
	redistest.Must(t, group.Replica.Client().Do(ctx, "replicaof", "no", "one"))
	redistest.Eventually(t, "the primary is alone", func() bool { return strings.Contains(primary.Info(ctx, "replication").Val(), "connected_slaves:0") })
}

// noting is a connection that calls before ahead of the first call that has a given argument.
func noting(conn upstream.Conn, arg string, before func()) upstream.Conn {
	return ambushed{conn, func(call *upstream.Call) {
		if first := before; first != nil && slices.Contains(call.Args, arg) {
			before = nil
			first()
		}
	}}
}

func TestAGuardedWriteThatRacesWithTheLastRemovalHasATTL(t *testing.T) {
	t.Parallel()
	for name, door := range map[string]splittest.Door{"hook": splittest.Hook, "proxy": throughProxy} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := splittest.Standalone(redistest.Start(t))
			r, operator, rules := onSQLite(t, servers), splittest.NewOperator(t, servers), splittest.Enforce("*", "hash", config.Together)
			rules.Rules[0].Guard = &config.Guard{TTL: config.Lifetime(time.Hour)}
			r.app = door(t, servers, rules)
			for key, race := range map[string]bool{"raced": true, "emptied": false} {
				r.fill(key, "hash", 20)
				operator.Begin(key, shapes["together"])
				operator.Complete(key)
				ctx, giveUp := context.WithCancel(t.Context())
				a := r.Archiver
				a.Conn = noting(r.Conn, "emptied", func() {
					if race {
						r.do("hset", key, "late", "write")
						giveUp()
					}
				})
				_, _ = a.Run(ctx, key, olderThan(20))
				giveUp()
				if timed := operator.Anchor(key).ExpireAt > 0; timed != race {
					t.Errorf("%s has a deadline: %v", key, timed)
				}
			}
		})
	}
}

func TestFormatOfWhereABatchIsFrom(t *testing.T) {
	t.Parallel()
	servers := splittest.Cluster(redistest.StartCluster(t, 3, 0))
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	r.fill("k", "hash", 20)
	r.must(r.Run(t.Context(), "k", olderThan(5)))
	operator.Begin("k", shapes["together"])
	r.must(r.Run(t.Context(), "k", olderThan(10)))
	operator.Complete("k")
	operator.Begin("k", shapes["spread"])
	r.must(r.Run(t.Context(), "k", olderThan(15)))
	batches, err := r.Store.Batches(t.Context(), archive.Key{Name: "k"})
	if len(batches) != 3 || batches[0].End != "key" || batches[1].End != "key" || batches[2].End != "lane" {
		t.Errorf("the batches are %+v, %v", batches, err)
	}
}

// A batch that does not say where it is from is looked up in the key.
func TestAPendingBatchThatDoesNotSayWhereItIsFrom(t *testing.T) {
	t.Parallel()
	r, ctx := onSQLite(t, splittest.Standalone(redistest.Start(t))), t.Context()
	r.do("hset", "k", "stayed", 1)
	run, err := cold.Take(ctx, r.Conn, "k", r.Store.String(), false)
	check(t, err)
	b := archive.Batch{Seq: run.Born + 1, Type: "hash", Server: r.Server, Count: 2}
	check(t, r.Store.Put(ctx, archive.Key{Name: "k"}, b, []cold.Element{{Name: "stayed", Value: "1"}, {Name: "left", Value: "2"}}))
	r.must(r.Restore(ctx, "k"))
	r.wantContent("k", []string{"left=2", "stayed=1"})
}
