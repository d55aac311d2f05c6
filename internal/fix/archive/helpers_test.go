package archive_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/stamp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// epoch is the time of element 0. Each later one is a second younger.
const epoch = 1_700_000_000

// rig is an Archiver with the client of an application beside it.
type rig struct {
	archive.Archiver
	t   *testing.T
	app redis.UniversalClient
	url string
}

func newRig(t *testing.T, servers splittest.Servers, url string) *rig {
	t.Helper()
	store, err := archive.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	conn := &goredis.Conn{Client: servers.Client()}
	return &rig{archive.Archiver{Deployment: redistest.Connect(t, servers.URL), Conn: conn, Server: servers.URL, Store: store, Batch: 150}, t, servers.Client(), url}
}

func (r *rig) must(result archive.Result, err error) archive.Result {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
	return result
}

func (r *rig) do(args ...any) {
	r.t.Helper()
	redistest.Must(r.t, r.app.Do(r.t.Context(), args...))
}

// item is the i-th name or list item. It has bytes that no store may mangle.
func item(i int) string { return fmt.Sprintf("%d:\x00\xff\t\n\\'?手机", epoch+i) }

// olderThan selects the first n items.
func olderThan(n int) archive.Selection {
	source, _ := stamp.Parse(`value:^\d+`)
	return archive.Selection{Before: time.Unix(int64(epoch+n), 0), Time: source, Zone: time.UTC}
}

func (r *rig) fill(key, keyType string, n int) {
	r.t.Helper()
	args := []any{map[string]string{"hash": "hset", "set": "sadd", "zset": "zadd", "list": "lpush"}[keyType], key}
	for i := range n {
		switch keyType {
		case "hash":
			args = append(args, item(i))
		case "zset":
			args = append(args, float64(i)/3)
		}
		args = append(args, item(i))
	}
	r.do(args...)
}

// content returns all that the application sees of a key.
func (r *rig) content(key string) (lines []string) {
	r.t.Helper()
	switch ctx := r.t.Context(); redistest.Must(r.t, r.app.Type(ctx, key)).Val() {
	case "list":
		return redistest.Must(r.t, r.app.LRange(ctx, key, 0, -1)).Val()
	case "string":
		return []string{r.app.Get(ctx, key).Val()}
	case "stream":
		return []string{fmt.Sprint(r.app.XRange(ctx, key, "-", "+").Val())}
	case "set":
		lines = redistest.Must(r.t, r.app.SMembers(ctx, key)).Val()
	case "hash":
		for field, value := range redistest.Must(r.t, r.app.HGetAll(ctx, key)).Val() {
			lines = append(lines, field+"="+value)
		}
	case "zset":
		for _, z := range redistest.Must(r.t, r.app.ZRangeWithScores(ctx, key, 0, -1)).Val() {
			lines = append(lines, fmt.Sprint(z))
		}
	}
	slices.Sort(lines)
	return lines
}

func (r *rig) wantContent(key string, want []string) {
	r.t.Helper()
	if diff := cmp.Diff(want, r.content(key)); diff != "" {
		r.t.Fatalf("%s differs (-want +got):\n%.2000s", key, diff)
	}
}

// wantCounts checks how many elements are in Redis and in the store, and that no batch is pending.
func (r *rig) wantCounts(key string, inRedis, inStore int) {
	r.t.Helper()
	batches, err := r.Store.Batches(r.t.Context(), archive.Key{Name: key})
	stored := 0
	for _, b := range batches {
		elements, err := r.Store.Read(r.t.Context(), archive.Key{Name: key}, b)
		if stored += len(elements); err != nil || b.Pending || len(elements) != b.Count {
			r.t.Fatalf("%s: batch %+v has %d elements, %v", key, b, len(elements), err)
		}
	}
	if live := len(r.content(key)); err != nil || live != inRedis || stored != inStore {
		r.t.Fatalf("%s has %d in Redis and %d in the store (%v), want %d and %d", key, live, stored, err, inRedis, inStore)
	}
}

// spied is a store that calls before and after round each write. If before fails, the write is not made.
type spied struct {
	archive.Store
	before, after func() error
}

func (s spied) write(write func() error) error {
	for _, step := range []func() error{s.before, write, s.after} {
		if step != nil {
			if err := step(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s spied) Put(ctx context.Context, key archive.Key, b archive.Batch, elements []cold.Element) error {
	return s.write(func() error { return s.Store.Put(ctx, key, b, elements) })
}

func (s spied) Settle(ctx context.Context, key archive.Key, b archive.Batch, receipt string) error {
	return s.write(func() error { return s.Store.Settle(ctx, key, b, receipt) })
}

func (s spied) Drop(ctx context.Context, key archive.Key, seq int64) error {
	return s.write(func() error { return s.Store.Drop(ctx, key, seq) })
}

// meanwhile returns an Archiver that calls f once, after its first write to the store.
func (r *rig) meanwhile(f func()) *archive.Archiver {
	a := r.Archiver
	a.Store = spied{Store: r.Store, after: func() error {
		if first := f; first != nil {
			f = nil
			first()
		}
		return nil
	}}
	return &a
}

// mortal returns an Archiver that is killed after so many calls to Redis and writes to the store.
func (r *rig) mortal(calls int) *archive.Archiver {
	a, conn := r.Archiver, &splittest.Mortal{Conn: r.Conn, Kill: func() {}}
	conn.Left.Store(int64(calls))
	a.Conn, a.Store = conn, spied{Store: r.Store, before: func() error {
		if conn.Left.Add(-1) < 0 {
			return splittest.ErrKilled
		}
		return nil
	}}
	return &a
}

// interleaved is a connection that lets something else happen before and after each round trip.
type interleaved struct {
	upstream.Conn
	other func()
}

func (c interleaved) Do(ctx context.Context, calls ...*upstream.Call) {
	c.other()
	c.Conn.Do(ctx, calls...)
	c.other()
}
