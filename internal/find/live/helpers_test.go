package live_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// result is a find.Sinks that keeps everything, and fails the test if a key comes twice.
type result struct {
	t *testing.T
	// at runs, once, when that many keys have come. The scan of every node stands still meanwhile.
	at map[int]func()

	mu    sync.Mutex
	nodes []*find.Node
	keys  map[string]find.Key // by name, after "3/" in database 3
}

func (r *result) Open(node *find.Node) find.Sink {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nodes = append(r.nodes, node)
	return r
}

func (r *result) Add(key *find.Key) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := strings.TrimPrefix(fmt.Sprintf("%d/%s", key.DB, key.Name), "0/")
	if _, ok := r.keys[name]; ok {
		r.t.Errorf("%s came twice", name)
		return nil
	}
	kept := *key
	kept.Name = nil
	r.keys[name] = kept
	if do := r.at[len(r.keys)]; do != nil {
		do()
	}
	return nil
}

func scanWith(ctx context.Context, t *testing.T, d *topology.Deployment, opts live.Options, at map[int]func()) *result {
	t.Helper()
	r := &result{t: t, at: at, keys: map[string]find.Key{}}
	if err := live.Scan(ctx, d, opts, r); err != nil {
		t.Fatal(err)
	}
	return r
}

func scan(t *testing.T, url string, opts live.Options) *result {
	t.Helper()
	return scanWith(t.Context(), t, redistest.Connect(t, url), opts, nil)
}

func (r *result) complete() bool {
	return !slices.ContainsFunc(r.nodes, func(n *find.Node) bool { return !n.Complete })
}

func (r *result) notes() (text string) {
	for _, node := range r.nodes {
		text += strings.Join(node.Notes, "\n")
	}
	return text
}

// want checks the number of keys (unless it is negative), completeness and phrases of the notes.
func (r *result) want(keys int, complete bool, notes ...string) {
	r.t.Helper()
	if keys >= 0 && len(r.keys) != keys || r.complete() != complete {
		r.t.Errorf("%d keys, complete=%t; want %d, %t. Notes: %s", len(r.keys), r.complete(), keys, complete, r.notes())
	}
	for _, note := range notes {
		if !strings.Contains(r.notes(), note) {
			r.t.Errorf("the notes lack %q: %s", note, r.notes())
		}
	}
}

// each runs n commands in a pipeline.
func each(t *testing.T, rdb redis.Cmdable, n int, command func(i int) []any) {
	t.Helper()
	pipe := rdb.Pipeline()
	for i := range n {
		pipe.Do(t.Context(), command(i)...)
	}
	if _, err := pipe.Exec(t.Context()); err != nil {
		t.Error(err)
	}
}

// fill sets n short strings.
func fill(t *testing.T, rdb redis.Cmdable, prefix string, n int) {
	t.Helper()
	each(t, rdb, n, func(i int) []any { return []any{"set", fmt.Sprint(prefix, i), i} })
}

// fillCollection gives a hash, set, sorted set, list or stream n elements of the given sizes.
func fillCollection(t *testing.T, rdb redis.Cmdable, kind, key string, n int, size func(i int) int) {
	t.Helper()
	each(t, rdb, n, func(i int) []any {
		value := fmt.Sprintf("%05d", i) + strings.Repeat("v", size(i)-5)
		return map[string][]any{
			"hash": {"hset", key, fmt.Sprintf("f%05d", i), value}, "set": {"sadd", key, value}, "zset": {"zadd", key, i, value},
			"list": {"rpush", key, value}, "stream": {"xadd", key, fmt.Sprint(i+1, "-0"), "f", value[1:]},
		}[kind]
	})
}

func all(size int) func(int) int { return func(int) int { return size } }

func exactMemory(t *testing.T, rdb *redis.Client, key string) int64 {
	t.Helper()
	return redistest.Must(t, rdb.MemoryUsage(t.Context(), key, 0)).Val()
}

func onEach(t *testing.T, versions []redistest.Version, test func(*testing.T, redistest.Version)) {
	t.Parallel()
	for _, version := range versions {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}
