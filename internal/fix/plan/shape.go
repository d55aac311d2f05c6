// Package plan chooses the remedy for a big or hot key, and the layout of a split. Start at ladder.go.
package plan

import (
	"math"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

const (
	// DefaultHeadroom is by how much a key may grow before its buckets pass their target size.
	DefaultHeadroom = 2

	bucketElements = 1000
	bucketBytes    = 1 << 20
	usualLanes     = 16
)

// Shape is the layout that a key is to get.
type Shape struct {
	Type string `json:"type"`
	// Buckets is 0 for the way back to an ordinary key.
	Buckets   int              `json:"buckets,omitempty"`
	Lanes     int              `json:"lanes,omitempty"`
	Placement config.Placement `json:"placement,omitempty"`
	// Groups are the fields of a hash that get lanes of their own.
	Groups []bucket.Group `json:"groups,omitempty"`
	// RoomBytes is the memory that the second copy takes while both exist.
	RoomBytes int64 `json:"room_bytes,omitempty"`
}

// Buckets returns how many buckets keep each under 1,000 elements and 1 MB, after the key has
// grown by headroom. It is a power of two.
func Buckets(elements, bytes int64, headroom float64) int {
	need := math.Ceil(headroom * max(float64(elements)/bucketElements, float64(bytes)/bucketBytes))
	return int(bucket.PowerOfTwo(int64(min(need, bucket.MaxBuckets))))
}

// Lanes returns the number of lanes for one giant key: 16, or enough to reach every primary.
func Lanes(buckets, primaries int) int {
	return min(buckets, max(usualLanes, int(bucket.PowerOfTwo(int64(primaries)))), bucket.MaxLanes)
}

// Layout returns a new layout of this shape. Spread lanes go round the primaries,
// starting at one that the key's name picks. Those on one primary get one slot, so that one script can serve them all.
func (s Shape) Layout(key string, shards []topology.Shard) bucket.Layout {
	if s.Placement != config.Spread || s.Buckets == 0 {
		return bucket.NewLayout(key, s.Buckets, nil)
	}
	slots, seed := make([]int, s.Lanes), int(bucket.Hash(key)>>8)
	for lane := range slots {
		if lane >= len(shards) {
			slots[lane] = slots[lane-len(shards)]
			continue
		}
		shard := shards[(seed+lane)%len(shards)]
		const stride = 5779 // odd, so it reaches every slot
		slot := (seed + lane*stride*101) % keyname.Slots
		for !shard.Has(slot) {
			slot = (slot + stride) % keyname.Slots
		}
		slots[lane] = slot
	}
	return bucket.NewLayout(key, s.Buckets, slots)
}
