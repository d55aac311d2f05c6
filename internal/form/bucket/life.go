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

func (s Store) onAnchor(ctx context.Context, key string, call *upstream.Call) (Status, Found, error) {
	r, err := s.runOne(ctx, call)
	if err != nil {
		return 0, Found{}, err
	}
	if strings.HasPrefix(r.values[0].Str, keyname.ListMagic) {
		return r.Status, Found{Type: "list"}, nil
	}
	a, err := ParseAnchor(key, r.values[0].Str)
	if a == nil {
		return r.Status, Found{Type: r.values[0].Str}, err
	}
	a.Now = r.values[1].Int
	return r.Status, Found{Anchor: a}, nil
}

// change runs a verb of anchor.lua. Its error is ErrChanged if a is out of date.
func (s Store) change(ctx context.Context, a *Anchor, verb string, args ...string) (done bool, now *Anchor, err error) {
	return s.changeWith(ctx, a, []string{a.Key}, verb, args...)
}

func (s Store) changeWith(ctx context.Context, a *Anchor, keys []string, verb string, args ...string) (done bool, now *Anchor, err error) {
	call := anchorScript.Call(keys, verb, a.ID, args)
	call.Write = true
	status, found, err := s.onAnchor(ctx, a.Key, call)
	if err == nil && (status == Gone || status == Stale) {
		err = form.ErrChanged
	}
	return status == OK, found.Anchor, err
}

// Read returns what stands at a key's name. A split key that is dying is destroyed first.
func (s Store) Read(ctx context.Context, key string) (Found, error) {
	for {
		_, found, err := s.onAnchor(ctx, key, anchorScript.Call([]string{key}, "read"))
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
	const longest = "65535" // an anchor takes under 2 KB, and its groups up to 56 KB
	call := upstream.Keyed("getrange", key, "0", longest)
	if err := upstream.RunAll(ctx, s.Conn, call); err != nil && !call.Reply.Is("WRONGTYPE") {
		return nil, err
	}
	return ParseAnchor(key, call.Reply.Str)
}

// Locate returns the server that holds an anchor, named as in a Control. The error is ErrChanged if the anchor there is another.
func (s Store) Locate(ctx context.Context, a *Anchor) (server string, err error) {
	r, err := s.runOne(ctx, anchorScript.Call([]string{a.Key}, "locate"))
	if err != nil {
		return "", err
	}
	if r.values[0].Str != a.body {
		return "", form.ErrChanged
	}
	return r.values[1].Str, nil
}

// Vanished reports of each anchor whether its name surely holds it no longer. It is cheaper than a Read, and changes nothing.
func (s Store) Vanished(ctx context.Context, anchors []*Anchor) []bool {
	calls, gone := make([]*upstream.Call, len(anchors)), make([]bool, len(anchors))
	for i, a := range anchors {
		calls[i] = upstream.Keyed("getrange", a.Key, "0", "95") // as anchorStands in prelude.lua
	}
	s.Conn.Do(ctx, calls...)
	for i, call := range calls {
		gone[i] = call.Reply.Is("WRONGTYPE") || call.Failure() == nil && !strings.Contains(call.Reply.Str, " 0 "+anchors[i].ID+" ")
	}
	return gone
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
	call := anchorScript.Call(keys, "start", a.ID, body, keyType)
	call.Write = true
	status, found, err := s.onAnchor(ctx, key, call)
	if err == nil && status != OK {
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
	_, err := s.run(ctx, calls...)
	return err
}

// Edit changes the JSON of an anchor, unless someone else has since a was read.
// A change of OnNew, Keep or the layouts must increment Plan.
func (s Store) Edit(ctx context.Context, a *Anchor, edit func(*Anchor)) (*Anchor, error) {
	return s.editWith(ctx, a, []string{a.Key}, edit)
}

func (s Store) editWith(ctx context.Context, a *Anchor, keys []string, edit func(*Anchor)) (*Anchor, error) {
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
	_, now, err := s.changeWith(ctx, a, keys, "edit", a.body, body, home)
	return now, err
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
		status, _, err := s.onAnchor(ctx, a.Key, anchorScript.Call(keys, "restore", a.ID, a.body))
		if err == nil && status != OK {
			err = form.ErrChanged
		}
		if err == nil {
			s.unwatch(ctx, a.Entries()...)
		}
		return err
	}
	keys := []string{a.Key}
	if dropped := (Lane{a, kept.Other(), 0}); !dropped.layout().Spread { // the drop may have run on a deposed primary
		keys = append(keys, dropped.Control())
	}
	done, err := s.editWith(ctx, a, keys, func(b *Anchor) {
		*b = Anchor{Type: a.Type, Lanes: a.Lanes, Groups: a.Groups, Old: *a.Layout(kept), Plan: a.Plan + 1}
	})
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
	_, err := s.run(ctx, calls...)
	return err
}

// holders returns the lanes of a side that between them hold each bucket once.
func (a *Anchor) holders(side Side) []Lane {
	if a.Layout(side).Whole() {
		return []Lane{{a, side, 0}}
	}
	return a.LanesOn(side)
}

// Expire changes the key's deadline, and returns whether it did and the anchor as it is
// then. That is nil if the deadline was in the past, and the key is destroyed.
func (s Store) Expire(ctx context.Context, a *Anchor, e form.Expiry) (bool, *Anchor, error) {
	done, now, err := s.change(ctx, a, "expire", e.Args()...)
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

// Emptied clears the deadline of a key that was seen to be empty after a was read, as Redis
// forgets the TTL of a key that loses its last element. A later change of the deadline stands.
func (s Store) Emptied(ctx context.Context, a *Anchor) error {
	done, now, err := s.change(ctx, a, "emptied", itoa(a.TTLRev))
	if err != nil || !done {
		return err
	}
	return s.pushOwed(ctx, now)
}

func (s Store) pushOwed(ctx context.Context, a *Anchor) error {
	if _, err := s.Push(ctx, a, 0); !errors.Is(err, form.ErrChanged) {
		return err
	}
	return nil
}
