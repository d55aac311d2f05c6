package conformance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

var seed = flag.Uint64("conformance.seed", 0, "the seed of the random commands")

// twins is a key under a form's rule and a plain one, which get the same commands.
type twins struct {
	*testing.T
	*generator
	site *site
	form *form
	op   *splittest.Operator
	apps []app // each command goes through one of them

	key, twin, absent string // all in one slot
	number            int    // ends the names
	stage             string // says in a failure what had been done to the key
}

// oddNames stand in the names of keys, which are bytes and may look like hash tags, patterns or parts.
var oddNames = []string{"plain", "a{b}c", "a{}b", "a}b{", "\x00\xff\r\n 键", "kt:{x}:s1:*?["}

// newTwins names two keys that do not exist yet. They are deleted when the test ends.
func (s *site) newTwins(t *testing.T, f *form, apps ...app) *twins {
	name := fnv.New64a()
	name.Write([]byte(t.Name() + f.name))
	g := &generator{Rand: rand.New(rand.NewPCG(*seed, name.Sum64())), features: s.features, together: !f.needsCluster}
	tw := &twins{T: t, generator: g, site: s, form: f, op: s.operator.In(t), apps: apps}
	tw.rename(pick(g, oddNames...))
	return tw
}

func (tw *twins) rename(name string) {
	tw.site.made++
	tw.number = tw.site.made
	tw.key = fmt.Sprint(tw.form.name, ":", name, "#", tw.number)
	tag := "{" + keyname.Tag(keyname.Slot(tw.key)) + "}"
	tw.twin, tw.absent = "twin"+tag+tw.key, "absent"+tag
	key, plain := tw.key, []string{tw.twin, tw.beside(tw.twin), tw.beside(tw.key)}
	tw.Cleanup(func() {
		ctx := context.WithoutCancel(tw.Context())
		redistest.Must(tw, tw.site.apps[0].Del(ctx, key))
		redistest.Must(tw, tw.op.Direct.Del(ctx, plain...))
	})
}

// beside returns the name of the plain set that goes with one of the twins.
func (tw *twins) beside(key string) string {
	return "beside{" + keyname.Tag(keyname.Slot(key)) + "}" + key
}

// fill gives both keys the same content without keytamer, so both are ordinary.
func (tw *twins) fill(elements int) *twins {
	tw.Helper()
	tw.elements = elements + elements/5 // some of the random names are missing
	for _, key := range []string{tw.key, tw.twin} {
		tw.form.keyType.fill(tw, key, elements)
		splittest.Fill(tw, tw.op.Direct, tw.beside(key), "set", 20)
	}
	return tw
}

// few is how many elements a key has, unless its test needs more or fewer.
const few = 40

// create fills both keys, and brings the first into its form.
func (tw *twins) create() *twins {
	tw.Helper()
	tw.fill(few)
	tw.form.enter(tw)
	return tw
}

// mode is how commands are sent.
type mode string

const (
	alone       mode = "alone"
	pipeline    mode = "pipeline"
	transaction mode = "transaction"
)

// spell puts the names of keys into a command.
func (tw *twins) spell(cmd command, key string) []any {
	args := make([]any, len(cmd))
	for i, word := range cmd {
		switch word {
		case theKey:
			args[i] = key
		case plainSet:
			args[i] = tw.beside(key)
		case absentKey:
			args[i] = tw.absent
		default:
			args[i] = word
		}
	}
	return args
}

// send gives commands to one of the twins.
func (tw *twins) send(rdb redis.UniversalClient, key string, how mode, cmds ...command) []any {
	var spelt [][]any
	for _, cmd := range cmds {
		spelt = append(spelt, tw.spell(cmd, key))
	}
	replies := send(tw.Context(), rdb, how, spelt)
	for _, reply := range replies {
		hideKey(reply, key)
	}
	return replies
}

// hideKey takes a twin's name out of the reply to a pop, which says which of its keys it has taken from.
func hideKey(reply any, key string) {
	if items, _ := reply.([]any); len(items) > 0 && items[0] == key {
		items[0] = theKey
	}
}

// send returns the replies to commands, in a shape that can be compared.
func send(ctx context.Context, rdb redis.UniversalClient, how mode, cmds [][]any) (replies []any) {
	do, exec := rdb.Do, func() {}
	if how != alone {
		pipe := map[mode]func() redis.Pipeliner{pipeline: rdb.Pipeline, transaction: rdb.TxPipeline}[how]()
		do, exec = pipe.Do, func() { _, _ = pipe.Exec(ctx) } // each command has its own error
	}
	var sent []*redis.Cmd
	for _, args := range cmds {
		sent = append(sent, do(ctx, args...))
	}
	exec()
	for _, cmd := range sent {
		replies = append(replies, normalized(cmd))
	}
	return replies
}

type (
	// failure is an error reply.
	failure string
	// millis is a TTL or a deadline. The twins get theirs at different moments, so they differ a little.
	millis int64
)

var millisIn = map[string]int64{"ttl": 1000, "pttl": 1, "expiretime": 1000, "pexpiretime": 1}

func normalized(cmd *redis.Cmd) any {
	reply, err := cmd.Result()
	number, _ := reply.(int64)
	_, isArray := reply.([]any)
	switch name := cmd.Name(); {
	case errors.Is(err, redis.Nil):
		return nil
	case err != nil:
		return failure(err.Error())
	case millisIn[name] > 0 && number > 0:
		return millis(number * millisIn[name])
	case slices.Contains([]string{"hkeys", "hvals", "smembers", "sinter", "sunion", "sdiff"}, name):
		items, _ := cmd.StringSlice()
		return slices.Sorted(slices.Values(items))
	case name == "zmpop" && isArray: // it begins with the key's name
		return reply.([]any)[1:]
	case name == "hgetall" && isArray: // RESP2 has no maps
		items, _ := cmd.StringSlice()
		return slices.SortedFunc(slices.Chunk(items, 2), slices.Compare)
	}
	return reply
}

func alike(want, got any) bool {
	a, wantsTime := want.(millis)
	b, gotTime := got.(millis)
	if wantsTime && gotTime {
		return max(a-b, b-a) < millis(5*time.Minute/time.Millisecond)
	}
	return reflect.DeepEqual(want, got)
}

// same sends commands to both keys, and fails the test unless they answer alike.
func (tw *twins) same(how mode, cmds ...command) {
	tw.Helper()
	tw.sameThrough(pick(tw.generator, tw.apps...), how, cmds...)
}

func (tw *twins) sameThrough(a app, how mode, cmds ...command) {
	tw.Helper()
	want, got := tw.send(a.direct, tw.twin, how, cmds...), tw.send(a, tw.key, how, cmds...)
	for i := range cmds {
		if !alike(want[i], got[i]) {
			tw.Fatalf("%q, %s, through the %s in RESP%d, %s: command %d of %.24q\n got %.300q\nwant %.300q",
				tw.key, tw.stage, a.door, a.protocol, how, i, cmds, fmt.Sprint(got[i]), fmt.Sprint(want[i]))
		}
	}
}

// wantError sends commands to the key in the form alone, and returns the error with this code that the first must get.
func (tw *twins) wantError(a app, code string, how mode, cmds ...command) string {
	tw.Helper()
	got := tw.send(a, tw.key, how, cmds...)[0]
	text, _ := got.(failure)
	if !strings.HasPrefix(string(text), code+" ") {
		tw.Errorf("%s %.24q gives %.200q, want %s", how, cmds, fmt.Sprint(got), code)
	}
	return string(text)
}

// sameContent compares all that the twins hold, their TTLs, and the plain sets beside them.
func (tw *twins) sameContent() {
	tw.Helper()
	tw.same(pipeline, tw.form.keyType.readAll(tw.generator), parse("pttl K"), parse("smembers S"), parse("exists A"))
}

// exercise sends random commands to both keys. It calls between, unless that is nil, before each round.
func (tw *twins) exercise(rounds int, between func()) {
	tw.Helper()
	keyType := tw.form.keyType
	next := func() command { return tw.nowAndThenSpoilt(keyType.next(tw.generator)) }
	for range rounds {
		if between != nil {
			between()
		}
		switch dice := tw.IntN(6); {
		case dice == 0:
			tw.same(pipeline, tw.several(10, next)...)
		case dice == 1 && !tw.form.refusesTransactions:
			tw.same(transaction, keyType.transaction(tw.generator)...)
		default:
			tw.same(alone, next())
		}
	}
	tw.sameContent()
	if keyType.scan != "" {
		tw.sameScan()
	}
	if tw.form.checkParts != nil {
		tw.form.checkParts(tw)
	}
}

// sameScan walks both keys with a cursor. The pages differ, so only their sums are compared.
func (tw *twins) sameScan() {
	tw.Helper()
	verb, pattern, count := tw.form.keyType.scan, pick(tw.generator, "*", "e1*"), pick(tw.generator, 20, 1000)
	scan := func(rdb redis.UniversalClient, key string) map[string]bool {
		found, width := map[string]bool{}, map[string]int{"hscan": 2, "sscan": 1, "zscan": 2}[verb]
		method := map[string]func(context.Context, string, uint64, string, int64) *redis.ScanCmd{"hscan": rdb.HScan, "sscan": rdb.SScan, "zscan": rdb.ZScan}[verb]
		for cursor, first := uint64(0), true; first || cursor != 0; first = false {
			var page []string
			page, cursor = redistest.Must(tw, method(tw.Context(), key, cursor, pattern, int64(count))).Val()
			for item := range slices.Chunk(page, width) {
				if score, err := strconv.ParseFloat(item[width-1], 64); err == nil && verb == "zscan" {
					item[1] = fmt.Sprint(score + 0) // a scan prints scores as they happen to be stored
				}
				found[strings.Join(item, "=")] = true
			}
		}
		return found
	}
	a := pick(tw.generator, tw.apps...)
	if want, got := scan(a.direct, tw.twin), scan(a, tw.key); !reflect.DeepEqual(want, got) {
		tw.Fatalf("%q, %s, through the %s: %s finds\n     %v\nwant %v", tw.key, tw.stage, a.door, verb, got, want)
	}
}

func (tw *twins) describe() stored.Description {
	tw.Helper()
	d, err := stored.Describe(tw.Context(), tw.site.archiver.Conn, tw.key)
	tw.op.Must(err)
	return d
}

// parts returns the names of the physical keys that belong to the key, but for the one at its own name.
func (tw *twins) parts() []string {
	tw.Helper()
	return tw.op.Keys(fmt.Sprint("kt:{*#", tw.number))
}

// leftovers returns what remains of a key that is gone, and will not go by itself within a time.
func (tw *twins) leftovers(within time.Duration) []string {
	tw.Helper()
	return slices.DeleteFunc(append(tw.parts(), tw.key), func(name string) bool {
		ttl := redistest.Must(tw, tw.op.Direct.PTTL(tw.Context(), name)).Val()
		return ttl == -2 || name != tw.key && ttl >= 0 && ttl <= within
	})
}

func (tw *twins) wantNothingLeft() {
	tw.Helper()
	if left := tw.leftovers(tw.form.partsOutlastDel); len(left) > 0 {
		tw.Fatalf("%s: %q are left", tw.stage, left)
	}
}
