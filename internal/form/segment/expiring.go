package segment

import (
	"context"
	"errors"

	"github.com/keytamer-dev/keytamer/internal/form/expiring"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// EntryForm is the form of a list's entry among the expiring keys. Its Parts is the anchor's id.
const EntryForm = "segments"

func (a *Anchor) entry() expiring.Entry {
	return expiring.Entry{Form: EntryForm, Parts: a.ID, Key: a.Key}
}

// named returns as much of an anchor as gives the names of its parts.
func named(entry expiring.Entry) *Anchor { return &Anchor{Key: entry.Key, ID: entry.Parts} }

func (s Store) enter(ctx context.Context, a *Anchor) error {
	return upstream.RunAll(ctx, s.Conn, expiring.Add(a.entry(), 0))
}

// leave takes a list that has no parts left off the expiring keys. If it fails, its next turn does.
func (s Store) leave(ctx context.Context, a *Anchor) {
	upstream.Run(ctx, s.Conn, expiring.Remove(a.entry()))
}

// Watch has a list expire by itself and be freed then, though an earlier version stored it.
func (s Store) Watch(ctx context.Context, a *Anchor) error {
	if err := s.enter(ctx, a); err != nil {
		return err
	}
	_, err := s.InUse(ctx, a.entry())
	return err
}

// Glance implements expiring.Keeper. It also sees that the anchor has been replaced by another string, or by a later list of the same name.
func (s Store) Glance(ctx context.Context, entry expiring.Entry, _ bool) (bool, error) {
	if inOrder, err := upstream.Ask(ctx, s.Conn, glanceScript.Call([]string{entry.Key, named(entry).record()})); err != nil || inOrder.Int == 1 {
		return true, err
	}
	return s.InUse(ctx, entry)
}

// InUse reports whether an entry's list still has its anchor. If so, it records the deadline
// that the anchor has, which a client without the rule may have changed.
func (s Store) InUse(ctx context.Context, entry expiring.Entry) (bool, error) {
	r, err := s.life(ctx, named(entry).keys(), "adopt", entry.Parts)
	if _, unreadable := errors.AsType[unreadableError](err); unreadable { // nobody can tell what it names
		return true, nil
	}
	return r.code != codeGone, err
}

// Free takes an entry off the expiring keys if its list has lost its anchor, and frees the parts if it had a deadline.
// One without is left to gc, which waits: its anchor may have been renamed, or be restored from a backup.
func (s Store) Free(ctx context.Context, entry expiring.Entry) (dropped bool, err error) {
	r, err := s.free(ctx, named(entry))
	if err != nil || r.code != codeGone {
		return false, err
	}
	return r.values[0].Int == 1, upstream.RunAll(ctx, s.Conn, expiring.Remove(entry))
}

// free returns the last reply of the verb. Each call looks at the anchor itself, so
// what a deposed primary has said cannot cost the new one a segment.
func (s Store) free(ctx context.Context, a *Anchor) (result, error) {
	var segments []int64
	for {
		r, err := s.life(upstream.Alone(ctx), a.keys(segments...), "free", a.ID)
		if err != nil || r.code != codeStale || r.anchor != nil {
			return r, err
		}
		segments = firstFew(r.values[0].Int, r.values[1].Int)
	}
}
