package bucket

import (
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// exists serves EXISTS and TOUCH.
func (c client) exists(_ *form.Request, rt *route) (resp.Value, error) {
	found, err := c.store.Exists(c.Ctx, rt.anchor)
	return form.Truth(found), err
}

// length serves HLEN, SCARD and ZCARD.
func (c client) length(_ *form.Request, rt *route) (resp.Value, error) {
	var n int64
	err := c.withView(rt, func(v View) (err error) {
		n, err = v.Len(c.Ctx)
		return err
	})
	return resp.NewInt(n), err
}

// delete serves DEL and UNLINK.
func (c client) delete(_ *form.Request, rt *route) (resp.Value, error) {
	// DEL is also the way out for a key that is broken or far behind, so it goes ahead if the key cannot be counted.
	found, countErr := c.store.Exists(c.Ctx, rt.anchor)
	ours, err := c.store.Delete(c.Ctx, rt.anchor)
	c.Remember(rt.anchor.Key, nil)
	if err == nil && !ours {
		err = form.ErrChanged
	}
	return form.Truth(found || countErr != nil), err
}

// current returns the anchor as it is now, if it is still the same split.
func (c client) current(rt *route) (*Anchor, error) {
	now, _, err := c.look(rt.anchor.Key)
	if err != nil {
		return nil, err
	}
	if now == nil || now.anchor.ID != rt.anchor.ID {
		return nil, form.ErrChanged
	}
	return now.anchor, nil
}

// describe serves TYPE, TTL, PTTL, EXPIRETIME and PEXPIRETIME.
func (c client) describe(r *form.Request, rt *route) (resp.Value, error) {
	a, err := c.current(rt)
	if err != nil {
		return resp.Value{}, err
	}
	found, err := c.store.Exists(c.Ctx, a)
	if !found {
		return form.Describe(r, "none", 0, 0), err
	}
	return form.Describe(r, a.Type, a.ExpireAt, a.Now), err
}

// expire serves the EXPIRE family and PERSIST.
func (c client) expire(r *form.Request, rt *route) (resp.Value, error) {
	e, err := form.ParseExpiry(r)
	if err != nil {
		return resp.Value{}, err
	}
	if found, err := c.store.Exists(c.Ctx, rt.anchor); !found {
		return resp.NewInt(0), err
	}
	done, now, err := c.store.Expire(c.Ctx, rt.anchor, e)
	if err != nil || !done {
		return resp.NewInt(0), err
	}
	rt = c.remember(rt.anchor.Key, now)
	if now != nil && now.ExpireAt != 0 {
		// Another client may have removed the last element since we counted, and have seen no deadline to forget.
		if found, err := c.store.Exists(c.Ctx, now); err == nil && !found {
			c.forgetDeadlineIfEmpty(rt, false)
		}
	}
	return resp.NewInt(1), nil
}
