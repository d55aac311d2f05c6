package window

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/monitor"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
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

// CheckClients watches the key's nodes for so long, and refuses if a client uses the key other than through the
// window package. Going through a hook or a proxy does not help such a client, since those know nothing of windows.
func (d *Dealer) CheckClients(ctx context.Context, servers *topology.Deployment, length time.Duration, warn func(string, ...any)) error {
	if length <= 0 {
		return nil
	}
	search := monitor.Search{Name: d.Name, Warn: warn, Excused: func(args []string) bool {
		return command.Lookup(args[0]).Has(command.Script) && len(args) > 3 && args[3] == d.Index()
	}}
	seen, err := search.Users(ctx, servers, length)
	if topology.Refused(err) {
		return fmt.Errorf("cannot look for clients that still use the old key (%w); if you know that there are none, add --sample 0", err)
	} else if err != nil || len(seen) == 0 {
		return err
	}
	return fmt.Errorf("clients still use the old key, and would no longer find the elements that move: %s; "+
		"move them to the window package first, or if they may miss those, add --sample 0", strings.Join(seen, ", "))
}
