package migrate_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

const (
	objects    = 2000
	bigObjects = 20
	bigFields  = 150
)

var (
	pattern     = migrate.Subject{Name: "profile:*", Pattern: true}
	objectShape = plan.Shape{Type: "hash", Buckets: 4, Lanes: 1, Placement: config.Spread}
	objectStart = migrate.Start{Planner: splittest.Fixed(objectShape), Lines: func(string) config.Lines { return config.Lines{Elements: 100, Memory: 1 << 20} }}
	mergeStart  = migrate.Start{Planner: splittest.Fixed(plan.Shape{Type: "hash", Lanes: 1}), Again: true}
)

func object(i int) string { return fmt.Sprint("profile:", i) }

// fillObjects makes the objects, of which the first are big, and some keys that are not to be split.
func fillObjects(t *testing.T, rdb redis.UniversalClient) {
	t.Helper()
	pipe := rdb.Pipeline()
	pipe.Del(t.Context(), key)
	pipe.Set(t.Context(), "profile:string", "x", 0)
	for i := range objects {
		pipe.HSet(t.Context(), object(i), "e0", 0)
	}
	if _, err := pipe.Exec(t.Context()); err != nil {
		t.Fatal(err)
	}
	for i := range bigObjects {
		splittest.Fill(t, rdb, object(i), "hash", bigFields)
	}
	splittest.Fill(t, rdb, "other:0", "hash", bigFields)
}

func TestAPatternGoesThroughEveryPhaseAndBack(t *testing.T) {
	t.Parallel()
	servers := splittest.Cluster(redistest.StartCluster(t, 2, 0))
	s := (&site{Operator: splittest.NewOperator(t, servers), t: t, servers: servers})
	s.app = splittest.Hook(t, servers, splittest.Enforce("profile:*", "hash", config.Spread))
	fillObjects(t, s.Direct)
	redistest.Eventually(t, "the application has reported", func() bool { return s.Check(t.Context(), object(0), objectShape) == nil })
	// The workload deletes fields too, so it gets too few of them to take the key under the line.
	load := splittest.StartWorkload(object(0), bigFields/4, 1, 0, s.app)
	defer load.Stop()

	candidates := 0
	s.Must(s.Candidates(t.Context(), pattern, objectStart.Lines, func(string) error { candidates++; return nil }))
	want(t, "the candidates", candidates, bigObjects)
	task, log := tend(t, s.Operator, pattern, objectStart, migrate.Options{})
	log.Await(t, fmt.Sprintf("ready: %d.", bigObjects))
	splittest.WantError(t, s.Finish(t.Context(), pattern), "cleanup needs every read on the new side")
	for _, percent := range []int{20, 50, 0, 100} {
		s.Must(s.SetRead(t.Context(), pattern, percent))
		for _, k := range s.Status(pattern).Keys {
			want(t, fmt.Sprintf("at %d %%, %s is on the new side", percent, k.Key), k.LanesOnNew == 1, int(bucket.Hash(k.Key)%100) < percent)
		}
	}
	verdicts, err := s.Verify(t.Context(), pattern, false)
	s.Must(err)
	want(t, "the verdicts", len(verdicts), bigObjects)
	s.Must(s.Finish(t.Context(), pattern))
	s.Must(task.Wait())

	for _, c := range []struct {
		start migrate.Start
		moved int
	}{{objectStart, 0}, {mergeStart, bigObjects}, {mergeStart, 0}} {
		outcome, err := s.Run(t.Context(), pattern, migrate.Run{Start: c.start})
		s.Must(err)
		want(t, "the outcome", outcome, migrate.Outcome{Moved: c.moved})
	}
	if wrong, err := load.Check(s.Direct); err != nil || len(wrong) > 0 || len(load.Stop()) > 0 {
		t.Errorf("impossible histories %v, %v; callers got %v", wrong, err, load.Stop())
	}
	for i := 1; i < bigObjects; i++ {
		wantFilled(t, s.Direct, object(i), bigFields)
	}
	s.wantNoTrace()
}

func TestAKeyThatJoinsLateGetsThePatternsSwitch(t *testing.T) {
	t.Parallel()
	s, start := newSite(t), objectStart
	start.Planner = func(_ context.Context, key string) (plan.Shape, error) {
		if key == object(3) {
			return plan.Shape{}, &migrate.Declined{Reason: "it is read whole"}
		}
		return plan.Shape{Type: "hash", Buckets: 4, Lanes: 1}, nil
	}
	fillObjects(t, s.Direct)
	task, log := tend(t, s.Operator, pattern, start, migrate.Options{})
	log.Await(t, fmt.Sprintf("leaving profile:3 as it is: it is read whole\nready: %d.", bigObjects-1))
	task.Stop()
	s.Must(s.SetRead(t.Context(), pattern, 100))
	splittest.Fill(t, s.app, object(500), "hash", bigFields)
	s.Must(splittest.UntilReady(t.Context(), s.Migrator, pattern, start))
	want(t, "the late key's phase", s.Anchor(object(500)).Phase(), bucket.Observation)
	s.Must(s.Abort(t.Context(), pattern))
	wantFilled(t, s.Direct, object(500), bigFields)
	s.wantNoTrace()
}

func TestAbortOfAPatternLeavesNoKeyThatWasBeingStarted(t *testing.T) {
	t.Parallel()
	s, start, planned := newSite(t), objectStart, 0
	fillObjects(t, s.Direct)
	start.Planner = func(ctx context.Context, _ string) (_ plan.Shape, err error) {
		if planned++; planned == 3 {
			err = s.Abort(ctx, pattern)
		}
		return plan.Shape{Type: "hash", Buckets: 4, Lanes: 1}, err
	}
	task, _ := tend(t, s.Operator, pattern, start, migrate.Options{})
	s.Must(task.Wait())
	want(t, "the keys that were started", planned, 3)
	s.wantNoTrace()
}

func TestAMigratorThatWakesLateLeavesTheNextJobAlone(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s, start := newSite(t), objectStart
	start.Planner = splittest.Fixed(plan.Shape{Type: "hash", Buckets: 4, Lanes: 1})
	fillObjects(t, s.Direct)
	ready, wake := make(chan struct{}), make(chan struct{})
	late := splittest.Go(t, func(ctx context.Context) error {
		_, err := s.Tend(ctx, pattern, start, func(int) {
			close(ready)
			select {
			case <-wake:
			case <-ctx.Done():
			}
		})
		return err
	})
	<-ready
	s.Must(s.SetRead(t.Context(), pattern, 100))
	s.Must(s.Finish(t.Context(), pattern))
	merge := mergeStart
	merge.Planner = func(ctx context.Context, key string) (plan.Shape, error) {
		if key == object(0) {
			close(wake)
			s.Must(late.Wait())
		}
		return mergeStart.Planner(ctx, key)
	}
	outcome, err := s.Run(t.Context(), pattern, migrate.Run{Start: merge})
	s.Must(err)
	want(t, "the outcome", outcome, migrate.Outcome{Moved: bigObjects})
}

func TestAPatternGoesOnWithoutItsBrokenKeys(t *testing.T) {
	t.Parallel()
	s, start, ctx := bareSite(t, redistest.Redis74).withApp(), objectStart, t.Context()
	start.Planner = splittest.Fixed(plan.Shape{Type: "hash", Buckets: 4, Lanes: 1})
	fillObjects(t, s.Direct)
	const timed, noControl, retyped, garbled, sound = 0, 1, 2, 3, 4
	s.do("hexpire", object(timed), 100_000, "fields", 1, "e7")
	task, log := tend(t, s.Operator, pattern, start, migrate.Options{})
	log.Await(t, "ALARM: profile:0 cannot be split")
	log.Await(t, fmt.Sprintf("ready: %d.", bigObjects-1))

	newSide := func(i int) bucket.Lane { return bucket.Lane{Anchor: s.Anchor(object(i)), Side: bucket.New} }
	s.do("del", newSide(noControl).Control())
	s.do("set", newSide(retyped).Control(), "something else")
	s.do("setrange", object(garbled), len(keyname.AnchorMagic), "9")
	log.Await(t, "ALARM: profile:1 has lost a part")
	log.Await(t, "ALARM: something other than keytamer has replaced a part of profile:2")
	log.Await(t, "ALARM: profile:3 is split in format")
	redistest.Must(t, s.app.HSet(ctx, object(sound), "e0", 0))
	redistest.Eventually(t, "the other journals are drained", func() bool { return s.Status(migrate.Subject{Name: object(sound)}).Keys[0].JournalLag == 0 })
	want(t, "a key under its pattern's migrator is unattended", s.Status(migrate.Subject{Name: object(sound)}).Keys[0].Unattended, false)
	want(t, "the alarms", len(s.Status(pattern).Alarms), 3)
	task.Stop()

	splittest.WantError(t, s.SetRead(ctx, pattern, 100), "3 of the keys of profile:* had to be left out")
	want(t, "the phase of a sound key", s.Anchor(object(sound)).Phase(), bucket.Observation)
	outcome, err := s.Run(ctx, pattern, migrate.Run{Start: start})
	splittest.WantError(t, err, "4 of the keys of profile:* had to be left out")
	want(t, "the outcome", outcome, migrate.Outcome{Moved: bigObjects - 4})
	for i := sound; i < bigObjects; i++ {
		want(t, "the phase", s.Anchor(object(i)).Phase(), bucket.Done)
		wantFilled(t, s.app, object(i), bigFields)
	}

	parts := len(s.Keys("kt:{*:" + object(garbled)))
	for range 2 {
		_, err := s.With(migrate.Options{}).GC(ctx, true, 0)
		s.Must(err)
	}
	want(t, "the parts that gc leaves of a key that it cannot read", len(s.Keys("kt:{*:"+object(garbled))), parts)
	for _, i := range []int{timed, noControl} {
		s.Must(s.forced().Abort(ctx, migrate.Subject{Name: object(i)}))
		wantFilled(t, s.Direct, object(i), bigFields)
	}
}
