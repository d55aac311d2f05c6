package page

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

// What a range goes by, as span.lua has it.
const (
	byRank  = "rank"
	byScore = "score"
	byLex   = "lex"
)

// Query is a command that may read or remove any number of a key's elements.
type Query struct {
	spec *command.Spec
	args []string

	by                  string // empty if the command has no range
	reverse, withScores bool
	from, to            string // of scores and names, the lower comes first
	start, stop         int64  // from and to, if they are ranks
	offset, count       int64  // a negative count means all
}

// Parse returns nil for any other command. It also does for wrong arguments, which the server refuses in its own words.
func Parse(args []string) *Query {
	if len(args) < 2 {
		return nil
	}
	spec, by := command.Lookup(args[0]), ""
	switch spec.Name {
	case "hgetall", "hkeys", "hvals", "smembers":
	case "lrange", "zrange", "zrevrange", "ltrim", "zremrangebyrank":
		by = byRank
	case "zrangebyscore", "zrevrangebyscore", "zremrangebyscore":
		by = byScore
	case "zrangebylex", "zrevrangebylex", "zremrangebylex":
		by = byLex
	default:
		return nil
	}
	q := &Query{spec: spec, args: args, by: by, reverse: strings.HasPrefix(spec.Name, "zrev"), count: -1}
	if spec.Fits(len(args)) && (by == "" || q.parseOptions() && q.parseEnds()) {
		return q
	}
	return nil
}

func (q *Query) parseOptions() (ok bool) {
	limited, general := false, q.spec.Name == "zrange"
	for args := q.args[4:]; len(args) > 0; args = args[1:] {
		switch option := strings.ToLower(args[0]); {
		case option == "withscores":
			q.withScores = true
		case option == "rev" && general && !q.reverse:
			q.reverse = true
		case (option == "byscore" || option == "bylex") && general && q.by == byRank:
			q.by = strings.TrimPrefix(option, "by")
		case option == "limit" && len(args) > 2:
			offset, offsetErr := form.ParseInt(args[1])
			count, countErr := form.ParseInt(args[2])
			if cmp.Or(offsetErr, countErr) != nil {
				return false
			}
			q.offset, q.count, limited, args = exact(offset), max(exact(count), -1), true, args[2:]
		default:
			return false
		}
	}
	return q.offset >= 0 && (!limited || q.by != byRank) && (!q.withScores || q.by != byLex)
}

func (q *Query) parseEnds() (ok bool) {
	q.from, q.to = q.args[2], q.args[3]
	if q.by != byRank {
		if q.reverse {
			q.from, q.to = q.to, q.from
		}
		return true
	}
	start, startErr := form.ParseInt(q.from)
	stop, stopErr := form.ParseInt(q.to)
	q.start, q.stop = exact(start), exact(stop)
	if !q.Removes() && (start < 0) == (stop < 0) {
		q.count = max(0, q.stop-q.start+1)
	}
	// A range from one rank to another is read until it is full, whatever is removed meanwhile.
	if !q.Removes() && start >= 0 && stop >= 0 {
		q.stop = -1
	}
	q.from, q.to = strconv.FormatInt(q.start, 10), strconv.FormatInt(q.stop, 10)
	return cmp.Or(startErr, stopErr) == nil
}

// exact brings a number into the range in which Lua's are exact. No key is nearly that long.
func exact(n int64) int64 { return max(-1<<50, min(n, 1<<50)) }

// Key returns the key.
func (q *Query) Key() string { return q.args[1] }

// Name returns the command's name in lower case.
func (q *Query) Name() string { return q.spec.Name }

// Removes reports whether the command is a removal, and not a read.
func (q *Query) Removes() bool { return q.spec.Writes() }

// MayExceed reports whether the arguments allow for more than so many elements.
func (q *Query) MayExceed(elements int64) bool { return q.count < 0 || q.count > elements }

// Counts reports whether they ask for more than so many by number.
func (q *Query) Counts(elements int64) bool { return q.count > elements }

// spanArgs returns the arguments of span.lua.
func (q *Query) spanArgs(atOnce int64, inPage int) []any {
	return []any{q.spec.Type, q.by, q.reverse, q.from, q.to, atOnce, inPage}
}
