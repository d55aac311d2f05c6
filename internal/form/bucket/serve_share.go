package bucket

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// With two scripts under way, the server works on one while the client makes the other.
	minUnderWay = 2
	// One more script may be under way for each callSpacing of the quickest round trip,
	// so a command waits about that long for a shared one, however far away the server is.
	callSpacing = 500 * time.Microsecond
	// sharePatience is how long a shared script waits behind scripts that hang, before it goes all the same.
	sharePatience = 10 * time.Millisecond
)

// sharing lets the concurrent callers of one slot of a split key share a script. A script costs the
// server far more than a step of it, and a busy key is where that matters.
//
// Only a few scripts may be under way at once. A caller that finds fewer sends its own, and is not delayed. The
// others add their steps to one waiting script, which is sent as soon as an earlier one is done. So fifty
// goroutines that each call HGET become two or three scripts at a time, and one goroutine alone notices nothing.
type sharing struct {
	mu       sync.Mutex
	underWay int
	quickest time.Duration
	waiting  *sharedScript // it takes more steps until it is sent
}

func (sh *sharing) limit() int { return minUnderWay + int(sh.quickest/callSpacing) }

// sharedScript is the steps of several callers.
type sharedScript struct {
	host    *form.Host
	route   *route
	sharing *sharing

	// Until it is sent, these are under the sharing's mutex.
	steps    []Step
	deadline Deadline
	started  bool // it counts as under way, and a goroutine is about to send it
	sent     bool
	patience *time.Timer

	// users counts the callers and the goroutine that sends it. The script counts as under way until the last of
	// them has left. By then the others are back with their next commands, if they have any, and fill the next script.
	users atomic.Int32

	// These are set before done is closed.
	done chan struct{}
	out  Outcome
	err  error
	took time.Duration
}

// serveShared serves a lone request of one step.
func (c client) serveShared(r *stepped, rt *route) {
	step := &r.steps[0]
	lane := rt.anchor.LaneOf(rt.anchor.placeStep(step))
	sh := &rt.sharing[lane%len(rt.sharing)]
	script, index := sh.join(c.Host, rt, r)
	if script == nil {
		defer func(began time.Time) { sh.scriptDone(time.Since(began)) }(time.Now())
		c.runWaves((&keyWork{route: rt}).add(r))
		return
	}
	err := script.await(c.Ctx, index)
	script.leave()
	side := rt.believed().Lane(rt.anchor, lane).Side
	switch {
	case err != nil:
		c.failed(rt, side, err)
		r.answer(0, resp.Value{}, err)
	case script.out.Status != OK: // after a refusal each caller goes on alone
		c.runWaves((&keyWork{route: rt}).add(r))
	default:
		c.served(rt, side, script.took, script.out.Replies[index:index+1])
		r.answer(0, script.out.Replies[index], nil)
		if script.out.Emptied && step.Effect == Removes {
			c.forgetDeadlineIfEmpty(rt, false)
		}
	}
}

// join adds a request to the waiting script, and returns that and the step's index in it.
// It returns nil if the caller may send a script of its own, after which it must call scriptDone.
func (sh *sharing) join(host *form.Host, rt *route, r *stepped) (*sharedScript, int) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	s := sh.waiting
	if s == nil && sh.underWay < sh.limit() {
		sh.underWay++
		return nil, 0
	}
	if s == nil {
		s = &sharedScript{host: host, route: rt, sharing: sh, steps: make([]Step, 0, 8), done: make(chan struct{})}
		s.users.Store(1)
		s.patience = time.AfterFunc(sharePatience, func() {
			sh.mu.Lock()
			defer sh.mu.Unlock()
			s.start()
		})
		sh.waiting = s
	}
	s.users.Add(1)
	s.steps = append(s.steps, r.steps[0])
	if r.TTL > 0 {
		s.deadline = SomeDeadline
	}
	if len(s.steps) == Batch { // it is full, so it goes even if that exceeds the limit
		sh.waiting = nil
		s.start()
	}
	return s, len(s.steps) - 1
}

// scriptDone notes that a script is no longer under way, and starts the waiting one if the limit allows that.
func (sh *sharing) scriptDone(took time.Duration) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.quickest += time.Nanosecond // it creeps up, in case the server has moved further away
	if took > 0 && (took < sh.quickest || sh.quickest == time.Nanosecond) {
		sh.quickest = took
	}
	sh.underWay--
	if sh.waiting != nil && sh.underWay < sh.limit() {
		sh.waiting.start()
	}
}

// start has the script sent, unless that has been seen to. The caller holds the sharing's mutex.
func (s *sharedScript) start() {
	if !s.started {
		s.started = true
		s.sharing.underWay++
		go s.send()
	}
}

func (s *sharedScript) leave() {
	if s.users.Add(-1) == 0 {
		s.sharing.scriptDone(s.took)
	}
}

// await waits for the script. If ctx ends before that is sent, the caller's step never runs. A read
// of its element takes its place, so that the other callers find their replies where they expect them.
func (s *sharedScript) await(ctx context.Context, index int) error {
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
	}
	s.sharing.mu.Lock()
	defer s.sharing.mu.Unlock()
	if !s.sent {
		step := s.steps[index]
		element := strings.Clone(step.Args[step.Element]) // the door may reuse the memory of the caller's arguments
		s.steps[index] = Step{Verb: strings.ToUpper(command.VerbsByType[s.route.anchor.Type].Has), Args: []string{element}, Hash: step.Hash}
	}
	return ctx.Err()
}

// send runs the script. It belongs to no one caller, so it goes through the host's own connection.
func (s *sharedScript) send() {
	defer s.leave()
	defer close(s.done)
	s.patience.Stop()
	s.sharing.mu.Lock()
	s.sent = true
	if s.sharing.waiting == s {
		s.sharing.waiting = nil
	}
	s.sharing.mu.Unlock()
	rt := s.route
	if now, split := s.host.Route(rt.anchor.Key).(*route); split && &now.sharing[0] == &rt.sharing[0] {
		rt = now // the anchor of the same split has been read again meanwhile
	}
	op, began := NewOp(rt.anchor, rt.believed(), s.steps, s.deadline), time.Now()
	upstream.Run(context.Background(), s.host.Own, op.Call)
	s.took = time.Since(began)
	s.out, s.err = op.Outcome()
}
