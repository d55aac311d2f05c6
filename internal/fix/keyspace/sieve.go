package keyspace

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/window"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// LazyAbove is the number of elements, or of a list's nodes, above which a server frees a key in the background.
	LazyAbove = 64
	// Unknown is the size of a key where the server will not tell it.
	Unknown = -1
	// maxBatch is the most keys that are worked on at a time. A page of a walk usually has a few more than it has asked for.
	maxBatch = page + page/4
)

// Sieve tells the many small, ordinary keys, which can be changed in batches, from the few that need a closer look.
// It is not safe for concurrent use.
type Sieve struct {
	// Conn is for pipelines of calls that are safe to repeat, and whose order does not matter.
	Conn upstream.Conn

	d      *topology.Deployment
	work   *throttle.Work
	direct *direct
	// lacksMemory says that the server refuses MEMORY USAGE.
	lacksMemory bool
	survey
}

// Key is what a Sieve has seen of a key.
type Key struct {
	Name string
	// Type is as TYPE names it. It is empty if the key exists and there was no need to ask.
	Type string
	// Bytes is the server's estimate of its memory, or Unknown.
	Bytes int64
	// Special says that it may be in parts or windows, or have an archive, or that the server has refused a question about it.
	Special bool
}

// NewSieve returns a Sieve that goes at the pace of work. The caller must Close it.
func NewSieve(d *topology.Deployment, work *throttle.Work) *Sieve {
	conn := &direct{Conn: d.Conn(), d: d, links: map[string]*link{}}
	return &Sieve{Conn: conn, d: d, work: work, direct: conn}
}

// Close closes the Sieve's own connections.
func (s *Sieve) Close() { s.direct.close() }

// Batches cuts names into as many as should be worked on at a time.
func (s *Sieve) Batches(names []string) iter.Seq[[]string] {
	return slices.Chunk(names, s.work.Pacer.Batch(maxBatch))
}

// Usage returns the call for a key's memory. It samples enough to be exact for any key that is freed in the foreground.
func Usage(key string) *upstream.Call {
	call := upstream.Keyed("memory", "usage", key, "samples", LazyAbove)
	call.Key = 2
	return call
}

// Ask pipelines calls, and fails only if one has no reply.
func (s *Sieve) Ask(ctx context.Context, calls ...*upstream.Call) error {
	upstream.Run(ctx, s.Conn, calls...)
	for _, call := range calls {
		if call.Err != nil || call.Refused() {
			return fmt.Errorf("ask about %s: %w", keyname.Shell(call.Args[call.Key]), call.Failure())
		}
	}
	return nil
}

// Weigh waits until a batch of keys may be worked on, and finds their sizes. That is no access to them.
func (s *Sieve) Weigh(ctx context.Context, names []string) ([]Key, error) {
	name := func(i int) string { return names[i] }
	var sizes, types []*upstream.Call
	if !s.lacksMemory {
		sizes = CallsLike(Usage(""), len(names), name)
	}
	if !s.Plain() || s.lacksMemory {
		types = CallsLike(upstream.Keyed("type", ""), len(names), name)
	}
	if err := s.work.Do(ctx, len(names), func() error { return s.Ask(ctx, append(sizes, types...)...) }); err != nil {
		return nil, err
	}
	s.lacksMemory = s.lacksMemory || len(sizes) > 0 && !slices.ContainsFunc(sizes, func(call *upstream.Call) bool { return !topology.Refused(call.Failure()) })
	keys := make([]Key, len(names))
	for i := range keys {
		key := Key{Name: names[i], Bytes: Unknown}
		if sizes != nil && sizes[i].Reply.Kind == resp.Int {
			key.Bytes = sizes[i].Reply.Int
		}
		switch {
		case types != nil && types[i].Failure() == nil:
			key.Type = types[i].Reply.Str
		case types == nil && sizes[i].Reply.Kind == resp.Null:
			key.Type = "none"
		case types != nil || key.Bytes == Unknown:
			key.Special = true
		}
		keys[i] = key
	}
	return keys, nil
}

// FindSpecial sets Special on those of the weighed keys that it fits. With readMarks it reads the start of each string and a field
// of each hash, which is an access. Without, it goes by the index of split keys and the generation lists, which may lack a damaged key.
func (s *Sieve) FindSpecial(ctx context.Context, keys []Key, readMarks bool) error {
	if s.Plain() {
		return nil
	}
	var calls []*upstream.Call
	var beside []string // keys that exist only beside a special one
	var callsKey, besideKey []int
	for i, key := range keys {
		beside, besideKey = append(beside, cold.StateIn(keyname.Slot(key.Name), key.Name)), append(besideKey, i)
		switch {
		case key.Type == "string" && readMarks:
			calls, callsKey = append(calls, upstream.Keyed("getrange", key.Name, 0, len(keyname.AnchorMagic)-1)), append(callsKey, i)
		case key.Type == "string":
			calls, callsKey = append(calls, upstream.Keyed("sismember", keyname.Index(bucket.Hash(key.Name)), key.Name)), append(callsKey, i)
		case key.Type == "hash" && readMarks:
			calls, callsKey = append(calls, upstream.Keyed("hexists", key.Name, keyname.ManifestField)), append(callsKey, i)
		case key.Type == "hash":
			beside, besideKey = append(beside, chunk.Generations(key.Name)), append(besideKey, i)
		case key.Type == "list" || key.Type == "zset" || key.Type == "none":
			beside, besideKey = append(beside, window.Layout{Name: key.Name}.Index()), append(besideKey, i)
		}
	}
	for i, exists := range s.MayExist(ctx, beside) {
		if exists {
			keys[besideKey[i]].Special = true
		}
	}
	if err := s.Ask(ctx, calls...); err != nil {
		return err
	}
	for i, call := range calls {
		if call.Failure() != nil || call.Reply.Int == 1 || call.Reply.Str == keyname.AnchorMagic {
			keys[callsKey[i]].Special = true
		}
	}
	return nil
}

// WindowOwners returns the keys of which some of the names may be windows, or their index.
func (s *Sieve) WindowOwners(ctx context.Context, names []string) (owners []string) {
	if s.Plain() {
		return nil
	}
	var indexes []string
	for _, name := range names {
		if owner, ok := window.OwnerOf(name); ok && !keyname.IsOwn(owner) {
			indexes = append(indexes, window.Layout{Name: owner}.Index())
		}
	}
	slices.Sort(indexes)
	indexes = slices.Compact(indexes)
	for i, exists := range s.MayExist(ctx, indexes) {
		if owner, _ := window.NameOf(indexes[i]); exists {
			owners = append(owners, owner)
		}
	}
	return owners
}
