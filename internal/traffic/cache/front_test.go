package cache

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/traffic/count"
	"github.com/keytamer-dev/keytamer/internal/traffic/read"
)

func withEntries(t *testing.T, entries config.Count) (*Cache, *Store) {
	c := New(func(context.Context, []string, func([]string), func(error)) {})
	t.Cleanup(c.Close)
	c.Reload([]config.Rule{{Match: "*", Cache: &config.Cache{TTL: config.Duration(time.Hour), MaxEntries: entries, MaxBytes: 64 << 20}}})
	return c, c.For("k")
}

// hget reads as a door does, from a server whose every field holds its scope, key and name.
func hget(c *Cache, scope, key, field string) (value string, hit bool) {
	if reply, _ := c.Peek(scope, "hget", key, field, 3, count.Hash(key)); reply != nil {
		return reply.Str, true
	}
	r := &read.Read{Args: []string{"hget", key, field}}
	c.For(key).Load(context.Background(), scope, []*read.Read{r}, func([]*read.Read) {
		r.Reply, r.Until = resp.NewBulk(scope+"/"+key+"/"+field), time.Now().Add(time.Minute)
	})
	return r.Reply.Str, false
}

func TestRepliesThatShareASlotStayApart(t *testing.T) {
	c, _ := withEntries(t, 100_000)
	for i := range 3 * frontSlots {
		key, field := "k"+strconv.Itoa(i%7), strconv.Itoa(i)
		for round := range 3 {
			for _, scope := range []string{"0:a", "0:b"} {
				if got, hit := hget(c, scope, key, field); got != scope+"/"+key+"/"+field || hit != (round > 0) {
					t.Fatalf("read %d of %s/%s/%s = %q, hit %v", round, scope, key, field, got, hit)
				}
			}
		}
	}
}

func TestTheFrontKeepsNothingThatWasEvicted(t *testing.T) {
	c, s := withEntries(t, 10)
	for i := range 3 * 5000 {
		hget(c, "", "k", strconv.Itoa(i/3))
	}
	s.entries.CleanUp()
	held := 0
	for i := range c.front {
		if c.front[i].Load() != nil {
			held++
		}
	}
	if held > 10 {
		t.Errorf("the front holds %d replies, want at most the 10 of max_entries", held)
	}
}

func TestTheFrontEndsAReplyWithItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := withEntries(t, 10)
		for name, end := range map[string]func(){"a write": func() { c.Invalidate("k") }, "a flush": c.Flush, "expiry": func() { time.Sleep(time.Minute) }} {
			for range 3 {
				hget(c, "", "k", "f")
			}
			end()
			if _, hit := hget(c, "", "k", "f"); hit {
				t.Errorf("a hit after %s, want a load", name)
			}
		}
	})
}
