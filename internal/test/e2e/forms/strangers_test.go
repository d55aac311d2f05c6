package forms

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestChunksFollowAStrangersLaterDeadline(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t, redistest.Default, true, spreadRules(t.TempDir())), t.Context()
	var keys []string
	for i, rdb := range s.doors {
		for _, change := range [][]any{{"persist"}, {"expire", 3600}} {
			key := fmt.Sprint("none:", change[0], i)
			redistest.Eventually(t, "the stranger is in time", func() bool {
				redistest.Must(t, rdb.Set(ctx, key, noise(1, 8000), time.Second))
				return s.Direct.Do(ctx, append([]any{change[0], key}, change[1:]...)...).Val() == int64(1)
			})
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		redistest.Eventually(t, "the chunks of "+key+" have its deadline", func() bool {
			for _, name := range s.chunksOf(key) {
				if ttl := s.Direct.PTTL(ctx, name).Val(); ttl != -1 && ttl < time.Hour/2 {
					return false
				}
			}
			return true
		})
		s.wantEveryChunk(key)
	}
}

func TestAnExpiredValueLeavesNothing(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	folder, ctx := t.TempDir(), t.Context()
	s := newSite(t, redistest.Default, false, chunkRules(folder))
	for i, rdb := range s.doors {
		redistest.Must(t, rdb.Set(ctx, fmt.Sprint("far:", i), noise(1, 8000), 50*time.Millisecond))
	}
	redistest.Eventually(t, "the objects and the agenda are gone", func() bool {
		objects, _ := os.ReadDir(filepath.Join(folder, "strings"))
		return len(objects)+len(s.Keys("kt:index:*"))+len(s.Keys("kt:{*")) == 0
	})
}

func TestAValueThatAStrangerRenamesOrCopiesStaysWhole(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s, ctx := newSite(t, redistest.Default, false, chunkRules(t.TempDir())), t.Context()
	for i, rdb := range s.doors {
		for _, prefix := range []string{"none:", "far:"} {
			draft, live, twin := fmt.Sprint(prefix, "draft\xff", i), fmt.Sprint(prefix, "live", i), fmt.Sprint(prefix, "twin", i)
			redistest.Must(t, rdb.Set(ctx, draft, noise(1, 8000), time.Hour))
			redistest.Must(t, s.Direct.Rename(ctx, draft, live))
			for seed := range uint64(6) { // more than may linger
				redistest.Must(t, rdb.Set(ctx, draft, noise(seed+2, 8000), 0))
			}
			s.want("the renamed value", rdb.Get(ctx, live).Val(), noise(1, 8000))
			s.want("its TTL", rdb.TTL(ctx, live).Val().Round(time.Hour), time.Hour)
			redistest.Must(t, rdb.Del(ctx, draft))
			s.want("the value once its first name is deleted", rdb.Get(ctx, live).Val(), noise(1, 8000))
			s.wantEveryChunk(live)

			redistest.Must(t, s.Direct.Copy(ctx, live, twin, 0, false))
			redistest.Must(t, rdb.Persist(ctx, twin))
			s.want("the copy", rdb.GetDel(ctx, twin).Val(), noise(1, 8000))
			s.want("the value once its copy is deleted", rdb.Get(ctx, live).Val(), noise(1, 8000))
			s.wantEveryChunk(live)
		}
	}
}

func TestObserveRenamesNoManifest(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := newSite(t, redistest.Default, false, config.Config{Rules: []config.Rule{{Match: "none:*", Type: "string", Chunk: &config.Chunk{}}}})
	redistest.Must(t, splittest.Hook(t, s.servers, chunkRules(t.TempDir())).Set(ctx, "none:chunked", noise(1, 8000), 0))
	for _, rdb := range s.doors {
		s.wantError(rdb.Rename(ctx, "none:chunked", "elsewhere").Err(), "GET the value and SET it")
		redistest.Must(t, rdb.Set(ctx, "none:plain", noise(1, 8000), 0))
		redistest.Must(t, rdb.Rename(ctx, "none:plain", "elsewhere"))
	}
}
