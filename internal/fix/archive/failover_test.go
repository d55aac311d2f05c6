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

	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestTheStoreWaitsForReplicas(t *testing.T) {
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
	for _, keyType := range []string{"list", "hash"} {
		for _, steps := range [][2]int{{0, 2}, {1, 2}, {1, 3}} {
			key := fmt.Sprint(keyType, steps)
			r.fill(key, keyType, 500)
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
