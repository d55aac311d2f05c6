//go:build unix

package soak

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// valve holds up those who pass it while it is shut.
type valve struct{ mu sync.RWMutex }

func (v *valve) shut() (open func()) {
	v.mu.Lock()
	return sync.OnceFunc(v.mu.Unlock)
}

func (v *valve) pass() {
	v.mu.RLock()
	defer v.mu.RUnlock()
}

// relay is a server's public address.
type relay struct {
	listener net.Listener
	// passing is told of each step of the protocol before the server gets it, and again before the caller
	// gets the reply. It may hold the step up, once it has called flush to send on what came before.
	passing func(step string, answered bool, flush func())
	// answered is told of each call that the server has carried out, before the caller is.
	answered func(*call)

	calls  valve        // on the way to the server
	stream valve        // on the way to its replica
	owed   atomic.Int64 // calls that await their reply

	mu     sync.Mutex
	target string // empty while nobody may connect
	links  map[*link]bool
}

// link is one connection through a relay.
type link struct {
	client, server net.Conn
	replica        atomic.Bool // it has asked for the replication stream

	mu      sync.Mutex
	waiting []*call
}

func newRelay(t *testing.T) *relay {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &relay{listener: listener, links: map[*link]bool{}}
	t.Cleanup(func() {
		_ = listener.Close()
		r.leadTo("")
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(client)
		}
	}()
	return r
}

func (r *relay) addr() string { return r.listener.Addr().String() }

// leadTo closes every connection, and sends new ones to target. Without one it closes those too.
func (r *relay) leadTo(target string) {
	r.mu.Lock()
	r.target = target
	r.mu.Unlock()
	r.cut(func(*link) bool { return true })
}

func (r *relay) cut(which func(*link) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.links {
		if which(l) {
			l.close()
		}
	}
}

func (l *link) close() { _, _ = l.client.Close(), l.server.Close() }

func (r *relay) connect(client net.Conn) *link {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.target == "" {
		return nil
	}
	server, err := net.DialTimeout("tcp", r.target, doorTimeout)
	if err != nil {
		return nil
	}
	l := &link{client: client, server: server}
	r.links[l] = true
	return l
}

func (r *relay) serve(client net.Conn) {
	l := r.connect(client)
	if l == nil {
		_ = client.Close()
		return
	}
	var both sync.WaitGroup
	for _, pump := range []func(*link){r.pumpCalls, r.pumpReplies} {
		both.Go(func() {
			defer l.close()
			pump(l)
		})
	}
	both.Wait()
	r.owed.Add(-int64(len(l.waiting)))
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.links, l)
}

func (r *relay) pumpCalls(l *link) {
	requests := resp.Requests{MaxArgs: 1 << 20, MaxArgBytes: 1 << 30}
	out := bufio.NewWriterSize(l.server, 64<<10)
	flush := func() { _ = out.Flush() } // the error stays, and ends the loop
	for out.Flush() == nil && requests.Fill(l.client) == nil {
		for {
			args, err := requests.Next()
			if err != nil {
				return
			} else if args == nil {
				break
			}
			c := newCall(args)
			if bytes.EqualFold(args[0], []byte("psync")) {
				l.replica.Store(true)
			}
			if c.step != "" {
				r.passing(c.step, false, flush)
			}
			if !l.replica.Load() {
				r.calls.pass()
				r.owed.Add(1)
				l.mu.Lock()
				l.waiting = append(l.waiting, c)
				l.mu.Unlock()
			}
			_, _ = out.Write(c.bytes)
		}
	}
}

func (r *relay) pumpReplies(l *link) {
	in, out := bufio.NewReaderSize(l.server, 64<<10), bufio.NewWriterSize(l.client, 64<<10)
	flush := func() { _ = out.Flush() } // the error stays, and ends the loop
	for in.Buffered() > 0 || out.Flush() == nil {
		if _, err := in.Peek(1); err != nil {
			return
		}
		if l.replica.Load() {
			_, _ = io.Copy(valved{&r.stream, l.client}, in) // it ends when either side closes
			return
		}
		reply, err := resp.Read(in)
		if err != nil {
			return
		}
		if c := r.match(l, reply); c != nil && !c.refusedBy(reply) {
			r.answered(c)
			if c.step != "" {
				r.passing(c.step, true, flush)
			}
		}
		_, _ = out.Write(reply)
	}
}

// match returns the call that a reply answers, or nil for a message that the server has sent unasked.
func (r *relay) match(l *link, reply []byte) *call {
	l.mu.Lock()
	defer l.mu.Unlock()
	if reply[0] == '>' || len(l.waiting) == 0 {
		return nil
	}
	c := l.waiting[0]
	l.waiting = l.waiting[1:]
	r.owed.Add(-1)
	return c
}

type valved struct {
	valve *valve
	to    io.Writer
}

func (v valved) Write(data []byte) (int, error) {
	v.valve.pass()
	return v.to.Write(data)
}
