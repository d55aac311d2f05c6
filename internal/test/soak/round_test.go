//go:build unix

package soak

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// round takes a new key through one script, under load and faults, and checks its history.
type round struct {
	*site
	form     form
	key, url string
	rng      *rand.Rand // for the site's goroutine only
	risks    *risks
	load     *load
	operator *operator
	faults   int
	failing  *shard // the one in a failover, during a second fault
	failed   bool

	mu    sync.Mutex
	diary []string
}

func (r *round) log(format string, args ...any) {
	line := fmt.Sprintf("%s %s", stamp(now()), fmt.Sprintf(format, args...))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.diary = append(r.diary, strings.ReplaceAll(strings.ReplaceAll(line, r.url, "URL"), "\n", "\n\t"))
}

func (r *round) fail(format string, args ...any) {
	r.t.Helper()
	r.t.Errorf(format, args...)
	r.failed = true
}

func stamp(nanoseconds int64) string {
	return fmt.Sprintf("%.4f", time.Duration(nanoseconds).Seconds())
}

func (s *site) play(f form, number int) {
	r := &round{site: s, form: f, key: fmt.Sprint(f.name, ".", number), url: s.url(), rng: rand.New(rand.NewPCG(*seed, uint64(number))),
		risks: &risks{times: map[subject][]int64{}}}
	r.operator = &operator{round: r}
	s.risks.Store(r.risks)
	ended := false
	defer func() {
		r.operator.dismiss()
		if r.failed || !ended || *verbose {
			r.mu.Lock()
			defer r.mu.Unlock()
			s.t.Logf("the round of %s, with the seed %d:\n%s\nthe proxy has printed: %s", r.key, *seed, strings.Join(r.diary, "\n"), s.proxy.printed())
		}
	}()
	r.load = startLoad(r)
	defer r.load.stop()
	for _, stage := range f.scripts[r.rng.IntN(len(f.scripts))] {
		r.load.await(2, doorTimeout)
		if err := r.perform(stage); err != nil {
			r.fail("keytamer %s on %s: %v", stage.command, r.key, err)
			break
		}
	}
	r.operator.dismiss()
	if !r.failed && !r.load.await(5, patience) {
		r.fail("the faults are over, and %s is not served", r.key)
	}
	r.load.stop()
	r.load.check()
	if status, err := r.operator.fullStatus(); err != nil || len(status.Alarms) > 0 {
		r.fail("the commands are done, and the status of %s has the alarms %q (%v)", r.key, status.Alarms, err)
	}
	s.totals.add("rounds", f.name, 1)
	ended = true
}

// perform has the operator get a stage done, and mostly inflicts a fault meanwhile.
func (r *round) perform(s stage) error {
	if !s.steers {
		r.operator.dismiss()
	}
	var t *trap
	faulty := r.wantsFault()
	if faulty && (*onlySteps != "" || r.rng.IntN(5) > 0) {
		t = r.aim.newTrap()
		r.trap.Store(t)
	}
	var last outcome
	done := make(chan struct{})
	go func() {
		defer close(done)
		last = r.operator.insist(s, time.Now().Add(patience))
	}()
	if faulty {
		if h, fell := r.awaitHit(t, done); fell {
			r.inflict(r.pickFault(), h)
			r.settle()
			r.log("the site is whole again")
		}
	}
	<-done
	return r.operator.confirm(s, last)
}

// awaitHit waits for a trap to spring before done. Without a trap it waits for a random time.
func (r *round) awaitHit(t *trap, done <-chan struct{}) (hit, bool) {
	if t == nil {
		r.sleepUpTo(300 * time.Millisecond)
		return hit{step: "any time", release: func() {}}, true
	}
	defer r.trap.Store(nil)
	select {
	case h := <-t.hit:
		return h, true
	case <-done:
	}
	if t.sprung.Swap(true) {
		return <-t.hit, true
	}
	return hit{}, false
}

func (r *round) inflict(f fault, h hit) {
	defer h.release()
	if h.node == nil {
		r.log("FAULT: %s", f)
	} else {
		r.log("FAULT: %s, %s %q on %s", f, map[bool]string{false: "before", true: "after"}[h.answered], h.step, h.node.relay.addr())
	}
	if f.inflict(r, f.signal, h) {
		r.faults++
		r.totals.add(faultsByKind, f.String(), 1)
		r.totals.add("faults by step", h.step, 1)
		r.totals.add("faults by deployment", map[bool]string{false: "Sentinel", true: "cluster"}[len(r.shards) > 1], 1)
		if r.failing != nil {
			r.totals.add("of the faults fell during another's failover", f.String(), 1)
		}
	}
}

// twins returns the names of the key's plain twins: one on each primary that may hold a part of it.
func (r *round) twins() (names []string) {
	if r.form.placement == config.Together {
		return []string{"{" + r.key + "}twin"}
	}
	for i := range r.shards {
		names = append(names, "{"+keyname.Tag(r.firstSlot(i))+"}"+r.key)
	}
	return names
}
