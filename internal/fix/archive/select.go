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
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// MaxKeepLast bounds Selection.KeepLast.
const MaxKeepLast = 2_000_000

// Selection says which elements are cold: those that no condition keeps. The zero value takes all.
type Selection struct {
	// Before keeps the elements whose time is not earlier, or cannot be found. Time says where
	// it stands, and Zone is for dates without an offset.
	Before time.Time
	Time   stamp.Source
	Zone   *time.Location
	// Keep keeps the fields, members or items that match one of these glob patterns.
	Keep []string
	// KeepLast keeps the newest items of a list, or the highest scores of a sorted set with their ties.
	KeepLast int64
	// Oldest is the end of a list that has its oldest items: "head" or "tail". If it is empty, their times tell.
	Oldest string
	// Through lets clients read the archived fields of a hash through.
	Through bool

	lowestKept *float64
	backup     bool
}

func (s *Selection) check(keyType string) error {
	switch {
	case s.KeepLast > 0 && keyType != "list" && keyType != "zset":
		return errors.New("--keep-last is for lists and sorted sets; a " + keyType + " has no order")
	case s.Through && keyType != "hash":
		return errors.New("its rule reads archived fields through, but it is a " + keyType + " and not a hash")
	case !s.Before.IsZero():
		return s.Time.Check(keyType)
	}
	return nil
}

func (s *Selection) timeOf(keyType string, e cold.Element) (time.Time, bool) {
	return stamp.Time(s.Time.Text(keyType, e.Name, e.Value), s.Zone)
}

// isCold judges one element.
func (j *job) isCold(s *Selection, e cold.Element) bool {
	name := e.Name
	if j.Type == "list" {
		name = e.Value
	}
	if slices.ContainsFunc(s.Keep, func(pattern string) bool { return keyname.Match(pattern, name) }) ||
		s.lowestKept != nil && scoreOf(e) >= *s.lowestKept {
		return false
	}
	if s.Before.IsZero() {
		return true
	}
	at, dated := s.timeOf(j.Type, e)
	if !dated {
		j.Undated++
	}
	return dated && at.Before(s.Before)
}

func scoreOf(e cold.Element) float64 {
	score, _ := strconv.ParseFloat(e.Value, 64) // the server printed it
	return score
}

// nthScore returns the n-th highest score of a sorted set, or minus infinity if it has fewer members.
func (j *job) nthScore(ctx context.Context, n int64) (float64, error) {
	rank := strconv.FormatInt(n-1, 10)
	reply, err := j.call(ctx, "zrevrange", rank, rank, "withscores")
	if items := reply.Strings(); len(items) == 2 {
		return scoreOf(cold.Element{Value: items[1]}), nil
	} else if !errors.Is(err, form.ErrLimit) {
		return math.Inf(-1), err
	}
	// A range on a split key does not reach that deep, so it is a binary search, with one count for each bit of the score.
	// The numbers searched are the bits of a float without its sign, and negative for a negative one, which keeps their order.
	scoreAt := func(i int64) float64 { return math.Copysign(math.Float64frombits(uint64(max(i, -i))), float64(i)) }
	high := int64(math.Float64bits(math.Inf(1)))
	for low := -high; low < high; {
		middle := high - int64(uint64(high-low)/2)
		reply, err := j.call(ctx, "zcount", strconv.FormatFloat(scoreAt(middle), 'g', -1, 64), "+inf")
		if err != nil {
			return 0, err
		}
		if reply.Int >= n {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return scoreAt(high), nil
}
