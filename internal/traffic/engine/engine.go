// Package engine serves an application's commands on keys that are, or may become, split.
// The go-redis hook and the proxy are doors to it, and it knows neither.
package engine

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/cache"
	"github.com/keytamer-dev/keytamer/internal/traffic/count"
	"github.com/keytamer-dev/keytamer/internal/traffic/guard"
	"github.com/keytamer-dev/keytamer/internal/traffic/script"
)

// Options say where an Engine runs.
type Options struct {
	// Conn is for background work: the client's report, and watching over keys that are being moved.
	Conn upstream.Conn
	// Cluster says whether the servers run in cluster mode.
	Cluster bool
	// Door is "hook" or "proxy".
	Door string
	// DB is the database, and User whose rights the door checks, if it serves several.
	DB   int
	User string
	// Track follows changes for the local cache. A rule with a cache requires it.
	Track cache.Tracker
	// ShowsAnchor reports whether the reply to a GET or MGET that has Passed has the text of an anchor.
	ShowsAnchor func(origin any) bool
	// Leader, if set, is the engine whose counter, cache and copies this one shares. A proxy has an engine for each user and database.
	Leader *Engine
}

// Engine serves one database as one user. It is safe for concurrent use.
type Engine struct {
	opts     Options
	id       string
	rules    atomic.Pointer[[]config.Rule]
	routes   routes
	forms    forms
	refusals refusals
	counters counters
	archives archives
	guard    *guard.Guard
	limits   atomic.Pointer[config.Hot]
	scope    string // with whom it shares replies
	*shared

	watcher   atomic.Pointer[script.Watcher] // nil while no rule has split or chunk
	survey    atomic.Pointer[survey]
	glances   glances
	lacksEval atomic.Bool // the user may not send scripts

	stop    context.CancelFunc
	stopped chan struct{}
}

// New returns an Engine, which reports itself to the server until it is closed.
func New(cfg config.Config, opts Options) (*Engine, error) {
	e := &Engine{opts: opts, id: strings.ToLower(rand.Text()[:16]), stopped: make(chan struct{})}
	e.routes.mortal = make(chan *bucket.Anchor, 1024)
	if opts.User != "" {
		e.scope = strconv.Itoa(opts.DB) + ":" + opts.User
	}
	if e.guard = guard.New(); opts.Leader != nil {
		e.shared = opts.Leader.shared
	} else {
		e.shared = newShared(opts.Track)
	}
	if err := e.Reload(cfg); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, e.stop = context.WithCancel(context.Background())
	go e.background(ctx)
	return e, nil
}

// Close ends the background work and withdraws the report. Commands are still served.
func (e *Engine) Close() {
	e.stop()
	<-e.stopped
	if e.opts.Leader == nil {
		e.cache.Close()
	}
	e.archives.close()
}

// Command is one of an application's commands, and its outcome.
type Command struct {
	// Args may be nil if Origin is set and no key matches.
	Args []string
	// Keys holds the positions of the keys in Args.
	Keys []int
	// Origin is the door's own. It comes back in the Call that passes the command on.
	Origin any
	// Opaque says that the door cannot have the command replaced by others, as inside a MULTI
	// that it does not hold whole. Such a command cannot be right on a split key.
	Opaque bool
	// Verbatim says that the door can deliver only the server's own reply, so no stage may make one up.
	Verbatim bool
	// MayShare says that any connection will do, so the command may share a script with others', through the engine's own Conn.
	MayShare bool

	// Reply is the answer, an error reply too, unless Passed or Err is set.
	Reply resp.Value
	// Passed says that the server answered a Call with this Origin, and not with an error.
	Passed bool
	// Err is set if there is no answer. A write may or may not have run.
	Err error
	// Shield says what answered a read in place of the key's own node.
	Shield count.Shield

	ttl    time.Duration // what a guard wants its key to have
	ttlSet bool          // a key that is stored in parts has it
}

// session is one call of Do or Multi.
type session struct {
	*Engine
	ctx   context.Context
	store bucket.Store
}

// routePipeline is Do after the stages.
func (e *Engine) routePipeline(ctx context.Context, conn upstream.Conn, cmds []*Command) {
	s := session{e, ctx, bucket.Store{Conn: conn}}
	requests := e.classifyAll(cmds)
	for _, r := range requests {
		// What surrounds an opaque command must not run without it: a MULTI would stay open.
		if r.Opaque && s.wayOf(r) == alone {
			fail(requests, e.refuse(r, r.objection).Err())
			return
		}
	}
	s.serve(requests)
}

func (e *Engine) background(ctx context.Context) {
	defer close(e.stopped)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() { e.guard.Measure(ctx, func(key string) (guard.Size, error) { return e.measure(ctx, key) }) })
	helpers.Go(func() { e.guard.WarnOfTTLs(ctx, e.lacksTTL) })
	helpers.Go(func() { e.reap(ctx) })
	helpers.Go(func() { e.tendStrings(ctx) })
	tick := time.NewTicker(clients.Interval)
	defer tick.Stop()
	for sequence := int64(1); ; sequence++ {
		e.tend(ctx, sequence)
		select {
		case <-tick.C:
		case <-ctx.Done():
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_ = clients.Withdraw(ctx, e.opts.Conn, e.id) // it expires anyway
			return
		}
	}
}
