package proxy

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/engine"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/backend"
)

func (s *session) hasRules() bool { return s.proxy.scopes.standing.Load() != nil }

// matches reports whether the engine has a part in a request.
func (s *session) matches(r *request) bool {
	standing := s.proxy.scopes.standing.Load()
	if standing == nil {
		return false
	}
	for _, at := range r.keys {
		if !r.info.Channels && standing.MatchesBytes(r.args[at]) {
			return true
		}
	}
	return false
}

func commandsOf(requests []*request) []*engine.Command {
	all, commands := make([]engine.Command, len(requests)), make([]*engine.Command, len(requests))
	for i, r := range requests {
		all[i] = engine.Command{Args: words(r.args), Keys: r.keys, Origin: r}
		commands[i] = &all[i]
	}
	return commands
}

// throughEngine runs those of the requests that the client has the right to, and returns the outcome of each.
// With stream, the start of a lone request's long reply may go out before it returns.
func (s *session) throughEngine(requests []*request, stream bool) []*engine.Command {
	commands := commandsOf(requests)
	sc, err := s.proxy.scopes.enter(s.client.Profile())
	if err != nil {
		for _, c := range commands {
			c.Err = err
		}
		return commands
	}
	defer s.proxy.scopes.leave(sc)
	for _, c := range commands { // the server must see the reads of a client that may be tracking them itself
		c.Verbatim = s.client.Pinned()
	}
	permitted := commands
	if refusals := s.authorize(&sc.rights, requests); refusals != nil {
		permitted = nil
		for i, c := range commands {
			if c.Err = refusals[i]; c.Err == nil {
				permitted = append(permitted, c)
			}
		}
	}
	sc.Do(s.ctx, &engineConn{proxy: s.proxy, client: s.client, session: s, stream: stream && len(requests) == 1}, permitted...)
	return commands
}

func (s *session) runInEngine(requests []*request) {
	s.proxy.stats.matched.Add(int64(len(requests)))
	s.uncounted = 0
	for _, c := range s.throughEngine(requests, true) {
		s.answer(c)
	}
}

func (s *session) answer(c *engine.Command) {
	defer s.count(c.Origin.(*request), c.Shield)
	switch r := c.Origin.(*request); {
	case c.Passed && c.Err == nil || r.call.Torn():
		s.finish(&r.call)
	case r.call.Streamed():
		s.broken = true // the start of another reply has gone out
	case c.Err != nil:
		s.finish(&backend.Call{Err: c.Err})
	default:
		s.reply(c.Reply)
	}
}

// execInEngine runs a transaction whose commands the server has agreed to queue, which shows the client's rights.
func (s *session) execInEngine(requests []*request) {
	s.proxy.stats.matched.Add(int64(len(requests)))
	sc, err := s.proxy.scopes.enter(s.client.Profile())
	if err != nil {
		s.fail(err)
		return
	}
	defer s.proxy.scopes.leave(sc)
	// The engine may do without EXEC, so an empty transaction shows the right to that.
	if exec, asked := (grant{password: s.client.Profile().Password, command: "exec"}), time.Now(); !sc.rights.granted.has(exec, grantAge) {
		client := s.proxy.backend.NewClient(s.client.Profile(), nil) // which leaves the watched keys alone
		defer client.Close()
		if empty := client.Transact(s.ctx, backend.AnySlot, "", false, nil, nil); empty.Failed() {
			s.finish(empty)
			return
		}
		sc.rights.granted.add(exec, asked)
	}
	commands := commandsOf(requests)
	switch err = sc.Multi(s.ctx, &engineConn{proxy: s.proxy, client: s.client, session: s}, s.watch.node != "", commands...); {
	case errors.Is(err, upstream.ErrWatched):
		s.reply(resp.Value{Kind: resp.NullArray})
	case err != nil:
		s.fail(err)
	default:
		s.write(resp.AppendHeader(nil, '*', int64(len(commands))))
		s.uncounted = 0
		for _, c := range commands {
			s.answer(c)
		}
	}
}

// logicalTypes returns the types of those keys that a rule matches and the client may ask about.
func (s *session) logicalTypes(keys []string) map[string]string {
	var requests []*request
	for _, key := range keys {
		r := &request{args: backend.Args("type", key)}
		r.info = s.proxy.commands.Load().Lookup(r.args)
		if s.locate(r); s.matches(r) {
			requests = append(requests, r)
		}
	}
	types := map[string]string{}
	for i, c := range s.throughEngine(requests, false) {
		if c.Passed {
			c.Reply = requests[i].call.Value()
		}
		if c.Err == nil && c.Reply.Kind != resp.Error {
			types[c.Args[1]] = c.Reply.Str
		}
	}
	return types
}

// engineConn is the engine's way to the servers: with a client's credentials and
// connections, or without a session, with the proxy's own for background work.
type engineConn struct {
	proxy   *Proxy
	client  *backend.Client
	session *session
	stream  bool
}

// prepare returns the call to send. For an application's command that is its own, as the engine spells it.
func (ec *engineConn) prepare(c *upstream.Call) *backend.Call {
	if r, ok := c.Origin.(*request); ok {
		r.call.Args = make([][]byte, len(c.Args))
		for i, arg := range c.Args {
			if i < len(r.args) && arg == string(r.args[i]) {
				r.call.Args[i] = r.args[i]
			} else {
				r.call.Args[i] = []byte(arg)
			}
		}
		for i := 0; r.fan != nil && !strings.EqualFold(c.Args[0], string(r.args[0])) && i < len(r.fan.calls); i++ {
			r.fan.calls[i].Args[0] = r.call.Args[0] // a guard has made DEL an UNLINK
		}
		return &r.call
	}
	call := &backend.Call{Args: backend.Args(c.Args...), Slot: backend.AnySlot, ReadOnly: !c.Write}
	if c.Key > 0 && ec.proxy.backend.Cluster() {
		call.Slot = keyname.Slot(c.Args[c.Key])
	}
	return call
}

// Do implements upstream.Conn.
func (ec *engineConn) Do(ctx context.Context, calls ...*upstream.Call) {
	if len(calls) == 0 {
		return
	}
	if r, ok := calls[0].Origin.(*request); ok && ec.stream && len(calls) == 1 && r.fan == nil {
		ec.prepare(calls[0])
		ec.passOne(r)
		report(calls[0], &r.call)
		return
	}
	outcomes, wire, way := make([]*backend.Call, len(calls)), make([]*backend.Call, 0, len(calls)), backend.Shared
	for i, c := range calls {
		outcomes[i] = ec.prepare(c)
		if r, ok := c.Origin.(*request); ok {
			wire, way = r.appendCalls(wire), max(way, r.way())
		} else {
			wire = append(wire, outcomes[i])
		}
	}
	ec.client.Do(ctx, way, wire...)
	for i, c := range calls {
		if r, ok := c.Origin.(*request); ok && r.fan != nil {
			r.fan.merge(&r.call, ec.client.Profile().RESP3)
		}
		report(c, outcomes[i])
	}
}

func (ec *engineConn) passOne(r *request) {
	s := ec.session
	var w backend.Wave
	w.Start(s.ctx, s.client, r.way(), []*backend.Call{&r.call})
	defer w.Finish()
	if r.call.Blocks {
		defer s.whileBlocked(&w)()
	}
	w.Await(&r.call, s.sink)
}

// report gives the engine a call's outcome.
func report(c *upstream.Call, outcome *backend.Call) {
	c.Reply, c.Err = resp.Value{}, outcome.Err
	if c.Err != nil || c.Origin != nil && !outcome.Failed() {
		return
	}
	c.Reply, c.Err = resp.Parse(outcome.Reply)
}

// Multi implements upstream.Conn.
func (ec *engineConn) Multi(ctx context.Context, calls ...*upstream.Call) error {
	wire, slot := make([]*backend.Call, len(calls)), backend.AnySlot
	for i, c := range calls {
		wire[i] = ec.prepare(c)
		slot = max(slot, wire[i].Slot)
	}
	var exec *backend.Call
	if ec.session != nil {
		exec = ec.session.transact(slot, false, wire, nil)
	} else {
		exec = ec.client.Transact(ctx, slot, "", false, wire, nil)
	}
	replies, err := resp.Elements(exec.Reply), exec.Err
	switch {
	case errors.Is(err, backend.ErrMoved) || !exec.Failed() && len(replies) != len(calls):
		err = upstream.ErrWatched
	case err == nil && exec.Failed():
		err = exec.Value().Err()
	}
	for i, c := range calls {
		if err == nil {
			wire[i].Reply = replies[i]
		} else if !wire[i].Failed() {
			wire[i].Err = err
		}
		report(c, wire[i])
	}
	return err
}
