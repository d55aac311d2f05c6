package cold

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var (
	heldScript     = upstream.LoadScript(scripts, "stream held")
	consumerScript = upstream.LoadScript(scripts, "consumer")
)

// Groups is the type of a batch that has records of a stream, and not its entries.
const Groups = "groups"

// The names of those records. The value of each is Words.
const (
	PendingRecord  = "pending"  // group, consumer, id, Unix milliseconds of its last delivery, deliveries
	ConsumerRecord = "consumer" // group, consumer
	GroupRecord    = "group"    // group, last delivered id, entries read or nothing
	StreamRecord   = "stream"   // last id, entries added or nothing
)

// CompareIDs orders two ids of a stream's entries.
func CompareIDs(a, b string) int {
	numbers := func(id string) (ms, seq uint64) {
		first, second, _ := strings.Cut(id, "-")
		ms, _ = strconv.ParseUint(first, 10, 64) // the server has printed both
		seq, _ = strconv.ParseUint(second, 10, 64)
		return ms, seq
	}
	msA, seqA := numbers(a)
	msB, seqB := numbers(b)
	return cmp.Or(cmp.Compare(msA, msB), cmp.Compare(seqA, seqB))
}

// HeldFrom returns the oldest entry of a stream that a group has not read or not acknowledged, and that group. The id is empty if there is none.
func HeldFrom(ctx context.Context, conn upstream.Conn, key string) (id, group string, err error) {
	reply, err := upstream.Ask(ctx, conn, heldScript.Call([]string{key}))
	if len(reply.Elems) < 2 {
		return "", "", err
	}
	return reply.Elems[0].Str, reply.Elems[1].Str, err
}

// DropConsumer takes at most so many pending entries from a consumer, and removes it once it has none. If one of
// those was delivered within the idle time, it does nothing.
func DropConsumer(ctx context.Context, conn upstream.Conn, key, group, consumer string, idle time.Duration, most int) (pending int64, removed bool, err error) {
	call := consumerScript.Call([]string{key}, group, consumer, idle, most)
	call.Write = true
	reply, err := upstream.Ask(ctx, conn, call)
	if err != nil {
		return 0, false, err
	}
	return reply.Elems[0].Int, reply.Elems[1].Int == 1, nil
}
