package forms

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// chunkRules has a rule for each codec, such as zstd:*, and far:* for values that go to a folder.
func chunkRules(folder string) (cfg config.Config) {
	for _, codec := range []string{"zstd", "snappy", "lz4", "none"} {
		cfg.Rules = append(cfg.Rules, config.Rule{Match: codec + ":*", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce, Size: config.KB, Compress: codec}})
	}
	far := config.Chunk{Mode: config.Enforce, Size: config.KB, Offload: &config.Offload{Over: 4 * config.KB, Store: folder}}
	cfg.Rules = append(cfg.Rules, config.Rule{Match: "far:*", Type: "string", Chunk: &far})
	return cfg
}

func noise(seed uint64, n int) string {
	value := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(value) // it cannot fail
	return string(value)
}

func (s *site) describe(key string) stored.Description {
	s.Helper()
	d, err := stored.Describe(s.Context(), s.conn, key)
	s.Must(err)
	return d
}

func (s *site) chunksOf(key string) []string {
	s.Helper()
	return s.Keys("kt:*:" + s.describe(key).Manifest.ID + ":c*")
}

func (s *site) checkChunksOutliveManifest(key string) {
	s.Helper()
	if s.describe(key).Form != form.Chunks {
		return
	}
	names := s.chunksOf(key)
	own, chunks := s.Direct.PTTL(s.Context(), key).Val(), s.Direct.PTTL(s.Context(), names[len(names)-1]).Val()
	if own == -1 && chunks != -1 || own > 0 && (chunks < own || chunks > own+10*time.Minute) {
		s.Fatalf("the manifest's TTL is %v, and a chunk's %v", own, chunks)
	}
}

// wantOnlyLingering fails unless every part that is left is about to expire.
func (s *site) wantOnlyLingering() {
	s.Helper()
	for _, name := range s.Keys("kt:{*") {
		if ttl := s.Direct.PTTL(s.Context(), name).Val(); ttl == -1 || ttl > 10*time.Second {
			s.Fatalf("%q is left with the TTL %v", name, ttl)
		}
	}
}

func TestChunksLieWhereTheyShould(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, true, chunkRules(t.TempDir()))
	ctx, rdb := t.Context(), s.doors[0]
	slotsOf := func(key string, length int) map[int]bool {
		redistest.Must(t, rdb.Set(ctx, key, noise(1, length), 0))
		slots := map[int]bool{}
		for _, name := range s.chunksOf(key) {
			slots[keyname.Slot(name)] = true
			s.want("IsOwn", keyname.IsOwn(name), true)
		}
		return slots
	}
	s.want("the slots of 49 chunks", slotsOf("zstd:near", 49<<10), map[int]bool{keyname.Slot("zstd:near"): true})
	s.want("the codec of noise", s.describe("zstd:near").Manifest.Codec, "")
	shards, err := s.Deployment.Shards(ctx)
	s.Must(err)
	spread := slotsOf("zstd:wide", 50<<10)
	for _, shard := range shards {
		lanes := 0
		for slot := range spread {
			if shard.Has(slot) {
				lanes++
			}
		}
		if lanes < 5 {
			t.Errorf("%s has %d of the lanes of 50 chunks, want 5 or 6", shard.Primary, lanes)
		}
	}
	redistest.Eventually(t, "a hot key's chunks spread", func() bool {
		_, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
			for range 2000 {
				p.Exists(ctx, "zstd:hot")
			}
			return nil
		})
		s.Must(err)
		return len(slotsOf("zstd:hot", 4<<10)) == 4
	})

	redistest.Must(t, rdb.Set(ctx, "zstd:small", noise(1, 1024), 0))
	s.want("a small value", s.Direct.Get(ctx, "zstd:small").Val(), noise(1, 1024))
	s.wantError(s.Direct.Get(ctx, "zstd:near").Err(), "WRONGTYPE")
	for _, codec := range []string{"zstd", "snappy", "lz4"} {
		s.want("the slots of text", len(slotsOf(codec+":text", 2000)), 1)
		redistest.Must(t, rdb.Set(ctx, codec+":text", strings.Repeat("text ", 200_000), 0))
		if m := s.describe(codec + ":text").Manifest; m.Codec != codec || m.Stored > 100_000 {
			t.Errorf("text is stored as %+v", m)
		}
	}
	for _, door := range s.doors {
		s.want("MGET across slots", door.MGet(ctx, "zstd:near", "other", "zstd:small").Val(), []any{noise(1, 49<<10), nil, noise(1, 1024)})
	}
	s.want("KEYS through the proxy", len(s.doors[1].Keys(ctx, "*").Val()), 7)
	for cursor, first := uint64(0), true; first || cursor != 0; first = false {
		var hashes []string
		hashes, cursor = redistest.Must(t, s.doors[1].ScanType(ctx, cursor, "*", 1000, "hash")).Val()
		s.want("SCAN of hashes through the proxy", len(hashes), 0)
	}
}

func TestDamagedValueIsAMissOrAnError(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	s := newSite(t, redistest.Default, false, chunkRules(folder))
	ctx := t.Context()
	for _, rdb := range s.doors {
		redistest.Must(t, rdb.Set(ctx, "none:a", noise(1, 3072), 0))
		redistest.Must(t, s.Direct.SetRange(ctx, s.chunksOf("none:a")[0], 7, "changed"))
		s.wantError(rdb.Get(ctx, "none:a").Err(), "checksum")
		redistest.Must(t, s.Direct.Del(ctx, s.chunksOf("none:a")[0]))
		redistest.Must(t, s.Direct.SetRange(ctx, s.chunksOf("none:a")[0], 7, "changed"))
		s.want("GET after an eviction", rdb.Get(ctx, "none:a").Err(), error(redis.Nil))
		s.want("EXISTS after that", rdb.Exists(ctx, "none:a").Val(), int64(0))

		redistest.Must(t, rdb.Set(ctx, "far:a", noise(1, 9000), 0))
		s.Must(os.RemoveAll(filepath.Join(folder, "strings")))
		s.wantError(rdb.Get(ctx, "far:a").Err(), "same chunk.offload.store")

		redistest.Must(t, s.Direct.HSet(ctx, "none:next", keyname.ManifestField, "2 from the future"))
		s.wantError(rdb.Get(ctx, "none:next").Err(), "upgrade keytamer")
		redistest.Must(t, s.Direct.HSet(ctx, "none:hash", "a", 1))
		s.wantError(rdb.Get(ctx, "none:hash").Err(), "WRONGTYPE")
	}
}

func TestStringCommandsThatCannotBeRightAreRefused(t *testing.T) {
	t.Parallel()
	cfg := chunkRules(t.TempDir())
	cfg.Rules = append(cfg.Rules, splittest.Enforce("h:*", "hash", "").Rules...)
	s := newSite(t, redistest.Default, false, cfg)
	ctx := t.Context()
	for _, rdb := range s.doors {
		redistest.Must(t, rdb.Set(ctx, "none:a", noise(1, 3000), 0))
		s.wantError(rdb.Append(ctx, "none:a", "x").Err(), "KTREFUSED APPEND on none:a")
		s.wantError(rdb.Rename(ctx, "none:a", "b").Err(), "GET the value and SET it")
		s.wantError(rdb.MGet(ctx, "none:a", "h:1").Err(), "rules of different types")
		_, err := rdb.TxPipelined(ctx, func(p redis.Pipeliner) error { p.Incr(ctx, "n"); return p.Expire(ctx, "none:a", time.Hour).Err() })
		s.wantError(err, "cannot wait for chunks")
		s.want("what ran of the transaction", s.Direct.Exists(ctx, "n").Val(), int64(0))

		s.Must(rdb.Watch(ctx, func(tx *redis.Tx) error {
			s.want("GET under WATCH", tx.Get(ctx, "none:a").Val(), noise(1, 3000))
			redistest.Must(t, s.doors[0].Set(ctx, "none:a", noise(2, 3000), 0))
			_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, "none:a", "late", 0).Err() })
			s.want("EXEC after another's write", err, error(redis.TxFailedErr))
			return nil
		}, "none:a"))
		redistest.Must(t, rdb.HSet(ctx, "h:1", "f", 1))
		s.want("DEL of two forms", rdb.Del(ctx, "none:a", "h:1").Val(), int64(2))
		s.wantOnlyLingering()
	}
}

func TestObserveReadsChunksAndWritesNone(t *testing.T) {
	t.Parallel()
	cfg := chunkRules(t.TempDir())
	s := newSite(t, redistest.Default, false, cfg)
	observer := splittest.Hook(t, s.servers, config.Config{Rules: []config.Rule{{Match: "none:*", Type: "string", Chunk: &config.Chunk{Mode: config.Observe}}}})
	ctx := t.Context()
	redistest.Must(t, s.doors[0].Set(ctx, "none:a", noise(1, 3000), 0))
	s.want("GET", observer.Get(ctx, "none:a").Val(), noise(1, 3000))
	s.wantError(observer.Rename(ctx, "none:a", "b").Err(), "KTREFUSED")
	redistest.Must(t, observer.Set(ctx, "none:a", noise(2, 100_000), 0))
	s.want("APPEND", observer.Append(ctx, "none:a", "x").Val(), int64(100_001))
	s.wantOnlyLingering()
}

func TestOverwritesKeepFewGenerations(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false, chunkRules(t.TempDir()))
	for i := range 30 {
		redistest.Must(t, s.doors[i%2].Set(t.Context(), "none:a", noise(uint64(i), 2048), 0))
	}
	if chunks, listed := s.Keys("kt:*:c?:*"), s.Direct.HLen(t.Context(), chunk.Generations("none:a")).Val(); len(chunks) > 8 || listed > 4 {
		t.Errorf("%d generations are listed, with the chunks %s; want the current one and at most three", listed, fmt.Sprint(chunks))
	}
}

func TestTypedCommandsOnAChunkedValue(t *testing.T) {
	t.Parallel()
	cfg := chunkRules(t.TempDir())
	cfg.Rules[3].Guard = &config.Guard{TTL: config.Lifetime(time.Hour), MaxValue: config.MB}
	s := newSite(t, redistest.Default, false, cfg)
	ctx, rdb, value := t.Context(), s.doors[0], noise(1, 3000)
	s.want("SetNX", rdb.SetNX(ctx, "none:a", []byte(value), 0).Val(), true)
	s.want("the guard's TTL", rdb.TTL(ctx, "none:a").Val().Round(time.Hour), time.Hour)
	s.checkChunksOutliveManifest("none:a")
	done, err := rdb.SetNX(ctx, "none:a", value, time.Hour).Result()
	s.want("SetNX again", []any{done, err}, []any{false, nil})
	s.want("SetArgs", rdb.SetArgs(ctx, "none:a", value, redis.SetArgs{Get: true, Mode: "xx"}).Val(), value)
	buffer := make([]byte, 4000)
	s.wantError(rdb.GetToBuffer(ctx, "none:a", buffer[:2999]).Err(), "too small")
	s.want("GetToBuffer", string(rdb.GetToBuffer(ctx, "none:a", buffer).Bytes()), value)
}
