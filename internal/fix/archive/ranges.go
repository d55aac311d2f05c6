package archive

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/stamp"
)

// Where an element's place or score alone makes it cold, and nothing keeps it, the server removes it without our reading it.

const (
	// longCut is by how much a call may outlast the quickest before the next takes fewer elements.
	longCut  = 700 * time.Microsecond
	firstCut = 8
	maxCut   = 1024
)

// ranges returns cold elements that need not be read. Whole says that they are one range, at the old end, and that no other element is cold.
func (j *job) ranges(ctx context.Context, s *Selection) (ranges []cold.Range, whole bool, err error) {
	if len(s.Keep) > 0 || s.Linked != nil || s.KeepAll || !s.Before.IsZero() && !s.Time.IsScore() {
		return nil, false, nil
	}
	r := cold.Range{Type: j.Type, Keep: s.KeepLast, Forced: s.PastGroups}
	switch {
	case j.Type == "list":
		r.End, err = j.oldestEnd(ctx, s)
		return []cold.Range{r}, true, err
	case j.Type == "stream":
		return j.idRanges(ctx, s, r)
	case j.Type == "zset" && j.route == nil:
		return j.scoreRanges(ctx, s, r)
	}
	return nil, false, nil
}

func (j *job) scoreRanges(ctx context.Context, s *Selection, r cold.Range) (ranges []cold.Range, whole bool, err error) {
	if err := j.findLowestKept(ctx, s); err != nil {
		return nil, false, err
	}
	spans, whole := []stamp.Span{{From: math.Inf(-1), To: math.Inf(1)}}, true
	if !s.Before.IsZero() {
		spans, whole = stamp.UnixSpans(s.Before), false
		for i, unit := range stamp.UnixSpans(time.Time{}) {
			outside, err := j.countOutside(ctx, unit)
			if err != nil {
				return nil, false, err
			} else if outside == 0 {
				spans, whole = spans[i:i+1], true
				break
			}
		}
	}
	for _, span := range spans {
		if s.lowestKept != nil {
			span.To = min(span.To, *s.lowestKept)
		}
		r.From, r.To = formatScore(span.From), formatScore(span.To)
		ranges = append(ranges, r)
	}
	return ranges, whole, nil
}

// countOutside counts the members below a span of scores, or if there are none, those above it.
func (j *job) countOutside(ctx context.Context, span stamp.Span) (int64, error) {
	reply, err := j.call(ctx, "zcount", "-inf", "("+formatScore(span.From))
	if err == nil && reply.Int == 0 {
		reply, err = j.call(ctx, "zcount", formatScore(span.To), "+inf")
	}
	return reply.Int, err
}

// idRanges never calls a range whole, since only a pass tells which group holds the rest back.
func (j *job) idRanges(ctx context.Context, s *Selection, r cold.Range) ([]cold.Range, bool, error) {
	if _, _, err := j.heldFrom(ctx, s); err != nil || s.Before.IsZero() {
		return []cold.Range{r}, false, err
	}
	first, err := j.entries(ctx, j.key.Name, "-", "+", 1)
	if len(first) == 0 {
		return nil, false, err
	}
	ms, _ := strconv.ParseFloat(first[0].Text(j.Type, s.Time), 64) // the server printed it
	spans := stamp.UnixSpans(s.Before)
	i := slices.IndexFunc(spans, func(span stamp.Span) bool { return span.From <= ms && ms < span.To })
	if i < 0 {
		return nil, false, nil
	}
	r.To = strconv.FormatFloat(spans[i].To, 'f', 0, 64) + "-0"
	return []cold.Range{r}, false, nil
}

// cutRanges removes the ranges, and reports whether that leaves no cold element.
func (j *job) cutRanges(ctx context.Context, s *Selection) (all bool, err error) {
	ranges, all, err := j.ranges(ctx, s)
	for i := 0; i < len(ranges) && err == nil; i++ {
		err = j.cut(ctx, ranges[i])
	}
	if errors.Is(err, form.ErrChanged) { // a pass finds that out as well, and knows what to do
		return false, nil
	}
	if err == nil && !all && len(ranges) > 0 {
		j.total, err = j.length(ctx)
	}
	return all, err
}

// cut removes a range in short calls. It takes no more than the key had at first, and so ends even if clients add faster.
func (j *job) cut(ctx context.Context, r cold.Range) error {
	each, err := j.meanFootprint(ctx, r.End)
	quickest := time.Duration(math.MaxInt64)
	for step, left := int64(firstCut), j.total; err == nil && left > 0; {
		var n int64
		var took time.Duration
		err = j.write(ctx, int(step), func() (err error) {
			began := time.Now()
			n, err = cold.Cut(j.client(ctx), j.key.Name, r, step)
			took = time.Since(began)
			return err
		})
		if n == 0 {
			break
		}
		j.Elements, j.MemoryBytes, left = j.Elements+n, j.MemoryBytes+n*each, left-n
		j.show("trimming", j.Elements)
		quickest = min(quickest, took)
		step = min(nextCut(step, took-quickest), int64(j.Throttle.Pacer.Batch(maxCut)))
	}
	return err
}

// nextCut returns how many elements to take after a call for so many has outlasted the quickest by some time.
func nextCut(step int64, longer time.Duration) int64 {
	switch {
	case longer > 10*longCut: // the elements have become much larger, and small reductions would mean many more such calls
		return max(step*int64(longCut)/int64(longer), 1)
	case longer > longCut:
		return max(step*3/4, 1)
	}
	return step + step/4 + 1
}

func formatScore(score float64) string { return strconv.FormatFloat(score, 'g', -1, 64) }
