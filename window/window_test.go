package window_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/form/stamp"
	form "github.com/keytamer-dev/keytamer/internal/form/window"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/window"
)

var (
	daily = window.Options{Period: window.Day, Zone: time.UTC, Keep: window.Forever}
	base  = time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%.1500s", what, diff)
	}
}

// The names are a stored format.
func TestNames(t *testing.T) {
	at, shanghai := time.Date(2027, 1, 3, 16, 30, 0, 0, time.UTC), must(time.LoadLocation("Asia/Shanghai"))
	for _, c := range []struct {
		name   string
		period window.Period
		zone   *time.Location
		want   string
	}{
		{"feed:1", window.Day, time.UTC, "{feed:1}:2027-01-03"},
		{"feed:1", window.Day, shanghai, "{feed:1}:2027-01-04"},
		{"feed:{1}", window.Week, time.UTC, "feed:{1}:2026-W53"},
		{"feed:{1}", window.Week, shanghai, "feed:{1}:2027-W01"},
		{"a{b", window.Month, time.UTC, "{a{b}:2027-01"},
		{"a{}b}", window.Month, time.UTC, "{" + keyname.Tag(keyname.Slot("a{}b}")) + "}a{}b}:2027-01"},
	} {
		got := must(window.NewFeed(nil, c.name, window.Options{Period: c.period, Zone: c.zone, Keep: 1})).Key(at)
		same(t, "Key", got, c.want)
		same(t, "the slot of "+got, keyname.Slot(got), keyname.Slot(c.name))
	}
	for _, opts := range []window.Options{{}, {Period: window.Day, Keep: 1}, {Period: window.Day, Zone: time.Local, Keep: 1}, {Period: window.Day, Zone: time.UTC}, {IDs: 5, Keep: 3}} {
		if _, err := window.NewFeed(nil, "f", opts); err == nil {
			t.Errorf("NewFeed accepts %+v", opts)
		}
	}
}

func TestRetention(t *testing.T) {
	t.Parallel()
	rdb, ctx, now := redistest.Redis62.Start(t).Client(), t.Context(), time.Now().UTC()
	opts := window.Options{Period: window.Day, Zone: time.UTC, Keep: 5}
	feed := must(window.NewFeed(rdb, "f", opts))
	for _, days := range []int{0, -2} {
		same(t, "Add", feed.Add(ctx, now.AddDate(0, 0, days), fmt.Sprint(days)), nil)
	}
	if err := feed.Add(ctx, now.AddDate(0, 0, -5), "late"); !errors.Is(err, window.ErrExpired) {
		t.Errorf("Add to an expired window: %v", err)
	}
	same(t, "Latest", must(feed.Latest(ctx, 100)), []string{"0", "-2"})
	same(t, "the index", rdb.ZRange(ctx, "{f}:windows", 0, 0).Val(), []string{"1 feed day UTC"})
	for _, key := range []string{feed.Key(now), "{f}:windows"} {
		want := now.Truncate(24*time.Hour).AddDate(0, 0, 5)
		if ttl := rdb.TTL(ctx, key).Val(); ttl > want.Sub(now)+time.Second || ttl < time.Until(want)-time.Second {
			t.Errorf("%s has a TTL of %s, want it to end at %s", key, ttl, want)
		}
	}
	opts.Period = window.Month
	if err := must(window.NewFeed(rdb, "f", opts)).Add(ctx, now, "x"); err == nil || !strings.Contains(err.Error(), "feed day UTC") {
		t.Errorf("Add with another period: %v", err)
	}
}

// TestDealAndGather kills the mover after every few calls. Each time the application writes, and must see the same.
func TestDealAndGather(t *testing.T) {
	t.Parallel()
	rdb, ctx := redistest.StartCluster(t, 3, 0).Client(), t.Context()
	for name, kind := range map[string]form.Kind{"lpush": form.Feed, "rpush": form.Feed, "zadd": form.Timeline} {
		opts := daily
		opts.Appended = name == "rpush"
		feed, timeline := must(window.NewFeed(rdb, name, opts)), must(window.NewTimeline(rdb, name, opts))
		var want []string
		next := func() (time.Time, string) {
			at := base.Add(time.Duration(len(want)) * 40 * time.Minute)
			want = slices.Insert(want, 0, fmt.Sprintf(`{"at":%d}`, at.UnixMilli()))
			return at, want[0]
		}
		for range 600 {
			if at, item := next(); kind == form.Feed {
				redistest.Must(t, rdb.Do(ctx, name, name, item))
			} else {
				redistest.Must(t, rdb.ZAdd(ctx, name, redis.Z{Score: float64(at.Unix()), Member: item}))
			}
		}
		latest := func() (items []string) {
			if kind == form.Feed {
				return must(feed.Latest(ctx, 1000))
			}
			for _, e := range must(timeline.Latest(ctx, 1000)) {
				items = append(items, e.Member)
			}
			return items
		}
		for step, move := range []func(*form.Dealer) (form.Tally, error){
			func(d *form.Dealer) (form.Tally, error) { return d.Deal(ctx) },
			func(d *form.Dealer) (form.Tally, error) { return d.Gather(ctx) },
		} {
			for calls, err := int64(1), splittest.ErrKilled; errors.Is(err, splittest.ErrKilled); calls++ {
				if at, item := next(); kind == form.Feed {
					same(t, "Add", feed.Add(ctx, at, item), nil)
				} else {
					same(t, "Add", timeline.Add(ctx, at, item, float64(at.Unix())), nil)
				}
				conn := &splittest.Mortal{Conn: &goredis.Conn{Client: rdb}, Kill: func() {}}
				conn.Left.Store(calls)
				layout := form.Layout{Name: name, Kind: kind, Period: opts.Period, Zone: opts.Zone, Keep: opts.Keep, Appended: opts.Appended}
				_, err = move(&form.Dealer{Windows: form.Windows{Layout: layout, Conn: conn}, By: must(stamp.Parse("json:at")), Execute: true})
				if err != nil && !errors.Is(err, splittest.ErrKilled) {
					t.Fatal(err)
				}
				same(t, fmt.Sprint(name, " in step ", step), latest(), want)
			}
			same(t, "whether the key exists", rdb.Exists(ctx, name).Val(), int64(step))
			same(t, "the first window and the index", rdb.Exists(ctx, feed.Key(base), "{"+name+"}:windows").Val(), int64(2-2*step))
		}
	}
}

func TestBoardAgainstAModel(t *testing.T) {
	t.Parallel()
	rdb, ctx, rng := redistest.StartCluster(t, 3, 0).Client(), t.Context(), rand.New(rand.NewPCG(1, 2))
	opts := daily
	opts.Overall = true
	board := must(window.NewBoard(rdb, "game", opts))
	redistest.Must(t, rdb.ZAdd(ctx, "game", redis.Z{Member: "veteran", Score: 70}))
	overall, merged, firstDay := map[string]float64{"veteran": 70}, map[string]float64{}, map[string]float64{}
	var rollUps sync.WaitGroup
	for i := range 1500 {
		day, member, points := rng.IntN(5), fmt.Sprint("m", rng.IntN(400)), float64(rng.IntN(100)-40)
		must(board.Add(ctx, base.AddDate(0, 0, day), member, points))
		if overall[member] += points; day < 4 {
			merged[member] += points
		}
		if day == 0 {
			firstDay[member] += points
		}
		if i%300 < 2 { // two at a time, among the writes
			rollUps.Go(func() { must(board.RollUp(ctx)) })
		}
	}
	rollUps.Wait()
	must(board.RollUp(ctx))
	same(t, "a second RollUp", must(board.RollUp(ctx)), 0)

	for standings, model := range map[*window.Standings]map[string]float64{
		new(board.Overall()): overall, new(board.At(base)): firstDay, new(board.Between(base, base.AddDate(0, 0, 3))): merged,
	} {
		scores := slices.Sorted(maps.Values(model))
		slices.Reverse(scores)
		for _, n := range []int{1, 10, 200, 1000} {
			var got []float64
			for _, e := range must(standings.Top(ctx, n)) {
				same(t, "the score of "+e.Member, e.Score, model[e.Member])
				got = append(got, e.Score)
			}
			same(t, fmt.Sprint("the top ", n), got, scores[:min(n, len(scores))])
		}
		for _, member := range slices.Sorted(maps.Keys(model))[:25] {
			place, score, err := standings.Rank(ctx, member)
			same(t, "Rank of "+member, []any{place, score, err}, []any{int64(slices.Index(scores, model[member]) + 1), model[member], nil})
		}
		if _, _, err := standings.Rank(ctx, "nobody"); !errors.Is(err, window.ErrNoMember) {
			t.Errorf("Rank of a stranger: %v", err)
		}
	}
}
