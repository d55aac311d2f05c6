package trim_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/trim"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func onEveryVersion(t *testing.T, test func(r *rig)) {
	t.Parallel()
	for _, version := range redistest.All {
		t.Run(version.String(), func(t *testing.T) { t.Parallel(); test(newRig(t, splittest.Standalone(version.Start(t)))) })
	}
}

// read has a consumer take the next n entries, and acknowledges none.
func (r *rig) read(key, group, consumer string, n int) {
	r.do("xreadgroup", "group", group, consumer, "count", n, "streams", key, ">")
}

// wantHeld trims a key, and checks that the preview and the run stop at the same entry for the same group.
func (r *rig) wantHeld(opts trim.Options, group string, at int) trim.Report {
	r.Helper()
	preview, done := r.preview(opts, "s"), r.trim(opts, "s")
	r.want("s", items(at, 1000))
	p, d := preview.Keys[0], done.Keys[0]
	if d.HeldBy != group || group != "" && d.HeldAt != id(at) || p.HeldBy != d.HeldBy || p.Elements != d.Elements || p.Pending != d.Pending || p.Consumers != d.Consumers {
		r.Fatalf("the preview has %+v and the trim %+v, want both held by %q at %s", p, d, group, id(at))
	}
	return done
}

func TestAStreamKeepsWhatAGroupNeeds(t *testing.T) {
	onEveryVersion(t, func(r *rig) {
		for _, store := range []bool{false, true} {
			options := func(retain config.Retain) trim.Options {
				if store {
					return r.storing(r.options(retain))
				}
				return r.options(retain)
			}
			r.do("del", "s")
			r.fill("s", "stream", 1000)
			r.do("xgroup", "create", "s", "idle", "$")
			r.do("xgroup", "create", "s", "reader", id(749))
			r.do("xgroup", "create", "s", "worker", id(249))
			r.read("s", "worker", "dead", 300)
			r.read("s", "worker", "alive", 400)
			r.wantHeld(options(config.Retain{KeepLast: 100}), "worker", 250)

			// The dead consumer's entries were delivered two hours ago, and the other has just been given its own.
			for i := 250; i < 550; i++ {
				r.do("xclaim", "s", "worker", "dead", 0, id(i), "idle", 2*time.Hour.Milliseconds(), "justid")
			}
			redistest.Eventually(r.T, "the consumer is idle", func() bool { return consumerIdle(r, "dead") > 300*time.Millisecond })
			idle := options(config.Retain{OlderThan: olderThan(900), IdleConsumers: config.Duration(300 * time.Millisecond)})
			idle.Archiver.Conn = watched{idle.Archiver.Conn, func([]*upstream.Call) { r.do("xclaim", "s", "worker", "alive", 0, id(550), "justid") }}
			if done := r.wantHeld(idle, "worker", 550); done.Consumers != 1 || done.Pending != 300 {
				r.Errorf("got %+v, want one consumer with 300 pending entries", done)
			}

			for i := 550; i < 950; i++ {
				r.do("xack", "s", "worker", id(i))
			}
			r.wantHeld(options(config.Retain{KeepLast: 100}), "reader", 750)
			r.wantHeld(options(config.Retain{KeepLast: 100, PastGroups: true}), "", 900)
			// The reader has lost entries now, and holds on to those that are left.
			r.wantHeld(options(config.Retain{KeepLast: 1}), "reader", 900)
		}
	})
}

func consumerIdle(r *rig, name string) time.Duration {
	for _, consumer := range r.do("xinfo", "consumers", "s", "worker").([]any) {
		facts, isMap := consumer.(map[any]any)
		if list, _ := consumer.([]any); !isMap {
			facts = map[any]any{list[0]: list[1], list[4]: list[5]}
		}
		if facts["name"] == name {
			return time.Duration(facts["idle"].(int64)) * time.Millisecond
		}
	}
	return 0
}

func TestAGroupThatAppearsMeanwhileLosesNothing(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	for _, retain := range choices["stream"][2:] {
		for trip, happened := 0, new(true); *happened; trip++ {
			r.do("del", "s")
			r.fill("s", "stream", 1000)
			var opts trim.Options
			var had []string
			opts, happened = atTrip(r.options(retain), trip, func() {
				r.do("xgroup", "create", "s", "late", "0")
				had = r.content("s")
			})
			if r.trim(opts, "s"); *happened {
				r.want("s", had)
			}
		}
	}
}

func TestIDsThatAreNoTimesAreNotOld(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	r.do("xadd", "s", "1-1", "item", "first")
	r.do("xadd", "s", "18446744073709551615-18446744073709551615", "item", "last")
	if report := r.trim(r.options(config.Retain{OlderThan: olderThan(0)}), "s"); report.Elements != 0 || report.Undated != 1 {
		t.Errorf("got %+v, want the first entry kept as undated", report)
	}
	r.do("xgroup", "create", "s", "g", "$")
	r.trim(r.options(config.Retain{KeepLast: 1}), "s")
	r.want("s", []string{"last"})
}

// describe returns all that clients can learn of a stream, but for the times.
func (r *rig) describe(key string) (lines []string) {
	r.Helper()
	ctx := r.Context()
	lines = append(r.content(key), fmt.Sprint(r.app.TTL(ctx, key).Val() > 0), fmt.Sprint(r.do("xinfo", "groups", key)))
	for _, group := range []string{"worker", "\xffodd group"} {
		for _, p := range r.app.XPendingExt(ctx, &redis.XPendingExtArgs{Stream: key, Group: group, Start: "-", End: "+", Count: 1000}).Val() {
			lines = append(lines, fmt.Sprint(p.ID, p.Consumer, p.RetryCount, p.Idle > time.Hour))
		}
	}
	return append(lines, fmt.Sprint(r.app.XAdd(ctx, &redis.XAddArgs{Stream: key, ID: id(400), Values: []string{"item", "refused"}}).Err()))
}

func (r *rig) fillWithGroups(key string) {
	r.do("del", key)
	r.fill(key, "stream", 401)
	r.do("xdel", key, id(400))
	r.do("expire", key, 100_000)
	r.do("xgroup", "create", key, "worker", id(9))
	r.do("xgroup", "create", key, "\xffodd group", "$")
	r.do("xgroup", "createconsumer", key, "\xffodd group", "12:3")
	r.read(key, "worker", "a", 300)
	r.do("xclaim", key, "worker", "b", 0, id(20), "idle", 2*time.Hour.Milliseconds())
}

func TestABackupOfAStreamHasItsGroups(t *testing.T) {
	onEveryVersion(t, func(r *rig) {
		r.fillWithGroups("s")
		want, a := r.describe("s"), r.storing(r.options(config.Retain{})).Archiver
		_, err := a.Run(r.Context(), "s", archive.Selection{KeepLast: 1})
		r.check(err)
		result, err := a.Backup(r.Context(), "s")
		r.check(err)
		r.wantKeys("*")
		restored, err := a.Restore(r.Context(), "s")
		if diff := cmp.Diff(want, r.describe("s")); diff != "" || err != nil || result.Elements != 390 || restored.Elements != 400 {
			r.Errorf("backed up %d and restored %d entries, %v (-want +got):\n%.2000s", result.Elements, restored.Elements, err, diff)
		}
	})
}

func TestAStreamSurvivesAKillAtAnyStepOfItsBackupOrRestore(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	r := standalone(t)
	for trips, killed := 0, true; killed; trips++ {
		r.fillWithGroups("s")
		want, opts := r.describe("s"), r.storing(r.options(config.Retain{}))
		killed = false
		for _, act := range []func(*archive.Archiver, context.Context, string) (archive.Result, error){(*archive.Archiver).Backup, (*archive.Archiver).Restore} {
			dying := mortal(opts, trips).Archiver
			if _, err := act(&dying, t.Context(), "s"); err != nil {
				killed = true
				if _, err := act(&opts.Archiver, t.Context(), "s"); err != nil && !errors.Is(err, archive.ErrNothing) {
					t.Fatalf("after a kill at round trip %d: %v", trips, err)
				}
			}
		}
		if diff := cmp.Diff(want, r.describe("s")); diff != "" {
			t.Fatalf("after kills at round trip %d (-want +got):\n%.2000s", trips, diff)
		}
	}
}

func TestEntriesOfAStreamThatHasGoneOnAreCopiedToAnother(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.fill("s", "stream", 1000)
		opts := r.storing(r.options(config.Retain{KeepLast: 300}))
		r.trim(opts, "s")
		if _, err := opts.Archiver.Restore(r.Context(), "s"); !errors.Is(err, archive.ErrLater) {
			r.Fatalf("the restore gives %v", err)
		}
		r.wantKeys("kt:*")
		for range 2 {
			_, err := opts.Archiver.CopyStream(r.Context(), "s", "copy")
			r.check(err)
			r.want("copy", items(0, 700))
		}
		r.do("xadd", "other", "1-1", "item", "its own")
		_, err := opts.Archiver.CopyStream(r.Context(), "s", "other")
		splittest.WantError(r.T, err, "other contents")
		r.want("other", []string{"its own"})
		r.want("s", items(700, 1000))
	})
}
