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
	wholeSet, expected := r.takesAll(), r.before
	for begins := true; !r.full(); begins = false {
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
		var bytes int64
		for pair := range slices.Chunk(items, 2) {
			score, _ := strconv.ParseFloat(pair[1], 64) // the server has printed it
			members, bytes = append(members, member{score, pair}), bytes+int64(len(pair[0])+len(pair[1]))+form.ElementOverhead
		}
		return r.reply.budget.SpendBytes(bytes)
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
