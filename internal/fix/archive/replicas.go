package archive

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

// holders are the processes that hold a key: each primary's run_id, by its address.
type holders map[string]string

// holders is called before the first write of a batch to Redis.
func (j *job) holders(ctx context.Context) (holders, error) {
	shards, err := j.Deployment.Shards(ctx)
	all := holders{}
	for _, shard := range shards {
		if err == nil && (j.split != nil || shard.Has(keyname.Slot(j.key.Name))) {
			var info topology.Info
			info, err = topology.ReadInfo(ctx, j.Deployment.Node(shard.Primary), "server")
			all[shard.Primary] = info["run_id"]
		}
	}
	return all, err
}

// awaitReplicas returns once the holders' replicas have all that was written so far. Only then may the store
// act on it: a failover that forgets a restored element would lose it, and one that forgets a removal would double it.
func (j *job) awaitReplicas(ctx context.Context, all holders) error {
	for addr, id := range all {
		node, written := j.Deployment.Node(addr), int64(-1)
		for began := time.Now(); ; {
			info, err := topology.ReadInfo(ctx, node, "server", "replication")
			if err != nil {
				return fmt.Errorf("ask %s for its replicas: %w", addr, err)
			}
			if info["run_id"] != id || info["role"] == "slave" {
				return cold.ErrBehind
			}
			first := written < 0
			if first {
				written = info.Int("master_repl_offset")
			}
			if replicated(info, written) {
				break
			}
			if first {
				// A replica reports once a second. A WAIT that cannot be met makes it report now; if that is refused, this is only slower.
				go node.Wait(ctx, math.MaxInt16, time.Millisecond)
			} else if time.Since(began) > time.Second {
				j.Throttle.Show(progress.State{Label: "waiting for the replicas of " + addr, Done: j.Elements, Total: j.total})
			}
			if err := upstream.Sleep(ctx, min(max(time.Since(began)/4, time.Millisecond), 100*time.Millisecond)); err != nil {
				return err
			}
		}
	}
	return nil
}

// replicated reports whether each replica that is online has reached an offset. Tools that follow by SYNC report none.
func replicated(info topology.Info, offset int64) bool {
	for i := range info.Int("connected_slaves") {
		if replica := info.Pairs(fmt.Sprint("slave", i)); replica["state"] == "online" && replica.Int("offset") > 0 && replica.Int("offset") < offset {
			return false
		}
	}
	return true
}
