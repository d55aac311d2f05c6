package memory_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/bench/accuracy"
	"github.com/keytamer-dev/keytamer/bench/dataset"
	"github.com/keytamer-dev/keytamer/internal/find/dump"
	"github.com/keytamer-dev/keytamer/internal/find/memory"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// modelled is a server with the options that describe it.
type modelled struct {
	*redistest.Server
	t    *testing.T
	rdb  *redis.Client
	opts memory.Options
}

func start(t *testing.T, version redistest.Version, args ...string) *modelled {
	t.Helper()
	s := &modelled{Server: version.Start(t, args...), t: t}
	s.rdb = s.Client()
	info, err := topology.ReadInfo(t.Context(), s.rdb, "default")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(info["mem_allocator"], "jemalloc") {
		t.Skip("the model is of builds with jemalloc, not", info["mem_allocator"])
	}
	if s.opts, err = dump.ModelOf(t.Context(), s.rdb); err != nil {
		t.Fatal(err)
	}
	s.opts.Server = memory.ServerOf(info)
	return s
}

func each(t *testing.T, versions []redistest.Version, test func(t *testing.T, version redistest.Version)) {
	t.Helper()
	for _, version := range versions {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

func (s *modelled) do(args ...any) {
	s.t.Helper()
	redistest.Must(s.t, s.rdb.Do(s.t.Context(), args...))
}

// fill runs a command, given as Lua arguments, for each i from 1 to n.
func (s *modelled) fill(n int, args string) {
	s.t.Helper()
	s.do("EVAL", fmt.Sprintf("for i = 1, %d do redis.call(%s) end return 1", n, args), 0)
}

func (s *modelled) mixed(scale float64) {
	s.t.Helper()
	if err := dataset.Mixed.Fill(s.t.Context(), s.rdb, scale); err != nil {
		s.t.Fatal(err)
	}
	s.do("SAVE")
}

// compare has the server load its dump, and checks each key. What the server leaves to
// chance may be off by slack percent and a few hundred bytes; all else must be exact.
func (s *modelled) compare(slack float64) accuracy.Keys {
	s.t.Helper()
	keys, err := accuracy.Compare(s.t.Context(), s.Server.Server, s.opts)
	if err != nil {
		s.t.Fatal(err)
	}
	wrong := 0
	for _, key := range keys {
		allowed := 0.0
		if key.Encoding == "skiplist" || key.Encoding == "hashtable" {
			allowed = 600 + float64(key.TrueBytes)*slack/100
		} else if key.Type == "zset" { // a server may write a score with one digit more or less
			allowed = float64(key.TrueBytes) / 100
		}
		if key.Encoding != key.TrueEncoding || math.Abs(float64(key.MemoryBytes-key.TrueBytes)) > allowed {
			if wrong++; wrong <= 10 {
				s.t.Errorf("%q of %d elements: %s of %d bytes, want %s of %d", key.Name, key.Elements, key.Encoding, key.MemoryBytes, key.TrueEncoding, key.TrueBytes)
			}
		}
	}
	if keys.TotalMiss() > 1 {
		s.t.Errorf("the total is %.2f %% off, want at most 1", keys.TotalMiss())
	}
	return keys
}

func TestMixedDataMatchesEveryServer(t *testing.T) {
	each(t, redistest.All, func(t *testing.T, version redistest.Version) {
		s := start(t, version)
		s.mixed(0.15)
		s.opts.Server = memory.Server{} // the dump tells
		if keys := s.compare(12); len(keys) != 3000 || keys.Percentile(95) > 3 {
			t.Errorf("%d keys with a p95 of %.2f %%, want 3000 and at most 3", len(keys), keys.Percentile(95))
		}
	})
}

// The dump comes from a server with default settings, or an older one, so the loader converts its values.
func TestLoadingUnderOtherThresholdsAndVersions(t *testing.T) {
	lower := "--hash-max-ziplist-entries 10 --zset-max-ziplist-entries 0 --set-max-intset-entries 20"
	higher := "--hash-max-ziplist-entries 2000 --hash-max-ziplist-value 300 --zset-max-ziplist-entries 600 --zset-max-ziplist-value 100 --set-max-intset-entries 2000"
	for _, c := range []struct {
		from, to redistest.Version
		args     string
	}{
		{redistest.Redis62, redistest.Redis62, higher},
		{redistest.Redis74, redistest.Redis74, lower + " --set-max-listpack-entries 4"},
		{redistest.Redis88, redistest.Redis88, higher + " --set-max-listpack-entries 300 --set-max-listpack-value 70"},
		{redistest.Valkey91, redistest.Valkey91, lower},
		{redistest.Redis62, redistest.Redis74, ""},
		{redistest.Redis72, redistest.Valkey90, ""},
	} {
		t.Run(fmt.Sprint(c.from, " to ", c.to), func(t *testing.T) {
			t.Parallel()
			from, to := start(t, c.from), start(t, c.to, strings.Fields(c.args)...)
			from.mixed(0.05)
			if err := os.Rename(filepath.Join(from.Dir, "dump.rdb"), filepath.Join(to.Dir, "dump.rdb")); err != nil {
				t.Fatal(err)
			}
			to.compare(12)
		})
	}
}

func TestListSettings(t *testing.T) {
	each(t, []redistest.Version{redistest.Redis62, redistest.Redis74, redistest.Redis88}, func(t *testing.T, version redistest.Version) {
		s := start(t, version, "--list-compress-depth", "2", "--list-max-ziplist-size", "50")
		s.fill(5000, "'RPUSH', 'long', 'an event that compresses well, number ' .. i")
		s.fill(50, "'RPUSH', 'one node', i")
		s.do("SAVE")
		keys, err := accuracy.Compare(t.Context(), s.Server.Server, s.opts)
		if err != nil || keys.Percentile(100) > 3 {
			t.Errorf("got %+v, %v; want each within 3 %%", keys, err)
		}
	})
}

func TestRareStructures(t *testing.T) {
	each(t, redistest.All, func(t *testing.T, version redistest.Version) {
		s := start(t, version)
		server := s.opts.Server
		s.fill(300, "'SET', string.rep('k', i), string.rep('v', i % 130)")
		s.fill(130, "'SET', 'ttl:' .. i, string.rep('v', i), 'EX', 99999")
		s.fill(20, "'SET', 'edge:' .. i, string.rep('v', 65520 + i)")
		s.fill(20, "'SET', 'rim:' .. i, string.rep('v', 240 + i)")
		s.fill(3, "'RPUSH', 'wide', string.rep('x', 20000 * i)")
		s.fill(500, "'XADD', 'events', (i * i * 977) .. '-' .. (i % 3), 'n', i")
		s.do("XGROUP", "CREATE", "events", "mail", 0)
		s.do("XGROUP", "CREATE", "events", "mailer", "$")
		for i := range 25 { // among these names, some start others
			s.do("XREADGROUP", "GROUP", "mail", fmt.Sprint("worker-", i), "COUNT", 7, "STREAMS", "events", ">")
		}
		if server.Major >= 8 && !server.Valkey || server.Major >= 9 || server == (memory.Server{Major: 7, Minor: 4}) {
			for _, n := range []int{2, 100, 3000} {
				s.fill(n, fmt.Sprintf("'HSET', 'fields:%d', 'f' .. i, string.rep('v', i %% %d)", n, max(n/15, 9)))
				s.fill(n/2, fmt.Sprintf("'HEXPIRE', 'fields:%d', 9999 + i * 7, 'FIELDS', 1, 'f' .. i", n))
			}
		}
		if version == redistest.Redis86 || version == redistest.Redis88 {
			s.fill(40, "'XADD', 'orders', 'IDMP', 'till-' .. (i % 12), 'receipt-' .. i, '*', 'n', i")
		}
		if version == redistest.Redis88 {
			s.do("XNACK", "events", "mail", "FAIL", "IDS", 1, "977-1")
			s.fill(10_000, "'ARSET', 'dense', i, 'element ' .. i")
			s.fill(30, "'ARSET', 'sparse:' .. (i % 7), i * i * 31, i / 4")
			s.fill(9, "'ARSET', 'far', string.format('%d', i * 30000000), string.rep('v', i * 5000)")
			s.fill(12, "'ARINSERT', 'log', i")
		}
		s.do("SAVE")
		s.compare(5)
	})
}

// The size on disk is a fraction of the memory, and must not pass for it.
func TestCompressibleHashAmongShortStrings(t *testing.T) {
	redistest.Slow(t)
	each(t, redistest.All, func(t *testing.T, version redistest.Version) {
		s := start(t, version)
		s.fill(300_000, "'HSET', 'big', 'f' .. i, '"+strings.Repeat("x", 80)+"'")
		s.fill(6000, "'SET', 's' .. i, 'short'")
		s.do("SAVE")
		for _, key := range s.compare(1) {
			if key.Type == "hash" && (key.Elements != 300_000 || key.FileBytes > key.MemoryBytes/4) {
				t.Errorf("%d fields take %d bytes in the file and %d in memory", key.Elements, key.FileBytes, key.MemoryBytes)
			}
		}
	})
}

func TestEstimateMatchesServers(t *testing.T) {
	each(t, []redistest.Version{redistest.Default, redistest.Redis88, redistest.Valkey91}, func(t *testing.T, version redistest.Version) {
		s, shapes := start(t, version), map[string]memory.Shape{}
		for kind, args := range map[memory.Kind]string{
			memory.Hash: "'HSET', '%s', 'f' .. (100000 + i), string.rep('v', 30)",
			memory.Set:  "'SADD', '%s', 'm' .. (100000 + i)",
			memory.Zset: "'ZADD', '%s', 1700000000000 + i, 'm' .. (100000 + i)",
		} {
			for _, n := range []int{100, 5000} {
				key := fmt.Sprint(kind, n)
				s.fill(n, fmt.Sprintf(args, key))
				shapes[key] = memory.Shape{Kind: kind, KeyBytes: int64(len(key)), Elements: int64(n), NameBytes: 7, ValueBytes: 30}
			}
		}
		s.fill(400, "'SADD', 'ids', 1000000 + i")
		shapes["ids"] = memory.Shape{Kind: memory.Set, KeyBytes: 3, Elements: 400, NameBytes: 7, Integers: true}
		s.do("SAVE")
		for _, key := range s.compare(3) {
			bytes, encoding := memory.New(s.opts).Estimate(shapes[string(key.Name)])
			if encoding != key.TrueEncoding || math.Abs(float64(bytes)/float64(key.MemoryBytes)-1) > 0.001 {
				t.Errorf("%s: estimated as %s of %d bytes, want %s of %d", key.Name, encoding, bytes, key.TrueEncoding, key.MemoryBytes)
			}
		}
	})
}
