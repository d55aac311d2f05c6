package chunk

import (
	"context"
	_ "embed" // the scripts
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
)

var (
	//go:embed lua/replicas.lua
	replicasSource string
	//go:embed lua/manifest.lua
	manifestSource string
	//go:embed lua/generations.lua
	generationsSource string
	//go:embed lua/verbs.lua
	verbsSource string

	manifestScript = upstream.NewScript(form.ExpirySource + replicasSource + manifestSource + generationsSource + verbsSource)
)

// The codes of manifest.lua.
const (
	codeOK = iota
	codeStale
	codeRefused
	codeShort   // the chunks would not outlive the manifest
	codeLate    // the writer's lease is over, or a part is missing
	codeCrowded // the generation must stay in the key's slot
)

const callsAtOnce = 16

// Errors that callers act on.
var (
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

// verbCall returns a call of a verb of verbs.lua, which may name parts in the key's slot.
// The last key of a write never exists: while the slot is being moved, Redis then turns the
// script away, rather than stop it halfway at a key that it has deleted.
func verbCall(key string, parts []string, args ...string) *upstream.Call {
	keys, write := []string{key}, args[0] != "read"
	if write {
		keys = slices.Concat(keys, []string{Generations(key)}, parts, []string{own(key, keyname.Control)})
	}
	call := manifestScript.Call(keys, itoa(keyname.Slot(key)), args)
	call.Write = write
	return call
}

// script runs a verb. It returns what follows the code, padded with nulls.
func (s Store) script(ctx context.Context, key string, parts []string, args ...string) (code int64, values [4]resp.Value, err error) {
	call := verbCall(key, parts, args...)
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

// Replace runs a command that sets or deletes the key, if m is still its manifest.
func (s Store) Replace(ctx context.Context, m *Manifest, command ...string) error {
	return s.replace(ctx, m, nil, command...)
}

// replace is Replace, but if any parts are given only if one of them is missing.
func (s Store) replace(ctx context.Context, m *Manifest, parts []string, command ...string) error {
	code, values, err := s.script(ctx, m.Key, parts, append([]string{"replace", m.ID}, command...)...)
	if err == nil && code != codeOK {
		return form.ErrChanged
	}
	s.chores(ctx, m.Key, values[0])
	return err
}

func (s Store) inRounds(ctx context.Context, calls []*upstream.Call, atOnce int) error {
	for round := range slices.Chunk(calls, atOnce) {
		if err := upstream.RunAll(ctx, s.Conn, round...); err != nil {
			return err
		}
	}
	return nil
}
