package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// tinyStart splits every hash of two fields or more.
var tinyStart = migrate.Start{Planner: splittest.Fixed(plan.Shape{Type: "hash", Buckets: 1, Lanes: 1}),
	Lines: func(string) config.Lines { return config.Lines{Elements: 1, Memory: 1 << 20} }}

// siteOfMany returns a site whose pattern has so many hashes of two fields.
func siteOfMany(t *testing.T, keys int) *site {
	t.Helper()
	s := newSite(t)
	s.do("del", key)
	s.do("eval", "for i = 0, ARGV[1] - 1 do redis.call('HSET', 'profile:' .. i, 'e0', 0, 'e1', 1) end return 1", 0, keys)
	return s
}

// watched is a connection that shows each call to see before it is sent.
type watched struct {
	upstream.Conn
	see func(context.Context, *upstream.Call)
}

func (w watched) Do(ctx context.Context, calls ...*upstream.Call) {
	for _, call := range calls {
		w.see(ctx, call)
	}
	w.Conn.Do(ctx, calls...)
}

func TestTheCallsForEachKeyDoNotGrowWithThePattern(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	callsForEach := func(keys int) map[string]float64 {
		s, ctx := siteOfMany(t, keys), t.Context()
		var calls atomic.Int64
		m := s.With(migrate.Options{Conn: watched{s.Store().Conn, func(_ context.Context, call *upstream.Call) {
			if !strings.EqualFold(call.Args[0], "zcard") { // glances go by the clock
				calls.Add(1)
			}
		}}})
		each := map[string]float64{}
		count := func(command string, err error) {
			s.Must(err)
			each[command] = float64(calls.Swap(0)) / float64(keys)
		}
		outcome, err := m.Run(ctx, pattern, migrate.Run{Start: tinyStart, Stages: []int{100}})
		count("run", err)
		want(t, "the outcome", outcome, migrate.Outcome{Moved: keys})
		_, err = m.Status(ctx, pattern)
		count("status", err)
		_, err = m.GC(ctx, true, time.Hour)
		count("gc", err)
		return each
	}
	few, many := callsForEach(100), callsForEach(1000)
	for command := range few {
		t.Logf("%s makes %.1f calls for each of 100 keys, and %.1f for each of 1,000", command, few[command], many[command])
		if many[command] > 1.5*few[command] {
			t.Errorf("%s is not linear", command)
		}
	}
}

// A round of the quiet keys may take any time. Here it never ends, and a busy key is drained all the same.
func TestABusyKeyDoesNotWaitForTheQuietOnes(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s, log := siteOfMany(t, 100), new(splittest.Log)
	var stalling, stalled atomic.Bool
	conn := watched{s.Store().Conn, func(ctx context.Context, call *upstream.Call) {
		if stalling.Load() && slices.Contains(call.Args, object(1)) {
			stalled.Store(true)
			<-ctx.Done()
		}
	}}
	splittest.Go(t, func(ctx context.Context) error {
		_, err := s.With(migrate.Options{Conn: conn}).Tend(ctx, pattern, tinyStart, func(int) { log.Printf("ready") })
		return err
	})
	log.Await(t, "ready")
	stalling.Store(true)
	redistest.Eventually(t, "the round has stalled", stalled.Load)
	journal := bucket.Lane{Anchor: s.Anchor(object(0))}.Journal()
	for range 2 {
		splittest.Fill(t, s.app, object(0), "hash", 3*bucket.MaxLag)
		redistest.Eventually(t, "the busy key's journal is drained", func() bool { return s.do("zcard", journal) == int64(0) })
	}
}

func TestAPatternIsFinishedButForAKeyThatNeedsTheOperator(t *testing.T) {
	t.Parallel()
	const keys, differing, garbled = 5, 0, 1
	s, ctx := siteOfMany(t, keys), t.Context()
	s.Must(splittest.UntilReady(ctx, s.Migrator, pattern, tinyStart))
	s.do("hset", bucket.Lane{Anchor: s.Anchor(object(differing))}.Bucket(0), "e0", "written past keytamer")
	splittest.Fill(t, s.app, object(garbled), "hash", 3)
	s.do("hset", bucket.Lane{Anchor: s.Anchor(object(garbled)), Side: bucket.New}.Control(), "seq", "no number")

	outcome, err := s.Run(ctx, pattern, migrate.Run{Start: tinyStart})
	splittest.WantError(t, err, "2 of the keys of profile:* had to be left out", "differ in profile:0", "a part of profile:1")
	want(t, "whether the error tells of differences", errors.Is(err, migrate.ErrDifferences), true)
	want(t, "the outcome", outcome, migrate.Outcome{Moved: keys - 2})
	for i := range keys {
		want(t, fmt.Sprint("whether both sides are kept of key ", i), s.Anchor(object(i)).Moving(), i <= garbled)
	}
}
