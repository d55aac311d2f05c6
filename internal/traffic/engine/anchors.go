package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
)

// A client without the rule may delete an anchor, or let it expire. A script in the anchor's slot notices that
// by itself. One on a spread lane cannot, so the engine looks at the anchor of a spread key that is in use.
const (
	// anchorTrust is how long a look at the anchor holds.
	anchorTrust = 10 * time.Millisecond
	// anchorPatience is how long a command waits for a look. The lanes may well be up while the anchor's node is not.
	anchorPatience = 250 * time.Millisecond
)

// anchorLook is one look at the anchors of some routes.
type anchorLook struct {
	began time.Time
	done  chan struct{}
}

// anchorWatch is what a route knows of its anchor.
type anchorWatch struct {
	mu           sync.Mutex
	trustedUntil time.Time
	latest       *anchorLook // nil once it has ended
	gone         bool
}

// lookAtAnchors starts a look at those anchors that are due one, all in one round trip. The
// function that it returns waits for it where need be, and reports whether every anchor still stands.
func (e *Engine) lookAtAnchors(routes ...*route) (stand func(context.Context) bool) {
	var look *anchorLook
	var due, awaited []*route
	var now time.Time
	for _, rt := range routes {
		if rt.anchor.Together() {
			continue
		}
		if now.IsZero() {
			now = time.Now()
		}
		w := &rt.watch
		w.mu.Lock()
		// A busy key's next look starts early, so that nobody has to wait for it.
		if w.latest == nil && w.trustedUntil.Sub(now) < anchorTrust/2 {
			if look == nil {
				look = &anchorLook{began: now, done: make(chan struct{})}
			}
			w.latest, due = look, append(due, rt)
		}
		if w.gone || now.After(w.trustedUntil) {
			awaited = append(awaited, rt)
		}
		w.mu.Unlock()
	}
	if look != nil {
		go e.runLook(look, due)
	}
	if awaited == nil {
		return func(context.Context) bool { return true }
	}
	return func(ctx context.Context) bool {
		return !slices.ContainsFunc(awaited, func(rt *route) bool { return !rt.watch.await(ctx) })
	}
}

func (e *Engine) runLook(look *anchorLook, routes []*route) {
	defer close(look.done)
	ctx, cancel := context.WithTimeout(context.Background(), routeLifetime)
	defer cancel()
	anchors := make([]*bucket.Anchor, len(routes))
	for i, rt := range routes {
		anchors[i] = rt.anchor
	}
	for i, gone := range (bucket.Store{Conn: e.opts.Conn}).Vanished(ctx, anchors) {
		if gone {
			e.routes.forget(routes[i])
		}
		w := &routes[i].watch
		w.mu.Lock()
		// The round trip is added, so that a distant server is not asked without a pause.
		w.trustedUntil, w.latest, w.gone = time.Now().Add(anchorTrust), nil, gone
		w.mu.Unlock()
	}
}

// await waits for the look that is under way, and reports whether the anchor may still stand.
func (w *anchorWatch) await(ctx context.Context) bool {
	w.mu.Lock()
	look := w.latest
	w.mu.Unlock()
	if look != nil {
		timeout := time.NewTimer(time.Until(look.began.Add(anchorPatience)))
		defer timeout.Stop()
		select {
		case <-look.done:
		case <-timeout.C:
		case <-ctx.Done():
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.gone
}

// reap frees the parts of keys that have expired, for as long as ctx lasts. A failure is left to the key's next turn.
func (e *Engine) reap(ctx context.Context) {
	tick := time.NewTicker(stored.ReapEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case a := <-e.routes.mortal:
			store := bucket.Store{Conn: e.opts.Conn}
			_ = store.Watch(ctx, a, time.Duration(min(a.ExpireAt-a.Now+1, time.Hour.Milliseconds()))*time.Millisecond)
			if a.Owed {
				_ = store.AdoptTTL(ctx, a.Key)
			}
		case <-tick.C:
			if slices.ContainsFunc(*e.rules.Load(), func(r config.Rule) bool { return r.Split != nil }) {
				_ = stored.Reap(ctx, e.opts.Conn)
			}
		}
	}
}
