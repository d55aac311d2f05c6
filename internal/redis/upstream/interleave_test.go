package upstream_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

type counting struct {
	upstream.Conn
	trips, longest int
}

func (c *counting) Do(ctx context.Context, calls ...*upstream.Call) {
	c.trips, c.longest = c.trips+1, max(c.longest, len(calls))
	c.Conn.Do(ctx, calls...)
}

func TestJobsShareTheirRoundTrips(t *testing.T) {
	rdb := redistest.Start(t).Client()
	for _, c := range []struct{ jobs, trips, longest int }{{0, 0, 0}, {1, 1, 1}, {50, 3, 50}, {300, 9, 128}} {
		conn, got := &counting{Conn: &goredis.Conn{Client: rdb}}, make([]int64, c.jobs)
		redistest.Must(t, rdb.FlushAll(t.Context()))
		upstream.Interleave(t.Context(), conn, c.jobs, func(ctx context.Context, conn upstream.Conn, i int) {
			for range 1 + i%3 {
				call := upstream.Keyed("incr", strconv.Itoa(i))
				conn.Do(ctx, call)
				got[i] = call.Reply.Int
			}
		})
		for i, n := range got {
			if n != int64(1+i%3) {
				t.Fatalf("job %d of %d has counted to %d", i, c.jobs, n)
			}
		}
		if conn.trips > c.trips || conn.longest != c.longest {
			t.Errorf("%d jobs took %d round trips of up to %d calls, want %d of %d", c.jobs, conn.trips, conn.longest, c.trips, c.longest)
		}
	}
}

func TestAJobsOwnContextCounts(t *testing.T) {
	conn := &goredis.Conn{Client: redistest.Start(t).Client()}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	calls := []*upstream.Call{upstream.Keyed("incr", "shared"), upstream.Keyed("incr", "own")}
	upstream.Interleave(ended, conn, 2, func(ctx context.Context, conn upstream.Conn, i int) {
		if i == 1 {
			ctx = context.WithoutCancel(ctx)
		}
		conn.Do(ctx, calls[i])
	})
	if calls[0].Err == nil || calls[1].Reply.Int != 1 {
		t.Errorf("under the ended context: %+v; under the job's own: %+v", calls[0], calls[1])
	}
}
