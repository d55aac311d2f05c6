package dump_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/find/dump"
	"github.com/keytamer-dev/keytamer/internal/find/findtest"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

func logged(commands ...string) (out []byte) {
	for _, command := range commands {
		out = resp.AppendCommand(out, strings.Fields(command)...)
	}
	return out
}

func complete(found *findtest.Collector) bool {
	return len(found.Nodes) == 1 && found.Nodes[0].Complete
}

const manifest = "file a.1.base.rdb seq 1 type b\nfile a.1.incr.aof seq 1 type i\nfile a.2.incr.aof seq 2 type i startoffset 0\n"

func TestAnAppendOnlyFileIsCompleteOnlyWithoutLaterWrites(t *testing.T) {
	write := logged("SELECT 0", "SET k v")
	for name, c := range map[string]struct {
		tail []byte
		want bool
	}{
		"nothing":           {nil, true},
		"no write":          {slices.Concat([]byte("#TS:1798711133\r\n"), logged("SELECT 1", "multi", "FUNCTION LOAD x", "EXEC")), true},
		"a write":           {write, false},
		"an annotated one":  {append([]byte("#TS:1798711133\r\n"), write...), false},
		"a transaction":     {logged("MULTI", "DEL k", "EXEC"), false},
		"a write cut short": {write[:len(write)-12], false},
		"damage":            {append(logged("SELECT 0"), 0, 0, 0), false},
	} {
		base, single := shard("k", 3, "aof-base", "1"), append(shard("k", 3, "aof-preamble", "1"), c.tail...)
		root := folder(t, map[string][]byte{"parts/a.manifest": []byte(manifest), "parts/a.1.base.rdb": base, "parts/a.1.incr.aof": nil,
			"parts/a.2.incr.aof": c.tail, "one/a.aof": single, "zipped/a.aof.gz": gzipped(single), "unmarked/a.aof": append(shard("k", 3), c.tail...)})
		for _, source := range []string{"parts", "parts/a.manifest", "parts/a.1.base.rdb", "one", "one/a.aof", "zipped", "unmarked"} {
			if found := scan(t, filepath.Join(root, source), dump.Options{}); complete(found) != c.want || len(found.Keys) != 3 {
				t.Errorf("%s in %s: complete is %v, with %d keys", name, source, !c.want, len(found.Keys))
			}
		}
		if complete(scan(t, dump.Stdin, dump.Options{Stdin: bytes.NewReader(gzipped(single))})) != c.want {
			t.Errorf("%s in a pipe: complete is %v", name, !c.want)
		}
	}
}

func TestABaseWithoutItsManifestIsNotComplete(t *testing.T) {
	base := shard("k", 3, "aof-base", "1")
	if complete(scan(t, folder(t, map[string][]byte{"a.1.base.rdb": base}), dump.Options{})) ||
		complete(scan(t, dump.Stdin, dump.Options{Stdin: bytes.NewReader(base)})) {
		t.Error("it passes as complete")
	}
}

func TestADumpBesideAnAppendOnlyFile(t *testing.T) {
	for name, c := range map[string]struct {
		baseTime  string
		tail      []byte
		loggedFor time.Duration // after the dump was written
		keys      int
		want      bool
	}{
		"writes before the dump":        {"1798711100", logged("SET k v"), -time.Minute, 5, true},
		"writes after it":               {"1798711100", logged("SET k v"), time.Minute, 5, false},
		"a restart after it":            {"1798711100", nil, time.Minute, 5, true},
		"a rewrite after it":            {"1798711300", nil, time.Minute, 3, true},
		"a rewrite and writes after it": {"1798711300", logged("SET k v"), time.Minute, 3, false},
	} {
		root := folder(t, map[string][]byte{"dump.rdb": shard("k", 5, "ctime", "1798711200"), "log/a.manifest": []byte(manifest),
			"log/a.1.base.rdb": shard("k", 3, "aof-base", "1", "ctime", c.baseTime), "log/a.1.incr.aof": nil, "log/a.2.incr.aof": c.tail})
		if err := os.Chtimes(filepath.Join(root, "log/a.2.incr.aof"), time.Time{}, time.Now().Add(c.loggedFor)); err != nil {
			t.Fatal(err)
		}
		if found := scan(t, root, dump.Options{}); complete(found) != c.want || len(found.Keys) != c.keys {
			t.Errorf("%s: complete is %v with %d keys, want %v with %d", name, complete(found), len(found.Keys), c.want, c.keys)
		}
	}
}

// Whatever comes before a write, the write is not overlooked, unless it is an argument of what came before.
func FuzzTail(f *testing.F) {
	f.Add(logged("SELECT 0", "MULTI"))
	f.Add([]byte("#TS:1\r\n*1\r\n$2147483647\r\n"))
	f.Fuzz(func(t *testing.T, before []byte) {
		file := slices.Concat(shard("k", 1, "aof-preamble", "1"), before, logged("SET k v", "SET k v"))
		found := new(findtest.Collector)
		if err := dump.Scan(t.Context(), dump.Stdin, dump.Options{Stdin: bytes.NewReader(file)}, found); err == nil && complete(found) && !bytes.Contains(before, []byte("$")) {
			t.Errorf("complete with a write after %q", before)
		}
	})
}
