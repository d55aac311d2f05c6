package keyspace

import (
	"bufio"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// shardsAge is for how long the list of primaries is taken to hold, and for how long one that cannot be reached is not tried again.
const shardsAge = 5 * time.Second

// direct is an upstream.Conn for long pipelines of short calls, on which go-redis spends more time than the server does.
// It writes to a bare connection to each primary. Whatever does not simply get its answer there goes through the
// deployment's client, which knows about redirects and failovers. So a call must be safe to repeat, and must not
// depend on the order of the others. It is not safe for concurrent use.
type direct struct {
	upstream.Conn
	d      *topology.Deployment
	shards []topology.Shard // nil while the client gets every call
	listed time.Time
	links  map[string]*link
}

type link struct {
	net.Conn
	in    *bufio.Reader
	calls []*upstream.Call
	out   []byte
}

func (c *direct) Do(ctx context.Context, calls ...*upstream.Call) {
	if len(calls) == 0 {
		return
	}
	if time.Since(c.listed) > shardsAge {
		c.shards, _ = c.d.Shards(ctx) // the client reports what is wrong
		c.listed = time.Now()
	}
	if c.shards == nil {
		c.Conn.Do(ctx, calls...)
		return
	}
	if err := c.exchange(ctx, calls); err != nil {
		c.close()
		c.shards, c.listed = nil, time.Now()
		c.Conn.Do(ctx, calls...)
		return
	}
	if slices.ContainsFunc(calls, misdirected) {
		c.listed = time.Time{}
		c.Conn.Do(ctx, slices.DeleteFunc(slices.Clone(calls), func(call *upstream.Call) bool { return !misdirected(call) })...)
	}
}

// misdirected reports whether a call has reached a server that is not its key's primary. Redis 6.2 puts a script's name first.
func misdirected(call *upstream.Call) bool {
	return call.Reply.Kind == resp.Error && (call.Reply.Is("MOVED") || call.Reply.Is("ASK") || strings.Contains(call.Reply.Str, "READONLY"))
}

// exchange writes to all primaries before it reads from any, so that they work at the same time.
func (c *direct) exchange(ctx context.Context, calls []*upstream.Call) (err error) {
	var used []*link
	var l *link
	var addr string
	for _, call := range calls {
		owner := c.shards[0].Primary
		if len(c.shards) > 1 {
			owner = topology.Owner(c.shards, keyname.Slot(call.Args[call.Key]))
		}
		if owner != addr {
			if l, err = c.link(ctx, owner); err != nil {
				return err
			}
			addr = owner
		}
		if len(l.calls) == 0 {
			used = append(used, l)
		}
		l.calls, l.out = append(l.calls, call), resp.AppendCommand(l.out, call.Args...)
	}
	defer context.AfterFunc(ctx, func() {
		for _, l := range used {
			_ = l.Close() // this only ends the wait
		}
	})()
	for _, l := range used {
		if err := l.send(); err != nil {
			return err
		}
	}
	for _, l := range used {
		if err := l.receive(); err != nil {
			return err
		}
	}
	return nil
}

func (c *direct) link(ctx context.Context, addr string) (*link, error) {
	if l := c.links[addr]; l != nil {
		return l, nil
	}
	conn, err := c.d.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	l := &link{Conn: conn, in: bufio.NewReaderSize(conn, 16<<10)}
	c.links[addr] = l
	if c.d.Address.DB == 0 {
		return l, nil
	}
	choose := upstream.Keyed("select", strconv.Itoa(c.d.Address.DB))
	l.calls, l.out = []*upstream.Call{choose}, resp.AppendCommand(nil, choose.Args...)
	if err := l.send(); err != nil {
		return nil, err
	}
	return l, errors.Join(l.receive(), choose.Failure())
}

func (l *link) send() error {
	if err := l.SetDeadline(time.Now().Add(topology.ReadTimeout)); err != nil {
		return err
	}
	_, err := l.Write(l.out)
	l.out = l.out[:0]
	return err
}

func (l *link) receive() error {
	for _, call := range l.calls {
		kind, err := l.in.Peek(1)
		if err != nil {
			return err
		}
		var reply []byte
		if kind[0] == ':' { // most replies are numbers, and this way they are not copied
			reply, err = l.in.ReadSlice('\n')
		} else {
			reply, err = resp.Read(l.in)
		}
		if err != nil {
			return err
		}
		if call.Reply, call.Err = resp.Parse(reply); call.Err != nil {
			return call.Err
		}
	}
	l.calls = l.calls[:0]
	return nil
}

func (c *direct) close() {
	for _, l := range c.links {
		_ = l.Close() // no call is waiting for its answer
	}
	clear(c.links)
}
