package forms

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/test/storetest"
)

func TestAStringGoesToS3AndBack(t *testing.T) {
	t.Parallel()
	url, ctx := storetest.S3(t)(t), t.Context()
	cfg := chunkRules(url)
	s := newSite(t, redistest.Default, false, cfg)
	objects, err := objstore.Open(url)
	s.Must(err)
	wantObjects := func(n int) {
		t.Helper()
		redistest.Eventually(t, fmt.Sprint("the store has ", n, " objects"), func() bool {
			_, err := s.With(migrate.Options{Rules: cfg.Rules}).GC(ctx, true, 0)
			s.Must(err)
			found := 0
			for _, err := range objects.List(ctx, "") {
				s.Must(err)
				found++
			}
			return found == n
		})
	}
	convert := func(merge bool) {
		t.Helper()
		keys, err := s.With(migrate.Options{Force: true}).Convert(ctx, migrate.Subject{Name: "far:*", Pattern: true}, migrate.Conversion{Type: "string", Merge: merge, Config: &cfg})
		s.Must(err)
		s.want("the keys converted", keys, 1)
	}

	value := noise(1, 300_000)
	redistest.Must(t, s.Direct.Set(ctx, "far:a", value, time.Hour))
	convert(false)
	s.want("the form", s.describe("far:a").Form, form.Object)
	for i, rdb := range s.doors {
		s.want("GET", rdb.Get(ctx, "far:a").Val(), value)
		s.want("GETRANGE", rdb.GetRange(ctx, "far:a", 100_000, -100_001).Val(), value[100_000:200_000])
		value = noise(uint64(i+2), 300_000)
		redistest.Must(t, rdb.Set(ctx, "far:a", value, redis.KeepTTL))
	}
	wantObjects(1)
	convert(true)
	s.want("the merged value", s.Direct.Get(ctx, "far:a").Val(), value)
	s.want("its TTL", s.Direct.TTL(ctx, "far:a").Val().Round(time.Hour), time.Hour)

	text := strings.Repeat("compressible ", 50_000)
	redistest.Must(t, s.doors[0].Set(ctx, "far:a", text, 0))
	s.want("GET of a compressed value", s.doors[1].Get(ctx, "far:a").Val(), text)
	// A store that refuses the write costs the old value nothing.
	stranger := splittest.Hook(t, s.servers, chunkRules(strings.Replace(url, storetest.Password, "wrong", 1)))
	s.wantError(stranger.Set(ctx, "far:a", value, 0).Err(), "write the value of far:a")
	s.want("GET after that", s.doors[0].Get(ctx, "far:a").Val(), text)
	s.want("DEL", s.doors[1].Del(ctx, "far:a").Val(), int64(1))
	wantObjects(0)
}

// A takeover runs RENAME, after which a manifest that is gone may have been renamed. One that was due to expire cannot be alive.
func TestAnExpiredObjectGoesAndARenamedOneStays(t *testing.T) {
	t.Parallel()
	redistest.Slow(t)
	folder, ctx := t.TempDir(), t.Context()
	cfg := chunkRules(folder)
	s := newSite(t, redistest.Default, false, cfg)
	store, err := chunk.StoreFor(s.conn, cfg.Rules, "far:expired")
	s.Must(err)
	redistest.Must(t, s.Direct.Set(ctx, "far:expired", noise(1, 8000), 0))
	_, err = store.TakeOver(ctx, "far:expired", cfg.Rules[4].Chunk.WithDefaults())
	s.Must(err)

	// The agenda is made to look at this one now, an hour before its deadline.
	redistest.Must(t, s.doors[0].Set(ctx, "far:old", noise(2, 8000), time.Hour))
	redistest.Must(t, s.Direct.Rename(ctx, "far:old", "far:new"))
	redistest.Must(t, s.Direct.ZAdd(ctx, fmt.Sprint("kt:index:strings:", keyname.Slot("far:old")%16), redis.Z{Member: "far:old"}))
	redistest.Eventually(t, "the renamed value is a stray", func() bool {
		return strings.HasPrefix(strings.Join(s.Direct.HVals(ctx, chunk.Generations("far:old")).Val(), ""), "1 s ")
	})

	redistest.Must(t, s.doors[0].Set(ctx, "far:expired", noise(3, 9000), 500*time.Millisecond))
	redistest.Eventually(t, "only the renamed value has an object", func() bool {
		objects, err := filepath.Glob(filepath.Join(folder, "strings", "*"))
		return err == nil && len(objects) == 1
	})
	s.want("the renamed value", s.doors[0].Get(ctx, "far:new").Val(), noise(2, 8000))
}
