// Package splittest sets up splits on real servers for tests, and checks what applications saw of them.
package splittest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/traffic/hook"
)

// Servers is a standalone server, a cluster or a Sentinel group.
type Servers struct {
	URL string
	// Client returns a new client without keytamer, which is closed when the test ends.
	Client func() redis.UniversalClient
}

// Standalone returns one server as Servers.
func Standalone(s *redistest.Server) Servers {
	return Servers{s.URL(), func() redis.UniversalClient { return s.Client() }}
}

// Cluster returns a cluster as Servers.
func Cluster(c *redistest.Cluster) Servers {
	return Servers{c.URL(), func() redis.UniversalClient { return c.Client() }}
}

// Sentinel returns a Sentinel group as Servers.
func Sentinel(s *redistest.Sentinel) Servers {
	return Servers{s.URL(), func() redis.UniversalClient { return s.Client() }}
}

// Door returns a client whose commands go through keytamer, until the test ends.
type Door func(tb testing.TB, servers Servers, cfg config.Config) redis.UniversalClient

// Hook is the Door of a Go application.
func Hook(tb testing.TB, servers Servers, cfg config.Config) redis.UniversalClient {
	tb.Helper()
	rdb := servers.Client()
	e, err := hook.Attach(rdb, cfg)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(e.Close)
	return rdb
}

// Enforce returns a configuration that allows the keys of one pattern to be split.
func Enforce(match, keyType string, placement config.Placement) config.Config {
	return config.Config{Rules: []config.Rule{{Match: match, Type: keyType, Split: &config.Split{Mode: config.Enforce, Placement: placement}}}}
}

// Unthrottled keeps a test's migrator from pausing on a busy machine.
var Unthrottled = throttle.Limits{Latency: throttle.Off, ReplicaLag: throttle.Off, FreeMemory: throttle.Off}

// Operator takes keys through the phases, and fails the test on any error.
type Operator struct {
	*migrate.Migrator
	Deployment *topology.Deployment
	// Direct is a client without keytamer.
	Direct redis.UniversalClient
	tb     testing.TB
}

// NewOperator connects an Operator.
func NewOperator(tb testing.TB, servers Servers) *Operator {
	tb.Helper()
	d := redistest.Connect(tb, servers.URL)
	return &Operator{migrate.New(d, migrate.Options{Limits: Unthrottled}), d, servers.Client(), tb}
}

// In returns the same Operator for a subtest, which it fails in place of its own test.
func (o *Operator) In(tb testing.TB) *Operator {
	return &Operator{o.Migrator, o.Deployment, o.Direct, tb}
}

// Fixed returns a planner that gives every key one shape.
func Fixed(shape plan.Shape) migrate.Planner {
	return func(context.Context, string) (plan.Shape, error) { return shape, nil }
}

// Must fails the test if err is set.
func (o *Operator) Must(err error) {
	o.tb.Helper()
	if err != nil {
		o.tb.Fatal(err)
	}
}

// Begin turns dual write on, whatever the clients report, and copies nothing.
func (o *Operator) Begin(key string, shape plan.Shape) {
	o.tb.Helper()
	_, err := migrate.New(o.Deployment, migrate.Options{Force: true}).Begin(o.tb.Context(), key, shape)
	o.Must(err)
}

// Copy runs a migrator until a key that has begun is ready.
func (o *Operator) Copy(key string) {
	o.tb.Helper()
	o.Must(UntilReady(o.tb.Context(), o.Migrator, migrate.Subject{Name: key}, migrate.Start{}))
}

// UntilReady is Tend, which it stops when the subject is ready.
func UntilReady(ctx context.Context, m *migrate.Migrator, s migrate.Subject, start migrate.Start) error {
	ready := errors.New("ready")
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	_, err := m.Tend(ctx, s, start, func(int) { stop(ready) })
	if errors.Is(context.Cause(ctx), ready) {
		return nil
	}
	return err
}

// Read moves a key's read switch.
func (o *Operator) Read(key string, percent int) {
	o.tb.Helper()
	o.Must(o.SetRead(o.tb.Context(), migrate.Subject{Name: key}, percent))
}

// Complete takes a key that has begun through cleanup.
func (o *Operator) Complete(key string) {
	o.tb.Helper()
	o.Copy(key)
	o.Read(key, 100)
	o.Must(o.Finish(o.tb.Context(), migrate.Subject{Name: key}))
}

// Anchor returns a key's anchor, or nil.
func (o *Operator) Anchor(key string) *bucket.Anchor {
	o.tb.Helper()
	a, err := o.Store().Peek(o.tb.Context(), key)
	o.Must(err)
	return a
}

// Keys returns the names of the physical keys that match a pattern.
func (o *Operator) Keys(pattern string) (names []string) {
	o.tb.Helper()
	shards, err := o.Deployment.Shards(o.tb.Context())
	o.Must(err)
	for _, shard := range shards {
		names = append(names, redistest.Must(o.tb, o.Deployment.Node(shard.Primary).Keys(o.tb.Context(), pattern)).Val()...)
	}
	return names
}

// FlushAll empties every primary.
func (o *Operator) FlushAll() {
	o.tb.Helper()
	shards, err := o.Deployment.Shards(o.tb.Context())
	o.Must(err)
	for _, shard := range shards {
		redistest.Must(o.tb, o.Deployment.Node(shard.Primary).FlushAll(o.tb.Context()))
	}
}

// Fill adds the elements e0, e1, ... to a key. Each has its number as its value or score.
func Fill(tb testing.TB, rdb redis.UniversalClient, key, keyType string, elements int) {
	tb.Helper()
	for from := 0; from < elements; from += 1000 {
		args := []any{map[string]string{"hash": "hset", "set": "sadd", "zset": "zadd"}[keyType], key}
		for i := from; i < min(from+1000, elements); i++ {
			name := fmt.Sprint("e", i)
			args = append(args, map[string][]any{"hash": {name, i}, "set": {name}, "zset": {i, name}}[keyType]...)
		}
		redistest.Must(tb, rdb.Do(tb.Context(), args...))
	}
}
