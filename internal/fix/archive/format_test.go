package archive_test

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/store/sqldb"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// These tests pin format 1. An archive outlives the program that wrote it.

var (
	pinnedKey   = archive.Key{DB: 2, Name: "cart:\xff"}
	pinnedBatch = archive.Batch{Seq: 1700000000000000, Type: "hash", Server: "redis://a:1", TTLMs: 5, Count: 2}
)

const pinnedID = "65ea32f87e754c6d74494d399651fde4" // the first half of the SHA-256 of "2:cart:\xff"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func putPinned(t *testing.T, url string) archive.Store {
	t.Helper()
	store, err := archive.Open(t.Context(), url)
	check(t, err)
	t.Cleanup(func() { _ = store.Close() })
	check(t, store.Put(t.Context(), pinnedKey, pinnedBatch, []cold.Element{{Name: "a", Value: "1\t手\n"}, {Name: "b", Value: "stayed"}}))
	check(t, store.Settle(t.Context(), pinnedKey, pinnedBatch, "1"))
	return store
}

func TestFormatOfObjects(t *testing.T) {
	dir := t.TempDir()
	store, base := putPinned(t, "file://"+dir), filepath.Join(dir, "archive/2", pinnedID, "0001700000000000000")
	data, err := os.ReadFile(base + ".gz")
	check(t, err)
	zip, err := gzip.NewReader(strings.NewReader(string(data)))
	check(t, err)
	text, err := io.ReadAll(zip)
	check(t, err)
	settled, err := os.ReadFile(base + ".json")
	check(t, err)
	const heading = `{"format":1,"key":"cart:\\xff","seq":1700000000000000,"type":"hash","server":"redis://a:1","ttl_ms":5,`
	if want := heading + "\"count\":2}\na\t1\\x09手\\x0a\nb\tstayed\n" + heading + `"count":1,"receipt":"10"}`; string(text)+string(settled) != want {
		t.Errorf("the objects hold\n%s%s\nwant\n%s", text, settled, want)
	}

	for n := range data {
		check(t, os.WriteFile(base+".gz", data[:n], 0o600))
		if _, err := store.Read(t.Context(), pinnedKey, pinnedBatch); err == nil {
			t.Fatalf("an object cut to %d of %d bytes reads without an error", n, len(data))
		}
	}
	check(t, os.WriteFile(base+".json", []byte(`{"format":2}`), 0o600))
	if _, err := store.Batches(t.Context(), pinnedKey); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format: %v", err)
	}
}

func TestFormatOfTables(t *testing.T) {
	url := filepath.Join(t.TempDir(), "a.db")
	putPinned(t, url)
	db, err := sqldb.Open(t.Context(), url)
	check(t, err)
	defer db.Close()
	var got string
	check(t, db.QueryRowContext(t.Context(), `SELECT group_concat(concat_ws(' ', version, lower(hex(key_id)), seq, db, hex(key_name), key_type, server, ttl_ms,
		elements, pending, place, printf('%x', name_hash), name, value))
		FROM keytamer_archive_format, keytamer_archive_batches JOIN keytamer_archive_elements USING (key_id, seq)`).Scan(&got))
	if want := "1 " + pinnedID + " 1700000000000000 2 636172743AFF hash redis://a:1 5 1 0 0 ca978112ca1bbdca a 1\t手\n"; got != want {
		t.Errorf("the tables hold %q, want %q", got, want)
	}
	_, err = db.ExecContext(t.Context(), "INSERT INTO keytamer_archive_format VALUES (2)")
	check(t, err)
	if _, err := archive.Open(t.Context(), url); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format: %v", err)
	}
}

func TestNamesInRedis(t *testing.T) {
	if got, want := cold.Keys("0"), []string{"0", "kt:archive:{0}:state:0", "kt:archive:{0}:graves:0"}; !slices.Equal(got, want) {
		t.Errorf("Keys=%q, want %q", got, want)
	}
}

func TestFormatOfAStream(t *testing.T) {
	r := onSQLite(t, splittest.Standalone(redistest.Redis62.Start(t)))
	r.do("xadd", "s", "1-1", "a", "", "b", "\xff")
	r.do("xgroup", "create", "s", "g", "0")
	r.do("xreadgroup", "group", "g", "c", "streams", "s", ">")
	r.must(r.Backup(t.Context(), "s"))
	batches, err := r.Store.Batches(t.Context(), archive.Key{Name: "s"})
	check(t, err)
	var got []string
	for _, b := range batches {
		elements, err := r.Store.Read(t.Context(), archive.Key{Name: "s"}, b)
		check(t, err)
		for _, e := range elements {
			got = append(got, b.Type+" "+e.Name+" "+regexp.MustCompile(`13:\d{13}`).ReplaceAllString(e.Value, "13:MILLISECONDS"))
		}
	}
	want := []string{"stream 1-1 1:a0:1:b1:\xff", "groups pending 1:g1:c3:1-113:MILLISECONDS1:1", "groups consumer 1:g1:c", "groups group 1:g3:1-10:", "groups stream 3:1-10:"}
	if !slices.Equal(got, want) {
		t.Errorf("the store holds %q, want %q", got, want)
	}
}

// A stream may also have been stored whole, as a module's value is.
func TestAStreamIsRestoredFromItsDump(t *testing.T) {
	r, key := onSQLite(t, splittest.Standalone(redistest.Start(t))), archive.Key{Name: "s"}
	r.do("xadd", "s", "1-1", "a", item(0))
	want, dump := r.content("s"), r.app.Dump(t.Context(), "s").Val()
	r.do("del", "s")
	for i, elements := range [][]cold.Element{{{Value: dump}}, nil} {
		b := archive.Batch{Seq: int64(i + 1), Type: []string{"dump", "deleted"}[i], Server: r.Server, Count: len(elements)}
		check(t, r.Store.Put(t.Context(), key, b, elements))
		check(t, r.Store.Settle(t.Context(), key, b, strings.Repeat("1", b.Count)))
	}
	r.must(r.Restore(t.Context(), "s"))
	r.wantContent("s", want)
}
