package guard

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// counting is a Conn that counts the calls which it sends.
type counting struct {
	upstream.Conn
	calls int
}

func (c *counting) Do(ctx context.Context, calls ...*upstream.Call) {
	c.calls += len(calls)
	c.Conn.Do(ctx, calls...)
}

func TestExpiry(t *testing.T) {
	ctx, rdb := t.Context(), redistest.Start(t).Client()
	rules := rulesOf(config.Guard{TTL: config.Lifetime(time.Hour)})
	// expect returns a command as the engine would send it, with an Origin of its own.
	expect := func(x *Expiry, line string) (*upstream.Call, *Due) {
		args, targets, err := check(New(), rules, line)
		if err != nil {
			t.Fatal(err)
		}
		call := &upstream.Call{Args: args, Key: 1, Write: true, Origin: new(int)}
		return call, x.Expect(call.Origin, args[0], targets, false)
	}
	wantTTL := func(key string, want time.Duration) {
		t.Helper()
		if got := rdb.TTL(ctx, key).Val(); got > want || got < want-10*time.Minute {
			t.Errorf("%s has the TTL %v, want about %v", key, got, want)
		}
	}
	redistest.Must(t, rdb.Set(ctx, "g:counter", math.MaxInt64-1, 0))
	redistest.Must(t, rdb.Set(ctx, "g:timed", 1, 5*time.Hour))
	redistest.Must(t, rdb.Set(ctx, "g:anchor", keyname.AnchorMagic, 0))

	for _, test := range []struct {
		line string
		want resp.Value
		ttl  time.Duration
	}{
		{"hset g:hash a 1 b 2", resp.NewInt(2), time.Hour},
		{"hmset g:hmset a 1", resp.OK, time.Hour},
		{"zincrby g:zset 1.5 m", resp.Value{Kind: resp.Double, Str: "1.5"}, time.Hour},
		{"incr g:counter", resp.NewInt(math.MaxInt64), time.Hour},                   // more than Lua's numbers hold
		{"rpush g:list" + strings.Repeat(" e", 9000), resp.NewInt(9000), time.Hour}, // more than Lua passes to a command
		{"incr g:timed", resp.NewInt(2), 5 * time.Hour},
		{"setnx g:anchor v", resp.NewInt(0), -1},
	} {
		conn := &counting{Conn: &goredis.Conn{Client: rdb}}
		x := &Expiry{Conn: conn}
		call, due := expect(x, test.line)
		x.Do(ctx, call)
		if diff := cmp.Diff(test.want, call.Reply); diff != "" || !due.Done || conn.calls != 1 {
			t.Errorf("%.30s: done %v in %d calls, want it done in one; reply (-want +got):\n%s", test.line, due.Done, conn.calls, diff)
		}
		wantTTL(call.Args[1], test.ttl)
	}

	x := &Expiry{Conn: &goredis.Conn{Client: rdb}}
	failing, due := expect(x, "hset g:anchor f v")
	x.Do(ctx, failing)
	if !failing.Reply.Is("WRONGTYPE") || due.Done {
		t.Errorf("a write that fails: %+v, done %v; want WRONGTYPE", failing.Reply, due.Done)
	}
	expire := ExpireCall(Target{Key: "g:anchor", TTL: time.Hour})
	x.Do(ctx, expire)
	if !MetParts(expire) {
		t.Errorf("ExpireCall on an anchor = %+v, want it left to the key's form", expire.Reply)
	}
	wantTTL("g:anchor", -1)

	first, _ := expect(x, "sadd g:first m")
	second, _ := expect(x, "sadd g:second m")
	if err := x.Multi(ctx, first, second, upstream.Keyed("expire", "g:second", "7200")); err != nil {
		t.Fatal(err)
	}
	wantTTL("g:first", time.Hour)
	wantTTL("g:second", 2*time.Hour) // the transaction's own TTL comes first
}
