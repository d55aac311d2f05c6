package splittest

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Mishap is what happens to one request on a Network.
type Mishap int

// The mishaps. After each, the sender sees an error and cannot know whether the request has run.
const (
	Cut       Mishap = iota // the link breaks at some byte of the request
	LostReply               // the request runs, and its reply times out
	Late                    // the sender times out, and the request runs afterwards
)

// Network is the links of one process, with faults on demand. The zero value has none.
type Network struct {
	paused  sync.RWMutex
	delays  sync.Map // by address
	pending atomic.Pointer[mishap]
	late    sync.WaitGroup
}

type mishap struct {
	kind Mishap
	hits func(request []byte) bool
}

// Around returns servers whose clients use this network.
func (n *Network) Around(servers Servers) Servers {
	return Servers{URL: servers.URL, Client: func() redis.UniversalClient {
		rdb := servers.Client()
		if cluster, ok := rdb.(*redis.ClusterClient); ok {
			cluster.OnNewNode(func(node *redis.Client) { node.AddHook(dialHook{n}) })
		} else {
			rdb.AddHook(dialHook{n})
		}
		return rdb
	}}
}

// Pause holds every request back until resume is called, as if the process were stopped just before it sends.
func (n *Network) Pause() (resume func()) {
	n.paused.Lock()
	return sync.OnceFunc(n.paused.Unlock)
}

// Delay makes every request to one address take longer.
func (n *Network) Delay(addr string, by time.Duration) { n.delays.Store(addr, by) }

// Strike lets a mishap befall the next request that hits selects, or the next of all if that is nil.
func (n *Network) Strike(kind Mishap, hits func(request []byte) bool) {
	n.pending.Store(&mishap{kind, hits})
}

// Struck reports whether the last Strike has happened.
func (n *Network) Struck() bool { return n.pending.Load() == nil }

// Settle returns once every late request has run. Nothing may be sent meanwhile.
func (n *Network) Settle() { n.late.Wait() }

type dialHook struct{ *Network }

func (dialHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (dialHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h dialHook) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &link{Conn: conn, network: h.Network}, nil
	}
}

type link struct {
	net.Conn
	network *Network
	broken  atomic.Pointer[error] // once it is set, the sender has no part in Conn
}

func (l *link) Write(request []byte) (int, error) {
	n := l.network
	n.paused.RLock()
	delay, _ := n.delays.Load(l.RemoteAddr().String())
	n.paused.RUnlock()
	if delay != nil {
		time.Sleep(delay.(time.Duration))
	}
	if err := l.broken.Load(); err != nil {
		return 0, *err
	}
	m := n.pending.Load()
	if m == nil || m.hits != nil && !m.hits(request) || !n.pending.CompareAndSwap(m, nil) {
		return l.Conn.Write(request)
	}
	sent, err := string(request), os.ErrDeadlineExceeded
	deliver := func() {
		defer l.Conn.Close()
		_ = l.SetDeadline(time.Now().Add(time.Minute))
		_, _ = io.WriteString(l.Conn, sent)
		_ = l.Conn.(*net.TCPConn).CloseWrite()
		_, _ = io.Copy(io.Discard, l.Conn) // the server hangs up when it has read all
	}
	if m.kind == Cut {
		sent, err = sent[:rand.IntN(len(sent)+1)], io.EOF
	}
	l.broken.Store(&err)
	if m.kind == Late {
		n.late.Go(func() {
			time.Sleep(rand.N(100 * time.Millisecond))
			deliver()
		})
	} else {
		deliver()
	}
	return len(request), nil
}

func (l *link) Read(reply []byte) (int, error) {
	if err := l.broken.Load(); err != nil {
		return 0, *err
	}
	return l.Conn.Read(reply)
}

func (l *link) SetReadDeadline(t time.Time) error {
	if l.broken.Load() != nil {
		return nil
	}
	return l.Conn.SetReadDeadline(t)
}

func (l *link) Close() error {
	if l.broken.Load() != nil {
		return nil
	}
	return l.Conn.Close()
}
