package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// routeLifetime is how long an anchor is used before it is read again. The guards keep a stale route from doing harm.
	routeLifetime = time.Second
	// maxRoutes bounds the anchors that are remembered.
	maxRoutes = 1 << 16
	// lagPatience is how long a whole-key read waits for a migrator to catch up.
	lagPatience = 250 * time.Millisecond
)

// route is what the engine believes about a split key.
type route struct {
	anchor *bucket.Anchor
	readAt time.Time
	owners atomic.Uint64 // a bucket.Owners
	*traffic
	sharing []sharing // one for each lane, or one in all if the key is together
	watch   anchorWatch
}

func (rt *route) believed() bucket.Owners { return bucket.Owners(rt.owners.Load()) }

func (rt *route) believe(owner bucket.Lane) {
	if bit := uint64(1) << owner.Number; owner.Side == bucket.New {
		rt.owners.Or(bit)
	} else {
		rt.owners.And(^bit)
	}
}

type routes struct {
	sync.RWMutex
	byKey map[string]*route
	// mortal gets the anchors whose deadline has come nearer. If it is full, their keys wait for their turn to be looked at.
	mortal chan *bucket.Anchor
}

func (rs *routes) get(key string) *route {
	rs.RLock()
	defer rs.RUnlock()
	return rs.byKey[key]
}

func (rs *routes) keys() []string {
	rs.RLock()
	defer rs.RUnlock()
	return slices.Collect(maps.Keys(rs.byKey))
}

// set records a key's anchor, or that it has none.
func (rs *routes) set(key string, a *bucket.Anchor) *route {
	rs.Lock()
	defer rs.Unlock()
	if a == nil {
		delete(rs.byKey, key)
		return nil
	}
	rt := &route{anchor: a, readAt: time.Now()}
	rt.owners.Store(uint64(a.Planned()))
	rt.watch.trustedUntil = rt.readAt.Add(anchorTrust)
	old := rs.byKey[key]
	if a.ExpireAt != 0 && (old == nil || old.anchor.ExpireAt == 0 || a.ExpireAt < old.anchor.ExpireAt) {
		select {
		case rs.mortal <- a:
		default:
		}
	}
	if old != nil {
		rt.traffic = old.traffic
		if old.anchor.ID == a.ID && old.anchor.Together() == a.Together() {
			rt.sharing = old.sharing
		}
	} else {
		rt.traffic = new(traffic)
		if rs.byKey == nil {
			rs.byKey = map[string]*route{}
		}
		for victim := range rs.byKey {
			if len(rs.byKey) < maxRoutes {
				break
			}
			delete(rs.byKey, victim)
		}
	}
	if rt.sharing == nil && a.Together() {
		rt.sharing = make([]sharing, 1)
	} else if rt.sharing == nil {
		rt.sharing = make([]sharing, a.Lanes)
	}
	rs.byKey[a.Key] = rt
	return rt
}

// forget drops a route, unless a newer one has replaced it.
func (rs *routes) forget(rt *route) {
	rs.Lock()
	defer rs.Unlock()
	if rs.byKey[rt.anchor.Key] == rt {
		delete(rs.byKey, rt.anchor.Key)
	}
}

// route returns the route of a key that is known to be split, or nil.
func (s *session) route(key string) *route {
	rt := s.routes.get(key)
	if rt == nil || time.Since(rt.readAt) < routeLifetime {
		return rt
	}
	// The lanes may well be up while the anchor's node is not.
	ctx, cancel := context.WithTimeout(s.ctx, routeLifetime/4)
	defer cancel()
	found, err := s.store.Read(ctx, rt.anchor.Key)
	if err != nil {
		found.Anchor = rt.anchor
	}
	return s.routes.set(key, found.Anchor)
}

// upkeep does work that the protocol asks of every client, such as burying an expired key. A
// proxy's client may lack the rights for it, and then the proxy does it under its own name.
func (s *session) upkeep(work func(bucket.Store) error) error {
	err := work(s.store)
	if _, refused := errors.AsType[resp.ReplyError](err); refused && s.opts.Door == "proxy" {
		return work(bucket.Store{Conn: s.opts.Conn})
	}
	return err
}

// look reads what stands at a key. The route is nil unless it is split.
func (s *session) look(key string) (rt *route, keyType string, err error) {
	var found bucket.Found
	err = s.upkeep(func(store bucket.Store) (err error) {
		found, err = store.Read(s.ctx, strings.Clone(key)) // a door may reuse the memory of key
		return err
	})
	if err != nil {
		return nil, "", err
	}
	return s.routes.set(key, found.Anchor), found.Type, nil
}

// retries is the state of one command's attempts on a split key.
type retries struct {
	backoff upstream.Backoff
	count   int
	broken  int // how often a guard was missing under an unchanged anchor
}

// pause waits before another attempt. The first few follow at once.
func (s *session) pause(rt *route, tries *retries) error {
	s.counters.retries.Add(1)
	if tries.count++; tries.count <= 2 {
		return nil
	}
	if err := tries.backoff.Wait(s.ctx); err != nil {
		return fmt.Errorf("keytamer: the split key %s keeps turning the command away: %w", shown(rt.anchor.Key), err)
	}
	return nil
}

// reroute is for after a guard was missing or out of date. It returns nil if the key is no longer split.
func (s *session) reroute(stale *route, tries *retries) (*route, error) {
	if err := s.pause(stale, tries); err != nil {
		return nil, err
	}
	rt, _, err := s.look(stale.anchor.Key)
	if rt == nil || !rt.anchor.SamePlan(stale.anchor) {
		tries.broken = 0
		return rt, err
	}
	a := rt.anchor
	if tries.broken > 1 {
		return nil, resp.ReplyError(fmt.Sprintf("%s a part of the split key %s is missing, as after a flush or the loss of a node; see keytamer split status",
			ErrBroken, shown(a.Key)))
	}
	var guards bucket.Guards
	err = s.upkeep(func(store bucket.Store) (err error) {
		guards, err = store.Push(s.ctx, a, 0)
		return err
	})
	switch {
	case errors.Is(err, bucket.ErrChanged) || err != nil && tries.count == 1:
		return rt, nil // the push may have reached the lanes that matter
	case err != nil:
		return nil, err
	}
	for number := range a.Lanes {
		if side, owned := guards.Owner(number); owned {
			rt.believe(bucket.Lane{Anchor: a, Side: side, Number: number})
		}
	}
	if guards.Missing(a) > 0 {
		tries.broken++
	}
	return rt, nil
}

// redirect is for after a script was refused. It returns the route for the next attempt, as reroute does.
func (s *session) redirect(rt *route, out bucket.Outcome, tries *retries) (*route, error) {
	switch {
	case out.Status == bucket.Lagging:
		return nil, bucket.ErrLagging
	case out.Status == bucket.Frozen:
		tries.count = max(tries.count, 2)
		return rt, s.pause(rt, tries)
	case out.Status == bucket.NotOwner && rt.anchor.Moving():
		rt.believe(out.Lane.Other())
	}
	err := s.upkeep(func(store bucket.Store) error { return store.Mend(s.ctx, out) })
	if errors.Is(err, bucket.ErrChanged) {
		return s.reroute(rt, tries)
	} else if err != nil {
		return nil, err
	}
	return rt, s.pause(rt, tries)
}

// withRoute calls f until it does not fail with bucket.ErrChanged. It returns false if the key is no longer split.
func (s *session) withRoute(rt *route, f func(*route) error) (split bool, err error) {
	var tries retries
	s.counters.served.Add(1)
	if !s.lookAtAnchors(rt)(s.ctx) {
		return false, nil
	}
	for began, last := time.Now(), rt; ; last = rt {
		switch err = f(rt); {
		case errors.Is(err, bucket.ErrChanged):
			rt, err = s.reroute(rt, &tries)
		case errors.Is(err, bucket.ErrLagging) && time.Since(began) < lagPatience:
			if err = upstream.Sleep(s.ctx, lagPatience/10); err == nil {
				rt, _, err = s.look(rt.anchor.Key)
			}
		case err == nil:
			return true, nil
		}
		if err != nil {
			s.failed(last, last.anchor.Target(0), err)
			return true, err
		}
		if rt == nil || rt.anchor.Type != last.anchor.Type {
			return false, nil
		}
	}
}
