package bucket

import (
	"context"
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// pageElements is the most elements in a page, as in read.lua.
const pageElements = 256

// Scanner walks a view. It returns each element that is there from start to end, perhaps more
// than once, also if a server is replaced meanwhile. After an error it can go on.
type Scanner struct {
	view   View
	values bool
	count  int // elements a page; it starts low, in case they are huge
	width  int // buckets a call
	open   []position
}

type position struct {
	lane   Lane
	bucket int
	cursor string
	server string // the process that gave the cursor
}

// Scanner returns a scanner of the elements' names, each followed by its value or score if values is set.
func (v View) Scanner(values bool) *Scanner {
	s := &Scanner{view: v, values: values, count: 4, width: 1}
	for _, lane := range v.Anchor.distinctLanes(v.Side) {
		s.open = append(s.open, position{lane: lane, cursor: "0"})
	}
	return s
}

// Done reports whether the walk is over.
func (s *Scanner) Done() bool { return len(s.open) == 0 }

// Next returns some more, or nothing. It makes one round trip.
func (s *Scanner) Next(ctx context.Context) ([]string, error) {
	calls := make([]reading, min(len(s.open), callsAtOnce))
	for i := range calls {
		p := s.open[i]
		calls[i] = s.view.call(p.lane, p.bucket, s.width, "scan", p.cursor, s.count, s.values, true)
	}
	results, err := s.view.read(ctx, calls...)
	if err != nil {
		return nil, err
	}
	var items []string
	var bytes, most int64
	for i, r := range slices.Backward(results) {
		p, server := &s.open[i], r[4].Str
		if p.cursor != "0" && p.server != server { // a cursor means nothing to another process, so the bucket starts again
			p.cursor = "0"
			continue
		}
		items = append(items, r[2].Strings()...)
		bytes, most = max(bytes, r[3].Int), max(most, r[0].Int)
		p.bucket, p.cursor, p.server = p.bucket+int(r[0].Int), r[1].Str, server
		if p.bucket == p.lane.Len() {
			s.open = slices.Delete(s.open, i, i+1)
		}
	}
	s.width = int(min(2*most+1, Batch))
	if bytes > upstream.PageBytes {
		s.count = max(s.count/2, 1)
	} else if bytes < upstream.PageBytes/4 {
		s.count = min(s.count*4, pageElements)
	}
	return items, nil
}

// An application's cursor fits the 53 bits that JavaScript keeps:
//
//	1 | layout (12 bits) | position in the bucket × buckets + bucket (40 bits)
//
// The whole layout uses the server's cursors as they are, so a scan carries on
// when an ordinary key is split, and when it becomes ordinary again.
const (
	cursorMark     = 1 << 52
	cursorTagShift = 40
)

func (l *Layout) cursorTag() uint64 {
	if l.Whole() {
		return 0
	}
	return cursorMark | uint64(Hash(l.ID)&0xfff)<<cursorTagShift
}

// isCursor reports whether a cursor is a bucketed layout's, which means nothing to an ordinary key.
func isCursor(cursor uint64) bool { return cursor>>52 == 1 }

// Scan serves one HSCAN, SSCAN or ZSCAN. A cursor stays on its layout whichever
// side owns what, and starts again if that layout is dropped.
func (s Store) Scan(ctx context.Context, a *Anchor, cursor uint64, count int64, values bool) (next uint64, items []string, err error) {
	side, from := a.ReadSide(), uint64(0)
	for _, candidate := range a.Sides() {
		kept, cleaning := a.Kept()
		usable := cleaning && candidate == kept || !cleaning && (candidate == Old || a.Ready)
		if cursor != 0 && usable && a.Layout(candidate).cursorTag() == cursor>>cursorTagShift<<cursorTagShift {
			side, from = candidate, cursor&(1<<cursorTagShift-1)
		}
	}
	v, err := s.Open(ctx, a, side)
	if err != nil {
		return 0, nil, err
	}
	lanes := a.distinctLanes(side)
	perLane := lanes[0].Len()
	buckets := uint64(len(lanes) * perLane)
	bucket := int(from % buckets) // counted lane by lane
	count = min(count, pageElements)
	r, err := v.read(ctx, v.call(lanes[bucket/perLane], bucket%perLane, int(min(count, Batch/4)), "scan", int64(from/buckets), count, values, false))
	if err != nil {
		return 0, nil, err
	}
	inBucket, err := strconv.ParseUint(r[0][1].Str, 10, 64)
	if done := uint64(bucket) + uint64(r[0][0].Int); done < buckets {
		next = a.Layout(side).cursorTag() | (inBucket*buckets + done)
	}
	return next, r[0][2].Strings(), err
}
