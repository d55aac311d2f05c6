package archive_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestTheStoreWaitsForReplicas(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	server := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	r, replica := onSQLite(t, splittest.Standalone(server)), redistest.Start(t, "--replicaof", "127.0.0.1", strconv.Itoa(server.Port)).Client()
	r.fill("k", "list", 20)
	redistest.Eventually(t, "the replica follows", func() bool {
		r.do("incr", "tick")
		return replica.Exists(t.Context(), "tick").Val() == 1 && !strings.Contains(r.app.Info(t.Context(), "replication").Val(), ",offset=0,")
	})
	r.must(r.Run(t.Context(), "k", olderThan(10)))
	if n := replica.LLen(t.Context(), "k").Val(); n != 10 {
		t.Errorf("the replica has %d items when the run has ended, want 10", n)
	}

	redistest.Must(t, replica.Do(t.Context(), "client", "pause", time.Hour.Milliseconds(), "write"))
	var waiting labels
	r.Throttle.Progress = &waiting
	task := splittest.Go(t, func(ctx context.Context) error {
		_, err := r.Restore(ctx, "k")
		return err
	})
	redistest.Eventually(t, "the restore waits", func() bool { return task.Ended() || waiting.last.Load() == "waiting for the replicas of "+server.Addr })
	r.wantCounts("k", 20, 10)
	redistest.Must(t, replica.Do(t.Context(), "client", "unpause"))
	r.must(archive.Result{}, task.Wait())
	r.wantCounts("k", 20, 0)
}

type labels struct{ last atomic.Value }

func (l *labels) Update(state progress.State) { l.last.Store(state.Label) }

// A server that starts again from an earlier snapshot stands for a replica that is promoted without the last writes.
func TestAServerThatForgetsPartOfABatchLosesAndDoublesNothing(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	r := onSQLite(t, splittest.Standalone(server))
	r.Batch = 1000
	// forgetful saves ahead of one of a batch's steps, and goes back to that ahead of another.
	forgetful := func(verbs []string, save, forget int) *archive.Archiver {
		a, step := r.Archiver, -1
		a.Conn = ambushed{r.Conn, func(call *upstream.Call) {
			if call.Script() == "" || !slices.ContainsFunc(call.Args, func(arg string) bool { return slices.Contains(verbs, arg) }) {
				return
			}
			if step++; step == save {
				r.do("save")
			} else if step == forget {
				r.must(archive.Result{}, server.Restart(ctx))
			}
		}}
		return &a
	}
	r.app = splittest.Hook(t, splittest.Standalone(server), splittest.Enforce("segmented*", "list", ""))
	for name, keyType := range map[string]string{"list": "list", "segmented": "list", "hash": "hash"} {
		for _, steps := range [][2]int{{0, 2}, {1, 2}, {1, 3}} {
			key := fmt.Sprint(name, steps)
			r.fill(key, keyType, 500)
			if name == "segmented" {
				r.cut(key, 300)
			}
			want := r.content(key)
			_, runErr := forgetful([]string{"open", "move"}, steps[0], steps[1]).Run(ctx, key, olderThan(450))
			r.must(r.Run(ctx, key, olderThan(450)))
			r.wantCounts(key, 50, 450)
			_, restoreErr := forgetful([]string{"give"}, steps[0], steps[1]).Restore(ctx, key)
			if !errors.Is(runErr, cold.ErrBehind) || restoreErr != nil && !errors.Is(restoreErr, cold.ErrBehind) {
				t.Errorf("%s: the run ended with %v, and the restore with %v", key, runErr, restoreErr)
			}
			if _, err := r.Restore(ctx, key); !errors.Is(err, archive.ErrNothing) {
				r.must(archive.Result{}, err)
			}
			r.wantContent(key, want)
		}
	}
}

// The state is put back by hand, as on a promoted replica that lacks the last writes. The buckets keep their removals.
func TestAFailoverThatLosesTheReceiptOfASpreadKeyLosesNoElement(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Cluster(redistest.StartCluster(t, 3, 0)), t.Context()
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	r.app, r.Batch = splittest.Hook(t, servers, splittest.Enforce("spread:*", "hash", config.Spread)), 1000
	for _, lostFrom := range []int{0, 1, 3} { // the opening, every note, and the later notes
		key := fmt.Sprint("spread:", lostFrom)
		r.fill(key, "hash", 600)
		want, state := r.content(key), cold.Keys(key)[1]
		operator.Begin(key, plan.Shape{Type: "hash", Buckets: 8, Lanes: 4, Placement: config.Spread})
		operator.Complete(key)
		a, step, replicated := r.Archiver, -1, ""
		a.Conn = ambushed{r.Conn, func(call *upstream.Call) {
			if call.Script() == "" || !slices.Contains(call.Args, "open") && !slices.Contains(call.Args, "note") {
				return
			}
			if step++; step == lostFrom {
				replicated = redistest.Must(t, operator.Direct.Dump(ctx, state)).Val()
			} else if step == 7 {
				redistest.Must(t, operator.Direct.RestoreReplace(ctx, state, 0, replicated))
			}
		}}
		if _, err := a.Run(ctx, key, olderThan(550)); !errors.Is(err, cold.ErrBehind) {
			t.Fatalf("%s: the run ended with %v", key, err)
		}
		r.must(r.Run(ctx, key, olderThan(550)))
		r.wantCounts(key, 50, 550)
		r.must(r.Restore(ctx, key))
		r.wantContent(key, want)
	}
}
