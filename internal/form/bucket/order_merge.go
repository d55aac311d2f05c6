package bucket

import (
	"container/heap"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/page"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// beyondAll is a rank that no sorted set reaches, and that Lua still holds exactly.
const beyondAll = 1 << 50

// merger puts the members of a span together from the buckets.
//
// A member stays in its bucket whatever its score. So none is missed or comes twice as long as what each bucket gives is
// from one instant, and a bucket that has to give more is read again from the start. One that has more than a call may
// take is read like an ordinary key; see page.Range.
type merger struct {
	view   View
	span   span
	budget form.Budget
	heads  heads // of the latest round
	depth  int64 // how many members it needs, with those that it skips
	runs   []*run
}

// run is the first members of one bucket within the span.
type run struct {
	reading
	items []string // names and scores
	full  bool     // it has as many as were asked for, so there may be more
}

// members returns those of a span, in order and each once.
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
	m := merger{view: v, span: s, budget: budget, heads: first, depth: skip + s.count}
	members, err := m.merge(ctx)
	return members[min(skip, int64(len(members))):], err
}

// shareOf returns a little more than what one bucket has of so many members, which mostly is all that it has to give.
func (v View) shareOf(members int64) int64 {
	share := float64(members) / float64(v.buckets())
	return int64(share+3*math.Sqrt(share)) + 2
}

func (m *merger) merge(ctx context.Context) ([]member, error) {
	v := m.view
	m.heads.limit = min(v.shareOf(m.depth), m.depth)
	if m.heads.limit > pageElements { // the span may yet turn out short
		m.heads.limit = int64(min(max(2*pageElements/v.buckets(), 2), pageElements))
	}
	if m.heads.start == nil && m.depth <= pageElements && v.buckets() > 1 {
		m.heads.enough = m.depth
	}
	if err := m.readAll(ctx); err != nil {
		return nil, err
	}
	members, open := m.merged()
	switch {
	case len(open) == 0:
		return members, nil
	case m.depth <= pageElements:
		return m.finishShort(ctx, members, open)
	}
	return m.finishLong(ctx, open)
}

// readAll replaces the runs by the heads of all buckets.
func (m *merger) readAll(ctx context.Context) error {
	perCall := min(2*pageElements/int(m.heads.limit), Batch)
	if m.heads.start != nil {
		perCall = min(perCall, searchedAtOnce)
	}
	m.runs = make([]*run, 0, m.view.buckets())
	return m.view.readInRounds(ctx, m.view.askHeads(m.view.everyBucket(perCall), m.span, m.heads), func(r reading, reply []resp.Value) error {
		for b, head := range reply {
			m.runs = append(m.runs, &run{reading: r.only(b)})
			if err := m.fill(m.runs[len(m.runs)-1], head.Strings()); err != nil {
				return err
			}
		}
		return nil
	})
}

// only returns a reading of its b-th bucket alone.
func (r reading) only(b int) reading {
	perLane := r.last + 1 - r.first
	l, i := b/perLane, r.first+b%perLane
	return reading{lanes: r.lanes[l : l+1], first: i, last: i}
}

func (r *run) bucket() string { return r.lanes[0].Bucket(r.first) }

// fill gives a run what one call has read of its bucket.
func (m *merger) fill(r *run, items []string) error {
	more := int64(len(items)-len(r.items))/2*form.ElementOverhead + bytesOf(items) - bytesOf(r.items)
	r.items, r.full = items, int64(len(items)) == 2*m.heads.limit
	return m.budget.SpendBytes(max(more, 0))
}

func bytesOf(items []string) (bytes int64) {
	for _, item := range items {
		bytes += int64(len(item))
	}
	return bytes
}

// readHeads reads some buckets again, each by a script.
func (m *merger) readHeads(ctx context.Context, runs []*run) error {
	readings := make([]reading, len(runs))
	for i, r := range runs {
		readings[i] = r.reading
	}
	return m.view.readInRounds(ctx, m.view.askHeads(readings, m.span, m.heads), func(_ reading, reply []resp.Value) error {
		next := runs[0]
		runs = runs[1:]
		return m.fill(next, reply[0].Strings())
	})
}

// finishShort takes the members so far, and the buckets that have more than their share of a span of at most a page.
func (m *merger) finishShort(ctx context.Context, before []member, open []*run) ([]member, error) {
	m.heads.limit = m.depth
	if err := m.readHeads(ctx, open); err != nil {
		return nil, err
	}
	members, _ := m.merged()
	shrunk := len(members) < len(before) || m.span.compare(members[len(before)-1], before[len(before)-1]) > 0
	if !shrunk {
		return members, nil
	}
	// Members have left those buckets meanwhile, so the others may not have given enough either.
	err := m.readAll(ctx)
	members, _ = m.merged()
	return members, err
}

// finishLong reads the open buckets again and further, until none is left.
func (m *merger) finishLong(ctx context.Context, open []*run) (members []member, err error) {
	v, from := m.view, m.span.from
	if m.heads.skip > 0 { // the one bucket has found the start
		m.heads.start, m.heads.skip = new(page.NewMember(open[0].items[0], open[0].items[1])), 0
	}
	if m.heads.start != nil {
		from = m.heads.start.Text
	}
	inSpan, err := v.sum(ctx, v.inOrder(v.everyBucket(Batch), 0, "between", span{reverse: m.span.reverse, from: from, to: m.span.to}))
	for err == nil && len(open) > 0 {
		perPage := pageFor(open[0].items)
		limit := max(v.shareOf(min(inSpan, m.depth)), 2*m.heads.limit)
		if limit > perPage && inSpan < m.depth {
			limit = m.depth // every member is wanted, so nothing is gained by a guess
		}
		m.heads.limit = min(limit, m.depth)
		switch {
		case m.heads.start == nil && m.heads.limit <= perPage:
			err = m.readPlain(ctx, open, int(perPage/m.heads.limit))
		case m.heads.limit <= min(perPage, pageElements):
			err = m.readHeads(ctx, open)
		default:
			err = m.readPaged(ctx, open, int(perPage))
		}
		members, open = m.merged()
	}
	if err != nil {
		return nil, err
	}
	return members, v.confirm(ctx)
}

// pageFor returns how many members like these one round trip may have.
func pageFor(items []string) int64 {
	return max(1, min(upstream.PageBytes*int64(len(items)/2)/(1+bytesOf(items)), page.ScoredPage))
}

// readPlain reads some buckets again, each in one plain command, and so many in a round trip.
func (m *merger) readPlain(ctx context.Context, runs []*run, atOnce int) error {
	name := "zrangebyscore"
	if m.span.reverse {
		name = "zrevrangebyscore"
	}
	for some := range slices.Chunk(runs, atOnce) {
		calls := make([]*upstream.Call, len(some))
		for i, r := range some {
			calls[i] = upstream.Keyed(name, r.bucket(), m.span.from, m.span.to, "withscores", "limit", 0, m.heads.limit)
			calls[i].Shape = upstream.Pairs
		}
		err := m.view.runPlain(ctx, some[0].lanes[0], calls...)
		for i := 0; i < len(some) && err == nil; i++ {
			err = m.fill(some[i], calls[i].Strings())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readPaged reads some buckets again, each in pages.
func (m *merger) readPaged(ctx context.Context, runs []*run, firstPage int) (err error) {
	g := page.Range{Reverse: m.span.reverse, WithScores: true, From: page.AtScore(m.span.from), To: page.AtScore(m.span.to), Count: m.heads.limit, FirstPage: firstPage}
	if start := m.heads.start; start != nil {
		g.From = page.AtMember(start.Name, start.Text)
	}
	if g.Count >= beyondAll {
		g.Count = -1
	}
	for _, r := range runs {
		g.Key = r.bucket()
		r.items, err = g.Read(ctx, m.view.Conn, &m.budget)
		if err != nil && !errors.Is(err, page.ErrGone) { // confirm tells whether such a bucket is empty or lost
			return err
		}
		r.full = int64(len(r.items)) == 2*m.heads.limit
	}
	return nil
}

// merged returns the first members of all runs together, and the runs whose buckets may have more that belong among those.
func (m *merger) merged() (members []member, open []*run) {
	queue, total := frontier{span: m.span}, int64(0)
	for _, r := range m.runs {
		total += int64(len(r.items) / 2)
		if len(r.items) > 0 {
			queue.fronts = append(queue.fronts, front{page.NewMember(r.items[0], r.items[1]), r.items[2:]})
		}
	}
	heap.Init(&queue)
	members = make([]member, min(total, m.depth))
	for i := range members {
		members[i] = queue.next()
	}
	for _, r := range m.runs {
		if !r.full {
			continue
		}
		last := page.NewMember(r.items[len(r.items)-2], r.items[len(r.items)-1])
		if total < m.depth || m.span.compare(last, members[m.depth-1]) < 0 {
			open = append(open, r)
		}
	}
	return members, open
}

// frontier is a heap of what is left of each run.
type frontier struct {
	span   span
	fronts []front
}

type front struct {
	first member
	rest  []string
}

// next takes the earliest member.
func (f *frontier) next() member {
	top := &f.fronts[0]
	earliest := top.first
	if len(top.rest) == 0 {
		heap.Pop(f)
		return earliest
	}
	top.first, top.rest = page.NewMember(top.rest[0], top.rest[1]), top.rest[2:]
	heap.Fix(f, 0)
	return earliest
}

func (f *frontier) Len() int { return len(f.fronts) }
func (f *frontier) Less(i, j int) bool {
	return f.span.compare(f.fronts[i].first, f.fronts[j].first) < 0
}
func (f *frontier) Swap(i, j int) { f.fronts[i], f.fronts[j] = f.fronts[j], f.fronts[i] }
func (f *frontier) Push(x any)    { f.fronts = append(f.fronts, x.(front)) }

func (f *frontier) Pop() any {
	f.fronts = f.fronts[:len(f.fronts)-1]
	return nil
}
