package segment

import (
	"context"
	"crypto/rand"
	"embed"
	"fmt"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

//go:embed lua/*.lua
var lua embed.FS

var (
	// Only steps with a search among them need its functions, and so only they pay for making those.
	stepsScript  = upstream.LoadScript(lua, "anchor quick shift steps", form.ExpirySource)
	searchScript = upstream.LoadScript(lua, "anchor shift search steps", form.ExpirySource)
	lifeScript   = upstream.LoadScript(lua, "anchor shift life")
	glanceScript = upstream.LoadScript(lua, "glance")
)

// The codes of anchor.lua.
const (
	codeOK = iota
	codeGone
	codeStale
	codeBroken
	codeLimit
)

// Store runs the scripts through one connection. It keeps no state.
type Store struct{ Conn upstream.Conn }

type result struct {
	code   int
	anchor *Anchor       // as it is afterwards
	values [3]resp.Value // what follows it
}

// send makes a call of a script on the list at key.
func (s Store) send(ctx context.Context, key string, call *upstream.Call) (result, error) {
	upstream.Run(ctx, s.Conn, call)
	return replyOf(key, call)
}

// replyOf reads the reply to a call that has been made.
func replyOf(key string, call *upstream.Call) (r result, err error) {
	code, rest, err := call.Coded()
	if err != nil {
		return r, err
	}
	return resultOf(key, code, rest)
}

// resultOf reads what follows the code in a script's reply.
func resultOf(key string, code int, rest []resp.Value) (r result, err error) {
	var elems [4]resp.Value
	copy(elems[:], rest)
	r.code, r.values = code, [3]resp.Value(elems[1:])
	r.anchor, err = Parse(key, elems[0].Str)
	switch {
	case err == nil && code == codeBroken:
		err = errBroken(key)
	case err == nil && code == codeLimit:
		err = errTransactionLimit
	}
	return r, err
}

func errBroken(key string) error {
	return resp.ReplyError(fmt.Sprintf("%s a segment of the list %s is missing or was changed without keytamer; "+
		"the other segments still answer, and DEL removes the list", form.ErrBroken, keyname.Escape(key)))
}

// life runs a verb of life.lua. All but a move are safe to repeat.
func (s Store) life(ctx context.Context, keys []string, verb string, args ...any) (result, error) {
	call := lifeScript.Call(keys, verb, args)
	call.Write = verb == "move"
	return s.send(ctx, keys[0], call)
}

// Look returns the anchor at a key, or else the key's type. It changes nothing, so the list may have expired.
func (s Store) Look(ctx context.Context, key string) (a *Anchor, keyType string, err error) {
	r, err := s.life(ctx, []string{key}, "read")
	if r.anchor != nil {
		return r.anchor, "", err
	}
	return nil, r.values[0].Str, err
}

// Start gives an ordinary list an anchor, and returns that, or the one that it has. It moves nothing yet.
func (s Store) Start(ctx context.Context, key string, size int) (*Anchor, error) {
	if size < 1 || size > MaxSize {
		return nil, fmt.Errorf("a segment has 1 to %d elements, not %d", MaxSize, size)
	}
	a := &Anchor{Key: key, ID: strings.ToLower(rand.Text()[:10])}
	a, err := anchorOf(s.life(ctx, a.keys(), "start", a.ID, size))
	if err == nil {
		err = s.enter(ctx, a)
	}
	return a, err
}

func anchorOf(r result, err error) (*Anchor, error) {
	if err == nil && r.code == codeGone {
		return nil, form.ErrChanged
	}
	return r.anchor, err
}

// Turn sets the direction in which Move goes.
func (s Store) Turn(ctx context.Context, a *Anchor, merging bool) (*Anchor, error) {
	return anchorOf(s.life(ctx, a.keys(), "turn", a.ID, merging))
}

// Move takes up to n elements, at most MaxSize, across the cut. It returns the anchor as it is then, which is
// nil once a merge has made the list ordinary. Any number of processes may call it at any time.
func (s Store) Move(ctx context.Context, a *Anchor, n int) (now *Anchor, moved, bytes int64, err error) {
	at := a.segmentOf(a.Cut)
	r, err := s.life(ctx, a.keys(at-1, at, at+1), "move", a.ID, n)
	now, err = anchorOf(r, err)
	switch {
	case err == nil && now == nil:
		s.leave(ctx, a)
	case err == nil:
		err = s.settle(ctx, now)
	}
	return now, r.values[0].Int, r.values[1].Int, err
}

// cutsAtOnce is how many segments cutPast fills in a round trip. A merge empties one, so it falls behind.
const cutsAtOnce = 4

// cutPast moves the cut to before a position, whichever way the list is being converted. It goes
// a little further, so that a merge does not undo that at once. It stops if the list is no longer the same.
func (s Store) cutPast(ctx context.Context, a *Anchor, position int64) error {
	for a.Cut > max(a.Head, position-cutsAtOnce*a.Size) {
		keys := a.keys(a.segmentOf(a.Cut) + 1)
		for i := range int64(cutsAtOnce + 1) {
			keys = append(keys, a.part(keyname.Segment, a.segmentOf(a.Cut)-i))
		}
		calls := make([]*upstream.Call, cutsAtOnce)
		for i := range calls {
			calls[i] = lifeScript.Call(keys, "cut", a.ID, a.Size)
		}
		upstream.Run(upstream.Alone(ctx), s.Conn, calls...)
		r, err := replyOf(a.Key, calls[cutsAtOnce-1]) // whatever has stopped another call for good has stopped this one
		if err != nil || r.code == codeGone {
			return err
		}
		a = r.anchor
		if err := s.settle(ctx, a); err != nil {
			return err
		}
	}
	return nil
}

// settleAtOnce is how many segments one call takes a shift through.
const settleAtOnce = 128

// settle finishes the shift that an anchor shows under way, if any. Any number of processes may call it at any time.
func (s Store) settle(ctx context.Context, a *Anchor) error {
	for id, shifts := a.ID, a.Shifts; a != nil && a.Toward != 0 && a.ID == id && a.Shifts == shifts; {
		r, err := s.life(upstream.Alone(ctx), a.keys(a.along(a.Uneven, a.Toward, settleAtOnce)...), "settle", id)
		if err != nil {
			return err
		}
		a = r.anchor
	}
	return nil
}

// freeAtOnce is how many segments one call unlinks. UNLINK frees a list of that size at once, and not in the background.
const freeAtOnce = 32

// firstFew returns as many of the segments from first to last as one call may unlink.
func firstFew(first, last int64) (segments []int64) {
	for ; first <= last && len(segments) < freeAtOnce; first++ {
		segments = append(segments, first)
	}
	return segments
}

// Sweep unlinks those of the segments from first to last that have no element. Any process may call it at any time.
func (s Store) Sweep(ctx context.Context, a *Anchor, first, last int64) error {
	for ; first <= last; first += freeAtOnce {
		if _, err := s.life(upstream.Alone(ctx), a.keys(firstFew(first, last)...), "sweep", a.ID); err != nil {
			return err
		}
	}
	return nil
}

// Has reports whether a part of this list had elements.
func (a *Anchor) Has(part keyname.Part) bool {
	return part.Role != keyname.Segment || (int64(part.Number)-a.segmentOf(a.Cut))&(ring-1) < a.Segments()
}
