//go:build unix

package frameworks

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// An application's own stream loses the old entries that its group is done with, and keeps the old ones that it is not.
func TestAStreamKeepsWhatItsGroupNeeds(t *testing.T) {
	s := newSite(t)
	const key, group, done = "orders", "billing", many - 2*recent
	ctx, start := t.Context(), time.Now().Add(-60*day).UnixMilli()
	for number := range many {
		id := strconv.FormatInt(start+int64(number), 10)
		redistest.Must(t, s.client.XAdd(ctx, &redis.XAddArgs{Stream: key, ID: id, Values: []any{"number", number, "items", strings.Repeat("x", 200)}}))
	}
	redistest.Must(t, s.client.XGroupCreate(ctx, key, group, "0"))
	read := func(from string, count int64) []redis.XMessage {
		args := &redis.XReadGroupArgs{Group: group, Consumer: "worker", Streams: []string{key, from}, Count: count, Block: -1}
		return redistest.Must(t, s.client.XReadGroup(ctx, args)).Val()[0].Messages
	}
	for _, entry := range read(">", done+recent)[:done] {
		redistest.Must(t, s.client.XAck(ctx, key, group, entry.ID))
	}
	wantShrunkTo := s.weigh(key, many)

	s.cure(key, "a stream that its groups have read")

	wantShrunkTo(many - done)
	left := append(read("0", many), read(">", many)...) // pending, and unread
	if len(left) != many-done {
		t.Fatalf("the group gets %d entries, want %d", len(left), many-done)
	}
	for i, entry := range left {
		if got, want := entry.Values["number"], strconv.Itoa(done+i); got != want {
			t.Fatalf("entry %s has the number %v, want %s", entry.ID, got, want)
		}
	}
}
