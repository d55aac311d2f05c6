package chunk

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
)

//go:embed lua/*.lua
var lua embed.FS

var (
	manifestScript = upstream.LoadScript(lua, "replicas manifest generations verbs", form.ExpirySource)
	probeScript    = upstream.LoadScript(lua, "replicas probe")
	retimeScript   = upstream.LoadScript(lua, "retime")
	agendaScript   = upstream.LoadScript(lua, "agenda")
	glanceScript   = upstream.LoadScript(lua, "glance")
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
	// errLost says that a part of the current value is gone, as after an eviction. The key counts as missing.
	errLost = errors.New("a part of the value is gone")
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

// verbCall returns a call of a verb of verbs.lua, which may name parts in the key's slot.
// The last key of a write never exists: while the slot is being moved, Redis then turns the
// script away, rather than stop it halfway at a key that it has deleted.
func verbCall(key string, parts []string, verb string, args ...any) *upstream.Call {
	keys, write := []string{key}, verb != "read"
	if write {
		keys = slices.Concat(keys, []string{Generations(key)}, parts, []string{own(key, keyname.Control)})
	}
	call := manifestScript.Call(keys, keyname.Slot(key), verb, args)
	call.Write = write
	return call
}

// script runs a verb. It returns what follows the code, padded with nulls. The codes that say that
// the key has another manifest, or that a writer is too late, become ErrChanged and errLate.
func (s Store) script(ctx context.Context, key string, parts []string, verb string, args ...any) (code int, values [3]resp.Value, err error) {
	call := verbCall(key, parts, verb, args...)
	upstream.Run(ctx, s.Conn, call)
	code, rest, err := call.Coded()
	copy(values[:], rest)
	switch code {
	case codeStale:
		err = form.ErrChanged
	case codeLate:
		err = errLate
	}
	return code, values, err
}

// change is script for a verb that leaves work to its caller, and does that work. The verb has run
// whatever becomes of the work, and what fails stays in the generation list for the next writer or gc.
func (s Store) change(ctx context.Context, key string, parts []string, verb string, args ...any) (code int, values [3]resp.Value, err error) {
	code, values, err = s.script(ctx, key, parts, verb, args...)
	next, chores := workOf(values[0])
	s.lookAgain(ctx, key, next)
	_ = s.doChores(ctx, key, chores)
	return code, values, err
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
	reply, err := upstream.Ask(ctx, s.Conn, upstream.Keyed("hget", key, keyname.ManifestField))
	switch {
	case reply.Kind == resp.Bulk:
		return Parse(key, reply.Str)
	case reply.Is("WRONGTYPE"):
		return nil, nil
	}
	return nil, err
}

// Replace runs a command that sets or deletes the key, if m is still its manifest.
func (s Store) Replace(ctx context.Context, m *Manifest, command ...string) error {
	_, _, err := s.change(ctx, m.Key, nil, "replace", m.ID, command)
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
