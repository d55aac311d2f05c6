package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Transfer names elements of one lane, for the follower to get from the owner.
type Transfer struct {
	Owner Lane
	Names []string
	// Sorted says that Names are sorted by Anchor.Order already.
	Sorted bool
	// Ack takes the names out of the journal afterwards.
	Ack bool
	// WholeJournal says that Names was all of the owner's journal when its Seq was Seen.
	WholeJournal bool
	Seen         int64
	// NoFieldTTLs makes the copy fail with a FieldTTLError at a field that has a TTL.
	// It needs a server that has HTTL.
	NoFieldTTLs bool
	// Salvage does without the names that are in lost buckets. Otherwise they are a LostError.
	Salvage bool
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
	// roundWork bounds a round trip, all of which a server runs before it serves anyone else. A name
	// counts once and its bucket bucketWork times, which comes to under two milliseconds in all.
	roundWork, bucketWork = 480, 3
)

// batch is the names of a Transfer that go into one call.
type batch struct {
	*Transfer
	names []string
	whole bool  // the names are the whole journal
	floor int64 // the follower's seq, if that has refused the last pull's number; the next pull must exceed it
}

func batchesOf(transfers []Transfer) (batches []batch) {
	for i := range transfers {
		t := &transfers[i]
		if !t.Sorted {
			slices.SortFunc(t.Names, func(a, b string) int { return cmp.Compare(t.Owner.Anchor.Order(a), t.Owner.Anchor.Order(b)) })
		}
		whole := t.WholeJournal && len(t.Names) <= Batch
		for names := range slices.Chunk(t.Names, Batch) {
			batches = append(batches, batch{Transfer: t, names: names, whole: whole})
		}
	}
	return batches
}

// roundOf returns how many of the first batches go into one round trip. That is at least one.
// It counts the buckets of the side that has more of them, since that side has more work.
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

// errOvertaken says that the follower has refused a batch, because a pull with a higher number reached it first.
var errOvertaken = errors.New("other copiers keep overtaking this one")

// inRounds does some work on every batch of the transfers, and again on what that leaves to do. The batches of a round share their round trips.
func (s Store) inRounds(ctx context.Context, transfers []Transfer, work func(Store, context.Context, batch) (left []batch, err error)) error {
	var backoff upstream.Backoff
	for batches := batchesOf(transfers); len(batches) > 0; {
		n, overtaken := roundOf(batches), 0
		var again []batch
		err := s.interleave(ctx, n, func(ctx context.Context, s Store, i int) error {
			left, err := work(s, ctx, batches[i])
			again = append(again, left...)
			if errors.Is(err, errOvertaken) {
				overtaken, err = overtaken+1, nil
			}
			return err
		})
		if err != nil {
			return err
		}
		batches = slices.Insert(batches[n:], 0, again...)
		if overtaken < n {
			backoff = upstream.Backoff{}
		} else if err := backoff.Wait(ctx); err != nil {
			return fmt.Errorf("%w: %w", errOvertaken, err)
		}
	}
	return nil
}

// Copy brings the followers up to date with the owners, in the named elements of one key. Any process
// may call it at any time. The error is ErrChanged if a control key is missing or in doubt.
func (s Store) Copy(ctx context.Context, transfers []Transfer) error {
	if len(transfers) > 0 && transfers[0].Owner.Anchor.Together() {
		return s.inRounds(ctx, transfers, Store.copyInOneSlot)
	}
	return s.inRounds(ctx, transfers, Store.copyBetweenSlots)
}

func (b batch) mode() string {
	if b.NoFieldTTLs {
		return "first"
	}
	return "copy"
}

// rest returns the batch of the names after the first n, if there are any.
func (b batch) rest(n int) []batch {
	if n == len(b.names) {
		return nil
	}
	return []batch{{Transfer: b.Transfer, names: b.names[n:]}}
}

// copyInOneSlot copies a batch in one script, and returns what is left to do.
func (s Store) copyInOneSlot(ctx context.Context, b batch) ([]batch, error) {
	owner, follower := b.Owner, b.Owner.Other()
	sources, runs := owner.describeRuns(b.names, true)
	targets, heads := follower.describeRuns(b.names, false)
	keys := slices.Concat([]string{owner.Control(), owner.Journal(), owner.emptyBitsKey(), follower.Control(), follower.emptyBitsKey()}, sources, targets)
	r, err := s.run(ctx, copyScript.Call(keys, owner.Anchor.Type, b.mode(), b.Ack, len(sources), heads, runs))
	if err != nil || r.Status != OK {
		return s.afterRefusal(ctx, b, r, err)
	}
	return b.rest(int(r.values[0].Int)), nil
}

// copyBetweenSlots copies a batch in three steps, and returns what is left to do. The pull reads the values from the owner, under
// a fresh number. The follower applies them only if it has seen no higher number, so a slow copier cannot bring old values back.
// The ack then takes those names out of the journal that have not been written again since the pull.
func (s Store) copyBetweenSlots(ctx context.Context, b batch) ([]batch, error) {
	pull, err := s.run(ctx, pullCall(b.Owner, b.mode(), b.floor, b.names))
	if err != nil || pull.Status != OK {
		return s.afterRefusal(ctx, b, pull, err)
	}
	number, values, server := pull.values[0].Int, pull.values[1].Elems, pull.values[3].Str
	left := b.rest(len(values)) // a pull stops early if the values are large
	b.names, b.whole = b.names[:len(values)], b.whole && left == nil
	switch r, err := s.run(ctx, applyCall(b, number, server, values)); {
	case err != nil || r.Status != OK && r.Status != Refused:
		again, err := s.afterRefusal(ctx, b, r, err)
		return append(left, again...), err
	case r.Status == Refused && b.WholeJournal && r.values[1].Int > b.Seen:
		// Someone who listed the journal later than we did has copied all of it.
	case r.Status == Refused:
		b.floor = r.values[0].Int
		return append(left, b), errOvertaken
	case b.Ack:
		ack, err := s.run(ctx, b.Owner.call("ack", number, r.values[0].Str, server, b.names))
		if ack.Status == Doubt {
			err = form.ErrChanged // one of the two servers may be a deposed primary
		}
		return left, err
	}
	return left, nil
}

// afterRefusal returns what is left to do of a batch whose script has failed, or has turned it away.
func (s Store) afterRefusal(ctx context.Context, b batch, r result, err error) ([]batch, error) {
	switch r.Status {
	case NotOwner:
		return nil, nil // the lane has flipped, which it can only do once its journal is empty
	case Refused:
		return nil, FieldTTLError{r.values[0].Str}
	case Unsure:
		return s.afterMissingBucket(ctx, b, b.names[r.values[0].Int], r.values[1].Int == 1)
	}
	return nil, cmp.Or(err, form.ErrChanged)
}

// afterMissingBucket is for a batch with a name whose bucket is missing, on the owner's side or the follower's.
// A copy from a lost bucket would remove the elements from the side that still has them.
func (s Store) afterMissingBucket(ctx context.Context, b batch, name string, onFollower bool) ([]batch, error) {
	lane, fix := b.Owner, FixNone
	if onFollower {
		lane, fix = b.Owner.Other(), FixFollowers
	}
	indexOf := func(name string) int { return lane.Index(lane.Anchor.Place(name)) }
	differed, lost, err := s.recount(ctx, lane, indexOf(name), fix)
	switch {
	case err != nil || !differed:
		return []batch{b}, err
	case !lost:
		return nil, form.ErrChanged // the follower is Behind now, which the caller has to see
	case !b.Salvage:
		return nil, LostError{lane}
	}
	var gone, left []string
	for _, other := range b.names {
		if indexOf(other) == indexOf(name) {
			gone = append(gone, other)
		} else {
			left = append(left, other)
		}
	}
	if !onFollower && b.Ack {
		_, err = s.run(ctx, lane.call("discard", gone))
	}
	return batch{Transfer: b.Transfer, names: left}.rest(0), err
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

// describeRuns returns the lane's buckets that hold the names, and for each run the
// head that transfer.lua reads. With withNames, each head is followed by its names.
func (l Lane) describeRuns(names []string, withNames bool) (buckets, runs []string) {
	runs = make([]string, 0, 2*len(names))
	l.runs(names, func(index, from, to int) {
		place := strconv.Itoa(index % Batch)
		if l.ttl() > 0 { // a group with a TTL may expire, so it is no loss if its bucket is missing
			place = ""
		}
		buckets, runs = append(buckets, l.Bucket(index)), append(runs, strconv.Itoa(to-from)+","+place+","+l.counter(index))
		if withNames {
			runs = append(runs, names[from:to]...)
		}
	})
	return buckets, runs
}

// pullCall returns a call of pull.lua, whose condition is a floor or a server, as the mode needs.
func pullCall(lane Lane, mode string, condition any, names []string) *upstream.Call {
	buckets, runs := lane.describeRuns(names, true)
	return pullScript.Call(append([]string{lane.Control(), lane.Journal(), lane.emptyBitsKey()}, buckets...), lane.Anchor.Type, mode, condition, runs)
}

// applyCall returns the call of apply.lua for values that were pulled under a number, from a server.
func applyCall(b batch, number int64, server string, values []resp.Value) *upstream.Call {
	follower, keyType := b.Owner.Other(), b.Owner.Anchor.Type
	var seen int64
	if b.whole {
		seen = b.Seen
	}
	buckets, args := follower.describeRuns(b.names, false)
	follower.runs(b.names, func(_, from, to int) {
		args = append(args, "", "") // for how many arguments add, and how many remove
		head := len(args)
		var removed []string
		for i := from; i < to; i++ {
			name := b.names[i]
			switch {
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
		args[head-2], args[head-1] = strconv.Itoa(len(args)-head), strconv.Itoa(len(removed))
		args = append(args, removed...)
	})
	return applyScript.Call(append([]string{follower.Control(), follower.emptyBitsKey()}, buckets...), keyType, number, seen, b.Ack, server, args)
}
