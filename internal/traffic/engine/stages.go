package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/guard"
	"github.com/keytamer-dev/keytamer/internal/traffic/read"
)

// staged reports whether a rule asks for a stage before routing.
func staged(rule *config.Rule) bool {
	return rule != nil && (rule.Guard != nil || rule.Cache != nil || rule.Copies != nil || rule.Archive != nil)
}

// passage is one pipeline or transaction on its way through the stages round routing.
type passage struct {
	session
	rules  []config.Rule
	stops  []stop
	expiry guard.Expiry
}

// stop is one command of a passage.
type stop struct {
	*Command
	name     string // in lower case; empty if no key has a stage
	answered bool   // by a stage, so it is not routed
	targets  []guard.Target
	due      *guard.Due
	reads    []*read.Read
}

// enter returns nil if no command has a key with a stage.
func (e *Engine) enter(ctx context.Context, conn upstream.Conn, cmds []*Command) *passage {
	var p *passage
	rules := *e.rules.Load()
	for i, cmd := range cmds {
		if !slices.ContainsFunc(cmd.Keys, func(at int) bool { return staged(config.RuleFor(rules, cmd.Args[at])) }) {
			continue
		}
		if p == nil {
			p = &passage{session: session{e, ctx, bucket.Store{Conn: conn}}, rules: rules, stops: make([]stop, len(cmds))}
			p.expiry.Conn, p.expiry.Cluster = conn, e.opts.Cluster
			for i, cmd := range cmds {
				p.stops[i].Command = cmd
				cmd.Reply, cmd.Passed, cmd.Err, cmd.ttl, cmd.ttlSet = resp.Value{}, false, nil, 0, false
			}
		}
		p.stops[i].name = strings.ToLower(cmd.Args[0])
	}
	return p
}

// Do serves commands as a pipeline, and sets the outcome of each. It never repeats a write.
//
// Commands on one element take effect in order, and a command on a whole key sees all before it.
// A command on a key that is not split waits for earlier ones on keys that are known to be.
func (e *Engine) Do(ctx context.Context, conn upstream.Conn, cmds ...*Command) {
	s := session{e, ctx, bucket.Store{Conn: conn}}
	cmds, conn = s.vetReach(cmds, false)
	cmds = s.lookAhead(cmds, false)
	p := e.enter(ctx, conn, cmds)
	if p == nil {
		e.routePipeline(ctx, conn, cmds)
		return
	}
	// What surrounds an opaque command must not run without it: a MULTI would stay open.
	if err := p.check(); err != nil && slices.ContainsFunc(p.stops, func(s stop) bool { return s.Opaque && s.answered }) {
		p.abort(err)
		return
	}
	p.shield()
	if rest := p.unanswered(); len(rest) > 0 {
		p.throughArchives(rest, func(run []*Command) { e.routePipeline(ctx, p.conn(), run) })
	}
	s.learnFrom(cmds)
	p.afterWrites()
	_ = p.invalidate() // the commands have it
}

// Multi serves the commands between MULTI and EXEC, and sets the outcome of each. Watching says
// that conn has keys under WATCH. It returns an error if the transaction did not run as a whole,
// or may not have: a resp.ReplyError, upstream.ErrWatched, or the connection's own.
func (e *Engine) Multi(ctx context.Context, conn upstream.Conn, watching bool, cmds ...*Command) error {
	s := session{e, ctx, bucket.Store{Conn: conn}}
	fit, conn := s.vetReach(cmds, true)
	if len(s.lookAhead(fit, true)) < len(cmds) {
		return cmds[0].failure()
	}
	p := e.enter(ctx, conn, cmds)
	if p == nil {
		return e.routeTransaction(ctx, conn, watching, cmds)
	}
	if err := p.check(); err != nil {
		p.abort(err)
		return err
	}
	if err := p.refuseArchived(cmds, true); err != nil {
		return err
	}
	err := e.routeTransaction(ctx, p.conn(), watching, cmds)
	s.learnFrom(cmds)
	p.afterWrites()
	return cmp.Or(err, p.invalidate())
}

func (p *passage) abort(err error) {
	for _, s := range p.stops {
		if !s.answered {
			s.Reply = resp.NewError(err.Error())
		}
	}
}

func (p *passage) unanswered() (rest []*Command) {
	for _, s := range p.stops {
		if !s.answered {
			rest = append(rest, s.Command)
		}
	}
	return rest
}
