package bucket

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Transfer names elements of one lane, for the follower to get from the owner.
type Transfer struct {
	Owner Lane
	Names []string
	// Ack takes the names out of the journal afterwards.
	Ack bool
	// WholeJournal says that Names was all of the owner's journal when its Seq was Seen.
	WholeJournal bool
	Seen         int64
	// NoFieldTTLs makes the copy fail with a FieldTTLError at a field that has a TTL.
	// It needs a server that has HTTL.
	NoFieldTTLs bool
	// SeenOnOther tells Compare that the other side has just shown these names, and
	// that only those which Owner's side lacks are of interest.
	SeenOnOther bool
}

// FieldTTLError says that a hash field has a TTL of its own, which a copy would lose.
type FieldTTLError struct{ Field string }

func (e FieldTTLError) Error() string {
	return fmt.Sprintf("the field %s has a TTL of its own, which a split cannot keep", keyname.Escape(e.Field))
}

const (
	// callNames is how many names a call takes. In a large key each costs the server some cache misses.
	callNames = Batch / 2
	// roundWork bounds a round trip, all of which a server runs before it serves anyone else. A name
	// counts once and its bucket bucketWork times, which comes to about two milliseconds in all.
	roundWork, bucketWork = 896, 3
)

// batch is the names of a Transfer that go into one call.
type batch struct {
	*Transfer
	names []string
	whole bool  // it is the whole journal
	floor int64 // the follower's seq, if that has refused us
}

func batchesOf(transfers []Transfer) (batches []batch) {
	for i := range transfers {
		t := &transfers[i]
		slices.SortFunc(t.Names, func(a, b string) int { return cmp.Compare(t.Owner.Anchor.Order(a), t.Owner.Anchor.Order(b)) })
		size, whole := callNames, t.WholeJournal && len(t.Names) <= Batch
		if whole {
			size = Batch
		}
		for names := range slices.Chunk(t.Names, size) {
			batches = append(batches, batch{Transfer: t, names: names, whole: whole})
		}
	}
	return batches
}

// roundOf returns how many of the first batches go into one round trip. That is at least one.
func roundOf(batches []batch) (n int) {
	for work := 0; n < len(batches); n++ {
		b := batches[n]
		buckets := b.Owner
		if other := b.Owner.Other(); other.Len() > buckets.Len() {
			buckets = other
		}
		work += len(b.names)
		buckets.runs(b.names, func(_, _, _ int) { work += bucketWork })
		if n > 0 && work > roundWork {
			break
		}
	}
	return n
}

// Order sorts elements so that those of one lane, and those of one bucket, are adjacent in every layout.
func (a *Anchor) Order(element string) uint32 { return bits.Reverse32(a.Place(element)) }

// Copy brings the followers up to date with the owners, in the named elements. Any process may
// call it at any time. The error is ErrChanged if a guard is missing.
func (s Store) Copy(ctx context.Context, transfers []Transfer) error {
	batches := batchesOf(transfers)
	var backoff upstream.Backoff
	for len(batches) > 0 {
		n := roundOf(batches)
		again, progressed, err := s.copyRound(ctx, batches[:n])
		if err != nil {
			return err
		}
		batches = slices.Insert(batches[n:], 0, again...)
		if progressed {
			backoff = upstream.Backoff{}
		} else if err := backoff.Wait(ctx); err != nil {
			return fmt.Errorf("other copiers keep overtaking this one: %w", err)
		}
	}
	return nil
}

// copyRound pulls, applies and acknowledges each batch once, and returns what is left to do.
func (s Store) copyRound(ctx context.Context, batches []batch) (again []batch, progressed bool, err error) {
	calls := make([]*upstream.Call, len(batches))
	for i, b := range batches {
		mode := "copy"
		if b.NoFieldTTLs {
			mode = "first"
		}
		calls[i] = pullCall(b.Owner, mode, b.floor, b.names)
	}
	pulls, err := s.run(ctx, calls...)
	if err != nil {
		return nil, false, err
	}
	var pulled []batch
	var numbers []int64
	calls = calls[:0]
	for i, b := range batches {
		switch r := pulls[i]; r.Status {
		case OK:
			values := r.values[1].Elems
			if len(values) < len(b.names) {
				again = append(again, batch{Transfer: b.Transfer, names: b.names[len(values):]})
				b.names, b.whole = b.names[:len(values)], false
			}
			pulled, numbers = append(pulled, b), append(numbers, r.values[0].Int)
			calls = append(calls, applyCall(b, r.values[0].Int, values))
		case NotOwner:
			progressed = true // the lane has flipped, which takes an empty journal
		case Refused:
			return nil, false, FieldTTLError{r.values[0].Str}
		default:
			return nil, false, ErrChanged
		}
	}
	applies, err := s.run(ctx, calls...)
	if err != nil {
		return nil, false, err
	}
	calls = calls[:0]
	for i, b := range pulled {
		switch r := applies[i]; r.Status {
		case OK:
			if progressed = true; b.Ack {
				calls = append(calls, b.Owner.call(append([]string{"ack", itoa(numbers[i])}, b.names...)...))
			}
		case NotOwner:
			progressed = true // the lane has flipped, which takes an empty journal
		case Refused:
			// Someone who looked at the journal after us has copied all of it.
			if b.WholeJournal && r.values[1].Int > b.Seen {
				progressed = true
				continue
			}
			b.floor = r.values[0].Int
			again = append(again, b)
		default:
			return nil, false, ErrChanged
		}
	}
	_, err = s.run(ctx, calls...)
	return again, progressed, err
}

// runs calls f for each run of names that share one of the lane's buckets.
func (l Lane) runs(names []string, f func(index, from, to int)) {
	for from := 0; from < len(names); {
		index, to := l.Index(l.Anchor.Place(names[from])), from+1
		for to < len(names) && (l.Len() == 1 || l.Index(l.Anchor.Place(names[to])) == index) {
			to++
		}
		f(index, from, to)
		from = to
	}
}

func pullCall(lane Lane, mode string, floor int64, names []string) *upstream.Call {
	keys := []string{lane.Guard(), lane.Journal()}
	args := append(make([]string, 0, 8+len(names)), mode, lane.Anchor.Type, itoa(floor))
	lane.runs(names, func(index, from, to int) {
		keys = append(keys, lane.Bucket(index))
		args = append(append(args, itoa(to-from)), names[from:to]...)
	})
	return pullScript.Call(keys, args...)
}

func applyCall(b batch, number int64, values []resp.Value) *upstream.Call {
	follower, keyType := b.Owner.Other(), b.Owner.Anchor.Type
	keys := []string{follower.Guard()}
	args := append(make([]string, 0, 16+2*len(values)), keyType, itoa(number), "0", flag(b.Ack))
	if b.whole {
		args[2] = itoa(b.Seen)
	}
	follower.runs(b.names, func(index, from, to int) {
		keys = append(keys, follower.Bucket(index))
		args = append(args, follower.counter(index), "", "")
		head := len(args)
		var removed []string
		for i := from; i < to; i++ {
			switch name := b.names[i]; {
			case values[i].Kind == resp.Null:
				removed = append(removed, name)
			case keyType == "hash":
				args = append(args, name, values[i].Str)
			case keyType == "zset":
				args = append(args, values[i].Str, name)
			default:
				args = append(args, name)
			}
		}
		args[head-2], args[head-1] = itoa(len(args)-head), itoa(len(removed))
		args = append(args, removed...)
	})
	return applyScript.Call(keys, args...)
}
