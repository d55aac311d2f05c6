package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestDeleteChunksAndSegments(t *testing.T) {
	t.Parallel()
	server, ctx, store := redistest.Start(t), t.Context(), filepath.Join(t.TempDir(), "backup.db")
	rdb := server.Client()
	conn, value, items := &goredis.Conn{Client: rdb}, strings.Repeat("0123456789", 50_000), strings.Split(strings.Repeat("abcdefg", 100), "")
	redistest.Must(t, rdb.Set(ctx, "page", value, 0))
	redistest.Must(t, rdb.RPush(ctx, "feed", items))
	cut := func() {
		t.Helper()
		list, err := segment.Store{Conn: conn}.Start(ctx, "feed", 100)
		if err == nil {
			_, _, _, err = segment.Store{Conn: conn}.Move(ctx, list, 100)
		}
		if done, chunkErr := (chunk.Store{Conn: conn}).TakeOver(ctx, "page", config.Chunk{}.WithDefaults()); !done || err != nil || chunkErr != nil {
			t.Fatalf("cut the keys: %v, %v", err, chunkErr)
		}
	}
	keytamer := func(wantCode int, line string) {
		t.Helper()
		var out strings.Builder
		if code := run(ctx, append(strings.Fields(line), server.URL(), "page", "feed", "--execute"), nil, &out, &out); code != wantCode {
			t.Fatalf("%s exits %d, want %d:\n%s", line, code, wantCode, &out)
		}
	}

	cut()
	keytamer(exitPartial, "archive run --keep-last 300 --oldest tail --store "+store) // a manifest is no hash to archive
	keytamer(0, "delete --backup "+store)
	if n := rdb.Exists(ctx, "page", "feed").Val(); n != 0 {
		t.Errorf("%d keys are left after a backup", n)
	}
	keytamer(0, "archive restore --store "+store)
	if rdb.Get(ctx, "page").Val() != value || !slices.Equal(rdb.LRange(ctx, "feed", 0, -1).Val(), items) {
		t.Error("the backup does not give back what was deleted")
	}

	cut()
	keytamer(0, "delete")
	for _, key := range rdb.Keys(ctx, "*").Val() {
		if rdb.TTL(ctx, key).Val() == -1 { // chunks outlive their manifest briefly
			t.Errorf("%q is left for ever", key)
		}
	}
}
