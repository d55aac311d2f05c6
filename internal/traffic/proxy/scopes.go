package proxy

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/traffic/engine"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/backend"
	"github.com/keytamer-dev/keytamer/internal/traffic/tracking"
)

// scopeIdle is how long the engine of a user and database outlives its last command.
const scopeIdle = 10 * time.Minute

// scopeKey says who shares an engine, and with it whatever that caches.
type scopeKey struct {
	user string
	db   int
}

// scope is the engine of one user and database.
type scope struct {
	*engine.Engine
	background *backend.Client // with the proxy's own credentials
	rights     rights

	reportFailed bool // only tend uses it

	// Under scopes.mu.
	users    int
	lastUsed time.Time
}

// scopes makes engines when they are needed, and closes them when they are not.
type scopes struct {
	proxy *Proxy
	// main is the engine of the proxy's own user and database. It is there without traffic, so
	// that its report is. It is nil until there is a rule: a proxy without any writes nothing.
	main atomic.Pointer[scope]

	// Every command that a rule matches takes mu, so no engine's statistics are read under it.
	mu     sync.Mutex
	config config.Config
	open   map[scopeKey]*scope

	// totalMu keeps counts from seeing an engine that has left open and is not in closed yet. It is taken before mu.
	totalMu sync.Mutex
	closed  engine.Stats // the counts of engines that are gone
}

func (ss *scopes) configure(cfg config.Config) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.config = cfg
	for _, sc := range ss.open {
		if err := sc.Reload(cfg); err != nil {
			return err
		}
	}
	if len(cfg.Rules) == 0 {
		return nil
	}
	main, err := ss.find(ss.proxy.own.Profile())
	ss.main.Store(main)
	return err
}

// admit asks every engine whether it can take other rules. Commands go on meanwhile.
func (ss *scopes) admit(ctx context.Context, cfg config.Config) (err error) {
	if err := cfg.Validate(); err != nil {
		return err
	}
	open := ss.pick(func(_ scopeKey, sc *scope) bool {
		sc.users++ // so that it is not closed meanwhile
		return true
	})
	for _, sc := range open {
		if err == nil {
			err = sc.Admits(ctx, cfg)
		}
		ss.leave(sc)
	}
	return err
}

// find needs ss.mu.
func (ss *scopes) find(profile backend.Profile) (*scope, error) {
	key, p := scopeKey{profile.User, profile.DB}, ss.proxy
	if sc := ss.open[key]; sc != nil {
		return sc, nil
	}
	own := p.own.Profile()
	own.DB = key.db
	background := p.backend.NewClient(own, nil)
	var leader *engine.Engine
	if main := ss.main.Load(); main != nil {
		leader = main.Engine
	}
	e, err := engine.New(ss.config, engine.Options{
		Conn: &engineConn{proxy: p, client: background}, Cluster: p.backend.Cluster(), OwnRights: true, Door: "proxy", DB: key.db, User: key.user, Leader: leader,
		Track: p.track, ShowsAnchor: showsAnchor,
	})
	if err != nil {
		background.Close()
		return nil, err
	}
	ss.open[key] = &scope{Engine: e, background: background}
	return ss.open[key], nil
}

// track is the cache's Tracker. Its connections are not the backend's, so it starts again when those have moved.
func (p *Proxy) track(ctx context.Context, prefixes []string, changed func([]string), state func(error)) {
	p.backend.RestartOnMove(ctx, func(ctx context.Context) {
		tracking.OfDeployment(p.deployment, p.backend.Primaries).Track(ctx, prefixes, changed, state)
	})
}

// enter returns the engine for a client, which must leave it after the commands at hand.
func (ss *scopes) enter(profile backend.Profile) (*scope, error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	sc, err := ss.find(profile)
	if err == nil {
		sc.users++
	}
	return sc, err
}

func (ss *scopes) leave(sc *scope) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	sc.users--
	sc.lastUsed = time.Now()
}

// tend closes the engines that are idle, and tells the operator of reports that fail.
func (ss *scopes) tend() {
	for _, sc := range ss.all() {
		err := sc.Stats().ReportError
		if err != nil && !sc.reportFailed {
			ss.proxy.opts.Log.Warn("cannot report to the server, so no split can start", "db", sc.background.Profile().DB, "error", err)
		}
		sc.reportFailed = err != nil
	}
	ss.closeIf(func(sc *scope) bool {
		return sc.users == 0 && time.Since(sc.lastUsed) > scopeIdle && sc != ss.main.Load()
	})
}

// closeIf closes the scopes for which done, which runs under ss.mu, is true.
func (ss *scopes) closeIf(done func(*scope) bool) {
	var closing sync.WaitGroup
	defer closing.Wait()
	ss.totalMu.Lock()
	defer ss.totalMu.Unlock()
	removed := ss.pick(func(key scopeKey, sc *scope) bool {
		if !done(sc) {
			return false
		}
		delete(ss.open, key)
		return true
	})
	for _, sc := range removed {
		ss.closed = ss.closed.Plus(sc.Stats().Counts())
		closing.Go(func() {
			sc.Close()
			sc.background.Close()
		})
	}
}

// pick returns the open scopes that choose accepts. Choose runs under ss.mu, so it must be quick.
func (ss *scopes) pick(choose func(scopeKey, *scope) bool) (chosen []*scope) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for key, sc := range ss.open {
		if choose(key, sc) {
			chosen = append(chosen, sc)
		}
	}
	return chosen
}

func (ss *scopes) all() []*scope { return ss.pick(func(scopeKey, *scope) bool { return true }) }

// counts returns the sums over all engines since the start.
func (ss *scopes) counts() engine.Stats {
	ss.totalMu.Lock()
	defer ss.totalMu.Unlock()
	total := ss.closed
	for _, sc := range ss.all() {
		total = total.Plus(sc.Stats())
	}
	return total
}
