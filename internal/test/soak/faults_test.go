//go:build unix

package soak

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// fault is a signal to a process, with all that it takes until the site is whole again.
type fault struct {
	target string
	signal syscall.Signal
	weight int // its share of the faults
	// inflict releases the hit, and reports whether the target was there.
	inflict func(r *round, signal syscall.Signal, h hit) bool
}

func allFaults() []fault {
	return []fault{
		{"migrator", syscall.SIGKILL, 3, (*round).strikeMigrators},
		{"migrator", syscall.SIGSTOP, 3, (*round).strikeMigrators},
		{"proxy", syscall.SIGKILL, 2, (*round).strikeProxy},
		{"proxy", syscall.SIGSTOP, 2, (*round).strikeProxy},
		{"replica", syscall.SIGKILL, 1, (*round).killReplica},
		{"primary, no failover", syscall.SIGSTOP, 1, (*round).stallPrimary},
		{"primary, replica in sync", syscall.SIGKILL, 2, failOver(inSync)},
		{"primary, replica in sync", syscall.SIGSTOP, 4, failOver(inSync)},
		{"primary, replica lags", syscall.SIGKILL, 4, failOver(lagging)},
		{"primary, replica lags", syscall.SIGSTOP, 2, failOver(lagging)},
		{"primary, replica stopped", syscall.SIGKILL, 2, failOver(stopped)},
	}
}

func (f fault) String() string {
	return map[syscall.Signal]string{syscall.SIGKILL: "SIGKILL ", syscall.SIGSTOP: "SIGSTOP "}[f.signal] + f.target
}

func (r *round) pickFault() (picked fault) {
	sum := 0
	for _, f := range allFaults() {
		if !allows(*onlyFaults, f.String()) {
			continue
		}
		if sum += f.weight; r.rng.IntN(sum) < f.weight {
			picked = f
		}
	}
	return picked
}

func (r *round) sleepUpTo(limit time.Duration) { time.Sleep(time.Duration(r.rng.Int64N(int64(limit)))) }

// strikeMigrators hits all that run. The operator then runs the command again,
// so those that were stopped wake to find the work done, with a call still under way.
func (r *round) strikeMigrators(signal syscall.Signal, h hit) bool {
	struck := r.operator.signal(signal)
	if signal == syscall.SIGSTOP && len(struck) > 0 {
		within(3*time.Second, r.operator.rests)
		r.load.await(2, doorTimeout)
		r.operator.wake(struck, h.release)
	}
	h.release()
	return len(struck) > 0
}

func (r *round) strikeProxy(signal syscall.Signal, h hit) bool {
	r.proxy.signal(signal)
	h.release()
	if signal == syscall.SIGKILL {
		<-r.proxy.exited
		r.startProxy()
		return true
	}
	r.sleepUpTo(2 * doorTimeout)
	return r.proxy.signal(syscall.SIGCONT)
}

// victim is mostly the shard that gets the step, and sometimes any, as the step's other side may be there.
func (r *round) victim(h hit) *shard {
	if h.node != nil && r.shardOf(h.node) != r.failing && r.rng.IntN(4) > 0 {
		return r.shardOf(h.node)
	}
	whole := slices.DeleteFunc(slices.Clone(r.shards), func(s *shard) bool { return s == r.failing })
	return whole[r.rng.IntN(len(whole))]
}

func (r *round) signalNode(n *node, signal syscall.Signal) {
	r.log("%s is %s", n.relay.addr(), signal)
	if signal == syscall.SIGKILL {
		n.Kill()
		n.relay.leadTo("")
	} else if err := n.Signal(signal); err != nil {
		r.t.Fatal(err)
	}
}

// revive brings a shard's killed replica back. Nobody can reach it before it is a replica again.
func (r *round) revive(s *shard) {
	redistest.Eventually(r.t, "the server has restarted", func() bool { return s.replica.Restart(r.t.Context()) == nil })
	r.follow(s)
	s.replica.relay.leadTo(s.replica.Addr)
}

func (r *round) killReplica(signal syscall.Signal, h hit) bool {
	s := r.victim(h)
	r.signalNode(s.replica, signal)
	h.release()
	r.sleepUpTo(doorTimeout)
	r.revive(s)
	r.awaitReplica(s)
	return true
}

func (r *round) stallPrimary(signal syscall.Signal, h hit) bool {
	s := r.victim(h)
	r.signalNode(s.primary, signal)
	h.release()
	r.sleepUpTo(2 * doorTimeout)
	r.signalNode(s.primary, syscall.SIGCONT)
	return true
}

// lag is the state of a replica when its primary fails.
type lag int

const (
	inSync  lag = iota
	lagging     // it is online, but the last writes are still on their way, and never arrive
	stopped     // the same, and it has hung meanwhile
)

// failOver kills a primary, or stops it until its replica has served for a while.
func failOver(lag lag) func(*round, syscall.Signal, hit) bool {
	return func(r *round, signal syscall.Signal, h hit) bool {
		s := r.victim(h)
		old, heir := s.primary, s.replica
		r.fell(s, lag, signal, h)
		r.sleepUpTo(doorTimeout / 4)
		heir.doomed.Store(false)
		r.promote(s, r.rng.IntN(4) == 0)
		s.primary, s.replica = heir, old
		r.log("%s has taken over", heir.relay.addr())
		if len(r.shards) > 1 && r.failing == nil && !short() && r.rng.IntN(3) == 0 {
			r.strikeAgain(s)
		}
		if signal == syscall.SIGKILL {
			r.sleepUpTo(doorTimeout / 2)
			r.revive(s)
		} else {
			r.load.await(5, 4*doorTimeout)
			r.signalNode(old, syscall.SIGCONT)
			r.sleepUpTo(doorTimeout / 2) // under Sentinel it goes on answering meanwhile
			r.follow(s)
		}
		r.awaitReplica(s)
		return true
	}
}

// strikeAgain aims a second fault at the steps that follow a failover, while the old primary is still away.
func (r *round) strikeAgain(failing *shard) {
	r.failing = failing
	defer func() { r.failing = nil }()
	t := r.aim.newTrap()
	t.eager = true
	r.trap.Store(t)
	waited, cancel := context.WithTimeout(r.t.Context(), 2*doorTimeout)
	defer cancel()
	if h, fell := r.awaitHit(t, waited.Done()); fell {
		r.inflict(r.pickFault(), h)
	}
}

// fell dooms a primary and sends it the signal. The replica has all that the primary answered before it was doomed.
func (r *round) fell(s *shard, lag lag, signal syscall.Signal, h hit) {
	relay := s.primary.relay
	letCallsIn := relay.calls.shut()
	defer letCallsIn()
	within(50*time.Millisecond, func() bool { return relay.owed.Load() == 0 })
	s.primary.doomed.Store(true)
	r.log("%s is doomed", relay.addr())
	r.awaitReplica(s)
	if lag != inSync {
		defer relay.stream.shut()()
		if lag == stopped {
			r.signalNode(s.replica, syscall.SIGSTOP)
			defer r.signalNode(s.replica, syscall.SIGCONT)
		}
		letCallsIn()
		h.release()
		r.sleepUpTo([]time.Duration{20 * time.Millisecond, 200 * time.Millisecond, 1500 * time.Millisecond}[r.rng.IntN(3)])
	}
	r.signalNode(s.primary, signal)
	relay.cut(func(l *link) bool { return l.replica.Load() })
	h.release() // the call waits in the socket of a stopped server, which runs it when it wakes
}
