package migrate_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func (s *site) verify(repair bool) migrate.Verdict {
	s.t.Helper()
	verdicts, err := s.Verify(s.t.Context(), subject, repair)
	if err != nil || len(verdicts) != 1 {
		s.t.Fatalf("Verify=%v, %v, want one verdict", verdicts, err)
	}
	return verdicts[0]
}

// spoil removes one bucket of the new side, changes a value and adds a field. It returns how many fields the bucket had.
func (s *site) spoil() int64 {
	lost := s.bucketOf(bucket.New, "e0")
	n := s.do("hlen", lost).(int64)
	s.do("del", lost)
	s.do("hset", s.bucketOf(bucket.New, "e1"), "e1", "wrong")
	s.do("hset", s.bucketOf(bucket.New, "stray"), "stray", 1)
	return n
}

func TestVerifyFindsEachKindAndRepairs(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready(0)
	lost := s.spoil()
	v := s.verify(false)
	want(t, "missing, extra and changed", [3]int64{v.Missing, v.Extra, v.Changed}, [3]int64{lost, 1, 1})
	var kinds []bucket.DifferenceKind
	for _, sample := range v.Samples {
		kinds = append(kinds, sample.Kind)
	}
	if slices.Sort(kinds); !slices.Equal(kinds, []bucket.DifferenceKind{bucket.Changed, bucket.Extra, bucket.Missing}) || !slices.Equal(v.Tampered, []string{"new"}) {
		t.Errorf("the verdict is %+v", v)
	}
	want(t, "a second look", s.verify(false).Differences(), lost+2)
	splittest.WantError(t, s.SetRead(t.Context(), subject, 5), "its last verify was not clean")
	want(t, "the alarms", len(s.Status(subject).Alarms), 1)

	want(t, "repaired", s.verify(true).Repaired, true)
	want(t, "clean", s.verify(false).Clean(), true)
	s.Complete(key)
	wantFilled(t, s.app, key, fields)
	want(t, "HLEN", s.app.HLen(t.Context(), key).Val(), fields)

	s.do("del", s.bucketOf(bucket.Old, "e0"))
	want(t, "clean at rest, less a bucket", s.verify(false).Clean(), false)
}

func TestDamageToTheServingSideIsNeitherKeptNorCopied(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready(100)
	s.spoil()
	if err := s.Finish(t.Context(), subject); !errors.Is(err, migrate.ErrDifferences) {
		t.Fatalf("Finish=%v", err)
	}
	if err := s.forced().Finish(t.Context(), subject); !errors.Is(err, migrate.ErrDifferences) {
		t.Fatalf("a forced Finish=%v", err)
	}
	_, err := s.Verify(t.Context(), subject, true)
	splittest.WantError(t, err, "a copy would spread the damage", "0 --force --execute")
	s.Must(s.forced().SetRead(t.Context(), subject, 0))
	want(t, "repaired", s.verify(true).Repaired, true)
	s.Complete(key)
	wantFilled(t, s.app, key, fields)
}

func TestVerifyRaisesNoFalseAlarmUnderWrites(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s := newSite(t).ready(50)
	load := splittest.StartWorkload(key, 100, 1, 0, s.app, s.app, s.app)
	defer load.Stop()
	tend(t, s.Operator, subject, start, migrate.Options{})
	for range 10 {
		if load.Await(50); !s.verify(false).Clean() {
			t.Fatal("a verify has found differences")
		}
	}
}

func TestARestartedServerIsVerifiedBeforeAnyFlip(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready(50)
	s.restart()
	const why = "has restarted, failed over"
	if status := s.Status(subject); status.Keys[0].Verified || len(status.Alarms) != 1 || !strings.Contains(status.Alarms[0], why) {
		t.Errorf("the status is %+v", status)
	}
	log := new(splittest.Log)
	s.Must(s.With(migrate.Options{Observer: log}).SetRead(t.Context(), subject, 0))
	log.Await(t, why)
	want(t, "verified", s.Status(subject).Keys[0].Verified, true)

	// So it is by a standing migrator, for a switch that was moved before, whatever it was told of the clients.
	s.restart()
	_, err := s.Store().Edit(t.Context(), s.Anchor(key), func(a *bucket.Anchor) { a.OnNew, a.Plan = 100, a.Plan+1 })
	s.Must(err)
	_, log = tend(t, s.Operator, subject, start, migrate.Options{Force: true})
	log.Await(t, "verifying again")
	redistest.Eventually(t, "the lanes follow", func() bool { return s.Status(subject).Keys[0].LanesOnNew == 4 })
	want(t, "verified", s.Status(subject).Keys[0].Verified, true)
}

func TestAChangedEvictionPolicyStopsASplitButNotAMerge(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready(50)
	policy := func(name string) { s.do("config", "set", "maxmemory-policy", name) }
	policy("allkeys-lfu")
	task, log := tend(t, s.Operator, subject, start, migrate.Options{})
	log.Await(t, "ALARM: maxmemory-policy is allkeys-lfu")
	task.Stop()
	splittest.WantError(t, s.SetRead(t.Context(), subject, 100), "allkeys-lfu")
	s.Must(s.forced().SetRead(t.Context(), subject, 100))
	splittest.WantError(t, s.Finish(t.Context(), subject), "allkeys-lfu")
	policy("volatile-lru")
	s.Must(s.Finish(t.Context(), subject))
	policy("allkeys-lfu")
	s.Begin(key, whole)
	s.Complete(key)
	wantFilled(t, s.Direct, key, fields)
}

func TestAbortWithForceSurvivesTheLossOfTheNewSide(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready(50)
	s.lose(bucket.New)
	splittest.WantError(t, s.app.HSet(t.Context(), key, "e0", 0, "e1", 1, "e2", 2, "e3", 3, "e4", 4, "e5", 5).Err(), "is missing")
	const way = "split abort"
	splittest.WantError(t, errors.New(strings.Join(s.Status(subject).Alarms, "")), "has lost a part", way)
	splittest.WantError(t, s.forced().SetRead(t.Context(), subject, 100), "has lost a part", way)
	splittest.WantError(t, s.Abort(t.Context(), subject), "has lost a part", way, "--force")
	s.Must(s.forced().Abort(t.Context(), subject))
	wantFilled(t, s.Direct, key, fields)
	s.wantNoTrace()
}

func TestFinishWithForceSurvivesTheLossOfTheOldSide(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready(50)
	s.lose(bucket.Old)
	splittest.WantError(t, s.forced().Abort(t.Context(), subject), "has lost a part", "split finish")
	s.Must(s.forced().Finish(t.Context(), subject))
	want(t, "the phase", s.Anchor(key).Phase(), bucket.Done)
	wantFilled(t, s.app, key, fields)
}

func TestCommandsRefuseOutOfTurn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, err := s.Verify(t.Context(), subject, false)
	for _, err := range []error{err, s.SetRead(t.Context(), subject, 5), s.Finish(t.Context(), subject), s.Abort(t.Context(), pattern)} {
		if !errors.Is(err, migrate.ErrNothing) {
			t.Errorf("without a split the error is %v", err)
		}
	}
	s.Begin(key, shape)
	_, err = s.Verify(t.Context(), subject, false)
	splittest.WantError(t, err, "still being copied")
	splittest.WantError(t, s.forced().SetRead(t.Context(), subject, 5), "still being copied")
	splittest.WantError(t, s.forced().Finish(t.Context(), subject), "cleanup needs every read on the new side")
	s.Copy(key)
	splittest.WantError(t, s.SetRead(t.Context(), subject, 101), "from 0 to 100")
	s.Read(key, 100)
	_, err = s.Store().Edit(t.Context(), s.Anchor(key), func(a *bucket.Anchor) { a.Keep, a.Plan = "new", a.Plan+1 })
	s.Must(err)
	splittest.WantError(t, s.SetRead(t.Context(), subject, 0), "cannot be undone")
	splittest.WantError(t, s.forced().Abort(t.Context(), subject), "cannot be undone")
	s.Must(s.Finish(t.Context(), subject))
	wantFilled(t, s.app, key, fields)
}

func TestStatusShowsSwitchesLagAndTraffic(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s := newSite(t)
	want(t, "the split keys", len(s.Status(subject).Keys), 0)
	s.ready(50)
	splittest.Fill(t, s.app, key, "hash", 30)
	splittest.WantError(t, s.app.Rename(t.Context(), key, "profile:other").Err(), "RENAME")
	status := s.Status(pattern)
	want(t, "the key", status.Keys[0], migrate.KeyStatus{Key: key, Type: "hash", Phase: bucket.GrayRead, Elements: fields, Lanes: 4,
		Placement: config.Together, Buckets: 16, DualWrite: true, ReadPercent: 50, LanesOnNew: 2, JournalLag: 30, Verified: true, Unattended: true})
	want(t, "the migrator, which has ended", s.Status(subject).Migrator, nil)

	load := splittest.StartWorkload(key, 100, 1, 0, s.app)
	defer load.Stop()
	for _, subject := range []migrate.Subject{subject, pattern} {
		redistest.Eventually(t, "the traffic and the refusal are reported", func() bool {
			status := s.Status(subject)
			return status.Traffic.Old.Latency() > 0 && status.Traffic.New.Latency() > 0 && len(status.Refusals) == 1
		})
	}
}

func TestCursorsSurviveFlipsAndCleanup(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// Each walk returns every field, whichever change comes after its first page.
	walk := func(name string, change func()) (twice int) {
		t.Helper()
		seen := map[string]bool{}
		for cursor, first := uint64(0), true; first || cursor != 0; first = false {
			page, next, err := s.app.HScan(t.Context(), key, cursor, "", 100).Result()
			s.Must(err)
			for i := 0; i < len(page); i += 2 {
				if seen[page[i]] {
					twice++
				}
				seen[page[i]] = true
			}
			if cursor = next; first && cursor == 0 {
				t.Fatalf("the walk across %s has one page", name)
			} else if first {
				change()
			}
		}
		want(t, "the fields seen across "+name, len(seen), fields)
		return twice
	}
	finish := func() { s.Must(s.Finish(t.Context(), subject)) }
	larger := shape
	larger.Buckets = 64
	walk("a start", func() { s.ready(0) })
	walk("an abort", func() { s.Must(s.Abort(t.Context(), subject)) })
	s.ready(0)
	walk("a flip", func() { s.Read(key, 100) })
	want(t, "the fields seen twice", walk("a rollback", func() { s.Read(key, 0) }), 0)
	walk("a flip and cleanup", func() { s.Read(key, 100); finish() })
	walk("a resize", func() { s.Begin(key, larger); s.Complete(key) })
	walk("a merge", func() { s.Begin(key, whole); s.Complete(key) })
}

func TestVerifyComparesOnlyWhereTheSumsDiffer(t *testing.T) {
	t.Parallel()
	s := bareSite(t, redistest.Default)
	for keyType, spoil := range map[string][]any{"hash": {"hset", "e5", 6}, "set": {"srem", "e5"}, "zset": {"zadd", 5.000000000000001, "e5"}} {
		splittest.Fill(t, s.Direct, keyType, keyType, fields)
		if keyType == "zset" { // a listpack and a skiplist print these differently
			s.do("zadd", keyType, 1e17, "e1", 0.1, "e2", "-inf", "e3")
		}
		s.Begin(keyType, plan.Shape{Type: keyType, Buckets: 16, Lanes: 4})
		s.Copy(keyType)
		verify := func() (differences, lookups int64) {
			conn := &splittest.Mutant{Conn: s.Store().Conn, Old: "Reads elements for a copy or a comparison"}
			verdicts, err := s.With(migrate.Options{Conn: conn}).Verify(t.Context(), migrate.Subject{Name: keyType}, false)
			s.Must(err)
			want(t, "the elements checked", verdicts[0].Checked+verdicts[0].Extra, fields)
			return verdicts[0].Differences(), conn.Hits.Load()
		}
		if differences, lookups := verify(); differences != 0 || lookups != 0 {
			t.Errorf("a sound %s has %d differences after %d lookups", keyType, differences, lookups)
		}
		s.do(slices.Insert(spoil, 1, any(bucket.Lane{Anchor: s.Anchor(keyType)}.Bucket(0)))...)
		if differences, lookups := verify(); differences != 1 || lookups == 0 {
			t.Errorf("a spoilt %s has %d differences after %d lookups", keyType, differences, lookups)
		}
	}
}

func TestACopyThatMayNotAskForFieldTTLsIsRefused(t *testing.T) {
	t.Parallel()
	s := bareSite(t, redistest.Redis74)
	s.do("acl", "setuser", "default", "-httl")
	s.Begin(key, shape)
	splittest.WantError(t, splittest.UntilReady(t.Context(), s.Migrator, subject, start), "allow this user HTTL")
}
