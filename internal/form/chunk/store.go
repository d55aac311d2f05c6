package chunk

import (
	"context"
	_ "embed" // the scripts
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
)

var (
	//go:embed lua/manifest.lua
	manifestSource string
	//go:embed lua/retime.lua
	retimeSource string

	manifestScript = upstream.NewScript(manifestSource)
	retimeScript   = upstream.NewScript(retimeSource)
)

// The codes of manifest.lua.
const (
	codeOK = iota
	codeStale
	codeRefused
	codeShort // the chunks would not outlive the manifest
	codeLate  // the writer's lease is over
)

const (
	linger      = 10 * time.Second // as in manifest.lua
	maxChores   = 16               // likewise
	callsAtOnce = 16
)

// Errors that callers act on.
var (
	// ErrChanged says that the manifest is no longer the key's. Look again and start over.
	ErrChanged = errors.New("the value has changed")
	// ErrLost says that a part of the current value is gone, as after an eviction. The key counts as missing.
	ErrLost = errors.New("a part of the value is gone")
	// ErrNoObjects says that a value is in an object store, and the Store has none.
	ErrNoObjects = resp.ReplyError("KTREFUSED the value is in an object store, and the key's rule names none; give it chunk.offload.store")
)

func (m *Manifest) damaged(err error) error {
	return resp.ReplyError(fmt.Sprintf("KTBROKEN the chunked value of %s is damaged: %v; set or delete the key", keyname.Escape(m.Key), err))
}

// Store reads and writes chunked values through one connection. It keeps no state.
type Store struct {
	Conn upstream.Conn
	// Objects is where the largest values go. It may be nil.
	Objects objstore.Store
	// Pace, unless nil, is called before each round trip that moves that many chunks.
	Pace func(ctx context.Context, chunks int) error
}

// OpenObjects returns the object store of a rule's settings, or nil if there is none. It does no I/O.
func OpenObjects(c *config.Chunk) (objstore.Store, error) {
	if c == nil || c.Offload == nil {
		return nil, nil
	}
	objects, err := objstore.Open(c.Offload.Store)
	if err != nil {
		return nil, fmt.Errorf("chunk.offload.store: %w", err)
	}
	return objects, nil
}

func itoa[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// script runs a verb of manifest.lua. It returns what follows the code, padded with nulls.
// The last key of a write never exists: while the slot is being moved, Redis then turns the
// script away, rather than stop it halfway at a key that it has deleted.
func (s Store) script(ctx context.Context, key string, parts []string, args ...string) (code int64, values [4]resp.Value, err error) {
	keys, write := []string{key}, args[0] != "read"
	if write {
		keys = slices.Concat(keys, []string{Ledger(key)}, parts, []string{own(key, keyname.Guard)})
	}
	call := manifestScript.Call(keys, args...)
	call.Write = write
	if err := upstream.RunAll(ctx, s.Conn, call); err != nil {
		return 0, values, err
	}
	if len(call.Reply.Elems) == 0 {
		return 0, values, fmt.Errorf("a script gave the unexpected reply %.40q; is the connection inside MULTI?", call.Reply.Str)
	}
	copy(values[:], call.Reply.Elems[1:])
	return call.Reply.Elems[0].Int, values, nil
}

// Found is what stands at a key's name.
type Found struct {
	Manifest *Manifest // nil unless the key is chunked
	Type     string    // as TYPE names it, if it is not
	ExpireAt int64     // of a manifest, in Unix milliseconds; 0 is never
}

// Look asks a primary what stands at a key's name.
func (s Store) Look(ctx context.Context, key string) (Found, error) {
	_, values, err := s.script(ctx, key, nil, "read")
	if err != nil || values[1].Kind == resp.Null {
		return Found{Type: values[0].Str}, err
	}
	m, err := Parse(key, values[1].Str)
	return Found{Manifest: m, ExpireAt: values[2].Int}, err
}

// Peek returns a key's manifest, or nil. It is cheaper than Look, and a replica may answer it.
func (s Store) Peek(ctx context.Context, key string) (*Manifest, error) {
	call := upstream.Keyed("hget", key, keyname.ManifestField)
	if err := upstream.RunAll(ctx, s.Conn, call); err != nil && !call.Reply.Is("WRONGTYPE") {
		return nil, err
	}
	if call.Reply.Kind != resp.Bulk {
		return nil, nil
	}
	return Parse(key, call.Reply.Str)
}

const plainSource = `-- keytamer: runs a command unless its key is chunked.
if redis.call('TYPE', KEYS[1]).ok == 'hash' and redis.call('HEXISTS', KEYS[1], '\0keytamer-chunks') == 1 then return {} end
return redis.pcall(unpack(ARGV))`

// Plain is bucket.Plain for a command of one key that may be chunked. bucket.MetSplit tells if it was.
func Plain(command []string, write bool) *upstream.Call {
	return &upstream.Call{Args: append([]string{upstream.Mark("eval"), plainSource, "1", command[1]}, command...), Key: 3, Write: write}
}

// Replace runs a command that sets or deletes the key, if m is still its manifest.
func (s Store) Replace(ctx context.Context, m *Manifest, command ...string) error {
	code, values, err := s.script(ctx, m.Key, nil, append([]string{"replace", m.ID}, command...)...)
	if err == nil && code != codeOK {
		return ErrChanged
	}
	s.chores(ctx, m.Key, values[0])
	return err
}

// Expire changes the key's deadline, if m is still its manifest, and returns whether it did.
func (s Store) Expire(ctx context.Context, m *Manifest, e bucket.Expiry) (bool, error) {
	epoch, cover := int64(-1), int64(0)
	for {
		code, values, err := s.script(ctx, m.Key, nil, "expire", m.ID, string(e.Kind), itoa(e.Ms), e.Conditions, itoa(epoch), itoa(cover))
		switch {
		case err != nil || code == codeRefused:
			return false, err
		case code == codeStale:
			return false, ErrChanged
		case code == codeOK:
			if s.chores(ctx, m.Key, values[0]); values[1].Kind != resp.Null {
				if m, err = Parse(m.Key, values[1].Str); err == nil {
					_ = s.retime(ctx, m, m.cover) // the command has run, and gc finds chunks that stay too long
				}
			}
			return true, nil
		}
		if m, err = Parse(m.Key, values[1].Str); err != nil {
			return false, err
		}
		epoch, cover = m.epoch, values[0].Int
		if err := s.retime(ctx, m, cover); errors.Is(err, ErrLost) {
			return false, s.missed(ctx, m)
		} else if err != nil {
			return false, err
		}
	}
}

// retime makes the chunks of m's epoch last until cover.
func (s Store) retime(ctx context.Context, m *Manifest, cover int64) error {
	var calls []*upstream.Call
	for _, names := range m.batches() {
		calls = append(calls, retimeScript.Call(names, itoa(m.epoch), itoa(cover)))
	}
	if err := s.inRounds(ctx, calls, callsAtOnce); err != nil {
		return err
	}
	if slices.ContainsFunc(calls, func(call *upstream.Call) bool { return call.Reply.Int > 0 }) {
		return ErrLost
	}
	return nil
}

func (s Store) inRounds(ctx context.Context, calls []*upstream.Call, atOnce int) error {
	for round := range slices.Chunk(calls, atOnce) {
		if err := upstream.RunAll(ctx, s.Conn, round...); err != nil {
			return err
		}
	}
	return nil
}

// Collect retires the generations of a key that are not current, and those of writers whose lease
// is over. Any process may call it at any time.
func (s Store) Collect(ctx context.Context, key string) error {
	for {
		_, values, err := s.script(ctx, key, nil, "tidy")
		if err == nil {
			err = s.doChores(ctx, key, values[0].Elems)
		}
		if err != nil || len(values[0].Elems) < maxChores {
			return err
		}
	}
}

// chores is doChores after a command that has run. What fails stays in the ledger, for the next writer or gc.
func (s Store) chores(ctx context.Context, key string, list resp.Value) {
	_ = s.doChores(ctx, key, list.Elems)
}

// doChores gives replaced generations a short TTL, and drops dead ones.
func (s Store) doChores(ctx context.Context, key string, chores []resp.Value) (failure error) {
	done := []string{"done"}
	for _, chore := range chores {
		state, id := chore.Elems[0].Str, chore.Elems[1].Str
		m, err := parseBody(key, id, chore.Elems[2].Str)
		if err == nil {
			err = s.retire(ctx, m, state == "d")
		}
		if failure = errors.Join(failure, err); err == nil {
			done = append(done, state, id)
		}
	}
	if len(done) == 1 {
		return failure
	}
	_, _, err := s.script(ctx, key, nil, done...)
	return errors.Join(failure, err)
}

func (s Store) retire(ctx context.Context, m *Manifest, now bool) error {
	switch {
	case m.Kind == Object && s.Objects == nil:
		return ErrNoObjects
	case m.Kind == Object:
		return s.Objects.Delete(ctx, m.object())
	}
	var calls []*upstream.Call
	for _, names := range m.batches() {
		if !now {
			for _, name := range names {
				calls = append(calls, upstream.Keyed("pexpire", name, itoa(linger.Milliseconds())))
			}
			continue
		}
		// UNLINK frees strings in line, so one call takes only a few of them.
		for some := range slices.Chunk(names, max(1, m.window()/4)) {
			calls = append(calls, upstream.Keyed("unlink", some...))
		}
	}
	if now {
		return s.inRounds(ctx, calls, callsAtOnce)
	}
	return s.inRounds(ctx, calls, 2*batch)
}

// InUse reports whether a key's manifest or ledger names a generation.
func (s Store) InUse(ctx context.Context, key, id string) (bool, error) {
	listed := upstream.Keyed("hexists", Ledger(key), id)
	if err := upstream.RunAll(ctx, s.Conn, listed); err != nil || listed.Reply.Int == 1 {
		return true, err
	}
	found, err := s.Look(ctx, key) // the ledger may have been evicted
	return found.Manifest != nil && found.Manifest.ID == id, err
}
