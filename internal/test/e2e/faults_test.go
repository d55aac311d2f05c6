package e2e

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// fault is something that goes wrong in a cluster, but costs no acknowledged write.
type fault struct {
	inject func(*ordeal) bool // false if it is not possible now
	// unnoticed says that no application may get an error.
	unnoticed bool
}

var faults = map[string]fault{
	"killed migrator": {(*ordeal).killMigrator, true},
	"paused migrator": {func(o *ordeal) bool { return o.pause(&o.migratorLinks[0], 0) }, true},
	"paused client":   {func(o *ordeal) bool { return o.pause(&o.appLinks[0], 1) }, false},
	"bad link":        {(*ordeal).strikeLinks, false},
	"SCRIPT FLUSH":    {(*ordeal).flushScripts, true},
	"full memory":     {(*ordeal).fillMemory, false},
	"moving slot":     {(*ordeal).moveSlot, false},
	"failover":        {(*ordeal).failOver, false},
}

func (o *ordeal) killMigrator() bool {
	o.migratorLinks[1].Strike(splittest.Cut, nil)
	o.stand(1)
	return true
}

// pause stops a process just before it sends, until up to three more commands are done.
// Each process has its turns, so that it is never paused twice at once.
func (o *ordeal) pause(links *splittest.Network, turn int) bool {
	if o.step%3 != turn {
		return false
	}
	due := o.step + 1 + o.rng.IntN(3)
	o.resumes[due] = append(o.resumes[due], links.Pause())
	return true
}

func (o *ordeal) strikeLinks() bool {
	for range 3 {
		for _, links := range []*splittest.Network{&o.appLinks[0], &o.appLinks[1], &o.migratorLinks[0], &o.migratorLinks[1], &o.migratorLinks[2]} {
			links.Strike(splittest.Mishap(o.rng.IntN(3)), nil)
		}
		o.load.Await(20)
	}
	return true
}

func (o *ordeal) shards() []topology.Shard {
	shards, err := o.op.Deployment.Shards(o.t.Context())
	o.op.Must(err)
	return shards
}

func (o *ordeal) anyPrimary() *redis.Client {
	shards := o.shards()
	return o.op.Deployment.Node(shards[o.rng.IntN(len(shards))].Primary)
}

func (o *ordeal) flushScripts() bool {
	for range 3 {
		redistest.Must(o.t, o.anyPrimary().ScriptFlush(o.t.Context()))
		o.load.Await(20)
	}
	return true
}

func (o *ordeal) fillMemory() bool {
	node := o.anyPrimary()
	redistest.Must(o.t, node.ConfigSet(o.t.Context(), "maxmemory", "1000"))
	o.load.Await(60)
	redistest.Must(o.t, node.ConfigSet(o.t.Context(), "maxmemory", "0"))
	return true
}

func (o *ordeal) server(addr string) *redistest.Server {
	all := slices.Concat(o.cluster.Primaries, o.cluster.Replicas)
	return all[slices.IndexFunc(all, func(s *redistest.Server) bool { return s.Addr == addr })]
}

// awaitOwner waits until every node says that this one serves the slot.
func (o *ordeal) awaitOwner(slot int, addr string) {
	for _, node := range o.cluster.Addrs() {
		redistest.Eventually(o.t, "the nodes agree on a slot", func() bool {
			shards, _ := o.op.Deployment.ShardsSeenBy(o.t.Context(), node)
			return slices.ContainsFunc(shards, func(s topology.Shard) bool { return s.Has(slot) && s.Primary == addr })
		})
	}
}

// moveSlot moves the slot of the anchor, or of a lane.
func (o *ordeal) moveSlot() bool {
	slot := keyname.Slot(o.subject.Name)
	if a := o.op.Anchor(o.subject.Name); a != nil && o.rng.IntN(2) == 0 {
		slot = a.Layout(a.Sides()[o.rng.IntN(len(a.Sides()))]).Slot(o.rng.IntN(a.Lanes))
	}
	shards := o.shards()
	i := slices.IndexFunc(shards, func(s topology.Shard) bool { return s.Has(slot) })
	to := shards[(i+1)%len(shards)].Primary
	o.cluster.MoveSlot(slot, o.server(shards[i].Primary), o.server(to), func() { time.Sleep(2 * time.Millisecond) })
	o.awaitOwner(slot, to)
	return true
}

// failOver lets a replica take over with its primary's consent, which loses nothing.
func (o *ordeal) failOver() bool {
	const revoteAfter = 31 * time.Second // the nodes vote on one primary once in two node time-outs
	shards := o.shards()
	shard := shards[o.rng.IntN(len(shards))]
	if len(shard.Replicas) == 0 || time.Since(o.demoted[shard.Primary]) < revoteAfter || o.step%2 == 0 {
		return false
	}
	// A node denies its vote to one that it still takes for a primary, and the next election is a minute away.
	for _, node := range o.cluster.Addrs() {
		redistest.Eventually(o.t, "the nodes know the replica", func() bool {
			seen, _ := o.op.Deployment.ShardsSeenBy(o.t.Context(), node)
			return slices.ContainsFunc(seen, func(s topology.Shard) bool {
				return s.Primary == shard.Primary && slices.Contains(s.Replicas, shard.Replicas[0])
			})
		})
	}
	ctx, replica, asked := o.t.Context(), o.op.Deployment.Node(shard.Replicas[0]), time.Time{}
	redistest.Eventually(o.t, "the replica has taken over", func() bool {
		if time.Since(asked) > 6*time.Second { // an attempt lasts five
			asked = time.Now()
			replica.ClusterFailover(ctx)
		}
		return strings.Contains(replica.Info(ctx, "replication").Val(), "role:master")
	})
	o.demoted[shard.Primary] = time.Now()
	o.awaitOwner(shard.Slots[0].First, shard.Replicas[0])
	redistest.Eventually(o.t, "the old primary follows", func() bool {
		return strings.Contains(o.op.Deployment.Node(shard.Primary).Info(ctx, "replication").Val(), "master_link_status:up")
	})
	return true
}

func TestNothingIsLostInAFault(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 1)
	o := newOrdeal(t, splittest.Cluster(cluster), cluster, 1)
	// Those that may go unnoticed come first, so that no link is left broken for them.
	for _, unnoticed := range []bool{true, false} {
		for _, name := range slices.Sorted(maps.Keys(faults)) {
			if faults[name].unnoticed != unnoticed {
				continue
			}
			injected, began := 0, time.Now()
			result := o.round(func() {
				// A cluster takes a while to agree on a change, so a few must do.
				if slow := name == "moving slot" || name == "failover"; (!slow || injected < 4) && faults[name].inject(o) {
					injected++
				}
			})
			t.Logf("%s, %d times: %d operations, %d failed, in %s", name, injected, result.operations, len(result.failed), time.Since(began).Round(time.Millisecond))
			if injected == 0 || unnoticed && len(result.failed) > 0 {
				t.Errorf("%s happened %d times, and callers got %v", name, injected, result.failed)
			}
		}
	}
}

func TestNothingIsLostInASentinelSwitch(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	o := newOrdeal(t, splittest.Sentinel(group), nil, 2)
	ctx, primary, replica := t.Context(), group.Primary.Client(), group.Replica.Client()
	result := o.round(func() {
		if o.step != 2 {
			return
		}
		// Sentinel alone would lose the primary's last writes, as it would of any key.
		redistest.Must(t, primary.Do(ctx, "client", "pause", time.Hour.Milliseconds(), "write"))
		offset := func(node *redis.Client) int64 {
			info, err := topology.ReadInfo(ctx, node, "replication")
			o.op.Must(err)
			return info.Int("master_repl_offset")
		}
		written := offset(primary)
		redistest.Eventually(t, "the replica has every write", func() bool { return offset(replica) >= written })
		group.Primary.Kill()
		watcher := group.Watcher.Client()
		redistest.Eventually(t, "Sentinel names the replica", func() bool {
			watcher.Do(ctx, "sentinel", "failover", redistest.MasterName) // refused while one is under way
			return o.shards()[0].Primary == group.Replica.Addr
		})
	})
	t.Logf("%d operations, %d failed", result.operations, len(result.failed))
}

// By default go-redis sends a command again after a time-out.
func TestATimedOutWriteNeverRunsTwice(t *testing.T) {
	t.Parallel()
	for _, servers := range []splittest.Servers{splittest.Standalone(redistest.Start(t)), splittest.Cluster(redistest.StartCluster(t, 1, 0))} {
		op, network := splittest.NewOperator(t, servers), new(splittest.Network)
		rdb := splittest.Hook(t, network.Around(servers), splittest.Enforce("profile:*", "hash", config.Together))
		ctx, sent := t.Context(), int64(0)
		splittest.Fill(t, op.Direct, historyKey, "hash", 10)
		increment := func(p redis.Pipeliner) error { return p.HIncrBy(ctx, historyKey, "count", 1).Err() }
		check := func(phase string) {
			for _, mishap := range []splittest.Mishap{splittest.LostReply, splittest.Late} {
				for form, send := range map[string]func() error{
					"command":     func() error { return rdb.HIncrBy(ctx, historyKey, "count", 1).Err() },
					"pipeline":    func() error { _, err := rdb.Pipelined(ctx, increment); return err },
					"transaction": func() error { _, err := rdb.TxPipelined(ctx, increment); return err },
				} {
					op.Must(send()) // the route and the script are known from here on
					network.Strike(mishap, func(request []byte) bool { return bytes.Contains(request, []byte("\r\ncount\r\n")) })
					err := send()
					network.Settle()
					sent += 2
					if got, _ := rdb.HGet(ctx, historyKey, "count").Int64(); err == nil || !network.Struck() || got != sent {
						t.Fatalf("a %T's %s on a key %s ended with %v, and the count is %d, want %d", rdb, form, phase, err, got, sent)
					}
				}
			}
		}
		check("that is not split")
		op.Begin(historyKey, plan.Shape{Type: "hash", Buckets: 4, Lanes: 1})
		check("in dual write")
		op.Complete(historyKey)
		check("at rest")
	}
}

// While a slot is open, a script is stopped at a key that it has just removed.
func TestAnAnchorSurvivesItsSlotBeingMoved(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0)
	op, ctx, shape := splittest.NewOperator(t, splittest.Cluster(cluster)), t.Context(), plan.Shape{Type: "hash", Buckets: 4, Lanes: 1, Placement: config.Spread}
	key := op.KeyApart("profile:", shape)
	splittest.Fill(t, op.Direct, key, "hash", 10)
	op.Begin(key, shape)
	rdb := splittest.Hook(t, splittest.Cluster(cluster), splittest.Enforce("profile:*", "hash", config.Spread))
	redistest.Must(t, rdb.HSet(ctx, key, "e0", "journaled"))

	source, target := cluster.Primaries[0].Client(), cluster.Primaries[1].Client()
	redistest.Must(t, source.Do(ctx, "cluster", "setslot", keyname.Slot(key), "migrating", target.ClusterMyID(ctx).Val()))
	limited, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	a, err := op.Store().Edit(limited, op.Anchor(key), func(a *bucket.Anchor) { a.Keep, a.Plan = "old", a.Plan+1 })
	op.Must(err)
	op.Must(op.Store().Finish(limited, a))
	if got := fmt.Sprint(source.HMGet(ctx, key, "e0", "e9").Val()); got != "[journaled 9]" {
		t.Errorf("after the abort the key has %s", got)
	}
}
