package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// prepare turns a request into steps. If it cannot, it sets the reply and returns false.
func (r *request) prepare(keyType string) bool {
	var err error
	switch {
	case !r.spec.fits(r.Args):
		err = errArity
	case r.spec.steps != nil:
		r.steps, err = r.spec.steps(r.Args[2:])
	default:
		r.steps = make([]bucket.Step, 1)
		r.steps[0], err = r.spec.inTx(r)
	}
	switch {
	case errors.Is(err, errArity):
		r.Reply = r.arityError()
	case err != nil:
		r.finish(resp.Value{}, err)
	case r.spec.keyType != "" && r.spec.keyType != keyType:
		r.Reply = wrongType
	default:
		r.replies, r.waiting = make([]resp.Value, len(r.steps)), len(r.steps)
		return true
	}
	r.steps = nil
	return false
}

// answer takes the outcome of one step. With the last, the request is finished.
func (r *request) answer(step int, reply resp.Value, err error) {
	if err == nil {
		err = reply.Err()
	}
	if r.Err == nil && err != nil { // an unknown outcome outranks an error reply
		r.finish(resp.Value{}, err)
	}
	r.replies[step] = reply
	if r.waiting--; r.waiting > 0 || r.failure() != nil {
		return
	}
	if r.ttlSet = r.ttl > 0; r.spec.merge == nil {
		r.Reply = reply
		return
	}
	r.Reply = r.spec.merge(r)
}

// task is one step of a request.
type task struct {
	*request // nil once the step is answered
	index    int
}

// keyWork is the steps of a pipeline on one split key.
type keyWork struct {
	route        *route
	tasks        []task // in order
	tries        retries
	ops          []sentOp // the wave under way
	failure      error    // why there is none
	gaveDeadline bool     // to a key that may be empty, and may stay so
}

type sentOp struct {
	bucket.Op
	side  bucket.Side
	tasks []int // indexes in keyWork.tasks
}

// serveElements serves element commands on split keys, in waves. A wave has at most one script
// for a lane, which runs all its steps or none, so that a retry cannot reorder them.
// It returns the requests that have not run because their key is no longer split.
func (s *session) serveElements(requests []*request) []*request {
	var few [4]*route
	routes, writes := few[:0], false
	for _, r := range requests {
		if len(routes) == 0 || routes[len(routes)-1] != r.route {
			routes = append(routes, r.route)
		}
		writes = writes || r.spec.write
	}
	// A write waits for the look at its anchor. A read goes on meanwhile, and is made again if the key was gone.
	stand := s.lookAtAnchors(routes...)
	if writes && !stand(s.ctx) {
		return requests
	}
	again := s.sendElements(requests)
	if !writes && !stand(s.ctx) {
		return requests
	}
	return again
}

func (s *session) sendElements(requests []*request) []*request {
	s.counters.served.Add(int64(len(requests)))
	if len(requests) > 1 {
		return s.runWaves(s.worksOf(requests))
	}
	r := requests[0]
	switch r.finish(resp.Value{}, nil); {
	case !s.prepare(r, r.route):
		return nil
	case r.MayShare && len(r.steps) == 1 && (r.ttl == 0 || r.route.anchor.ExpireAt != 0):
		return s.serveShared(r)
	}
	return s.runWaves(workOf(r))
}

func (s *session) runWaves(works []*keyWork) (again []*request) {
	budget, lastWave := s.budget(), int64(0) // the bytes of its replies
	for len(works) > 0 {
		// A long HMGET or pipeline takes many waves, and waits for its memory between them.
		if lastWave > 0 {
			if err := budget.spendBytes(lastWave); err != nil {
				for _, w := range works {
					w.fail(err)
				}
				return again
			}
		}
		var calls []*upstream.Call
		for _, w := range works {
			s.plan(w)
			for _, op := range w.ops {
				calls = append(calls, op.Call)
			}
		}
		began := time.Now()
		upstream.Run(s.ctx, s.store.Conn, calls...)
		took := time.Since(began)
		lastWave = 0
		for _, call := range calls {
			lastWave += call.Reply.Size()
		}
		works = slices.DeleteFunc(works, func(w *keyWork) bool {
			if s.collect(w, took); w.route == nil {
				again = append(again, s.unsplit(w.tasks)...)
				return true
			}
			return len(w.tasks) == 0
		})
	}
	return again
}

// workOf is worksOf for one request that is prepared.
func workOf(r *request) []*keyWork {
	w := &keyWork{route: r.route}
	w.add(r)
	return []*keyWork{w}
}

func (w *keyWork) add(r *request) {
	for i := range r.steps {
		w.tasks = append(w.tasks, task{r, i})
	}
}

func (s *session) worksOf(requests []*request) (works []*keyWork) {
	byKey := map[string]*keyWork{}
	for _, r := range requests {
		r.finish(resp.Value{}, nil)
		if !s.prepare(r, r.route) {
			continue
		}
		w := byKey[r.key]
		if w == nil {
			w = &keyWork{route: r.route}
			works, byKey[r.key] = append(works, w), w
		}
		w.add(r)
	}
	return works
}

// plan makes the next wave.
func (s *session) plan(w *keyWork) {
	tasks, deadline := w.tasks[:min(len(w.tasks), bucket.Batch*w.route.anchor.Lanes)], bucket.AnyDeadline
	w.ops = w.ops[:0]
	if ttl := ttlOf(tasks); ttl > 0 {
		if deadline = bucket.SomeDeadline; w.route.anchor.ExpireAt == 0 {
			w.gaveDeadline = true
			w.route, w.failure = s.giveDeadline(w.route, ttl)
		}
		if _, refused := errors.AsType[resp.ReplyError](w.failure); refused {
			// As on an ordinary key the write goes ahead, and the guard reports that it has no TTL.
			deadline, w.failure = bucket.AnyDeadline, nil
			for _, t := range w.tasks {
				t.ttl = 0
			}
		} else if w.failure != nil {
			return
		}
	}
	a, owners := w.route.anchor, w.route.believed()
	var opOf [bucket.MaxLanes]int8 // for each lane, 1 + its index in w.ops
	// Redis forgets the TTL of a key that becomes empty, so with a deadline
	// nothing may be added in a wave after something has been removed.
	removes := false
	for i, t := range tasks {
		step := &t.steps[t.index]
		if removes && (step.Effect == bucket.Adds || step.Effect == bucket.MayAdd) {
			if a.ExpireAt != 0 || deadline == bucket.SomeDeadline {
				break
			}
			deadline = bucket.NoDeadline
		}
		removes = removes || step.Effect == bucket.Removes
		lane, slot := a.LaneOf(a.PlaceStep(step)), 0
		if !a.Together() {
			slot = lane
		}
		if opOf[slot] == 0 {
			w.ops = append(w.ops, sentOp{side: owners.Lane(a, lane).Side})
			opOf[slot] = int8(len(w.ops))
		}
		op := &w.ops[opOf[slot]-1]
		// In one slot, a command that fits one script stays in one.
		room := 1
		if a.Together() && t.index == 0 && len(t.steps) <= bucket.Batch {
			room = len(t.steps)
		}
		if len(op.tasks)+room > bucket.Batch {
			break
		}
		op.tasks = append(op.tasks, i)
	}
	for i := range w.ops {
		steps := make([]bucket.Step, len(w.ops[i].tasks))
		for j, index := range w.ops[i].tasks {
			steps[j] = w.tasks[index].steps[w.tasks[index].index]
		}
		w.ops[i].Op = bucket.NewOp(a, owners, steps, deadline)
	}
}

// collect takes the replies to a wave, and gets the route ready for the next.
func (s *session) collect(w *keyWork, took time.Duration) {
	rt, emptied := w.route, false
	var refusal bucket.Outcome
	failure, sent := w.failure, 0
	for _, op := range w.ops {
		out, err := op.Outcome()
		switch sent = max(sent, op.tasks[len(op.tasks)-1]+1); {
		case err != nil:
			s.failed(rt, op.side, err)
			failure = err
		case out.Status == bucket.OK:
			s.served(rt, op.side, took, out.Replies)
			w.tries, emptied = retries{}, emptied || out.Emptied
		default:
			refusal = out
			continue
		}
		for j, index := range op.tasks {
			var reply resp.Value
			if err == nil {
				reply = out.Replies[j]
			}
			w.tasks[index].answer(w.tasks[index].index, reply, err)
			w.tasks[index].request = nil
		}
	}
	w.tasks = dropAnswered(w.tasks, sent)
	if emptied || w.gaveDeadline && len(w.tasks) == 0 && failure == nil {
		s.forgetDeadlineIfEmpty(rt)
	}
	if failure == nil && refusal.Status != bucket.OK {
		if w.route, failure = s.redirect(rt, refusal, &w.tries); failure != nil {
			s.failed(rt, refusal.Lane.Side, failure)
		} else if w.route != nil && w.route.anchor.Type != rt.anchor.Type {
			w.route = nil
		}
	}
	if failure != nil && w.gaveDeadline {
		rt.doubt.Store(true)
	}
	if failure != nil { // what comes later must not overtake a step that may yet run
		w.fail(failure)
		w.route = rt
	}
}

// fail answers every step that is left.
func (w *keyWork) fail(err error) {
	for _, t := range w.tasks {
		t.answer(t.index, resp.Value{}, err)
	}
	w.tasks = nil
}

// served counts a script that has run. A step of it may still have failed, as when memory is full.
func (s *session) served(rt *route, side bucket.Side, took time.Duration, replies []resp.Value) {
	rt.record(side, took)
	for i := range replies {
		if err := replies[i].Err(); err != nil {
			s.failed(rt, side, err)
			return
		}
	}
}

// dropAnswered removes the answered tasks, which are among the first n, without moving the rest.
func dropAnswered(tasks []task, n int) []task {
	open := slices.DeleteFunc(tasks[:n], func(t task) bool { return t.request == nil })
	copy(tasks[n-len(open):n], open)
	return tasks[n-len(open):]
}

// unsplit deals with the tasks that are left when their key has become ordinary. If no request
// is half done, it returns the requests. Otherwise it runs every step as a command of its own.
func (s *session) unsplit(tasks []task) (again []*request) {
	if !slices.ContainsFunc(tasks, func(t task) bool { return t.waiting < len(t.steps) }) {
		for _, t := range tasks {
			if t.index == 0 {
				again = append(again, t.request)
			}
		}
		return again
	}
	commands := make([][]string, len(tasks))
	for i, t := range tasks {
		commands[i] = append([]string{t.steps[t.index].Verb, t.key}, t.steps[t.index].Args...)
	}
	for i, cmd := range s.do(commands...) {
		tasks[i].ttl = 0 // it is left to the guard's own step
		tasks[i].answer(tasks[i].index, cmd.Reply, cmd.Err)
	}
	return nil
}
