package bucket

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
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

// Copy brings the followers up to date with the owners, in the named elements of one key. Any process
// may call it at any time. The error is ErrChanged if a control key is missing or in doubt.
func (s Store) Copy(ctx context.Context, transfers []Transfer) error {
	batches := batchesOf(transfers)
	var backoff upstream.Backoff
	for len(batches) > 0 {
		n, round := roundOf(batches), s.copyBetweenSlots
		if batches[0].Owner.Anchor.Together() {
			round = s.copyInOneSlot
		}
		again, progressed, err := round(ctx, batches[:n])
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

// copyInOneSlot copies each batch in one script, and returns what is left to do.
func (s Store) copyInOneSlot(ctx context.Context, batches []batch) (again []batch, progressed bool, err error) {
	calls := make([]*upstream.Call, len(batches))
	for i, b := range batches {
		calls[i] = copyCall(b)
	}
	results, err := s.run(ctx, calls...)
	for i := 0; i < len(results) && err == nil; i++ {
		var left []batch
		if r := results[i]; r.Status == OK {
			left = batches[i].rest(int(r.values[0].Int))
		} else {
			left, err = s.afterRefusal(ctx, batches[i], r)
		}
		again = append(again, left...)
	}
	return again, true, err
}

// copyBetweenSlots pulls, applies and acknowledges each batch once, and returns what is left to do.
func (s Store) copyBetweenSlots(ctx context.Context, batches []batch) (again []batch, progressed bool, err error) {
	calls := make([]*upstream.Call, len(batches))
	for i, b := range batches {
		calls[i] = pullCall(b.Owner, b.mode(), itoa(b.floor), b.names)
	}
	pulls, err := s.run(ctx, calls...)
	if err != nil {
		return nil, false, err
	}
	var pulled []batch
	var origins [][2]string // the number and the server of each one's pull
	calls = calls[:0]
	for i, b := range batches {
		r := pulls[i]
		if r.Status != OK {
			left, err := s.afterRefusal(ctx, b, r)
			if err != nil {
				return nil, false, err
			}
			again, progressed = append(again, left...), true
			continue
		}
		values := r.values[1].Elems
		if len(values) < len(b.names) {
			again = append(again, b.rest(len(values))...)
			b.names, b.whole = b.names[:len(values)], false
		}
		pulled, origins = append(pulled, b), append(origins, [2]string{itoa(r.values[0].Int), r.values[3].Str})
		calls = append(calls, applyCall(b, r.values[0].Int, r.values[3].Str, values))
	}
	applies, err := s.run(ctx, calls...)
	if err != nil {
		return nil, false, err
	}
	calls = calls[:0]
	for i, b := range pulled {
		switch r := applies[i]; {
		case r.Status == OK:
			progressed = true
			if b.Ack {
				calls = append(calls, b.Owner.call(append([]string{"ack", origins[i][0], r.values[0].Str, origins[i][1]}, b.names...)...))
			}
		case r.Status != Refused:
			left, err := s.afterRefusal(ctx, b, r)
			if err != nil {
				return nil, false, err
			}
			again, progressed = append(again, left...), true
		case b.WholeJournal && r.values[1].Int > b.Seen:
			progressed = true // someone who looked at the journal after us has copied all of it
		default:
			b.floor = r.values[0].Int
			again = append(again, b)
		}
	}
	acks, err := s.run(ctx, calls...)
	if slices.ContainsFunc(acks, func(r result) bool { return r.Status == Doubt }) {
		err = form.ErrChanged // one of the two may be a deposed primary
	}
	return again, progressed, err
}

// afterRefusal returns what is left to do of a batch that a script has turned away.
func (s Store) afterRefusal(ctx context.Context, b batch, r result) ([]batch, error) {
	switch r.Status {
	case NotOwner:
		return nil, nil // the lane has flipped, which takes an empty journal
	case Refused:
		return nil, FieldTTLError{r.values[0].Str}
	case Unsure:
		return s.afterMissingBucket(ctx, b, b.names[r.values[0].Int], r.values[1].Int == 1)
	}
	return nil, form.ErrChanged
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
		_, err = s.runOne(ctx, lane.call(append([]string{"discard"}, gone...)...))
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

// runHead describes so many names in the lane's i-th bucket, as transfer.lua reads it.
func (l Lane) runHead(i, names int) string {
	if l.ttl() > 0 { // a group with a TTL may vanish
		return itoa(names) + ",,"
	}
	return itoa(names) + "," + itoa(i%Batch) + "," + l.counter(i)
}

// appendRuns adds the lane's buckets that hold the names to keys, and each run's head to args, with its names if those are wanted.
func (l Lane) appendRuns(keys, args, names []string, withNames bool) (moreKeys, moreArgs []string) {
	l.runs(names, func(index, from, to int) {
		keys, args = append(keys, l.Bucket(index)), append(args, l.runHead(index, to-from))
		if withNames {
			args = append(args, names[from:to]...)
		}
	})
	return keys, args
}

// pullCall returns a call of pull.lua, whose condition is a floor or a server, as the mode needs.
func pullCall(lane Lane, mode, condition string, names []string) *upstream.Call {
	args := append(make([]string, 0, 8+len(names)), lane.Anchor.Type, mode, condition)
	keys, args := lane.appendRuns([]string{lane.Control(), lane.Journal(), lane.keeper()}, args, names, true)
	return pullScript.Call(keys, args)
}

func copyCall(b batch) *upstream.Call {
	owner, follower := b.Owner, b.Owner.Other()
	sources, runs := owner.appendRuns(nil, nil, b.names, true)
	targets, heads := follower.appendRuns(nil, nil, b.names, false)
	keys := slices.Concat([]string{owner.Control(), owner.Journal(), owner.keeper(), follower.Control(), follower.keeper()}, sources, targets)
	return copyScript.Call(keys, slices.Concat([]string{owner.Anchor.Type, b.mode(), flag(b.Ack), itoa(len(sources))}, heads, runs))
}

func applyCall(b batch, number int64, from string, values []resp.Value) *upstream.Call {
	follower, keyType := b.Owner.Other(), b.Owner.Anchor.Type
	args := append(make([]string, 0, 16+2*len(values)), keyType, itoa(number), "0", flag(b.Ack), from)
	if b.whole {
		args[2] = itoa(b.Seen)
	}
	keys, args := follower.appendRuns([]string{follower.Control(), follower.keeper()}, args, b.names, false)
	follower.runs(b.names, func(_, from, to int) {
		args = append(args, "", "")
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
	return applyScript.Call(keys, args)
}
