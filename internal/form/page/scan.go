package page

import (
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	errOtherProcess = lostPlace("the key keeps moving to another server while it is read")
	// keysAtOnce is the most keys that one round trip of a scan reads.
	keysAtOnce = 64
)

// Visit takes a page of a scan. Unless mayRepeat is set, no other page has any of its elements.
type Visit func(items []string, mayRepeat bool) error

// Scanner reads hashes, sets or sorted sets in pages, and learns how large those may be.
//
// A cursor means nothing to another server process, so a script after each round trip's pages says which one has answered. That script
// also keeps a client that reads from replicas on the primary. The pages themselves do not pass through Lua, which would double their cost.
type Scanner struct {
	ctx     context.Context
	conn    upstream.Conn
	keyType string
	values  bool
	options []string
	// size and width are the elements and the keys of the next round trip. They start low, in case elements are huge.
	size, width int
}

// position is how far the scan of one key has come.
type position struct {
	key, cursor string
	process     string // that has given the cursor; empty before the first page
}

// voidIn reports whether the cursor means nothing to a process.
func (p position) voidIn(process string) bool { return p.cursor != "0" && p.process != process }

// NewScanner returns a scanner of the elements' names, each followed by its value or score if values is set.
func NewScanner(ctx context.Context, conn upstream.Conn, keyType string, values bool) *Scanner {
	s := &Scanner{ctx: ctx, conn: conn, keyType: keyType, values: values && keyType != "set", size: 4, width: 1}
	if keyType == "hash" && !values {
		s.options = []string{"novalues"}
	}
	return s
}

// ScanKey gives visit every element that is in a key from start to end. The error is ErrGone if the key is found missing.
func (s *Scanner) ScanKey(key string, visit Visit) error { return s.scan([]string{key}, true, visit) }

// ScanParts is ScanKey for keys in one slot, which have no element in common. A missing one counts as empty.
func (s *Scanner) ScanParts(keys []string, visit Visit) error { return s.scan(keys, false, visit) }

func (s *Scanner) scan(keys []string, mustExist bool, visit Visit) error {
	open := make([]position, len(keys))
	for i, key := range keys {
		open[i] = position{key: key, cursor: "0"}
	}
	for restarts := 0; len(open) > 0; {
		asked := open[:min(s.width, len(open))]
		pages, process, exists, err := s.roundTrip(asked)
		switch {
		case err != nil:
			return err
		case mustExist && !exists:
			return ErrGone
		case slices.ContainsFunc(asked, func(p position) bool { return p.voidIn(process) }):
			restarts++
		}
		if restarts == attempts {
			return errOtherProcess
		}
		var unfinished []position
		var bytes, elements int
		for i, p := range asked {
			if p.voidIn(process) {
				unfinished = append(unfinished, position{p.key, "0", process})
				continue
			}
			cursor, items := pages[i][0], pages[i][1:]
			if cursor != "0" {
				unfinished = append(unfinished, position{p.key, cursor, process})
			}
			bytes += bytesOf(items)
			items, n := s.elementsOf(items)
			elements += n
			if err := visit(items, cursor != "0" || p.process != ""); err != nil {
				return err
			}
		}
		s.size = nextSize(s.size, inPage[s.keyType], bytes, elements)
		s.width = max(1, min(s.size*len(asked)/(elements+1), 2*len(asked), keysAtOnce))
		open = open[len(asked)-len(unfinished):]
		copy(open, unfinished)
	}
	return nil
}

// roundTrip returns the cursor and the items of each key's next page, which process has answered, and whether the first key exists.
func (s *Scanner) roundTrip(asked []position) (pages [][]string, process string, exists bool, err error) {
	count := min(s.size, 2*s.size/len(asked)+1) // a key that is somewhat larger than the others still takes one call
	var calls []*upstream.Call
	for _, p := range asked {
		call := upstream.Keyed(command.VerbsByType[s.keyType].Scan, p.key, p.cursor, "count", count, s.options)
		call.Shape = upstream.ScanPage
		calls = append(calls, call)
	}
	after := processScript.Call([]string{asked[0].key})
	err = upstream.RunAll(s.ctx, s.conn, append(slices.Clip(calls), after)...)
	switch {
	case s.options != nil && errors.Is(err, resp.ReplyError("ERR")): // it is older than Redis 7.4
		s.options = nil
		return s.roundTrip(asked)
	case err != nil:
		return nil, "", false, err
	}
	for _, call := range calls {
		pages = append(pages, call.Strings())
	}
	return pages, after.Reply.Elems[0].Str, after.Reply.Elems[1].Int == 1, nil
}

// elementsOf returns the items of a page that the caller wants, in the same memory, and how many elements they are.
func (s *Scanner) elementsOf(items []string) (wanted []string, elements int) {
	if s.keyType == "set" || s.options != nil {
		return items, len(items)
	}
	elements = len(items) / 2
	if s.values {
		return items, elements
	}
	for i := range elements {
		items[i] = items[2*i]
	}
	return items[:elements], elements
}

// readScanned reads a hash or a set.
func (r *reading) readScanned() error {
	scanner := NewScanner(r.c.Ctx, r.c.Conn, r.spec.Type, r.reply.WantsValues())
	scanner.size = r.size
	return alongside(func(items []string) { r.reply.take(items, true) }, func(take func([]string)) error {
		return scanner.ScanKey(r.Key(), func(items []string, _ bool) error {
			take(items)
			return r.reply.pay(items)
		})
	})
}
