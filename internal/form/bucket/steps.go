package bucket

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var unchangedScript = upstream.NewScript(source("prelude", "unchanged", "op"))

// Cursor lets a command-line tool act on the elements of a split key as a client does, in
// any phase. It is not safe for concurrent use.
type Cursor struct {
	Store
	Anchor *Anchor
	owners Owners
}

// Follow returns a Cursor for a split key.
func (s Store) Follow(a *Anchor) *Cursor { return &Cursor{s, a, a.Planned()} }

// Do runs up to Batch steps on distinct elements, and returns their replies. If the key stops
// being this split meanwhile, the error is ErrChanged, and the steps that have not run have Null.
func (c *Cursor) Do(ctx context.Context, steps []Step) ([]resp.Value, error) {
	return c.do(ctx, opScript, steps)
}

// RemoveUnchanged is Do for steps of HDEL, SREM or ZREM whose arguments are an element, its
// value or score, and a permit. An element is removed only if it still has that value, and its guard that permit.
func (c *Cursor) RemoveUnchanged(ctx context.Context, steps []Step) ([]resp.Value, error) {
	return c.do(ctx, unchangedScript, steps)
}

func (c *Cursor) do(ctx context.Context, script upstream.Script, steps []Step) ([]resp.Value, error) {
	replies, open := make([]resp.Value, len(steps)), map[int][]int{} // indexes in steps, by lane
	for i := range steps {
		lane := c.Anchor.LaneOf(c.Anchor.PlaceStep(&steps[i]))
		open[lane] = append(open[lane], i)
	}
	var backoff upstream.Backoff
	for {
		lanes := slices.Sorted(maps.Keys(open))
		ops, calls := make([]Op, len(lanes)), make([]*upstream.Call, len(lanes))
		for i, lane := range lanes {
			var own []Step
			for _, index := range open[lane] {
				own = append(own, steps[index])
			}
			ops[i].lanes = []Lane{c.owners.Lane(c.Anchor, lane)}
			ops[i].build(script, own, AnyDeadline, nil, nil)
			calls[i] = ops[i].Call
		}
		upstream.Run(ctx, c.Conn, calls...)
		var refusals []Outcome
		emptied := false
		for i, op := range ops {
			out, err := op.Outcome()
			if err != nil {
				return nil, err
			}
			if out.Status != OK {
				refusals = append(refusals, out)
				continue
			}
			for j, index := range open[lanes[i]] {
				if replies[index] = out.Replies[j]; replies[index].Err() != nil {
					return nil, replies[index].Err()
				}
			}
			delete(open, lanes[i])
			emptied = emptied || out.Emptied
		}
		if err := c.afterWave(ctx, refusals, emptied); err != nil || len(open) == 0 {
			return replies, err
		}
		if err := backoff.Wait(ctx); err != nil {
			return nil, fmt.Errorf("the split key %s keeps turning the command away; see keytamer split status: %w", keyname.Escape(c.Anchor.Key), err)
		}
	}
}

// afterWave does what a client does after refusals, or after it may have removed the last element.
func (c *Cursor) afterWave(ctx context.Context, refusals []Outcome, emptied bool) error {
	stale := emptied
	for _, out := range refusals {
		if out.Status == Frozen {
			continue
		}
		if out.Status == NotOwner && c.Anchor.Moving() {
			c.owners ^= 1 << out.Lane.Number
		}
		if err := c.Mend(ctx, out); errors.Is(err, ErrChanged) {
			stale = true
		} else if err != nil {
			return err
		}
	}
	if !stale {
		return nil
	}
	found, err := c.Read(ctx, c.Anchor.Key)
	if err != nil {
		return err
	}
	if found.Anchor == nil || found.Anchor.ID != c.Anchor.ID {
		return ErrChanged
	}
	c.Anchor, c.owners = found.Anchor, found.Anchor.Planned()
	if emptied {
		if exists, err := c.Exists(ctx, c.Anchor); err == nil && !exists {
			return c.forgetDeadline(ctx)
		}
	}
	if _, err = c.Push(ctx, c.Anchor, 0); errors.Is(err, ErrChanged) {
		return nil
	}
	return err
}
