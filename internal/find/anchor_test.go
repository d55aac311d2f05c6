package find_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/dump"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestASplitKeyHasItsTTLInADumpAndLive(t *testing.T) {
	server, ctx := redistest.Start(t), t.Context()
	rdb, at := server.Client(), time.Now().Add(time.Hour).UnixMilli()
	want := map[string]int64{"lasting": find.NoExpiry, "expiring": at, "list": 1000, "newer": find.Unknown}
	for _, key := range []string{"lasting", "expiring"} {
		redistest.Must(t, rdb.HSet(ctx, key, "f", "v"))
		if want[key] > 0 {
			redistest.Must(t, rdb.Do(ctx, "pexpireat", key, at))
		}
		layout := bucket.Layout{ID: "new", Buckets: 2, Tags: []string{keyname.Tag(keyname.Slot(key))}}
		if _, err := (bucket.Store{Conn: &goredis.Conn{Client: rdb}}).Start(ctx, key, "hash", 1, layout); err != nil {
			t.Fatal(err)
		}
	}
	redistest.Must(t, rdb.MSet(ctx, "list", keyname.ListMagic+"1 id 10 0 0 0 1000 0", "newer", keyname.AnchorMagic+"99"))
	redistest.Must(t, rdb.SAdd(ctx, keyname.Index(0), "lasting", "expiring", "list", "newer"))
	redistest.Must(t, rdb.Save(ctx))

	for source, scan := range map[string]func(find.Sinks) error{
		"dump": func(sinks find.Sinks) error {
			return dump.Scan(ctx, filepath.Join(server.Dir, "dump.rdb"), dump.Options{}, sinks)
		},
		"live": func(sinks find.Sinks) error {
			return live.Scan(ctx, redistest.Connect(t, server.URL()), live.Options{}, sinks)
		},
	} {
		collector := report.New(report.Options{})
		r, err := collector.Finish(scan(collector))
		if err != nil || !r.Complete {
			t.Fatal(err, r)
		}
		if r.KeysTotal != int64(len(want)) || r.SplitKeys != r.KeysTotal || r.KeysWithoutTTL != 1 {
			t.Errorf("%s: %d keys, %d split, %d without TTL; the index is none of the user's", source, r.KeysTotal, r.SplitKeys, r.KeysWithoutTTL)
		}
		for _, row := range r.Top {
			// The deadline is carried over as a TTL, and the server's clock may tick meanwhile.
			name := string(row.Name)
			if miss := max(row.ExpireAtMs-want[name], want[name]-row.ExpireAtMs); miss > max(0, want[name]/at*10_000) || row.Expired != (name == "list") {
				t.Errorf("%s: %s expires at %d (expired: %t), want %d", source, name, row.ExpireAtMs, row.Expired, want[name])
			}
		}
	}
}
