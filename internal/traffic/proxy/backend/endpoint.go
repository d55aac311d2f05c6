package backend

import (
	"bufio"
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// failoverSpan is how long after its last primary an address still counts as failing over.
	// Later it is taken for a replica's on purpose, and READONLY goes to the client at once.
	failoverSpan = time.Minute
	// replicaDialGap spaces out the new connections to such an address.
	replicaDialGap = 2 * time.Second
	witnessSilence = time.Second
	witnessTimeout = 2 * time.Second
)

// endpoint follows a deployment that has neither Sentinels nor cluster mode. A failover there points the
// address at another server and leaves open connections where they are. So one connection, the witness,
// keeps asking its server's role. When that is no primary, a new connection shows where the address leads.
type endpoint struct {
	backend     *Backend
	lastPrimary atomic.Pointer[time.Time]       // when the address last led to one
	looks       atomic.Int64                    // how many have ended
	stay        atomic.Pointer[context.Context] // ends when the address is found to lead elsewhere

	// Only look uses these.
	witness  *witness // nil until the address has answered
	lastDial time.Time
	hidesID  bool               // the server has refused INFO
	leave    context.CancelFunc // ends stay
}

func (e *endpoint) beginStay() {
	stay, leave := context.WithCancel(e.backend.ctx)
	e.stay.Store(&stay)
	e.leave = leave
}

// WhileInPlace runs work until ctx ends, and starts it again whenever the deployment's address
// has come to lead to another server. It is for work that has connections of its own.
func (b *Backend) WhileInPlace(ctx context.Context, work func(context.Context)) {
	if b.endpoint == nil {
		work(ctx)
		return
	}
	for ctx.Err() == nil && b.ctx.Err() == nil {
		here, cancel := context.WithCancel(ctx)
		release := context.AfterFunc(*b.endpoint.stay.Load(), cancel)
		work(here)
		<-here.Done()
		release()
	}
}

// look dismisses the links that are not where the address leads.
func (e *endpoint) look() {
	defer e.looks.Add(1)
	links, was, now := e.backend.allLinks(), gone, gone
	if e.witness != nil {
		was = e.witness.role
		now = e.witness.ask(witnessSilence)
	}
	if now == replica || now == primary && was == replica {
		for _, l := range links {
			l.onReplica.Store(now == replica)
		}
	}
	if now != primary && (now != replica || e.failingOver() || time.Since(e.lastDial) > replicaDialGap) {
		now = e.dialAfresh(links, now)
	}
	if now != primary {
		return
	}
	e.lastPrimary.Store(new(time.Now()))
	for _, l := range links {
		if l.onReplica.Load() {
			l.dismiss()
		}
	}
}

// dialAfresh returns the role of the server that a new connection reaches. Old is what the witness has said.
func (e *endpoint) dialAfresh(links []*link, old role) role {
	e.lastDial = time.Now()
	fresh := e.dial()
	if fresh == nil {
		return gone
	}
	if old == replica && fresh.role == replica {
		fresh.close()
		return replica
	}
	if w := e.witness; w != nil {
		moved := old == replica
		if w.id != "" && fresh.id != "" {
			moved = moved || w.id != fresh.id
		} else if old == silent { // a server that was only busy has answered both by now
			moved = w.ask(witnessSilence) == silent
		}
		w.close()
		if moved {
			e.move(links)
		}
	}
	e.witness = fresh
	return fresh.role
}

func (e *endpoint) move(links []*link) {
	e.backend.opts.Log.Info("the address leads to another server", "address", e.backend.Node(AnySlot))
	for _, l := range links {
		l.dismiss()
	}
	leave := e.leave
	e.beginStay() // first, so that work which starts again does not find the one that has ended
	leave()
}

func (e *endpoint) failingOver() bool {
	last := e.lastPrimary.Load()
	return last != nil && time.Since(*last) < failoverSpan
}

// awaitMove is for a call that l has refused as a replica would. It reports whether the server is one, and the
// address has come to lead to a primary in time. A script can make up any error, so its word is not enough.
func (e *endpoint) awaitMove(ctx context.Context, l *link, until time.Time) bool {
	for first := e.looks.Load(); ; {
		looked := e.looks.Load() > first+1 // the one under way may have asked too early
		if l.onReplica.Load() && l.spent() {
			return true
		}
		e.backend.doubt()
		if !e.failingOver() || looked && !l.onReplica.Load() || time.Now().After(until) {
			return false
		}
		if upstream.Sleep(ctx, refreshGap/5) != nil || e.backend.ctx.Err() != nil {
			return false
		}
	}
}

// role is what is known of a witness's server.
type role uint8

const (
	gone role = iota
	silent
	replica
	primary
)

// roleIn reads a reply to HELLO, which no ACL can forbid. A server that does not say counts as a primary.
func roleIn(hello resp.Value) role {
	for pair := range slices.Chunk(hello.Elems, 2) {
		if len(pair) == 2 && pair[0].Str == "role" && pair[1].Str != "master" {
			return replica
		}
	}
	return primary
}

// witness is a connection that stays with the server that it first reached.
type witness struct {
	conn    net.Conn
	in      *bufio.Reader
	id      string    // the server's run_id, if it tells
	role    role      // the last answer
	pending chan role // not nil while an answer is owed
	release func() bool
}

// dial returns nil if the address does not answer.
func (e *endpoint) dial() *witness {
	b := e.backend
	ctx, cancel := context.WithTimeout(b.ctx, witnessTimeout)
	defer cancel()
	conn, err := b.deployment.Dial(ctx, b.Node(AnySlot))
	if err != nil {
		return nil
	}
	w := &witness{conn: conn, in: bufio.NewReader(conn), release: context.AfterFunc(b.ctx, func() { _ = conn.Close() })}
	_ = conn.SetDeadline(time.Now().Add(witnessTimeout)) // fails only when closed
	if !e.hidesID {
		info, _ := roundTrip(conn, w.in, "info", "server") // if the connection has failed, readRole finds that out
		w.id, e.hidesID = topology.ParseInfo(info.Str)["run_id"], info.Is("NOPERM")
	}
	if w.role = w.readRole(); w.role == gone || conn.SetDeadline(time.Time{}) != nil {
		w.close()
		return nil
	}
	return w
}

func (w *witness) close() {
	w.release()
	_ = w.conn.Close() // it may be closed already
}

func (w *witness) readRole() role {
	reply, err := roundTrip(w.conn, w.in, "hello")
	if reply.Kind == resp.Error { // some services lack HELLO
		reply, err = roundTrip(w.conn, w.in, "info", "replication")
	}
	switch {
	case err != nil:
		return gone
	case topology.ParseInfo(reply.Str)["role"] == "slave":
		return replica
	}
	return roleIn(reply)
}

// ask returns the server's role, or silent if that takes too long. The next call then goes on waiting.
func (w *witness) ask(patience time.Duration) role {
	if w.pending == nil {
		answer := make(chan role, 1)
		w.pending = answer
		go func() { answer <- w.readRole() }()
	}
	select {
	case w.role = <-w.pending:
		w.pending = nil
		return w.role
	case <-time.After(patience):
		return silent
	}
}
