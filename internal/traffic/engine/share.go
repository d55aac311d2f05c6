package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// With two scripts under way, the server works on one while the client makes the other.
	minUnderWay = 2
	// One more script may be under way for each callSpacing of the quickest round trip,
	// so a command waits about that long for a shared one, however far away the server is.
	callSpacing = 500 * time.Microsecond
	// sharePatience is how long a group waits behind scripts that hang, before it goes all the same.
	sharePatience = 10 * time.Millisecond
)

// sharing lets the concurrent callers of one slot of a split key share a script. A script costs the
// server far more than a step of it, and a busy key is where that matters.
//
// A script needs one of a few places. A caller that finds one free goes alone and is not delayed;
// the others form a group, which gets the next.
type sharing struct {
	mu       sync.Mutex
	underWay int
	quickest time.Duration
	open     *group // it has not been sent
}

// group is steps that share a script.
type group struct {
	// Until it is sent, these are under the sharing's mutex.
	steps     []bucket.Step
	withdrawn []int // indexes in steps
	deadline  bucket.Deadline
	sent      bool
	placed    bool // it has a place, and is about to be sent
	patience  *time.Timer

	// The last of its callers and its sender to leave passes the place on. By then the others
	// are back with their next commands, if they have any, and fill the next group.
	present atomic.Int32

	// These are set before done is closed.
	done chan struct{}
	out  bucket.Outcome
	err  error
	took time.Duration
}

// serveShared serves a lone request of one step. It returns what serveElements does.
func (s *session) serveShared(r *request) []*request {
	rt, step := r.route, &r.steps[0]
	lane := rt.anchor.LaneOf(rt.anchor.PlaceStep(step))
	sh := &rt.sharing[lane%len(rt.sharing)]
	g, index := s.join(rt, sh, r)
	if g == nil {
		defer func(began time.Time) { s.passPlace(rt, sh, time.Since(began)) }(time.Now())
		return s.runWaves(workOf(r))
	}
	index, err := sh.await(s.ctx, g, index)
	if s.leave(rt, sh, g); err != nil {
		s.failed(rt, rt.anchor.Target(lane), err)
		r.answer(0, resp.Value{}, err)
		return nil
	}
	switch side := rt.believed().Lane(rt.anchor, lane).Side; {
	case g.err != nil:
		s.failed(rt, side, g.err)
		r.answer(0, resp.Value{}, g.err)
	case g.out.Status != bucket.OK: // after a refusal each caller goes on alone
		return s.runWaves(workOf(r))
	default:
		s.served(rt, side, g.took, g.out.Replies[index:index+1])
		if r.answer(0, g.out.Replies[index], nil); g.out.Emptied && step.Effect == bucket.Removes {
			s.forgetDeadlineIfEmpty(rt)
		}
	}
	return nil
}

// join adds a request to the open group, and returns that and its index there. The group is nil if the caller has a place of its own.
func (e *Engine) join(rt *route, sh *sharing, r *request) (*group, int) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	g := sh.open
	if g == nil {
		if sh.underWay < minUnderWay+int(sh.quickest/callSpacing) {
			sh.underWay++
			return nil, 0
		}
		g = &group{steps: make([]bucket.Step, 0, 8), done: make(chan struct{})}
		g.present.Store(1)
		g.patience = time.AfterFunc(sharePatience, func() {
			sh.mu.Lock()
			defer sh.mu.Unlock()
			e.force(rt, sh, g)
		})
		sh.open = g
	}
	g.present.Add(1)
	if g.steps = append(g.steps, r.steps[0]); r.ttl > 0 {
		g.deadline = bucket.SomeDeadline
	}
	if len(g.steps) == bucket.Batch {
		sh.open = nil
		e.force(rt, sh, g)
	}
	return g, len(g.steps) - 1
}

// force gives a group one more place than there should be. It needs the mutex.
func (e *Engine) force(rt *route, sh *sharing, g *group) {
	if !g.placed {
		sh.underWay++
		e.place(rt, sh, g)
	}
}

// place needs the mutex.
func (e *Engine) place(rt *route, sh *sharing, g *group) {
	g.placed = true
	go e.send(rt, sh, g)
}

// passPlace notes a round trip, and gives its place to the open group, or up.
func (e *Engine) passPlace(rt *route, sh *sharing, took time.Duration) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.quickest += time.Nanosecond; took > 0 && (took < sh.quickest || sh.quickest == time.Nanosecond) {
		sh.quickest = took // it creeps up again, in case the server has moved away
	}
	if g := sh.open; g != nil && !g.placed && sh.underWay <= minUnderWay+int(sh.quickest/callSpacing) {
		e.place(rt, sh, g)
	} else {
		sh.underWay--
	}
}

func (e *Engine) leave(rt *route, sh *sharing, g *group) {
	if g.present.Add(-1) == 0 {
		e.passPlace(rt, sh, g.took)
	}
}

// await returns where a step's reply is, once its group is done. If ctx ends before the group is sent, the step never runs.
func (sh *sharing) await(ctx context.Context, g *group, index int) (int, error) {
	select {
	case <-g.done:
		at := index
		for _, gone := range g.withdrawn {
			if gone < index {
				at--
			}
		}
		return at, nil
	case <-ctx.Done():
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if !g.sent {
		g.withdrawn = append(g.withdrawn, index)
	}
	return 0, ctx.Err()
}

// send runs a group's script. That belongs to no one caller, so it goes through the engine's own connection.
func (e *Engine) send(rt *route, sh *sharing, g *group) {
	defer e.leave(rt, sh, g)
	defer close(g.done)
	g.patience.Stop()
	sh.mu.Lock()
	if g.sent = true; sh.open == g {
		sh.open = nil
	}
	sh.mu.Unlock()
	slices.Sort(g.withdrawn)
	for _, index := range slices.Backward(g.withdrawn) {
		g.steps = slices.Delete(g.steps, index, index+1)
	}
	if len(g.steps) == 0 {
		return
	}
	if now := e.routes.get(rt.anchor.Key); now != nil && &now.sharing[0] == &rt.sharing[0] {
		rt = now
	}
	op, began := bucket.NewOp(rt.anchor, rt.believed(), g.steps, g.deadline), time.Now()
	upstream.Run(context.Background(), e.opts.Conn, op.Call)
	g.took = time.Since(began)
	g.out, g.err = op.Outcome()
}
