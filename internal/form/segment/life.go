package segment

import (
	"context"
	"crypto/rand"
	_ "embed" // the scripts
	"fmt"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var (
	//go:embed lua/anchor.lua
	anchorSource string
	//go:embed lua/steps.lua
	stepsSource string
	//go:embed lua/life.lua
	lifeSource string

	stepsScript = upstream.NewScript(form.ExpirySource + anchorSource + stepsSource)
	lifeScript  = upstream.NewScript(anchorSource + lifeSource)
)

// The codes of anchor.lua.
const (
	codeOK = iota
	codeGone
	codeStale
	codeBroken
)

// Store runs the scripts through one connection. It keeps no state.
type Store struct{ Conn upstream.Conn }

type result struct {
	code   int64
	anchor *Anchor       // as it is afterwards
	values [3]resp.Value // what follows it
}

func itoa[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func resultOf(key string, call *upstream.Call) (r result, err error) {
	if err := call.Failure(); err != nil {
		return r, err
	}
	var elems [5]resp.Value
	if copy(elems[:], call.Reply.Elems) == 0 {
		return r, fmt.Errorf("a script gave the unexpected reply %.40q; is the connection inside MULTI?", call.Reply.Str)
	}
	r.code, r.values = elems[0].Int, [3]resp.Value(elems[2:])
	if r.anchor, err = Parse(key, elems[1].Str); err == nil && r.code == codeBroken {
		err = resp.ReplyError(fmt.Sprintf("KTBROKEN a segment of the list %s is missing or was changed without keytamer; "+
			"the other segments still answer, and DEL removes the list", keyname.Escape(key)))
	}
	return r, err
}

func (s Store) life(ctx context.Context, keys []string, args ...string) (result, error) {
	call := lifeScript.Call(keys, args)
	call.Write = args[0] == "move"
	upstream.Run(ctx, s.Conn, call)
	return resultOf(keys[0], call)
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
	a, err := anchorOf(s.life(ctx, a.keys(), "start", a.ID, itoa(size)))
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
	return anchorOf(s.life(ctx, a.keys(), "turn", a.ID, map[bool]string{false: "0", true: "1"}[merging]))
}

// Move takes up to n elements, at most MaxSize, across the cut. It returns the anchor as it is then, which is
// nil once a merge has made the list ordinary. Any number of processes may call it at any time.
func (s Store) Move(ctx context.Context, a *Anchor, n int) (now *Anchor, moved, bytes int64, err error) {
	at := a.segmentOf(a.Cut)
	r, err := s.life(ctx, a.keys(at-1, at, at+1), "move", a.ID, itoa(n))
	if now, err = anchorOf(r, err); err == nil && now == nil {
		s.leave(ctx, a)
	}
	return now, r.values[0].Int, r.values[1].Int, err
}

// freeAtOnce is how many segments one call unlinks. UNLINK frees a segment in line.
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
		if _, err := s.life(ctx, a.keys(firstFew(first, last)...), "sweep", a.ID); err != nil {
			return err
		}
	}
	return nil
}

// Has reports whether a part of this list had elements.
func (a *Anchor) Has(part keyname.Part) bool {
	return part.Role != keyname.Segment || (int64(part.Number)-a.segmentOf(a.Cut))&(ring-1) < a.Segments()
}
