package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestStartRefusesAndChangesNothing(t *testing.T) {
	t.Parallel()
	attach := func(s *site, keyType string, mode config.Mode) {
		cfg := splittest.Enforce("profile:*", keyType, config.Together)
		cfg.Rules[0].Split.Mode = mode
		before := s.Status(subject).Clients[mode]
		splittest.Hook(s.t, s.servers, cfg)
		redistest.Eventually(s.t, "the client has reported", func() bool { return s.Status(subject).Clients[mode] > before })
	}
	for name, c := range map[string]struct {
		prepare  func(*site)
		says     string
		forcible bool
	}{
		"eviction":         {func(s *site) { s.withApp().do("config", "set", "maxmemory-policy", "allkeys-lru") }, "maxmemory-policy is allkeys-lru", false},
		"room":             {func(s *site) { s.withApp().do("config", "set", "maxmemory", "20mb") }, "too little room", false},
		"no client":        {func(*site) {}, "no running client has profile:tags in scope", true},
		"observing client": {func(s *site) { attach(s.withApp(), "hash", config.Observe) }, "in observe mode", true},
		"other type":       {func(s *site) { attach(s, "set", config.Enforce) }, "to be a set, but it is a hash", true},
	} {
		t.Run(name, func(t *testing.T) {
			s, big := bareSite(t, redistest.Default), shape
			big.RoomBytes = 30 << 20
			c.prepare(s)
			start := migrate.Start{Planner: splittest.Fixed(big)}
			splittest.WantError(t, splittest.UntilReady(t.Context(), s.Migrator, subject, start), c.says)
			start.Lines = objectStart.Lines
			splittest.WantError(t, splittest.UntilReady(t.Context(), s.Migrator, pattern, start), c.says)
			wantFilled(t, s.Direct, key, fields)
			s.wantNoTrace()
			if err := splittest.UntilReady(t.Context(), s.forced(), subject, start); (err == nil) != c.forcible {
				t.Errorf("with Force the error is %v", err)
			}
		})
	}
}

func TestStartTellsStrangersFromItsOwnClients(t *testing.T) {
	t.Parallel()
	for _, version := range []redistest.Version{redistest.Redis62, redistest.Redis88} {
		s := bareSite(t, version).withApp()
		repeat := func(f func(context.Context)) *splittest.Task {
			return splittest.Go(t, func(ctx context.Context) error {
				for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
					f(ctx)
				}
				return nil
			})
		}
		own := repeat(func(ctx context.Context) {
			s.app.HGet(ctx, key, "e1")
			s.app.Expire(ctx, key, time.Hour)
			_, _ = s.app.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.HSet(ctx, key, "e1", 1).Err() })
			s.Direct.Type(ctx, key)
			s.Direct.Get(ctx, "other")
		})
		s.Must(s.CheckStrangers(t.Context(), subject, 200*time.Millisecond))
		own.Stop()

		sampled := start
		sampled.Sample = 200 * time.Millisecond
		stranger := repeat(func(ctx context.Context) { s.Direct.Eval(ctx, "return redis.call('hget', ARGV[1], 'e1')", nil, key) })
		redistest.Eventually(t, "the stranger is seen", func() bool { return s.CheckStrangers(t.Context(), pattern, sampled.Sample) != nil })
		stranger.Stop()
		// The stranger's command goes in once the sample is known to listen.
		sampled.Sample = time.Hour
		task, _ := tend(t, s.Operator, subject, sampled, migrate.Options{})
		redistest.Eventually(t, "the start is refused", func() bool {
			s.server.Client().HGet(t.Context(), key, "e1")
			return task.Ended()
		})
		splittest.WantError(t, task.Wait(), "without going through keytamer", "sent HGET profile:tags")
		s.wantNoTrace()
	}
}

func TestStartEndsIfTheKeyIsDeletedAfterItsPlan(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	task, _ := tend(t, s.Operator, subject, migrate.Start{Planner: func(ctx context.Context, _ string) (plan.Shape, error) {
		return shape, s.Direct.Del(ctx, key).Err()
	}}, migrate.Options{})
	if _, ok := errors.AsType[*migrate.Declined](task.Wait()); !ok {
		t.Errorf("the start ended with %v", task.Wait())
	}
	s.wantNoTrace()
}

func TestTheTTLIsKeptThroughSplitMergeAndAbort(t *testing.T) {
	t.Parallel()
	s, at := newSite(t), time.Now().Add(time.Hour).UnixMilli()
	s.do("pexpireat", key, at)
	check := func(when string, rdb redis.UniversalClient) {
		t.Helper()
		// The deadline is carried over as a TTL, and a script's clock may tick meanwhile.
		if got, err := rdb.Do(t.Context(), "pexpiretime", key).Int64(); err != nil || got < at-10_000 || got > at+10_000 {
			t.Errorf("%s the deadline is %d, %v, want %d", when, got, err, at)
		}
	}
	s.ready(50)
	check("in gray read", s.app)
	s.Must(s.Abort(t.Context(), subject))
	check("after an abort", s.Direct)
	s.ready(0).Complete(key)
	check("after the split", s.app)
	s.Begin(key, whole)
	s.Complete(key)
	check("after the merge", s.Direct)
	wantFilled(t, s.Direct, key, fields)
	s.wantNoTrace()
}

func TestTheOldDeadlineIsNotReplayedAfterCutOver(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.do("expire", key, 3600)
	s.ready(100)
	for _, name := range s.Keys("kt:{*") {
		want(t, "the TTL of "+name, s.do("ttl", name), any(int64(-1)))
	}
	// The control keys keep the nearer deadline, which passes.
	redistest.Must(t, s.app.Expire(t.Context(), key, 2*time.Hour))
	for _, control := range s.Keys("kt:{*}:*:g*") {
		s.do("hset", control, "expireAt", time.Now().Add(-time.Minute).UnixMilli())
	}
	want(t, "e7", s.app.HGet(t.Context(), key, "e7").Val(), "7")
	s.Read(key, 0)
	wantFilled(t, s.app, key, fields)
	if ttl := s.app.TTL(t.Context(), key).Val(); ttl <= time.Hour {
		t.Errorf("the TTL is %s", ttl)
	}
}

func TestAFieldTTLStopsTheSplitAndAbortKeepsIt(t *testing.T) {
	t.Parallel()
	for _, version := range []redistest.Version{redistest.Redis74, redistest.Valkey91} {
		s := bareSite(t, version).withApp()
		s.do("hexpire", key, 3600, "fields", 1, "e500")
		splittest.WantError(t, splittest.UntilReady(t.Context(), s.Migrator, subject, start), "e500 has a TTL", "split abort")
		splittest.WantError(t, s.SetRead(t.Context(), subject, 5), "still being copied")
		s.Must(s.Abort(t.Context(), subject))
		if ttl := s.Direct.HTTL(t.Context(), key, "e500").Val(); len(ttl) != 1 || ttl[0] <= 0 {
			t.Errorf("on %s the field's TTL is %v", version, ttl)
		}
		wantFilled(t, s.Direct, key, fields)
		s.wantNoTrace()
	}
}

func TestPauseAndRateSteerARunningMigrator(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	splittest.WantError(t, s.SetPaused(t.Context(), subject, true), "no split is under way")
	s.Begin(key, shape)
	s.Must(s.SetPaused(t.Context(), subject, true))
	task, log := tend(t, s.Operator, subject, migrate.Start{Rate: 0.001}, migrate.Options{})
	log.Await(t, "paused by the operator")
	copied := func() int64 {
		n, err := s.Store().Raw(s.Anchor(key), bucket.New).Len(t.Context())
		s.Must(err)
		return n
	}
	redistest.Must(t, s.app.HSet(t.Context(), key, "e1", 1))
	redistest.Eventually(t, "the journal is drained in the pause, and nothing else is copied", func() bool { return copied() == 1 })
	redistest.Eventually(t, "status shows the pause", func() bool {
		status := s.Status(subject)
		return status.Settings.Paused && status.Settings.Rate == 0.001 && status.Migrator != nil && status.Migrator.Reason != ""
	})

	s.Must(s.SetPaused(t.Context(), subject, false))
	redistest.Eventually(t, "the first round is copied", func() bool { return copied() > 1 })
	for range 5 { // each takes the migrator a turn
		redistest.Must(t, s.app.HSet(t.Context(), key, "e1", 1))
		redistest.Eventually(t, "the journal is drained", func() bool { return s.Status(subject).Keys[0].JournalLag == 0 })
	}
	want(t, "the phase under the rate", s.Anchor(key).Phase(), bucket.Copying)
	s.Must(s.SetRate(t.Context(), subject, 0))
	log.Await(t, "ready")
	s.Must(s.Abort(t.Context(), subject))
	s.Must(task.Wait())
}

func TestCopyingWaitsForMemory(t *testing.T) {
	t.Parallel()
	gated := splittest.Unthrottled
	gated.FreeMemory = 0
	for says, limits := range map[string]throttle.Limits{"paused: free memory": gated, "OOM": splittest.Unthrottled} {
		s := newSite(t)
		s.Begin(key, shape)
		s.do("config", "set", "maxmemory", 1000)
		_, log := tend(t, s.Operator, subject, start, migrate.Options{Limits: limits})
		log.Await(t, says)
		s.do("config", "set", "maxmemory", 0)
		log.Await(t, "ready")
	}
}

func TestEveryWayOutWorksWithFullMemory(t *testing.T) {
	t.Parallel()
	for _, version := range []redistest.Version{redistest.Redis62, redistest.Default, redistest.Redis88, redistest.Valkey91} {
		s := bareSite(t, version).withApp().ready(100)
		splittest.Fill(t, s.app, key, "hash", fields+100)
		s.do("config", "set", "maxmemory", 1)
		splittest.WantError(t, s.app.HSet(t.Context(), key, "e1", "lost").Err(), "OOM")
		s.Must(s.SetPaused(t.Context(), subject, false))
		_, err := s.GC(t.Context(), true, 0)
		s.Must(err)
		s.Read(key, 0)
		s.Must(s.Abort(t.Context(), subject))
		wantFilled(t, s.Direct, key, fields+100)

		s.do("config", "set", "maxmemory", 0)
		s.ready(100).do("config", "set", "maxmemory", 1)
		s.Must(s.Finish(t.Context(), subject))
		want(t, "DEL", s.app.Del(t.Context(), key).Val(), 1)
		want(t, "the parts left on "+version.String(), len(s.Keys("kt:{*")), 0)
	}
}

func TestAStrangerThatReadsOnAReplicaIsNoticedAndNamed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	op, replica := splittest.NewOperator(t, splittest.Standalone(server)), redistest.Start(t, "--replicaof", "127.0.0.1", fmt.Sprint(server.Port))
	stranger := redis.NewClient(&redis.Options{Addr: replica.Addr, ClientName: "reports"})
	defer stranger.Close()
	defer splittest.Go(t, func(ctx context.Context) error {
		for upstream.Sleep(ctx, time.Millisecond) == nil {
			stranger.HGet(ctx, key, "e0")
		}
		return nil
	}).Stop()
	redistest.Eventually(t, "the stranger is named", func() bool {
		return strings.Contains(fmt.Sprint(op.CheckStrangers(t.Context(), subject, 200*time.Millisecond)), "reports at 127.0.0.1:")
	})
}
