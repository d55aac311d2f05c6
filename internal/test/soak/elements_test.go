//go:build unix

package soak

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
)

// Callers use the busy elements. The idle ones are only read at the end, and are what an archive takes.
const (
	busyElements, idleElements = 1500, 700
	busyStrings, idleStrings   = 24, 12
)

func elementName(i int) string {
	if i < busyElements {
		return "e" + strconv.Itoa(i)
	}
	return "i" + strconv.Itoa(i)
}

func isElement(name string) bool {
	return len(name) <= len("e1234") && (name[0] == 'e' || name[0] == 'i')
}

// commands has each type's command for each verb.
var commands = map[string][]string{
	"hash":   {get: "hget", set: "hset", remove: "hdel", add: "hincrby"},
	"set":    {get: "sismember", set: "sadd", remove: "srem"},
	"zset":   {get: "zscore", set: "zadd", remove: "zrem", add: "zincrby"},
	"string": {get: "get", set: "set", remove: "del"},
}

// elements is the workload of a hash, a set or a sorted set. It is also that of strings, where each element is a key.
type elements struct {
	round     *round
	keyType   string
	through   bool // fields may be in the archive, where whole reads do not look
	busy      int
	twins     []string
	values    atomic.Int64
	mu        sync.Mutex
	histories [2][]history // of the key and of the twins, by element
}

const ofKey, ofTwin = 0, 1

func newElements(r *round) *elements {
	e, idle := &elements{round: r, keyType: r.form.keyType, through: r.form.name == readThrough, busy: busyElements, twins: r.twins()}, idleElements
	if e.keyType == "string" {
		e.busy, idle = busyStrings, idleStrings
	}
	first := map[string][]any{} // one command for each key
	for i := range e.busy + idle {
		value := e.newValue()
		if i < e.busy && i%4 == 0 {
			value = absent
		}
		for of := range e.histories {
			e.histories[of] = append(e.histories[of], history{first: value})
			if value == absent {
				continue
			}
			args, key := e.command(of, i, set, value), e.subject(of, i).key
			if first[key] != nil {
				args = append(first[key], args[2:]...)
			}
			first[key] = args
		}
	}
	for _, args := range first {
		r.fill(args)
	}
	return e
}

func (e *elements) callers() int { return 4 }

// newValue returns a value that no other write has, nor can reach by adding. A set has only one.
func (e *elements) newValue() int64 {
	if e.keyType == "set" {
		return 1
	}
	return e.values.Add(1) << 16
}

func (e *elements) subject(of, i int) subject {
	key := e.round.key
	if of == ofTwin {
		key = e.twins[i%len(e.twins)]
	}
	if e.keyType == "string" {
		return subject{key: key + "." + elementName(i)}
	}
	return subject{key, elementName(i)}
}

func (e *elements) keys() (keys []string) {
	for of, histories := range e.histories {
		for i := range histories {
			keys = append(keys, e.subject(of, i).key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (e *elements) command(of, i int, v verb, value int64) []any {
	s := e.subject(of, i)
	args := []any{commands[e.keyType][v], s.key}
	switch {
	case e.keyType == "string" && v == set:
		return append(args, version(value))
	case e.keyType == "string":
		return args
	case v == get || v == remove || e.keyType == "set":
		return append(args, s.element)
	case e.keyType == "zset":
		return append(args, value, s.element)
	}
	return append(args, s.element, value)
}

// version returns the string that stands for a value. Every chunk of it tells the value, and most are over the line for a big key.
func version(value int64) string {
	piece := strconv.FormatInt(value, 10) + " "
	return strings.Repeat(piece, []int{100, 11_000, 12_000, 15_000, 19_000}[value>>16%5]/len(piece))
}

// number returns what a reply stands for.
func (e *elements) number(v verb, cmd *redis.Cmd) int64 {
	switch reply := cmd.Val().(type) {
	case nil:
		return absent
	case float64:
		return int64(reply)
	case int64:
		if v == get && reply == 0 { // SISMEMBER
			return absent
		}
		return reply
	case string:
		text, _, _ := strings.Cut(reply, " ")
		value, err := strconv.ParseFloat(text, 64)
		if err == nil && (e.keyType != "string" || value > 0 && reply == version(int64(value))) {
			return int64(value)
		}
	}
	return garbled
}

// pick chooses an element and what to do with it. Half of the commands meet on a few elements, which change as time goes by.
func (e *elements) pick(rng *rand.Rand) (int, operation) {
	const hot, maxUnknown = 16, 5
	i, op := rng.IntN(e.busy), operation{verb: verb(rng.IntN(len(commands[e.keyType]))), value: 1}
	if rng.IntN(2) == 0 {
		i = (int(now()/int64(200*time.Millisecond))*hot + rng.IntN(hot)) % e.busy
	}
	if e.keyType == "string" && op.verb == remove && rng.IntN(8) > 0 { // a miss tells little
		op.verb = get
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if max(e.histories[ofKey][i].unknown, e.histories[ofTwin][i].unknown) >= maxUnknown {
		op.verb = get
	}
	if op.verb == set {
		op.value = e.newValue()
	}
	op.blind = e.keyType == "string" && op.verb != get || e.through && op.verb == set // HSET counts an archived field as new
	return i, op
}

func (e *elements) batch(d door, rng *rand.Rand) error {
	size, how := 1+rng.IntN(48), pipelined
	switch dice := rng.IntN(100); {
	case e.keyType == "string":
		size = 1 + rng.IntN(3)
	case dice < 2 && !e.through:
		return e.readAll(d, ofKey, rng.Perm(e.busy)[:200])
	case dice < 15:
		size = 1
	case dice < 25 && e.round.form.placement == config.Together && !e.through:
		how = inTransaction
	}
	picked, ops := make([]int, size), make([]operation, size)
	for j := range size {
		picked[j], ops[j] = e.pick(rng)
	}
	var errs [2]error
	var both sync.WaitGroup
	both.Go(func() { errs[ofTwin] = e.exchange(d, ofTwin, toTwin, picked, ops) })
	errs[ofKey] = e.exchange(d, ofKey, how, picked, ops)
	both.Wait()
	return cmp.Or(errs[:]...)
}

func (e *elements) exchange(d door, of int, how manner, picked []int, ops []operation) error {
	commands := make([][]any, len(ops))
	for j, op := range ops {
		commands[j] = e.command(of, picked[j], op.verb, op.value)
	}
	x := send(e.round.t.Context(), d, how, commands)
	for j, op := range ops {
		op.door, op.began, op.ended = d.name, x.began, x.ended
		op.reply, op.unknown = e.number(op.verb, x.replies[j]), failure(x.replies[j]) != nil
		op.atRisk = e.round.risks.between(e.subject(of, picked[j]), x.began, x.ended)
		e.record(of, picked[j], op)
	}
	return x.failure()
}

func (e *elements) record(of, i int, op operation) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.histories[of][i].add(op)
}

func readWhole(ctx context.Context, d door, keyType, key string) (map[string]int64, error) {
	all := map[string]int64{}
	switch keyType {
	case "set":
		members, err := d.SMembers(ctx, key).Result()
		for _, member := range members {
			all[member] = 1
		}
		return all, err
	case "zset":
		members, err := d.ZRangeWithScores(ctx, key, 0, -1).Result()
		for _, member := range members {
			all[member.Member.(string)] = int64(member.Score)
		}
		return all, err
	}
	fields, err := d.HGetAll(ctx, key).Result()
	for field, value := range fields {
		all[field], _ = strconv.ParseInt(value, 10, 64) // no write has the value 0
	}
	return all, err
}

// readAll reads whole keys, and counts that as a read of some of their elements.
func (e *elements) readAll(d door, of int, picked []int) error {
	began, wholes := now(), map[string]map[string]int64{}
	for _, i := range picked {
		if key := e.subject(of, i).key; wholes[key] == nil {
			var err error
			if wholes[key], err = readWhole(e.round.t.Context(), d, e.keyType, key); err != nil {
				return err
			}
		}
	}
	ended := now()
	for _, i := range picked {
		s := e.subject(of, i)
		value, found := wholes[s.key][s.element]
		if !found {
			value = absent
		}
		e.record(of, i, operation{verb: get, whole: true, reply: value, door: d.name, began: began, ended: ended,
			atRisk: e.round.risks.between(subject{key: s.key}, began, ended)})
	}
	return nil
}

func (e *elements) conclude(d door) error {
	all, reads := make([]int, len(e.histories[ofKey])), make([]operation, len(e.histories[ofKey]))
	for i := range all {
		all[i] = i
	}
	if e.keyType == "string" || e.through {
		for part := range slices.Chunk(all, 50) {
			if err := cmp.Or(e.exchange(d, ofKey, pipelined, part, reads[:len(part)]), e.exchange(d, ofTwin, toTwin, part, reads[:len(part)])); err != nil {
				return err
			}
		}
		return nil
	}
	ctx := e.round.t.Context()
	whole, err := readWhole(ctx, d, e.keyType, e.round.key)
	count, countErr := d.Do(ctx, map[string]string{"hash": "hlen", "set": "scard", "zset": "zcard"}[e.keyType], e.round.key).Int()
	if err == nil && countErr == nil && count != len(whole) {
		err = fmt.Errorf("it counts %d elements, and has %d", count, len(whole))
	}
	return cmp.Or(err, countErr, e.readAll(d, ofKey, all), e.readAll(d, ofTwin, all))
}

func (e *elements) check() {
	const shown = 3
	for of, histories := range e.histories {
		checked, verdicts := map[string]int{}, map[verdict]int{}
		for i, h := range histories {
			v := h.judge()
			if verdicts[v]++; v == wrong && verdicts[wrong] <= shown {
				e.round.fail("no plain key could have the history of %v, from %s on:\n%s", e.subject(of, i), stamp(h.wrongFrom()), h)
			}
			if v == undecided {
				e.round.totals.add("elements whose history could not be judged, and is not counted", e.round.form.name, 1)
				continue
			}
			for _, op := range h.operations {
				if !op.unknown && !op.whole {
					checked[op.door]++
				}
			}
		}
		e.round.tally(of, checked, verdicts[lossy], verdicts[wrong])
	}
}
