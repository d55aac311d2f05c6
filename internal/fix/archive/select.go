package archive

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/internal/fix/linked"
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
	// KeepLast keeps the newest items of a list or entries of a stream, or the highest scores of a sorted set with their ties.
	KeepLast int64
	// Oldest is the end of a list that has its oldest items: "head" or "tail". If it is empty, their times tell.
	Oldest string
	// Through lets clients read the archived fields of a hash through.
	Through bool
	// Linked, unless nil, keeps the elements whose keys exist or cannot be named, and deletes the keys of those that leave.
	Linked *linked.Keys
	// PastGroups takes also the entries of a stream that a group has not read or acknowledged.
	PastGroups bool
	// IdleConsumers first removes the consumers of a stream that have been idle for so long, with their pending entries. Zero removes none.
	IdleConsumers time.Duration
	// KeepAll keeps every element, for a run that is only to remove consumers.
	KeepAll bool
	// Discard keeps the cold elements nowhere.
	Discard bool
	// Admit, unless nil, may refuse a key by its type, before anything is removed from it.
	Admit func(keyType string) error

	lowestKept *float64
	backup     bool
}

// UnfitError says that a selection is not for a key's type.
type UnfitError string

func (e UnfitError) Error() string { return string(e) }

// ErrType is the UnfitError of a key without elements.
const ErrType = UnfitError("only hashes, lists, sets, sorted sets and streams have elements to take out")

// Check returns an UnfitError if the selection cannot be made of a key of this type.
func (s *Selection) Check(keyType string) error {
	if !hasElements(keyType) {
		return fmt.Errorf("it is a %s, and %w", keyType, ErrType)
	}
	if err := s.check(keyType); err != nil {
		return UnfitError(err.Error())
	}
	return nil
}

func (s *Selection) check(keyType string) error {
	switch {
	case s.KeepLast > 0 && (keyType == "hash" || keyType == "set"):
		return errors.New("--keep-last is for lists, sorted sets and streams; a " + keyType + " has no order")
	case len(s.Keep) > 0 && keyType == "stream":
		return errors.New("--keep is not for streams, whose entries leave in order; use --keep-last or --older-than")
	case s.KeepAll && keyType != "stream":
		return errors.New("--idle-consumers is for streams, and it is a " + keyType)
	case s.dangles() && !hasMembers(keyType):
		return errors.New("--dangling is for sets, sorted sets and hashes; nothing can be taken from the middle of a " + keyType + " in a short call")
	case s.Through && keyType != "hash":
		return errors.New("its rule reads archived fields through, but it is a " + keyType + " and not a hash")
	case !s.Before.IsZero():
		return s.Time.Check(keyType)
	}
	return nil
}

func (s *Selection) dangles() bool { return s.Linked != nil && len(s.Linked.Dangling) > 0 }

func (s *Selection) timeOf(keyType string, e cold.Element) (time.Time, bool) {
	return stamp.Time(e.Text(keyType, s.Time), s.Zone)
}

// isCold judges one element.
func (j *job) isCold(s *Selection, e cold.Element) bool {
	name := e.Name
	if j.Type == "list" {
		name = e.Value
	}
	if s.KeepAll || slices.ContainsFunc(s.Keep, func(pattern string) bool { return keyname.Match(pattern, name) }) ||
		s.lowestKept != nil && scoreOf(e) >= *s.lowestKept {
		return false
	}
	if !s.Before.IsZero() {
		at, dated := s.timeOf(j.Type, e)
		if !dated {
			j.Undated++
		}
		if !dated || !at.Before(s.Before) {
			return false
		}
	}
	if s.Linked != nil && !s.Linked.HasID(j.Type, e) {
		j.Unnamed++
		return false
	}
	return true
}

func scoreOf(e cold.Element) float64 {
	score, _ := strconv.ParseFloat(e.Value, 64) // the server printed it
	return score
}

func (j *job) findLowestKept(ctx context.Context, s *Selection) error {
	if s.KeepLast == 0 {
		return nil
	}
	lowest, err := j.nthScore(ctx, s.KeepLast)
	s.lowestKept = &lowest
	return err
}

// nthScore returns the n-th highest score of a sorted set, or minus infinity if it has fewer members.
func (j *job) nthScore(ctx context.Context, n int64) (float64, error) {
	rank := strconv.FormatInt(n-1, 10)
	reply, err := j.call(ctx, "zrevrange", rank, rank, "withscores")
	if items := reply.Strings(); len(items) == 2 {
		return scoreOf(cold.Element{Value: items[1]}), nil
	}
	return math.Inf(-1), err
}
