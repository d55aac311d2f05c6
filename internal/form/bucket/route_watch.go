package bucket

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// A client without the rule may delete an anchor, or let it expire. A script in the anchor's slot notices that
// by itself. One on a spread lane cannot, so a client looks at the anchor of a spread key that is in use.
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
func (c client) lookAtAnchors(routes ...*route) (stand func(context.Context) bool) {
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
		go look.run(c.Host, due)
	}
	if awaited == nil {
		return func(context.Context) bool { return true }
	}
	return func(ctx context.Context) bool {
		return !slices.ContainsFunc(awaited, func(rt *route) bool { return !rt.watch.await(ctx) })
	}
}

func (look *anchorLook) run(host *form.Host, routes []*route) {
	defer close(look.done)
	ctx, cancel := context.WithTimeout(context.Background(), routeLifetime)
	defer cancel()
	calls := make([]*upstream.Call, len(routes))
	for i, rt := range routes {
		calls[i] = upstream.Keyed("getrange", rt.anchor.Key, 0, 95) // as anchorStands in prelude.lua
	}
	host.Own.Do(ctx, calls...)
	for i, call := range calls {
		// A call that has failed says nothing, so the anchor is then taken to stand.
		a, w := routes[i].anchor, &routes[i].watch
		gone := call.Reply.Is("WRONGTYPE") || call.Failure() == nil && !strings.Contains(call.Reply.Str, " 0 "+a.ID+" ")
		if gone {
			host.Forget(a.Key, routes[i])
		}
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
