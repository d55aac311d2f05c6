package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// A guard's TTL on a split key cannot be set in the write's own script, since the anchor may be on
// another node. So the deadline comes first, and the script refuses the write in a lane that has none.

// ttlOf returns the TTL that the key must have before these requests run, or zero.
func ttlOf[R interface{ neededTTL() time.Duration }](requests []R) time.Duration {
	if i := slices.IndexFunc(requests, func(r R) bool { return r.neededTTL() > 0 }); i >= 0 {
		return requests[i].neededTTL()
	}
	return 0
}

func (c *Command) neededTTL() time.Duration { return c.ttl }

func unlessItHasOne(ttl time.Duration) bucket.Expiry {
	return bucket.Expiry{Kind: bucket.ExpireIn, Ms: ttl.Milliseconds(), Conditions: "NX"}
}

// giveDeadline gives a key a deadline unless it has one, even if it is empty, and returns its route.
// If that is not the same split any more, the next script finds out.
func (s *session) giveDeadline(rt *route, ttl time.Duration) (*route, error) {
	var now *bucket.Anchor
	err := s.upkeep(func(store bucket.Store) (err error) {
		_, now, err = store.Expire(s.ctx, rt.anchor, unlessItHasOne(ttl))
		return err
	})
	switch {
	case errors.Is(err, bucket.ErrChanged) || err == nil && now == nil:
		return rt, nil
	case err != nil:
		return rt, err
	}
	return s.routes.set(now.Key, now), nil
}

// forgetDeadlineIfEmpty does what Redis does to a key that loses its last element. The command that
// led here has run, so a failure is only counted, and left to the next audit.
func (s *session) forgetDeadlineIfEmpty(rt *route) {
	_, _ = s.withRoute(rt, func(rt *route) error {
		if found, err := s.store.Exists(s.ctx, rt.anchor); found || err != nil {
			return err
		}
		a, err := s.current(rt)
		if err != nil {
			return err
		}
		if found, err := s.store.Exists(s.ctx, a); found || err != nil {
			return err
		}
		if a.ExpireAt == 0 {
			return nil
		}
		return s.dropDeadline(rt, a)
	})
}

// dropDeadline clears the deadline of a key that was seen to be empty. It goes on after its caller has
// given up, because a guarded write may have got in meanwhile, and then needs the guard's TTL again.
func (s *session) dropDeadline(rt *route, a *bucket.Anchor) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), upstream.Patience)
	defer cancel()
	s = &session{s.Engine, ctx, s.store}
	rule := s.ruleFor(a.Key)
	err := s.upkeep(func(store bucket.Store) error { return store.Emptied(s.ctx, a) })
	if err != nil || rule == nil || rule.Guard.ImposedTTL() == 0 {
		return err
	}
	if found, err := s.store.Exists(s.ctx, a); !found {
		return err
	}
	_, err = s.giveDeadline(rt, rule.Guard.ImposedTTL())
	return err
}
