package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

const (
	// postponeAt is how many bytes of finished replies make the rest of a pipeline wait until they have gone out.
	postponeAt = 512 << 10
	// limitSlack is allowed beyond a limit. It covers those replies, and the last read of a command, which
	// a door takes before it can check the limit. So a value that a door has accepted always fits.
	limitSlack = 1 << 20
	// shortRange is the most elements of an LRANGE that shares a round trip with the commands after it.
	shortRange = 1000
)

// ErrPostponed is the outcome of a command that has not run, because the replies before it must go out first.
// Only a call under Within gives it, and then some other command has an outcome.
var ErrPostponed = errors.New("the command waits for earlier replies to go out")

// Room is the memory that a door has for one client's replies. Both methods take the bytes in all.
type Room interface {
	// Reserve waits until the replies may take so many bytes.
	Reserve(ctx context.Context, bytes int64) error
	// Note says that they take so many already.
	Note(bytes int64)
}

// account is the memory that the replies of one call of Do or Multi take. Nil stands for no bound.
type account struct {
	room        Room
	held, limit int64
	before      int64 // what was held when the request at hand began
	mayPostpone bool
}

type accountKey struct{}

// Within returns the context for one call of Do or Multi, under which the replies count against a door's room.
// Together they may take about limit bytes. Pipeline is the commands for Do, and nil for Multi.
func (e *Engine) Within(ctx context.Context, room Room, limit int64, pipeline []*Command) context.Context {
	// A command that needs an archive is served outside routing, and would overtake one that is postponed.
	rules := *e.rules.Load()
	archived := slices.ContainsFunc(rules, func(r config.Rule) bool { return r.Archive != nil }) && slices.ContainsFunc(pipeline, func(c *Command) bool {
		return slices.ContainsFunc(c.Keys, func(at int) bool {
			rule := config.RuleFor(rules, c.Args[at])
			return rule != nil && rule.Archive != nil
		})
	})
	return context.WithValue(ctx, accountKey{}, &account{room: room, limit: limit, mayPostpone: len(pipeline) > 1 && !archived})
}

func (s *session) account() *account {
	a, _ := s.ctx.Value(accountKey{}).(*account)
	return a
}

func (a *account) bytes() int64 {
	if a == nil {
		return 0
	}
	return a.held
}

func (a *account) fits(bytes int64) bool { return bytes <= a.limit+limitSlack }

func (a *account) reserve(ctx context.Context, bytes int64) error {
	if err := a.room.Reserve(ctx, bytes); err != nil {
		return resp.ReplyError(fmt.Sprintf("%s %v", ErrLimit, err))
	}
	a.held = bytes
	return nil
}

// serveCounted is serveSome under the account. What the requests took on the way is given back, and their replies count.
func (s *session) serveCounted(queue []*request) (n int, again []*request) {
	a := s.account()
	if a == nil {
		return s.serveSome(queue)
	}
	if a.mayPostpone && queue[0].Origin != nil { // a command that the engine has made up is part of another
		if a.held >= postponeAt {
			fail(queue, ErrPostponed)
			return len(queue), nil
		}
		if s.wayOf(queue[0]) == bySegment {
			queue = upToLongRange(queue)
		}
	}
	held, outer := a.held, a.before
	a.before = held
	n, again = s.serveSome(queue)
	for _, r := range queue[:n] {
		held += r.Reply.Size()
	}
	a.held, a.before = held, outer
	a.room.Note(held)
	return n, again
}

// upToLongRange cuts a pipeline after the first LRANGE whose reply may be long.
func upToLongRange(queue []*request) []*request {
	for i, r := range queue {
		if r.name != "lrange" || r.list == nil || len(r.Args) != 4 {
			continue
		}
		first, _ := parseInt(r.Args[2]) // the command fails by itself
		last, _ := parseInt(r.Args[3])
		if (first < 0) != (last < 0) || last-first > shortRange {
			return queue[:i+1]
		}
	}
	return queue
}

// replyBudget counts the memory that a reply takes while it is put together. It may wait for that memory.
type replyBudget struct {
	s       *session
	account *account
	bytes   int64 // of this reply and those before it
}

func (s *session) budget() replyBudget {
	a := s.account()
	return replyBudget{s: s, account: a, bytes: a.bytes()}
}

// spend counts one more element. It replaces what reading that element has counted.
func (b *replyBudget) spend(item string) error {
	const overhead = 96 // its Value, and its place in the set that keeps out duplicates
	return b.spendBytes(int64(len(item)) + overhead)
}

func (b *replyBudget) spendBytes(bytes int64) error {
	if b.account == nil {
		return nil
	}
	b.bytes += bytes
	if !b.account.fits(b.bytes) {
		return resp.ReplyError(fmt.Sprintf("%s the reply would take over %s to put together; read the key in pages with HSCAN, SSCAN, ZSCAN or LRANGE, "+
			"or fewer keys at a time, or raise the proxy's --max-client-buffer", ErrLimit, config.Size(b.account.limit)))
	}
	return b.account.reserve(b.s.ctx, b.bytes)
}

// dropPages gives back what has been read for the reply and has not become part of it.
func (b *replyBudget) dropPages() {
	if b.account != nil {
		b.account.held = b.bytes
		b.account.room.Note(b.bytes)
	}
}

// roomForValue waits until so many bytes of a chunked value may be put together, or returns why they may not.
// It replaces what the request has counted before, such as for another reading of the value.
func (s *session) roomForValue(bytes int64) error {
	a := s.account()
	if a == nil {
		return nil
	}
	if !a.fits(a.before + bytes) {
		return resp.ReplyError(fmt.Sprintf("%s the reply would take %s to put together, and may take %s; read less at a time, or raise the proxy's --max-client-buffer",
			ErrLimit, config.Size(a.before+bytes), config.Size(a.limit)))
	}
	return a.reserve(s.ctx, a.before+bytes)
}
