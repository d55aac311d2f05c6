package remove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

const (
	// step is how many elements one call removes, and the most that DEL is left with.
	step = 128
	// maxGrowth is how many times its first size may be removed from a key before its writers have won.
	maxGrowth = 4
)

// unlinker is a connection that empties keys in batches where UNLINK is missing or forbidden.
type unlinker struct {
	upstream.Conn
	r *Remover
}

func (u unlinker) Do(ctx context.Context, calls ...*upstream.Call) {
	unlinks := func(call *upstream.Call) bool { return call.Args[0] == upstream.Spell("unlink") }
	if !u.r.InBatches || slices.ContainsFunc(calls, func(call *upstream.Call) bool { return !unlinks(call) }) {
		u.Conn.Do(ctx, calls...)
	} else {
		for _, call := range calls {
			call.Reply, call.Err = resp.NewError("NOPERM"), nil
		}
	}
	for _, call := range calls {
		if !unlinks(call) || !topology.Refused(call.Failure()) {
			continue
		}
		u.r.InBatches, call.Reply = true, resp.NewInt(int64(len(call.Args)-1))
		for i := 1; i < len(call.Args) && call.Err == nil; i++ {
			call.Err = u.r.inBatches(ctx, call.Args[i])
		}
	}
}

func (r *Remover) do(ctx context.Context, elements int, name string, args ...any) (resp.Value, error) {
	call := upstream.Keyed(name, args)
	err := r.Throttle.Do(ctx, elements, func() error { return upstream.RunAll(ctx, r.conn, call) })
	return call.Reply, err
}

// inBatches shrinks a key until DEL is quick.
func (r *Remover) inBatches(ctx context.Context, key string) error {
	keyType, err := r.do(ctx, 0, "type", key)
	if err != nil || keyType.Str == "none" {
		return err
	}
	v := command.VerbsByType[keyType.Str]
	known := v.Remove != "" || slices.Contains([]string{"list", "stream", "string"}, keyType.Str)
	if !known {
		size := aboutKey("memory", "usage", key)
		if err := r.ask(ctx, size); err != nil || figure(size) == nil || config.Size(size.Reply.Int) > config.MB {
			return errors.Join(err, fmt.Errorf("a large %s cannot be emptied in batches, and DEL would stall the server; allow UNLINK", keyname.Escape(keyType.Str)))
		}
	}
	var page upstream.Page
	var items []string
	var first, removed int64
	for cursor := "0"; known && keyType.Str != "string"; {
		size, err := r.do(ctx, 0, v.Length, key)
		if err != nil {
			return err
		}
		first = cmp.Or(first, size.Int)
		if size.Int <= step {
			break
		}
		if removed > maxGrowth*first {
			return errors.New("clients fill it as fast as it is emptied; stop them, or allow UNLINK")
		}
		r.Throttle.Show(progress.State{Label: "emptying " + keyname.Escape(key), Done: removed, Total: first})
		n := step
		switch keyType.Str {
		case "list":
			_, err = r.do(ctx, n, "ltrim", key, step, "-1")
		case "stream":
			_, err = r.do(ctx, n, "xtrim", key, "maxlen", size.Int-step)
		default:
			var reply resp.Value
			if reply, err = r.do(ctx, 0, v.Scan, key, cursor, "count", min(page.Next(items), step)); err != nil {
				return err
			}
			cursor, items = reply.Elems[0].Str, reply.Elems[1].Strings()
			args := []string{key}
			for i, item := range items {
				if i%2 == 0 || keyType.Str == "set" {
					args = append(args, item)
				}
			}
			if n = len(args) - 1; n > 0 {
				_, err = r.do(ctx, n, v.Remove, args)
			}
		}
		if err != nil {
			return err
		}
		removed += int64(n)
	}
	_, err = r.do(ctx, 1, "del", key)
	return err
}
