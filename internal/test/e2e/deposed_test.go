package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/engine"
	trafficrouter "github.com/keytamer-dev/keytamer/internal/traffic/router"
)

// A real cluster lets a deposed primary answer for only a moment, and its replica forget only by luck. Here two shards are
// made of four ordinary servers, so that a test can pick the step of a failover, what the heir forgets, and who never hears of it.

// shardPair is a primary and its heir.
type shardPair [2]*redis.Client

// router sends a key's own slot to the first shard, and every other to the second.
type router struct {
	home   int
	shards [2]atomic.Pointer[redis.Client]
	before func()       // is called ahead of each call
	wrote  atomic.Int32 // the shard of the last write
}

func newRouter(key string, shards [2]shardPair) *router {
	r := &router{home: keyname.Slot(key)}
	r.shards[0].Store(shards[0][0])
	r.shards[1].Store(shards[1][0])
	return r
}

func (r *router) Do(ctx context.Context, calls ...*upstream.Call) {
	for _, call := range calls {
		if r.before != nil {
			r.before()
		}
		shard := 1
		if keyname.Slot(call.Args[call.Key]) == r.home {
			shard = 0
		}
		if call.Write && slices.Contains(call.Args, "HSET") {
			r.wrote.Store(int32(shard))
		}
		(&goredis.Conn{Client: r.shards[shard].Load()}).Do(ctx, call)
	}
}

func (r *router) Multi(context.Context, ...*upstream.Call) error { panic("no transaction is sent") }

// takeover is a failover of one shard, ahead of the mover's call number at. The heir has nothing from the last few calls.
type takeover struct {
	spread          bool
	shard, at, lags int
}

// run moves a lane to the new side and back while a client writes, and returns the writes that are lost but should not be.
// The mover goes on with the deposed primary. Done says that it had finished before the takeover was due.
func (c takeover) run(t *testing.T, op *splittest.Operator, shards [2]shardPair, key string, wrap func(upstream.Conn) upstream.Conn) (lost []string, done bool, err error) {
	ctx, current, stale := t.Context(), newRouter(key, shards), newRouter(key, shards)
	store, subject := bucket.Store{Conn: wrap(current)}, migrate.Subject{Name: key}
	migrator := op.With(migrate.Options{Conn: store.Conn})
	shards[0][0].HSet(ctx, key, "first", 1)
	layout := bucket.NewLayout(key, 2, nil)
	if c.spread {
		layout = bucket.NewLayout(key, 2, []int{(current.home + 1) % keyname.Slots})
	}
	if _, err := store.Start(ctx, key, "hash", 1, layout); err != nil {
		return nil, false, err
	}
	if err := splittest.UntilReady(ctx, migrator, subject, migrate.Start{}); err != nil {
		return nil, false, err
	}
	app, err := engine.New(splittest.Enforce(key, "hash", config.Spread), engine.Options{Conn: store.Conn, Cluster: true})
	if err != nil {
		return nil, false, err
	}
	defer app.Close()

	kept, step, backup := []string{"first"}, 0, map[string]string{}
	write := func(field string) {
		cmd := &engine.Command{Args: []string{"hset", key, field, "1"}, Keys: []int{1}}
		app.Do(ctx, store.Conn, cmd)
		// As of a plain key, only what the failed server has acknowledged and not replicated may be lost.
		unreplicated := int(current.wrote.Load()) == c.shard && step > c.at-c.lags && step <= c.at
		if cmd.Err == nil && cmd.Reply.Err() == nil && !unreplicated {
			kept = append(kept, field)
		} else if !unreplicated {
			lost = append(lost, fmt.Sprint(field, " was refused: ", cmd.Err, cmd.Reply.Str))
		}
	}
	primary, heir := shards[c.shard][0], shards[c.shard][1]
	stale.before = func() {
		if step == max(0, c.at-c.lags) {
			for _, name := range primary.Keys(ctx, "*"+key).Val() {
				backup[name] = primary.Dump(ctx, name).Val()
			}
		}
		if step == c.at {
			for name, value := range backup {
				heir.Restore(ctx, name, 0, value)
			}
			current.shards[c.shard].Store(heir)
		}
		step++
		if step%3 == c.at%3 || step == c.at+1 { // a write in each gap would let no journal become empty
			write(fmt.Sprint("at ", step))
		}
	}
	mover := bucket.Store{Conn: wrap(stale)}
	for _, from := range []bucket.Side{bucket.Old, bucket.New} {
		a, _ := mover.Peek(ctx, key)
		a, err := mover.Edit(ctx, a, func(b *bucket.Anchor) { b.OnNew, b.Plan = 100*int(from.Other()), b.Plan+1 })
		for flipped, tries := false, 0; err == nil && !flipped && tries < 3; tries++ {
			if _, err = mover.Push(ctx, a, 0); err == nil {
				flipped, err = mover.Flip(ctx, bucket.Lane{Anchor: a, Side: from}, false)
			}
		}
	}
	if step <= c.at {
		return nil, true, nil
	}
	step = c.at + 1
	write("afterwards")
	// Each side in turn has to serve everything.
	if err := migrator.SetRead(ctx, subject, 100); err != nil {
		return nil, false, err
	}
	write("on the new side")
	if err := migrator.Abort(ctx, subject); err != nil {
		return nil, false, err
	}
	all := current.shards[0].Load().HGetAll(ctx, key).Val()
	return append(lost, slices.DeleteFunc(kept, func(field string) bool { return all[field] != "" })...), false, nil
}

// everyTakeover runs a takeover at each step, and returns what went wrong. With firstOnly it stops at the first step where something has.
func everyTakeover(t *testing.T, name string, firstOnly bool, wrap func(upstream.Conn) upstream.Conn) (wrong []string) {
	first := redistest.Start(t)
	op := splittest.NewOperator(t, splittest.Standalone(first))
	shards := [2]shardPair{{first.Client(), redistest.Start(t).Client()}, {redistest.Start(t).Client(), redistest.Start(t).Client()}}
	var mu sync.Mutex
	for at, over := 0, false; !over && (!firstOnly || len(wrong) == 0); at++ {
		var group errgroup.Group
		over = true
		for i, c := range []takeover{
			{true, 0, at, 0}, {true, 0, at, 2}, {true, 0, at, at}, {true, 1, at, 0}, {true, 1, at, 2}, {true, 1, at, at},
			{false, 0, at, 0}, {false, 0, at, 3},
		} {
			group.Go(func() error {
				lost, done, err := c.run(t, op, shards, fmt.Sprintf("%s:%d:%d.", name, at, i), wrap)
				mu.Lock()
				defer mu.Unlock()
				over = over && done
				if len(lost) > 0 || err != nil {
					wrong = append(wrong, fmt.Sprintf("%+v: lost %q, error %v", c, lost, err))
				}
				return nil
			})
		}
		_ = group.Wait()
		if over && at < 20 {
			t.Fatalf("the mover has made only %d calls", at)
		}
	}
	return wrong
}

func TestAFailoverAtAnyStepCostsNoMoreThanOnAPlainKey(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	if wrong := everyTakeover(t, "sound", false, func(conn upstream.Conn) upstream.Conn { return conn }); len(wrong) > 0 {
		t.Error(strings.Join(wrong, "\n"))
	}
}

func TestAFailoverLosesWritesWithoutASafeguard(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	for name, change := range map[string][2]string{
		"a side hears only its peer":     {"(peer or '') == from and", ""},
		"a side in doubt does not serve": {"return id and id ~= server", "return false"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wrong := everyTakeover(t, "mutant", true, func(conn upstream.Conn) upstream.Conn {
				return &splittest.Mutant{Conn: conn, Old: change[0], New: change[1]}
			})
			if !slices.ContainsFunc(wrong, func(what string) bool {
				return strings.Contains(what, `lost ["`) || strings.Contains(what, "two owners")
			}) {
				t.Errorf("no write is lost without it: %q", wrong)
			}
		})
	}
}

// deposedSite is a spread key of one lane that is ready, and a view of its shards that has not heard of any failover.
func deposedSite(t *testing.T) (op *splittest.Operator, shards [2]shardPair, current, stale *router) {
	redistest.Slow(t)
	const key = "profile"
	first := redistest.Start(t)
	op = splittest.NewOperator(t, splittest.Standalone(first))
	shards = [2]shardPair{{first.Client(), redistest.Start(t).Client()}, {redistest.Start(t).Client(), redistest.Start(t).Client()}}
	for _, shard := range shards { // a primary's replication id changes when it gets its first replica
		shard.promote(t)
	}
	current, stale = newRouter(key, shards), newRouter(key, shards)
	op.Migrator = op.With(migrate.Options{Conn: current})
	splittest.Fill(t, shards[0][0], key, "hash", 10)
	_, err := op.Store().Start(t.Context(), key, "hash", 1, bucket.NewLayout(key, 2, []int{(current.home + 1) % keyname.Slots}))
	op.Must(err)
	op.Copy(key)
	return op, shards, current, stale
}

// promote gives the heir all that the primary has, and makes it a primary too.
func (p shardPair) promote(t *testing.T) {
	ctx := t.Context()
	redistest.Must(t, p[0].ConfigSet(ctx, "repl-diskless-sync-delay", "0"))
	host, port, _ := net.SplitHostPort(p[0].Options().Addr)
	redistest.Must(t, p[1].Do(ctx, "replicaof", host, port))
	redistest.Eventually(t, "the heir is in sync", func() bool { return strings.Contains(p[1].Info(ctx, "replication").Val(), "master_link_status:up") })
	redistest.Must(t, p[1].Do(ctx, "replicaof", "no", "one"))
}

func TestADeposedPrimaryCannotTakeALaneFromAFinishedKey(t *testing.T) {
	t.Parallel()
	op, shards, current, stale := deposedSite(t)
	ctx, moving := t.Context(), op.Anchor("profile")
	shards[0].promote(t)
	current.shards[0].Store(shards[0][1])
	op.Read("profile", 100)
	op.Must(op.Finish(ctx, migrate.Subject{Name: "profile"}))
	moving.Plan += 10 // as if the operator had gone on working there
	_, _ = bucket.Store{Conn: stale}.Push(ctx, moving, 0)
	if own := shards[1][0].HGet(ctx, bucket.Lane{Anchor: op.Anchor("profile")}.Control(), "own").Val(); own != "1" {
		t.Errorf("the only side has own=%q", own)
	}
}

func TestAVerifyOfADeposedPrimaryDoesNotVouchForItsHeir(t *testing.T) {
	t.Parallel()
	op, shards, current, stale := deposedSite(t)
	ctx, subject := t.Context(), migrate.Subject{Name: "profile"}
	shards[1].promote(t)
	_, err := trafficrouter.ForTool(current, true, nil).Host.Background(ctx).Call("hset", "profile", "late", "1")
	op.Must(err)
	op.Read("profile", 0) // drains the journal
	current.shards[1].Store(shards[1][1])
	controls, err := op.Store().Push(ctx, op.Anchor("profile"), 0)
	op.Must(err)
	if _, err := (bucket.Store{Conn: stale}).On(controls, "").Raw(op.Anchor("profile"), bucket.New).Len(ctx); !errors.Is(err, form.ErrChanged) {
		t.Errorf("a scan of the deposed primary gives %v", err)
	}
	limited, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	if verdicts, _ := op.With(migrate.Options{Conn: stale}).Verify(limited, subject, false); len(verdicts) > 0 {
		t.Errorf("the deposed primary has been verified: %+v", verdicts)
	}
	op.Read("profile", 100)
	op.Must(op.Abort(ctx, subject))
	if !shards[0][0].HExists(ctx, "profile", "late").Val() {
		t.Error("the write is lost")
	}
}

// The migrator's connection goes to the deposed primary until it wants to make the key ready.
func TestAKeyInOneSlotIsNotMadeReadyByACopyOnADeposedPrimary(t *testing.T) {
	t.Parallel()
	const key = "profile"
	ctx, heir := t.Context(), redistest.Start(t)
	op, pair := splittest.NewOperator(t, splittest.Standalone(heir)), shardPair{redistest.Start(t).Client(), heir.Client()}
	splittest.Fill(t, pair[0], key, "hash", 10)
	_, err := bucket.Store{Conn: &goredis.Conn{Client: pair[0]}}.Start(ctx, key, "hash", 1, bucket.NewLayout(key, 2, nil))
	op.Must(err)
	pair.promote(t)
	conn := &switchAt{verb: "edit", before: &goredis.Conn{Client: pair[0]}, Conn: op.Store().Conn}
	op.Must(splittest.UntilReady(ctx, op.With(migrate.Options{Conn: conn}), migrate.Subject{Name: key}, migrate.Start{}))
	if n, err := op.Store().Raw(op.Anchor(key), bucket.New).Len(ctx); n != 10 || !conn.switched.Load() {
		t.Errorf("the key is ready, and its new side has %d fields: %v", n, err)
	}
}

// switchAt sends calls elsewhere until one has a verb.
type switchAt struct {
	upstream.Conn
	before   upstream.Conn
	verb     string
	switched atomic.Bool
}

func (s *switchAt) Do(ctx context.Context, calls ...*upstream.Call) {
	if slices.ContainsFunc(calls, func(call *upstream.Call) bool { return slices.Contains(call.Args, s.verb) }) {
		s.switched.Store(true)
	}
	if s.switched.Load() {
		s.Conn.Do(ctx, calls...)
	} else {
		s.before.Do(ctx, calls...)
	}
}

func TestAFollowerThatHasLostABucketIsNotGivenTheLane(t *testing.T) {
	t.Parallel()
	op, shards, _, _ := deposedSite(t)
	ctx, store := t.Context(), op.Store()
	a, err := store.Edit(ctx, op.Anchor("profile"), func(a *bucket.Anchor) { a.OnNew, a.Plan = 100, a.Plan+1 })
	op.Must(err)
	_, err = store.Push(ctx, a, 0) // a migrator has seen no marks, and is about to flip
	op.Must(err)
	shards[1][0].Del(ctx, bucket.Lane{Anchor: a, Side: bucket.New}.Bucket(0))
	_, err = store.Recount(ctx, a, bucket.New, bucket.FixFollowers)
	op.Must(err)
	if flipped, _ := store.Flip(ctx, bucket.Lane{Anchor: a}, false); flipped {
		t.Error("the lane has flipped")
	}
}

func TestAFollowerWithWritesThatItsOwnerHasForgottenServesNoWholeRead(t *testing.T) {
	t.Parallel()
	op, shards, current, _ := deposedSite(t)
	ctx, store := t.Context(), op.Store()
	op.Read("profile", 100)
	shards[1].promote(t)
	_, err := trafficrouter.ForTool(store.Conn, true, nil).Host.Background(ctx).Call("hset", "profile", "forgotten", "1")
	op.Must(err)
	op.Read("profile", 100) // drains the journal
	current.shards[1].Store(shards[1][1])
	_, err = store.Push(ctx, op.Anchor("profile"), 0)
	op.Must(err)
	if _, err := store.Open(ctx, op.Anchor("profile"), bucket.Old); !errors.Is(err, bucket.ErrBehind) {
		t.Errorf("a whole read of the old side gives %v", err)
	}
	op.Must(op.Abort(ctx, migrate.Subject{Name: "profile"}))
	if n := shards[0][0].HLen(ctx, "profile").Val(); n != 10 {
		t.Errorf("the key has %d fields", n)
	}
}

func TestADeposedPrimarysAnchorAtRestDoesNotEndAMove(t *testing.T) {
	t.Parallel()
	op, shards, current, stale := deposedSite(t)
	ctx := t.Context()
	op.Read("profile", 100)
	op.Must(op.Finish(ctx, migrate.Subject{Name: "profile"}))
	shards[0].promote(t)
	current.shards[0].Store(shards[0][1])
	a, err := op.Store().Move(ctx, op.Anchor("profile"), bucket.NewLayout("profile", 0, nil))
	op.Must(err)
	_, err = op.Store().Push(ctx, a, 0)
	op.Must(err)
	for range 2 {
		deposed := bucket.Store{Conn: stale}
		atRest, err := deposed.Peek(ctx, "profile")
		op.Must(err)
		_ = deposed.EndDualWrite(ctx, atRest)
	}
	if dual := shards[1][0].HGet(ctx, bucket.Lane{Anchor: a}.Control(), "dual").Val(); dual != "1" {
		t.Errorf("the control key has dual=%q", dual)
	}

	// If it is the true anchor that has forgotten the move, the next migrator ends dual write.
	current.shards[0].Store(shards[0][0])
	_, err = op.Run(ctx, migrate.Subject{Name: "profile"}, migrate.Run{})
	op.Must(err)
	if dual := shards[1][0].HGet(ctx, bucket.Lane{Anchor: a}.Control(), "dual").Val(); dual != "0" {
		t.Errorf("afterwards the control key has dual=%q", dual)
	}
}

func TestAWholeReadDoesNotTrustABackfillThatAFailoverHasForgotten(t *testing.T) {
	t.Parallel()
	for name, door := range doortest.All {
		const key = "profile"
		ctx, servers := t.Context(), splittest.Standalone(redistest.Start(t))
		op, app := splittest.NewOperator(t, servers), door(t, servers, splittest.Enforce(key, "hash", config.Together))
		splittest.Fill(t, op.Direct, key, "hash", 10)
		op.Begin(key, plan.Shape{Type: "hash", Buckets: 2, Lanes: 1, Placement: config.Together})
		replicated := map[string]string{}
		for _, part := range op.Keys("*" + key) {
			replicated[part] = op.Direct.Dump(ctx, part).Val()
		}
		op.Copy(key)
		op.Read(key, 100)
		redistest.Must(t, app.HLen(ctx, key)) // the door has the anchor from here on
		redistest.Must(t, op.Direct.FlushDB(ctx))
		for part, value := range replicated {
			redistest.Must(t, op.Direct.Restore(ctx, part, 0, value))
		}
		if all, err := app.HGetAll(ctx, key).Result(); len(all) != 10 {
			t.Errorf("through the %s the key has %d fields: %v", name, len(all), err)
		}
	}
}
