package forms

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
)

func listRule(*testing.T) config.Config { return splittest.Enforce("l:*", "list", "") }

// move takes a few elements across the cut, and reports whether there is more to do.
func (s *site) move(key string, n int) bool {
	s.Helper()
	a := s.describe(key).List
	if a == nil {
		return false
	}
	a, _, _, err := segment.Store{Conn: s.conn}.Move(s.Context(), a, n)
	s.Must(err)
	return a != nil && (a.Merging || a.Left() > 0)
}

func (s *site) turn(key string, size int, merging bool) {
	s.Helper()
	lists := segment.Store{Conn: s.conn}
	a, err := lists.Start(s.Context(), key, size)
	s.Must(err)
	_, err = lists.Turn(s.Context(), a, merging)
	s.Must(err)
}

// convert takes a list all the way into segments, or back.
func (s *site) convert(key string, size, step int, merging bool) {
	s.Helper()
	s.turn(key, size, merging)
	for more := true; more; {
		more = s.move(key, step)
	}
}

func numbered(key any, n int) []any {
	cmd := []any{"rpush", key}
	for i := range n {
		cmd = append(cmd, i)
	}
	return cmd
}

func TestQueueKeepsItsOrderWhileItIsCutAndMerged(t *testing.T) {
	t.Parallel()
	const key, backlog = "l:queue", 600
	s := newSite(t, redistest.Default, true, listRule(t))
	ctx := t.Context()
	redistest.Must(t, s.Direct.Do(ctx, numbered(key, backlog)...))
	var stop atomic.Bool
	var pushed, popped atomic.Int64
	pushed.Store(backlog)
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop.Store(true)
	// The consumer stays a backlog behind the producer, and each waits for the other.
	tokens := make(chan int64, 16)
	traffic.Go(func() {
		defer close(tokens)
		for !stop.Load() {
			n := pushed.Add(1) - 1
			if err := s.doors[n%2].RPush(ctx, key, n).Err(); err != nil {
				t.Error(err)
			}
			tokens <- n
		}
	})
	traffic.Go(func() {
		for range tokens {
			want := popped.Add(1) - 1
			if got, err := s.doors[want/2%2].LPop(ctx, key).Int64(); (got != want || err != nil) && !stop.Swap(true) {
				t.Errorf("popped %d (%v), want %d", got, err, want)
			}
		}
	})
	for round := 0; (round < 6 || popped.Load() < 1000) && !stop.Load(); round++ {
		s.turn(key, 10, round%2 == 1)
		for s.move(key, 10) {
		}
		items, err := s.doors[round%2].LRange(ctx, key, 0, -1).Result()
		s.Must(err)
		for i, last := 0, -1; i < len(items); i++ {
			n, _ := strconv.Atoi(items[i])
			if n <= last {
				t.Fatalf("LRANGE has %d after %d", n, last)
			}
			last = n
		}
	}
	stop.Store(true)
	traffic.Wait()
	s.want("the length", s.doors[0].LLen(ctx, key).Val(), pushed.Load()-popped.Load())
}

func TestSegmentedListFailsLoudly(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, listRule(t))
	ctx := t.Context()
	cut := func(n int) {
		redistest.Must(t, s.Direct.Do(ctx, numbered("l:a", n)...))
		s.convert("l:a", 1000, 1000, false)
	}
	for _, rdb := range s.doors {
		cut(12_000)
		s.wantError(s.Direct.RPush(ctx, "l:a", 1).Err(), "WRONGTYPE")
		s.wantError(rdb.Sort(ctx, "l:a", &redis.Sort{}).Err(), "KTREFUSED SORT")
		s.wantError(rdb.LPopCount(ctx, "l:a", 10_001).Err(), "KTLIMIT")
		s.want("a long LRANGE", len(rdb.LRange(ctx, "l:a", 0, -1).Val()), 12_000)
		s.want("a long push", rdb.Do(ctx, numbered("l:a", 9000)...).Val(), any(int64(21_000)))

		redistest.Must(t, s.Direct.Del(ctx, s.Keys("kt:*:s0:l:a")...))
		s.wantError(rdb.LPop(ctx, "l:a").Err(), "KTBROKEN")
		s.wantError(rdb.LRem(ctx, "l:a", 1, 1).Err(), "KTBROKEN")
		s.wantError(rdb.LMove(ctx, "l:a", "l:b", "left", "left").Err(), "KTBROKEN")
		s.want("the other end", rdb.RPop(ctx, "l:a").Val(), "8999")
		s.want("DEL", rdb.Del(ctx, "l:a").Val(), int64(1))

		cut(2500)
		redistest.Must(t, rdb.PExpire(ctx, "l:a", time.Millisecond))
		redistest.Eventually(t, "the list expires", func() bool { return rdb.LIndex(ctx, "l:a", 0).Err() == redis.Nil }) //nolint:errorlint // never wrapped
		s.want("the keys", append(s.Keys("kt:{*"), s.Keys("l:*")...), []string(nil))
	}
	cut(2500)
	redistest.Must(t, s.Direct.ConfigSet(ctx, "maxmemory", "1"))
	s.wantError(s.doors[0].RPush(ctx, "l:a", "x").Err(), "OOM")
	s.want("LPOP above maxmemory", s.doors[0].LPop(ctx, "l:a").Val(), "0")
	s.want("LLEN", s.doors[0].LLen(ctx, "l:a").Val(), int64(2499))
	d, err := stored.Remove(router.ForTool(s.conn, false, nil).Host.Background(ctx), "l:a")
	s.Must(err)
	s.want("what was removed", []any{d.Form, d.Elements, d.Parts, s.Keys("kt:{*")}, []any{form.Segments, int64(2499), int64(3), []string(nil)})
}
