package forms

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// version is one byte, repeated to a length that the byte gives. Every eighth is small enough to stay plain.
func version(b byte) string {
	if b%8 == 0 {
		return strings.Repeat(string([]byte{b}), 100+int(b))
	}
	return strings.Repeat(string([]byte{b}), 1900+int(b))
}

func TestNoTornReadWhileWritersAreKilled(t *testing.T) {
	t.Parallel()
	t.Run("standalone", func(t *testing.T) { readWhileWritersDie(t, false, 100_000) })
	t.Run("cluster", func(t *testing.T) { readWhileWritersDie(t, true, 5000) })
}

func readWhileWritersDie(t *testing.T, cluster bool, reads int64) {
	redistest.Slow(t)
	const key, readers = "torn", 8
	rule := config.Chunk{Mode: config.Enforce, Size: config.KB, Compress: "none", Placement: config.Spread}.WithDefaults()
	s := newSite(t, redistest.Default, cluster, config.Config{Rules: []config.Rule{{Match: key, Type: "string", Chunk: &rule}}})
	ctx := t.Context()
	redistest.Must(t, s.doors[0].Set(ctx, key, version(1), 0))

	var done, written, killed atomic.Int64
	var all sync.WaitGroup
	// A writer takes one turn for every so many reads, so that the test takes as long on any machine.
	turns := [2]chan int{make(chan int, 1), make(chan int, 1)}
	all.Go(func() {
		for turn := range turns[0] {
			var err error
			switch rdb := s.doors[turn%2]; turn % 7 {
			case 0:
				err = rdb.Expire(ctx, key, time.Duration(1+turn%3)*time.Hour).Err()
			case 1:
				err = rdb.Persist(ctx, key).Err()
			default:
				err = rdb.Set(ctx, key, version(byte(turn)), 0).Err()
				written.Add(1)
			}
			if err != nil {
				t.Error(err)
			}
		}
	})
	all.Go(func() {
		random := rand.New(rand.NewPCG(1, 2))
		for turn := range turns[1] {
			mortal := &splittest.Mortal{Conn: s.conn, Kill: func() {}}
			mortal.Left.Store(random.Int64N(12))
			store := chunk.Store{Conn: mortal}
			var err error
			if turn%10 == 0 {
				_, err = store.Restore(ctx, key)
			} else {
				_, _, err = store.Set(ctx, chunk.Write{Key: key, Value: version(byte(turn) | 1), Rule: rule,
					Expiry: form.Expiry{Kind: chunk.KeepTTL}, Lease: 50 * time.Millisecond})
			}
			if errors.Is(err, splittest.ErrKilled) {
				killed.Add(1)
			}
		}
	})
	var reading sync.WaitGroup
	for reader := range readers {
		reading.Go(func() {
			for n := done.Add(1); n <= reads; n = done.Add(1) {
				if value, err := s.doors[reader/7].Get(ctx, key).Result(); err != nil || value == "" || value != version(value[0]) {
					t.Errorf("read %d got %d bytes, %.8q to %q, and the error %v", n, len(value), value, value[max(0, len(value)-8):], err)
					return
				}
				if n%25 == 0 {
					select {
					case turns[n/25%2] <- int(n / 50):
					default:
					}
				}
			}
		})
	}
	reading.Wait()
	close(turns[0])
	close(turns[1])
	all.Wait()
	if written.Load() < reads/1000 || killed.Load() < reads/2000 {
		t.Errorf("%d writes and %d killed writers, want more to prove anything", written.Load(), killed.Load())
	}
	t.Logf("%d reads, %d writes through the doors, %d writers killed", reads, written.Load(), killed.Load())
}

func TestNextWriterCollectsWhatAKilledOneLeft(t *testing.T) {
	t.Parallel()
	cfg := chunkRules(t.TempDir())
	s := newSite(t, redistest.Default, false, cfg)
	ctx, rdb := t.Context(), s.doors[0]
	for calls, survived := int64(0), false; !survived; calls++ {
		redistest.Must(t, rdb.Set(ctx, "none:a", version(1), 0))
		survived = true
		mortal := &splittest.Mortal{Conn: s.conn, Kill: func() { survived = false }}
		mortal.Left.Store(calls)
		lease := time.Millisecond
		if calls > 3 { // by then it has committed
			lease = 0
		}
		_, _, _ = chunk.Store{Conn: mortal}.Set(context.WithoutCancel(ctx), chunk.Write{Key: "none:a", Value: version(2),
			Rule: cfg.Rules[3].Chunk.WithDefaults(), Expiry: form.Expiry{Kind: form.ExpireNever}, Lease: lease})
		if got := rdb.Get(ctx, "none:a").Val(); got != version(2) && (calls > 3 || got != version(1)) {
			t.Fatalf("after %d calls the value is %.20q", calls, got)
		}
		redistest.Eventually(t, "the generation list has a TTL", func() bool {
			redistest.Must(t, rdb.Set(ctx, "none:a", "small", 0))
			return s.Direct.PTTL(ctx, chunk.Generations("none:a")).Val() != -1
		})
		s.wantOnlyLingering()
	}
}

func TestTakeOverLosesNoWrite(t *testing.T) {
	t.Parallel()
	cfg := chunkRules(t.TempDir())
	s := newSite(t, redistest.Default, false, cfg)
	ctx, rdb, rule := t.Context(), s.doors[0], cfg.Rules[3].Chunk.WithDefaults()
	// The application reads or writes before each of the round trips that move chunks.
	for _, overwrite := range []bool{false, true} {
		want := noise(1, 300<<10)
		redistest.Must(t, s.Direct.Set(ctx, "none:a", want, time.Hour))
		trips := 0
		store := chunk.Store{Conn: s.conn, Pace: func(context.Context, int) error {
			s.want("GET meanwhile", rdb.Get(ctx, "none:a").Val(), want)
			s.want("GETRANGE meanwhile", rdb.GetRange(ctx, "none:a", 1000, 2999).Val(), want[1000:3000])
			if trips++; overwrite && trips%6 == 5 {
				want = noise(uint64(trips), 300<<10)
				redistest.Must(t, rdb.Set(ctx, "none:a", want, redis.KeepTTL))
			}
			return rdb.Expire(ctx, "none:a", time.Duration(trips)*time.Hour).Err()
		}}
		_, err := store.TakeOver(ctx, "none:a", rule)
		s.Must(err)
		s.want("the kind", s.describe("none:a").Manifest.Kind, chunk.Chunks)
		s.checkChunksOutliveManifest("none:a")
		if _, err = store.Restore(ctx, "none:a"); overwrite {
			s.want("a merge that was overtaken", err, form.ErrChanged)
			_, err = chunk.Store{Conn: s.conn}.Restore(ctx, "none:a")
		}
		s.Must(err)
		s.want("the plain value", s.Direct.Get(ctx, "none:a").Val(), want)
		s.want("the TTL", s.Direct.TTL(ctx, "none:a").Val().Round(time.Hour), time.Duration(trips)*time.Hour)
		s.wantOnlyLingering()
	}
}
