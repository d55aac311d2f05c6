package engine

import (
	"sync/atomic"

	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/traffic/cache"
	"github.com/keytamer-dev/keytamer/internal/traffic/copies"
	"github.com/keytamer-dev/keytamer/internal/traffic/count"
)

// shared is what an engine has in common with those that follow it.
type shared struct {
	counter *count.Counter
	cache   *cache.Cache
	copies  copies.Copies
	texts   texts
	window  atomic.Pointer[clients.Usage] // the last that has ended
}

func newShared(track cache.Tracker) *shared {
	s := &shared{counter: count.New(), cache: cache.New(track)}
	s.window.Store(new(clients.Usage))
	return s
}

// Counter returns the counter to which the door adds every command, whether or not a rule matches.
func (e *Engine) Counter() *count.Counter { return e.counter }

// takeWindow ends the counter's window and returns it, unless that is up to a leader.
func (e *Engine) takeWindow() (window clients.Usage) {
	if e.opts.Leader == nil {
		window = e.counter.Take()
		e.window.Store(&window)
	}
	e.suspectLarge(*e.window.Load())
	return window
}
