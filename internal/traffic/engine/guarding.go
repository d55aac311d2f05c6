package engine

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/guard"
)

// check puts every command to the guards. It answers those that are refused, and returns the first refusal.
func (p *passage) check() (first error) {
	var expiredLater map[string]bool // keys whose TTL a later command sets only if they have none
	var persisted []string           // keys whose TTL a later command removes
	for i := range slices.Backward(p.stops) {
		s := &p.stops[i]
		if s.name == "" {
			continue
		}
		args, targets, err := p.guard.Check(p.rules, s.name, s.Args, s.Keys)
		if err != nil {
			s.Reply, s.answered, first = resp.NewError(err.Error()), true, err
			continue
		}
		s.Args, s.targets = args, targets
		if s.name == "persist" && len(args) == 2 {
			persisted = append(persisted, args[1])
		}
		for j := range targets {
			if slices.Contains(persisted, targets[j].Key) {
				targets[j].TTL = 0
			}
		}
		if len(args) > 3 && strings.Contains(s.name, "expire") && strings.EqualFold(args[3], "nx") {
			if expiredLater == nil {
				expiredLater = map[string]bool{}
			}
			expiredLater[args[1]] = true
		}
		if len(targets) > 0 {
			if len(s.Keys) == 1 && !expiredLater[targets[0].Key] {
				s.ttl = targets[0].TTL
			}
			s.due = p.expiry.Expect(s.Origin, s.name, targets, s.Opaque || s.Verbatim || expiredLater[targets[0].Key])
		}
	}
	return first
}

// conn returns the connection for routing.
func (p *passage) conn() upstream.Conn {
	if p.expiry.Needed() {
		return &p.expiry
	}
	return p.store.Conn
}

// afterWrites counts the writes that have run, and gives a TTL to keys that could not get it in the same step.
func (p *passage) afterWrites() {
	var left []guard.Target
	seen := map[string]bool{}
	for _, s := range p.stops {
		if s.failure() != nil {
			continue
		}
		for _, t := range s.targets {
			p.guard.Wrote(t)
			switch {
			case t.TTL == 0 || s.ttlSet:
			case s.due.Failure != "":
				p.noExpiry(t, s.due.Failure)
			case s.Opaque && p.stops[len(p.stops)-1].Opaque: // the MULTI is still open
				p.noExpiry(t, handMadeMulti)
			case !s.due.Done && !seen[t.Key]:
				seen[t.Key], left = true, append(left, t)
			}
		}
	}
	var calls []*upstream.Call
	left = slices.DeleteFunc(left, func(t guard.Target) bool {
		if p.ruleFor(t.Key) == nil {
			calls = append(calls, guard.ExpireCall(t))
			return false
		}
		p.expireRouted(t)
		return true
	})
	upstream.Run(p.ctx, p.store.Conn, calls...)
	for i, call := range calls {
		if err := call.Failure(); err != nil {
			p.noExpiry(left[i], err.Error())
		}
	}
}

// expireRouted gives its TTL to a key that may be stored in parts.
func (p *passage) expireRouted(t guard.Target) {
	cmd := p.do([]string{"pttl", t.Key})[0]
	if cmd.Reply.Int == -1 {
		cmd = p.do([]string{"pexpire", t.Key, strconv.FormatInt(t.TTL.Milliseconds(), 10)})[0]
	}
	if err := cmd.failure(); err != nil {
		p.noExpiry(t, err.Error())
	}
}

func (p *passage) noExpiry(t guard.Target, why string) {
	p.guard.Note(t.Rule, clients.NoExpiry, config.Warn, t.Key, "the key was written but may have no TTL: "+why)
}

var lengthCommands = map[string]string{"hash": "hlen", "set": "scard", "zset": "zcard", "list": "llen", "stream": "xlen"}

// measure returns the size of a key as the application sees it, whether or not it is split.
func (e *Engine) measure(ctx context.Context, key string) (guard.Size, error) {
	ctx, cancel := context.WithTimeout(ctx, upstream.Patience)
	defer cancel()
	s := session{e, ctx, bucket.Store{Conn: e.opts.Conn}}
	cmd := s.do([]string{upstream.Mark("type"), key})[0]
	size := guard.Size{Type: cmd.Reply.Str}
	if length := lengthCommands[size.Type]; length != "" && cmd.failure() == nil {
		cmd = s.do([]string{upstream.Mark(length), key})[0]
		list, _ := e.forms.get(key)
		size.Elements, size.Split = cmd.Reply.Int, e.routes.get(key) != nil || list != nil
	}
	return size, cmd.failure()
}

// suspectLarge has guarded keys measured that gave large replies, so that a client which only reads learns their size too.
func (e *Engine) suspectLarge(window clients.Window) {
	for _, large := range window.Large {
		key, err := keyname.Parse(large.Key)
		if rule := config.RuleFor(*e.rules.Load(), key); err == nil && !large.Cut && large.DB == e.opts.DB && rule != nil && rule.Guard != nil {
			e.guard.Suspect(rule, key)
		}
	}
}
