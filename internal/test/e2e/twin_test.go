package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// twins is a key that is being split and a plain one, which get the same commands.
type twins struct {
	*testing.T
	*generator
	op        *splittest.Operator
	clients   []redis.UniversalClient // one for each door, in turn
	key, twin string
	other     string
	together  bool
	phase     string
}

func (tw *twins) spell(cmd []string, key string) []any {
	args := make([]any, len(cmd))
	for i, arg := range cmd {
		switch args[i] = arg; arg {
		case theKey:
			args[i] = key
		case otherSet:
			args[i] = tw.other
		}
	}
	return args
}

// send runs commands alone, as a pipeline or as a transaction, and returns the replies in a form that can be compared.
func (tw *twins) send(rdb redis.UniversalClient, key, mode string, cmds [][]string) (replies []any) {
	ctx := tw.Context()
	var sent []*redis.Cmd
	if mode == "alone" {
		sent = append(sent, rdb.Do(ctx, tw.spell(cmds[0], key)...))
	} else {
		pipe := map[string]func() redis.Pipeliner{"pipeline": rdb.Pipeline, "transaction": rdb.TxPipeline}[mode]()
		for _, cmd := range cmds {
			sent = append(sent, pipe.Do(ctx, tw.spell(cmd, key)...))
		}
		_, _ = pipe.Exec(ctx) // each command has its own error
	}
	for _, cmd := range sent {
		replies = append(replies, normalized(cmd))
	}
	return replies
}

func normalized(cmd *redis.Cmd) any {
	reply, err := cmd.Result()
	switch name := cmd.Name(); {
	case errors.Is(err, redis.Nil):
		return nil
	case err != nil:
		return "error: " + err.Error()
	case strings.HasSuffix(name, "ttl") && reply.(int64) > 0:
		unit := map[string]int64{"ttl": 1, "pttl": 1000}[name]
		return fmt.Sprint((reply.(int64)+600*unit)/(3600*unit), " hours") // both were set within minutes
	case slices.Contains([]string{"hkeys", "hvals", "smembers", "sinter", "sunion", "sdiff"}, name):
		items, _ := cmd.StringSlice()
		return slices.Sorted(slices.Values(items))
	}
	return reply
}

// exercise sends random commands to both keys.
func (tw *twins) exercise(rounds int) {
	tw.Helper()
	for range rounds {
		mode, n, next := "alone", 1, tw.anyCommand
		if tw.IntN(5) == 0 {
			mode, n = "pipeline", 2+tw.IntN(10)
		} else if tw.together && tw.IntN(5) == 0 {
			mode, n, next = "transaction", 1+tw.IntN(4), tw.elementCommand
		}
		var cmds [][]string
		for len(cmds) < n {
			if cmd := next(); mode != "transaction" || len(cmd) < 30 {
				cmds = append(cmds, cmd)
			}
		}
		tw.both(mode, cmds...)
	}
	tw.both("alone", command(map[string]string{"hash": "hgetall", "set": "smembers", "zset": "zcard"}[tw.keyType]))
	tw.scanBoth()
}

func (tw *twins) both(mode string, cmds ...[]string) {
	tw.Helper()
	want, got := tw.send(tw.op.Direct, tw.twin, mode, cmds), tw.send(pick(tw.generator, tw.clients...), tw.key, mode, cmds)
	if !reflect.DeepEqual(want, got) {
		tw.Fatalf("%s, %s %.2000q (-plain +split):\n%s", tw.phase, mode, cmds, cmp.Diff(want, got))
	}
}

func (tw *twins) scanBoth() {
	tw.Helper()
	pattern, count := pick(tw.generator, "*", "e1*"), pick(tw.generator, 20, 1000)
	scan := func(rdb redis.UniversalClient, key string) map[string]bool {
		verb := map[string]func(context.Context, string, uint64, string, int64) *redis.ScanCmd{"hash": rdb.HScan, "set": rdb.SScan, "zset": rdb.ZScan}[tw.keyType]
		found, width := map[string]bool{}, map[string]int{"hash": 2, "set": 1, "zset": 2}[tw.keyType]
		for cursor, first := uint64(0), true; first || cursor != 0; first = false {
			var page []string
			page, cursor = redistest.Must(tw, verb(tw.Context(), key, cursor, pattern, int64(count))).Val()
			for item := range slices.Chunk(page, width) {
				if score, err := strconv.ParseFloat(item[width-1], 64); err == nil && tw.keyType == "zset" {
					item[1] = fmt.Sprint(score + 0) // a scan prints scores as they happen to be stored
				}
				found[strings.Join(item, "=")] = true
			}
		}
		return found
	}
	if want, got := scan(tw.op.Direct, tw.twin), scan(pick(tw.generator, tw.clients...), tw.key); !maps.Equal(want, got) {
		tw.Fatalf("%s, a scan (-plain +split):\n%s", tw.phase, cmp.Diff(want, got))
	}
}

// phases takes the key through a split, a resize and a merge, and yields the name of each phase.
// No migrator runs in between, so the followers fall behind.
func (tw *twins) phases(placement config.Placement, lanes int, groups ...bucket.Group) func(func(string) bool) {
	op, key, subject := tw.op, tw.key, migrate.Subject{Name: tw.key}
	shape := func(buckets int) plan.Shape {
		return plan.Shape{Type: tw.keyType, Buckets: buckets, Lanes: lanes, Placement: placement, Groups: groups}
	}
	decide := func(keep string) {
		_, err := op.Store().Edit(tw.Context(), op.Anchor(key), func(a *bucket.Anchor) { a.Keep, a.Plan = keep, a.Plan+1 })
		op.Must(err)
	}
	steps := []struct {
		name string
		do   func()
	}{
		{"not split", func() {}},
		{"copying", func() { op.Begin(key, shape(16)) }},
		{"ready", func() { op.Copy(key) }},
		{"gray read", func() { op.Read(key, 50) }},
		{"observation", func() { op.Read(key, 100) }},
		{"rolled back", func() { op.Read(key, 0) }},
		{"aborting", func() { op.Read(key, 50); decide("old") }},
		{"aborted", func() { op.Must(op.Abort(tw.Context(), subject)) }},
		{"cleanup", func() { op.Begin(key, shape(16)); op.Copy(key); op.Read(key, 50); decide("new") }},
		{"done", func() { op.Must(op.Finish(tw.Context(), subject)) }},
		{"resizing", func() { op.Begin(key, shape(1024)); op.Copy(key); op.Read(key, 20) }},
		{"resized", func() { op.Complete(key) }},
		{"merging", func() { op.Begin(key, shape(0)); op.Copy(key); op.Read(key, 50) }},
		{"merged", func() { op.Complete(key) }},
	}
	return func(yield func(string) bool) {
		for _, step := range steps {
			if step.do(); !yield(step.name) {
				return
			}
		}
	}
}

var oddNames = []string{"p:plain", "p:a{b}c", "p:a{}b", "p:a}b{", "p:\x00\xff\r\n 键", "p:kt:{x}:*?["}

func newTwins(t *testing.T, servers splittest.Servers, keyType string, placement config.Placement, modern bool, seed uint64) *twins {
	tw := &twins{T: t, op: splittest.NewOperator(t, servers), together: placement == config.Together,
		generator: &generator{Rand: rand.New(rand.NewPCG(seed, 1)), keyType: keyType, elements: 300, modern: modern}}
	for _, name := range slices.Sorted(maps.Keys(doors)) {
		tw.clients = append(tw.clients, doors[name](t, servers, splittest.Enforce("p:*", keyType, placement)))
	}
	return tw
}

// fresh gives both keys new names and the same elements.
func (tw *twins) fresh(elements int) {
	tw.key = pick(tw.generator, oddNames...) + fmt.Sprint(tw.keyType, tw.Uint32())
	tag := "{" + keyname.Tag(keyname.Slot(tw.key)) + "}"
	tw.twin, tw.other = "twin"+tag+tw.key, "other"+tag+tw.key
	for _, key := range []string{tw.key, tw.twin} {
		splittest.Fill(tw, tw.op.Direct, key, tw.keyType, elements)
	}
	splittest.Fill(tw, tw.op.Direct, tw.other, "set", 40)
}

func TestSplitKeyAnswersLikeAPlainOne(t *testing.T) {
	for seed, c := range []struct {
		version   redistest.Version
		placement config.Placement
	}{
		{redistest.Redis62, config.Together}, {redistest.Default, config.Spread},
		{redistest.Redis88, config.Together}, {redistest.Valkey91, config.Spread},
	} {
		t.Run(fmt.Sprint(c.version, "/", c.placement), func(t *testing.T) {
			t.Parallel()
			var servers splittest.Servers
			if c.placement == config.Spread {
				servers = splittest.Cluster(c.version.StartCluster(t, 3, 0))
			} else {
				servers = splittest.Standalone(c.version.Start(t))
			}
			for _, keyType := range []string{"hash", "set", "zset"} {
				t.Run(keyType, func(t *testing.T) {
					tw := newTwins(t, servers, keyType, c.placement, c.version == redistest.Redis88 || c.version == redistest.Valkey91, uint64(seed))
					tw.fresh(250)
					for tw.phase = range tw.phases(c.placement, 8) {
						tw.exercise(40)
					}
					if parts := tw.op.Keys("kt:{*"); len(parts) > 0 {
						t.Errorf("the merge has left %q", parts)
					}
				})
			}
		})
	}
}

// A key of three elements keeps becoming empty, losing its TTL and being deleted.
func TestSplitKeyDiesLikeAPlainOne(t *testing.T) {
	t.Parallel()
	servers := splittest.Standalone(redistest.Redis88.Start(t))
	for seed, keyType := range []string{"hash", "set", "zset"} {
		tw := newTwins(t, servers, keyType, config.Together, true, uint64(seed))
		tw.elements = 3
		for _, phase := range []string{"copying", "gray read", "observation", "aborting", "done", "merging"} {
			tw.fresh(3)
			for tw.phase = range tw.phases(config.Together, 4) {
				if tw.phase == phase {
					break
				}
			}
			tw.lethal = false
			tw.exercise(150)
			for tw.lethal = true; tw.op.Anchor(tw.key) != nil; {
				tw.exercise(10)
			}
			tw.exercise(10)
			if parts := tw.op.Keys("kt:{*"); len(parts) > 0 {
				t.Fatalf("%s: deleting the key has left %q", phase, parts)
			}
		}
	}
}
