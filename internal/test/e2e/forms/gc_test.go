package forms

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
)

func TestGCCollectsOnlyWhatIsDead(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	folder := t.TempDir()
	cfg := chunkRules(folder)
	cfg.Rules = append(cfg.Rules, listRule(t).Rules...)
	s := newSite(t, redistest.Default, false, cfg)
	ctx, rdb := t.Context(), s.doors[0]
	for _, key := range []string{"none:live", "none:unlisted", "none:orphan", "far:live", "far:expired"} {
		redistest.Must(t, rdb.Set(ctx, key, noise(1, 9000), 0))
	}
	for _, key := range []string{"l:live", "l:trimmed", "l:expired", "l:orphan"} {
		redistest.Must(t, s.Direct.Do(ctx, numbered(key, 50)...))
		s.convert(key, 10, 10, false)
	}
	redistest.Must(t, s.Direct.Del(ctx, chunk.Generations("none:unlisted"), chunk.Generations("none:orphan"), "none:orphan", "far:expired", "l:orphan"))
	redistest.Must(t, rdb.PExpire(ctx, "l:expired", time.Millisecond))
	mortal := &splittest.Mortal{Conn: s.conn, Kill: func() {}}
	mortal.Left.Store(1)
	_, _, err := segment.Store{Conn: mortal}.Do(ctx, s.describe("l:trimmed").List, segment.Step{Verb: "LTRIM", Indexes: []int64{0, 4}})
	s.Must(err)
	s.want("the segments that a killed LTRIM leaves", len(s.Keys("kt:*:s?:l:trimmed")), 5)

	garbage, err := s.GC(ctx, true, 0)
	s.Must(err)
	s.want("objects left without the rules", garbage.ObjectsLeft, 1)
	sweeper := migrate.New(s.Deployment, migrate.Options{Rules: cfg.Rules})
	redistest.Eventually(t, "the garbage is gone", func() bool {
		_, err := sweeper.GC(ctx, true, 0)
		s.Must(err)
		return len(slices.Concat(s.Keys("*:orphan"), s.Keys("*:expired"))) == 0
	})
	objects, err := os.ReadDir(filepath.Join(folder, "strings"))
	s.Must(err)
	s.want("objects and segments", []int{len(objects), len(s.Keys("kt:*:s?:l:trimmed"))}, []int{1, 1})
	s.want("the lists", []int{len(rdb.LRange(ctx, "l:live", 0, -1).Val()), len(rdb.LRange(ctx, "l:trimmed", 0, -1).Val())}, []int{50, 5})
	for _, key := range []string{"none:live", "none:unlisted", "far:live"} {
		s.want(key, rdb.Get(ctx, key).Val(), noise(1, 9000))
		_, err := stored.Remove(router.ForTool(s.conn, false, cfg.Rules).Host.Background(ctx), key)
		s.Must(err)
		s.want(key+" once removed", rdb.Get(ctx, key).Err(), error(redis.Nil))
	}
}

func TestDocumentedACLsForApplications(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	cfg := chunkRules(t.TempDir())
	cfg.Rules = append(cfg.Rules, listRule(t).Rules...)
	as := func(section string) redis.UniversalClient {
		server.SetUser("u", append(redistest.DocumentedACL(t, "Every command", section), "+expire")...)
		return splittest.Hook(t, splittest.Servers{Client: func() redis.UniversalClient {
			rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "u", Password: "u", ReadTimeout: time.Minute})
			t.Cleanup(func() { _ = rdb.Close() })
			return rdb
		}}, cfg)
	}
	rdb := as("Chunked strings")
	for _, cmd := range [][]any{{"set", "none:a", noise(1, 3000)}, {"expire", "none:a", 100}, {"persist", "none:a"}, {"get", "none:a"}, {"set", "none:a", 1}} {
		redistest.Must(t, rdb.Do(ctx, cmd...))
	}
	s := &site{T: t, Operator: splittest.NewOperator(t, splittest.Standalone(server))}
	s.conn = s.Store().Conn
	s.wantOnlyLingering()
	redistest.Must(t, s.Direct.Do(ctx, numbered("l:a", 50)...))
	s.turn("l:a", 5, false)
	rdb = as("Segmented lists")
	for _, cmd := range [][]any{numbered("l:a", 20), {"lpop", "l:a"}, {"ltrim", "l:a", 1, 3}, {"expire", "l:a", 100}, {"lrange", "l:a", 0, -1}, {"del", "l:a"}} {
		redistest.Must(t, rdb.Do(ctx, cmd...))
	}
	s.want("what is left of the list", s.Keys("*l:a"), []string(nil))
}
