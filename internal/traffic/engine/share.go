package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// One more script may be under way for each callSpacing of the quickest round trip,
	// so a command waits about that long for a shared one, however far away the server is.
	minUnderWay = 3
	callSpacing = 500 * time.Microsecond
	// sharePatience is how long a command waits behind scripts that hang, before it goes alone.
	sharePatience = 10 * time.Millisecond
)

// sharing lets concurrent callers of a key whose parts are in one slot share a script. A script
// costs the server far more than a step of it, and a busy key is where that matters. A caller
// that finds few scripts under way is not delayed.
type sharing struct {
	mu       sync.Mutex
	underWay int
	quickest time.Duration
	queue    []*ticket
}

// ticket is a step that waits for a shared script. Its outcome is set before done is closed.
type ticket struct {
	step    bucket.Step
	done    chan struct{}
	ran     bool // or may have, if err is set
	emptied bool
	reply   resp.Value
	err     error
}

// serveShared serves a lone request of one step. It returns what serveElements does.
func (s *session) serveShared(r *request, works []*keyWork) []*request {
	rt, sh := r.route, r.route.sharing
	sh.mu.Lock()
	if sh.underWay < minUnderWay+int(sh.quickest/callSpacing) {
		sh.underWay++
		sh.mu.Unlock()
		defer func(began time.Time) {
			if tickets := sh.next(time.Since(began)); tickets != nil {
				go s.runShared(rt, tickets)
			}
		}(time.Now())
		return s.runWaves(works)
	}
	t := &ticket{step: r.steps[0], done: make(chan struct{})}
	sh.queue = append(sh.queue, t)
	sh.mu.Unlock()

	if err := sh.await(s.ctx, t); err != nil {
		r.answer(0, resp.Value{}, err)
		return nil
	}
	if !t.ran {
		return s.runWaves(works)
	}
	if r.answer(0, t.reply, t.err); t.emptied && t.step.Effect == bucket.Removes {
		s.forgetDeadlineIfEmpty(rt)
	}
	return nil
}

// await returns nil once the ticket is done, or is withdrawn without having run.
func (sh *sharing) await(ctx context.Context, t *ticket) error {
	patience := time.NewTimer(sharePatience)
	defer patience.Stop()
	select {
	case <-t.done:
		return nil
	case <-patience.C:
	case <-ctx.Done():
	}
	sh.mu.Lock()
	i := slices.Index(sh.queue, t)
	if i >= 0 {
		sh.queue = slices.Delete(sh.queue, i, i+1)
	}
	sh.mu.Unlock()
	if i < 0 {
		select {
		case <-t.done:
			return nil
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// next notes a round trip, and passes its place on to the tickets that it returns, if any wait.
func (sh *sharing) next(took time.Duration) []*ticket {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.quickest += time.Nanosecond; took < sh.quickest || sh.quickest == time.Nanosecond {
		sh.quickest = took // it creeps up again, in case the server has moved away
	}
	if len(sh.queue) == 0 {
		sh.underWay--
		return nil
	}
	n := min(len(sh.queue), bucket.Batch)
	tickets := sh.queue[:n:n]
	sh.queue = sh.queue[n:]
	return tickets
}

// runShared runs scripts for as long as tickets wait. They belong to no one caller, so they go
// through the engine's own connection. After a refusal each caller goes on alone.
func (e *Engine) runShared(rt *route, tickets []*ticket) {
	for tickets != nil {
		if now := e.routes.get(rt.anchor.Key); now != nil && now.sharing == rt.sharing && now.anchor.Together() {
			rt = now
		}
		a, owners, steps := rt.anchor, rt.believed(), make([]bucket.Step, len(tickets))
		for i, t := range tickets {
			steps[i] = t.step
		}
		op, began := bucket.NewOp(a, owners, steps, false), time.Now()
		upstream.Run(context.Background(), e.opts.Conn, op.Call)
		out, err := op.Outcome()
		took := time.Since(began)
		for i, t := range tickets {
			switch side := owners.Lane(a, a.LaneOf(t.step.Hash)).Side; {
			case err != nil:
				t.ran, t.err = true, err
				e.failed(rt, side, err)
			case out.Status == bucket.OK:
				t.ran, t.reply, t.emptied = true, out.Replies[i], out.Emptied
				rt.record(side, took)
			}
			close(t.done)
		}
		tickets = rt.sharing.next(took)
	}
}
