package archive_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/fix/remove"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

var everything = archive.Selection{Through: true}

func readsThrough(url string) config.Config {
	return config.Config{Rules: []config.Rule{{Match: "cold:*", Type: "hash", Archive: &config.Archive{Store: url}, Split: &config.Split{Mode: config.Enforce}}}}
}

func throughProxy(tb testing.TB, servers splittest.Servers, cfg config.Config) redis.UniversalClient {
	return proxytest.Start(tb, servers.URL, cfg, proxy.Options{}).Client(3)
}

// readThroughTwin sends the same commands to a plain hash, and to one whose fields are
// archived and restored all the while by runs that are killed at random. Before each run it calls prepare, unless that is nil.
func readThroughTwin(r *rig, servers splittest.Servers, door splittest.Door, prepare func(key string)) {
	ctx, rng, app := r.t.Context(), rand.New(rand.NewPCG(6, 6)), door(r.t, servers, readsThrough(r.url))
	r.Batch = 4
	field := func() string { return item(rng.IntN(10)) }
	traffic := func() {
		pipe := app.Pipeline()
		var got, want []*redis.Cmd
		for range 1 + rng.IntN(6) {
			args := [][]any{{"hget", field()}, {"hmget", field(), field(), field()}, {"hexists", field()}, {"hstrlen", field()},
				{"hdel", field(), field()}, {"hsetnx", field(), "word"}, {"hincrby", field(), 1<<53 + 1}, {"hincrby", field(), -3},
				{"hincrbyfloat", field(), 0.5}, {"hmset", field(), rng.IntN(100), field(), ""}, {"hget"}}[rng.IntN(11)]
			got = append(got, pipe.Do(ctx, append([]any{args[0], "cold:1"}, args[1:]...)...))
			want = append(want, r.app.Do(ctx, append([]any{args[0], "plain"}, args[1:]...)...))
		}
		_, _ = pipe.Exec(ctx) // errors are compared too
		for i := range got {
			if fmt.Sprint(got[i].Result()) != fmt.Sprint(want[i].Result()) {
				r.t.Fatalf("%q, want %q", got[i], want[i])
			}
		}
	}
	archived := int64(0)
	for round := range 60 {
		if prepare != nil {
			redistest.Must(r.t, app.HSet(ctx, "cold:1", "there", "")) // a key must exist to be split
			r.do("hset", "plain", "there", "")
			prepare("cold:1")
		}
		traffic()
		conn := &splittest.Mortal{Conn: r.Conn, Kill: func() {}}
		conn.Left.Store(int64(rng.IntN(40)))
		if prepare != nil { // a run on a split key makes more calls
			conn.Left.Store(int64(rng.IntN(250)))
		}
		a := r.Archiver
		a.Conn = interleaved{conn, func() {
			if rng.IntN(5) == 0 {
				traffic()
			}
		}}
		result, err := archive.Result{}, error(nil)
		switch round % 10 {
		case 4, 8:
			_, err = a.Restore(ctx, "cold:1")
		case 9:
			redistest.Must(r.t, app.Del(ctx, "cold:1", "plain"))
		default:
			result, err = a.Run(ctx, "cold:1", everything)
		}
		if archived += result.Elements; !errors.Is(err, splittest.ErrKilled) && !errors.Is(err, archive.ErrNothing) && !errors.Is(err, archive.ErrNoKey) {
			r.must(result, err)
		}
		if round%20 == 16 {
			_, _ = r.Restore(ctx, "cold:1") // there may be nothing
			seen := *r
			seen.app = app
			seen.wantContent("cold:1", r.content("plain"))
		}
	}
	if archived < 30 {
		r.t.Errorf("only %d fields were ever archived", archived)
	}
}

func TestReadThroughProxyOnCluster(t *testing.T) {
	t.Parallel()
	servers := splittest.Cluster(redistest.StartCluster(t, 3, 0))
	readThroughTwin(onSQLite(t, servers), servers, throughProxy, nil)
}

// nextPhase returns a function that takes a hash one phase further through a split, a resize and a merge, and then begins again.
func nextPhase(t *testing.T, servers splittest.Servers) func(key string) {
	operator := splittest.NewOperator(t, servers)
	return func(key string) {
		switch a := operator.Anchor(key); {
		case a == nil:
			operator.Begin(key, plan.Shape{Type: "hash", Buckets: 4, Lanes: 4, Placement: config.Together})
		case !a.Moving() && a.Old.Buckets == 4:
			operator.Begin(key, shapes["together"])
		case !a.Moving():
			operator.Begin(key, shapes["merged"])
		case !a.Ready:
			operator.Copy(key)
			operator.Read(key, 50)
		default:
			operator.Complete(key)
		}
	}
}

func TestReadThroughInEveryPhase(t *testing.T) {
	t.Parallel()
	cluster, old := splittest.Cluster(redistest.StartCluster(t, 3, 0)), splittest.Standalone(redistest.Redis62.Start(t))
	readThroughTwin(onSQLite(t, cluster), cluster, throughProxy, nextPhase(t, cluster))
	readThroughTwin(onSQLite(t, old), old, splittest.Hook, nextPhase(t, old))
}

// Writers, an archiver and a migrator all run at once. Each writer adds to shared counters, and is alone in setting and deleting a field.
func TestCountsStayRightWhileAHashIsSplitAndArchived(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	r, advance := onSQLite(t, servers), nextPhase(t, servers)
	const key = "cold:counts"
	r.do("hset", key, "kept", "")
	var sent [20]atomic.Int64
	var moved atomic.Int64
	var stop atomic.Bool
	var workers sync.WaitGroup
	finish := sync.OnceFunc(func() { stop.Store(true); workers.Wait() })
	defer finish()
	failed := func(err error) bool { // with ErrStore the command has not run
		if err != nil && !errors.Is(err, cold.ErrStore) && !errors.Is(err, archive.ErrNothing) {
			t.Error(err)
		}
		return err != nil
	}
	apps := []redis.UniversalClient{splittest.Hook(t, servers, readsThrough(r.url)), throughProxy(t, servers, readsThrough(r.url))}
	for w, app := range apps {
		workers.Go(func() {
			own := map[string]int64{}
			for rng := rand.New(rand.NewPCG(uint64(w), 1)); !stop.Load() && !t.Failed(); {
				i, field := rng.IntN(len(sent)), fmt.Sprint("own", w, ":", rng.IntN(10))
				if !failed(app.HIncrBy(ctx, key, fmt.Sprint(i), 1).Err()) {
					sent[i].Add(1)
				}
				if rng.IntN(3) == 0 {
					if n, err := app.HDel(ctx, key, field).Result(); !failed(err) {
						if n != min(own[field], 1) {
							t.Errorf("HDEL of %s = %d while it was %d", field, n, own[field])
						}
						own[field] = 0
					}
				} else if n, err := app.HIncrBy(ctx, key, field, 1).Result(); !failed(err) {
					own[field]++
					if n != own[field] {
						t.Errorf("%s is %d, want %d", field, n, own[field])
					}
				}
			}
		})
	}
	workers.Go(func() {
		for round := 1; !stop.Load() && !t.Failed(); round++ {
			result, err := r.Run(ctx, key, archive.Selection{Through: true, Keep: []string{"kept"}})
			moved.Add(result.Elements)
			if !failed(err) && round%4 == 0 {
				_, err = r.Restore(ctx, key)
				failed(err)
			}
		}
	})
	for range 18 {
		before := moved.Load()
		advance(key)
		redistest.Eventually(t, "fields are archived in this phase", func() bool { return moved.Load() > before+40 || t.Failed() })
	}
	finish()
	for i := range sent {
		if got, _ := apps[0].HGet(ctx, key, fmt.Sprint(i)).Int64(); got != sent[i].Load() {
			t.Errorf("counter %d is %d after %d increments", i, got, sent[i].Load())
		}
	}
}

func TestASpreadHashIsNeverReadThrough(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Cluster(redistest.StartCluster(t, 3, 0)), t.Context()
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	app := splittest.Hook(t, servers, readsThrough(r.url))
	for _, change := range []func(*config.Split){
		func(s *config.Split) { s.Placement = config.Spread },
		func(s *config.Split) {
			s.Groups = []config.Group{{Name: "g", Fields: []string{"f"}, TTL: config.Duration(time.Hour)}}
		},
	} {
		cfg := readsThrough(r.url)
		change(cfg.Rules[0].Split)
		splittest.WantError(t, cfg.Validate(), "archive", "cannot go with")
	}

	r.fill("cold:spread", "hash", 10)
	operator.Begin("cold:spread", shapes["spread"])
	_, err := r.Run(ctx, "cold:spread", everything)
	splittest.WantError(t, err, "--placement together")
	if app.HGet(ctx, "cold:spread", item(1)).Val() != item(1) || app.Del(ctx, "cold:spread").Val() != 1 || len(operator.Keys("*:b*:cold:spread")) > 0 {
		t.Error("a spread hash without archived fields is not served")
	}

	r.fill("cold:through", "hash", 10)
	r.must(r.Run(ctx, "cold:through", archive.Selection{Through: true, Keep: []string{"*1:*"}}))
	_, err = operator.With(migrate.Options{Force: true}).Begin(ctx, "cold:through", shapes["spread"])
	splittest.WantError(t, err, "--placement together")

	// A migrator that looked before the run began does spread it.
	shards, err := operator.Deployment.Shards(ctx)
	check(t, err)
	_, err = operator.Store().Start(ctx, "cold:through", "hash", 4, shapes["spread"].Layout("cold:through", shards))
	check(t, err)
	splittest.WantError(t, app.HGet(ctx, "cold:through", item(2)).Err(), "KTREFUSED", "archive restore")
	r.must(r.Restore(ctx, "cold:through"))
	if got, err := app.HGet(ctx, "cold:through", item(2)).Result(); got != item(2) {
		t.Errorf("after a restore, HGET = %q, %v", got, err)
	}
}

func TestDeleteTakesTheArchivedFieldsOfASplitHash(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	r.fill("cold:1", "hash", 10)
	operator.Begin("cold:1", shapes["together"])
	r.must(r.Run(ctx, "cold:1", everything))
	remover, err := remove.New(ctx, r.Deployment, remove.Options{Execute: true, Failed: func(err error) error { return err }})
	check(t, err)
	defer remover.Close()
	check(t, remover.Named(ctx, "cold:1"))
	if got, err := splittest.Hook(t, servers, readsThrough(r.url)).HGet(ctx, "cold:1", item(1)).Result(); !errors.Is(err, redis.Nil) {
		t.Errorf("after delete, HGET = %q, %v", got, err)
	}
}

func TestNoIncrementIsLost(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	r := onSQLite(t, servers)
	app := splittest.Hook(t, servers, readsThrough(r.url))
	var sent [40]atomic.Int64
	var stop atomic.Bool
	var writers sync.WaitGroup
	for w := range 3 {
		writers.Go(func() {
			for rng := rand.New(rand.NewPCG(uint64(w), 1)); !stop.Load(); {
				i := rng.IntN(len(sent))
				if err := app.HIncrBy(ctx, "cold:counts", fmt.Sprint(i), 1).Err(); err == nil {
					sent[i].Add(1)
				} else if !errors.Is(err, cold.ErrStore) {
					t.Error(err)
					return
				}
			}
		})
	}
	for moved, round := int64(0), 1; moved < 500 && !t.Failed(); round++ {
		result, err := r.Run(ctx, "cold:counts", everything)
		if moved += result.Elements; err == nil && round%5 == 0 {
			_, err = r.Restore(ctx, "cold:counts")
		}
		if err != nil && !errors.Is(err, archive.ErrNoKey) && !errors.Is(err, archive.ErrNothing) {
			t.Error(err)
		}
	}
	stop.Store(true)
	writers.Wait()
	for i := range sent {
		if got, _ := app.HGet(ctx, "cold:counts", fmt.Sprint(i)).Int64(); got != sent[i].Load() {
			t.Errorf("counter %d is %d after %d increments", i, got, sent[i].Load())
		}
	}
}

func TestReadThroughRefuses(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	r := onSQLite(t, servers)
	r.fill("cold:1", "hash", 300)
	r.must(r.Run(ctx, "cold:1", everything))
	for name, door := range map[string]splittest.Door{"hook": splittest.Hook, "proxy": throughProxy} {
		app := door(t, servers, readsThrough(r.url))
		_, txErr := app.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.HIncrBy(ctx, "cold:1", "n", 1).Err() })
		for _, err := range []error{txErr, app.Do(ctx, "expire", "cold:1", 10).Err(), app.Eval(ctx, "return 1", []string{"cold:1"}).Err()} {
			if err == nil || !strings.HasPrefix(err.Error(), string(form.ErrRefused)) {
				t.Errorf("%s: %v, want a refusal", name, err)
			}
		}
		var fields []string
		for i := range 301 {
			fields = append(fields, item(i))
		}
		if got := app.HMGet(ctx, "cold:1", fields...).Val(); len(got) != 301 || got[299] != item(299) || got[300] != nil {
			t.Errorf("%s: a long HMGET gave %.3q...", name, got)
		}

		// Without its store a client must fail, rather than take an archived field for a missing one.
		lost := door(t, servers, readsThrough(r.url+"/gone"))
		redistest.Must(t, lost.HSet(ctx, "cold:1", "live", 1))
		redistest.Must(t, lost.HGet(ctx, "cold:1", "live"))
		if err := lost.HIncrBy(ctx, "cold:1", item(1), 1).Err(); err == nil || !strings.HasPrefix(err.Error(), string(cold.ErrStore)) {
			t.Errorf("%s without its store: %v", name, err)
		}
	}
	r.do("expire", "cold:1", 100_000)
	if _, err := r.Run(ctx, "cold:1", everything); err == nil || !strings.Contains(err.Error(), "TTL") {
		t.Errorf("Run on a key that expires: %v", err)
	}
}
