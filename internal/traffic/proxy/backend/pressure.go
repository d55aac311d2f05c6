package backend

import (
	"context"
	"errors"
	"slices"
	"time"
)

// A link's reader is often faster than an application. This file slows it down before a wave's buffer passes a limit.

const (
	// highWater is the backlog at which a link waits for its client, if it may.
	highWater = 4 << 20
	// pageRoom is what a wave may buffer without a turn when memory is short. The engine's pages are smaller.
	pageRoom = 2 << 20
)

var errEvicted = errors.New("another client's reply holds up the connection")

// pressure is how a wave's buffer stands. The zero value needs nothing.
type pressure struct {
	behind  bool // the owner is working off a backlog
	urgent  bool // the buffer must not grow as it pleases
	over    bool // it is past a limit
	mayWait bool // a turn would help
	client  *Client
	ctx     context.Context
}

// gauge needs w.mu. It charges the wave's buffer to the limits.
func (w *Wave) gauge() pressure {
	if w.buffered < meterStep {
		return pressure{}
	}
	c := w.client
	m := &c.backend.memory
	p := pressure{behind: w.ownerBehind(), over: !w.meter.Set(w.buffered), client: c, ctx: w.ctx}
	p.urgent = p.over || w.buffered > pageRoom && m.short() && m.holder.Load() != c
	p.mayWait = !p.behind && c.door != nil && c.withinOwnLimit()
	return p
}

// ownerBehind needs w.mu. It reports whether there is a backlog that the owner is working off, not one that it must wait out.
func (w *Wave) ownerBehind() bool {
	if w.buffered < meterStep || w.err != nil || !w.draining {
		return false
	}
	b := w.client.backend
	return b.memory.short() || int64(w.buffered) > min(highWater, b.opts.ClientBytes/4)
}

// relieve runs on the reader after a piece of a reply to w.
func (l *link) relieve(w *Wave, p pressure) {
	switch {
	case p.behind && l.hold(w, p.urgent):
		w.awaitOwner(time.Time{})
		l.unhold()
	case !p.urgent:
	case p.mayWait && l.hold(w, true):
		if p.client.backend.memory.await(p.ctx, p.client, 0, func() bool { return w.needsRoom() && !l.ended() }) != nil && !l.ended() {
			w.overflow()
		}
		l.unhold()
		if !w.needsRoom() {
			p.client.backend.memory.endTurn(p.client) // it may have come after the client's last Rest
		}
	case !p.over:
	case p.behind:
		lastChance := p.client.backend.opts.StallTimeout / 2 // other clients' writes wait meanwhile
		deadline := time.Now().Add(lastChance)
		defer time.AfterFunc(lastChance, w.wake).Stop()
		if !w.awaitOwner(deadline) {
			w.overflow()
		}
	case !p.mayWait || !p.client.backend.memory.tryTurn(p.client):
		w.overflow()
	}
}

// owes reports whether the link has replies to give to w, which therefore cannot finish.
func (l *link) owes(w *Wave) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.queue[l.head:], func(c *Call) bool { return c != nil && c.wave == w })
}

// hold closes the link to other clients, if it owes replies to nobody but w.
// With evict, it first sends the others' calls elsewhere, if all of them can be repeated.
func (l *link) hold(w *Wave, evict bool) bool {
	l.mu.Lock()
	owed := l.queue[l.head:]
	foreign := func(c *Call) bool { return c != nil && c.wave != w }
	held := !slices.ContainsFunc(owed, func(c *Call) bool { return foreign(c) && (!evict || !c.repeatable()) })
	var evicted []*Call
	for i := 0; held && i < len(owed); i++ {
		if foreign(owed[i]) {
			evicted, owed[i], l.retired = append(evicted, owed[i]), nil, true
		}
	}
	l.held = held
	l.mu.Unlock()
	for _, c := range evicted {
		c.wave.abort(c, &Failure{Node: l.node, Cause: errEvicted})
	}
	return held
}

func (l *link) unhold() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = false
}

// awaitOwner waits until the owner has caught up, or needs a link to go on. It reports
// false if it is woken after the deadline, unless that is zero.
func (w *Wave) awaitOwner(deadline time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.ownerBehind() {
		if !deadline.IsZero() && !time.Now().Before(deadline) {
			return false
		}
		w.changed.Wait()
	}
	return true
}

func (w *Wave) needsRoom() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err == nil && w.buffered >= meterStep
}

// overflow gives up the wave and its client, unless the buffer has gone meanwhile.
func (w *Wave) overflow() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil && w.buffered >= meterStep {
		w.err = ErrOverflow
		w.changed.Broadcast()
		w.client.lose(ErrOverflow)
	}
}
