package e2e

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// detour does something once in the middle of the next pipeline of plain reads: between them and their look, or, if the look is to go first,
// between that and them. So it is with a client that is paused, or redirected.
type detour struct {
	passing
	lookFirst bool
	meanwhile func()
	taken     bool
}

func (d *detour) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if name, _ := cmds[0].Args()[0].(*string); d.meanwhile == nil || name == nil || *name != upstream.Spell("hget") {
			return next(ctx, cmds)
		}
		first, second := cmds[:len(cmds)-1], cmds[len(cmds)-1:]
		if d.lookFirst {
			first, second = second, first
		}
		_ = next(ctx, first) // each command has its own outcome
		meanwhile := d.meanwhile
		d.meanwhile, d.taken = nil, true
		meanwhile()
		return next(ctx, second)
	}
}

// readEight reads the fields f0 to f7 in a pipeline.
func readEight(ctx context.Context, rdb redis.UniversalClient) (values string, err error) {
	cmds, err := rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for i := range 8 {
			pipe.HGet(ctx, "k", "f"+strconv.Itoa(i))
		}
		return nil
	})
	for _, cmd := range cmds {
		values += cmd.(*redis.StringCmd).Val()
	}
	return values, err
}

func TestPlainReadsNeverGiveAnOldOrLostValue(t *testing.T) {
	t.Parallel()
	k, wider := migrate.Subject{Name: "k"}, plan.Shape{Type: "hash", Buckets: 16, Lanes: 4}
	type rig struct {
		op     *splittest.Operator
		detour *detour
		write  func(value string)
	}
	for name, test := range map[string]struct {
		change  func(rig)
		want    string
		wantErr error
	}{
		"at rest": {func(r rig) { r.detour.meanwhile = func() {} }, "aaaaaaaa", nil},
		"the lanes have moved": {func(r rig) {
			r.op.Begin("k", wider)
			r.op.Copy("k")
			r.op.Read("k", 100)
			r.write("b")
		}, "bbbbbbbb", nil},
		"they are back before the look": {func(r rig) {
			r.op.Begin("k", wider)
			r.op.Copy("k")
			r.op.Read("k", 100)
			r.write("b")
			r.detour.meanwhile = func() { r.op.Must(r.op.Abort(t.Context(), k)) }
		}, "bbbbbbbb", nil},
		"the layout is dropped after the look": {func(r rig) {
			r.detour.lookFirst, r.detour.meanwhile = true, func() {
				r.op.Begin("k", wider)
				r.op.Complete("k")
			}
		}, "aaaaaaaa", nil},
		"a stranger has deleted the key": {func(r rig) { r.op.Direct.Del(t.Context(), "k") }, "", redis.Nil},
		"a bucket is lost": {func(r rig) {
			a, place := r.op.Anchor("k"), bucket.Hash("f5")
			lane := bucket.Lane{Anchor: a, Number: a.LaneOf(place)}
			r.op.Direct.Del(t.Context(), lane.Bucket(lane.Index(place)))
		}, "aaaaa", keytamer.ErrBroken},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers, cfg, ctx := splittest.Standalone(redistest.Start(t)), splittest.Enforce("k", "hash", config.Together), t.Context()
			op, reader, writer, d := splittest.NewOperator(t, servers), splittest.Hook(t, servers, cfg), splittest.Hook(t, servers, cfg), new(detour)
			reader.AddHook(d)
			write := func(value string) {
				for i := range 8 {
					redistest.Must(t, writer.HSet(ctx, "k", "f"+strconv.Itoa(i), value))
				}
			}
			write("a")
			op.Begin("k", plan.Shape{Type: "hash", Buckets: 8, Lanes: 4})
			op.Complete("k")
			for range 2 { // the first finds the anchor, and the second loads the look's script
				_, err := readEight(ctx, reader)
				op.Must(err)
			}
			test.change(rig{op, d, write})
			if got, err := readEight(ctx, reader); got != test.want || !errors.Is(err, test.wantErr) {
				t.Errorf("read %q, %v; want %q, %v", got, err, test.want, test.wantErr)
			}
			if name == "at rest" && !d.taken {
				t.Error("the reads went by script")
			}
		})
	}
}

// One command on a key that is together is atomic, so HMGET must not become plain reads.
func TestAReadOfManyFieldsIsAtomicAtRest(t *testing.T) {
	t.Parallel()
	server, op, cfg := sharedKey(t)
	rdb, d := splittest.Hook(t, splittest.Standalone(server), cfg), &detour{meanwhile: func() {}}
	rdb.AddHook(d)
	for range 3 {
		op.Must(rdb.HMGet(t.Context(), "k", "e1", "e2", "e3", "e4", "e5", "e6").Err())
	}
	if d.taken {
		t.Error("HMGET went as plain reads")
	}
}

func TestConcurrentReadersGetTheirOwnHitsAndMisses(t *testing.T) {
	t.Parallel()
	server, op, cfg := sharedKey(t)
	rdb, ctx := splittest.Hook(t, splittest.Standalone(server), cfg), t.Context()
	var group sync.WaitGroup
	for caller := range 32 {
		field := "c" + strconv.Itoa(caller)
		op.Must(rdb.HSet(ctx, "k", field, field).Err())
		group.Go(func() {
			for round := range 200 {
				asked, want, wantErr := field, field, error(nil)
				if (round+caller)%40 == 0 {
					asked, want, wantErr = "absent", "", redis.Nil
				}
				if got, err := rdb.HGet(ctx, "k", asked).Result(); got != want || !errors.Is(err, wantErr) {
					t.Errorf("HGET %s = %q, %v", asked, got, err)
					return
				}
			}
		})
	}
	group.Wait()
}
