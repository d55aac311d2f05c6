package archive

import (
	"context"
	"fmt"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// CheckEviction returns an error if Redis could evict what tells clients that a key has archived fields.
func CheckEviction(ctx context.Context, d *topology.Deployment, key string) error {
	shards, err := d.Shards(ctx)
	for _, shard := range shards {
		if !shard.Has(keyname.Slot(key)) {
			continue
		}
		info, err := topology.ReadInfo(ctx, d.Node(shard.Primary), "memory")
		if policy := info["maxmemory_policy"]; strings.HasPrefix(policy, "allkeys-") {
			err = fmt.Errorf("maxmemory-policy is %s on %s, so clients could lose sight of archived fields; choose noeviction or a volatile-* policy", policy, shard.Primary)
		}
		return err
	}
	return err
}
