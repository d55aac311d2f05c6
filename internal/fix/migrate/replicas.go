package migrate

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Two steps of a spread key's move cannot be mended if a failover forgets what came before them. Before the first flip,
// the anchor and the control keys must be safe, or a promoted replica would not even know of the move. Before a side is
// dropped, the other must be. So both wait until the replicas have everything. In one slot there is no need:
// a replica has some beginning of the key's history, and each such beginning is a sound key.

// quorum says which replicas a step waits for.
type quorum int

const (
	// connectedReplicas are those that the primary feeds.
	connectedReplicas quorum = iota
	// healthyReplicas adds those that the cluster does not take for failed. A deposed primary never has them all.
	healthyReplicas
	// allReplicas adds the failed ones, which may come back and be promoted with what they had.
	allReplicas
)

// replicaWait is how long one look waits for the replicas. The journals must be drained meanwhile.
const replicaWait = 50 * time.Millisecond

// replication follows how far each shard's replicas have come. It is safe for concurrent use.
type replication struct {
	mu     sync.Mutex
	shards map[shardQuorum]*shardProgress
}

type shardQuorum struct {
	primary string
	quorum  quorum
}

type shardProgress struct {
	history  string    // the primary's replication id, to which the rest refers
	offset   int64     // what the replicas are to reach
	markedAt time.Time // when the primary had that offset; zero once they have reached it
	safeAsOf time.Time // they have all that was written before
}

// awaitReplicas returns why the replicas of a key's nodes may still lack something that was written before since, or
// else nothing. The control keys' servers, and home, that of the anchor, must be those whose replicas vouch for it.
func (j *job) awaitReplicas(ctx context.Context, a *bucket.Anchor, controls bucket.Controls, home string, since time.Time, q quorum) (waiting string, err error) {
	if a.Together() || !j.d.Cluster {
		return "", nil
	}
	shards, err := j.d.Shards(ctx)
	if err != nil {
		return "", err
	}
	servers := map[string][]string{topology.Owner(shards, keyname.Slot(a.Key)): {home}} // by primary: on which its parts were seen
	for _, lane := range allLanes(a) {
		primary := topology.Owner(shards, lane.Slot())
		servers[primary] = append(servers[primary], controls[lane.Side][lane.Number].Server)
	}
	j.replicas.mu.Lock()
	defer j.replicas.mu.Unlock()
	for primary, ids := range servers {
		p := j.replicas.of(shardQuorum{primary, q})
		if p.safeAsOf.Before(since) {
			if waiting, err = p.advance(ctx, j.d, primary, q, since); waiting != "" || err != nil {
				return "waiting: " + waiting, err
			}
		}
		if slices.ContainsFunc(ids, func(id string) bool { return !strings.HasPrefix(p.history, id) }) {
			*p = shardProgress{}
			return fmt.Sprintf("waiting: the nodes disagree on whether %s is a primary", primary), nil
		}
	}
	return "", nil
}

func (r *replication) of(shard shardQuorum) *shardProgress {
	if r.shards == nil {
		r.shards = map[shardQuorum]*shardProgress{}
	}
	if r.shards[shard] == nil {
		r.shards[shard] = new(shardProgress)
	}
	return r.shards[shard]
}

// advance tries for a short while to bring safeAsOf up to since, and returns why it could not.
func (p *shardProgress) advance(ctx context.Context, d *topology.Deployment, primary string, q quorum, since time.Time) (why string, err error) {
	node := d.Node(primary)
	listed, err := listedReplicas(ctx, d, primary, q)
	var backoff upstream.Backoff
	for began := time.Now(); err == nil; err = upstream.Sleep(ctx, backoff.Pause()) {
		asked := time.Now()
		info, err := topology.ReadInfo(ctx, node, "replication")
		if err != nil {
			return "", fmt.Errorf("ask %s for its replicas: %w", primary, err)
		}
		if info["role"] != "master" {
			return primary + " is no longer a primary", nil
		}
		if p.history != info["master_replid"] {
			*p = shardProgress{history: info["master_replid"]}
		}
		if p.markedAt.IsZero() {
			p.offset, p.markedAt = info.Int("master_repl_offset"), asked
		}
		current, lagging := info.ReplicasAt(p.offset)
		if lagging == 0 && current >= len(listed) {
			p.safeAsOf, p.markedAt = p.markedAt, time.Time{}
			if !p.safeAsOf.Before(since) {
				return "", nil
			}
			continue
		}
		switch {
		case time.Since(began) < replicaWait:
			// A replica reports once a second. A WAIT that cannot be met makes it report now; if that is refused, this is only slower.
			node.Wait(ctx, math.MaxInt16, time.Millisecond)
		case lagging > 0:
			return fmt.Sprintf("a replica of %s has yet to get the latest writes, and a failover now could lose the key", primary), nil
		default:
			return fmt.Sprintf("%s feeds %d of its replicas (%s), and a failover to another could lose the key; bring them back, CLUSTER FORGET them, or add --force",
				primary, current, strings.Join(listed, ", ")), nil
		}
	}
	return "", err
}

// listedReplicas returns the replicas of the quorum as the primary itself lists them, whether or not it feeds them.
func listedReplicas(ctx context.Context, d *topology.Deployment, primary string, q quorum) (addrs []string, err error) {
	if q == connectedReplicas {
		return nil, nil
	}
	text, err := d.Node(primary).ClusterNodes(ctx).Result()
	if err != nil {
		return nil, fmt.Errorf("ask %s for its replicas with CLUSTER NODES: %w", primary, err)
	}
	byPrimary, myself := map[string][]string{}, ""
	for line := range strings.Lines(text) {
		fields := strings.Fields(line) // id, address, flags, primary, ...
		if len(fields) < 4 {
			continue
		}
		flags := strings.Split(fields[2], ",")
		if slices.Contains(flags, "myself") {
			myself = fields[0]
		}
		// A node without an address has been replaced by another at that address, and cannot come back.
		if !slices.Contains(flags, "noaddr") && (q == allReplicas || !slices.Contains(flags, "fail")) {
			addr, _, _ := strings.Cut(fields[1], "@")
			byPrimary[fields[3]] = append(byPrimary[fields[3]], addr)
		}
	}
	return byPrimary[myself], nil
}
