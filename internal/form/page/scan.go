package page

import (
	"errors"
	"sync"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const errOtherProcess = lostPlace("the key keeps moving to another server while it is read")

// scan gives visit each page of a hash, a set or a sorted set. An element may come twice. With values, each name is followed by its own.
//
// A cursor means nothing to another server process, so a script after each page says which one has answered. That script also keeps
// a client that reads from replicas on the primary. The pages themselves do not pass through Lua, which would double their cost.
func (r *reading) scan(process string, values bool, visit func(items []string) error) error {
	var options []string
	if r.spec.Type == "hash" && !values {
		options = []string{"novalues"}
	}
	for cursor := "0"; ; {
		page := upstream.Keyed(command.VerbsByType[r.spec.Type].Scan, r.Key(), cursor, "count", r.size, options)
		page.Shape = upstream.ScanPage
		after := processScript.Call([]string{r.Key()})
		err := upstream.RunAll(r.c.Ctx, r.c.Conn, page, after)
		switch {
		case options != nil && errors.Is(err, resp.ReplyError("ERR")): // it is older than Redis 7.4
			options = nil
			continue
		case err != nil:
			return err
		case after.Reply.Elems[0].Str != process:
			return errOtherProcess
		case after.Reply.Elems[1].Int == 0:
			return errGone
		}
		items := page.Strings()
		cursor, items = items[0], items[1:]
		if r.spec.Type == "set" || options != nil {
			r.resize(items, len(items))
		} else {
			r.resize(items, len(items)/2)
			if !values {
				items = namesOf(items)
			}
		}
		if err := visit(items); err != nil || cursor == "0" {
			return err
		}
	}
}

// readScanned reads a hash or a set. The pages are added to the reply while the server works on the next ones.
func (r *reading) readScanned(process string) error {
	pages := make(chan []string, 16)
	var adding sync.WaitGroup
	adding.Go(func() {
		for items := range pages {
			r.reply.take(items)
		}
	})
	defer adding.Wait()
	defer close(pages)
	return r.scan(process, r.reply.WantsValues(), func(items []string) error {
		pages <- items
		return r.reply.pay(items)
	})
}

// namesOf returns the first of each pair, in the same memory.
func namesOf(pairs []string) []string {
	for i := range len(pairs) / 2 {
		pairs[i] = pairs[2*i]
	}
	return pairs[:len(pairs)/2]
}
