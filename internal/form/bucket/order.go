package bucket

import (
	"context"
	"math"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form/page"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// A sorted set's members are dealt into buckets by their names, so every rank and range asks every bucket. A key that is read by
// order therefore has few buckets, however large it is, and one script reads all of those that share a slot.

const (
	// OrderedBuckets is how many buckets such a key gets, unless it takes more to reach every primary.
	OrderedBuckets = 16
	// searchedAtOnce is the most buckets in which one script searches among tied members.
	searchedAtOnce = Batch / 4
	// skipPerBucket is how many members of each bucket it is cheaper to read and drop than to seek past.
	skipPerBucket = 6
)

// LargeByDesign reports whether a key in so many buckets is a sorted set that is laid out for ranks and ranges.
// Its buckets grow with it, and are not held against the lines of a big key.
func LargeByDesign(keyType string, buckets int) bool {
	return keyType == "zset" && OrderedBuckets <= buckets && buckets <= MaxLanes
}

type member = page.Member

// span is a range by score: from the score from towards to, it skips offset members and takes count.
type span struct {
	reverse       bool
	from, to      string
	offset, count int64 // a negative count means all
}

// compare orders members as the span has them.
func (s span) compare(a, b member) int { return page.Compare(a, b, s.reverse) }

// buckets returns how many buckets the view has.
func (v View) buckets() int { return max(1, v.Anchor.Layout(v.Side).Buckets) }

// everyBucket returns readings without calls that cover the view, each of at most perCall buckets.
func (v View) everyBucket(perCall int) (readings []reading) {
	for _, group := range v.neighbours(v.Anchor.distinctLanes(v.Side)) {
		perLane := group[0].Len()
		for lanes := range slices.Chunk(group, max(1, perCall/perLane)) {
			for i := 0; i < perLane; i += perCall {
				readings = append(readings, reading{lanes: lanes, first: i, last: min(i+perCall, perLane) - 1})
			}
		}
	}
	return readings
}

// inOrder gives readings their calls of order.lua. They are light if each bucket is asked for only a few members, and there are few buckets.
func (v View) inOrder(readings []reading, members int64, verb string, s span, args ...any) []reading {
	for i, r := range readings {
		r.light = int64(v.buckets())*max(members, 8) <= 2*pageElements
		readings[i] = v.bind(r, orderScript, verb, s.reverse, s.from, s.to, args)
	}
	return readings
}

// countBetween returns how many members have a score from low to high.
func (v View) countBetween(ctx context.Context, low, high string) (int64, error) {
	return v.sum(ctx, v.inOrder(v.everyBucket(Batch), 0, "between", span{from: low, to: high}))
}

// rank returns a member's rank and score. The score is empty if there is no such member.
func (v View) rank(ctx context.Context, name string, reverse bool) (rank int64, score string, err error) {
	all := span{from: "-inf", to: "+inf"}
	if reverse {
		all = span{reverse: true, from: "+inf", to: "-inf"}
	}
	// The script that has the member's bucket goes first, and finds the score for the others.
	readings := v.everyBucket(searchedAtOnce)
	home, place := v.find(readings, name)
	replies, err := v.read(ctx, v.inOrder(readings[home:home+1], 0, "before", all, "", name, place)...)
	if err != nil || replies[0][1].Str == "" {
		return 0, "", err
	}
	score = replies[0][1].Str
	rank, err = v.sum(ctx, v.inOrder(slices.Delete(readings, home, home+1), 0, "before", all, score, name))
	return replies[0][0].Int + rank, score, err
}

// find returns which of everyBucket's readings has a member's bucket, and which of its buckets that is.
func (v View) find(readings []reading, name string) (home, place int) {
	if v.Anchor.Layout(v.Side).Whole() {
		return 0, 0
	}
	hash := v.Anchor.Place(name)
	lane := Lane{v.Anchor, v.Side, v.Anchor.LaneOf(hash)}
	for index := lane.Index(hash); ; home++ {
		r := readings[home]
		if l := slices.Index(r.lanes, lane); l >= 0 && r.first <= index && index <= r.last {
			return home, l*(r.last+1-r.first) + index - r.first
		}
	}
}

// heads is a request for the first members of each bucket within a span.
type heads struct {
	start       *member // where in the span they start, if not at its beginning. It need not exist any more
	skip, limit int64   // for each bucket
	enough      int64   // unless it is 0, only so many are wanted of all buckets together
}

// askHeads gives readings their calls for heads.
func (v View) askHeads(readings []reading, s span, h heads) []reading {
	var name string
	if h.start != nil {
		s.from, name = h.start.Text, h.start.Name
	}
	return v.inOrder(readings, h.limit, "heads", s, h.start != nil, name, h.skip, h.limit, h.enough)
}

// seek finds a member shortly before the span's offset, and returns it with how many are still to be skipped from there.
// It returns nil if the offset is near enough to the span's beginning. Found is false if the span ends before its offset.
//
// Each round asks every bucket for the member that lies its share of the way ahead. The earliest of those cannot be past the
// offset. Since a hash deals the members evenly, the middle one is much nearer, and so is tried first. A round leaves about
// the square root of the way, so a million members take three.
func (v View) seek(ctx context.Context, s span) (start *member, skip int64, found bool, err error) {
	buckets := int64(v.buckets())
	for skip = s.offset; skip > skipPerBucket*buckets; {
		// The middle one misses its aim by about the root of the way, so it aims short.
		step := (skip - int64(1.5*math.Sqrt(float64(skip)))) / buckets
		var ahead []member
		readings := v.askHeads(v.everyBucket(searchedAtOnce), s, heads{start: start, skip: step, limit: 1})
		err := v.readInRounds(ctx, readings, func(_ reading, reply []resp.Value) error {
			for _, head := range reply {
				if len(head.Elems) > 0 {
					ahead = append(ahead, page.NewMember(head.Elems[0].Str, head.Elems[1].Str))
				}
			}
			return nil
		})
		if err != nil || len(ahead) == 0 {
			return nil, 0, false, err
		}
		slices.SortFunc(ahead, s.compare)
		var passed int64
		for _, i := range []int{min(int(buckets-1)/2, len(ahead)-1), 0} {
			start = &ahead[i]
			if passed, err = v.sum(ctx, v.inOrder(v.everyBucket(searchedAtOnce), 0, "before", s, start.Text, start.Name)); err != nil {
				return nil, 0, false, err
			}
			if passed <= s.offset {
				break
			}
		}
		// Others may add and remove members meanwhile. That shifts the range, but must not keep the search from ending.
		skip = min(max(s.offset-passed, 0), skip-step)
	}
	return start, skip, true, nil
}
