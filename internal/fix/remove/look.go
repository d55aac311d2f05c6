package remove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/form/window"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	lookAtOnce = 64
	// sampledParts is how many parts of a split key are measured.
	sampledParts = 32
)

// Key is what is known of a key before it is deleted. A nil figure is unknown.
type Key struct {
	Name string `json:"-"`
	Key  string `json:"key"`  // escaped
	Type string `json:"type"` // "none" if there is no such key
	// Form is how keytamer has split it, or empty.
	Form        form.Name `json:"form,omitempty"`
	Elements    *int64    `json:"elements,omitempty"`
	MemoryBytes *int64    `json:"memory_bytes,omitempty"` // an estimate
	IdleSeconds *int64    `json:"idle_seconds,omitempty"`
	Frequency   *int64    `json:"frequency,omitempty"` // the LFU counter

	// listed, chunked and windowed say that there is a sign of such parts, which examine follows up.
	listed, chunked, windowed bool
	// shared says that it is a string whose value, and so whose idle time, is not its own.
	shared bool
	// usedKeys are the keys of which one at least is touched by any use of this one.
	usedKeys []string
	// windows are its other keys, if it is kept so. The last lists the others.
	windows []string
	// damage is the unreadable mark if the Form is form.Damaged.
	damage *form.Mark
}

// memory is MemoryBytes, or 0 if that is unknown.
func (k *Key) memory() int64 {
	if k.MemoryBytes == nil {
		return 0
	}
	return *k.MemoryBytes
}

// LargestFirst orders keys by their memory.
func LargestFirst(a, b Key) int { return cmp.Compare(b.memory(), a.memory()) }

// Describe returns what is known of a key in whichever form, and changes nothing. Unless the server has CLIENT NO-TOUCH, that is an access.
func (r *Remover) Describe(ctx context.Context, name string) (Key, error) {
	keys, err := r.glance(ctx, name)
	if err != nil {
		return Key{}, err
	}
	key := &keys[0]
	mark, err := stored.ReadMark(ctx, r.reader, name) // the index may lack the key
	if err != nil {
		return *key, fmt.Errorf("look at %s: %w", keyname.Shell(name), err)
	}
	key.listed, key.chunked = mark.Form != nil, false
	if err = r.examine(ctx, key); err == nil {
		r.count(ctx, key)
	}
	return *key, err
}

// count sets the Elements of those keys that are ordinary, as far as the server tells them.
func (r *Remover) count(ctx context.Context, keys ...*Key) {
	var counted []*Key
	var calls []*upstream.Call
	for _, key := range keys {
		if verb := command.VerbsByType[key.Type].Length; verb != "" && key.Form == "" {
			counted, calls = append(counted, key), append(calls, upstream.Keyed(verb, key.Name))
		}
	}
	upstream.Run(ctx, r.reader, calls...)
	for i, key := range counted {
		key.Elements = figure(calls[i])
	}
}

// figure returns a call's number, or nil if the server would not or could not tell.
func figure(call *upstream.Call) *int64 {
	if call.Reply.Kind != resp.Int {
		return nil
	}
	return &call.Reply.Int
}

// ask pipelines calls, and fails only if one has no reply.
func (r *Remover) ask(ctx context.Context, calls ...*upstream.Call) error {
	return r.Throttle.Do(ctx, 0, func() error { return keyspace.Ask(ctx, r.reader, calls...) })
}

// glance describes keys as if they were ordinary. That counts as no access, but to a stream that is about to be deleted.
func (r *Remover) glance(ctx context.Context, names ...string) (keys []Key, err error) {
	for names := range slices.Chunk(names, lookAtOnce) {
		var calls []*upstream.Call
		for _, name := range names {
			calls = append(calls, upstream.Keyed("type", name), keyspace.About("object", "idletime", name),
				upstream.Keyed("sismember", keyname.Index(bucket.Hash(name)), name), upstream.Keyed("exists", chunk.Generations(name)),
				upstream.Keyed("type", window.Layout{Name: name}.Index()))
		}
		if err := r.ask(ctx, calls...); err != nil {
			return nil, err
		}
		sizes := make([]keyspace.Key, len(names))
		for i, name := range names {
			own := calls[i*len(calls)/len(names):]
			key := Key{Name: name, Key: keyname.Escape(name), Type: own[0].Reply.Str, IdleSeconds: figure(own[1]),
				listed: own[2].Reply.Int == 1, chunked: own[3].Reply.Int == 1, windowed: own[4].Reply.Str == "zset", usedKeys: []string{name}}
			err := own[0].Failure()
			if err == nil && own[1].Failure() != nil && !topology.Refused(own[1].Failure()) { // the policy is LFU
				call := keyspace.About("object", "freq", name)
				err = r.ask(ctx, call)
				key.Frequency = figure(call)
			}
			if err != nil {
				return nil, fmt.Errorf("look at %s: %w", keyname.Shell(name), err)
			}
			keys, sizes[i] = append(keys, key), keyspace.Key{Name: name, Type: key.Type}
		}
		if err := r.scale.Measure(ctx, sizes); err != nil {
			return nil, err
		}
		if err := r.findShared(ctx, keys[len(keys)-len(names):]); err != nil {
			return nil, err
		}
		for i, size := range sizes {
			if size.Bytes != keyspace.Unknown {
				keys[len(keys)-len(sizes)+i].MemoryBytes = new(size.Bytes)
			}
		}
	}
	return keys, nil
}

// examine puts the figures of a key right if it has parts. Unless the server has
// CLIENT NO-TOUCH, that is an access to a chunked string or a segmented list.
func (r *Remover) examine(ctx context.Context, key *Key) (err error) {
	if key.listed || key.chunked {
		err = r.lookSplit(ctx, key)
	}
	if err == nil && key.windowed && key.Form == "" {
		err = r.lookWindows(ctx, key)
	}
	if err == nil && key.Type == "none" { // all its fields may be in an archive that clients read through
		state := cold.Keys(key.Name)[1]
		if err = r.lastUse(ctx, key, []string{state}); err == nil {
			call := upstream.Keyed("hexists", state, "through")
			err = r.ask(ctx, call)
			if call.Reply.Int == 1 {
				key.Type = "hash"
			}
		}
	}
	if err != nil {
		return fmt.Errorf("look at %s: %w", keyname.Shell(key.Name), err)
	}
	return nil
}

// lookWindows adds the windows of a key to its figures.
func (r *Remover) lookWindows(ctx context.Context, key *Key) error {
	w, err := window.Find(ctx, r.reader, key.Name)
	// The names "a" and "{a}" would have the same windows. They are taken to be the first one's.
	if owner, _ := window.NameOf(w.Index()); errors.Is(err, window.ErrNoWindows) || owner != key.Name && key.Type != "none" {
		return nil
	} else if err != nil || key.Type != "none" && key.Type != w.Kind.Type() {
		return err
	}
	parts, err := w.Parts(ctx)
	if err != nil {
		return err
	}
	memory, err := r.memoryOf(ctx, parts)
	if key.MemoryBytes != nil {
		memory += *key.MemoryBytes
	}
	key.Type, key.Form, key.MemoryBytes, key.Frequency, key.windows = w.Kind.Type(), form.Windows, &memory, nil, slices.Concat(parts, []string{w.Index()})
	return errors.Join(err, r.lastUse(ctx, key, append([]string{key.Name}, parts...)))
}

// lookSplit replaces the figures of an anchor by those of its parts.
func (r *Remover) lookSplit(ctx context.Context, key *Key) error {
	if damaged, err := r.lookDamaged(ctx, key); damaged || err != nil {
		return err
	}
	a, err := bucket.Store{Conn: r.reader}.Peek(ctx, key.Name)
	if err != nil {
		return err
	}
	if a == nil {
		d, err := stored.Describe(ctx, r.reader, key.Name)
		if err == nil && d.Form != form.Plain {
			key.Type, key.Form, key.Elements, key.MemoryBytes = d.Type, d.Form, &d.Elements, nil
		}
		if d.Form == form.Chunks {
			key.MemoryBytes = new(int64(d.Manifest.Stored))
		}
		return err
	}
	key.Type, key.Form, key.Frequency = a.Type, form.Buckets, nil
	var controls []string
	var memory int64
	for _, side := range a.Sides() {
		var buckets []string
		for _, lane := range a.LanesOn(side) {
			controls = append(controls, lane.Control())
			for i := range lane.Len() {
				buckets = append(buckets, lane.Bucket(i))
			}
		}
		bytes, sampleErr := r.memoryOf(ctx, slices.Compact(buckets))
		memory, err = memory+bytes, errors.Join(err, sampleErr)
	}
	if key.MemoryBytes != nil {
		key.MemoryBytes = &memory
	}
	return errors.Join(err, r.lastUse(ctx, key, controls)) // every command reads a control key
}

// memoryOf estimates what the parts take from a sample of them.
func (r *Remover) memoryOf(ctx context.Context, parts []string) (int64, error) {
	calls := make([]*upstream.Call, min(len(parts), sampledParts))
	for i := range calls {
		calls[i] = keyspace.About("memory", "usage", parts[i*len(parts)/len(calls)])
	}
	err := r.ask(ctx, calls...)
	var sum int64
	for _, call := range calls {
		sum += call.Reply.Int
	}
	return sum * int64(len(parts)) / int64(max(len(calls), 1)), err
}

// lastUse sets the key's idle time to the least of the keys that a use of it touches.
func (r *Remover) lastUse(ctx context.Context, key *Key, usedKeys []string) error {
	key.IdleSeconds, key.usedKeys = nil, usedKeys
	for some := range slices.Chunk(usedKeys, bucket.Batch) {
		calls := idleCalls(some)
		if err := r.ask(ctx, calls...); err != nil {
			return err
		}
		key.usedAsIn(calls)
	}
	return nil
}

func idleCalls(names []string) []*upstream.Call {
	calls := make([]*upstream.Call, len(names))
	for i, name := range names {
		calls[i] = keyspace.About("object", "idletime", name)
	}
	return calls
}

// usedAsIn lowers the key's idle time to the least that the calls have found.
func (k *Key) usedAsIn(calls []*upstream.Call) {
	for _, call := range calls {
		if idle := figure(call); idle != nil && (k.IdleSeconds == nil || *idle < *k.IdleSeconds) {
			k.IdleSeconds = idle
		}
	}
}
