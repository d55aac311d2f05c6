//go:build unix

package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// workload is the commands on one form of key and its twins, with their history.
type workload interface {
	// callers returns how many may call batch at once.
	callers() int
	// batch sends a few commands to the key, and the same to its twins. It returns the first error.
	batch(d door, rng *rand.Rand) error
	// conclude reads all that is left through a door.
	conclude(d door) error
	// check judges the history, adds it to the totals, and fails the test if it is wrong.
	check()
	keys() []string
}

// load is a workload's callers.
type load struct {
	round    *round
	workload workload
	expires  bool // the key has a TTL, which it must keep
	stop     func()
	served   []atomic.Int64 // batches without an error, by door
}

func startLoad(r *round) *load {
	l := &load{round: r, served: make([]atomic.Int64, len(r.doors))}
	if r.form.keyType == "list" {
		l.workload = newQueues(r)
	} else {
		l.workload = newElements(r)
	}
	// An archive that is read through needs a key without a TTL.
	l.expires = r.form.keyType != "string" && r.form.name != readThrough && r.rng.IntN(2) == 0
	if l.expires {
		r.fill([]any{"expire", r.key, 24 * 60 * 60})
	}
	ctx, cancel := context.WithCancel(r.t.Context())
	var callers sync.WaitGroup
	for caller := range l.workload.callers() {
		rng := rand.New(rand.NewPCG(r.rng.Uint64(), 0))
		callers.Go(func() {
			for turn := caller; ctx.Err() == nil; time.Sleep(l.rest(rng)) {
				if l.workload.callers() < len(r.doors) { // otherwise each keeps to its door, so that one door does not hold up the other
					turn++
				}
				l.call(turn%len(r.doors), rng)
			}
		})
	}
	l.stop = func() {
		cancel()
		callers.Wait()
	}
	return l
}

// rest returns a caller's pause. It grows once a stage takes long, as a starved migrator cannot keep up with the writes.
func (l *load) rest(rng *rand.Rand) time.Duration {
	const usual = 6 * time.Second
	overdue := time.Duration(0)
	if since := l.round.operator.since.Load(); since > 0 {
		overdue = min(max(0, time.Duration(now()-since)-usual), usual)
	}
	return time.Duration(rng.Int64N(2*int64(*pause+overdue/5) + 1))
}

func (l *load) call(door int, rng *rand.Rand) {
	err := l.workload.batch(l.round.doors[door], rng)
	if err == nil {
		l.served[door].Add(1)
		return
	}
	kind := "connection"
	if _, replied := errors.AsType[redis.Error](err); replied {
		kind, _, _ = strings.Cut(err.Error(), " ")
	}
	l.round.totals.add("batches with an error", kind, 1)
	l.round.log("%s: %v", l.round.doors[door].name, err)
	time.Sleep(150 * time.Millisecond) // unknown outcomes are costly to check, and each could hide a loss
}

// await reports whether each door serves that many more batches in time.
func (l *load) await(batches int64, limit time.Duration) bool {
	deadline, goals := time.Now().Add(limit), make([]int64, len(l.served))
	for i := range goals {
		goals[i] = l.served[i].Load() + batches
	}
	for i, goal := range goals {
		within(time.Until(deadline), func() bool { return l.served[i].Load() >= goal })
	}
	return time.Now().Before(deadline)
}

// check is called once the callers have stopped. It deletes the keys afterwards.
func (l *load) check() {
	r := l.round
	for _, d := range r.doors {
		err := l.conclude(d)
		for deadline := time.Now().Add(patience / 4); err != nil && !r.failed && time.Now().Before(deadline); err = l.conclude(d) {
			time.Sleep(doorTimeout / 4)
		}
		if err != nil {
			r.fail("the faults are over, and the %s cannot read %s: %v", d.name, r.key, err)
		}
	}
	l.workload.check()
	for _, key := range l.workload.keys() {
		r.doors[0].Unlink(r.t.Context(), key) // it only frees memory
	}
}

func (l *load) conclude(d door) error {
	ttl, err := d.TTL(l.round.t.Context(), l.round.key).Result()
	if err == nil && ttl > 0 != l.expires {
		err = fmt.Errorf("its TTL is %s, and whether it had one at first is %t", ttl, l.expires)
	}
	return cmp.Or(l.workload.conclude(d), err)
}

// once is a command that go-redis does not send again after a time-out, as it would on a twin.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// exchange is commands that were sent together, and when.
type exchange struct {
	replies      []*redis.Cmd
	began, ended int64
}

// manner is how commands are sent.
type manner int

const (
	pipelined manner = iota
	inTransaction
	toTwin
)

func send(ctx context.Context, d door, how manner, commands [][]any) exchange {
	x, pipe := exchange{began: now()}, d.Pipeline()
	if how == inTransaction {
		pipe = d.TxPipeline()
	}
	process := pipe.Process
	if len(commands) == 1 && how != inTransaction {
		process = d.Process
	}
	for _, args := range commands {
		cmd := redis.NewCmd(ctx, args...)
		cmd.SetFirstKeyPos(1)
		x.replies = append(x.replies, cmd)
		if how == toTwin {
			_ = process(ctx, once{cmd}) // each command keeps its error
		} else {
			_ = process(ctx, cmd)
		}
	}
	_, _ = pipe.Exec(ctx)
	x.ended = now()
	return x
}

// failure returns a command's error, unless that only says that there is no value.
func failure(cmd *redis.Cmd) error {
	if errors.Is(cmd.Err(), redis.Nil) {
		return nil
	}
	return cmd.Err()
}

func (x exchange) failure() error {
	for _, cmd := range x.replies {
		if err := failure(cmd); err != nil {
			return err
		}
	}
	return nil
}

// fill writes a key's first contents straight to its primary.
func (r *round) fill(commands ...[]any) {
	for _, args := range commands {
		var err error
		within(patience, func() bool {
			err = r.home(args[1].(string)).direct.Do(r.t.Context(), args...).Err()
			return !redis.HasErrorPrefix(err, "CLUSTERDOWN")
		})
		if err != nil {
			r.t.Fatal(err)
		}
	}
}
