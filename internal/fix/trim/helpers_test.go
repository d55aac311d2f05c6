package trim_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/trim"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// epoch is the time of element 0. Each later one is a second younger, and it is now the time of element 1000.
const epoch = 1_700_000_000

var now = time.Unix(epoch+1000, 0)

// olderThan is the age of element n, and so selects those before it.
func olderThan(n int) config.Duration { return config.Duration(now.Sub(time.Unix(int64(epoch+n), 0))) }

// rig is a deployment, with the client of an application.
type rig struct {
	*testing.T
	servers splittest.Servers
	d       *topology.Deployment
	app     redis.UniversalClient
}

func newRig(t *testing.T, servers splittest.Servers) *rig {
	return &rig{t, servers, redistest.Connect(t, servers.URL), servers.Client()}
}

func standalone(t *testing.T, args ...string) *rig {
	return newRig(t, splittest.Standalone(redistest.Start(t, args...)))
}

// onBoth runs a test on one server and on a cluster.
func onBoth(t *testing.T, test func(r *rig)) {
	t.Parallel()
	t.Run("server", func(t *testing.T) { t.Parallel(); test(standalone(t)) })
	t.Run("cluster", func(t *testing.T) { t.Parallel(); test(newRig(t, splittest.Cluster(redistest.StartCluster(t, 3, 0)))) })
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) options(retain config.Retain) trim.Options {
	r.Helper()
	choice, err := trim.Choose(retain, now, trim.AsFlag)
	r.check(err)
	opts := trim.Options{Choice: choice, Archiver: archive.New(r.d, nil, throttle.Work{}), Execute: true, Grace: time.Millisecond, Failed: func(err error) error { return err }}
	opts.Archiver.Batch = 150
	return opts
}

// storing adds a store to the options.
func (r *rig) storing(opts trim.Options) trim.Options {
	r.Helper()
	opts.StoreURL = "file://" + r.TempDir()
	store, err := archive.Open(r.Context(), opts.StoreURL)
	r.check(err)
	opts.Archiver.Store = store
	return opts
}

func (r *rig) trim(opts trim.Options, keys ...string) trim.Report {
	r.Helper()
	report, err := trim.Named(r.Context(), opts, keys...)
	r.check(err)
	return report
}

func (r *rig) preview(opts trim.Options, keys ...string) trim.Report {
	r.Helper()
	opts.Execute = false
	return r.trim(opts, keys...)
}

func (r *rig) do(args ...any) any {
	r.Helper()
	return redistest.Must(r.T, r.app.Do(r.Context(), args...)).Val()
}

// item is the i-th name or list item.
func item(i int) string { return fmt.Sprintf("%d:\x00\xff手机", epoch+i) }

func items(from, to int) (all []string) {
	for i := from; i < to; i++ {
		all = append(all, item(i))
	}
	return all
}

// id is that of a stream's i-th entry.
func id(i int) string { return fmt.Sprintf("%d000-0", epoch+i) }

func (r *rig) fill(key, keyType string, n int) {
	r.Helper()
	pipe := r.app.Pipeline()
	for i := range n {
		pipe.Do(r.Context(), map[string][]any{"hash": {"hset", key, item(i), epoch + i}, "set": {"sadd", key, item(i)}, "zset": {"zadd", key, epoch + i, item(i)},
			"list": {"rpush", key, item(i)}, "stream": {"xadd", key, id(i), "item", item(i)}}[keyType]...)
	}
	_, err := pipe.Exec(r.Context())
	r.check(err)
}

// content returns a key's names or items, the oldest first.
func (r *rig) content(key string) (all []string) {
	r.Helper()
	switch ctx := r.Context(); redistest.Must(r.T, r.app.Type(ctx, key)).Val() {
	case "list":
		return redistest.Must(r.T, r.app.LRange(ctx, key, 0, -1)).Val()
	case "zset":
		return redistest.Must(r.T, r.app.ZRange(ctx, key, 0, -1)).Val()
	case "stream":
		for _, entry := range redistest.Must(r.T, r.app.XRange(ctx, key, "-", "+")).Val() {
			all = append(all, entry.Values["item"].(string))
		}
	case "set":
		all = redistest.Must(r.T, r.app.SMembers(ctx, key)).Val()
	case "hash":
		all = redistest.Must(r.T, r.app.HKeys(ctx, key)).Val()
	}
	slices.Sort(all)
	return all
}

func (r *rig) want(key string, want []string) {
	r.Helper()
	if diff := cmp.Diff(want, r.content(key)); diff != "" {
		r.Fatalf("%s differs (-want +got):\n%.2000s", key, diff)
	}
}

func (r *rig) wantKeys(pattern string, want ...string) {
	r.Helper()
	got := splittest.NewOperator(r.T, r.servers).Keys(pattern)
	if slices.Sort(got); !slices.Equal(got, want) {
		r.Fatalf("the keys %s are %.1000q, want %.1000q", pattern, got, want)
	}
}

// watched is a connection that calls before ahead of each round trip.
type watched struct {
	upstream.Conn
	before func(calls []*upstream.Call)
}

func (c watched) Do(ctx context.Context, calls ...*upstream.Call) {
	c.before(calls)
	c.Conn.Do(ctx, calls...)
}

// atTrip has f happen just before the n-th round trip, and tells whether it has.
func atTrip(opts trim.Options, n int, f func()) (_ trim.Options, happened *bool) {
	happened = new(bool)
	opts.Archiver.Conn = watched{opts.Archiver.Conn, func([]*upstream.Call) {
		if n--; n == -1 {
			f()
			*happened = true
		}
	}}
	return opts, happened
}

// mortal returns options under which a run is killed after so many round trips.
func mortal(opts trim.Options, trips int) trim.Options {
	conn := &splittest.Mortal{Conn: opts.Archiver.Conn, Kill: func() {}}
	conn.Left.Store(int64(trips))
	opts.Archiver.Conn = conn
	return opts
}
