package engine

import (
	"context"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/redis/keyspec"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/cache"
	"github.com/keytamer-dev/keytamer/internal/traffic/count"
	"github.com/keytamer-dev/keytamer/internal/traffic/read"
)

// maxShieldedKeys is the most keys of an MGET that is answered key by key.
const maxShieldedKeys = 256

// Caches reports whether any rule has a local cache.
func (e *Engine) Caches() bool { return e.cache.InUse() }

// Cached returns the reply to a command with at most one argument after its key, if the local cache has it.
// It counts a hit, spares a door the making of a Command, and does not allocate. The reply must not be changed.
func (e *Engine) Cached(name, key, arg string, words int) *resp.Value {
	keyHash := count.Hash(key)
	reply, bytes := e.cache.Peek(e.scope, name, key, arg, words, keyHash)
	if reply != nil {
		var call count.Call[string]
		call.DB, call.Key, call.Shield = e.opts.DB, key, count.Cached
		call.Sent, call.Received = len(name)+len(key)+len(arg)+words*count.ElementBytes, bytes
		if words == 3 && keyspec.AccessOf(name).Element {
			call.Field = arg
		}
		count.AddHashed(e.counter, &call, keyHash)
	}
	return reply
}

// Wipes reports whether a command without keys may change any. After it has run, the door calls Forget.
func Wipes(name string) bool {
	return name == "flushall" || name == "flushdb" || name == "swapdb" || name == "exec"
}

// Forget ends the replies that the shields have from before such a command.
func (e *Engine) Forget(name string) {
	if name != "exec" { // it is too common, and a flush inside it has been told of by its own name
		e.copies.Forget()
	}
	e.cache.Flush()
}

// changes reports whether reads after a command must not get replies from before it. WATCH
// counts: a transaction is safe only if what it has read is no older than that.
func (s *stop) changes() bool { return s.name == "watch" || keyspec.AccessOf(s.name).Write }

// reads returns a command as reads that a cache or copies can answer, or nil.
func (p *passage) reads(s *stop, changed map[string]bool) (reads []*read.Read) {
	if s.Opaque || s.Verbatim || !read.Shareable(s.name, len(s.Args)) && (s.name != "mget" || len(s.Keys) > maxShieldedKeys) {
		return nil
	}
	for _, at := range s.Keys {
		key := s.Args[at]
		if changed[key] || p.cache.For(key) == nil && p.copies.Count(config.RuleFor(p.rules, key), key) == 0 {
			return nil
		}
		args := []string{"get", key}
		if s.name != "mget" {
			args = append([]string{s.name}, s.Args[1:]...)
		}
		reads = append(reads, &read.Read{Args: args})
	}
	return reads
}

// shield answers the reads that it can, ahead of the rest of the pipeline.
func (p *passage) shield() {
	var changed map[string]bool
	var byStore map[*cache.Store][]*read.Read // under nil, those that only copies shield
	for i := range p.stops {
		switch s := &p.stops[i]; {
		case s.name == "" || s.answered:
		case s.changes():
			if changed == nil {
				changed = map[string]bool{}
			}
			for _, at := range s.Keys {
				changed[s.Args[at]] = true
			}
		default:
			s.reads = p.reads(s, changed)
			for _, r := range s.reads {
				if byStore == nil {
					byStore = map[*cache.Store][]*read.Read{}
				}
				store := p.cache.For(r.Key())
				byStore[store] = append(byStore[store], r)
			}
		}
	}
	// Copies are keytamer's own keys, so a proxy's clients need no rights on them, and get none.
	load := func(reads []*read.Read) { p.copies.Load(p.ctx, p.opts.Conn, p.rules, p.scope, reads, p.load) }
	for store, reads := range byStore {
		if store == nil {
			load(reads)
		} else {
			store.Load(p.ctx, p.scope, reads, load)
		}
	}
	for i := range p.stops {
		p.stops[i].takeReads()
	}
}

func (s *stop) takeReads() {
	if len(s.reads) == 0 || slices.ContainsFunc(s.reads, func(r *read.Read) bool { return r.Skipped }) {
		return
	}
	s.answered, s.Reply, s.Err, s.Shield = true, s.reads[0].Reply, s.reads[0].Err, s.reads[0].Shield
	if s.name != "mget" {
		return
	}
	s.Reply = resp.Value{Kind: resp.Array, Elems: make([]resp.Value, len(s.reads))}
	for i, r := range s.reads {
		switch {
		case r.Reply.Is("WRONGTYPE"): // MGET gives nil for another type
		case r.Failed():
			s.Reply, s.Err = r.Reply, r.Err
			return
		default:
			s.Reply.Elems[i] = r.Reply
		}
		if r.Shield != s.Shield {
			s.Shield = count.Unshielded
		}
	}
}

// load is the read.Loader that asks the keys themselves, split or not, with the caller's own rights.
func (p *passage) load(reads []*read.Read) {
	var commands, refused [][]string
	for _, r := range reads {
		if commands = append(commands, append([]string{upstream.Mark(r.Args[0])}, r.Args[1:]...)); r.WantUntil {
			commands = append(commands, []string{upstream.Mark("pttl"), r.Key()})
		}
	}
	began, outcomes := time.Now(), p.do(commands...)
	var waiting []*read.Read
	for _, r := range reads {
		r.SetReply(outcomes[0].Reply)
		if r.Err, outcomes = outcomes[0].Err, outcomes[1:]; !r.WantUntil {
			continue
		}
		if r.SetUntil(began, outcomes[0].Reply); outcomes[0].Reply.Is("NOPERM") && !r.Failed() && p.opts.Door == "proxy" {
			waiting, refused = append(waiting, r), append(refused, []string{upstream.Mark("pttl"), r.Key()})
		}
		outcomes = outcomes[1:]
	}
	if len(refused) > 0 { // the client never sees this answer
		own := p.session
		own.store.Conn = p.opts.Conn
		for i, outcome := range own.do(refused...) {
			waiting[i].SetUntil(began, outcome.Reply)
		}
	}
}

// invalidate ends the copies and the cached replies of the keys that may have changed, whatever the outcome.
func (p *passage) invalidate() error {
	var keys, copied []string
	var ttl config.Duration
	var writes []*Command
	for _, s := range p.stops {
		if s.name == "" || s.answered || !s.changes() {
			continue
		}
		for _, at := range s.Keys {
			keys = append(keys, s.Args[at])
			if rule := config.RuleFor(p.rules, s.Args[at]); rule != nil && rule.Copies != nil && p.opts.Cluster {
				copied, writes, ttl = append(copied, s.Args[at]), append(writes, s.Command), max(ttl, rule.Copies.TTL)
			}
		}
	}
	var err error
	if slices.Sort(copied); len(copied) > 0 {
		err = p.copies.Invalidate(p.ctx, p.opts.Conn, slices.Compact(copied), time.Duration(ttl))
	}
	for _, key := range keys { // after the copies, from which it would be loaded again
		p.cache.Invalidate(key)
	}
	for _, cmd := range writes {
		if err != nil && cmd.failure() == nil {
			cmd.Err, cmd.Passed = err, false
		}
	}
	return err
}

// tendShields has the cache and the copies follow the keys that are hot.
func (e *Engine) tendShields(ctx context.Context) {
	if e.opts.Leader != nil {
		return
	}
	window := *e.window.Load()
	e.cache.Tend(window)
	if e.opts.Cluster && e.copies.Tend(ctx, e.opts.Conn, *e.rules.Load(), *e.limits.Load(), window) {
		e.cache.Flush() // it loads from the copies
	}
}
