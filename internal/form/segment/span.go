package segment

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/page"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// readSpan reads the elements of a long LRANGE, a segment at a time. It is no snapshot: it skips what has been removed meanwhile.
// It follows the shifts that come between its pages, and returns ErrChanged if they are too many for that.
func readSpan(c *form.Client, a *Anchor, r *form.Request, span string) (resp.Value, error) {
	var from, to int64
	_, err := fmt.Sscan(span, &from, &to)
	reply := page.NewReply(c, r.Spec, false)
	if err == nil {
		err = reply.Expect(int(to - from))
	}
	for from < to && err == nil {
		if items := (Store{c.Conn}).readFullSegment(c.Ctx, a, from, to); items != nil {
			from, err = from+a.Size, reply.Add(items)
			continue
		}
		// It goes alone, because the budget counts one reply at a time.
		step := Step{Verb: "PAGE", Indexes: []int64{from, to}, Args: []string{strconv.FormatInt(a.Shifts, 10)}, segments: []int64{a.segmentOf(from)}}
		got, now, failure := Store{c.Conn}.Do(upstream.Alone(c.Ctx), a, step)
		if now == nil || now.ID != a.ID || len(got.Elems) == 0 {
			return resp.Value{}, cmp.Or(failure, form.ErrChanged)
		}
		err = reply.Add(got.Elems[0].Strings())
		a, from, to = now, got.Elems[1].Int, got.Elems[2].Int
	}
	return reply.ValueFor(r.Origin), err
}

// readFullSegment reads the segment that begins at from by a plain command, which costs a fraction of a script's copying. It returns nil unless
// the span takes in all of it, and a look afterwards shows that its elements had those positions. A failure is left to the script that follows.
func (s Store) readFullSegment(ctx context.Context, a *Anchor, from, to int64) []string {
	holds := func(now *Anchor) bool {
		return now != nil && now.ID == a.ID && now.Shifts == a.Shifts && now.Toward == 0 && now.Cut <= from && from+a.Size <= min(to, now.Tail)
	}
	if from%a.Size != 0 || !holds(a) {
		return nil
	}
	read, look := upstream.Keyed("lrange", a.part(keyname.Segment, a.segmentOf(from)), 0, a.Size), lookScript.Call([]string{a.Key})
	read.Shape = upstream.List
	if upstream.RunAll(upstream.Alone(ctx), s.Conn, read, look) != nil {
		return nil
	}
	now, _ := Parse(a.Key, look.Reply.Str)
	if items := read.Strings(); holds(now) && int64(len(items)) == a.Size {
		return items
	}
	return nil
}

// lookScript returns an anchor. Being a script, it keeps a client that reads from replicas on the primary.
var lookScript = upstream.NewScript("return redis.call('GETRANGE', KEYS[1], 0, 255)")
