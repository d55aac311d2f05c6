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
	probeSilence   = time.Second
	probeTimeout   = 2 * time.Second
)

// endpoint follows a deployment that has neither Sentinels nor cluster mode, such as a managed service behind one DNS name. A
// failover there points the address at another server, but open connections stay with the old one. So one connection, the probe,
// keeps asking its server for its role. When the answer is not "primary", a new connection shows where the address leads now.
type endpoint struct {
	backend     *Backend
	lastPrimary atomic.Pointer[time.Time]       // when the address last led to one
	checks      atomic.Int64                    // how many calls of check have ended
	current     atomic.Pointer[context.Context] // ends when the address is found to lead elsewhere

	// Only check uses these.
	probe      *probe // nil until the address has answered
	lastDial   time.Time
	hidesID    bool // the server has refused INFO
	endCurrent context.CancelFunc
}

func (e *endpoint) renewCurrent() {
	current, endCurrent := context.WithCancel(e.backend.ctx)
	e.current.Store(&current)
	e.endCurrent = endCurrent
}

// RestartOnMove runs work until ctx ends, and starts it again whenever the deployment's address
// has come to lead to another server. It is for work that has connections of its own.
func (b *Backend) RestartOnMove(ctx context.Context, work func(context.Context)) {
	if b.endpoint == nil {
		work(ctx)
		return
	}
	for ctx.Err() == nil && b.ctx.Err() == nil {
		here, cancel := context.WithCancel(ctx)
		release := context.AfterFunc(*b.endpoint.current.Load(), cancel)
		work(here)
		<-here.Done()
		release()
	}
}

// check asks the probe for its role, and deposes the links to a server that the address no longer leads to.
func (e *endpoint) check() {
	defer e.checks.Add(1)
	links, was, now := e.backend.allLinks(), gone, gone
	if e.probe != nil {
		was = e.probe.role
		now = e.probe.ask(probeSilence)
	}
	if now == replica || now == primary && was == replica {
		for _, l := range links {
			l.onReplica.Store(now == replica)
		}
	}
	if now != primary && (now != replica || e.failingOver() || time.Since(e.lastDial) > replicaDialGap) {
		now = e.redial(links, now)
	}
	if now != primary {
		return
	}
	e.lastPrimary.Store(new(time.Now()))
	for _, l := range links {
		if l.onReplica.Load() {
			l.depose()
		}
	}
}

// redial returns the role of the server that a new connection reaches. Old is what the probe has said.
func (e *endpoint) redial(links []*link, old role) role {
	e.lastDial = time.Now()
	fresh := e.dial()
	if fresh == nil {
		return gone
	}
	if old == replica && fresh.role == replica {
		fresh.close()
		return replica
	}
	if p := e.probe; p != nil {
		moved := old == replica
		if p.id != "" && fresh.id != "" {
			moved = moved || p.id != fresh.id
		} else if old == silent { // a server that was only busy has answered both by now
			moved = p.ask(probeSilence) == silent
		}
		p.close()
		if moved {
			e.move(links)
		}
	}
	e.probe = fresh
	return fresh.role
}

func (e *endpoint) move(links []*link) {
	e.backend.opts.Log.Info("the address leads to another server", "address", e.backend.Node(AnySlot))
	for _, l := range links {
		l.depose()
	}
	endCurrent := e.endCurrent
	e.renewCurrent() // first, so that work which starts again does not find the one that has ended
	endCurrent()
}

func (e *endpoint) failingOver() bool {
	last := e.lastPrimary.Load()
	return last != nil && time.Since(*last) < failoverSpan
}

// awaitMove is for a call that got READONLY or the like on l. It waits until l is deposed, and reports whether that happened in
// time, so that the call can be repeated on the new primary. The error alone is not enough, because a script that has written can
// return any error; the probe must confirm that the server is a replica.
func (e *endpoint) awaitMove(ctx context.Context, l *link, until time.Time) bool {
	for first := e.checks.Load(); ; {
		checked := e.checks.Load() > first+1 // the one under way may have asked too early
		if l.onReplica.Load() && l.deposedOrEnded() {
			return true
		}
		e.backend.refreshSoon()
		if !e.failingOver() || checked && !l.onReplica.Load() || time.Now().After(until) {
			return false
		}
		if upstream.Sleep(ctx, refreshGap/5) != nil || e.backend.ctx.Err() != nil {
			return false
		}
	}
}

// role is what is known of a probe's server.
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

// probe is a connection that stays with the server that it first reached.
type probe struct {
	conn    net.Conn
	in      *bufio.Reader
	id      string    // the server's run_id, if it tells
	role    role      // the last answer
	pending chan role // not nil while an answer is owed
	release func() bool
}

// dial returns nil if the address does not answer.
func (e *endpoint) dial() *probe {
	b := e.backend
	ctx, cancel := context.WithTimeout(b.ctx, probeTimeout)
	defer cancel()
	conn, err := b.deployment.Dial(ctx, b.Node(AnySlot))
	if err != nil {
		return nil
	}
	p := &probe{conn: conn, in: bufio.NewReader(conn), release: context.AfterFunc(b.ctx, func() { _ = conn.Close() })}
	_ = conn.SetDeadline(time.Now().Add(probeTimeout)) // fails only when closed
	if !e.hidesID {
		info, _ := roundTrip(conn, p.in, "info", "server") // if the connection has failed, readRole finds that out
		p.id, e.hidesID = topology.ParseInfo(info.Str)["run_id"], info.Is("NOPERM")
	}
	if p.role = p.readRole(); p.role == gone || conn.SetDeadline(time.Time{}) != nil {
		p.close()
		return nil
	}
	return p
}

func (p *probe) close() {
	p.release()
	_ = p.conn.Close() // it may be closed already
}

func (p *probe) readRole() role {
	reply, err := roundTrip(p.conn, p.in, "hello")
	if reply.Kind == resp.Error { // some services lack HELLO
		reply, err = roundTrip(p.conn, p.in, "info", "replication")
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
func (p *probe) ask(maxWait time.Duration) role {
	if p.pending == nil {
		answer := make(chan role, 1)
		p.pending = answer
		go func() { answer <- p.readRole() }()
	}
	select {
	case p.role = <-p.pending:
		p.pending = nil
		return p.role
	case <-time.After(maxWait):
		return silent
	}
}
