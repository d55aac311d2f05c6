package engine

import (
	"slices"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

func (s *session) serve(queue []*request) {
	var backoff upstream.Backoff
	for tries := 0; len(queue) > 0; {
		n, again := s.serveCounted(queue)
		if len(again) > 0 && again[0] == queue[0] {
			// A key would have to be split and deleted again between any two of our calls.
			if tries++; tries > 3 {
				if err := backoff.Wait(s.ctx); err != nil {
					fail(queue, err)
					return
				}
			}
		} else {
			tries, backoff = 0, upstream.Backoff{}
		}
		if queue = queue[n:]; len(again) > 0 {
			queue = slices.Concat(again, queue)
		}
	}
}

// serveSome serves the first n requests, but for those that it returns, which have not run.
func (s *session) serveSome(queue []*request) (n int, again []*request) {
	way := s.wayOf(queue[0])
	var before fence
	if len(queue) > 1 {
		before.admits(queue[0])
	}
	for n = 1; n < len(queue) && way != alone && s.wayOf(queue[n]) == way && before.admits(queue[n]); {
		n++
	}
	switch way {
	case direct:
		return n, s.passOn(queue[:n])
	case byElement:
		return n, s.serveElements(queue[:n])
	case bySegment:
		return n, s.serveLists(queue[:n])
	}
	if !s.serveAlone(queue[0]) {
		again = queue[:1]
	}
	return 1, again
}

// way is how a request is served, by what is known now.
type way int

const (
	direct    way = iota // as it is: none of its keys is known to be split
	byElement            // as steps on a split key, together with its neighbours
	bySegment            // likewise, on a segmented list
	alone
)

func (s *session) wayOf(r *request) way {
	if r.rule == nil {
		return direct
	}
	switch s.findParts(r); {
	case r.objection != "" && r.enforced, r.inPieces:
		return alone
	case r.form == inChunks && r.objection == "":
		return r.stringWay()
	case !r.parted:
		return direct
	case r.objection == "" && r.list != nil && len(r.Keys) == 1:
		return bySegment
	case r.objection == "" && r.spec.steps != nil:
		return byElement
	}
	return alone
}

// serveAlone returns false if the request has not run, because its key is no longer split.
func (s *session) serveAlone(r *request) bool {
	switch {
	case r.objection != "" && !r.enforced && r.route == nil && !s.stillParted(r):
		return false
	case r.objection != "":
		r.Reply = s.refuse(r, r.objection)
	case !r.spec.fits(r.Args):
		r.Reply = r.arityError()
	case r.spec.many != nil:
		r.finish(r.spec.many(s, r))
	case r.form == inChunks:
		return s.serveString(r)
	case r.spec.keyType != "" && r.spec.keyType != r.route.anchor.Type:
		r.Reply = wrongType
	default:
		var reply resp.Value
		split, err := s.withRoute(r.route, func(rt *route) (err error) {
			reply, err = r.spec.whole(s, r, rt)
			return err
		})
		r.finish(reply, err)
		return split
	}
	return true
}

// do serves commands that the engine has made up. Each has one key.
func (s *session) do(commands ...[]string) []Command {
	cmds, requests := make([]Command, len(commands)), make([]*request, len(commands))
	for i, args := range commands {
		cmds[i] = Command{Args: args, Keys: []int{1}}
		requests[i] = s.classify(&cmds[i])
	}
	s.serve(requests)
	return cmds
}

func (c *Command) failure() error {
	if c.Err != nil {
		return c.Err
	}
	return c.Reply.Err()
}
