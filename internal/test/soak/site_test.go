//go:build unix

package soak

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// node is a server behind its relay.
type node struct {
	*redistest.Server
	relay  *relay
	direct *redis.Client // it goes round the relay
	// doomed says that what it answers may be lost or stale: it is a replica, or its replica is about to take over.
	doomed atomic.Bool
}

// shard is a primary and its replica. They change places in a failover.
type shard struct{ primary, replica *node }

// manager is what keeps a site's servers together: a cluster, or a Sentinel.
type manager interface {
	url() string
	// client returns a client without keytamer.
	client() redis.UniversalClient
	// promote makes the replica of a primary that is dead or hung take over, by its own election if elect is set.
	promote(s *shard, elect bool)
	// follow returns once the shard's replica, which was a primary or has restarted, is a replica.
	follow(s *shard)
	// settle returns once everyone knows the roles.
	settle()
}

// site is one deployment with its doors. It runs one round at a time, in its test's goroutine.
type site struct {
	*soak
	manager
	t      *testing.T
	shards []*shard
	dir    string // the working folder of its processes
	proxy  *process
	doors  []door

	trap  atomic.Pointer[trap]
	risks atomic.Pointer[risks]
}

func (s *site) startNode(args ...string) *node {
	n := &node{relay: newRelay(s.t)}
	_, port, _ := net.SplitHostPort(n.relay.addr())
	n.Server = redistest.Version(*serverVersion).Start(s.t, append(args, "--cluster-announce-port", port, "--replica-announce-port", port,
		"--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1")...)
	n.direct = n.Client()
	n.relay.answered = func(c *call) {
		if r := s.risks.Load(); r != nil && n.doomed.Load() {
			r.add(c)
		}
	}
	n.relay.passing = func(step string, answered bool, flush func()) {
		t := s.trap.Load()
		if t == nil || t.answered != answered || !s.aim.chooses(t, step) || t.sprung.Swap(true) {
			return
		}
		flush()
		held, release := context.WithCancel(s.t.Context())
		t.hit <- hit{step, n, answered, release}
		<-held.Done()
	}
	n.relay.leadTo(n.Addr)
	return n
}

func (s *site) addShard(args ...string) *shard {
	added := &shard{s.startNode(args...), s.startNode(args...)}
	added.replica.doomed.Store(true)
	s.shards = append(s.shards, added)
	return added
}

func (s *site) nodes() (all []*node) {
	for _, shard := range s.shards {
		all = append(all, shard.primary, shard.replica)
	}
	return all
}

// firstSlot returns where the slots of the i-th shard begin.
func (s *site) firstSlot(i int) int { return i * keyname.Slots / len(s.shards) }

func (s *site) home(key string) *node {
	i := len(s.shards) - 1
	for s.firstSlot(i) > keyname.Slot(key) {
		i--
	}
	return s.shards[i].primary
}

func (s *site) shardOf(n *node) *shard {
	return s.shards[slices.IndexFunc(s.shards, func(s *shard) bool { return s.primary == n || s.replica == n })]
}

func (s *site) replication(n *node) topology.Info {
	info, _ := topology.ReadInfo(s.t.Context(), n.direct, "replication") // the callers ask until they like the answer
	return info
}

// awaitReplica returns once a shard's replica is online, and has all that the primary has now.
func (s *site) awaitReplica(shard *shard) {
	var primary topology.Info
	redistest.Eventually(s.t, "the replica is online", func() bool {
		primary = s.replication(shard.primary)
		return primary.Int("connected_slaves") == 1 && primary.Pairs("slave0")["state"] == "online"
	})
	redistest.Eventually(s.t, "the replica has every write", func() bool {
		replica := s.replication(shard.replica)
		return replica["master_link_status"] == "up" && replica.Int("master_repl_offset") >= primary.Int("master_repl_offset")
	})
}

// within waits for done, but no longer than limit. It is for what only sharpens a fault, and need not happen.
func within(limit time.Duration, done func() bool) {
	for deadline := time.Now().Add(limit); !done() && time.Now().Before(deadline); {
		time.Sleep(2 * time.Millisecond)
	}
}

// risks is what doomed nodes have answered in one round.
type risks struct {
	mu    sync.Mutex
	times map[subject][]int64
}

// subject is an element of a key. Without an element it is all of the key.
type subject struct{ key, element string }

func (r *risks) add(c *call) {
	if c.key == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	at := now()
	names := []string{""}
	if c.step == "" { // a copy of an element is no answer to an application
		names = append(names, c.args()[1:]...)
	}
	for _, name := range names {
		if name == "" || isElement(name) {
			r.times[subject{c.key, name}] = append(r.times[subject{c.key, name}], at)
		}
	}
}

// between reports whether a doomed node has answered a call on the subject in that time.
func (r *risks) between(s subject, began, ended int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	times := r.times[s]
	i, _ := slices.BinarySearch(times, began)
	return i < len(times) && times[i] <= ended
}

var epoch = time.Now()

// now is the time of histories and logs, in nanoseconds since the start.
func now() int64 { return int64(time.Since(epoch)) }
