package bucket

import (
	"context"
	"errors"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// forgetDeadline clears the deadline of a key that a Cursor has emptied. A guarded write that got in meanwhile has counted
// on that deadline, so then it is put back, as if the write had come before the removal. That goes on after the caller has given up.
func (c *Cursor) forgetDeadline(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), upstream.Patience)
	defer cancel()
	a := c.Anchor
	if err := c.Emptied(ctx, a); err != nil || a.ExpireAt == 0 {
		return err
	}
	exists, err := c.Exists(ctx, a)
	if exists {
		_, _, err = c.Expire(ctx, a, Expiry{Kind: ExpireAt, Ms: a.ExpireAt, Conditions: "NX"})
	}
	if errors.Is(err, ErrChanged) { // the removal has run all the same
		return nil
	}
	return err
}
