package keytamer_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// tally is a hook that counts the single commands which pass it.
type tally struct{ atomic.Int64 }

func (*tally) DialHook(next redis.DialHook) redis.DialHook { return next }

func (n *tally) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		n.Add(1)
		return next(ctx, cmd)
	}
}

func (*tally) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// together returns a client of a server on which h:1 is split in one slot.
func together(t *testing.T) *redis.Client {
	server := redistest.Start(t)
	op := splittest.NewOperator(t, splittest.Standalone(server))
	splittest.Fill(t, op.Direct, "h:1", "hash", 50)
	op.Begin("h:1", plan.Shape{Type: "hash", Buckets: 8, Lanes: 4})
	op.Complete("h:1")
	rdb, _ := attach(t, server.Client(), enforce)
	return rdb
}

func TestCommandsStayOnAConnThatHasItsOwnHook(t *testing.T) {
	t.Parallel()
	const conns, callersEach, rounds = 4, 3, 100
	rdb, ctx := together(t), t.Context()
	var seen [conns]tally
	var callers sync.WaitGroup
	for i := range conns {
		conn := rdb.Conn()
		defer conn.Close()
		conn.AddHook(&seen[i])
		redistest.Must(t, conn.Ping(ctx))
		for range callersEach {
			callers.Go(func() {
				for range rounds {
					if err := conn.HIncrBy(ctx, "h:1", "n", 1).Err(); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	callers.Wait()
	for i := range seen {
		if n := seen[i].Load(); n < callersEach*rounds {
			t.Errorf("a Conn carried %d calls for %d commands", n, callersEach*rounds)
		}
	}
}

func TestOnlyItsOwnWatchStopsATransaction(t *testing.T) {
	t.Parallel()
	rdb, ctx := together(t), t.Context()
	write := func(through redis.Cmdable) error {
		_, err := through.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.HSet(ctx, "h:1", "f", 1).Err() })
		return err
	}
	served := func(what string, through redis.Cmdable) {
		if err := write(through); err != nil {
			t.Errorf("%s: %v", what, err)
		}
	}
	stopped := func(what string, through redis.Cmdable) {
		redistest.Must(t, rdb.Incr(ctx, "lock"))
		if err := write(through); !errors.Is(err, redis.TxFailedErr) {
			t.Errorf("%s: got %v, want a failed transaction", what, err)
		}
	}
	watch := func(inside func(*redis.Tx)) {
		if err := rdb.Watch(ctx, func(tx *redis.Tx) error { inside(tx); return nil }, "lock"); err != nil {
			t.Error(err)
		}
	}
	served("the first, which learns of the split", rdb)
	earlier, conn := rdb.WithTimeout(time.Minute), rdb.Conn()
	defer conn.Close()
	watch(func(tx *redis.Tx) {
		redistest.Must(t, rdb.Incr(ctx, "lock"))
		served("the client", rdb)
		served("a copy", earlier)
		served("a Conn", conn)
		stopped("the Tx", tx)
		served("the Tx after its EXEC", tx)
	})
	watch(func(tx *redis.Tx) { served("a Tx whose key has not changed", tx) })
	watch(func(tx *redis.Tx) {
		redistest.Must(t, rdb.Incr(ctx, "lock"))
		redistest.Must(t, tx.Unwatch(ctx))
		served("the Tx after UNWATCH", tx)
	})
	redistest.Must(t, conn.Do(ctx, "watch", "lock"))
	stopped("a Conn after WATCH", conn)
	redistest.Must(t, conn.Do(ctx, "unwatch"))

	_ = rdb.Watch(ctx, func(*redis.Tx) error { return nil }, "h:1") // it is refused, and so never ends
	watch(func(tx *redis.Tx) {
		_, _ = tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, "lock", 1, 0).Err() })
	})
	served("a copy made after those", rdb.WithTimeout(time.Minute))

	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for range 50 {
				watch(func(tx *redis.Tx) { stopped("one Tx of many", tx) })
				served("the client, among them", rdb)
			}
		})
	}
	group.Wait()
	watch(func(tx *redis.Tx) {
		tx.AddHook(new(tally))
		stopped("a Tx with a hook of its own", tx)
	})
}
