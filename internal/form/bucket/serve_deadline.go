package bucket

import (
	"context"
	"errors"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// The TTL that a rule's guard imposes cannot be set in the write's own script, since the anchor may be on another
// node. So the key gets its deadline first, and the script refuses the write in a lane that does not know of one.

func unlessItHasOne(ttl time.Duration) form.Expiry {
	return form.Expiry{Kind: form.ExpireIn, Ms: ttl.Milliseconds(), Conditions: "NX"}
}

// giveDeadline gives a key a deadline unless it has one, even if it is empty, and returns its route.
// If that is not the same split any more, the next script finds out.
func (c client) giveDeadline(rt *route, e form.Expiry) (*route, error) {
	var now *Anchor
	err := c.upkeep(func(store Store) (err error) {
		_, now, err = store.Expire(c.Ctx, rt.anchor, e)
		return err
	})
	switch {
	case errors.Is(err, form.ErrChanged) || err == nil && now == nil:
		return rt, nil
	case err != nil:
		return rt, err
	}
	return c.remember(now.Key, now), nil
}

// forgetDeadlineIfEmpty does what Redis does to a key that loses its last element. The command that
// led here has run, so a failure is only counted, and left to the next audit. ByTool is as for dropDeadline.
func (c client) forgetDeadlineIfEmpty(rt *route, byTool bool) {
	_, _ = c.withRoute(rt, func(rt *route) error {
		if found, err := c.store.Exists(c.Ctx, rt.anchor); found || err != nil {
			return err
		}
		// The key must be seen empty after its deadline was read, or a deadline that is set meanwhile could be lost.
		a, err := c.current(rt)
		if err != nil {
			return err
		}
		if found, err := c.store.Exists(c.Ctx, a); found || err != nil || a.ExpireAt == 0 {
			return err
		}
		return c.dropDeadline(rt, a, byTool)
	})
}

// dropDeadline clears the deadline of a key that was seen to be empty. A guarded write may have got in meanwhile, and
// counted on that deadline. The key then gets the guard's TTL again, also after the caller has given up.
// A tool does not know the clients' guards, so it puts the old deadline back, as if the write had come before its removal.
func (c client) dropDeadline(rt *route, a *Anchor, byTool bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Ctx), upstream.Patience)
	defer cancel()
	c = newClient(c.NewClient(ctx, c.Conn))
	if err := c.upkeep(func(store Store) error { return store.forgetDeadline(ctx, a) }); err != nil {
		return err
	}
	again := form.Expiry{Kind: form.ExpireAt, Ms: a.ExpireAt, Conditions: "NX"}
	if !byTool {
		rule := c.Rule(a.Key)
		if rule == nil || rule.Guard.ImposedTTL() == 0 {
			return nil
		}
		again = unlessItHasOne(rule.Guard.ImposedTTL())
	}
	found, err := c.store.Exists(ctx, a)
	if found {
		_, err = c.giveDeadline(rt, again)
	}
	return err
}
