package page

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// readMembers reads a sorted set from one member to another, each given as a name and a score. Those two say exactly where a member
// stands, even after it has been removed, so each page begins right after the last member of the page before.
//
// A member whose score changes may jump over that place. So a read of the whole set turns to a scan once it sees the set change.
func (r *reading) readMembers(process string, after, last []string) error {
	wholeSet := r.takesAll()
	after, expected, err := r.readStillMembers(after, last)
	if err != nil {
		return err
	}
	r.most = inPage["zset"]
	r.size = min(r.size, r.most)
	for begins := expected == r.before; !r.full(); begins = false {
		call := membersScript.Call([]string{r.Key()}, r.reverse, r.withScores, r.size, begins, after, last)
		reply, err := upstream.Ask(r.c.Ctx, r.c.Conn, call)
		if err != nil {
			return err
		}
		length, from, to, items := reply.Elems[0].Int, reply.Elems[1].Int, reply.Elems[2].Int, reply.Elems[3].Strings()
		switch {
		case length == 0:
			return errGone
		case wholeSet && (length != r.length || to != r.length || from != expected):
			return r.scanMembers(process)
		}
		members := len(items) / r.reply.width
		expected = from + int64(members)
		if err := r.reply.Add(items); err != nil || expected >= to {
			return err
		}
		after = []string{items[len(items)-r.reply.width], reply.Elems[4].Str}
		r.resize(items, members)
	}
	return nil
}

// readStillMembers reads by rank for as long as nothing moves, which spares the server passing each member through Lua. A page
// begins with the member after, and counts only if a script right behind it finds that member, the page's last and the range's
// last in their places. It returns the last member that it has read and the rank of the next, or else what it was given.
func (r *reading) readStillMembers(after, last []string) (_ []string, next int64, err error) {
	name, shape, options := "zrange", upstream.List, []string(nil)
	if r.reverse {
		name = "zrevrange"
	}
	if r.withScores {
		shape, options = upstream.Pairs, []string{"withscores"}
	} else {
		r.most = inPage["list"] // printing the scores is most of a server's work
	}
	width, end := r.reply.width, r.before+r.capped(r.inRange)
	for next = r.before; next < end; {
		start, stop := max(r.before, next-1), min(next+int64(r.size), end)-1
		page, check := upstream.Keyed(name, r.Key(), start, stop, options), ranksScript.Call([]string{r.Key()}, name, start, stop, r.before+r.inRange-1)
		page.Shape = shape
		if err := upstream.RunAll(r.c.Ctx, r.c.Conn, page, check); err != nil {
			return nil, 0, err
		}
		items, found := page.Strings(), check.Reply.Elems
		pageEnd := found[2].Strings()
		still := found[0].Int == r.length && slices.Equal(found[1].Strings(), after) && slices.Equal(found[3].Strings(), last)
		if !still || len(items) != int(stop-start+1)*width || items[0] != after[0] || items[len(items)-width] != pageEnd[0] {
			break
		}
		if err := r.reply.Add(items[int(next-start)*width:]); err != nil {
			return nil, 0, err
		}
		after, next = pageEnd, stop+1
		r.resize(items, len(items)/width)
	}
	return after, next, nil
}

// takesAll reports whether the range has every member, whatever its score.
func (r *reading) takesAll() bool {
	switch r.by {
	case byScore:
		return r.count < 0 && r.offset == 0 && strings.EqualFold(r.from, "-inf") && command.IsOneOf(r.to, "+inf", "inf")
	case byRank:
		return r.start == 0 && r.stop == -1 && r.capped(r.length) == r.length
	}
	return false
}

// scanMembers replaces the reply by all members, each at a score that it has had during the read.
func (r *reading) scanMembers(process string) error {
	type member struct {
		score float64
		items []string // its name and its score
	}
	r.reply.clear()
	members := make([]member, 0, r.length)
	err := r.scan(process, true, func(items []string) error {
		for pair := range slices.Chunk(items, 2) {
			score, _ := strconv.ParseFloat(pair[1], 64) // the server has printed it
			members = append(members, member{score, pair})
		}
		return r.reply.budget.SpendBytes(int64(bytesOf(items) + len(items)/2*form.ElementOverhead))
	})
	if err != nil {
		return err
	}
	slices.SortFunc(members, func(a, b member) int {
		if r.reverse {
			a, b = b, a
		}
		if a.score != b.score {
			return cmp.Compare(a.score, b.score)
		}
		return strings.Compare(a.items[0], b.items[0])
	})
	for _, m := range members {
		r.reply.take(m.items[:r.reply.width])
	}
	return nil
}
