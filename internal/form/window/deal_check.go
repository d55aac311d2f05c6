package window

import (
	"context"
	"errors"
	"fmt"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Prepare sets the kind by the key's type, and refuses a key that the layout does not fit.
func (d *Dealer) Prepare(ctx context.Context) error {
	call := upstream.Keyed("type", d.Name)
	if err := upstream.RunAll(ctx, d.Conn, call); err != nil {
		return err
	}
	switch keyType := call.Reply.Str; keyType {
	case "none":
		return errors.New("there is no such key, or all of it has been dealt")
	case "zset":
		d.Kind = Timeline
		return nil
	case "list":
		d.Kind = Feed
	default:
		return fmt.Errorf("it is a %s, and only an ordinary list or sorted set can be dealt; if it is split, run keytamer split merge first", keyType)
	}
	if err := d.By.Check("list"); err != nil {
		return err
	}
	reversed, err := d.looksReversed(ctx)
	if reversed {
		end := "tail"
		if d.Appended {
			end = "head"
		}
		return fmt.Errorf("its %s is the newer end; give the other with --oldest, and set the window package's Appended to match", end)
	}
	return err
}

// looksReversed reports whether the times or ids at the ends of a list contradict Appended.
func (d *Dealer) looksReversed(ctx context.Context) (bool, error) {
	newest, oldest := upstream.FromEnd(d.Name, d.Appended, 0, 1), upstream.FromEnd(d.Name, !d.Appended, 0, 1)
	if err := upstream.RunAll(ctx, d.Conn, newest, oldest); err != nil || len(newest.Reply.Elems) == 0 || len(oldest.Reply.Elems) == 0 {
		return false, err
	}
	a, aPlaced := d.position("", newest.Reply.Elems[0].Str)
	b, bPlaced := d.position("", oldest.Reply.Elems[0].Str)
	return aPlaced && bPlaced && a < b, nil
}
