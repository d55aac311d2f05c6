package hot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/dump"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// frequencies keeps the keys with the highest LFU counters. It is a find.Sinks.
type frequencies struct {
	opts Options

	mu    sync.Mutex
	nodes []*find.Node
	top   map[keyID]*Key
	floor int64 // a key below it cannot be among the top
}

type frequencySink struct {
	*frequencies
	node string
}

func (f *frequencies) Open(node *find.Node) find.Sink {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.nodes = append(f.nodes, node)
	return frequencySink{f, keyname.Escape(node.Name)}
}

func (s frequencySink) Add(found *find.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found.Frequency < s.floor || found.Expired {
		return nil
	}
	id := keyID{found.DB, keyname.Logical(string(found.Name))}
	if old := s.top[id]; keyname.IsOwn(id.name) || old != nil && *old.Frequency >= found.Frequency {
		return nil
	}
	key := newKey(id, s.opts)
	key.Node, key.Frequency = s.node, new(found.Frequency)
	if found.MemoryBytes != find.Unknown && len(id.name) == len(found.Name) && !found.Anchor {
		key.MemoryBytes = new(found.MemoryBytes)
	}
	s.top[id] = key
	if len(s.top) >= 4*s.opts.Top {
		var r Ranking
		s.finish(&r)
		s.floor = *r.Top[len(r.Top)-1].Frequency
		maps.DeleteFunc(s.top, func(_ keyID, key *Key) bool { return key.Rank == 0 })
	}
	return nil
}

// finish ranks by the counter, and among equals by size.
func (f *frequencies) finish(r *Ranking) {
	for _, key := range f.top {
		key.Rank, r.Top = 0, append(r.Top, key)
	}
	size := func(k *Key) int64 { return *cmp.Or(k.MemoryBytes, new(int64)) }
	r.keepTop(f.opts.Top, func(a, b *Key) int {
		return cmp.Or(cmp.Compare(*b.Frequency, *a.Frequency), cmp.Compare(size(b), size(a)))
	})
}

func (f *frequencies) conclude(r *Ranking) {
	f.finish(r)
	r.note("An LFU counter grows with the logarithm of a key's use, and fades by the minute. It ranks keys, and is no rate.")
	for _, node := range f.nodes {
		if !node.Complete {
			r.Complete = false
			r.note("Not all keys of %s were read. %s", keyname.Escape(node.Name), strings.Join(node.Notes, " "))
		}
	}
}

func (r *run) scanCounters(ctx context.Context) error {
	for _, shard := range r.shards {
		info, _ := topology.ReadInfo(ctx, r.d.Node(shard.Primary), "memory") // if it fails, the scan tells
		if policy := info["maxmemory_policy"]; policy != "" && !strings.HasSuffix(policy, "-lfu") {
			return unavailable(fmt.Sprintf("there are no LFU counters, since maxmemory-policy is %s, which keytamer never changes; attach the hook or run the proxy", policy))
		}
	}
	f := &frequencies{opts: r.opts, top: map[keyID]*Key{}}
	if err := live.Scan(ctx, r.d, live.Options{All: true, Progress: r.opts.Progress}, f); err != nil {
		return err
	}
	if len(f.top) == 0 && slices.ContainsFunc(f.nodes, func(n *find.Node) bool { return n.KeysTotal != 0 }) {
		return unavailable("no LFU counter can be read; that needs an LFU policy and +object|freq")
	}
	f.conclude(&r.Ranking)
	return nil
}

// FromDump ranks the keys of a dump, a folder of dumps or dump.Stdin by their LFU counters.
func FromDump(ctx context.Context, source string, reading dump.Options, opts Options) (*Ranking, error) {
	f := &frequencies{opts: opts.withDefaults(), top: map[keyID]*Key{}}
	err := dump.Scan(ctx, source, reading, f)
	if len(f.top) == 0 {
		return nil, cmp.Or(err, errors.New("the dump holds no LFU counters: only a server under an LFU maxmemory-policy saves them; give the server's URL instead"))
	}
	r := &Ranking{Source: LFU, Complete: err == nil}
	f.conclude(r)
	if err != nil {
		r.note("%v", err)
	}
	return r, nil
}
