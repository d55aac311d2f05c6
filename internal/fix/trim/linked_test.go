package trim_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/fix/trim"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// eachIndex runs a test on a sorted set "index" that is ordinary, split in its slot, and spread.
// Each call of reset gives it the members a, b and c again, with rising scores, and removes the keys "job:*".
func eachIndex(t *testing.T, test func(r *rig, reset func())) {
	onBoth(t, func(r *rig) {
		operator := splittest.NewOperator(r.T, r.servers)
		for _, placement := range []config.Placement{"", config.Together, config.Spread} {
			if placement == config.Spread && !r.d.Cluster {
				continue
			}
			operator.FlushAll()
			r.app = splittest.Hook(r.T, r.servers, splittest.Enforce("index", "zset", ""))
			if r.do("zadd", "index", 1, "a"); placement != "" {
				operator.Begin("index", plan.Shape{Type: "zset", Buckets: 4, Lanes: 2, Placement: placement})
				operator.Complete("index")
			}
			r.Log("placement:", placement)
			test(r, func() {
				r.do("zadd", "index", 1, "a", 2, "b", 3, "c")
				for _, key := range operator.Keys("job:*") {
					r.do("del", key)
				}
			})
		}
	})
}

var dangling = config.Retain{Dangling: []string{"job:%s"}}

// An application may write the member and its key in either order, or only the key if it takes the member to be there.
func TestDanglingNeverRemovesAMemberWhoseKeyIsWrittenMeanwhile(t *testing.T) {
	eachIndex(t, func(r *rig, reset func()) {
		const grace = 20 * time.Millisecond
		for trip, written := 0, true; written; trip++ {
			reset()
			r.do("set", "job:c", 1)
			opts, left := r.options(dangling), trip
			var removed, lastLook time.Time
			written, opts.Grace = false, grace
			opts.Archiver.Conn = watched{opts.Archiver.Conn, func(calls []*upstream.Call) {
				switch name := calls[0].Args[0]; {
				case name == upstream.Spell("hdel"): // it clears the debts, and so is done
					left = -1
				case name == upstream.Spell("exists"):
					lastLook = time.Now()
				case removed.IsZero() && slices.ContainsFunc(calls, func(c *upstream.Call) bool { return c.Write && slices.Contains(c.Args, "a") }):
					removed = time.Now()
				}
				if left--; left == -1 {
					written = r.do("set", "job:b", 1) != nil
				}
			}}
			r.trim(opts, "index")
			want := map[bool]string{true: "[<nil> 2 3]", false: "[<nil> <nil> 3]"}[written]
			if got := r.do("zmscore", "index", "a", "b", "c"); fmt.Sprint(got) != want || removed.IsZero() || lastLook.Sub(removed) < grace {
				r.Fatalf("with the key of b written before round trip %d, the scores are %v; the last look came %v after the removal", trip, got, lastLook.Sub(removed))
			}
			r.wantKeys("kt:archive:*")
		}
	})
}

func TestDanglingThatIsKilledStillPutsAMemberBack(t *testing.T) {
	eachIndex(t, func(r *rig, reset func()) {
		for trips := 0; ; trips++ {
			reset()
			r.do("set", "job:c", 1)
			if _, err := trim.Named(r.Context(), mortal(r.options(dangling), trips), "index"); err == nil {
				break
			}
			r.do("set", "job:b", 1)
			r.trim(r.options(dangling), "index")
			r.want("index", []string{"b", "c"})
			r.wantKeys("kt:archive:*")
		}
	})
}

func TestDanglingRefusesATemplateThatNamesNoKey(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	r.fill("index:1", "set", 400)
	r.fill("index:2", "hash", 5)
	r.do("set", "job:"+item(399), 1)
	wrong := r.options(config.Retain{Dangling: []string{"jobs:%s"}})
	_, err := trim.Matching(t.Context(), wrong, "index:*")
	if unproven, _ := errors.AsType[*trim.UnprovenError](err); unproven == nil || unproven.Elements != 405 {
		t.Fatalf("got %v, want a refusal after 405 members", err)
	}
	// One member vouches for the template in all keys of its type, so such a key may lose all of its own.
	r.fill("index:3", "set", 5)
	report, err := trim.Matching(t.Context(), r.options(dangling), "index:*")
	r.check(err)
	if report.KeysUnproven != 1 || report.KeysEmptied != 1 {
		t.Errorf("got %+v, want 1 key passed over and 1 emptied", report)
	}
	r.wantKeys("index:*", "index:1", "index:2")
	r.want("index:1", items(399, 400))
	wrong.Archiver.Force = true
	r.trim(wrong, "index:1", "index:2")
	r.wantKeys("index:*")
}

func TestMembersAreReadAsTheirSerializersWroteThem(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	live := []string{`"json"`, "100%", "second", "\xac\xed\x00\x05t\x00\x04java"}
	r.do("sadd", "index", live[0], live[1], live[2], live[3], `"gone"`, "\xac\xed\x00\x05t\x00\x04gone", "")
	r.do("mset", "\x01%json", 1, "\x01%java", 1, "\x01%100%", 1, "second:second", 1)
	report := r.trim(r.options(config.Retain{Dangling: []string{`\x01%%%s`, "%s:%s"}}), "index")
	if r.want("index", append([]string{""}, live...)); report.Unnamed != 1 {
		t.Errorf("%d members had no id, want the empty one", report.Unnamed)
	}
}

var withJobs = config.Retain{KeepLast: 1, With: []string{"job:%s", "job:%s:log"}}

func addJobs(r *rig) {
	for _, member := range []string{"a", "b", "c"} {
		r.do("hset", "job:"+member, "data", member)
		r.do("xadd", "job:"+member+":log", "1-1", "item", member)
	}
}

func TestWithLeavesNoOrphanWhereverItIsKilled(t *testing.T) {
	eachIndex(t, func(r *rig, reset func()) {
		for trips := 0; ; trips++ {
			reset()
			addJobs(r)
			report, err := trim.Named(r.Context(), mortal(r.options(withJobs), trips), "index")
			if err != nil {
				r.trim(r.options(withJobs), "index")
			}
			r.want("index", []string{"c"})
			r.wantKeys("job:*", "job:c", "job:c:log")
			if r.wantKeys("kt:archive:*"); err == nil {
				if report.NamedKeys != 4 || report.NamedMemoryBytes == 0 {
					r.Errorf("got %+v, want 4 named keys and their memory", report)
				}
				return
			}
		}
	})
}

func TestAPatternFindsTheDebtsOfAKeyThatIsGone(t *testing.T) {
	onBoth(t, func(r *rig) {
		retain := config.Retain{Keep: []string{"none"}, With: withJobs.With, ID: "json:id", Oldest: "head"}
		for trips, err := 0, splittest.ErrKilled; err != nil; trips++ {
			r.do("rpush", "done:1", `{"id":"a"}`, `{"id":"b"}`, `{"id":"c"}`)
			addJobs(r)
			if _, err = trim.Matching(r.Context(), mortal(r.options(retain), trips), "done:*"); err != nil {
				_, again := trim.Matching(r.Context(), r.options(retain), "done:*")
				r.check(again)
			}
			r.wantKeys("*")
		}
	})
}

func TestWithSparesTheKeysOfAMemberThatStays(t *testing.T) {
	eachIndex(t, func(r *rig, reset func()) {
		for trip, happened := 0, new(true); *happened; trip++ {
			reset()
			addJobs(r)
			var opts trim.Options
			var wasThere bool
			opts, happened = atTrip(r.options(withJobs), trip, func() { wasThere = r.do("zadd", "index", 9, "a") == int64(0) })
			if r.trim(opts, "index"); wasThere && (!slices.Contains(r.content("index"), "a") || r.content("job:a") == nil || r.content("job:a:log") == nil) {
				r.Fatalf("a member that changed before round trip %d has lost a key, or is gone: %q", trip, r.content("index"))
			}
			r.wantKeys("kt:archive:*")
		}
	})
}

func TestWithDeletesAKeyInPartsWhole(t *testing.T) {
	onBoth(t, func(r *rig) {
		operator := splittest.NewOperator(r.T, r.servers)
		r.do("zadd", "{x}index", 1, "{x}a", 2, "{x}b")
		splittest.Fill(r.T, r.app, "job:{x}a", "hash", 300)
		operator.Begin("job:{x}a", plan.Shape{Type: "hash", Buckets: 4, Lanes: 2})
		operator.Complete("job:{x}a")
		r.trim(r.options(withJobs), "{x}index")
		r.wantKeys("*job*")
	})
}

func TestAStoreKeepsTheNamedKeysToo(t *testing.T) {
	onBoth(t, func(r *rig) {
		for trips, err := 0, splittest.ErrKilled; err != nil; trips += 3 {
			splittest.NewOperator(r.T, r.servers).FlushAll()
			r.do("zadd", "index", 1, "a", 2, "b", 3, "c")
			addJobs(r)
			opts := r.storing(r.options(withJobs))
			if preview := r.preview(opts, "index"); preview.NamedKeys != 4 {
				r.Fatalf("the preview has %d named keys, want 4", preview.NamedKeys)
			}
			if _, err = trim.Named(r.Context(), mortal(opts, trips), "index"); err != nil {
				r.trim(opts, "index")
			}
			r.wantKeys("job:*", "job:c", "job:c:log")
			for _, key := range []string{"index", "job:a", "job:a:log", "job:b", "job:b:log"} {
				_, err := opts.Archiver.Restore(r.Context(), key)
				r.check(err)
			}
			r.want("index", []string{"a", "b", "c"})
			r.want("job:a", []string{"data"})
			r.want("job:b:log", []string{"b"})
		}
	})
}

func TestWithRefusesATemplateThatNamesNoKey(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	for _, keyType := range []string{"zset", "list", "stream"} {
		r.fill(keyType, keyType, 700)
		retain := config.Retain{KeepLast: 10, Oldest: "head", With: []string{keyType + ":%s"}}
		_, err := trim.Named(t.Context(), r.options(retain), keyType)
		splittest.WantError(t, err, "none of 700 elements", "--with")
		r.want(keyType, items(0, 700))
		// The keys of the old elements may have expired, so one that stays vouches too.
		r.do("mset", "zset:"+item(699), 1, "list:"+item(699), 1, "stream:"+id(699), 1)
		r.trim(r.options(retain), keyType)
		r.want(keyType, items(690, 700))
		r.do("flushall")
	}
}

// afterRemoval has f happen before the first round trip at which the member a has left the index.
func afterRemoval(r *rig, opts trim.Options, f func()) trim.Options {
	var done bool
	opts.Archiver.Conn = watched{opts.Archiver.Conn, func([]*upstream.Call) {
		if !done && r.app.ZScore(r.Context(), "index", "a").Err() != nil {
			done = true
			f()
		}
	}}
	return opts
}

func TestAMemberThatIsPutBackStillHasItsOtherKeys(t *testing.T) {
	onBoth(t, func(r *rig) {
		retain := config.Retain{Dangling: []string{"job:%s"}, With: []string{"job:%s:log"}}
		for trips, err := 0, splittest.ErrKilled; err != nil; trips++ {
			r.do("zadd", "index", 1, "a", 2, "b", 3, "c")
			addJobs(r)
			r.do("del", "job:a")
			r.do("del", "job:b")
			write := func() { r.do("hset", "job:a", "data", "a") }
			if _, err = trim.Named(r.Context(), mortal(afterRemoval(r, r.options(retain), write), trips), "index"); err != nil {
				write()
				r.trim(r.options(retain), "index")
			}
			r.want("index", []string{"a", "c"})
			r.wantKeys("job:*", "job:a", "job:a:log", "job:c", "job:c:log")
			r.do("del", "job:a:log")
			r.do("del", "job:c:log")
		}
	})
}

func TestAnInterruptedTrimPaysItsDebts(t *testing.T) {
	onBoth(t, func(r *rig) {
		for _, retain := range []config.Retain{dangling, withJobs} {
			splittest.NewOperator(r.T, r.servers).FlushAll()
			r.do("zadd", "index", 1, "a", 2, "b", 3, "c")
			addJobs(r)
			members, keys := []string{"c"}, []string{"job:c", "job:c:log"}
			if retain.Dangling != nil {
				r.do("del", "job:a")
				members, keys = []string{"a", "b", "c"}, []string{"job:a", "job:a:log", "job:b", "job:b:log", "job:c", "job:c:log"}
			}
			ctx, interrupt := context.WithCancel(r.Context())
			_, err := trim.Named(ctx, afterRemoval(r, r.options(retain), func() {
				interrupt()
				if retain.Dangling != nil {
					r.do("set", "job:a", 1)
				}
			}), "index")
			r.Log(err)
			interrupt()
			r.want("index", members)
			r.wantKeys("job:*", keys...)
			r.wantKeys("kt:archive:*")
		}
	})
}

func TestOneCallFreesOnlySoMuchOfTheNamedKeys(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	r.do("zadd", "index", 1, "a", 2, "b", 3, "c")
	for _, key := range []string{"job:a", "job:b"} {
		r.do("set", key, strings.Repeat("x", 600_000))
	}
	var between []string
	report := r.trim(afterRemoval(r, r.options(withJobs), func() { between = r.app.Keys(t.Context(), "job:*").Val() }), "index")
	if !slices.Equal(between, []string{"job:b"}) {
		t.Errorf("the call that removed the members left %q, want job:b", between)
	}
	r.wantKeys("job:*")
	if report.NamedKeys != 2 {
		t.Errorf("%d named keys were deleted, want 2", report.NamedKeys)
	}
}

func TestAKeyThatIsThereAtOnlyOneLookKeepsItsMember(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	r.do("zadd", "index", 1, "a", 3, "c")
	r.do("set", "job:c", 1)
	opts, looks := r.options(dangling), 0
	opts.Archiver.Conn = watched{opts.Archiver.Conn, func(calls []*upstream.Call) {
		r.do("del", "job:a")
		if calls[0].Args[0] != upstream.Spell("exists") || r.app.ZScore(t.Context(), "index", "a").Err() == nil {
			return
		}
		if looks++; looks == 3 {
			r.do("set", "job:a", 1)
		}
	}}
	r.trim(opts, "index")
	r.want("index", []string{"a", "c"})
}
