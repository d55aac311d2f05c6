package trim_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/fix/trim"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/window"
)

// choices each keep the elements from 700 on, of 1000.
var choices = map[string][]config.Retain{
	"hash":   {{OlderThan: olderThan(700), Time: "value"}, {Keep: []string{"1700000[7-9]*"}}},
	"set":    {{OlderThan: olderThan(700), Time: `name:^\d+`}},
	"zset":   {{KeepLast: 300}, {OlderThan: olderThan(700)}, {OlderThan: olderThan(900), KeepLast: 300}, {OlderThan: olderThan(700), Time: `name:^\d+`}},
	"list":   {{KeepLast: 300, Oldest: "head"}, {OlderThan: olderThan(700), Time: `value:^\d+`}, {OlderThan: olderThan(900), Time: `value:^\d+`, KeepLast: 300}},
	"stream": {{KeepLast: 300}, {OlderThan: olderThan(700)}, {OlderThan: olderThan(900), KeepLast: 300}, {OlderThan: olderThan(700), Time: `value:"item":"(\d+)`}},
}

func TestEveryTypeInEveryForm(t *testing.T) {
	onBoth(t, func(r *rig) {
		operator := splittest.NewOperator(r.T, r.servers)
		split := func(placement config.Placement, onNew int) func(key, keyType string) {
			return func(key, keyType string) {
				operator.Begin(key, plan.Shape{Type: keyType, Buckets: 8, Lanes: 2, Placement: placement})
				if operator.Copy(key); onNew > 0 {
					operator.Read(key, onNew)
				}
			}
		}
		cut := func(key, _ string) {
			lists := segment.Store{Conn: r.d.Conn()}
			a, err := lists.Start(r.Context(), key, 70)
			for err == nil && a.Left() > 500 {
				a, _, _, err = lists.Move(r.Context(), a, 70)
			}
			r.check(err)
		}
		for keyType, retains := range choices {
			r.app = splittest.Hook(r.T, r.servers, config.Config{})
			forms := map[string]func(key, keyType string){"plain": func(string, string) {}}
			switch keyType {
			case "list":
				forms["segments"] = cut
			case "hash", "set", "zset":
				forms["together"], forms["half spread"] = split(config.Together, 100), split(config.Spread, 50)
			}
			if keyType != "stream" {
				r.app = splittest.Hook(r.T, r.servers, splittest.Enforce("*", keyType, ""))
			}
			for name, put := range forms {
				for i, retain := range retains {
					key := fmt.Sprint(keyType, " ", name, " ", i)
					r.fill(key, keyType, 1000)
					put(key, keyType)
					preview := r.preview(r.options(retain), key)
					r.want(key, items(0, 1000))
					wantCut(r, key, preview.Keys[0], 0, 699, 700, 999)
					if done := r.trim(r.options(retain), key); preview.Elements != 700 || done.Elements != 700 || done.Keys[0].Before != 1000 {
						r.Errorf("%s: the preview has %+v and the trim %+v, want 700 of 1000 elements", key, preview, done)
					}
					r.want(key, items(700, 1000))
				}
			}
		}
		r.wantKeys("kt:archive:*")
	})
}

func wantCut(r *rig, key string, result archive.Result, edges ...int) {
	r.Helper()
	var want []string
	for _, i := range edges {
		if result.Type == "stream" {
			want = append(want, id(i))
		} else {
			want = append(want, keyname.Escape(item(i)))
		}
	}
	going, staying := result.Cut.Going, result.Cut.Staying
	if got := []string{going.First.Element, going.Last.Element, staying.First.Element, staying.Last.Element}; !slices.Equal(got, want) {
		r.Errorf("%s: the cut is %q, want %q", key, got, want)
	}
}

func TestABigKeyIsReadAheadAndCountedOnce(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	for _, keyType := range []string{"hash", "set"} {
		r.fill(keyType, keyType, 30_000)
		opts := r.options(config.Retain{Keep: []string{"1700029[7-9]*"}})
		opts.Archiver.Batch = 0
		_, err := trim.Named(t.Context(), mortal(opts, 40), keyType)
		left := len(r.content(keyType))
		if report := r.trim(opts, keyType); err == nil || left == 30_000 || report.Elements != int64(left-300) || report.Skipped != 0 {
			t.Errorf("%s: a killed run left %d elements (%v), and the next has %+v", keyType, left, err, report)
		}
		r.want(keyType, items(29_700, 30_000))
	}
}

// A trim without a store lets the server remove ranges of scores. One with a store judges each member.
func TestRangesRemoveWhatJudgingEachMemberWould(t *testing.T) {
	t.Parallel()
	r, rng := standalone(t), rand.New(rand.NewPCG(1, 2))
	odd := []float64{0, -1, 42, math.Inf(1), math.Inf(-1), 20200101, 20201399, 20200101080000, 20209999999999, 999_999_999, 4_102_444_800, 5e11}
	for round := range 40 {
		units := []float64{1, 1e3, 1e6, 1e9}[round%4:][:1+rng.IntN(4-round%4)]
		for i := range 200 {
			score := float64(epoch+rng.IntN(50)*20) * units[rng.IntN(len(units))]
			if round%3 == 0 && rng.IntN(10) == 0 {
				score = odd[rng.IntN(len(odd))]
			}
			r.do("zadd", "ranges", score, i)
			r.do("zadd", "judged", score, i)
		}
		retain := config.Retain{KeepLast: config.Count(rng.IntN(2) * rng.IntN(250))}
		if retain.KeepLast == 0 || rng.IntN(2) == 0 {
			retain.OlderThan = olderThan(rng.IntN(1000))
		}
		preview := r.preview(r.options(retain), "ranges")
		ranges, judged := r.trim(r.options(retain), "ranges"), r.trim(r.storing(r.options(retain)), "judged")
		if r.want("ranges", r.content("judged")); preview.Elements != judged.Elements || ranges.Elements != judged.Elements || ranges.Undated != judged.Undated {
			t.Fatalf("round %d, %+v: the preview has %+v and the ranges %+v, want %+v", round, retain, preview, ranges, judged)
		}
		r.do("del", "ranges", "judged")
	}
}

func TestAnElementThatChangesMeanwhileStays(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	for keyType, change := range map[string][]any{"hash": {"hset", "k", item(3), epoch + 999}, "zset": {"zadd", "k", epoch + 2000, item(3)}} {
		for _, retain := range choices[keyType][:2] {
			for trip, happened := 0, new(true); *happened && retain.Keep == nil; trip++ {
				r.do("del", "k")
				r.fill("k", keyType, 1000)
				var opts trim.Options
				opts, happened = atTrip(r.options(retain), trip, func() { r.do(change...) })
				if r.trim(opts, "k"); *happened && !slices.Contains(r.content("k"), item(3)) {
					t.Fatalf("%s, %+v: the element that was written before round trip %d is gone", keyType, retain, trip)
				}
			}
		}
	}
}

func TestItFinishesWhileConsumersPop(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	for _, retain := range choices["list"] {
		for _, store := range []bool{false, true} {
			for _, popsEachTrip := range []int{1, 9, 60} {
				r.do("del", "k")
				r.fill("k", "list", 1000)
				opts, popped := r.options(retain), 0
				if store {
					opts = r.storing(opts)
				}
				opts.Archiver.Conn = watched{opts.Archiver.Conn, func([]*upstream.Call) {
					if n := min(popsEachTrip, int(r.app.LLen(t.Context(), "k").Val())-300); n > 0 {
						popped += len(r.app.LPopCount(t.Context(), "k", n).Val())
					}
				}}
				report := r.trim(opts, "k")
				if r.want("k", items(700, 1000)); int(report.Elements)+popped != 700 || popsEachTrip == 1 && popped > 200 {
					t.Errorf("%+v, store %v: %d were trimmed and %d popped, %d at a time", retain, store, report.Elements, popped, popsEachTrip)
				}
			}
		}
	}
}

func TestEqualItemsAreNotTakenFromThoseToKeep(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	for trip, happened := 0, new(true); *happened; trip++ {
		r.do("del", "k")
		r.do(append([]any{"rpush", "k"}, slices.Repeat([]any{"same"}, 100)...)...)
		var opts trim.Options
		var length int64
		opts, happened = atTrip(r.storing(r.options(config.Retain{KeepLast: 50, Oldest: "head"})), trip, func() {
			r.do("lpop", "k", 40)
			length = r.app.LLen(t.Context(), "k").Val()
		})
		if r.trim(opts, "k"); *happened && int64(len(r.content("k"))) != min(length, 50) {
			t.Fatalf("after pops before round trip %d had left %d items, %d remain", trip, length, len(r.content("k")))
		}
	}
}

func TestAListThatGrowsAtItsOldEndIsRefused(t *testing.T) {
	t.Parallel()
	r, pushed := standalone(t), 0
	r.fill("k", "list", 400)
	opts := r.options(config.Retain{Keep: []string{"none"}, Oldest: "head"})
	opts.Archiver.Conn = watched{opts.Archiver.Conn, func([]*upstream.Call) { pushed++; r.do("lpush", "k", pushed) }}
	_, err := trim.Named(t.Context(), opts, "k")
	splittest.WantError(t, err, "is that its old end?")
}

func TestWindowsAreTrimmedAsOneKey(t *testing.T) {
	onBoth(t, func(r *rig) {
		for _, matched := range []bool{false, true} {
			name := fmt.Sprint("feed:", matched)
			feed, err := window.NewFeed(r.app, name, window.Options{Period: window.Day, Zone: time.UTC, Keep: 30})
			r.check(err)
			r.do("lpush", name, "original")
			for i := range 40 {
				r.check(feed.Add(r.Context(), time.Now().AddDate(0, 0, i/10-3), item(i)))
			}
			opts := r.options(config.Retain{KeepLast: 15, Oldest: "tail"})
			if matched {
				_, err = trim.Matching(r.Context(), opts, "feed:t*")
			} else {
				_, err = trim.Named(r.Context(), opts, name)
			}
			r.check(err)
			got, err := feed.Latest(r.Context(), 100)
			if slices.Reverse(got); err != nil || !slices.Equal(got, items(25, 40)) {
				r.Errorf("%s has %q, %v; want its last 15", name, got, err)
			}
		}
		// This pattern matches the index of the windows, and not their name.
		report, err := trim.Matching(r.Context(), r.options(config.Retain{Keep: []string{"none"}}), "*:windows")
		if err != nil || report.Elements != 0 {
			r.Errorf("the index lost %d elements, %v", report.Elements, err)
		}
	})
}

func TestAPatternPassesOverWhatItDoesNotFit(t *testing.T) {
	onBoth(t, func(r *rig) {
		for keyType := range choices {
			r.fill("k:"+keyType, keyType, 10)
		}
		r.fill("k:short", "zset", 3)
		r.fill("k:spared", "zset", 10)
		r.fill("other", "zset", 10)
		r.do("set", "k:string", 1)
		opts := r.options(config.Retain{KeepLast: 4, Oldest: "head"})
		opts.Takes = func(key, _ string) bool { return key != "k:spared" }
		report, err := trim.Matching(r.Context(), opts, "k:*")
		if err != nil || report.KeysTotal != 3 || report.Elements != 18 || report.KeysUnfit != 3 {
			r.Errorf("got %+v, %v; want 18 elements of 3 keys, and 3 unfit", report, err)
		}
		r.want("k:spared", items(0, 10))
		r.want("other", items(0, 10))
	})
}

func TestAHashThatIsReadThroughIsNotTrimmed(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	r.fill("k", "hash", 10)
	opts := r.options(config.Retain{OlderThan: olderThan(3), Time: "value"})
	opts.StoreURL = "sqlite://" + t.TempDir() + "/a.db"
	store, err := archive.Open(t.Context(), opts.StoreURL)
	r.check(err)
	defer store.Close()
	opts.Archiver.Store, opts.Archiver.Rules = store, []config.Rule{{Match: "k", Type: "hash", Archive: &config.Archive{Store: opts.StoreURL}}}
	r.trim(opts, "k")
	r.app = splittest.Hook(t, r.servers, config.Config{Rules: opts.Archiver.Rules})
	if got := r.do("hget", "k", item(0)); got != fmt.Sprint(epoch) {
		t.Errorf("a field that went to the rule's store reads as %v", got)
	}
	for _, execute := range []bool{false, true} { // without the rule, the key's state tells
		opts := r.options(config.Retain{Keep: []string{"none"}})
		opts.Execute = execute
		_, err := trim.Named(t.Context(), opts, "k")
		splittest.WantError(t, err, "use keytamer archive run")
	}
	r.want("k", items(3, 10))
}

func TestAFrameworksBacklogIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	for i := range 50 {
		r.do("zadd", "schedule", time.Now().Unix()+int64(60+i), fmt.Sprintf(`{"class":"MailJob","queue":"default","args":[],"jid":"%024x","retry":true}`, i))
	}
	opts := r.options(config.Retain{KeepLast: 10})
	_, err := trim.Named(t.Context(), opts, "schedule")
	splittest.WantError(t, err, "Sidekiq", "a backlog", "--force")
	if opts.Archiver.Force = true; r.trim(opts, "schedule").Elements != 40 {
		t.Error("with force it was not trimmed")
	}
}

func TestAFrameworksIndexLosesNoLiveEntry(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	const tag, entry = "app:tag:news:entries", "5ba93c9db0cff93f52b521d7420e43f6eda2784f:"
	r.do("zadd", tag, -1, entry+"forever", epoch, entry+"expired", epoch+5000, entry+"live")
	r.do("mset", "app:"+entry+"forever", 1, "app:"+entry+"live", 1)
	r.do("sadd", "zc:ti:MAGE", "a", "b")
	for key, retain := range map[string]config.Retain{tag: {KeepLast: 1}, "zc:ti:MAGE": {Keep: []string{"a"}}} {
		_, err := trim.Named(t.Context(), r.options(retain), key)
		splittest.WantError(t, err, "in use", "--force", "safe for it: keytamer trim")
	}
	r.trim(r.options(config.Retain{Dangling: []string{"app:%s"}}), tag)
	r.want(tag, []string{entry + "forever", entry + "live"})
}

func TestIdleConsumersGoWhenMemoryIsFull(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	r := newRig(t, splittest.Standalone(redistest.Redis62.Start(t)))
	r.fill("s", "stream", 3)
	r.do("xgroup", "create", "s", "g", 0)
	r.do("xgroup", "createconsumer", "s", "g", "idle")
	r.do("config", "set", "maxmemory", 1)
	redistest.Eventually(t, "the consumer is removed", func() bool {
		return r.trim(r.options(config.Retain{IdleConsumers: config.Duration(time.Millisecond)}), "s").Consumers == 1
	})
}

func TestItWorksWhenMemoryIsFull(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	for keyType, retains := range choices {
		for i := range retains {
			r.fill(fmt.Sprint(keyType, i), keyType, 1000)
		}
	}
	r.fill("index", "set", 300)
	r.do("set", item(0), 1)
	r.do("config", "set", "maxmemory", 1)
	for keyType, retains := range choices {
		for i, retain := range retains {
			r.trim(r.options(retain), fmt.Sprint(keyType, i))
			r.want(fmt.Sprint(keyType, i), items(700, 1000))
		}
	}
	r.trim(r.options(config.Retain{Dangling: []string{"%s"}}), "index")
	r.want("index", items(0, 1))
}

func TestThePreviewsMemoryIsNearWhatIsFreed(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	memory := func(key string) int64 { return redistest.Must(t, r.app.MemoryUsage(t.Context(), key, 0)).Val() }
	for keyType, retains := range choices {
		r.fill(keyType, keyType, 1000)
		before, said := memory(keyType), r.preview(r.options(retains[0]), keyType).MemoryBytes
		r.trim(r.options(retains[0]), keyType)
		if freed := before - memory(keyType); said < freed*2/3 || said > freed*3/2 {
			t.Errorf("%s: the preview said %d bytes, and %d were freed", keyType, said, freed)
		}
	}
}

func TestHugeElementsGoAFewAtATime(t *testing.T) {
	t.Parallel()
	r, huge := standalone(t), strings.Repeat("x", 200<<10)
	for i := range 60 {
		r.do("hset", "hash", i, huge)
		r.do("rpush", "list", fmt.Sprint(i, huge))
	}
	opts := r.options(config.Retain{Keep: []string{"59*"}, Oldest: "head"})
	opts.Archiver.Conn = watched{opts.Archiver.Conn, func(calls []*upstream.Call) {
		for _, call := range calls {
			if bytes := len(strings.Join(call.Args, "")); bytes > 2*upstream.PageBytes {
				t.Errorf("a call has %d bytes", bytes)
			}
		}
	}}
	if report := r.trim(opts, "hash", "list"); report.Elements != 2*59 {
		t.Errorf("%d elements went, want %d", report.Elements, 2*59)
	}
}

func TestACompactKeyFreesNoMoreThanItTakes(t *testing.T) {
	t.Parallel()
	r := standalone(t)
	for i := range 300 {
		r.do("sadd", "numbers", i)
	}
	takes := r.do("memory", "usage", "numbers").(int64)
	if freed := r.trim(r.options(config.Retain{Keep: []string{"7"}}), "numbers").MemoryBytes; freed > takes || freed < takes/2 {
		t.Errorf("it says that %d bytes were freed, of %d", freed, takes)
	}
}
