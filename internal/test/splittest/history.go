package splittest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/redis/go-redis/v9"
)

// absent is the value of a field that the hash lacks.
const absent = math.MinInt64

type verb int

const (
	get verb = iota
	set
	remove
	add
)

type input struct {
	verb  verb
	field int
	value int64
}

type output struct {
	value   int64
	unknown bool // the call failed, and a write may or may not have run
}

// Workload is concurrent HSET, HDEL, HINCRBY and reads on a hash that Fill has made, with its history.
type Workload struct {
	key    string
	fields int
	began  time.Time
	stop   context.CancelFunc
	group  sync.WaitGroup
	done   atomic.Int64

	mu       sync.Mutex
	history  [][]porcupine.Operation // by field
	failures []error
}

// StartWorkload runs one caller for each client on the first fields of a hash, until Stop.
// Each caller rests for pause between calls.
func StartWorkload(key string, fields int, seed uint64, pause time.Duration, clients ...redis.UniversalClient) *Workload {
	ctx, stop := context.WithCancel(context.Background())
	w := &Workload{key: key, fields: fields, began: time.Now(), stop: stop, history: make([][]porcupine.Operation, fields)}
	for id, rdb := range clients {
		rng := rand.New(rand.NewPCG(seed, uint64(id)))
		w.group.Go(func() {
			for n := int64(1); ctx.Err() == nil; n++ {
				// Each value that is set is unique, and far from the others, so that no wrong read can pass.
				in := input{verb(rng.IntN(4)), rng.IntN(fields), (n*int64(len(clients)) + int64(id)) << 20}
				if rng.IntN(200) == 0 {
					w.readAll(rdb, rng)
				} else if !w.call(rdb, in) {
					time.Sleep(20 * time.Millisecond) // unknown outcomes are costly to check
				}
				time.Sleep(pause)
			}
		})
	}
	return w
}

func (w *Workload) now() int64 { return int64(time.Since(w.began)) }

func field(i int) string { return "e" + strconv.Itoa(i) }

func (w *Workload) call(rdb redis.UniversalClient, in input) bool {
	ctx, name, began := context.Background(), field(in.field), w.now()
	var value int64
	var err error
	switch in.verb {
	case get:
		if value, err = rdb.HGet(ctx, w.key, name).Int64(); errors.Is(err, redis.Nil) {
			value, err = absent, nil
		}
	case set:
		value, err = rdb.HSet(ctx, w.key, name, in.value).Result()
	case remove:
		value, err = rdb.HDel(ctx, w.key, name).Result()
	case add:
		value, err = rdb.HIncrBy(ctx, w.key, name, 1).Result()
	}
	w.record(porcupine.Operation{Input: in, Call: began, Output: output{value, err != nil}, Return: w.now()}, err)
	return err == nil
}

// readAll counts a whole-key read as a read of some of the fields.
func (w *Workload) readAll(rdb redis.UniversalClient, rng *rand.Rand) {
	began := w.now()
	all, err := rdb.HGetAll(context.Background(), w.key).Result()
	ended := w.now()
	if err != nil {
		w.record(porcupine.Operation{Input: input{verb: get}}, err)
		return
	}
	for _, i := range rng.Perm(w.fields)[:min(w.fields, 50)] {
		w.record(porcupine.Operation{Input: input{verb: get, field: i}, Call: began, Output: output{value: valueIn(all, i)}, Return: ended}, nil)
	}
}

func valueIn(all map[string]string, i int) int64 {
	if value, err := strconv.ParseInt(all[field(i)], 10, 64); err == nil {
		return value
	}
	return absent
}

func (w *Workload) record(op porcupine.Operation, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	in := op.Input.(input)
	w.done.Add(1)
	if err != nil {
		w.failures = append(w.failures, err)
		if in.verb == get || redis.HasErrorPrefix(err, "OOM") { // it has changed nothing
			return
		}
		op.Return = math.MaxInt64
	}
	w.history[in.field] = append(w.history[in.field], op)
}

// Done returns how many operations have been recorded.
func (w *Workload) Done() int64 { return w.done.Load() }

// Await returns once n more operations have been recorded.
func (w *Workload) Await(n int64) {
	for goal := w.Done() + n; w.Done() < goal; {
		time.Sleep(time.Millisecond)
	}
}

// Stop ends the callers, and returns the errors that they met.
func (w *Workload) Stop() []error {
	w.stop()
	w.group.Wait()
	return w.failures
}

// Check stops the callers, reads the hash through rdb, and returns the fields whose
// history no ordinary hash could have had: a write lost, repeated, stale or resurrected.
func (w *Workload) Check(rdb redis.UniversalClient) (wrong []string, err error) {
	w.Stop()
	began := w.now()
	all, err := rdb.HGetAll(context.Background(), w.key).Result()
	if err != nil {
		return nil, fmt.Errorf("read the hash at the end: %w", err)
	}
	for i, history := range w.history {
		history = append(history, porcupine.Operation{Input: input{verb: get, field: i}, Call: began, Output: output{value: valueIn(all, i)}, Return: w.now()})
		if !porcupine.CheckOperations(porcupine.Model{Init: func() any { return int64(i) }, Step: step}, history) {
			wrong = append(wrong, field(i))
		}
	}
	return wrong, nil
}

// step is the model of one field. A write whose outcome is unknown never
// returns, so one that did not run can be placed after everything else.
func step(state, in, out any) (bool, any) {
	value, call, reply := state.(int64), in.(input), out.(output)
	was := int64(1)
	if value == absent {
		was = 0
	}
	switch call.verb {
	case set:
		return reply.unknown || reply.value == 1-was, call.value
	case remove:
		return reply.unknown || reply.value == was, int64(absent)
	case add:
		value = value*was + 1
		return reply.unknown || reply.value == value, value
	}
	return reply.value == value, value
}
