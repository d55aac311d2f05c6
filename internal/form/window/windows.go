package window

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var (
	//go:embed windows.lua
	source string
	script = upstream.NewScript(upstream.Clock + source)
)

const (
	// MaxLatest is the most elements of one Latest.
	MaxLatest = 1000
	// maxWindows is the most windows that Latest reads in one call.
	maxWindows = 4096
)

// ErrExpired is for a write to a window that is no longer kept.
var ErrExpired = errors.New("the window has expired")

// Windows runs the scripts on one key's windows. It is safe for concurrent use.
type Windows struct {
	Layout
	Conn upstream.Conn
}

func (w Windows) run(ctx context.Context, verb string, keys []string, args ...any) (resp.Value, error) {
	newest := "head"
	if w.Appended {
		newest = "tail"
	}
	call := script.Call(append([]string{w.Index(), w.Name}, keys...), verb, w.Signature(), newest, args)
	call.Write = verb != "latest"
	return upstream.Ask(ctx, w.Conn, call)
}

func (w Windows) write(ctx context.Context, verb string, number int64, moreKeys []string, args ...any) (resp.Value, error) {
	label, oldest := w.Label(number), w.Oldest(time.Now())
	reply, err := resp.NewInt(-1), error(nil)
	if number >= oldest {
		reply, err = w.run(ctx, verb, append([]string{w.Key(label)}, moreKeys...), label, number, w.expireAt(number), oldest, args)
	}
	if err == nil && reply.Int == -1 {
		err = fmt.Errorf("%w: %s", ErrExpired, label)
	}
	return reply, err
}

// Add puts an item into a feed's window, or a score and a member into a timeline's.
func (w Windows) Add(ctx context.Context, number int64, args ...string) error {
	_, err := w.write(ctx, "add", number, nil, args)
	return err
}

// Score adds points in a board's window and returns the member's score there. With overall they are also kept for RollUp.
func (w Windows) Score(ctx context.Context, number int64, member, points string, overall bool) (string, error) {
	var keys []string
	if overall {
		keys = []string{w.pending()}
	}
	reply, err := w.write(ctx, "score", number, keys, points, member)
	return reply.Str, err
}

// RollUp moves the points of some members into the overall board. It returns how many, and how many are left.
func (w Windows) RollUp(ctx context.Context) (moved, left int64, err error) {
	reply, err := w.run(ctx, "rollup", []string{w.pending()})
	if err != nil {
		return 0, 0, err
	}
	return reply.Elems[0].Int, reply.Elems[1].Int, nil
}

// Latest returns a feed's newest n items, or a timeline's members each with its score. They are
// one snapshot of the windows and, after them, the original key.
func (w Windows) Latest(ctx context.Context, n int) ([]string, error) {
	if n < 1 || n > MaxLatest {
		return nil, fmt.Errorf("cannot read the latest %d; ask for 1 to %d", n, MaxLatest)
	}
	var labels []string
	for asked := 4; asked <= maxWindows; {
		keys := make([]string, len(labels))
		for i, label := range labels {
			keys[i] = w.Key(label)
		}
		reply, err := w.run(ctx, "latest", keys, n, w.Oldest(time.Now()), asked, labels)
		if err != nil {
			return nil, err
		}
		labels = reply.Elems[1].Strings()
		switch reply.Elems[0].Int { // unless it is done, the script names the windows that the next call must declare
		case 0: // these are the elements
			return labels, nil
		case 2: // the windows so far have too few
			asked *= 4
		}
	}
	return nil, fmt.Errorf("the newest %d windows have fewer than %d distinct elements; ask for fewer", maxWindows, n)
}
