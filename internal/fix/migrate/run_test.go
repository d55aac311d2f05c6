package migrate_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func run(t *testing.T, op *splittest.Operator, s migrate.Subject, run migrate.Run) (*splittest.Task, *splittest.Log) {
	log := new(splittest.Log)
	return splittest.Go(t, func(ctx context.Context) error {
		outcome, err := op.With(migrate.Options{Observer: log}).Run(ctx, s, run)
		log.Printf("%+v", outcome)
		return err
	}), log
}

func TestRunResumesAndThenFindsNothingToDo(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s := newSite(t)
	_, err := s.Run(t.Context(), subject, migrate.Run{Start: start, Stages: []int{50, 20}})
	splittest.WantError(t, err, "the stages must rise")
	task, log := run(t, s.Operator, subject, migrate.Run{Start: start, Stages: []int{50, 100}, Hold: time.Hour})
	log.Await(t, "50 % on the new side; holding for 1h")
	task.Stop()
	want(t, "the read switch", s.Anchor(key).OnNew, 50)

	_, err = s.Run(t.Context(), subject, migrate.Run{Start: mergeStart, Remedy: plan.Merge})
	splittest.WantError(t, err, "in the middle of a split")

	// The journals have grown meanwhile, and the server has lost a copy in a restart.
	splittest.Fill(t, s.app, key, "hash", 10*fields)
	s.do("zrem", bucket.Lane{Anchor: s.Anchor(key), Side: bucket.New, Number: 1}.Journal(), "e0")
	s.do("hdel", s.bucketOf(bucket.Old, "e0"), "e0")
	s.restart()
	task, log = run(t, s.Operator, subject, migrate.Run{Start: start, Remedy: plan.Split})
	s.Must(task.Wait())
	if said := log.String(); strings.Contains(said, " 20 %") || !strings.Contains(said, "verifying again") || !strings.Contains(said, "{Moved:1 Aborted:0}") {
		t.Errorf("the second run said:\n%s", said)
	}
	wantFilled(t, s.app, key, 10*fields)

	done := s.Anchor(key)
	outcome, err := s.Run(t.Context(), subject, migrate.Run{Start: start})
	if err != nil || outcome != (migrate.Outcome{}) || !done.SamePlan(s.Anchor(key)) || len(s.Keys("kt:job:*")) > 0 {
		t.Errorf("the third run gave %+v, %v, and left the jobs %q", outcome, err, s.Keys("kt:job:*"))
	}
}

func TestRunYieldsToTheOperator(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	task, log := run(t, s.Operator, subject, migrate.Run{Start: start, Hold: time.Hour})
	log.Await(t, "of the hold left")
	redistest.Eventually(t, "status tells that a run drives", func() bool { beat := s.Status(subject).Migrator; return beat != nil && beat.Run })
	s.Read(key, 0)
	splittest.WantError(t, task.Wait(), "back to 0 %")

	task, log = run(t, s.Operator, subject, migrate.Run{Start: start, Hold: time.Hour})
	log.Await(t, "holding")
	s.Must(s.Abort(t.Context(), subject))
	s.Must(task.Wait())
	log.Await(t, "{Moved:0 Aborted:1}")
	wantFilled(t, s.Direct, key, fields)
}

func TestRunRollsBackByItself(t *testing.T) {
	t.Parallel()
	const never = 1e6
	shape := plan.Shape{Type: "hash", Buckets: 8, Lanes: 2, Placement: config.Spread}
	type trial struct {
		op   *splittest.Operator
		key  string
		load *splittest.Workload
		task *splittest.Task
	}
	trials := map[string]trial{} // they run side by side, as each takes three reports
	for says, c := range map[string]struct {
		tolerance migrate.Tolerance
		harm      func(node *redistest.Server, network *splittest.Network)
	}{
		"of the calls to the new side fail": {migrate.Tolerance{Slowdown: never}, func(node *redistest.Server, _ *splittest.Network) {
			redistest.Must(t, node.Client().ConfigSet(t.Context(), "maxmemory", "1"))
		}},
		"calls to the new side take": {migrate.Tolerance{}, func(node *redistest.Server, network *splittest.Network) {
			network.Delay(node.Addr, 200*time.Millisecond)
		}},
		"a journal lists": {migrate.Tolerance{Slowdown: never, Lag: 1}, func(*redistest.Server, *splittest.Network) {}},
	} {
		cluster, network := redistest.StartCluster(t, 2, 0), new(splittest.Network)
		op := splittest.NewOperator(t, splittest.Cluster(cluster))
		key := op.KeyApart("profile:", shape)
		splittest.Fill(t, op.Direct, key, "hash", 300)
		op.Begin(key, shape)
		app := splittest.Hook(t, network.Around(splittest.Cluster(cluster)), splittest.Enforce("profile:*", "hash", config.Spread))
		load := splittest.StartWorkload(key, 300, 1, 10*time.Millisecond, slices.Repeat([]redis.UniversalClient{app}, 8)...)
		defer load.Stop()
		task, log := run(t, op, migrate.Subject{Name: key}, migrate.Run{Stages: []int{50, 100}, Hold: time.Hour, Tolerance: c.tolerance})
		log.Await(t, "holding")
		c.harm(cluster.Primaries[1], network)
		trials[says] = trial{op, key, load, task}
	}
	for says, trial := range trials {
		err := trial.task.Wait()
		if splittest.WantError(t, err, says); !errors.Is(err, migrate.ErrRolledBack) {
			t.Fatal(err)
		}
		if k := trial.op.Status(migrate.Subject{Name: trial.key}).Keys[0]; k.LanesOnNew != 0 || !k.DualWrite {
			t.Errorf("after %q the key is %+v", err, k)
		}
		trial.load.Stop()
		trial.op.Must(trial.op.Abort(t.Context(), migrate.Subject{Name: trial.key}))
		if wrong, err := trial.load.Check(trial.op.Direct); err != nil || len(wrong) > 0 {
			t.Errorf("after %q these fields have an impossible history: %v, %v", says, wrong, err)
		}
	}
}

func TestTheWayForwardWaitsForReplicasAndTheWayBackDoesNot(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready(50)
	// A replica that has asked for a full copy, and is kept waiting.
	s.do("config", "set", "repl-diskless-sync-delay", 3600)
	replica := redistest.Start(t, "--replicaof", "127.0.0.1", strings.TrimPrefix(s.server.Addr, "127.0.0.1:"))
	redistest.Eventually(t, "the replica has connected", func() bool { return strings.Contains(s.Direct.Info(t.Context()).Val(), "wait_bgsave") })
	log, limits := new(splittest.Log), splittest.Unthrottled
	limits.ReplicaLag = time.Second
	m := s.With(migrate.Options{Limits: limits, Observer: log})
	s.Must(m.SetRead(t.Context(), subject, 25))
	task := splittest.Go(t, func(ctx context.Context) error { return m.SetRead(ctx, subject, 100) })
	log.Await(t, "a replica is taking a full copy")
	want(t, "the lanes on the new side", s.Status(subject).Keys[0].LanesOnNew, 1)
	replica.Kill()
	s.Must(task.Wait())
	want(t, "the lanes on the new side", s.Status(subject).Keys[0].LanesOnNew, 4)
}

// betweenStages is a connection that calls do as the second look at the keys after a hold has begun.
// With a hold of no length, the first is the hold's last.
type betweenStages struct {
	upstream.Conn
	log   *splittest.Log
	looks int
	do    func()
}

func (c *betweenStages) Do(ctx context.Context, calls ...*upstream.Call) {
	if strings.HasPrefix(calls[0].Args[1], "kt:job:key:") && strings.Contains(c.log.String(), "holding") {
		if c.looks++; c.looks == 2 {
			c.do()
		}
	}
	c.Conn.Do(ctx, calls...)
}

func TestRunYieldsToARollbackBetweenTwoStages(t *testing.T) {
	t.Parallel()
	s, log := newSite(t), new(splittest.Log)
	conn := &betweenStages{Conn: s.Store().Conn, log: log, do: func() { s.Read(key, 0) }}
	_, err := s.With(migrate.Options{Observer: log, Conn: conn}).Run(t.Context(), subject, migrate.Run{Start: start, Stages: []int{50, 100}})
	splittest.WantError(t, err, "back to 0 %")
	want(t, "the phase", s.Anchor(key).Phase(), bucket.Ready)
}

// Both sides are slow alike, so only the timings from before the start can tell. They outlive the migrator that took them.
func TestRunHoldsAKeyAgainstWhatItWasBefore(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s, network := bareSite(t, redistest.Default), new(splittest.Network)
	app := splittest.Hook(t, network.Around(s.servers), splittest.Enforce("profile:*", "hash", config.Together))
	for range 8 {
		splittest.Go(t, func(ctx context.Context) error {
			for upstream.Sleep(ctx, 5*time.Millisecond) == nil {
				app.HLen(ctx, key)
			}
			return nil
		})
	}
	redistest.Eventually(t, "the application has reported its timings", func() bool {
		reports, _ := clients.List(t.Context(), s.Store().Conn)
		return len(reports) > 0 && reports[0].Sequence > 1 && len(reports[0].Timings) > 0
	})
	s.Must(splittest.UntilReady(t.Context(), s.Migrator, subject, start))
	network.Delay(s.server.Addr, 200*time.Millisecond)
	task, _ := run(t, s.Operator, subject, migrate.Run{Stages: []int{100}, Hold: time.Hour})
	splittest.WantError(t, task.Wait(), "rolled back", "before the move began")
}

// noRoom is a door that has no memory for a reply which is put together.
type noRoom struct{}

func (noRoom) Reserve(context.Context, int64) error { return errors.New("there is no room") }
func (noRoom) Note(int64)                           {}

func TestRunCountsKTLIMITAsAnError(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s := newSite(t).ready(0)
	splittest.Go(t, func(ctx context.Context) error {
		for upstream.Sleep(ctx, 20*time.Millisecond) == nil {
			s.app.HGetAll(form.Within(ctx, noRoom{}, 1), key)
		}
		return nil
	})
	redistest.Eventually(t, "the application has reported the errors", func() bool {
		reports, _ := clients.List(t.Context(), s.Store().Conn)
		return len(reports) > 0 && slices.ContainsFunc(reports[0].Timings, func(timing clients.Timing) bool { return timing.Limited > 0 })
	})
	task, _ := run(t, s.Operator, subject, migrate.Run{Stages: []int{100}, Hold: time.Hour})
	splittest.WantError(t, task.Wait(), "rolled back", "fail")
}
