package backend

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// streamPiece is how much of a reply gathers before it is passed on unfinished.
const streamPiece = 32 << 10

// Way is the kind of link that a wave takes, unless its client has one of its own.
type Way uint8

const (
	// Shared is for ordinary commands.
	Shared Way = iota
	// Control is shared too, but never waits behind a slow command: it is for setting up a client, and SCRIPT KILL.
	Control
	// Alone is a link that is borrowed for the wave. It is for commands that block.
	Alone
	// Keep is a link that stays the client's own until Unwatch.
	Keep
)

// Sink takes the bytes of a reply in order. It may block, and must not keep them.
type Sink func(piece []byte)

// Wave is calls that are sent together. The zero value is ready. One goroutine uses it.
type Wave struct {
	ctx      context.Context
	client   *Client
	way      Way
	calls    []*Call
	reads    bool // whether all of them only read
	borrowed []*link
	giveUpAt time.Time // zero until the first retry
	retries  int
	verdicts map[*link]bool // for each link that has broken under a read, whether the wave seems to be the cause
	spare    []byte
	hungUp   atomic.Bool

	mu       sync.Mutex
	changed  sync.Cond
	wanted   *Call // what the owner waits for
	draining bool  // whether the owner gets on without waiting for a link
	sinking  bool  // whether that has a Sink
	buffered int
	meter    Meter
	err      error // why replies are no longer kept
}

// Do sends calls as one wave and waits for their outcomes, or until ctx ends.
func (c *Client) Do(ctx context.Context, way Way, calls ...*Call) {
	w := new(Wave)
	w.Start(ctx, c, way, calls)
	defer context.AfterFunc(ctx, func() { w.cancel(ctx.Err()) })()
	for _, call := range calls {
		w.Await(call, nil)
	}
	w.Finish()
}

// Start sends calls. The caller must Await each in order, and then Finish. When ctx ends, only retries do.
func (w *Wave) Start(ctx context.Context, client *Client, way Way, calls []*Call) {
	w.reset(ctx, client, way, calls)
	layout := client.backend.layout.Load()
	size, stalls := 0, false
	w.reads = true
	for _, c := range calls {
		if c.node = c.Node; c.node == "" {
			c.node = layout.node(c.Slot)
		}
		c.size = 0
		for _, arg := range c.Args {
			c.size += len(arg) + 16
		}
		size, stalls, w.reads = size+c.size, stalls || c.Stalls, w.reads && c.ReadOnly
	}
	if way <= Control && (size >= bulky || stalls) || way == Shared && client.backend.risky(calls, w.reads) {
		w.way = Alone
	}
	w.send()
}

func (w *Wave) reset(ctx context.Context, client *Client, way Way, calls []*Call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ctx, w.client, w.way, w.calls, w.giveUpAt, w.retries = ctx, client, way, calls, time.Time{}, 0
	w.changed.L, w.meter, w.err, w.draining, w.verdicts = &w.mu, client.Meter(), nil, true, nil
	for _, c := range calls {
		c.wave, c.Reply, c.Err, c.broken = w, c.Reply[:0], nil, false
		c.due, c.asking, c.final, c.done, c.streamed, c.order = true, false, false, false, false, 0
	}
}

// send gives the calls that are due to their links.
func (w *Wave) send() {
	client := w.client
	for i, c := range w.calls {
		if !c.due {
			continue
		}
		rest := w.calls[i:]
		if l := client.ownLink(c.node, w.way == Keep); l != nil {
			w.sendOn(l, rest)
			continue
		}
		if w.way == Alone || !w.sendShared(c.node, rest) {
			w.sendAlone(c.node, rest)
		}
	}
}

// sendShared sends nothing, and reports false, if the link is crowded.
func (w *Wave) sendShared(node string, calls []*Call) bool {
	pool, lanes, lane := w.client.pool, w.client.backend.opts.Links, w.client.lane
	if w.way == Control {
		lane = 2 * lanes
	} else if w.reads {
		lane += lanes
	}
	l := pool.shared(node, lane, nil)
	if l.isCrowded() {
		return false
	}
	for !l.send(calls) {
		if l = pool.shared(node, lane, l); l.ended() {
			w.sendOn(l, calls)
			break
		}
	}
	return true
}

// sendAlone borrows a link, unless an earlier attempt has left one.
func (w *Wave) sendAlone(node string, calls []*Call) {
	for _, l := range w.borrowed {
		if l.node == node && l.send(calls) {
			return
		}
	}
	l := w.client.pool.borrow(node, false)
	w.mu.Lock()
	w.borrowed = append(w.borrowed, l)
	w.mu.Unlock()
	if w.hungUp.Load() {
		l.fail(errClosed)
	}
	w.sendOn(l, calls)
}

// sendOn is for a link that has no alternative.
func (w *Wave) sendOn(l *link, calls []*Call) {
	if l.send(calls) {
		return
	}
	l.fail(errClosed)
	if owner := l.owner.Load(); owner != nil {
		owner.lose(l.failure())
	}
	for _, c := range calls {
		if c.due && c.node == l.node {
			c.due = false
			w.abort(c, &Failure{Node: l.node, Cause: l.failure()})
		}
	}
}

// Await waits for a call's final outcome. A long reply goes to sink as it comes, unless
// that is nil, but for its end. If it then breaks off, the client is lost.
func (w *Wave) Await(c *Call, sink Sink) {
	for w.wait(c, sink); !c.final && c.troubled(); w.wait(c, sink) {
		w.retry()
	}
	c.final = true
	if c.Torn() {
		w.client.lose(c.Err)
	}
}

// Pour gives sink the rest of an awaited call's reply, after the pushes that came before it.
func (w *Wave) Pour(c *Call, sink Sink) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pour(c, c.Reply, sink)
	if c.streamable() {
		c.Reply, c.streamed = nil, true
	}
}

func (w *Wave) wait(c *Call, sink Sink) {
	client := w.client
	listening := c.Blocks && sink != nil && client.owns.Load()
	if listening {
		client.blocked.Store(w)
		defer client.blocked.Store(nil)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for !c.done {
		switch {
		case w.err != nil:
			c.done, c.Err = true, w.err
		case sink != nil && c.streamable():
			piece := c.Reply
			c.Reply, w.spare = w.spare[:0], piece
			w.pour(c, piece, sink)
			c.streamed = true
		case listening && c.order == 0 && client.pushed.Load():
			before := client.clock.Load() + 1
			w.mu.Unlock()
			client.flushPushes(before)
			w.mu.Lock()
		default:
			w.changed.Broadcast()
			w.wanted, w.sinking, w.draining = c, sink != nil, false
			w.changed.Wait()
			w.wanted = nil
		}
	}
}

func (c *Call) streamable() bool {
	return len(c.Reply) >= streamPiece && (c.streamed || c.Reply[0] != '-')
}

// pour gives a sink a piece of c's reply. It needs w.mu, and lets go of it meanwhile.
func (w *Wave) pour(c *Call, piece []byte, sink Sink) {
	order := c.order
	w.draining = true
	w.mu.Unlock()
	if !c.streamed {
		w.client.flushPushes(order)
	}
	sink(piece)
	w.mu.Lock()
	w.buffered -= len(piece)
	w.meter.Set(w.buffered)
	w.changed.Broadcast()
}

// take adds a piece to c's reply.
func (w *Wave) take(c *Call, piece []byte, done bool, owner *Client) pressure {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return pressure{}
	}
	if owner != nil && c.order == 0 {
		c.order = owner.clock.Add(1)
	}
	w.buffered += len(piece)
	c.Reply, c.done = append(c.Reply, piece...), done
	if c == w.wanted && (done || w.sinking && c.streamable()) {
		w.draining = w.sinking
		w.changed.Broadcast()
	}
	return w.gauge()
}

func (w *Wave) abort(c *Call, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		c.done, c.Err = true, err
		w.changed.Broadcast()
	}
}

func (w *Wave) cancel(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = err
	w.changed.Broadcast()
}

func (w *Wave) wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changed.Broadcast()
}

// HangUp makes the servers drop the wave's blocked calls. Any goroutine may call it between Start and Finish.
func (w *Wave) HangUp() {
	w.hungUp.Store(true)
	w.mu.Lock()
	links := slices.Clone(w.borrowed)
	w.mu.Unlock()
	w.client.mu.Lock()
	links = append(links, w.client.own...)
	w.client.mu.Unlock()
	for _, l := range links {
		l.hangUp()
	}
}

// Finish frees what the wave holds, and reports whether it and its calls may be used again.
func (w *Wave) Finish() (reusable bool) {
	w.mu.Lock()
	borrowed, reusable := w.borrowed, w.err == nil && !w.hungUp.Load()
	w.changed.Broadcast()
	w.borrowed, w.buffered, w.spare, w.draining = nil, 0, nil, false
	w.meter.Set(0)
	w.mu.Unlock()
	for _, l := range borrowed {
		if reusable {
			w.client.pool.giveBack(l)
		} else {
			l.fail(errClosed)
		}
	}
	return reusable
}
