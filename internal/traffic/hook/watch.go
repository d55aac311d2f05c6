package hook

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// watchWait is how long a transaction waits to learn that an open WATCH is somebody else's.
	watchWait = time.Second
	// watchLifetime is when an open WATCH counts as abandoned, for other chains than its own.
	watchLifetime = time.Minute
)

// watches tells which transactions depend on a WATCH.
//
// go-redis tells a hook nothing of the connection, and sends WATCH down one chain and its transaction down
// another. But it builds all chains of a Tx, a Conn or a client in one go, hook by hook from the last added,
// and each hook's DialHook first. So the chains that are built between the hook's DialHook and that
// of buildEnd, which was added just before it, belong together.
type watches struct {
	buildLock chan struct{} // full during a build
	building  atomic.Pointer[watch]

	mu   sync.Mutex
	open map[*watch]time.Time // since when
}

// watch is what the chains of one build have in common.
type watch struct {
	built time.Time
	open  atomic.Bool
}

// buildEnd is a hook that wraps nothing, and so costs a command nothing.
type buildEnd struct{ *watches }

func (b buildEnd) DialHook(next redis.DialHook) redis.DialHook {
	if b.building.Swap(nil) != nil {
		<-b.buildLock
	}
	return next
}

func (buildEnd) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (buildEnd) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (ws *watches) beginBuild() {
	ws.buildLock <- struct{}{}
	ws.building.Store(&watch{built: time.Now()})
}

// ofChain returns the watch of a chain that is being built. It is nil for one that stands alone,
// as a batch of an autopipeline does. Such a chain may also get another build's, which it never uses.
func (ws *watches) ofChain() *watch { return ws.building.Load() }

func (ws *watches) begin(w *watch) {
	if w == nil || w.open.Swap(true) {
		return
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.forgetAbandoned()
	ws.open[w] = time.Now()
}

func (ws *watches) end(w *watch) {
	if w == nil || !w.open.Load() {
		return
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w.open.Store(false)
	delete(ws.open, w)
}

// forgetAbandoned needs the mutex.
func (ws *watches) forgetAbandoned() {
	oldest := time.Now().Add(-watchLifetime)
	maps.DeleteFunc(ws.open, func(_ *watch, since time.Time) bool { return since.Before(oldest) })
}

// covers reports whether a transaction on a chain may be on a connection with keys under WATCH.
//
// AddHook on a Tx or a Conn builds its chains anew, so a WATCH that was open during
// the build may be this connection's. If it is another's, it soon ends.
func (ws *watches) covers(ctx context.Context, w *watch) bool {
	if w == nil {
		return ws.openSince(time.Now())
	}
	if w.open.Load() {
		return true
	}
	for began := time.Now(); ws.openSince(w.built); {
		if time.Since(began) > watchWait || upstream.Sleep(ctx, time.Millisecond) != nil {
			return true
		}
	}
	return false
}

// openSince reports whether a WATCH has been open since a moment or longer.
func (ws *watches) openSince(moment time.Time) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.forgetAbandoned()
	for _, since := range ws.open {
		if !since.After(moment) {
			return true
		}
	}
	return false
}
