package shield

import (
	"fmt"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/remove"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestShieldsFollowAnArchive(t *testing.T) {
	t.Parallel()
	servers, ctx, url := splittest.Cluster(redistest.StartCluster(t, 3, 0)), t.Context(), "sqlite://"+t.TempDir()+"/archive.db"
	op := splittest.NewOperator(t, servers)
	store, err := archive.Open(ctx, url)
	op.Must(err)
	defer store.Close()

	copiedAs := func(t *testing.T, rdb doortest.App, text string, want any) {
		t.Helper()
		redistest.Eventually(t, text+" to be copied", func() bool {
			before := rdb.Stats().Copies.Hits
			if got := rdb.Do(ctx, command(text, "")...).Val(); got != want { // copies end before a write returns
				t.Fatalf("%s = %v, want %v", text, got, want)
			}
			return rdb.Stats().Copies.Hits > before
		})
	}
	for shield, shieldedAs := range map[string]func(*testing.T, doortest.App, string, any){longCache: cachedAs, "copies: {count: 2, ttl: 1m}": copiedAs} {
		t.Run(shield[:5], func(t *testing.T) {
			op, key := op.In(t), "c:"+shield[:5]
			rules := fmt.Sprintf(`rules: [{match: "c:*", type: hash, archive: {store: %q}, %s}]`, url, shield)
			reader, writer := viaHook(t, servers, rules), viaProxy(t, servers, rules)
			a := archive.Archiver{Deployment: op.Deployment, Conn: &goredis.Conn{Client: op.Direct}, Store: store, Rules: load(t, rules).Rules}
			run := func() {
				_, err := a.Run(ctx, key, archive.Selection{Through: true, Keep: []string{"e0"}})
				op.Must(err)
			}
			reads := func(text string, want any) {
				t.Helper()
				shieldedAs(t, reader, fmt.Sprintf(text, key), want)
			}

			splittest.Fill(t, op.Direct, key, "hash", 4)
			reads("hlen %s", int64(4))
			run()
			reads("hlen %s", int64(1))
			reads("hget %s e1", "1")
			redistest.Must(t, writer.HDel(ctx, key, "e1")) // which changes only the graves
			reads("hget %s e1", nil)

			reads("hlen %s", int64(1))
			_, err := a.Restore(ctx, key)
			op.Must(err)
			reads("hlen %s", int64(3))

			run()
			reads("hget %s e2", "2")
			remover, err := remove.New(ctx, op.Deployment, remove.Options{Execute: true, Rules: a.Rules, Failed: func(err error) error { return err }})
			op.Must(err)
			defer remover.Close()
			op.Must(remover.Named(ctx, key))
			reads("hget %s e2", nil)
		})
	}
}
