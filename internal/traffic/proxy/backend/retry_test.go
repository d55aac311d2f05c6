package backend_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/backend"
)

// relay stands before a server. While drops is above zero, it closes a connection in place of passing on a reply that has
// the word "lost". So the command has run and its reply never comes, which no server does on demand.
func relay(t *testing.T, server string, drops *atomic.Int64) (url string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(front net.Conn) {
		defer front.Close()
		back, err := new(net.Dialer).DialContext(t.Context(), "tcp", server)
		if err != nil {
			return
		}
		defer back.Close()
		go func() { _, _ = io.Copy(back, front) }()
		for buf := make([]byte, 64<<10); ; {
			n, err := back.Read(buf)
			if err != nil || bytes.Contains(buf[:n], []byte("\r\nlost\r\n")) && drops.Add(-1) >= 0 {
				return
			}
			_, _ = front.Write(buf[:n])
		}
	}
	go func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			go serve(front)
		}
	}()
	return "redis://" + listener.Addr().String()
}

func TestOnlyAReadIsRepeatedWhenItsReplyIsLost(t *testing.T) {
	t.Parallel()
	var drops atomic.Int64
	server := redistest.Start(t)
	rdb, b := server.Client(), open(t, relay(t, server.Addr, &drops))
	c := connect(t, b)
	redistest.Must(t, rdb.RPush(t.Context(), "list", "lost", "lost", "lost"))

	drops.Store(1)
	pop := write("lpop", "list")
	c.do(backend.Shared, pop)
	if failure, ok := errors.AsType[*backend.Failure](pop.Err); !ok || !failure.Sent {
		t.Errorf("LPOP: error %v, want one that says it may have run", pop.Err)
	}
	if left := rdb.LLen(t.Context(), "list").Val(); left != 2 || b.Stats().Lost != 1 {
		t.Errorf("%d elements are left and %d calls counted as lost, want 2 and 1", left, b.Stats().Lost)
	}

	drops.Store(1)
	if reply := c.do(backend.Shared, read("lindex", "list", "0")); reply.Str != "lost" {
		t.Errorf("LINDEX = %+v, want the element", reply)
	}

	drops.Store(100)
	if reply := c.do(backend.Shared, read("lindex", "list", "0")); reply.Err() == nil || drops.Load() != 98 {
		t.Errorf("a read that breaks every link = %+v after %d attempts, want an error after 2", reply, 100-drops.Load())
	}
}

func TestRedirects(t *testing.T) {
	t.Parallel()
	cluster, outsider := redistest.StartCluster(t, 2, 0), redistest.Start(t)
	b, slot := open(t, cluster.URL()), keyname.Slot("k")
	c, home := connect(t, b), cluster.FirstOwner(slot)
	do := func(args ...string) *backend.Call {
		call := write(args...)
		call.Slot = slot
		c.do(backend.Shared, call)
		return call
	}

	forged := do("eval", "return redis.error_reply(ARGV[1])", "1", "k", fmt.Sprintf("MOVED %d %s", slot, outsider.Addr))
	if !forged.Is("MOVED") || forged.ServedBy() == outsider.Addr {
		t.Errorf("a script's MOVED gave %q from %s, want it passed on and not followed out of the cluster", forged.Reply, forged.ServedBy())
	}

	n, target := int64(0), cluster.Primaries[1-home]
	incr := func() {
		n++
		if call := do("incr", "k"); call.Value().Int != n || n > 1 && call.ServedBy() != target.Addr {
			t.Errorf("INCR = %q from %s, want %d from the key's node", call.Reply, call.ServedBy(), n)
		}
	}
	incr()
	cluster.MoveSlot(slot, cluster.Primaries[home], target, incr) // which meets ASK
	incr()
	if n != 3 || b.Stats().Redirects == 0 {
		t.Errorf("%d calls and %d redirects, want 3 calls and a redirect", n, b.Stats().Redirects)
	}
}
