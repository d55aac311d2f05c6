package bucket

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// routeLifetime is how long an anchor is used before it is read again. A stale route does no harm, since the scripts check it.
	routeLifetime = time.Second
	// lagPatience is how long a whole-key read waits for a migrator to catch up.
	lagPatience = 250 * time.Millisecond
)

// route is what a client believes about a split key. Each reading of the anchor makes a new one.
type route struct {
	anchor *Anchor
	readAt time.Time
	owners atomic.Uint64 // an Owners
	watch  anchorWatch
	same   sameReads

	// These pass from one route of the key to the next.
	*traffic
	slots *slots // only while the layouts stay the same
}

func (rt *route) Form() form.Marked { return inBuckets{} }

func (rt *route) Type() string { return rt.anchor.Type }

func (rt *route) Stale() bool { return time.Since(rt.readAt) > routeLifetime }

func (rt *route) believed() Owners { return Owners(rt.owners.Load()) }

func (rt *route) believe(owner Lane) {
	bit := uint64(1) << owner.Number
	if owner.Side == New {
		rt.owners.Or(bit)
	} else {
		rt.owners.And(^bit)
	}
}

// AnchorOf returns the anchor that a route was made from, or nil if it is not that of a split key.
func AnchorOf(known form.Route) *Anchor {
	if rt, split := known.(*route); split {
		return rt.anchor
	}
	return nil
}

// client is a form.Client at work on split keys.
type client struct {
	*form.Client
	store Store
}

func newClient(c *form.Client) client { return client{c, Store{Conn: c.Conn}} }

// upkeep is form.Client.Upkeep with a Store.
func (c client) upkeep(work func(Store) error) error {
	return c.Upkeep(func(conn upstream.Conn) error { return work(Store{Conn: conn}) })
}

// route returns the route of a key that is known to be split, or nil.
func (c client) route(key string) *route {
	rt, _ := c.Route(key).(*route)
	return rt
}

// remember records a key's anchor and returns its route, or records that it has none.
func (c client) remember(key string, a *Anchor) *route {
	if a == nil {
		c.Remember(key, nil)
		return nil
	}
	rt, old := &route{anchor: a, readAt: time.Now()}, c.route(key)
	rt.owners.Store(uint64(a.Planned()))
	rt.watch.trustedUntil = rt.readAt.Add(anchorTrust)
	if old == nil {
		rt.traffic = new(traffic)
	} else {
		rt.traffic = old.traffic
	}
	if old != nil && old.anchor.sameLayouts(a) {
		rt.slots = old.slots
	} else {
		rt.slots = newSlots(a)
	}
	if a.ExpireAt != 0 && (old == nil || old.anchor.ExpireAt == 0 || a.ExpireAt < old.anchor.ExpireAt) {
		c.Later(a.watchDeadline)
	}
	c.Remember(key, rt)
	return rt
}

// look reads what stands at a key. The route is nil unless it is split.
func (c client) look(key string) (rt *route, keyType string, err error) {
	var found Found
	err = c.upkeep(func(store Store) (err error) {
		found, err = store.Read(c.Ctx, strings.Clone(key)) // a door may reuse the memory of key
		return err
	})
	if err != nil {
		return nil, "", err
	}
	return c.remember(key, found.Anchor), found.Type, nil
}

// retries is the state of one command's attempts on a split key.
type retries struct {
	backoff upstream.Backoff
	count   int
	broken  int // how often a control key was missing under an unchanged anchor
}

// pause waits before another attempt. The first few follow at once.
func (c client) pause(rt *route, tries *retries) error {
	c.Retries.Add(1)
	tries.count++
	if tries.count <= 2 {
		return nil
	}
	if err := tries.backoff.Wait(c.Ctx); err != nil {
		return fmt.Errorf("keytamer: the split key %s keeps turning the command away: %w", keyname.Brief(rt.anchor.Key), err)
	}
	return nil
}

// reroute is for after a script has found a control key missing or out of date. It reads the anchor again. If that has not
// changed, it is the control keys that are behind, so it pushes the anchor to them. It returns nil if the key is no longer split.
func (c client) reroute(stale *route, tries *retries) (*route, error) {
	if err := c.pause(stale, tries); err != nil {
		return nil, err
	}
	rt, _, err := c.look(stale.anchor.Key)
	if rt == nil || !rt.anchor.SamePlan(stale.anchor) {
		tries.broken = 0
		return rt, err
	}
	a := rt.anchor
	if tries.broken > 1 {
		return nil, resp.ReplyError(fmt.Sprintf("%s a part of the split key %s is missing, as after a flush or the loss of a node; see keytamer split status",
			form.ErrBroken, keyname.Brief(a.Key)))
	}
	var controls Controls
	err = c.upkeep(func(store Store) (err error) {
		controls, err = store.Push(c.Ctx, a, 0)
		return err
	})
	switch {
	case errors.Is(err, form.ErrChanged) || err != nil && tries.count == 1:
		return rt, nil // the push may have reached the lanes that matter
	case err != nil:
		return nil, err
	}
	for number := range a.Lanes {
		if side, owned := controls.Owner(number); owned {
			rt.believe(Lane{Anchor: a, Side: side, Number: number})
		}
	}
	if controls.Missing(a) > 0 {
		tries.broken++
	}
	return rt, nil
}

// redirect does what a refused script asks of its caller, such as taking a lane that the other side has given up. It returns the route for the next attempt, as reroute does.
func (c client) redirect(rt *route, out Outcome, tries *retries) (*route, error) {
	switch {
	case out.Status == Lagging:
		return nil, errLagging
	case out.Status == Frozen:
		tries.count = max(tries.count, 2)
		return rt, c.pause(rt, tries)
	case out.Status == NotOwner && rt.anchor.Moving():
		rt.believe(out.Lane.Other())
	}
	err := c.upkeep(func(store Store) error { return store.mend(c.Ctx, out) })
	if errors.Is(err, form.ErrChanged) {
		return c.reroute(rt, tries)
	} else if err != nil {
		return nil, err
	}
	return rt, c.pause(rt, tries)
}

// sendAlone sends a script that is all that its caller has to do. Ran says whether it did. If it has not, and there is no
// error, next is the route for another attempt, or nil if the key is no longer split with the same type.
func (c client) sendAlone(rt *route, op Op, side Side, tries *retries) (out Outcome, ran bool, next *route, err error) {
	began := time.Now()
	upstream.Run(c.Ctx, c.Conn, op.Call)
	if out, err = op.Outcome(); err == nil && out.Status == OK {
		c.served(rt, side, time.Since(began), out.Replies)
		return out, true, rt, nil
	}
	if err == nil {
		next, err = c.redirect(rt, out, tries)
	}
	if err != nil {
		c.failed(rt, side, err)
	}
	if err != nil || next != nil && next.anchor.Type != rt.anchor.Type {
		next = nil
	}
	return out, false, next, err
}

// withView calls read with a view that has every write acknowledged so far, and may call it twice. While a key moves, the side that serves
// whole-key reads mostly owns every lane. No journal has to be copied then, so the first attempt counts on that, and its scripts check it.
func (c client) withView(rt *route, read func(View) error) error {
	a, side := rt.anchor, rt.anchor.ReadSide()
	if a.Moving() && rt.believed() == a.allOn(side) {
		if err := read(View{c.store, a, side, "eo"}); !errors.Is(err, form.ErrChanged) {
			return err
		}
	}
	v, err := c.view(rt)
	if err != nil {
		return err
	}
	return read(v)
}

// withRoute calls f until it does not fail with ErrChanged. It returns false if the key is no longer split.
func (c client) withRoute(rt *route, f func(*route) error) (split bool, err error) {
	var tries retries
	c.Served.Add(1)
	if !c.lookAtAnchors(rt)(c.Ctx) {
		return false, nil
	}
	for began, last := time.Now(), rt; ; last = rt {
		switch err = f(rt); {
		case errors.Is(err, form.ErrChanged):
			rt, err = c.reroute(rt, &tries)
		case errors.Is(err, errLagging) && time.Since(began) < lagPatience:
			if err = upstream.Sleep(c.Ctx, lagPatience/10); err == nil {
				rt, _, err = c.look(rt.anchor.Key)
			}
		case err == nil:
			return true, nil
		}
		if err != nil {
			c.failed(last, last.anchor.Target(0), err)
			return true, err
		}
		if rt == nil || rt.anchor.Type != last.anchor.Type {
			return false, nil
		}
	}
}
