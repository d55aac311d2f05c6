package bucket

import (
	"context"
	"fmt"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Difference is an element in which a follower differs from its owner, although no write is on its way.
type Difference struct {
	Name  string
	Kind  DifferenceKind
	Owner Lane
}

// DifferenceKind says how a follower differs.
type DifferenceKind string

// The kinds of difference.
const (
	Missing DifferenceKind = "missing" // only the owner has it
	Extra   DifferenceKind = "extra"   // only the follower has it
	Changed DifferenceKind = "changed"
)

func differ(keyType string, owner, follower resp.Value) DifferenceKind {
	switch {
	case owner.Kind != resp.Null && follower.Kind == resp.Null:
		return Missing
	case owner.Kind == resp.Null && follower.Kind != resp.Null:
		return Extra
	case owner.Str == follower.Str:
		return ""
	case keyType == "zset": // servers print one score in different ways
		a, _ := strconv.ParseFloat(owner.Str, 64)
		if b, _ := strconv.ParseFloat(follower.Str, 64); a == b {
			return ""
		}
	}
	return Changed
}

// Compare returns the named elements in which the sides really differ. It changes nothing, and
// does not mind which side the transfers name as the owner.
func (s Store) Compare(ctx context.Context, transfers []Transfer) (found []Difference, err error) {
	err = s.inRounds(ctx, transfers, func(s Store, ctx context.Context, b batch) ([]batch, error) {
		calls := []*upstream.Call{s.lookCall(b.Owner, "look", b.names)}
		if !b.SeenOnOther {
			calls = append(calls, s.lookCall(b.Owner.Other(), "look", b.names))
		}
		looks, err := s.runOK(ctx, calls...)
		if err != nil {
			return nil, err
		}
		// Equal values need no second look, because an element that was written meanwhile is in the journal.
		one, other := looks[0][1].Elems, looks[len(looks)-1][1].Elems
		n := min(len(one), len(other))
		var suspects []string
		for i, name := range b.names[:n] {
			if b.SeenOnOther && one[i].Kind == resp.Null || differ(b.Owner.Anchor.Type, one[i], other[i]) != "" {
				suspects = append(suspects, name)
			}
		}
		differences, err := s.lookAgain(ctx, b.Owner, suspects)
		found = append(found, differences...)
		return b.rest(n), err
	})
	return found, err
}

// lookAgain returns those suspects that differ for no good reason. A write that is on its way is a good reason, so
// an element counts only if the owner's journal does not list it, and no copy has reached the follower between the looks.
func (s Store) lookAgain(ctx context.Context, owner Lane, suspects []string) (found []Difference, err error) {
	var backoff upstream.Backoff
	for len(suspects) > 0 {
		before, err := s.run(ctx, s.lookCall(owner.Other(), "look", nil))
		if err != nil {
			return nil, err
		}
		check, err := s.run(ctx, s.lookCall(owner, "check", suspects))
		if err != nil {
			return nil, err
		}
		look, err := s.run(ctx, s.lookCall(owner.Other(), "look", suspects))
		switch {
		case err != nil:
			return nil, err
		case before.Status != OK || look.Status != OK || check.Status != OK && check.Status != NotOwner:
			return nil, form.ErrChanged
		case check.Status == NotOwner:
			owner = owner.Other()
		default:
			// A copy that began after the check has a number above the owner's seq at that time.
			undisturbed := look.values[0].Int <= max(check.values[0].Int, before.values[0].Int)
			values, listed, followed := check.values[1].Elems, check.values[2].Elems, look.values[1].Elems
			n := min(len(values), len(followed))
			var open []string
			for i, name := range suspects[:n] {
				switch kind := differ(owner.Anchor.Type, values[i], followed[i]); {
				case kind == "" || listed[i].Int == 1:
				case undisturbed:
					found = append(found, Difference{name, kind, owner})
				default:
					open = append(open, name)
				}
			}
			suspects = append(open, suspects[n:]...)
			if len(open) < n {
				continue
			}
		}
		if err := backoff.Wait(ctx); err != nil {
			return nil, fmt.Errorf("a lane is too busy to be compared: %w", err)
		}
	}
	return found, nil
}

func (s Store) lookCall(lane Lane, mode string, names []string) *upstream.Call {
	return pullCall(lane, mode, s.server(lane), names)
}
