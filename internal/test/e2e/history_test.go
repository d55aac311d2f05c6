package e2e

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

const (
	historyKey    = "profile:tags"
	historyFields = 2000
	busyFields    = 300
)

var (
	historySubject = migrate.Subject{Name: historyKey}
	historyShape   = plan.Shape{Type: "hash", Buckets: 64, Lanes: 16, Placement: config.Spread}
)

// untilItSurvives runs a command with a migrator that is killed after a random number
// of calls, again and again, each time with a longer life. It returns how many died.
func untilItSurvives(t *testing.T, op *splittest.Operator, conn upstream.Conn, rng *rand.Rand, command func(context.Context, *migrate.Migrator) error) (kills int) {
	t.Helper()
	for life := 60; ; life += life / 4 {
		ctx, kill := context.WithCancel(t.Context())
		mortal := &splittest.Mortal{Conn: conn, Kill: kill}
		mortal.Left.Store(int64(rng.IntN(life)))
		err := command(ctx, migrate.New(op.Deployment, migrate.Options{Conn: mortal, Limits: splittest.Unthrottled}))
		killed := ctx.Err() != nil
		if kill(); !killed {
			if err != nil && (kills == 0 || !errors.Is(err, migrate.ErrNothing)) {
				t.Fatal(err)
			}
			return kills
		}
		kills++
	}
}

func TestNothingIsLostWhileMigratorsAreKilled(t *testing.T) {
	redistest.Slow(t)
	t.Run("spread over a cluster", func(t *testing.T) {
		t.Parallel()
		splitWithKilledMigrators(t, splittest.Cluster(redistest.StartCluster(t, 3, 0)), config.Spread, 2)
	})
	t.Run("on one server, where callers share scripts", func(t *testing.T) {
		t.Parallel()
		splitWithKilledMigrators(t, splittest.Standalone(redistest.Start(t)), config.Together, 6)
	})
}

func splitWithKilledMigrators(t *testing.T, servers splittest.Servers, placement config.Placement, callersEach int) {
	op, rng, shape := splittest.NewOperator(t, servers), rand.New(rand.NewPCG(7, 7)), historyShape
	shape.Placement = placement
	splittest.Fill(t, op.Direct, historyKey, "hash", historyFields)
	var clients []redis.UniversalClient
	for range 2 { // every door at once, each client with its own idea of who owns what
		for _, door := range doortest.All {
			rdb := door(t, servers, splittest.Enforce("profile:*", "hash", placement))
			clients = append(clients, slices.Repeat([]redis.UniversalClient{rdb}, callersEach)...)
		}
	}
	redistest.Eventually(t, "the clients have reported", func() bool { return op.Check(t.Context(), historyKey, shape) == nil })
	load := splittest.StartWorkload(historyKey, busyFields, 1, 200*time.Microsecond, clients...)
	defer load.Stop()

	// A standing migrator keeps the journals short, as it would in production, and is killed too.
	standing, stopStanding := context.WithCancel(t.Context())
	stood := make(chan struct{})
	conn, kills := &goredis.Conn{Client: op.Deployment.Client}, 0
	do := func(command func(context.Context, *migrate.Migrator) error) {
		load.Await(200)
		kills += untilItSurvives(t, op, conn, rng, command)
	}
	do(func(ctx context.Context, m *migrate.Migrator) error {
		return splittest.UntilReady(ctx, m, historySubject, migrate.Start{Planner: splittest.Fixed(shape)})
	})
	go func() {
		defer close(stood)
		for rng := rand.New(rand.NewPCG(8, 8)); standing.Err() == nil; time.Sleep(10 * time.Millisecond) {
			ctx, kill := context.WithCancel(standing)
			mortal := &splittest.Mortal{Conn: conn, Kill: kill}
			mortal.Left.Store(int64(rng.IntN(300)))
			m := migrate.New(op.Deployment, migrate.Options{Conn: mortal, Limits: splittest.Unthrottled})
			_, _ = m.Tend(ctx, historySubject, migrate.Start{}, func(int) {}) // it is there to be killed
			kill()
		}
	}()
	defer func() { stopStanding(); <-stood }()
	for _, percent := range []int{5, 20, 50, 100, 0, 50, 100} {
		do(func(ctx context.Context, m *migrate.Migrator) error { return m.SetRead(ctx, historySubject, percent) })
	}
	do(func(ctx context.Context, m *migrate.Migrator) error { return m.Finish(ctx, historySubject) })
	load.Await(200)

	if a := op.Anchor(historyKey); a.Phase() != bucket.Done || a.Old.Buckets != 64 {
		t.Errorf("the split ended in %s with %d buckets", a.Phase(), a.Old.Buckets)
	}
	for _, err := range load.Stop() {
		t.Errorf("a caller got %v", err)
	}
	if wrong, err := load.Check(clients[0]); err != nil || len(wrong) > 0 {
		t.Errorf("fields with an impossible history: %v, %v", wrong, err)
	}
	quiet := redistest.Must(t, clients[0].HGetAll(t.Context(), historyKey)).Val()
	if n := clients[0].HLen(t.Context(), historyKey).Val(); n != int64(len(quiet)) || quiet["e1999"] != "1999" || n < historyFields-busyFields {
		t.Errorf("HLEN is %d, and HGETALL has %d fields, e1999=%q", n, len(quiet), quiet["e1999"])
	}
	if kills < 10 {
		t.Errorf("only %d migrators were killed", kills)
	}
	t.Logf("%d operations, %d migrators killed", load.Done(), kills)
}

// The history check has teeth: without any one of these safeguards, it finds lost or stale writes.
func TestHistoryIsWrongWithoutASafeguard(t *testing.T) {
	t.Parallel()
	servers := splittest.Cluster(redistest.StartCluster(t, 3, 0))
	for name, mutant := range map[string]*splittest.Mutant{
		"ack keeps what was written since the pull": {Old: "tonumber(scores[i]) < tonumber(ARGV[2])", New: "true"},
		"give ends the old side's ownership":        {Old: "'own', 0, 'seq', seq + 1", New: "'seq', seq + 1"},
		"a copy removes what the owner lacks":       {Old: "if #removes > 0 then", New: "if false then"},
	} {
		t.Run(name, func(t *testing.T) {
			op, key := splittest.NewOperator(t, servers), "profile:"+name
			splittest.Fill(t, op.Direct, key, "hash", 16)
			op.Begin(key, historyShape)
			op.Copy(key)
			rdb := splittest.Hook(t, servers, splittest.Enforce("profile:*", "hash", config.Spread))
			flipUnderLoad := func(conn upstream.Conn) (wrong []string) {
				m := migrate.New(op.Deployment, migrate.Options{Conn: conn, Limits: splittest.Unthrottled, Force: true})
				splittest.Fill(t, rdb, key, "hash", 16)
				load := splittest.StartWorkload(key, 16, 2, 0, rdb, rdb, rdb, rdb)
				for _, percent := range []int{100, 0} {
					load.Await(100)
					ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
					_ = m.SetRead(ctx, migrate.Subject{Name: key}, percent) // a mutant need not get there
					cancel()
				}
				wrong, err := load.Check(rdb)
				op.Must(err)
				return wrong
			}
			mutant.Conn = &goredis.Conn{Client: op.Deployment.Client}
			if wrong := flipUnderLoad(mutant.Conn); len(wrong) > 0 {
				t.Fatalf("with the safeguard, these fields have an impossible history: %v", wrong)
			}
			redistest.Eventually(t, "the history is wrong", func() bool { return len(flipUnderLoad(mutant)) > 0 })
			if mutant.Hits.Load() == 0 {
				t.Error("the safeguard is not in the scripts")
			}
		})
	}
}
