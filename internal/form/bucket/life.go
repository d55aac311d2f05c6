package bucket

import (
	"context"
	"errors"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Found is what stands at a key's name.
type Found struct {
	Anchor *Anchor // nil unless the key is split
	Type   string  // as TYPE names it, if the key is not split
}

// onAnchor runs a verb of anchor.lua, and returns whether that has done its work, and what stands at the first key afterwards.
// The error is ErrChanged if the arguments name an anchor that is out of date.
func (s Store) onAnchor(ctx context.Context, keys []string, verb string, args ...any) (done bool, found Found, err error) {
	call := anchorScript.Call(keys, verb, args)
	call.Write = verb != "read" && verb != "restore" // those two are safe to repeat
	r, err := s.run(ctx, call)
	if err != nil {
		return false, found, err
	}
	found.Anchor, err = ParseAnchor(keys[0], r.values[0].Str)
	switch {
	case found.Anchor != nil:
		found.Anchor.Now = r.values[1].Int
	case strings.HasPrefix(r.values[0].Str, keyname.ListMagic):
		found.Type = "list"
	default:
		found.Type = r.values[0].Str
	}
	if err == nil && (r.Status == Gone || r.Status == Stale) {
		err = form.ErrChanged
	}
	return r.Status == OK, found, err
}

// change is onAnchor for a verb that needs only the anchor.
func (s Store) change(ctx context.Context, a *Anchor, verb string, args ...any) (done bool, now *Anchor, err error) {
	done, found, err := s.onAnchor(ctx, []string{a.Key}, verb, a.ID, args)
	return done, found.Anchor, err
}

// Read returns what stands at a key's name. A split key that is dying is destroyed first.
func (s Store) Read(ctx context.Context, key string) (Found, error) {
	for {
		_, found, err := s.onAnchor(ctx, []string{key}, "read")
		if err != nil || found.Anchor == nil || !found.Anchor.Dying {
			return found, err
		}
		if err := s.destroy(ctx, found.Anchor); err != nil {
			return Found{}, err
		}
	}
}

// Peek returns a key's anchor, or nil. Unlike Read it changes nothing, and does not give the time.
func (s Store) Peek(ctx context.Context, key string) (*Anchor, error) {
	const longest = 65535 // an anchor takes under 2 KB, and its groups up to 56 KB
	reply, err := upstream.Ask(ctx, s.Conn, upstream.Keyed("getrange", key, 0, longest))
	if err != nil && !reply.Is("WRONGTYPE") {
		return nil, err
	}
	return ParseAnchor(key, reply.Str)
}

// Locate returns the server that holds an anchor, named as in a Control. The error is ErrChanged if the anchor there is another.
func (s Store) Locate(ctx context.Context, a *Anchor) (server string, err error) {
	r, err := s.run(ctx, anchorScript.Call([]string{a.Key}, "locate"))
	if err != nil {
		return "", err
	}
	if r.values[0].Str != a.body {
		return "", form.ErrChanged
	}
	return r.values[1].Str, nil
}

// Start begins to move an ordinary key into the given layout. The key keeps its TTL. The error
// is ErrChanged if it is not of that type by now.
func (s Store) Start(ctx context.Context, key, keyType string, lanes int, layout Layout, groups ...Group) (*Anchor, error) {
	a := &Anchor{Key: key, ID: newID(), Type: keyType, Lanes: lanes, Groups: groups, Old: NewLayout(key, 0, nil), New: &layout, Plan: 1}
	body, err := a.encodeBody()
	if err == nil {
		err = s.createControls(ctx, a)
	}
	if err != nil {
		return nil, err
	}
	keys := []string{key, Lane{a, Old, 0}.Bucket(0)}
	for _, lane := range a.LanesOn(Old) {
		keys = append(keys, lane.Control())
	}
	started, found, err := s.onAnchor(ctx, keys, "start", a.ID, body, keyType)
	if err == nil && !started {
		return nil, errors.Join(form.ErrChanged, s.drop(ctx, a, 0, New))
	}
	return found.Anchor, err
}

// Move begins to move a split key that is at rest into another layout.
func (s Store) Move(ctx context.Context, a *Anchor, layout Layout) (*Anchor, error) {
	if a.Moving() {
		return nil, form.ErrChanged
	}
	return s.publish(ctx, a, layout)
}

// publish makes a layout the key's new side.
func (s Store) publish(ctx context.Context, a *Anchor, layout Layout) (*Anchor, error) {
	for layout.cursorTag() == a.Old.cursorTag() {
		layout.ID = newID()
	}
	next := *a
	next.New = &layout
	next.Plan++
	if err := next.validate(); err != nil {
		return nil, err
	}
	if err := s.createControls(ctx, &next); err != nil {
		return nil, err
	}
	moved, err := s.Edit(ctx, a, func(b *Anchor) { *b = next })
	if errors.Is(err, form.ErrChanged) {
		err = errors.Join(err, s.drop(ctx, &next, 0, New))
	}
	return moved, err
}

// Renew gives a key that is not ready another new side of the same shape, because a failover has lost a control key of
// the present one. The old side must have been seen to own every lane.
func (s Store) Renew(ctx context.Context, a *Anchor) (*Anchor, error) {
	// Under another plan, no pass that has begun can make the key ready.
	a, err := s.Edit(ctx, a, func(b *Anchor) { b.Plan++ })
	if err != nil {
		return nil, err
	}
	// The drop comes first, so that no copy into that side can empty a journal after the next backfill has begun.
	if err := s.drop(ctx, a, 0, New); err != nil {
		return nil, err
	}
	s.unwatch(ctx, a.Entries()[New])
	layout := *a.New
	layout.ID = newID()
	return s.publish(ctx, a, layout)
}

func (s Store) createControls(ctx context.Context, a *Anchor) error {
	var calls []*upstream.Call
	for _, lanes := range bySlot(a.LanesOn(New)) {
		call := laneScript.Call(controlsAndJournals(lanes), "create")
		call.Write = true
		calls = append(calls, call)
	}
	return upstream.RunAll(ctx, s.Conn, calls...)
}

// Edit changes the JSON of an anchor, unless someone else has since a was read.
// A change of OnNew, Keep or the layouts must increment Plan. It is also refused if the part mustBeGone exists.
func (s Store) Edit(ctx context.Context, a *Anchor, edit func(*Anchor), mustBeGone ...string) (*Anchor, error) {
	next := *a
	edit(&next)
	body, err := next.encodeBody()
	if err != nil {
		return nil, err
	}
	var home string
	if !a.Fenced() {
		home = s.server(Lane{Anchor: a})
	}
	_, found, err := s.onAnchor(ctx, append([]string{a.Key}, mustBeGone...), "edit", a.ID, a.body, body, home)
	return found.Anchor, err
}

// Finish ends a cleanup: it drops the side that is not kept, and if the kept one is whole, makes
// it an ordinary key again. The kept side must have been seen to own every lane after a push of a,
// and if the key is Fenced, the replicas must have its Seal.
func (s Store) Finish(ctx context.Context, a *Anchor) error {
	kept, _ := a.Kept()
	if err := s.drop(ctx, a, 0, kept.Other()); err != nil {
		return err
	}
	if a.Layout(kept).Whole() {
		keys := append([]string{a.Key, Lane{a, kept, 0}.Bucket(0)}, controlsAndJournals(a.LanesOn(kept))...)
		_, _, err := s.onAnchor(ctx, keys, "restore", a.ID, a.body)
		if err == nil {
			s.unwatch(ctx, a.Entries()...)
		}
		return err
	}
	var mustBeGone []string // the drop may have run on a deposed primary, so the edit checks it where it can
	if dropped := (Lane{a, kept.Other(), 0}); !dropped.layout().Spread {
		mustBeGone = []string{dropped.Control()}
	}
	done, err := s.Edit(ctx, a, func(b *Anchor) {
		*b = Anchor{Type: a.Type, Lanes: a.Lanes, Groups: a.Groups, Old: *a.Layout(kept), Plan: a.Plan + 1}
	}, mustBeGone...)
	if err != nil {
		return err
	}
	s.unwatch(ctx, a.Entries()[kept.Other()])
	return s.EndDualWrite(ctx, done)
}

// EndDualWrite tells the control keys of a key at rest to stop journaling, and drops what they have journaled.
func (s Store) EndDualWrite(ctx context.Context, a *Anchor) error {
	if _, err := s.Push(ctx, a, 0); err != nil {
		return err
	}
	var calls []*upstream.Call
	for _, lane := range a.LanesOn(Old) {
		calls = append(calls, lane.call("rest"))
	}
	return upstream.RunAll(ctx, s.Conn, calls...)
}

// distinctLanes returns the lanes of a side that between them hold each bucket once.
func (a *Anchor) distinctLanes(side Side) []Lane {
	if a.Layout(side).Whole() {
		return []Lane{{a, side, 0}}
	}
	return a.LanesOn(side)
}

// Expire changes the key's deadline, and returns whether it did and the anchor as it is
// then. That is nil if the deadline was in the past, and the key is destroyed.
func (s Store) Expire(ctx context.Context, a *Anchor, e form.Expiry) (bool, *Anchor, error) {
	done, now, err := s.change(ctx, a, "expire", e.Args())
	switch {
	case err != nil:
		return false, nil, err
	case now.Dying:
		return done, nil, s.destroy(ctx, now)
	case now.Owed:
		err = s.pushOwed(ctx, now)
	}
	return done, now, err
}

// forgetDeadline clears the deadline of a key that was seen to be empty after a was read, as Redis
// forgets the TTL of a key that loses its last element. A later change of the deadline stands.
func (s Store) forgetDeadline(ctx context.Context, a *Anchor) error {
	done, now, err := s.change(ctx, a, "emptied", a.TTLRev)
	if err != nil || !done {
		return err
	}
	return s.pushOwed(ctx, now)
}

// pushOwed tells the control keys of a new deadline. If the anchor has changed again, whoever changed it does that.
func (s Store) pushOwed(ctx context.Context, a *Anchor) error {
	if _, err := s.Push(ctx, a, 0); !errors.Is(err, form.ErrChanged) {
		return err
	}
	return nil
}
