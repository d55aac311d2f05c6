package throttle

import (
	"cmp"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
)

// Off is the value of a field of Limits that turns its check off.
const Off = -1

// Limits say when work that writes must pause. A zero field takes its default.
type Limits struct {
	// Latency is how much longer than its best a primary may take to answer. The default is 100 ms.
	Latency time.Duration
	// ReplicaLag is how far a replica may be behind. The default is 1 s.
	ReplicaLag time.Duration
	// FreeMemory is the share of a primary's memory that must stay free. The default is 0.05.
	// Work that frees memory should turn it Off.
	FreeMemory float64
}

// Health is what a probe learnt about one primary.
type Health struct {
	Node string
	Err  error // why the probe failed; the other fields then mean nothing

	Latency    time.Duration // above the node's best, so distance does not count
	ReplicaLag time.Duration // of the replica that is furthest behind
	Syncing    bool          // a replica is taking a full copy, and all writes queue for it
	UsedMemory int64
	MaxMemory  int64 // maxmemory, or without one the machine's memory; 0 if unknown
}

// Decide returns why work must pause, such as "paused: replica lag 3.1s, limit 1s (10.0.0.7:6379)",
// or the empty string if it may go on.
func (l Limits) Decide(primaries []Health) string {
	for _, h := range primaries {
		if reason := l.objection(h); reason != "" {
			return fmt.Sprintf("paused: %s (%s)", reason, h.Node)
		}
	}
	return ""
}

func (l Limits) objection(h Health) string {
	latency, lag := cmp.Or(l.Latency, 100*time.Millisecond), cmp.Or(l.ReplicaLag, time.Second)
	free, reserve := max(0, h.MaxMemory-h.UsedMemory), int64(cmp.Or(l.FreeMemory, 0.05)*float64(h.MaxMemory))
	switch {
	case h.Err != nil:
		return "probe failed: " + h.Err.Error()
	case free < reserve:
		return fmt.Sprintf("free memory %s, limit %s", config.Size(free), config.Size(reserve))
	case lag > 0 && h.Syncing:
		return "a replica is taking a full copy"
	case lag > 0 && h.ReplicaLag > lag:
		return fmt.Sprintf("replica lag %s, limit %s", round(h.ReplicaLag), lag)
	case latency > 0 && h.Latency > latency:
		return fmt.Sprintf("latency up by %s, limit %s", round(h.Latency), latency)
	}
	return ""
}
