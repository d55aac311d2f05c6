package form

import (
	"container/list"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// A server can block only on an ordinary key, so a command that has a key in parts waits here, and holds no connection meanwhile.
//
//  1. The waiters of one key stand in a line. Only the first looks at the key's length, so a thousand cost the server what one does.
//  2. A write through the same host wakes the first at once. It finds any other write by its next look.
//  3. A waiter that leaves wakes the next, so a burst of elements reaches them all without further looks.
//  4. Each waiter pops for itself, with its own rights. No element is ever held for another, so none is lost when one gives up.
//
// A command whose keys are all ordinary blocks in the server, and cannot be stranded there by a split. Only a key
// that has elements can be split, and the server has handed those to its waiters before it runs another command.
const (
	// The pause between looks grows from leastPause to mostPause.
	leastPause, mostPause = time.Millisecond, 25 * time.Millisecond
	// pausePerLine lengthens it where many keys have waiters, so that one host's looks stay under 2,000 a second.
	pausePerLine = 500 * time.Microsecond
)

// Caller is what a door knows of the application that waits.
type Caller interface {
	// Watch follows the application until stop is called. It calls news, from any goroutine, whenever Attend has work.
	Watch(news func()) (stop func())
	// Attend does what cannot wait for the reply. It returns an error if nobody is left to get that.
	Attend() error
}

type callerKey struct{}

// WithCaller returns the context for a blocking command of a door whose context does not end when the application leaves.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// nobody is the Caller of a door that has none.
type nobody struct{}

func (nobody) Watch(func()) func() { return func() {} }
func (nobody) Attend() error       { return nil }

// bell is a channel that holds one signal.
type bell chan struct{}

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// lines has the waiters of each key, as their bells.
type lines struct {
	count atomic.Int64 // of the keys

	mu    sync.Mutex
	byKey map[string]*list.List
}

// join puts a waiter at the end of each key's line.
func (l *lines) join(keys []string, waiter bell) (leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byKey == nil {
		l.byKey = map[string]*list.List{}
	}
	places := make([]*list.Element, len(keys))
	for i, key := range keys {
		if l.byKey[key] == nil {
			l.byKey[strings.Clone(key)] = list.New() // a door may reuse the memory of key
			l.count.Add(1)
		}
		places[i] = l.byKey[key].PushBack(waiter)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for i, key := range keys {
			line := l.byKey[key]
			wasFirst := line.Front() == places[i]
			line.Remove(places[i])
			if line.Len() == 0 {
				delete(l.byKey, key)
				l.count.Add(-1)
			} else if wasFirst {
				line.Front().Value.(bell).ring()
			}
		}
	}
}

// ledBy returns those of a waiter's keys in whose lines it is the first.
func (l *lines) ledBy(waiter bell, keys []string) (led []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		if l.byKey[key].Front().Value == waiter {
			led = append(led, key)
		}
	}
	return led
}

// WakeWaiters is told of commands that have run. It wakes the first waiter of each key in which they may have stored something.
func (h *Host) WakeWaiters(cmds []*Command) {
	if h.lines.count.Load() == 0 {
		return
	}
	h.lines.mu.Lock()
	defer h.lines.mu.Unlock()
	for _, cmd := range cmds {
		for nth, at := range cmd.Keys {
			line := h.lines.byKey[cmd.Args[at]]
			if line != nil && command.Lookup(cmd.Args[0]).EffectOn(cmd.Args, nth) != command.Leaves {
				line.Front().Value.(bell).ring()
			}
		}
	}
}

// Await calls try, and if the command blocks, again whenever one of some keys of a type may have an
// element. It returns once try is done or has failed, the time is up, or the application has left.
func (c *Client) Await(b Blocking, keyType string, keys []string, try func() (done bool, err error)) (done bool, err error) {
	var timeUp <-chan time.Time
	if b.Timeout > 0 {
		timeUp = time.After(b.Timeout)
	}
	done, err = try()
	if done || err != nil || !b.Blocks {
		return done, err
	}
	caller, ok := c.Ctx.Value(callerKey{}).(Caller)
	if !ok {
		caller = nobody{}
	}
	woken, news := make(bell, 1), make(bell, 1)
	defer caller.Watch(news.ring)()
	defer c.lines.join(keys, woken)()
	pauses := upstream.Backoff{Least: leastPause, Most: mostPause}
	for !done && err == nil {
		led, pause := c.lines.ledBy(woken, keys), max(pauses.Pause(), time.Duration(c.lines.count.Load())*pausePerLine)
		var nextLook <-chan time.Time
		if len(led) > 0 {
			nextLook = time.After(pause)
		}
		worthTrying := false
		select {
		case <-c.Ctx.Done():
			return false, c.Ctx.Err()
		case <-timeUp:
			return false, nil
		case <-news:
		case <-woken:
			worthTrying = true
		case <-nextLook:
			worthTrying = c.mayHaveElements(keyType, led)
		}
		if err = caller.Attend(); err == nil && worthTrying {
			done, err = try()
		}
	}
	return done, err
}

// mayHaveElements reads the lengths of some keys. A failure counts as a yes, so that it is the pop which reports it.
func (c *Client) mayHaveElements(keyType string, keys []string) bool {
	commands := make([][]string, len(keys))
	for i, key := range keys {
		commands[i] = []string{upstream.Spell(command.VerbsByType[keyType].Length), key}
	}
	for _, cmd := range c.Do(commands...) {
		if cmd.Reply.Int > 0 || cmd.Failure() != nil {
			return true
		}
	}
	return false
}
