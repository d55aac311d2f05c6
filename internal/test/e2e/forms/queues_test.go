package forms

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
)

// emptySegmented makes a list that is segmented and has no element.
func (s *site) emptySegmented(key string) {
	s.Helper()
	redistest.Must(s, s.Direct.RPush(s.Context(), key, "x"))
	s.convert(key, 5, 5, false)
	redistest.Must(s, s.doors[0].LPop(s.Context(), key))
}

// calls returns how often the one server has run a command.
func (s *site) calls(name string) (n int) {
	_, _ = fmt.Sscanf(s.Direct.InfoMap(s.Context(), "commandstats").Item("Commandstats", "cmdstat_"+name), "calls=%d", &n) // it has no line before the first
	return n
}

func (s *site) awaitBlocked(n int) {
	s.Helper()
	redistest.Eventually(s, "clients block in the server", func() bool {
		return s.Direct.InfoMap(s.Context(), "clients").Item("Clients", "blocked_clients") == strconv.Itoa(n)
	})
}

// awaitLooks returns once a waiter has looked at a segmented list several times more.
func (s *site) awaitLooks() {
	s.Helper()
	before := s.calls("getrange")
	redistest.Eventually(s, "a waiter looks", func() bool { return s.calls("getrange") > before+10 })
}

func TestEachJobReachesOneWorkerWhileItsQueuesAreCutAndMerged(t *testing.T) {
	t.Parallel()
	const jobs, first, second, working = 600, "l:{q}first", "l:{q}second", "l:{q}working"
	s := newSite(t, redistest.Default, true, listRule(t))
	ctx := t.Context()
	s.emptySegmented(first)
	s.emptySegmented(working)
	takes := []func(redis.UniversalClient) ([]string, error){
		func(rdb redis.UniversalClient) ([]string, error) {
			reply, err := rdb.Do(ctx, "blpop", "{q}none", first, second, 0.02).StringSlice()
			return reply[min(1, len(reply)):], err
		},
		func(rdb redis.UniversalClient) ([]string, error) {
			_, items, err := rdb.LMPop(ctx, "right", 2, second, first).Result()
			return items, err
		},
		func(rdb redis.UniversalClient) ([]string, error) { return rdb.LPopCount(ctx, first, 2).Result() },
		func(rdb redis.UniversalClient) ([]string, error) {
			job, err := rdb.Do(ctx, "blmove", first, working, "right", "left", 0.02).Text()
			if err != nil {
				return nil, err
			}
			if n, err := rdb.LRem(ctx, working, 1, job).Result(); n != 1 {
				return nil, errors.Join(err, fmt.Errorf("LREM of %s gives %d", job, n))
			}
			return []string{job}, nil
		},
	}
	var traffic sync.WaitGroup
	var pushed, taken atomic.Int64
	var seen sync.Map
	deadline := time.Now().Add(time.Minute)
	busy := func() bool { return taken.Load() < jobs && !t.Failed() && time.Now().Before(deadline) }
	defer traffic.Wait()
	for i := range 12 {
		rdb := s.doors[i%2]
		traffic.Go(func() {
			for job := pushed.Add(1); job <= jobs; job = pushed.Add(1) {
				if err := rdb.LPush(ctx, []string{first, first, second}[job%3], job).Err(); err != nil {
					t.Error(err)
				}
			}
			for turn := i; busy(); turn++ {
				got, err := takes[turn%len(takes)](rdb)
				if err != nil && !errors.Is(err, redis.Nil) {
					t.Error(err)
				}
				for _, job := range got {
					if _, twice := seen.LoadOrStore(job, true); twice {
						t.Errorf("job %s was taken twice", job)
					}
					taken.Add(1)
				}
			}
		})
	}
	lists := segment.Store{Conn: s.conn}
	for round := 0; busy(); round++ {
		key := []string{first, second, working}[round%3]
		if a, err := lists.Start(ctx, key, 5); err == nil { // an ordinary list that is empty cannot be cut
			_, err = lists.Turn(ctx, a, round%2 == 0)
			s.Must(err)
			for s.move(key, 5) {
			}
		}
	}
	traffic.Wait()
	s.want("the jobs that were taken", taken.Load(), int64(jobs))
	s.want("the lists that are left", s.doors[0].Exists(ctx, first, second, working).Val(), int64(0))
}

func TestAWaiterOutlastsMergesAndSplits(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, listRule(t))
	ctx := t.Context()
	later := func(call func() redis.Cmder) func() string {
		done := make(chan redis.Cmder, 1)
		go func() { done <- call() }()
		return func() string {
			_, reply, _ := strings.Cut((<-done).String(), ": ")
			return reply
		}
	}
	for i, rdb := range s.doors {
		other, a, b := s.doors[1-i], fmt.Sprint("l:a", i), fmt.Sprint("l:b", i)
		s.emptySegmented(a)
		reply := later(func() redis.Cmder { return rdb.BRPop(ctx, time.Minute, "plain", a) })
		s.awaitLooks()
		s.awaitBlocked(0)
		redistest.Must(t, s.Direct.LPush(ctx, "plain", "past the doors"))
		s.want("BRPOP", reply(), "[plain past the doors]")

		reply = later(func() redis.Cmder { return rdb.BLMPop(ctx, time.Minute, "left", 5, "plain", a) })
		s.awaitLooks()
		s.convert(a, 5, 5, true)
		redistest.Must(t, other.RPush(ctx, a, "merged", "meanwhile"))
		s.want("BLMPOP", reply(), "[merged meanwhile]")

		// These two block in the server. One's destination is cut meanwhile, and the other's key right after the push.
		reply = later(func() redis.Cmder { return rdb.BLMove(ctx, a, b, "left", "right", time.Minute) })
		s.awaitBlocked(1)
		s.emptySegmented(b)
		redistest.Must(t, other.RPush(ctx, a, "moved"))
		s.want("BLMOVE", reply(), "moved")
		s.want("its destination", other.LRange(ctx, b, 0, -1).Val(), []string{"moved"})

		reply = later(func() redis.Cmder { return rdb.BLPop(ctx, time.Minute, a) })
		s.awaitBlocked(1)
		redistest.Must(t, s.Direct.RPush(ctx, a, "served", "stays"))
		s.convert(a, 5, 5, false)
		s.want("BLPOP", reply(), "["+a+" served]")

		s.wantError(rdb.Do(ctx, "blpop", "plain", 0.01).Err(), "nil")
	}
}

func TestAWaiterOnASplitSortedSet(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, splittest.Enforce("z:*", "zset", config.Together))
	ctx := t.Context()
	redistest.Must(t, s.Direct.ZAdd(ctx, "z:a", redis.Z{Member: "first", Score: 1.5}))
	s.Begin("z:a", plan.Shape{Type: "zset", Buckets: 4, Lanes: 2, Placement: config.Together})
	s.Complete("z:a")
	s.want("BZPOPMAX", s.doors[0].BZPopMax(ctx, time.Minute, "plain", "z:a").Val(), &redis.ZWithKey{Key: "z:a", Z: redis.Z{Member: "first", Score: 1.5}})
	for i, rdb := range s.doors {
		done, before := make(chan *redis.ZSliceWithKeyCmd), s.calls("zcard")
		go func() { done <- rdb.BZMPop(ctx, time.Minute, "min", 5, "plain", "z:a") }()
		redistest.Eventually(t, "the waiter looks", func() bool { return s.calls("zcard") > before+10 })
		members := []redis.Z{{Member: "b", Score: -1}, {Member: "a", Score: 2}}
		redistest.Must(t, s.doors[1-i].ZAdd(ctx, "z:a", members...))
		key, got, err := (<-done).Result()
		s.want("BZMPOP", []any{key, got, err}, []any{"z:a", members, nil})
	}
}

func TestAWaiterThatHasLeftTakesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, listRule(t))
	s.emptySegmented("l:a")

	ctx, cancel := context.WithCancel(t.Context())
	left := make(chan error)
	go func() { left <- s.doors[0].BLPop(ctx, 0, "l:a").Err() }()
	s.awaitLooks()
	cancel()
	s.wantError(<-left, "canceled")

	conn, err := net.Dial("tcp", s.doors[1].(doortest.App).UniversalClient.(*redis.Client).Options().Addr)
	s.Must(err)
	defer conn.Close()
	_, err = conn.Write([]byte("PING\r\nBLPOP l:a 0\r\n"))
	s.Must(err)
	pong := make([]byte, 64)
	n, err := conn.Read(pong)
	s.want("the reply before the wait", []any{string(pong[:n]), err}, []any{"+PONG\r\n", nil})
	s.awaitLooks()
	s.Must(conn.(*net.TCPConn).CloseWrite())
	_, err = conn.Read(pong)
	s.wantError(err, "EOF")

	for _, rdb := range s.doors {
		s.wantError(rdb.Do(t.Context(), "blpop", "l:a", 0.01).Err(), "nil")
		redistest.Must(t, rdb.RPush(t.Context(), "l:a", "job"))
		s.want("the job", rdb.BLPop(t.Context(), time.Second, "l:a").Val(), []string{"l:a", "job"})
	}
}

func TestIdleWaitersCostWhatOneDoes(t *testing.T) {
	t.Parallel()
	const waiters = 200
	s := newSite(t, redistest.Default, false, listRule(t))
	s.emptySegmented("l:a")
	// So many waiters would use up the pool if each held a connection.
	rdb, served := s.doors[0], make(chan error, waiters)
	before := s.calls("getrange")
	for range waiters {
		go func() { served <- rdb.BLPop(t.Context(), time.Minute, "l:a").Err() }()
	}
	redistest.Eventually(t, "all have tried once", func() bool { return s.calls("getrange") > before+waiters+30 })
	began, before := time.Now(), s.calls("getrange")
	s.awaitLooks()
	if looks := s.calls("getrange") - before; looks > 50+int(time.Since(began).Milliseconds()) {
		t.Errorf("%d looks in %v, want at most one a millisecond", looks, time.Since(began))
	}
	redistest.Must(t, s.doors[1].Do(t.Context(), numbered("l:a", waiters)...))
	for range waiters {
		s.Must(<-served)
	}
}

func TestConcurrentPushesAndPopsEachGetTheirOwnReply(t *testing.T) {
	t.Parallel()
	const callers, each = 30, 20
	s := newSite(t, redistest.Default, false, listRule(t))
	s.emptySegmented("l:a")
	ctx := t.Context()
	together := func(call func(rdb redis.UniversalClient, n int)) {
		var all sync.WaitGroup
		for i := range callers {
			all.Go(func() {
				for j := range each {
					call(s.doors[i%2], i*each+j)
				}
			})
		}
		all.Wait()
	}
	var lengths [callers * each]int64
	together(func(rdb redis.UniversalClient, n int) { lengths[n] = rdb.RPush(ctx, "l:a", n, n).Val() })
	items := s.doors[0].LRange(ctx, "l:a", 0, -1).Val()
	for n, length := range lengths {
		s.want("what lies before the length that RPUSH gave", items[length-2:length], []string{strconv.Itoa(n), strconv.Itoa(n)})
	}
	var times [callers * each]atomic.Int64
	together(func(rdb redis.UniversalClient, _ int) {
		got := rdb.RPopCount(ctx, "l:a", 2).Val()
		if len(got) != 2 || got[0] != got[1] {
			t.Errorf("RPOP gives %q, want one caller's two", got)
			return
		}
		n, _ := strconv.Atoi(got[0])
		times[n].Add(1)
	})
	for n := range times {
		s.want("how often a pair was popped", times[n].Load(), int64(1))
	}
}

func TestReadsAndSearchesKeepTheirPlaceAmidEdits(t *testing.T) {
	t.Parallel()
	const length = 400
	s := newSite(t, redistest.Default, false, listRule(t))
	ctx := t.Context()
	redistest.Must(t, s.Direct.Do(ctx, numbered("l:a", length)...))
	s.convert("l:a", 5, 5, false)
	var stop atomic.Bool
	var edits sync.WaitGroup
	defer edits.Wait()
	defer stop.Store(true)
	for i, rdb := range s.doors {
		edits.Go(func() {
			mine := fmt.Sprint("extra", i)
			for n := i; !stop.Load(); n += 337 {
				inserted, removed := rdb.LInsertAfter(ctx, "l:a", n%length, mine), rdb.LRem(ctx, "l:a", int64(n%3-1), mine)
				if inserted.Val() <= length || removed.Val() != 1 {
					t.Error(inserted, removed)
					return
				}
				rdb.LPush(ctx, "l:a", "extra")
				rdb.LRem(ctx, "l:a", 1, "extra")
			}
		})
	}
	var want []string
	for i := range length {
		want = append(want, strconv.Itoa(i))
	}
	for round := 0; round < 2 && !t.Failed(); round++ {
		items := redistest.Must(t, s.doors[round%2].LRange(ctx, "l:a", 0, -1)).Val()
		s.want("the elements that stay", slices.DeleteFunc(items, func(item string) bool { return strings.HasPrefix(item, "extra") }), want)
		for i := round; i < length; i += 55 {
			found := redistest.Must(t, s.doors[round%2].LPosCount(ctx, "l:a", want[i], 0, redis.LPosArgs{Rank: int64(1 - 2*(i%2))})).Val()
			if len(found) != 1 || found[0] < int64(i) || found[0] > int64(i+2) {
				t.Errorf("LPOS of %d gives %d", i, found)
			}
		}
	}
}

func TestATransactionWithASearchThatIsTooLongDoesNotRun(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, listRule(t))
	ctx := t.Context()
	redistest.Must(t, s.Direct.Do(ctx, numbered("l:a", 340)...))
	s.convert("l:a", 1, 1, false)
	for _, rdb := range s.doors {
		requeue := func(fromEnd int64) error {
			_, err := rdb.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
				pipe.RPush(ctx, "l:a", "again")
				pipe.LRem(ctx, "l:a", fromEnd, "5")
				pipe.LInsertAfter(ctx, "l:a", "4", "5")
				return nil
			})
			return err
		}
		s.wantError(requeue(-1), "KTLIMIT")
		s.Must(requeue(1))
		s.want("the last two", []string{rdb.RPop(ctx, "l:a").Val(), rdb.LIndex(ctx, "l:a", -1).Val()}, []string{"again", "339"})
		s.want("the edited place", rdb.LRange(ctx, "l:a", 4, 6).Val(), []string{"4", "5", "6"})
	}
}

// diesInAShift is a connection whose process dies once it has begun a shift.
type diesInAShift struct{ upstream.Conn }

func (c diesInAShift) Do(ctx context.Context, calls ...*upstream.Call) {
	if slices.Contains(calls[0].Args, "settle") {
		calls[0].Err = net.ErrClosed
		return
	}
	c.Conn.Do(ctx, calls...)
}

func TestAnyClientFinishesAShift(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, listRule(t))
	ctx := t.Context()
	for name, next := range map[string]func(){
		"a read":  func() { s.want("LINDEX", s.doors[0].LIndex(ctx, "l:a", 60).Val(), "61") },
		"a move":  func() { s.want("LMOVE", s.doors[1].LMove(ctx, "l:a", "l:a", "left", "left").Val(), "0") },
		"a merge": func() { s.convert("l:a", 1, 1, true) },
	} {
		redistest.Must(t, s.Direct.Do(ctx, numbered("l:a", 100)...))
		s.convert("l:a", 1, 1, false)
		c := router.ForTool(diesInAShift{s.conn}, false, nil).Host.Background(ctx)
		removed, err := c.Call("lrem", "l:a", "1", "30")
		s.want("LREM", []any{removed.Int, err}, []any{int64(1), nil})
		a := s.describe("l:a").List
		s.want("the direction of the shift", a.Toward, int64(-1))
		s.Must(segment.Store{Conn: s.conn}.Sweep(ctx, a, -2, 2))
		next()
		items := s.doors[0].LRange(ctx, "l:a", 0, -1).Val()
		s.want("the list after "+name, []any{len(items), items[0], items[29:31]}, []any{99, "0", []string{"29", "31"}})
		redistest.Must(t, s.doors[0].Del(ctx, "l:a"))
		s.want("the parts", s.Keys("kt:{*"), []string(nil))
	}
}

// Redis walks a list to insert or remove, so the part that is still whole must be short by the time of the edit.
func TestAnEditDeepInTheWholePartCutsItFirst(t *testing.T) {
	t.Parallel()
	const length, place = 90_000, 45_000
	s := newSite(t, redistest.Default, false, listRule(t))
	ctx := t.Context()
	for i, edit := range [][]any{
		{"linsert", "before", place, "new"}, {"linsert", "after", place, "new"}, {"lrem", 0, place}, {"lrem", -1, place},
	} {
		merging := i%2 == 1
		redistest.Must(t, s.Direct.Do(ctx, numbered("l:a", length)...))
		redistest.Must(t, s.Direct.Copy(ctx, "l:a", "twin", 0, true))
		s.turn("l:a", segment.MaxSize, merging)
		on := func(rdb redis.UniversalClient, key string) []any {
			reply := redistest.Must(t, rdb.Do(ctx, append([]any{edit[0], key}, edit[1:]...)...)).Val()
			return []any{reply, rdb.LRange(ctx, key, 0, -1).Val()}
		}
		if got, want := on(s.doors[i/2], "l:a"), on(s.Direct, "twin"); !reflect.DeepEqual(got, want) {
			t.Errorf("%v gives %v, want %v and the same elements as a plain list", edit, got[0], want[0])
		}
		if a := s.describe("l:a").List; a.Cut-a.Head > place || a.Merging != merging {
			t.Errorf("after %v the anchor is %+v, want the cut before the place and the same direction", edit, a)
		}
		redistest.Must(t, s.doors[0].Del(ctx, "l:a"))
	}
}

// preceded is a connection that calls before ahead of each round trip.
type preceded struct {
	upstream.Conn
	before func()
}

func (c preceded) Do(ctx context.Context, calls ...*upstream.Call) {
	c.before()
	c.Conn.Do(ctx, calls...)
}

func TestAMergeThatDeepEditsKeepUndoingEnds(t *testing.T) {
	t.Parallel()
	cfg := listRule(t)
	s := newSite(t, redistest.Default, false, cfg)
	ctx, inserted := t.Context(), int64(0)
	redistest.Must(t, s.Direct.Do(ctx, numbered("l:a", 62_000)...))
	s.turn("l:a", segment.MaxSize, true)
	conn := preceded{s.conn, func() {
		if a := s.describe("l:a").List; a.Cut-a.Head > 60_000 {
			redistest.Must(t, s.doors[0].LInsertAfter(ctx, "l:a", 41_000, "new"))
			inserted++
		}
	}}
	_, err := s.With(migrate.Options{Conn: conn}).Convert(ctx, migrate.Subject{Name: "l:a"}, migrate.Conversion{Type: "list", Merge: true, Config: &cfg})
	s.wantError(err, "keep cutting it again")
	s.convert("l:a", segment.MaxSize, segment.MaxSize, true)
	s.want("the length", s.Direct.LLen(ctx, "l:a").Val(), 62_000+inserted)
}

func TestAWorkerThatIsToldToStopLosesNoJob(t *testing.T) {
	t.Parallel()
	const jobs = 2000
	s := newSite(t, redistest.Default, false, listRule(t))
	redistest.Must(t, s.Direct.Do(t.Context(), numbered("l:a", jobs)...))
	s.convert("l:a", 100, 100, false)
	var taken atomic.Int64
	for range 10 {
		ctx, stop := context.WithCancel(t.Context())
		var workers sync.WaitGroup
		for range 20 {
			workers.Go(func() {
				for s.doors[0].BLPop(ctx, time.Second, "l:a").Err() == nil {
					if taken.Add(1)%100 == 0 {
						stop()
					}
				}
			})
		}
		workers.Wait()
		stop()
	}
	s.want("the jobs that were taken or are left", taken.Load()+s.doors[0].LLen(t.Context(), "l:a").Val(), int64(jobs))
}

// What the scripts store must stay readable. A change here needs a new segment.Version.
func TestWhatAShiftStoresIsPinned(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, listRule(t))
	ctx := t.Context()
	// This is a list of version 1, as it is stored in the middle of a takeover.
	part := func(name string) string { return "kt:{" + keyname.Tag(keyname.Slot("l:a")) + "}:abc:" + name + ":l:a" }
	redistest.Must(t, s.Direct.Set(ctx, "l:a", keyname.ListMagic+"1 abc 3 0 2 8 00 0", 0))
	redistest.Must(t, s.Direct.Set(ctx, part("j0"), "0 2 0", 0))
	for name, elements := range map[string][]any{"w0": {"a", "b"}, "s0": {"c"}, "s1": {"d", "e", "f"}, "s2": {"g", "h"}} {
		redistest.Must(t, s.Direct.RPush(ctx, part(name), elements...))
	}
	stored := func() (all []string) {
		all = append(all, strings.TrimPrefix(s.Direct.Get(ctx, "l:a").Val(), keyname.ListMagic))
		for _, name := range []string{"w0", "s0", "s1", "s2", "j1"} {
			all = append(all, strings.Join(s.Direct.LRange(ctx, part(name), 0, -1).Val(), ","))
		}
		return all
	}
	s.want("the list", strings.Join(s.doors[0].LRange(ctx, "l:a", 0, -1).Val(), ""), "abcdefgh")
	redistest.Must(t, s.doors[0].RPush(ctx, "l:a", "i"))
	s.want("before a shift", stored(), []string{"1 abc 3 0 2 9 00 0", "a,b", "c", "d,e,f", "g,h,i", ""})
	redistest.Must(t, s.doors[0].LRem(ctx, "l:a", 1, "e"))
	redistest.Must(t, s.doors[1].LInsertBefore(ctx, "l:a", "c", "new"))
	s.want("after two", stored(), []string{"2 abc 3 -1 1 8 00 0 2 0 0 0", "a,b", "new,c", "d,f,g", "h,i", "2 -1 1,4 1 -1"})
}
