package router

import (
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// PostponeAt is how many bytes of finished replies make the rest of a pipeline wait until they have gone out.
const PostponeAt = 512 << 10

// ErrPostponed is the outcome of a command that has not run, because the replies before it must go out first.
// Only a pipeline under form.Within gives it, and then some other command has an outcome.
var ErrPostponed = errors.New("the command waits for earlier replies to go out")

// Do serves commands as a pipeline, and sets the outcome of each. It never repeats a write.
//
// Commands on one element take effect in order, and a command on a whole key sees all writes before it.
// A command on an ordinary key waits for earlier ones on keys that are known to be in parts.
func (t *Router) Do(c *form.Client, cmds ...*form.Command) {
	requests := t.classifyAll(cmds)
	t.update(c, requests)
	for _, r := range requests {
		// What surrounds an opaque command must not run without it: a MULTI would stay open.
		if r.Opaque && t.pathOf(r) == refused && t.stillInParts(c, r) {
			fail(requests, t.Refuse(&r.Request, r.Objection))
			return
		}
	}
	t.serve(c, requests)
}

// Send implements form.Router.
func (t *Router) Send(c *form.Client, commands ...[]string) []form.Command {
	all, cmds := make([]form.Command, len(commands)), make([]*form.Command, len(commands))
	for i, args := range commands {
		all[i] = form.Command{Args: args, Keys: firstArgument, MayShare: c.MayShare}
		cmds[i] = &all[i]
	}
	t.Do(c, cmds...)
	return all
}

var firstArgument = []int{1}

// update refreshes the stale routes of requests that have not run.
func (t *Router) update(c *form.Client, requests []*request) {
	if t.refresh(c, requests) {
		for _, r := range requests {
			t.classify(r)
		}
	}
}

// path is how a request is served, by what is known now.
type path int

const (
	direct   path = iota // it is sent as it is
	byForm               // its form serves it
	keyByKey             // it becomes one command for each key, as DEL of several keys does
	refused
)

func (t *Router) pathOf(r *request) path {
	switch {
	case r.Form == nil:
		return direct
	case r.Objection != "" && (r.Enforced || r.Route != nil):
		return refused
	case r.Objection != "", r.Native && !r.Always:
		return direct
	case len(r.Keys) > 1 && r.Spec.Has(command.EachKey) && (r.Route != nil || r.Always || len(r.Keys) > maxScriptedWords || !t.inOneSlot(r)):
		return keyByKey
	case r.Route != nil || r.Always:
		return byForm
	}
	return direct
}

// serve serves a pipeline, run by run. A request that has met a change of its key's form goes back to the head of the queue.
func (t *Router) serve(c *form.Client, queue []*request) {
	attempts := newAttempts()
	for first, total := true, len(queue); len(queue) > 0; first = false {
		// A command that keytamer has made up is part of another, and cannot wait.
		if a := c.Account(); a != nil && a.Held >= PostponeAt && len(queue) < total && queue[0].Origin != nil {
			fail(queue, ErrPostponed)
			return
		}
		run := t.nextRun(queue, first)
		t.serveWithin(c, run)
		var again []*request
		for _, r := range run {
			if r.Again {
				t.classify(r)
				again = append(again, r)
			}
		}
		queue = queue[len(run):]
		if len(again) == 0 || again[0] != run[0] {
			attempts = newAttempts()
		} else if err := attempts.Wait(c.Ctx); err != nil {
			fail(slices.Concat(again, queue), err)
			return
		}
		if len(again) > 0 {
			queue = slices.Concat(again, queue)
		}
	}
}

// newAttempts spaces out the attempts at one request. To turn it away time and again,
// a key would have to change its form between any two of our calls, so the first few follow at once.
func newAttempts() upstream.Backoff { return upstream.Backoff{AtOnce: 3} }

// nextRun returns the first requests of a queue that can share their round trips. Unless they
// have only just been classified, earlier runs may have changed or found out about their keys.
func (t *Router) nextRun(queue []*request, justClassified bool) []*request {
	var heldBack map[string]bool
	var runPath path
	head := queue[0]
	for n, r := range queue {
		if !justClassified && r.matches && (len(r.Keys) > 1 || r.Route != t.Route(r.Args[r.Keys[0]])) {
			t.classify(r)
		}
		switch p := t.pathOf(r); {
		case n == 0:
			runPath = p
		case p != runPath, p == byForm && (r.Form != head.Form || r.Group != head.Group), p == direct && !r.Opaque && r.hasKey(heldBack):
			return queue[:n]
		}
		if len(queue) == 1 || runPath != direct && (runPath != byForm || head.Group == 0) {
			return queue[:1]
		}
		if r.HoldsBack {
			if heldBack == nil {
				heldBack = map[string]bool{}
			}
			heldBack[r.Key] = true
		}
	}
	return queue
}

// serveWithin is serveRun under the client's account, if it has one. What the requests took on the way is given back, and their replies count.
func (t *Router) serveWithin(c *form.Client, run []*request) {
	a := c.Account()
	if a == nil {
		t.serveRun(c, run)
		return
	}
	held, outer := a.Held, a.Before
	a.Before = held
	t.serveRun(c, run)
	for _, r := range run {
		held += r.Reply.Size()
	}
	a.Before = outer
	a.Hold(held)
}

func (t *Router) serveRun(c *form.Client, run []*request) {
	switch r := run[0]; t.pathOf(r) {
	case direct:
		t.passOn(c, run)
	case keyByKey:
		r.Finish(t.eachKey(c, r))
	case refused:
		if r.Again = !t.stillInParts(c, r); !r.Again {
			r.Fail(t.Refuse(&r.Request, r.Objection))
		}
	case byForm:
		fitting := slices.DeleteFunc(forForms(run), func(r *form.Request) bool {
			if !r.Spec.Fits(len(r.Args)) {
				r.Fail(r.ArityError())
			}
			return r.Failure() != nil
		})
		if len(fitting) > 0 {
			r.Form.Serve(c, fitting)
		}
	}
}

// eachKey serves DEL, UNLINK, EXISTS or TOUCH as one command for each key.
func (t *Router) eachKey(c *form.Client, r *request) (resp.Value, error) {
	commands := make([][]string, len(r.Keys))
	for i, at := range r.Keys {
		commands[i] = []string{r.Name, r.Args[at]}
	}
	var total int64
	for _, cmd := range c.Do(commands...) {
		if err := cmd.Failure(); err != nil {
			return resp.Value{}, err
		}
		total += cmd.Reply.Int
	}
	return resp.NewInt(total), nil
}
