package window

import (
	"context"
	"errors"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

// Adopt takes the layout from the stored signature.
func (d *Dealer) Adopt(ctx context.Context) error {
	found, err := Find(ctx, d.Conn, d.Name)
	if err != nil {
		return err
	}
	if found.Kind == Board {
		return errors.New("it is a leaderboard; RollUp of the window package adds its points to the key")
	}
	found.Appended = d.Appended
	d.Windows = found
	return nil
}

// Gather moves the windows' elements back to the original key, oldest first, and drops the windows.
func (d *Dealer) Gather(ctx context.Context) (Tally, error) {
	tally := Tally{Key: keyname.Escape(d.Name), Windows: []Window{}}
	labels, err := d.labels(ctx)
	for i := 0; i < len(labels) && err == nil; i++ {
		var moved int64
		if moved, err = d.gather(ctx, labels[i]); moved > 0 {
			tally.Elements, tally.Windows = tally.Elements+moved, append(tally.Windows, Window{keyname.Escape(d.Key(labels[i])), moved})
		}
	}
	return tally, err
}

func (d *Dealer) gather(ctx context.Context, label string) (moved int64, err error) {
	total, err := d.size(ctx, d.Key(label))
	if err != nil || !d.Execute {
		return total, err
	}
	var size upstream.Page
	var bytes int64
	for more := true; more && err == nil; {
		n := size.After(bytes)
		err = d.Throttle.Do(ctx, n, func() error {
			reply, err := d.run(ctx, "gather", []string{d.Key(label)}, label, n)
			if err == nil {
				moved, bytes = moved+reply.Elems[0].Int, reply.Elems[1].Int
				more = reply.Elems[0].Int == int64(n) && moved < total
			}
			return err
		})
		d.Throttle.Show(progress.State{Label: "gathering " + keyname.Escape(d.Key(label)), Done: moved, Total: total})
	}
	return moved, err
}
