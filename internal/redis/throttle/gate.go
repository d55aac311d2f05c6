package throttle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	probeEvery   = 250 * time.Millisecond
	probeTimeout = 10 * time.Second
	// staleAfter is how old the last verdict may be. An older one means that a probe hangs.
	staleAfter = 3 * time.Second
	// rediscoverEvery is how often the primaries are listed again while all of them answer.
	rediscoverEvery = 5 * time.Second
	// ackEvery is how often a replica reports its offset, so that much apparent lag is none.
	ackEvery = time.Second
	maxMarks = 1024
)

// Gate watches the primaries of a deployment and says whether work that writes may go on.
// It is safe for concurrent use, and a nil Gate is always open.
type Gate struct {
	deployment *topology.Deployment
	limits     Limits
	stop       context.CancelFunc
	probing    sync.WaitGroup

	// Only the probing goroutine uses these.
	primaries []*primary
	listed    time.Time

	mu      sync.Mutex
	reason  string
	decided time.Time
}

// NewGate probes the primaries once, and then four times a second until ctx ends or
// Close is called. It fails only if a server refuses INFO, as the gate would never open.
func NewGate(ctx context.Context, d *topology.Deployment, limits Limits) (*Gate, error) {
	g := &Gate{deployment: d, limits: limits}
	for _, h := range g.probe(ctx) {
		if topology.Refused(h.Err) {
			return nil, fmt.Errorf("watch the health of %s: %w; allow this user INFO, and in a cluster CLUSTER SLOTS", h.Node, h.Err)
		}
	}
	ctx, g.stop = context.WithCancel(ctx)
	g.probing.Go(func() {
		for upstream.Sleep(ctx, probeEvery) == nil {
			g.probe(ctx)
		}
	})
	return g, nil
}

// Close stops the probes.
func (g *Gate) Close() {
	if g != nil {
		g.stop()
		g.probing.Wait()
	}
}

// Paused returns why work must pause now, or the empty string. It never blocks.
func (g *Gate) Paused() string {
	if g == nil {
		return ""
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if age := time.Since(g.decided); age > staleAfter && g.reason == "" {
		return fmt.Sprintf("paused: no answer to a probe for %s", round(age))
	}
	return g.reason
}

// Wait returns once work may go on, or with the context's error. Meanwhile it
// passes the reason to paused, unless that is nil, a few times a second.
func (g *Gate) Wait(ctx context.Context, paused func(reason string)) error {
	for reason := g.Paused(); reason != "" && ctx.Err() == nil; reason = g.Paused() {
		if paused != nil {
			paused(reason)
		}
		_ = upstream.Sleep(ctx, probeEvery/2) // the loop notices the end of ctx
	}
	return ctx.Err()
}

func (g *Gate) probe(ctx context.Context) []Health {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var healths []Health
	if err := g.list(ctx); err != nil {
		healths = []Health{{Node: g.deployment.Address.String(), Err: err}}
	} else {
		healths = make([]Health, len(g.primaries))
		var probes sync.WaitGroup
		for i, p := range g.primaries {
			probes.Go(func() { healths[i] = p.probe(ctx, g.deployment) })
		}
		probes.Wait()
	}
	if slices.ContainsFunc(healths, func(h Health) bool { return h.Err != nil }) {
		g.listed = time.Time{} // there may have been a failover
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.reason, g.decided = g.limits.Decide(healths), time.Now()
	return healths
}

// list brings g.primaries up to date, and keeps the history of those that stay.
func (g *Gate) list(ctx context.Context) error {
	if time.Since(g.listed) < rediscoverEvery {
		return nil
	}
	shards, err := g.deployment.Shards(ctx)
	if err != nil {
		return err
	}
	known := g.primaries
	g.primaries, g.listed = nil, time.Now()
	for _, shard := range shards {
		p := &primary{addr: shard.Primary}
		if i := slices.IndexFunc(known, func(k *primary) bool { return k.addr == p.addr }); i >= 0 {
			p = known[i]
		}
		g.primaries = append(g.primaries, p)
	}
	return nil
}

// primary is the history of one node's probes.
type primary struct {
	addr     string
	baseline baseline
	recent   [3]time.Duration // the last round trips; all must be slow to pause
	marks    []mark           // offsets that some replica has yet to reach, oldest first
}

// mark says that the primary had written up to offset by a certain time.
type mark struct {
	at     time.Time
	offset int64
}

func (p *primary) probe(ctx context.Context, d *topology.Deployment) Health {
	began := time.Now()
	info, err := topology.ReadInfo(ctx, d.Node(p.addr), "replication", "memory")
	if err != nil {
		return Health{Node: p.addr, Err: err}
	}
	now := time.Now()
	p.baseline.add(now, now.Sub(began))
	p.recent = [...]time.Duration{p.recent[1], p.recent[2], now.Sub(began)}
	h := Health{
		Node:       p.addr,
		Latency:    max(0, slices.Min(p.recent[:])-p.baseline.value()),
		UsedMemory: info.Int("used_memory") - info.Int("mem_not_counted_for_evict"),
		MaxMemory:  cmp.Or(info.Int("maxmemory"), info.Int("total_system_memory")),
	}
	h.ReplicaLag, h.Syncing = p.lag(now, info)
	return h
}

// lag returns the age of the oldest write that a replica lacks. INFO's own lag
// field will not do: it is the time since the replica last spoke.
func (p *primary) lag(now time.Time, info topology.Info) (lag time.Duration, syncing bool) {
	written := info.Int("master_repl_offset")
	reached := written
	for _, replica := range info.Replicas() {
		if replica["state"] != "online" {
			syncing = true
		} else if offset := replica.Int("offset"); offset > 0 { // tools that follow by SYNC never report one
			reached = min(reached, offset)
		}
	}
	if len(p.marks) < maxMarks {
		p.marks = append(p.marks, mark{now, written})
	}
	// A mark above what is written dates from before a restart.
	p.marks = slices.DeleteFunc(p.marks, func(m mark) bool { return m.offset <= reached || m.offset > written })
	if len(p.marks) == 0 {
		return 0, syncing
	}
	return max(0, now.Sub(p.marks[0].at)-ackEvery), syncing
}
