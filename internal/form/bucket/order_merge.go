package bucket

import (
	"context"
	"math"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// beyondAll is a rank that no sorted set reaches, and that Lua still holds exactly.
const beyondAll = 1 << 50

// merger puts the members of a span together from the buckets.
type merger struct {
	view   View
	span   span
	budget form.Budget
	depth  int64 // how many members it needs, with those that it skips

	members []member
	bytes   int64           // of the names that have been read
	read    int64           // how many those are
	seen    map[string]bool // the names in members; nil until a bucket is read again
	open    []openBucket
}

// openBucket is a bucket that may have more members in the span.
type openBucket struct {
	reading
	last member // that it has given
}

// members returns those of a span, in order and each once. It has every member that was in the span throughout. Only if a
// bucket gives more than a page may one be missed, whose score changes meanwhile; and not if the span is the whole key.
func (v View) members(ctx context.Context, s span, budget form.Budget) ([]member, error) {
	if s.offset < 0 || s.offset >= beyondAll || s.count == 0 {
		return nil, nil
	}
	if s.count < 0 || s.count > beyondAll {
		s.count = beyondAll
	}
	first, skip := heads{skip: s.offset}, int64(0) // one bucket skips by itself
	if v.buckets() > 1 {
		start, left, found, err := v.seek(ctx, s)
		if !found {
			return nil, err
		}
		first, skip = heads{start: start}, left
	}
	m := merger{view: v, span: s, budget: budget, depth: skip + s.count}
	if err := m.merge(ctx, first); err != nil {
		return nil, err
	}
	return m.members[min(skip, int64(len(m.members))):], nil
}

// merge first asks each bucket for a little more than its share, which mostly is all that it takes.
func (m *merger) merge(ctx context.Context, first heads) error {
	v, page := m.view, min(m.depth, pageElements)
	share := float64(m.depth) / float64(v.buckets())
	first.limit = min(int64(share+3*math.Sqrt(share))+2, page)
	perCall := min(2*pageElements/int(first.limit), Batch)
	if first.start != nil {
		perCall = min(perCall, searchedAtOnce)
	} else if m.depth == page && v.buckets() > 1 {
		first.enough = m.depth
	}
	err := m.take(ctx, v.askHeads(v.everyBucket(perCall), m.span, first), first.limit)
	if err == nil && len(m.open) > 0 && m.span.isWholeKey() {
		return m.scan(ctx)
	}
	// A bucket that has more than its share is read again from the start, so that a member which has moved up meanwhile is not missed.
	if err == nil && len(m.open) > 0 && first.limit < page {
		first.limit = page
		err = m.take(ctx, v.askHeads(m.reopen(func(b openBucket) reading { return b.reading }), m.span, first), page)
	}
	for err == nil && len(m.open) > 0 && m.depth > page {
		// Each page begins with the last member of the one before.
		limit := min(max(upstream.PageBytes*m.read/max(m.bytes, 1), 2), page)
		err = m.take(ctx, m.reopen(func(b openBucket) reading {
			return v.askHeads([]reading{b.reading}, m.span, heads{start: &b.last, limit: limit})[0]
		}), limit)
	}
	if err == nil && int64(len(m.members)) < m.depth {
		slices.SortFunc(m.members, m.span.compare)
	}
	return err
}

func (s span) isWholeKey() bool {
	low, high := s.from, s.to
	if s.reverse {
		low, high = high, low
	}
	return s.offset == 0 && s.count == beyondAll && low == "-inf" && (high == "+inf" || high == "inf")
}

// remember is for before a bucket is read again. From then on a name that comes twice is dropped.
func (m *merger) remember() {
	if m.seen == nil {
		m.seen = make(map[string]bool, len(m.members))
		for _, known := range m.members {
			m.seen[known.name] = true
		}
	}
}

// reopen returns the next reading of each open bucket.
func (m *merger) reopen(next func(openBucket) reading) (readings []reading) {
	m.remember()
	for _, b := range m.open {
		readings = append(readings, next(b))
	}
	return readings
}

// take reads up to limit members of some buckets, and leaves those open whose next ones may be needed.
// Once it has as many members as it needs, they are in order.
func (m *merger) take(ctx context.Context, readings []reading, limit int64) error {
	m.open = nil
	err := m.view.readInRounds(ctx, readings, func(r reading, reply []resp.Value) error {
		for b, head := range reply {
			var last member
			for pairs := head.Elems; len(pairs) > 0; pairs = pairs[2:] {
				last = newMember(pairs[0].Str, pairs[1].Str)
				if err := m.add(last); err != nil {
					return err
				}
			}
			if int64(len(head.Elems)) == 2*limit {
				m.open = append(m.open, openBucket{r.only(b), last})
			}
		}
		return nil
	})
	if err != nil || int64(len(m.members)) < m.depth {
		return err
	}
	slices.SortFunc(m.members, m.span.compare)
	m.members = m.members[:m.depth]
	m.open = slices.DeleteFunc(m.open, func(b openBucket) bool { return m.span.compare(b.last, m.members[m.depth-1]) >= 0 })
	return nil
}

// only returns a reading of its b-th bucket alone.
func (r reading) only(b int) reading {
	perLane := r.last + 1 - r.first
	l, i := b/perLane, r.first+b%perLane
	return reading{lanes: r.lanes[l : l+1], first: i, last: i}
}

func (m *merger) add(next member) error {
	m.read, m.bytes = m.read+1, m.bytes+int64(len(next.name))
	if m.seen[next.name] {
		return nil
	}
	if m.seen != nil {
		m.seen[next.name] = true
	}
	m.members = append(m.members, next)
	if int64(len(m.members)) > m.depth { // it takes the place of another
		return nil
	}
	return m.budget.Spend(next.name)
}

// scan reads the rest of a whole key. Pages by order would miss a member whose score has moved it into one that has been read.
func (m *merger) scan(ctx context.Context) error {
	m.remember()
	v := m.view
	v.checks += "s"
	for scanner := v.Scanner(true); !scanner.Done(); {
		pairs, err := scanner.Next(ctx)
		for ; len(pairs) > 0 && err == nil; pairs = pairs[2:] {
			err = m.add(newMember(pairs[0], pairs[1]))
		}
		if err != nil {
			return err
		}
	}
	slices.SortFunc(m.members, m.span.compare)
	return nil
}
