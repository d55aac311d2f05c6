package engine

import (
	"cmp"
	"context"
	"errors"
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
			// Inside a MULTI that is sent by hand, nothing can tell whether a script has written.
			if slices.Contains(persisted, targets[j].Key) || s.Opaque && targets[j].Unsure() {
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
	for i := range p.stops {
		s := &p.stops[i]
		for _, t := range s.targets {
			// A script may have written before it failed.
			if s.Err != nil || s.Reply.Kind == resp.Error && !t.Unsure() {
				continue
			}
			p.guard.Wrote(t)
			if !seen[t.Key] && p.stillNeedsTTL(s, t) {
				seen[t.Key], left = true, append(left, t)
			}
		}
	}
	calls := make([]*upstream.Call, len(left))
	for i, t := range left {
		calls[i] = guard.ExpireCall(t)
	}
	upstream.Run(p.ctx, p.store.Conn, calls...)
	for i, call := range calls {
		err := call.Failure()
		if guard.MetParts(call) {
			err = p.expireParted(left[i])
		}
		if err != nil {
			p.noExpiry(left[i], err.Error())
		}
	}
}

// stillNeedsTTL reports whether a key is yet to be given its TTL after a command. It reports a key that cannot be.
func (p *passage) stillNeedsTTL(s *stop, t guard.Target) bool {
	if t.TTL == 0 || s.ttlSet {
		return false
	}
	switch owes, err := s.due.Owes(t); {
	case err != nil:
		p.noExpiry(t, err.Error())
	case s.due.Failure != "":
		p.noExpiry(t, s.due.Failure)
	case s.Opaque && p.stops[len(p.stops)-1].Opaque: // the MULTI is still open
		p.noExpiry(t, handMadeMulti)
	default:
		return owes && !s.due.Done
	}
	return false
}

// expireParted gives its TTL to a key that was seen to be stored in parts, unless it has one. Every form decides
// that in one script. Redis 6.2 has no NX, so a key that has become ordinary since goes back to the guard's own script.
func (p *passage) expireParted(t guard.Target) (err error) {
	for range 3 {
		if _, err = p.lookAt(t.Key); err != nil {
			return err
		}
		if p.ruleFor(t.Key) != nil {
			err = p.do([]string{"pexpire", t.Key, strconv.FormatInt(t.TTL.Milliseconds(), 10), "nx"})[0].failure()
			if !errors.Is(err, resp.ReplyError("ERR")) {
				return err
			}
		}
		call := guard.ExpireCall(t)
		if err := upstream.RunAll(p.ctx, p.store.Conn, call); !guard.MetParts(call) {
			return err
		}
	}
	return cmp.Or(err, errors.New("it keeps changing its form"))
}

// lacksTTL reports whether a key exists and has no TTL, whether or not it is split.
func (e *Engine) lacksTTL(ctx context.Context, key string) bool {
	ctx, cancel := context.WithTimeout(ctx, upstream.Patience)
	defer cancel()
	s := session{e, ctx, bucket.Store{Conn: e.opts.Conn}}
	return s.do([]string{upstream.Mark("pttl"), key})[0].Reply.Int == -1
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
func (e *Engine) suspectLarge(window clients.Usage) {
	for _, large := range window.Large {
		key, err := keyname.Parse(large.Key)
		if rule := config.RuleFor(*e.rules.Load(), key); err == nil && !large.Cut && large.DB == e.opts.DB && rule != nil && rule.Guard != nil {
			e.guard.Suspect(rule, key)
		}
	}
}
