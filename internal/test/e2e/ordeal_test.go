package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// ordeal takes hashes through a split, an aborted resize and a merge, under load, with two
// standing migrators beside the operator's commands, and with a fault during each command.
type ordeal struct {
	t       *testing.T
	rng     *rand.Rand
	op      *splittest.Operator
	cluster *redistest.Cluster // nil with Sentinel

	clients []redis.UniversalClient
	// Each application and each migrator has a network of its own. The operator's is the last.
	appLinks      [2]splittest.Network
	migratorLinks [3]splittest.Network
	migrators     [3]*migrate.Migrator
	standing      [2]*splittest.Task

	rounds  int
	subject migrate.Subject
	load    *splittest.Workload
	// resumes are of processes that are paused, by the number of commands after which they go on.
	resumes map[int][]func()
	step    int
	demoted map[string]time.Time // by a server's address
}

// tally is what a round has counted.
type tally struct {
	operations int64
	failed     []error
	wrong      []string
}

func newOrdeal(t *testing.T, servers splittest.Servers, cluster *redistest.Cluster, seed uint64) *ordeal {
	o := &ordeal{t: t, rng: rand.New(rand.NewPCG(seed, 0)), op: splittest.NewOperator(t, servers), cluster: cluster, demoted: map[string]time.Time{}}
	cfg := splittest.Enforce("profile:*", "hash", config.Spread)
	for i := range o.appLinks {
		rdb := splittest.Hook(t, o.appLinks[i].Around(servers), cfg)
		o.clients = append(o.clients, rdb, rdb)
	}
	for _, door := range doortest.All {
		o.clients = append(o.clients, door(t, servers, cfg))
	}
	for i := range o.migrators {
		o.migrators[i] = o.op.With(migrate.Options{Conn: &goredis.Conn{Client: o.migratorLinks[i].Around(servers).Client()}})
	}
	return o
}

// stand starts a standing migrator, in place of the one that it kills.
func (o *ordeal) stand(i int) {
	if o.standing[i] != nil {
		o.standing[i].Stop()
	}
	m, subject := o.migrators[i], o.subject
	idle := migrate.Start{Planner: func(context.Context, string) (plan.Shape, error) { return plan.Shape{}, new(migrate.Declined) }}
	o.standing[i] = splittest.Go(o.t, func(ctx context.Context) error {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_, _ = m.Tend(ctx, subject, idle, func(int) {}) // the operator's commands must get there without it
		}
		return nil
	})
}

// insist runs a command as an operator would: again after a failure, and after a verify if it asks for one.
func (o *ordeal) insist(ctx context.Context, command func(context.Context) error) error {
	for tries := 0; ; tries++ {
		err := command(ctx)
		if err != nil && strings.Contains(err.Error(), "may be out of date") {
			verdicts, verifyErr := o.migrators[2].Verify(ctx, o.subject, false)
			if verifyErr == nil && !verdicts[0].Clean() {
				return fmt.Errorf("the sides differ: %+v", verdicts[0])
			}
		}
		if errors.Is(err, migrate.ErrNothing) && tries > 0 {
			return nil
		}
		if err == nil || errors.Is(err, migrate.ErrDifferences) || ctx.Err() != nil || tries == 500 {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (o *ordeal) commands() []func(context.Context) error {
	m, s := o.migrators[2], o.subject
	move := func(buckets int) func(context.Context) error {
		shape := plan.Shape{Type: "hash", Buckets: buckets, Lanes: 8, Placement: config.Together}
		if o.cluster != nil {
			shape.Placement = config.Spread
		}
		return func(ctx context.Context) error {
			return splittest.UntilReady(ctx, m, s, migrate.Start{Planner: splittest.Fixed(shape), Again: buckets != 32})
		}
	}
	read := func(percent int) func(context.Context) error {
		return func(ctx context.Context) error { return m.SetRead(ctx, s, percent) }
	}
	finish := func(ctx context.Context) error { return m.Finish(ctx, s) }
	abort := func(ctx context.Context) error { return m.Abort(ctx, s) }
	return []func(context.Context) error{
		move(32), read(20), read(100), read(0), read(100), finish,
		move(128), read(50), abort,
		move(0), read(100), finish,
	}
}

func (o *ordeal) resumeUpTo(step int) {
	for due, resumes := range o.resumes {
		if due <= step {
			for _, resume := range resumes {
				resume()
			}
			delete(o.resumes, due)
		}
	}
}

// round takes one hash there and back, and checks its history.
func (o *ordeal) round(fault func()) tally {
	t, key := o.t, fmt.Sprint("profile:", o.rounds)
	o.rounds, o.subject, o.resumes = o.rounds+1, migrate.Subject{Name: key}, map[int][]func(){}
	splittest.Fill(t, o.op.Direct, key, "hash", historyFields)
	o.load = splittest.StartWorkload(key, busyFields, o.rng.Uint64(), 500*time.Microsecond, o.clients...)
	commands := o.commands()
	halt := func() {
		o.resumeUpTo(2 * len(commands))
		o.load.Stop()
	}
	defer halt()
	for i := range o.standing {
		o.stand(i)
	}
	for step, command := range commands {
		o.step = step
		o.resumeUpTo(step)
		o.load.Await(50)
		task := splittest.Go(t, func(ctx context.Context) error { return o.insist(ctx, command) })
		time.Sleep(time.Duration(o.rng.Int64N(int64(10 * time.Millisecond)))) // so that the fault meets any part of the command
		fault()
		if err := task.Wait(); err != nil {
			t.Fatalf("command %d on %s: %v", step, key, err)
		}
	}
	o.resumeUpTo(2 * len(commands))
	o.load.Await(100)
	halt()
	for i := range o.standing {
		o.standing[i].Stop()
	}
	result := tally{operations: o.load.Done(), failed: o.load.Stop()}
	var err error
	result.wrong, err = o.load.Check(o.op.Direct) // it is an ordinary key again
	o.op.Must(err)
	all := redistest.Must(t, o.op.Direct.HGetAll(t.Context(), key)).Val()
	for i := busyFields; i < historyFields; i++ {
		if name := fmt.Sprint("e", i); all[name] != strconv.Itoa(i) {
			result.wrong = append(result.wrong, name)
		}
	}
	if len(result.wrong) > 0 {
		t.Errorf("fields of %s with an impossible history: %v", key, result.wrong)
	}
	return result
}
