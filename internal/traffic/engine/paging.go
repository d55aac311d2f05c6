package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/page"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
)

// Why a whole read is sent as it is, although its guard pages those.
const (
	inTransaction = "it is in a transaction"
	needsOwnReply = "its client needs the server's own reply, as one that tracks keys does"
	ofStream      = "streams are not paged"
)

// pager is a Conn that serves the long reads and removals of ordinary keys in short calls, where their guards ask for that.
// It lies below the shields and the router, so it pages what a cache loads too, and a split key still answers WRONGTYPE.
// It serves one pipeline.
type pager struct {
	upstream.Conn
	batch *batch
	asIs  map[any]bool // by the command's Origin
}

// pageable is a call that may be long.
type pageable struct {
	*page.Query
	rule  *config.Rule
	first *upstream.Call
}

func (p *pageable) atOnce() int64 { return int64(p.rule.Guard.WarnElements) }

// pageableOf returns nil unless a command may be long, and its guard wants it in short calls.
func (b *batch) pageableOf(args []string) *pageable {
	q := page.Parse(args)
	if q == nil || keyname.IsOwn(q.Key()) {
		return nil
	}
	p := &pageable{Query: q, rule: config.RuleFor(b.rules, q.Key())}
	if p.rule == nil || !p.rule.Guard.Shortens(q.Removes()) || !q.MayExceed(p.atOnce()) {
		return nil
	}
	return p
}

// preparePaging puts a pager under the batch if a command needs one, and reports the whole reads that cannot have it.
func (b *batch) preparePaging(transaction bool) {
	// The calls of a MULTI that is sent by hand must stay in one round trip, with any WATCH before it.
	transaction = transaction || b.hasOpaque()
	var asIs map[any]bool
	needed := false
	for _, en := range b.entries {
		if en.name == "" || en.answered {
			continue
		}
		switch {
		case transaction:
			b.guard.NotPaged(b.rules, en.Args, inTransaction)
		case command.Lookup(en.name).Type == "stream":
			b.guard.NotPaged(b.rules, en.Args, ofStream)
		case b.pageableOf(en.Args) == nil:
		case en.Verbatim:
			b.guard.NotPaged(b.rules, en.Args, needsOwnReply)
			if asIs == nil {
				asIs = map[any]bool{}
			}
			asIs[en.Origin] = true
		default:
			needed = true
		}
	}
	if needed {
		b.client.Conn = &pager{Conn: b.client.Conn, batch: b, asIs: asIs}
		b.expiry.Conn = b.client.Conn
	}
}

// Do implements upstream.Conn. No call takes effect before a long one that precedes it has ended. Most are short, so the reads
// that follow one share its round trip, and are sent again if it turns out long.
func (p *pager) Do(ctx context.Context, calls ...*upstream.Call) {
	queries := make([]*pageable, len(calls))
	for i, call := range calls {
		if call.Origin == nil || !p.asIs[call.Origin] {
			queries[i] = p.batch.pageableOf(call.Args)
		}
	}
	c := p.batch.host.NewClient(ctx, p.Conn)
	for ahead := len(calls); len(calls) > 0; {
		n := tripLength(calls, queries, ahead)
		done := p.trip(c, calls[:n], queries[:n])
		ahead = min(2*ahead+1, len(calls))
		if done < n {
			ahead = 0 // otherwise many long reads would each have all later ones sent again
		}
		if err := whyStop(c, calls[:done], calls[done:]); err != nil {
			for _, call := range calls[done:] {
				call.Reply, call.Err = resp.Value{}, err
			}
			return
		}
		calls, queries = calls[done:], queries[done:]
	}
}

// whyStop returns why the rest of a pipeline must not follow the calls that are done, or nil.
func whyStop(c *form.Client, done, rest []*upstream.Call) error {
	for _, call := range done {
		if call.Err != nil { // it may yet run, and must not be overtaken
			return call.Err
		}
	}
	// Only a door can hand a command in again, so a call that keytamer has made up cannot wait.
	mayWait := len(rest) > 0 && c.Account() != nil && !slices.ContainsFunc(rest, func(call *upstream.Call) bool { return call.Origin == nil })
	if mayWait && done[len(done)-1].Reply.Size() >= router.PostponeAt {
		return router.ErrPostponed
	}
	return nil
}

// tripLength returns how many calls go in the next round trip: up to the first that may be long, and at most so many reads ahead of that.
func tripLength(calls []*upstream.Call, queries []*pageable, ahead int) int {
	first := slices.IndexFunc(queries, func(q *pageable) bool { return q != nil })
	if first < 0 {
		return len(calls)
	}
	n := first + 1
	for n < len(calls) && n <= first+ahead && repeatable(calls[n]) {
		n++
	}
	return n
}

func repeatable(call *upstream.Call) bool {
	if len(call.Args) == 0 {
		return false
	}
	spec := command.Lookup(call.Args[0])
	return !spec.Writes() && !spec.Has(command.Blocks|command.Script) && spec.Name != "watch"
}

// trip sends calls together, and returns how many have their outcomes. The last of those may have been long.
func (p *pager) trip(c *form.Client, calls []*upstream.Call, queries []*pageable) (done int) {
	sent := slices.Clone(calls)
	for i, q := range queries {
		if q != nil {
			q.first = q.First(q.atOnce())
			sent[i] = q.first
		}
	}
	p.Conn.Do(c.Ctx, sent...)
	for i, q := range queries {
		if q == nil {
			continue
		}
		reply, short := q.Short(q.first)
		if !short {
			p.finish(c, calls[i], q)
			return i + 1
		}
		settle(calls[i], reply, nil)
	}
	return len(calls)
}

// finish serves a call whose first script has not answered it.
func (p *pager) finish(c *form.Client, call *upstream.Call, q *pageable) {
	reply, long, err := q.Finish(c, q.first, q.atOnce())
	if why, whole := errors.AsType[page.Whole](err); whole {
		p.Conn.Do(c.Ctx, call)
		if call.Failure() == nil {
			p.batch.guard.SentWhole(q.rule, q.Key(), q.Removes(), long, string(why))
		}
		return
	}
	if long && err == nil {
		p.batch.guard.Shortened(q.rule, q.Key(), q.Removes())
	}
	settle(call, page.For(call.Origin, reply), err)
}

// settle gives a call its outcome. It loses its Origin, since the reply is in the call and not with the door.
func settle(call *upstream.Call, reply resp.Value, err error) {
	var outcome Command
	outcome.Finish(reply, err)
	call.Reply, call.Err, call.Origin = outcome.Reply, outcome.Err, nil
}
