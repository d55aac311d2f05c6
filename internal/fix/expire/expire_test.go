package expire_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/expire"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/window"
)

const day = 24 * time.Hour

func run(t *testing.T, s *splittest.Operator, opts expire.Options, pattern string) expire.Report {
	t.Helper()
	opts.TTL = day
	e, err := expire.New(s.Deployment, opts)
	s.Must(err)
	defer e.Close()
	s.Must(e.Matching(t.Context(), pattern))
	return e.Report
}

func fill(t *testing.T, rdb redis.UniversalClient, n int, each func(pipe redis.Pipeliner, key string)) []redis.Cmder {
	t.Helper()
	cmds, err := rdb.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
		for i := range n {
			each(pipe, fmt.Sprint("s:", i))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return cmds
}

func TestOnlyKeysWithoutATTLGetOne(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) splittest.Servers{
		"default": func(t *testing.T) splittest.Servers { return splittest.Standalone(redistest.Start(t)) },
		"6.2":     func(t *testing.T) splittest.Servers { return splittest.Standalone(redistest.Redis62.Start(t)) },
		"valkey":  func(t *testing.T) splittest.Servers { return splittest.Standalone(redistest.Valkey91.Start(t)) },
		"cluster": func(t *testing.T) splittest.Servers { return splittest.Cluster(redistest.StartCluster(t, 2, 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const n = 7000 // enough for a survey
			s, ctx := splittest.NewOperator(t, start(t)), t.Context()
			fill(t, s.Direct, n, func(pipe redis.Pipeliner, key string) { pipe.Set(ctx, key, 1, 0) })
			kept := map[string]time.Duration{"s:short": time.Hour, "s:long": 9 * day, "s:skipped": 0, "other": 0}
			for key, ttl := range kept {
				redistest.Must(t, s.Direct.Set(ctx, key, 1, ttl))
			}
			opts := expire.Options{Spread: expire.DefaultSpread, Skip: func(key string) bool { return key == "s:skipped" }}
			if r := run(t, s, opts, "s:*"); r.KeysTotal != n || r.WithTTL != 2 || r.MemoryBytes < 20*n || s.Direct.TTL(ctx, "s:1").Val() != -1 {
				t.Errorf("the preview gives %+v, or has set a TTL", r)
			}
			opts.Execute = true
			if r := run(t, s, opts, "s:*"); r.KeysTotal != n || r.Latest.Sub(r.Earliest) < day/10 {
				t.Errorf("the run gives %+v", r)
			}
			var ttls []time.Duration
			for _, cmd := range fill(t, s.Direct, n, func(pipe redis.Pipeliner, key string) { pipe.TTL(ctx, key) }) {
				ttls = append(ttls, cmd.(*redis.DurationCmd).Val())
			}
			if least, most := slices.Min(ttls), slices.Max(ttls); least < day-time.Hour || most > day+day/10 || most-least < 2*time.Hour {
				t.Errorf("the TTLs are from %s to %s", least, most)
			}
			for key, want := range kept {
				if got := s.Direct.TTL(ctx, key).Val(); got > want || got < want-time.Hour/2 {
					t.Errorf("%s has the TTL %s, want %s", key, got, want)
				}
			}
		})
	}
}

func TestATTLThatIsSetMeanwhileStays(t *testing.T) {
	t.Parallel()
	for _, version := range []redistest.Version{redistest.Default, redistest.Redis62} {
		server := version.Start(t)
		s, rdb := splittest.NewOperator(t, splittest.Standalone(server)), server.Client()
		redistest.Must(t, rdb.Set(t.Context(), "key", strings.Repeat("x", 2<<20), 0))
		// The last questions about a big string, before it gets its TTL, go through the deployment's client.
		s.Deployment.Client.AddHook(afterEach(func(cmd redis.Cmder) {
			if cmd.Name() == "getrange" || cmd.Name() == "strlen" {
				rdb.Expire(t.Context(), "key", time.Hour)
			}
		}))
		if r := run(t, s, expire.Options{Execute: true}, "*"); r.WithTTL != 1 || rdb.TTL(t.Context(), "key").Val() > time.Hour {
			t.Errorf("%s has replaced the TTL: %+v", version, r)
		}
	}
}

type afterEach func(redis.Cmder)

func (afterEach) DialHook(next redis.DialHook) redis.DialHook { return next }

func (afterEach) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (f afterEach) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer f(cmd)
		return next(ctx, cmd)
	}
}

func TestEveryForm(t *testing.T) {
	t.Parallel()
	cfg := config.Config{Rules: slices.Concat(splittest.Enforce("list:*", "list", "").Rules, splittest.Enforce("hash:*", "hash", "").Rules,
		[]config.Rule{{Match: "string:*", Type: "string", Chunk: &config.Chunk{Size: config.KB}}})}
	for _, servers := range []splittest.Servers{splittest.Standalone(redistest.Redis62.Start(t)), splittest.Cluster(redistest.StartCluster(t, 2, 0))} {
		s, app, ctx := splittest.NewOperator(t, servers), splittest.Hook(t, servers, cfg), t.Context()
		for _, has := range []string{"none", "hour"} {
			redistest.Must(t, app.Set(ctx, "string:"+has, strings.Repeat("text", 1000), 0))
			redistest.Must(t, s.Direct.RPush(ctx, "list:"+has, 1, 2, 3))
			_, err := s.With(migrate.Options{Force: true}).Convert(ctx, migrate.Subject{Name: "list:" + has}, migrate.Conversion{Type: "list", Config: &cfg})
			s.Must(err)
			splittest.Fill(t, s.Direct, "hash:"+has, "hash", 10)
			s.Begin("hash:"+has, plan.Shape{Type: "hash", Buckets: 4, Lanes: 2})
			s.Complete("hash:" + has)
		}
		for _, kind := range []string{"string", "list", "hash"} {
			redistest.Must(t, app.Expire(ctx, kind+":hour", time.Hour))
		}
		feed, err := window.NewFeed(s.Direct, "feed", window.Options{Period: window.Day, Zone: time.UTC, Keep: window.Forever})
		s.Must(err)
		s.Must(feed.Add(ctx, time.Now(), "new"))
		redistest.Must(t, s.Direct.RPush(ctx, "feed", "older"))
		redistest.Must(t, s.Direct.Set(ctx, "{feed}:note", "not a window", 0))
		redistest.Must(t, s.Direct.HSet(ctx, "archived", "f", "v"))
		redistest.Must(t, s.Direct.HSet(ctx, cold.Keys("archived")[1], "through", 1))

		for _, execute := range []bool{false, true} {
			if r := run(t, s, expire.Options{Execute: execute}, "*"); r.KeysTotal != 4 || r.WithTTL != 3 || r.InWindows != 3 || r.ReadThrough != 1 {
				t.Errorf("with execute %v the report is %+v", execute, r)
			}
		}
		for _, kind := range []string{"string", "list", "hash"} {
			if given, kept := app.TTL(ctx, kind+":none").Val(), app.TTL(ctx, kind+":hour").Val(); given < day-time.Hour || kept > time.Hour {
				t.Errorf("the TTLs of a %s are %s and %s", kind, given, kept)
			}
		}
		for _, key := range slices.Concat(s.Keys("*feed*"), s.Keys("*archived"), s.Keys(keyname.OwnPrefix+"index:[0-9]*")) {
			if has := s.Direct.TTL(ctx, key).Val() > 0; has != (key == "{feed}:note") {
				t.Errorf("whether %s has a TTL: %v", key, has)
			}
		}
	}
}

func TestKeysThatWouldStallTheServerAreHeldBack(t *testing.T) {
	t.Parallel()
	s, ctx := splittest.NewOperator(t, splittest.Standalone(redistest.Start(t))), t.Context()
	splittest.Fill(t, s.Direct, "many", "hash", 30_000)
	redistest.Must(t, s.Direct.SetRange(ctx, "string:2", 2<<20, "x"))
	redistest.Must(t, s.Direct.SetRange(ctx, "string:20", 20<<20, "x"))
	want := func(opts expire.Options, given, tooBig int64) {
		t.Helper()
		if r := run(t, s, opts, "*"); r.KeysTotal != given || r.TooBig != tooBig || int64(len(r.Big)) != tooBig {
			t.Errorf("the report is %+v, want %d keys given a TTL and %d too big", r, given, tooBig)
		}
	}
	want(expire.Options{Execute: true}, 1, 2)
	redistest.Must(t, s.Direct.Do(ctx, "acl", "setuser", "default", "-memory"))
	want(expire.Options{Execute: true}, 0, 2)
	redistest.Must(t, s.Direct.ConfigSet(ctx, "lazyfree-lazy-expire", "yes"))
	want(expire.Options{Execute: true}, 1, 1)
	want(expire.Options{Execute: true, Force: true}, 1, 0)
}
