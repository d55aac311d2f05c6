package window

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	form "github.com/keytamer-dev/keytamer/internal/form/window"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Limits of a Standings.
const (
	// MaxSpan is the most windows that are merged.
	MaxSpan = 400
	// MaxMerged is the most members that one Top or Rank looks at.
	MaxMerged = 200_000

	page = 128
	// callsAtOnce keeps a pipeline short, as the server runs all of one before it serves others.
	callsAtOnce = 8
)

// Errors of a Standings.
var (
	ErrNoMember = errors.New("the member has no score in these windows")
	ErrTooDeep  = errors.New("the answer lies too deep in the merged windows; use fewer windows, a longer period or the overall board")
)

// Board is a leaderboard in windows.
type Board struct {
	windows
	overall bool
}

// NewBoard returns the leaderboard of a name. It does no I/O. With Options.Overall, the
// key of that name is the overall board, and scores that it has already count.
func NewBoard(rdb redis.UniversalClient, name string, opts Options) (Board, error) {
	w, err := open(rdb, name, form.Board, opts)
	return Board{w, opts.Overall}, err
}

// Add adds points to a member in the window that holds at, and returns its score there.
func (b Board) Add(ctx context.Context, at time.Time, member string, points float64) (float64, error) {
	number, err := b.ofTime(at)
	if err != nil {
		return 0, err
	}
	if math.IsInf(points, 0) || math.IsNaN(points) {
		return 0, fmt.Errorf("cannot add %v points", points)
	}
	score, err := b.stored.Score(ctx, number, member, formatScore(points), b.overall)
	return parseScore(score), err
}

// RollUp adds to the overall board every point that it lacks, and returns for how many members.
// A point counts exactly once, however often RollUp runs, fails or runs twice at a time, and even
// if its window has expired. It works in steps of 128 members.
func (b Board) RollUp(ctx context.Context) (members int64, err error) {
	if !b.overall {
		return 0, errors.New("RollUp needs Options.Overall")
	}
	members, left, err := b.stored.RollUp(ctx)
	// Writers may add members as fast as these leave, so the work is bounded by what there was.
	for most := 2*left + members; err == nil && left > 0 && members < most; {
		var moved int64
		moved, left, err = b.stored.RollUp(ctx)
		members += moved
	}
	return members, err
}

// Standings is one or more windows of a Board, with each member's scores added up. Several
// windows are merged by the client, in pages, so their result is no snapshot.
type Standings struct {
	conn upstream.Conn
	keys []string
	err  error
}

// At returns the window that holds a time.
func (b Board) At(at time.Time) Standings { return b.Between(at, at) }

// Between returns the windows from the one that holds from to the one that holds to.
func (b Board) Between(from, to time.Time) Standings {
	first, fromErr := b.ofTime(from)
	last, toErr := b.ofTime(to)
	s := Standings{conn: b.stored.Conn, err: errors.Join(fromErr, toErr)}
	if s.err == nil && (last < first || last-first >= MaxSpan) {
		s.err = fmt.Errorf("from %s to %s is not 1 to %d windows", from, to, MaxSpan)
	}
	for number := first; s.err == nil && number <= last; number++ {
		s.keys = append(s.keys, b.stored.Key(b.stored.Label(number)))
	}
	return s
}

// Overall returns the overall board, as of the last RollUp.
func (b Board) Overall() Standings {
	return Standings{conn: b.stored.Conn, keys: []string{b.stored.Name}}
}

// Top returns the n highest, highest first. Of members that tie for the last place, any may be left out.
func (s Standings) Top(ctx context.Context, n int) ([]Entry, error) {
	if n < 1 || n > MaxLatest {
		return nil, fmt.Errorf("cannot read the top %d; ask for 1 to %d", n, MaxLatest)
	}
	var top []Entry
	err := s.merge(ctx, min(n, page), func(found []Entry, unseenAtMost float64) bool {
		top = append(top, found...)
		slices.SortFunc(top, func(a, b Entry) int { return cmp.Or(cmp.Compare(b.Score, a.Score), cmp.Compare(b.Member, a.Member)) })
		top = top[:min(n, len(top))]
		return len(top) == n && top[n-1].Score >= unseenAtMost
	})
	if err != nil {
		return nil, err
	}
	return top, nil
}

// Rank returns a member's place and score. The first place is 1, and members that tie share a place.
func (s Standings) Rank(ctx context.Context, member string) (place int64, score float64, err error) {
	entries, err := s.totals(ctx, []string{member})
	if err != nil || len(entries) == 0 {
		return 0, 0, cmp.Or(err, ErrNoMember)
	}
	place, score = 1, entries[0].Score
	if len(s.keys) == 1 {
		replies, err := s.each(ctx, "zcount", "("+formatScore(score), "+inf")
		if err != nil {
			return 0, 0, err
		}
		return 1 + replies[0].Int, score, nil
	}
	if err := s.merge(ctx, page, func(found []Entry, unseenAtMost float64) bool {
		for _, e := range found {
			if e.Score > score && e.Member != member {
				place++
			}
		}
		return unseenAtMost <= score
	}); err != nil {
		return 0, 0, err
	}
	return place, score, nil
}

// each runs a command on every window.
func (s Standings) each(ctx context.Context, name string, args ...string) (replies []resp.Value, err error) {
	for keys := range slices.Chunk(s.keys, callsAtOnce) {
		calls := make([]*upstream.Call, len(keys))
		for i, key := range keys {
			calls[i] = upstream.Keyed(name, key, args)
		}
		if err := upstream.RunAll(ctx, s.conn, calls...); err != nil {
			return nil, err
		}
		for _, call := range calls {
			replies = append(replies, call.Reply)
		}
	}
	return replies, s.err
}

// totals returns those of the members that have a score, with its sum.
func (s Standings) totals(ctx context.Context, members []string) (entries []Entry, err error) {
	for some := range slices.Chunk(members, page) {
		replies, err := s.each(ctx, "zmscore", some...)
		if err != nil {
			return nil, err
		}
		for i, member := range some {
			e, found := Entry{Member: member}, false
			for _, reply := range replies {
				if score := reply.Elems[i]; score.Kind != resp.Null {
					e.Score, found = e.Score+parseScore(score.Str), true
				}
			}
			if found {
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

// merge reads all windows from the top at one pace. After each page it gives enough the members that are
// new, with their sums, and the most that any member not yet seen can have. It ends when enough says so.
func (s Standings) merge(ctx context.Context, size int, enough func(found []Entry, unseenAtMost float64) bool) error {
	seen := map[string]bool{}
	for from := 0; len(seen) < MaxMerged; from, size = from+size, min(2*size, page) {
		replies, err := s.each(ctx, "zrevrange", strconv.Itoa(from), strconv.Itoa(from+size-1), "withscores")
		if err != nil {
			return err
		}
		var fresh []string
		gains, best := 0.0, math.Inf(-1)
		for _, reply := range replies {
			items := reply.Strings()
			for i := 0; i < len(items); i += 2 {
				if !seen[items[i]] {
					seen[items[i]], fresh = true, append(fresh, items[i])
				}
			}
			if len(items) == 2*size {
				last := parseScore(items[len(items)-1])
				gains, best = gains+max(last, 0), max(best, last)
			}
		}
		found, err := s.totals(ctx, fresh)
		// A member need not be in a window where it would lose points, but it is in at least one.
		if err != nil || enough(found, gains+min(best, 0)) || math.IsInf(best, -1) {
			return err
		}
	}
	return ErrTooDeep
}
