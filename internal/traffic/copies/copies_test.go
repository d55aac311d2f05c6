package copies_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/traffic/copies"
	"github.com/keytamer-dev/keytamer/internal/traffic/read"
)

// ttl is so long that no copy expires during a test.
const ttl = 10 * time.Minute

var rules = []config.Rule{
	{Match: "hot:*", Copies: &config.Copies{TTL: config.Duration(ttl)}},
	{Match: "plain:*"},
	{Match: "*", Copies: &config.Copies{TTL: config.Duration(ttl), Count: 5}},
}

// door is one client's Copies. The keys' own values come from the test, and the copies lie in a real cluster.
type door struct {
	copies.Copies
	t    *testing.T
	conn upstream.Conn
}

func (d *door) tend(usage clients.Usage) (outdated bool) {
	return d.Tend(d.t.Context(), d.conn, rules, config.DefaultHot, usage)
}

// get reads a key whose value the source gives, and whose PTTL is pttl.
func (d *door) get(scope, key string, pttl int64, source func() string) *read.Read {
	r := &read.Read{Args: []string{"get", key}}
	d.Load(d.t.Context(), d.conn, rules, scope, []*read.Read{r}, func([]*read.Read) {
		r.SetReply(resp.NewBulk(source()))
		r.SetUntil(time.Now(), resp.NewInt(pttl))
	})
	return r
}

// readsOnly makes enough reads to meet both copies of a key, and returns how many a copy has answered.
func (d *door) readsOnly(scope, key, value string) (copied int) {
	d.t.Helper()
	for range 40 {
		r := d.get(scope, key, -1, func() string { return value })
		if r.Reply.Str != value {
			d.t.Fatalf("read %.20q from %s, want %.20q", r.Reply.Str, key, value)
		}
		if r.Shield == clients.Copied {
			copied++
		}
	}
	return copied
}

func (d *door) invalidate(key string) {
	d.t.Helper()
	if err := d.Invalidate(d.t.Context(), d.conn, []string{key}, ttl); err != nil {
		d.t.Fatal(err)
	}
}

// unreachable is a Conn to a cluster that does not answer.
type unreachable struct{ upstream.Conn }

func (unreachable) Do(_ context.Context, calls ...*upstream.Call) {
	for _, call := range calls {
		call.Err = errors.New("no answer")
	}
}

func TestCopies(t *testing.T) {
	cluster := redistest.StartCluster(t, 2, 0)
	rdb := cluster.Client()
	open := func(t *testing.T) *door {
		d := &door{t: t, conn: &goredis.Conn{Client: rdb}}
		d.tend(clients.Usage{})
		return d
	}
	repliesOf := func(server *redistest.Server, key string) []string {
		return server.Client().Keys(t.Context(), keyname.CopyReplies.Prefix()+"*}:"+key).Val()
	}

	t.Run("each primary gets one copy, which answers after one miss", func(t *testing.T) {
		d := open(t)
		if copied, stats := d.readsOnly("", "a", "v"), d.Stats(); copied != 38 || stats.Hits != 38 || stats.Misses != 2 {
			t.Errorf("copies answered %d of 40 reads, with %+v; want all but 2", copied, stats)
		}
		for _, server := range cluster.Primaries {
			if names := repliesOf(server, "a"); len(names) != 1 {
				t.Errorf("%s has the copies %q, want one", server.Addr, names)
			}
		}
		if copied := d.readsOnly("", "plain:a", "v"); copied != 0 {
			t.Errorf("copies answered %d reads of a key whose rule has none", copied)
		}
	})

	t.Run("another client's write drops them", func(t *testing.T) {
		reader := open(t)
		reader.readsOnly("", "b", "old")
		open(t).invalidate("b")
		if reader.readsOnly("", "b", "new") == 0 {
			t.Error("the copies are not filled again after a write")
		}
	})

	t.Run("a reader that a write overtakes fills none", func(t *testing.T) {
		d := open(t)
		d.get("", "c", -1, func() string {
			d.invalidate("c")
			return "old"
		})
		d.readsOnly("", "c", "new")
	})

	t.Run("scopes share no reply", func(t *testing.T) {
		d := open(t)
		d.readsOnly("0:alice", "d", "for alice")
		d.readsOnly("0:bob", "d", "for bob")
	})

	t.Run("a copy does not outlive its key", func(t *testing.T) {
		open(t).get("", "e", 120_000, func() string { return "v" })
		names := append(repliesOf(cluster.Primaries[0], "e"), repliesOf(cluster.Primaries[1], "e")...)
		if len(names) != 1 {
			t.Fatalf("one read made the copies %q, want one", names)
		}
		if left := rdb.PTTL(t.Context(), names[0]).Val(); left <= 0 || left > 2*time.Minute {
			t.Errorf("the copy has %v left, want at most the key's 2m", left)
		}
	})

	t.Run("a reply over 1 MB is not copied", func(t *testing.T) {
		if copied := open(t).readsOnly("", "f", strings.Repeat("v", 1<<20+1)); copied != 0 {
			t.Errorf("copies answered %d reads", copied)
		}
	})

	t.Run("a write that reaches no copy waits until they have expired", func(t *testing.T) {
		d := open(t)
		d.conn = unreachable{}
		d.readsOnly("", "g", "v")
		const short = 30 * time.Millisecond
		began := time.Now()
		if err := d.Invalidate(t.Context(), d.conn, []string{"g"}, short); err != nil || time.Since(began) < short || d.Stats().Delays != 1 {
			t.Errorf("Invalidate = %v after %v, with %+v; want nil after at least %v, and one delay", err, time.Since(began), d.Stats(), short)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := d.Invalidate(ctx, d.conn, []string{"g"}, ttl); !errors.Is(err, context.Canceled) {
			t.Errorf("Invalidate for a caller that cannot wait = %v, want an error", err)
		}
	})

	t.Run("only a key that is read often and seldom written is hot", func(t *testing.T) {
		d := open(t)
		keys := []clients.HotKey{{Key: "hot:0", Reads: 1e6}, {Key: "hot:1", Reads: 100}, {Key: "hot:2", Reads: 1e6, Writes: 2e5}, {Key: "hot:3", Reads: 1e6, Cached: 1e6}}
		d.tend(clients.Usage{Millis: 2000, Keys: keys})
		for i, want := range []int{2, 0, 0, 0} {
			if got := d.Count(&rules[0], "hot:"+strconv.Itoa(i)); got != want {
				t.Errorf("%+v has %d copies, want %d", keys[i], got, want)
			}
		}
	})

	t.Run("a flush of one node ends the copies on all", func(t *testing.T) {
		d := open(t)
		d.readsOnly("", "h", "old")
		redistest.Must(t, cluster.Primaries[cluster.FirstOwner(keyname.Slot("h"))].Client().FlushAll(t.Context()))
		d.Forget()
		if copied := d.readsOnly("", "h", "new"); copied != 0 {
			t.Errorf("copies answered %d reads between Forget and Tend", copied)
		}
		if !d.tend(clients.Usage{}) || d.readsOnly("", "h", "new") == 0 {
			t.Error("Tend has not noticed the flush, or copies are not used again after it")
		}
	})
}
