package rdb_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/memory"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// save runs commands, whose words are separated by spaces, and returns the server's dump.
func save(tb testing.TB, server *redistest.Server, commands ...string) []byte {
	tb.Helper()
	rdb := server.Client()
	for _, command := range append(commands, "SAVE") {
		var args []any
		for word := range strings.SplitSeq(command, " ") {
			args = append(args, word)
		}
		redistest.Must(tb, rdb.Do(tb.Context(), args...))
	}
	dump, err := os.ReadFile(filepath.Join(server.Dir, "dump.rdb"))
	if err != nil {
		tb.Fatal(err)
	}
	return dump
}

// saved returns a small dump with every layout that a version writes.
func saved(tb testing.TB, version redistest.Version) []byte {
	tb.Helper()
	long := strings.Repeat("long", 20)
	commands := []string{
		"SET text hello EX 9999", "SET number -70000", "SET " + long + " " + long,
		"HSET hash a 1 b -5000 c 9000000000", "HSET wide f " + long, "SADD ints 1 70000", "SADD set a b", "SADD big " + long,
		"ZADD zset 1.5 a 2 b", "ZADD skip inf " + long, "RPUSH list a 1 " + long, "XADD stream 1-1 f v", "XADD stream 2-1 f v",
		"XGROUP CREATE stream g 0", "XREADGROUP GROUP g c STREAMS stream >",
	}
	switch version {
	case redistest.Redis88:
		commands = append(commands, "ARSET array 5 1 2.5 abc "+long, "ARINSERT array x", "XNACK stream g FAIL IDS 1 1-1", "XADD once IDMP p i * f v")
		fallthrough
	case redistest.Redis74, redistest.Redis86, redistest.Valkey90, redistest.Valkey91:
		commands = append(commands, "HEXPIRE hash 9999 FIELDS 1 a", "HEXPIRE wide 9999 FIELDS 1 f")
	}
	return save(tb, version.Start(tb), commands...)
}

func mustRead(t *testing.T, dump []byte) map[string]find.Key {
	t.Helper()
	keys, _, err := read(dump, memory.Options{})
	if err != nil {
		t.Fatal(err)
	}
	byName := map[string]find.Key{}
	for _, key := range keys {
		byName[string(key.Name)] = key
	}
	return byName
}

func TestEveryServerGivesTheSameKeys(t *testing.T) {
	formats := map[redistest.Version]string{
		redistest.Redis62: "REDIS0009", redistest.Redis72: "REDIS0011", redistest.Redis74: "REDIS0012", redistest.Redis86: "REDIS0013",
		redistest.Redis88: "REDIS0014", redistest.Valkey90: "VALKEY080", redistest.Valkey91: "VALKEY080",
	}
	type row struct {
		Type     string
		Elements int64
	}
	for _, version := range redistest.All {
		want := map[string]row{
			"text": {"string", 5}, "number": {"string", 6}, strings.Repeat("long", 20): {"string", 80}, "hash": {"hash", 3}, "wide": {"hash", 1},
			"ints": {"set", 2}, "set": {"set", 2}, "big": {"set", 1}, "zset": {"zset", 2}, "skip": {"zset", 1}, "list": {"list", 3}, "stream": {"stream", 2},
		}
		if version == redistest.Redis88 {
			want["array"], want["once"] = row{"array", 5}, row{"stream", 1}
		}
		keys, info, err := read(saved(t, version), memory.Options{})
		got := map[string]row{}
		for _, key := range keys {
			got[string(key.Name)] = row{key.Type, key.Elements}
		}
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%s: %v (-want +got)\n%s", version, err, diff)
		}
		named := strings.HasPrefix(strings.Replace(strings.ToLower(info.Server), " ", "-", 1), string(version))
		if !named || version != redistest.Default && info.Format != formats[version] || info.Newer || !info.Verified || info.Cluster || info.UsedMemory <= 0 {
			t.Errorf("%s: %+v", version, info)
		}
	}
}

func TestFieldTTLsInBothDialects(t *testing.T) {
	for version, server := range map[redistest.Version]string{redistest.Redis74: "Redis 7.4", redistest.Valkey91: "Valkey 9.1"} {
		node := version.StartCluster(t, 1, 0).Primaries[0]
		dump := save(t, node, "HSET h a 1 b 2", "HEXPIRE h 9999 FIELDS 1 a", "HSET t a 1 b "+strings.Repeat("x", 99), "HEXPIRE t 9999 FIELDS 1 a")
		keys, info, err := read(dump, memory.Options{})
		if err != nil || len(keys) != 2 || !info.Cluster || !strings.HasPrefix(info.Server, server) {
			t.Fatalf("%s: %d keys, %+v, %v", version, len(keys), info, err)
		}
		for _, key := range keys {
			if key.Elements != 2 || key.ExpiringFields != 1 {
				t.Errorf("%s: %s has %d fields, %d expiring; want 2 and 1", version, key.Name, key.Elements, key.ExpiringFields)
			}
		}
	}
}

func TestFunctionsAndModuleValuesArePassed(t *testing.T) {
	keys := mustRead(t, save(t, redistest.Redis88.Start(t),
		"FUNCTION LOAD #!lua\tname=lib\nredis.register_function('one',function()return(1)end)",
		"HSET a f v", "VADD vectors VALUES 2 0.5 1 first", "HSET b f v"))
	if v := keys["vectors"]; len(keys) != 3 || v.Type != "vectorset" || v.MemoryBytes != find.Unknown || v.FileBytes < 20 {
		t.Errorf("got %+v", keys)
	}
}

func TestEvictionDataIsKnownOnlyWhereStored(t *testing.T) {
	for _, policy := range []string{"allkeys-lru", "allkeys-lfu", "noeviction"} {
		keys := mustRead(t, save(t, redistest.Start(t, "--maxmemory-policy", policy), "SET plain v", "SET expiring v EX 9999"))
		for _, name := range []string{"plain", "expiring"} {
			k := keys[name]
			if k.Elements != 1 || (k.IdleSeconds != find.Unknown) != (policy == "allkeys-lru") || (k.Frequency > 0) != (policy == "allkeys-lfu") ||
				k.Frequency == 0 || (k.ExpireAtMs != find.NoExpiry) != (name == "expiring") {
				t.Errorf("%s: %+v", policy, k)
			}
		}
	}
}

func TestAnchorsAreMarked(t *testing.T) {
	keys := mustRead(t, save(t, redistest.Start(t),
		"SET anchor "+keyname.AnchorMagic+"1{}", "SET anchor-lzf "+keyname.AnchorMagic+strings.Repeat("1{}", 99),
		"SET short "+keyname.AnchorMagic[:9], "SET zeros "+strings.Repeat("\x00", 99), "HSET hash f "+keyname.AnchorMagic))
	for name, key := range keys {
		if key.Anchor != strings.HasPrefix(name, "anchor") {
			t.Errorf("%s: Anchor is %v", name, key.Anchor)
		}
	}
	if key := keys["anchor-lzf"]; len(keys) != 5 || key.FileBytes >= key.Elements {
		t.Errorf("the long anchor was not compressed: %+v", keys)
	}
}
