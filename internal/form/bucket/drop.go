package bucket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/expiring"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// tombstoneLanes is how many lanes of a spread key say that it was deleted. Lanes go round the
	// primaries, so one of two outlasts a failover that brings the anchor back.
	tombstoneLanes = 2
	tombstoneLife  = 24 * time.Hour
)

// Delete removes the key. It returns false if someone else had begun to.
func (s Store) Delete(ctx context.Context, a *Anchor) (bool, error) {
	_, now, err := s.change(ctx, a, "kill")
	if errors.Is(err, form.ErrChanged) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, s.destroy(ctx, now)
}

// DeleteIfEmpty removes a key that has no element, unless one is written meanwhile.
//
// The count and the deletion cannot be one step, so it first closes the key to writes: it tells every control key that the
// deadline has passed, under a revision far above the anchor's. A client that wants to write is then turned away, and has
// to raise the anchor's revision before it gets in. So if the revision is still the same after the count, nobody has written.
func (s Store) DeleteIfEmpty(ctx context.Context, a *Anchor) error {
	sides := a.Sides()
	if !a.Ready {
		sides = sides[:1]
	}
	for _, side := range sides { // a follower may still have what its owner has lost
		if _, err := s.Open(ctx, a, side); err != nil {
			return err
		}
	}
	closed := *a
	closed.TTLRev, closed.ExpireAt = a.TTLRev+1<<20, 1
	_, empty, err := s.pushOnce(ctx, &closed, 0)
	for i := 0; i < len(sides) && empty && err == nil; i++ {
		var n int64
		n, err = s.Raw(a, sides[i]).Len(ctx)
		empty = n == 0
	}
	if err == nil && empty {
		killed, now, err := s.change(ctx, a, "kill", a.TTLRev)
		if killed {
			return s.destroy(ctx, now)
		} else if err != nil {
			return err
		}
	}
	// The next client would open the key again, but should not have to.
	return errors.Join(err, s.pushOwed(ctx, a), s.AdoptTTL(ctx, a.Key))
}

func (s Store) destroy(ctx context.Context, a *Anchor) error {
	if err := s.DropParts(ctx, a); err != nil {
		return err
	}
	return upstream.RunAll(ctx, s.Conn, anchorScript.Call([]string{a.Key}, "bury", a.ID))
}

// DropParts removes what is left of a key whose anchor is dying or gone.
func (s Store) DropParts(ctx context.Context, a *Anchor) error {
	var tombstones []*upstream.Call
	for _, lane := range a.LanesOn(a.Sides()...) {
		if lane.layout().Spread && lane.Number < tombstoneLanes {
			tombstones = append(tombstones, lane.call("deleted", tombstoneLife))
		}
	}
	if err := upstream.RunAll(ctx, s.Conn, tombstones...); err != nil {
		return fmt.Errorf("drop the parts of %s: %w", keyname.Escape(a.Key), err)
	}
	return s.drop(ctx, a, tombstoneLanes, a.Sides()...)
}

// drop removes layouts. The control keys go first, so that every script is turned away before it could miss a bucket.
// Those of a spread layout's first few lanes are spared. The error is ErrChanged if the server on which it acts still needs the parts.
func (s Store) drop(ctx context.Context, a *Anchor, spare int, sides ...Side) error {
	var controls, buckets []*upstream.Call
	for _, side := range sides {
		layout := a.Layout(side)
		for _, lanes := range bySlot(a.LanesOn(side)) {
			keys := controlsAndJournals(lanes)
			switch {
			case !layout.Spread:
				controls = append(controls, dropScript.Call(append([]string{a.Key}, keys...), layout.ID, a.body, true))
			case lanes[0].Number < spare:
				controls = append(controls, upstream.Keyed("unlink", lanes[0].Journal()))
			default:
				controls = append(controls, upstream.Keyed("unlink", keys))
			}
		}
		for _, lane := range a.distinctLanes(side) {
			for keys := range slices.Chunk(lane.buckets(0, lane.Len()), Batch) {
				if layout.Spread {
					buckets = append(buckets, upstream.Keyed("unlink", keys))
				} else {
					buckets = append(buckets, dropScript.Call(append([]string{a.Key, lane.Control()}, keys...), layout.ID, a.body, false))
				}
			}
		}
	}
	for _, calls := range slices.AppendSeq([][]*upstream.Call{controls}, slices.Chunk(buckets, callsAtOnce)) {
		if err := upstream.RunAll(ctx, s.Conn, calls...); err != nil {
			return fmt.Errorf("drop the parts of %s: %w", keyname.Escape(a.Key), err)
		}
		for _, call := range calls {
			if reply := call.Reply.Elems; len(reply) > 0 && Status(reply[0].Int) != OK {
				return form.ErrChanged
			}
		}
	}
	return nil
}

// entryForm is the form of the entries that Entries makes.
const entryForm = "buckets"

// entryParts is the Parts of an entry, which names one layout.
type entryParts struct {
	Lanes int `json:"lanes"`
	Layout
}

// Entries returns what the list of expiring keys needs to know of a key: an entry for each side.
func (a *Anchor) Entries() (entries []expiring.Entry) {
	for _, side := range a.Sides() {
		parts, _ := json.Marshal(entryParts{a.Lanes, *a.Layout(side)}) // it has only numbers and strings
		entries = append(entries, expiring.Entry{Form: entryForm, Parts: string(parts), Key: a.Key})
	}
	return entries
}

// Watch enters a key in the list of expiring keys, to be looked at after so long at the latest.
func (s Store) Watch(ctx context.Context, a *Anchor, within time.Duration) error {
	var calls []*upstream.Call
	for _, entry := range a.Entries() {
		calls = append(calls, expiring.Add(entry, within))
	}
	return upstream.RunAll(ctx, s.Conn, calls...)
}

// unwatch takes layouts that are gone off that list. If it fails, gc does.
func (s Store) unwatch(ctx context.Context, entries ...expiring.Entry) {
	for _, entry := range entries {
		upstream.Run(ctx, s.Conn, expiring.Remove(entry))
	}
}

// AdoptTTL tells a key's control keys of a TTL that its anchor has got from a client without the rule.
func (s Store) AdoptTTL(ctx context.Context, key string) error {
	found, err := s.Read(ctx, key)
	if err != nil || found.Anchor == nil || !found.Anchor.Owed {
		return err
	}
	return s.pushOwed(ctx, found.Anchor)
}

// entryAnchor returns an anchor that has the entry's layout alone, or nil if the entry is damaged.
func entryAnchor(entry expiring.Entry) *Anchor {
	var parts entryParts
	err := json.Unmarshal([]byte(entry.Parts), &parts)
	a := &Anchor{Key: entry.Key, Type: "hash", Lanes: parts.Lanes, Old: parts.Layout}
	if err != nil || a.validate() != nil {
		return nil
	}
	return a
}

// InUse reports whether the anchor at an entry's key names its layout, or may: nobody can tell of an unreadable one.
func (s Store) InUse(ctx context.Context, entry expiring.Entry) (bool, error) {
	a, err := s.Peek(ctx, entry.Key)
	if _, unreadable := errors.AsType[UnreadableError](err); unreadable {
		return true, nil
	}
	listed := entryAnchor(entry)
	return a != nil && listed != nil && slices.ContainsFunc(a.Sides(), func(side Side) bool { return a.Layout(side).ID == listed.Old.ID }), err
}

// Free takes an entry off the list if no anchor names its layout, and drops the layout if it had a deadline.
// One without a deadline is left to gc, which waits: its anchor may have been renamed, or be restored from a backup.
func (s Store) Free(ctx context.Context, entry expiring.Entry) (dropped bool, err error) {
	if used, err := s.InUse(ctx, entry); used || err != nil {
		return false, err
	}
	if dead := entryAnchor(entry); dead != nil {
		controls, err := s.peek(ctx, dead.LanesOn(Old), 0)
		dropped = slices.ContainsFunc(controls, func(g Control) bool { return g.expireAt > 0 })
		if err == nil && dropped {
			err = s.DropParts(ctx, dead)
		}
		if err != nil {
			return false, err
		}
	}
	return dropped, upstream.RunAll(ctx, s.Conn, expiring.Remove(entry))
}
