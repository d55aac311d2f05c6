package backend_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/backend"
)

const (
	clientBytes = 8 << 20
	totalBytes  = 16 << 20
)

func open(t *testing.T, url string) *backend.Backend {
	t.Helper()
	b, err := backend.Open(t.Context(), redistest.Connect(t, url), backend.Options{
		Links: 1, RetryFor: time.Minute, ReplyTimeout: time.Minute, StallTimeout: time.Minute,
		ClientBytes: clientBytes, TotalBytes: totalBytes, Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b
}

// client is a backend.Client that keeps its pushes.
type client struct {
	*backend.Client
	t      *testing.T
	pushes []byte
}

func (c *client) Push(frame []byte) { c.pushes = append(c.pushes, frame...) }
func (*client) Wake()               {}

func connectAs(t *testing.T, b *backend.Backend, profile backend.Profile) *client {
	c := &client{t: t}
	c.Client = b.NewClient(profile, c)
	t.Cleanup(c.Close)
	return c
}

func connect(t *testing.T, b *backend.Backend) *client { return connectAs(t, b, backend.Anonymous(0)) }

func write(args ...string) *backend.Call { return &backend.Call{Args: backend.Args(args...)} }

func read(args ...string) *backend.Call {
	return &backend.Call{Args: backend.Args(args...), ReadOnly: true}
}

func (c *client) do(kind backend.LinkKind, call *backend.Call) resp.Value {
	c.Do(c.t.Context(), kind, call)
	return call.Value()
}

func TestClientsThatShareALinkGetTheirOwnReplies(t *testing.T) {
	t.Parallel()
	b := open(t, redistest.Start(t).URL())
	var clients sync.WaitGroup
	for i := range 8 {
		c, key := connect(t, b), "n"+strconv.Itoa(i)
		clients.Go(func() {
			for round := range int64(50) {
				incr, echo := write("incr", key), read("echo", key)
				c.Do(t.Context(), backend.Shared, incr, echo)
				if incr.Value().Int != round+1 || echo.Value().Str != key {
					t.Errorf("round %d of %s: got %q and %q", round, key, incr.Reply, echo.Reply)
				}
			}
		})
	}
	clients.Wait()
	if links := b.Stats().Links; links != 1 {
		t.Errorf("8 clients took %d links, want 1", links)
	}
}

func TestWhatKeepsOffTheSharedLink(t *testing.T) {
	t.Parallel()
	b := open(t, redistest.Start(t, "--client-output-buffer-limit", "normal 64mb 0 0").URL())
	c := connect(t, b)
	// A CLIENT ID in the same pipeline would itself be isolated, so the link is found by its last command.
	linkOf := func(kind backend.LinkKind, call *backend.Call) string {
		c.do(kind, call)
		for line := range strings.Lines(c.do(backend.Control, read("client", "list")).Str) {
			if strings.Contains(line, " cmd="+string(call.Args[0])+" ") {
				return strings.Fields(line)[0]
			}
		}
		t.Fatalf("no connection has run %s last", call.Args[0])
		return ""
	}
	shared := linkOf(backend.Shared, write("incr", "n"))
	for _, test := range []struct {
		what   string
		kind   backend.LinkKind
		call   *backend.Call
		shares bool
	}{
		{"a short write", backend.Shared, write("decr", "n"), true},
		{"a read", backend.Shared, read("strlen", "n"), false},
		{"a large write", backend.Shared, write("set", "k", strings.Repeat("v", 300<<10)), false},
		{"a write whose reply may pass the output limit", backend.Shared, write("spop", "s", "1000"), false},
		{"a borrowed link", backend.Borrowed, write("incrby", "n", "2"), false},
	} {
		if got := linkOf(test.kind, test.call) == shared; got != test.shares {
			t.Errorf("%s: on the writers' shared link = %v, want %v", test.what, got, test.shares)
		}
	}
}

func TestALinkHasItsClientsProfile(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.SetUser("app", "~*", "+@all")
	b := open(t, server.URL())
	c := connectAs(t, b, backend.Profile{User: "app", Password: "app", DB: 3, RESP3: true})
	info := c.do(backend.Shared, read("client", "info")).Str
	missing := read("get", "missing")
	c.do(backend.Shared, missing)
	if !strings.Contains(info, " db=3 ") || !strings.Contains(info, " user=app ") || string(missing.Reply) != "_\r\n" {
		t.Errorf("got %q and %q, want the user app in database 3, and RESP3's null", info, missing.Reply)
	}
	c.SetProfile(backend.Profile{User: "app", Password: "wrong"})
	if reply := c.do(backend.Shared, write("set", "k", "v")); !reply.Is("WRONGPASS") {
		t.Errorf("SET with a wrong password = %+v, want WRONGPASS", reply)
	}
	if server.Client().Exists(t.Context(), "k").Val() != 0 {
		t.Error("a call has run behind a login that failed")
	}
}

func TestALongReplyStreamsPastTheClientsLimit(t *testing.T) {
	t.Parallel()
	server, value := redistest.Start(t), strings.Repeat("0123456789abcdef", 2*clientBytes/16)
	redistest.Must(t, server.Client().Set(t.Context(), "big", value, 0))
	b := open(t, server.URL())
	c, get := connect(t, b), read("get", "big")
	var got []byte
	sink := func(piece []byte) { got = append(got, piece...) }
	var pl backend.Pipeline
	pl.Start(t.Context(), c.Client, backend.Shared, []*backend.Call{get})
	pl.Await(get, sink)
	pl.StreamRest(get, sink)
	pl.Finish()
	if !bytes.Equal(got, resp.AppendBulk(nil, value)) || !get.Streamed() || c.Lost() != nil {
		t.Errorf("got %d bytes, streamed %v, lost %v; want all %d of the value, streamed", len(got), get.Streamed(), c.Lost(), len(value))
	}

	c.do(backend.Shared, get) // without a sink it has to be held whole
	if !errors.Is(get.Err, backend.ErrOverflow) || !errors.Is(c.Lost(), backend.ErrOverflow) {
		t.Errorf("holding it: error %v, lost %v; want ErrOverflow for both", get.Err, c.Lost())
	}
	if held := b.Stats().BufferedBytes; held != 0 {
		t.Errorf("%d bytes are still counted, want 0", held)
	}
}

func TestOneClientAtATimePassesHalfTheMemory(t *testing.T) {
	t.Parallel()
	b := open(t, redistest.Start(t).URL())
	first, second := connect(t, b), connect(t, b)
	if err := first.Reserve(t.Context(), 2*totalBytes); err != nil {
		t.Fatalf("a reply larger than all memory gets %v, want the turn", err)
	}
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := second.Reserve(canceled, 1<<20); !errors.Is(err, backend.ErrNoRoom) {
		t.Errorf("a second client that cannot wait gets %v, want ErrNoRoom", err)
	}
	reserved := make(chan error)
	go func() { reserved <- second.Reserve(t.Context(), totalBytes) }()
	first.ReleaseReplies()
	if err := <-reserved; err != nil || b.Stats().BufferedBytes != totalBytes {
		t.Errorf("after the first has finished: error %v and %d bytes, want the second's %d", err, b.Stats().BufferedBytes, totalBytes)
	}
}

func TestHangUpLeavesTheElementForOthers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rdb, c := server.Client(), connect(t, open(t, server.URL()))
	blocked := func(n string) func() bool {
		return func() bool { return strings.Contains(rdb.Info(t.Context(), "clients").Val(), "blocked_clients:"+n) }
	}
	pop := write("blpop", "queue", "0")
	pop.Blocks = true
	var pl backend.Pipeline
	pl.Start(t.Context(), c.Client, backend.Borrowed, []*backend.Call{pop})
	redistest.Eventually(t, "BLPOP blocks", blocked("1"))
	pl.HangUp()
	pl.Await(pop, nil)
	if reusable := pl.Finish(); pop.Err == nil || reusable {
		t.Errorf("after HangUp: error %v, reusable %v; want an error, and not reusable", pop.Err, reusable)
	}
	redistest.Eventually(t, "the server drops BLPOP", blocked("0"))
}

func TestASubscriberGetsPushesAndIsLostWithItsLink(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rdb, c := server.Client(), connect(t, open(t, server.URL()))
	c.Pin(nil)
	subscribe := write("subscribe", "a", "b")
	subscribe.Subscription = "subscribe"
	c.Do(t.Context(), backend.Shared, subscribe)
	if n := bytes.Count(subscribe.Reply, []byte("subscribe")); n != 2 || len(c.Subscribed(false)) != 1 {
		t.Fatalf("SUBSCRIBE got %q, want both confirmations", subscribe.Reply)
	}
	redistest.Must(t, rdb.Publish(t.Context(), "b", "news"))
	redistest.Eventually(t, "the message comes", func() bool {
		c.FlushPushes()
		return bytes.Equal(c.pushes, resp.AppendCommand(nil, "message", "b", "news"))
	})
	redistest.Must(t, rdb.ClientKillByFilter(t.Context(), "type", "pubsub"))
	redistest.Eventually(t, "the client is lost", func() bool { return c.Lost() != nil })
}

func TestTransactions(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.SetUser("plain", "~*", "+@all", "-multi")
	ctx, rdb, b := t.Context(), server.Client(), open(t, server.URL())
	c := connect(t, b)
	incr := func(c *client, watched string) resp.Value {
		return c.Transact(ctx, backend.AnySlot, watched, false, []*backend.Call{write("incr", "n")}, nil).Value()
	}
	for want := int64(1); want <= 2; want++ { // the second finds its link inside MULTI already
		if reply := incr(c, ""); len(reply.Elems) != 1 || reply.Elems[0].Int != want {
			t.Fatalf("EXEC = %+v, want [%d]", reply, want)
		}
	}

	good, bad := write("incr", "n"), write("incr")
	if err := c.TryQueue(ctx, backend.AnySlot, true, good, bad); err != nil || good.Value().Str != "QUEUED" || !bad.Is("ERR") {
		t.Errorf("TryQueue: %v, %q and %q; want QUEUED and a refusal", err, good.Reply, bad.Reply)
	}
	if reply := incr(connectAs(t, b, backend.Profile{User: "plain", Password: "plain"}), ""); !reply.Is("NOPERM") {
		t.Errorf("a user without MULTI gets %+v, want NOPERM", reply)
	}
	watch := write("watch", "watched")
	c.do(backend.Owned, watch)
	redistest.Must(t, rdb.Set(ctx, "watched", "changed", 0))
	if reply := incr(c, watch.ServedBy()); reply.Kind != resp.NullArray {
		t.Errorf("EXEC after a watched key has changed = %+v, want a null", reply)
	}
	if n := rdb.Get(ctx, "n").Val(); n != "2" {
		t.Errorf("n = %s, want 2: none of the last three may have run", n)
	}
}
