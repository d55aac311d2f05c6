package bucket

import (
	"context"
	"fmt"
	"slices"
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
func (s Store) Compare(ctx context.Context, transfers []Transfer) ([]Difference, error) {
	batches := batchesOf(transfers)
	var found []Difference
	for len(batches) > 0 {
		round := batches[:roundOf(batches)]
		batches = batches[len(round):]
		var calls []*upstream.Call
		for _, b := range round {
			if calls = append(calls, s.lookCall(b.Owner, "look", b.names)); !b.SeenOnOther {
				calls = append(calls, s.lookCall(b.Owner.Other(), "look", b.names))
			}
		}
		looks, err := s.run(ctx, calls...)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(looks, func(r result) bool { return r.Status != OK }) {
			return nil, form.ErrChanged
		}
		next := func() (values []resp.Value) {
			values, looks = looks[0].values[1].Elems, looks[1:]
			return values
		}
		for _, b := range round {
			one := next()
			other := one
			if !b.SeenOnOther {
				other = next()
			}
			// Equal values settle it: an element that was written meanwhile is in the journal.
			n := min(len(one), len(other))
			var suspects []string
			for j := range n {
				if b.SeenOnOther && one[j].Kind == resp.Null || differ(b.Owner.Anchor.Type, one[j], other[j]) != "" {
					suspects = append(suspects, b.names[j])
				}
			}
			if n < len(b.names) {
				batches = append(batches, batch{Transfer: b.Transfer, names: b.names[n:]})
			}
			if found, err = s.judge(ctx, b.Owner, suspects, found); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

// judge appends the suspects that differ while the owner's journal does not list them
// and nothing reaches the follower.
func (s Store) judge(ctx context.Context, owner Lane, suspects []string, found []Difference) ([]Difference, error) {
	var backoff upstream.Backoff
	for len(suspects) > 0 {
		before, err := s.runOne(ctx, s.lookCall(owner.Other(), "look", nil))
		if err != nil {
			return nil, err
		}
		check, err := s.runOne(ctx, s.lookCall(owner, "check", suspects))
		if err != nil {
			return nil, err
		}
		look, err := s.runOne(ctx, s.lookCall(owner.Other(), "look", suspects))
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
			if suspects = append(open, suspects[n:]...); len(open) < n {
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
