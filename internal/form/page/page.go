// Package page serves long reads and removals of an ordinary key in short calls, and leaves the key as it is.
//
// The first call is a script that measures what the command is about, and runs the command if that is little. So a short one stays
// atomic, and a key cannot grow between the measuring and the reading. A long read then promises:
//
//  1. Every element that is in the range from start to end comes exactly once. Any other comes at most once.
//     Range.Read has the exceptions among members whose scores change.
//  2. A list or a sorted set comes in its order.
//  3. It never goes on from a place that it is not sure of. It starts again, and in the end gives up with a Whole.
package page

import (
	"embed"
	"errors"
	"fmt"
	"sync"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

//go:embed lua
var files embed.FS

var (
	firstScript   = upstream.LoadScript(files, "common span first")
	removeScript  = upstream.LoadScript(files, "common span remove")
	processScript = upstream.LoadScript(files, "common process")
	endsScript    = upstream.LoadScript(files, "common ends")
	ranksScript   = upstream.LoadScript(files, "common precedes edges ranks")
	scoresScript  = upstream.LoadScript(files, "common scores")
	membersScript = upstream.LoadScript(files, "common precedes edges members")
)

// The codes of span.lua.
const (
	codeDone = iota
	codeLong
	codeUnordered
)

// attempts is how often a read may start.
const attempts = 4

// inPage has the most elements in a page, by type, and inBatch those in one batch of a removal. Each takes a server about a millisecond at most.
var (
	inPage  = map[string]int{"hash": 768, "set": 1280, "zset": 640, "list": 4096}
	inBatch = map[string]int{"zset": 640, "list": 2048}
)

// Whole is the error of a command that has changed nothing, and can only be sent as it is. It says why, in a clause.
type Whole string

func (w Whole) Error() string { return string(w) }

const errUnordered = Whole("it goes by name, and the members have different scores")

// lostPlace is the error of an attempt after which a read starts again. It says why, in a clause.
type lostPlace string

func (l lostPlace) Error() string { return string(l) }

// ErrGone says that a key has been deleted while it was read. A part of it would pass for all of it.
const ErrGone = lostPlace("the key keeps being deleted while it is read")

// First returns the first call for the command. It runs the command if that takes no more than atOnce elements.
func (q *Query) First(atOnce int64) *upstream.Call {
	keys := []string{q.Key()}
	if !q.Removes() {
		return firstScript.Call(keys, q.spanArgs(atOnce, inPage[q.spec.Type]), q.offset, q.count, q.args)
	}
	call := removeScript.Call(keys, q.spanArgs(atOnce, inBatch[q.spec.Type]), q.Name())
	call.Write = true
	return call
}

// Short returns the reply to the command, if the outcome of its First call has that.
func (q *Query) Short(first *upstream.Call) (reply resp.Value, ok bool) {
	code, values, err := first.Coded()
	switch {
	case first.Reply.Is("WRONGTYPE"):
		return first.Reply, true
	case err != nil || code != codeDone:
		return reply, false
	case !q.Removes():
		return q.ofItems(values[0].Elems), true
	}
	return q.ofRemoval(values[0].Int), true
}

// Finish serves a command whose First call has been sent. Long says that the command was found to be long.
// The reply may have Texts. The error is a Whole, an error reply, or the connection's.
func (q *Query) Finish(c *form.Client, first *upstream.Call, atOnce int64) (reply resp.Value, long bool, err error) {
	if first.Refused() || first.Reply.Is("NOSCRIPT") {
		upstream.Run(c.Ctx, c.Conn, first)
	}
	for attempt := 1; ; attempt++ {
		if reply, ok := q.Short(first); ok {
			return reply, false, nil
		}
		code, values, err := first.Coded()
		switch {
		case err != nil:
			return reply, false, wholeIfRefused(err)
		case code == codeUnordered:
			return reply, true, errUnordered
		case q.Removes():
			reply, err = q.removeRest(c, values)
			return reply, true, err
		}
		reply, err = q.read(c, values)
		why, lost := errors.AsType[lostPlace](err)
		switch {
		case !lost:
			return reply, true, wholeIfRefused(err)
		case attempt == attempts:
			return reply, true, Whole(why)
		}
		first = q.First(atOnce)
		upstream.Run(c.Ctx, c.Conn, first)
	}
}

// wholeIfRefused turns the refusal of one of our calls into a Whole. The user may lack a right that the command itself
// does not need. If its arguments are at fault, the server says so again, and without naming a script.
func wholeIfRefused(err error) error {
	if errors.Is(err, resp.ReplyError("NOPERM")) || errors.Is(err, resp.ReplyError("ERR")) {
		return Whole(fmt.Sprintf("the server refuses a call that this needs (%.160s)", err))
	}
	return err
}

// reading is one attempt at a long read.
type reading struct {
	*Query
	c     *form.Client
	reply *Reply
	// These are as the first call has found them: the key's elements, those before the range, and those in it.
	length, before, inRange int64
	size                    int // of the next page
}

// read takes what the first call has said of a long read.
func (q *Query) read(c *form.Client, values []resp.Value) (_ resp.Value, err error) {
	r := &reading{Query: q, c: c, length: values[0].Int, before: values[1].Int, inRange: values[2].Int, size: int(values[3].Int)}
	if account := c.Account(); account != nil {
		defer func(held int64) {
			if err != nil {
				account.Hold(held)
			}
		}(account.Held)
	}
	own := values[4:]
	if q.spec.Type == "zset" {
		return r.readMembers(own[0].Strings(), own[1].Strings())
	}
	r.reply = NewReply(c, q.spec, false)
	if err := r.reply.Expect(int(r.capped(r.inRange))); err != nil {
		return resp.Value{}, err
	}
	if q.spec.Type == "list" {
		err = r.readList(own[0].Strings(), outlineOf(own[1]))
	} else {
		err = r.readScanned()
	}
	if err != nil {
		return resp.Value{}, err
	}
	r.reply.cut(int(r.capped(int64(r.reply.Len()))))
	return resp.NewTexts(r.reply.kind, r.reply.items), nil
}

// readMembers takes the name and the score of the range's first and last member. Each is an edge only where the
// command counts members, since one whose score changes may pass it and still be in the range.
func (r *reading) readMembers(first, last []string) (resp.Value, error) {
	g := Range{Key: r.Key(), Reverse: r.reverse, WithScores: r.withScores, Count: r.count, FirstPage: r.size}
	start, end := "-inf", "+inf"
	if r.by == byScore {
		start, end = r.from, r.to
	}
	if r.reverse {
		start, end = end, start
	}
	g.From, g.To = AtScore(start), AtScore(end)
	if r.by == byLex || r.offset > 0 || r.by == byRank && r.before > 0 {
		g.From = AtMember(first[0], first[1])
	}
	if r.by == byLex || r.by == byRank && r.stop != -1 {
		g.To = AtMember(last[0], last[1])
	}
	items, err := g.Read(r.c.Ctx, r.c.Conn, new(r.c.Budget()))
	return resp.NewTexts(RangeKind(r.withScores), items), err
}

// capped returns n, or the command's count if that is less.
func (r *reading) capped(n int64) int64 {
	if r.count < 0 {
		return n
	}
	return min(n, r.count)
}

// full reports whether the reply has as many elements as the command has asked for.
func (r *reading) full() bool { return r.count >= 0 && int64(r.reply.Len()) >= r.count }

// nextSize returns how many elements the next page is to have, by the bytes and the elements of the last one, which was to have size.
func nextSize(size, most, bytes, elements int) int {
	if elements == 0 {
		return min(2*size, most)
	}
	return max(1, min(upstream.PageBytes*elements/(1+bytes), 4*size, most))
}

// alongside runs read, and gives work each page that it takes in another goroutine. So a page is worked on while the server makes the next.
func alongside(work func(page []string), read func(take func(page []string)) error) error {
	pages := make(chan []string, 16)
	var working sync.WaitGroup
	working.Go(func() {
		for page := range pages {
			work(page)
		}
	})
	defer working.Wait()
	defer close(pages)
	return read(func(page []string) { pages <- page })
}
