package archive_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// slowToList is a store that calls before ahead of each listing.
type slowToList struct {
	archive.Store
	before func()
}

func (s slowToList) Batches(ctx context.Context, key archive.Key) ([]archive.Batch, error) {
	s.before()
	return s.Store.Batches(ctx, key)
}

func TestARunThatIsOvertakenAtOnceLeavesTheLaterOnesBatchAlone(t *testing.T) {
	t.Parallel()
	r := onSQLite(t, splittest.Standalone(redistest.Start(t)))
	r.fill("k", "hash", 20)
	want, early := r.content("k"), r.Archiver
	owns, wake := make(chan struct{}), make(chan struct{})
	early.Store = slowToList{r.Store, sync.OnceFunc(func() {
		close(owns)
		select {
		case <-wake:
		case <-t.Context().Done():
		}
	})}
	task := splittest.Go(t, func(ctx context.Context) error {
		_, err := early.Run(ctx, "k", olderThan(10))
		return err
	})
	<-owns
	r.must(r.meanwhile(func() {
		close(wake)
		if err := task.Wait(); !errors.Is(err, cold.ErrTaken) {
			t.Errorf("the early run: %v", err)
		}
	}).Run(t.Context(), "k", olderThan(10)))
	r.wantCounts("k", 10, 10)
	r.must(r.Restore(t.Context(), "k"))
	r.wantContent("k", want)
}

// ambushed is a connection that calls before ahead of each round trip, with its first call.
type ambushed struct {
	upstream.Conn
	before func(*upstream.Call)
}

func (c ambushed) Do(ctx context.Context, calls ...*upstream.Call) {
	c.before(calls[0])
	c.Conn.Do(ctx, calls...)
}

func TestARunThatIsOvertakenOnASpreadKeyRemovesNothingMore(t *testing.T) {
	t.Parallel()
	servers := splittest.Cluster(redistest.StartCluster(t, 3, 0))
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	r.app = splittest.Hook(t, servers, splittest.Enforce("k", "hash", config.Spread))
	r.fill("k", "hash", 20)
	want, early := r.content("k"), r.Archiver
	operator.Begin("k", plan.Shape{Type: "hash", Buckets: 4, Lanes: 2, Placement: config.Spread})
	operator.Complete("k")
	// The later run finds the early one's batch still in Redis, and so drops it from the store.
	overtake := sync.OnceFunc(func() { r.must(r.Run(t.Context(), "k", olderThan(0))) })
	early.Conn = ambushed{r.Conn, func(call *upstream.Call) {
		if strings.Contains(call.Script(), "verb == 'HDEL'") {
			overtake()
			r.Conn.Do(t.Context(), call) // its removal arrives, and it never learns of that
			r.wantCounts("k", 20, 0)
		}
	}}
	if _, err := early.Run(t.Context(), "k", olderThan(10)); !errors.Is(err, cold.ErrTaken) {
		t.Errorf("the early run: %v", err)
	}
	r.wantCounts("k", 20, 0)
	r.wantContent("k", want)
}
