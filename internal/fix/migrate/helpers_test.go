package migrate_test

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

const (
	key    = "profile:tags"
	fields = 1000
)

var (
	subject = migrate.Subject{Name: key}
	shape   = plan.Shape{Type: "hash", Buckets: 16, Lanes: 4, Placement: config.Together}
	whole   = plan.Shape{Type: "hash", Lanes: 4, Placement: config.Together}
	start   = migrate.Start{Planner: splittest.Fixed(shape)}
)

// site is a server with a filled hash, its operator and an application.
type site struct {
	*splittest.Operator
	t       *testing.T
	server  *redistest.Server
	servers splittest.Servers
	app     redis.UniversalClient
}

func bareSite(t *testing.T, version redistest.Version) *site {
	t.Helper()
	server := version.Start(t)
	servers := splittest.Standalone(server)
	s := &site{Operator: splittest.NewOperator(t, servers), t: t, server: server, servers: servers}
	splittest.Fill(t, s.Direct, key, "hash", fields)
	return s
}

func newSite(t *testing.T) *site {
	t.Helper()
	return bareSite(t, redistest.Default).withApp()
}

func (s *site) withApp() *site {
	s.t.Helper()
	s.app = splittest.Hook(s.t, s.servers, splittest.Enforce("profile:*", "hash", config.Together))
	redistest.Eventually(s.t, "the application has reported", func() bool { return s.Status(subject).Clients[config.Enforce] > 0 })
	return s
}

// ready takes the key to a position of the read switch.
func (s *site) ready(percent int) *site {
	s.t.Helper()
	s.Begin(key, shape)
	s.Copy(key)
	s.Read(key, percent)
	return s
}

// do sends a command past keytamer.
func (s *site) do(args ...any) any {
	s.t.Helper()
	return redistest.Must(s.t, s.Direct.Do(s.t.Context(), args...)).Val()
}

func (s *site) forced() *migrate.Migrator { return s.With(migrate.Options{Force: true}) }

// bucketOf returns the physical key that holds a field on one side.
func (s *site) bucketOf(side bucket.Side, field string) string {
	a, hash := s.Anchor(key), bucket.Hash(field)
	lane := bucket.Lane{Anchor: a, Side: side, Number: a.LaneOf(hash)}
	return lane.Bucket(lane.Index(hash))
}

// lose removes every part of one side.
func (s *site) lose(side bucket.Side) {
	for _, name := range s.Keys("kt:{*}:" + s.Anchor(key).Layout(side).ID + ":*") {
		s.do("del", name)
	}
}

// restart restarts the server with all its data.
func (s *site) restart() {
	s.do("save")
	s.Must(s.server.Restart(s.t.Context()))
	redistest.Eventually(s.t, "the server has loaded", func() bool { return s.Direct.Ping(s.t.Context()).Err() == nil })
}

// tend runs a standing migrator.
func tend(t *testing.T, op *splittest.Operator, s migrate.Subject, start migrate.Start, opts migrate.Options) (*splittest.Task, *splittest.Log) {
	log := new(splittest.Log)
	opts.Observer = log
	return splittest.Go(t, func(ctx context.Context) error {
		_, err := op.With(opts).Tend(ctx, s, start, func(keys int) { log.Printf("ready: %d.", keys) })
		return err
	}), log
}

// wantFilled fails the test unless a hash is as Fill has made it.
func wantFilled(t *testing.T, rdb redis.UniversalClient, key string, n int) {
	t.Helper()
	all := redistest.Must(t, rdb.HGetAll(t.Context(), key)).Val()
	if len(all) != n {
		t.Fatalf("%s has %d fields, want %d", key, len(all), n)
	}
	for i := range n {
		if got := all[fmt.Sprint("e", i)]; got != strconv.Itoa(i) {
			t.Fatalf("e%d of %s is %q", i, key, got)
		}
	}
}

// wantNoTrace fails the test if a part, a job or an index entry is left.
func (s *site) wantNoTrace() {
	s.t.Helper()
	if left := s.Keys("kt:[{ji]*"); len(left) > 0 {
		s.t.Errorf("left behind: %q", left)
	}
}

func want[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}
