package splittest

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// ErrKilled is the outcome of a call that a Mortal has not sent.
var ErrKilled = errors.New("the process was killed")

// Mortal is the connection of a process that is killed after so many calls,
// which may be in the middle of a pipeline.
type Mortal struct {
	upstream.Conn
	Left atomic.Int64
	// Kill is called when it dies.
	Kill func()
}

// Do implements upstream.Conn.
func (m *Mortal) Do(ctx context.Context, calls ...*upstream.Call) {
	left := m.Left.Add(-int64(len(calls)))
	if sent := max(0, int64(len(calls))+min(0, left)); sent > 0 {
		m.Conn.Do(ctx, calls[:sent]...)
	}
	if left < 0 {
		for _, call := range calls {
			call.Err = ErrKilled
		}
		m.Kill()
	}
}

// Mutant is a connection that sends scripts with one piece of their text replaced.
type Mutant struct {
	upstream.Conn
	Old, New string
	Hits     atomic.Int64 // the calls that it has changed
}

// Do implements upstream.Conn.
func (m *Mutant) Do(ctx context.Context, calls ...*upstream.Call) {
	for _, call := range calls {
		if text := call.Script(); strings.Contains(text, m.Old) {
			call.Args[0], call.Args[1] = "eval", strings.ReplaceAll(text, m.Old, m.New)
			m.Hits.Add(1)
		}
	}
	m.Conn.Do(ctx, calls...)
}
