package migrate_test

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// withTwoOwners leaves a key as a hand-over without a check of the servers could: the
// old side has forgotten that it gave its lanes away, and has a write that the new one lacks.
func withTwoOwners(t *testing.T) *site {
	s := newSite(t).ready(100)
	a := s.Anchor(key)
	lane := bucket.Lane{Anchor: a, Number: a.LaneOf(a.Place("e1"))}
	s.do("hset", lane.Control(), "own", 1)
	s.do("hset", lane.Bucket(0), "e1", "only here")
	s.do("zadd", lane.Journal(), 1, "e1")
	return s
}

func TestNoCommandSucceedsOverWritesThatOnlyOneSideHas(t *testing.T) {
	t.Parallel()
	const alarm = "with two owners"
	s, ctx := withTwoOwners(t), t.Context()
	splittest.WantError(t, s.SetRead(ctx, subject, 100), alarm)
	splittest.WantError(t, s.SetRead(ctx, subject, 0), alarm)
	splittest.WantError(t, s.Abort(ctx, subject), alarm)
	splittest.WantError(t, s.Finish(ctx, subject), "nothing was dropped")
	want(t, "the write", s.do("hget", s.bucketOf(bucket.Old, "e1"), "e1"), any("only here"))
	splittest.WantError(t, s.forced().Abort(ctx, subject), "as --force asked", alarm)
	s.wantNoTrace()

	// So it is if the cleanup has begun before anyone saw them.
	s = withTwoOwners(t)
	_, err := s.Store().Edit(ctx, s.Anchor(key), func(a *bucket.Anchor) { a.Keep, a.Plan = "new", a.Plan+1 })
	s.Must(err)
	splittest.WantError(t, s.Finish(ctx, subject), "nothing of profile:tags was dropped", "verify")
	want(t, "the differences", s.verify(true).Differences(), 1)
	if s.Anchor(key).Moving() {
		s.Must(s.Finish(ctx, subject))
	}
	wantFilled(t, s.app, key, fields)
}
