package report_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newNode(name string) *find.Node {
	return &find.Node{Name: name, Time: now, UsedMemory: find.Unknown, KeysTotal: find.Unknown, Complete: true}
}

func newKey(name, kind string, elements, memory int64) find.Key {
	return find.Key{
		Name: []byte(name), Type: kind, Elements: elements, MemoryBytes: memory,
		FileBytes: find.Unknown, ExpiringFields: find.Unknown, IdleSeconds: find.Unknown, Frequency: find.Unknown,
	}
}

// add gives keys to a sink as a source does: in memory that it then uses again.
func add(tb testing.TB, sink find.Sink, keys ...find.Key) {
	tb.Helper()
	for _, key := range keys {
		key.Name = slices.Clone(key.Name)
		if err := sink.Add(&key); err != nil {
			tb.Error(err)
		}
		clear(key.Name)
	}
}

func finish(tb testing.TB, c *report.Collector, stopped error) *report.Report {
	tb.Helper()
	r, err := c.Finish(stopped)
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

func reportOf(tb testing.TB, opts report.Options, keys ...find.Key) *report.Report {
	tb.Helper()
	c := report.New(opts)
	add(tb, c.Open(newNode("dump.rdb")), keys...)
	return finish(tb, c, nil)
}

func equal[T any](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		tb.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func each[T, V any](all []T, value func(T) V) []V {
	var values []V
	for _, one := range all {
		values = append(values, value(one))
	}
	return values
}

func nameOf(row *report.Row) string { return string(row.Name) }

func TestLines(t *testing.T) {
	cfg := config.Config{Rules: []config.Rule{{Match: "roomy:*", Big: config.Lines{Elements: 9000}}}}
	module := newKey("m", "ReJSON-RL", find.Unknown, find.Unknown)
	module.FileBytes = 1<<20 + 1
	for _, test := range []struct {
		key  find.Key
		want []report.Crossing
	}{
		{newKey("s", "string", 10240, 12400), nil},
		{newKey("s", "string", 10241, 12400), []report.Crossing{{"string", 10240, 10241}}},
		{newKey("s", "string", find.Unknown, 20000), []report.Crossing{{"memory", 10240, 20000}}},
		{newKey("h", "hash", 5000, 1<<20), nil},
		{newKey("h", "hash", 5001, 100), []report.Crossing{{"elements", 5000, 5001}}},
		{newKey("l", "list", 2, 1<<20+1), []report.Crossing{{"memory", 1 << 20, 1<<20 + 1}}},
		{newKey("z", "zset", 6000, 2<<20), []report.Crossing{{"elements", 5000, 6000}, {"memory", 1 << 20, 2 << 20}}},
		{newKey("z", "zset", 6000, find.Unknown), []report.Crossing{{"elements", 5000, 6000}}},
		{newKey("roomy:1", "set", 9000, 100), nil},
		{newKey("roomy:2", "set", 9001, 100), []report.Crossing{{"elements", 9000, 9001}}},
		{module, []report.Crossing{{"file", 1 << 20, 1<<20 + 1}}},
	} {
		r := reportOf(t, report.Options{Config: cfg}, test.key)
		equal(t, fmt.Sprintf("lines of %+v", test.key), r.Top[0].Crossings(), test.want)
		equal(t, "big", r.BigKeys == 1 && len(r.Findings) == 1, test.want != nil)
	}
}

func TestBigKeysOutsideTheTopAreFound(t *testing.T) {
	var keys []find.Key
	for i := range 100 {
		keys = append(keys, newKey(fmt.Sprint("heavy:", i), "hash", 10, 900_000), newKey(fmt.Sprint("long:", i), "set", 6000, int64(12_000+i)))
	}
	var streamed []*report.Row
	r := reportOf(t, report.Options{Top: 2, OnBig: func(row *report.Row) error {
		streamed = append(streamed, row.Clone())
		return nil
	}}, keys...)
	equal(t, "top", each(r.Top, nameOf), []string{"heavy:0", "heavy:1"})
	equal(t, "findings", each(r.Findings, nameOf), []string{"long:99", "long:98"})
	equal(t, "big keys", []int64{r.BigKeys, int64(len(streamed))}, []int64{100, 100})
	equal(t, "first streamed", nameOf(streamed[0]), "long:0")
}

func TestNextCommand(t *testing.T) {
	c := report.New(report.Options{})
	inDB := newKey("it's $(big)\n", "list", 6000, 3)
	inDB.DB = 3
	add(t, c.Open(newNode("dump.rdb")), newKey("profile:1", "hash", 6000, 4), inDB)
	add(t, c.Server(func(db int) string { return fmt.Sprint("redis://h:1/", db) }).Open(newNode("h:1")),
		newKey("-x", "zset", 6000, 2), newKey("small", "set", 1, 1))
	equal(t, "commands", each(finish(t, c, nil).Top, (*report.Row).Next), []string{
		`keytamer split plan "$URL" profile:1`,
		`keytamer split plan "$URL/3" 'it'\''s $(big)\x0a'`,
		`keytamer split plan redis://h:1/0 '\x2dx'`,
		"",
	})
}

func TestOwnersSumToTheWhole(t *testing.T) {
	cfg := config.Config{Rules: []config.Rule{
		{Match: "cart:vip:*", Owner: "B"}, {Match: "cart:tmp:*"}, {Match: "cart:*", Owner: "A"}, {Match: "[a-c]asket:?", Owner: "A"},
	}}
	r := reportOf(t, report.Options{Config: cfg}, newKey("cart:1", "hash", 1, 1000), newKey("basket:1", "hash", 1, 2000),
		newKey("cart:vip:1", "hash", 1, 200), newKey("cart:tmp:1", "hash", 1, 30), newKey("other", "hash", 1, 4))
	equal(t, "owners", each(r.Owners, func(o report.Owner) string { return fmt.Sprint(o.Owner, " ", o.Keys, o.MemoryBytes) }),
		[]string{"A 2 3000", "B 1 200", "unowned 2 34"})
	equal(t, "owners of keys", each(r.Top, func(row *report.Row) string { return row.Owner }), []string{"A", "A", "B", "", ""})
}

func TestDistributions(t *testing.T) {
	var keys []find.Key
	for _, memory := range []int64{0, 64, 65, 256, 257, 256 << 20, 256<<20 + 1, 1 << 50, find.Unknown} {
		keys = append(keys, newKey("k", "hash", 1, memory))
	}
	for i, left := range []time.Duration{-time.Hour, time.Minute, time.Minute + time.Millisecond, 30 * 24 * time.Hour, 10_000 * time.Hour} {
		keys[i].ExpireAtMs, keys[i].Expired = now.Add(left).UnixMilli(), left < 0
	}
	keys[5].ExpireAtMs = find.Unknown
	r := reportOf(t, report.Options{}, keys...)
	describe := func(r report.Range) string { return fmt.Sprint(r.Label, ": ", r.Keys) }
	equal(t, "small sizes", each(r.Sizes[:4], describe), []string{"up to 64 B: 2", "up to 256 B: 2", "up to 1 KB: 1", "up to 4 KB: 0"})
	equal(t, "large sizes", each(r.Sizes[11:], describe), []string{"up to 256 MB: 1", "over 256 MB: 2", "unknown: 1"})
	equal(t, "TTLs", each(r.TTLs, describe), []string{"expired: 1", "up to 1 minute: 1", "up to 1 hour: 1", "up to 30 days: 1", "over 30 days: 1", "no TTL: 3", "unknown: 1"})
	equal(t, "counts", []int64{r.KeysWithoutTTL, r.KeysExpired, r.KeysUnmeasured}, []int64{3, 1, 1})
}

// Random keys on nodes that run at once give the same as sorting and adding up all of them.
func TestAgreesWithBruteForce(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	streamed := 0
	c := report.New(report.Options{OnKey: func(*report.Row) error { streamed++; return nil }})
	var all []find.Key
	var want report.Totals
	var wg sync.WaitGroup
	for node := range 4 {
		keys := make([]find.Key, 5000)
		for i := range keys {
			kind := []string{"hash", "set", "stream"}[rng.IntN(3)]
			keys[i] = newKey(fmt.Sprintf("%s:%d:%d", kind, node, i), kind, rng.Int64N(5100), rng.Int64N(2000))
			keys[i].DB, keys[i].ExpireAtMs = rng.IntN(3), rng.Int64N(2)*now.Add(time.Hour).UnixMilli()
			want.Merge(&report.Totals{Keys: 1, MemoryBytes: report.Figure(keys[i].MemoryBytes), KeysWithoutTTL: 1 - min(1, keys[i].ExpireAtMs), BigKeys: keys[i].Elements / 5001})
		}
		all = append(all, keys...)
		wg.Go(func() { add(t, c.Open(newNode(fmt.Sprint("node", node))), keys...) })
	}
	wg.Wait()
	r := finish(t, c, nil)
	slices.SortFunc(all, func(a, b find.Key) int {
		return 2*int(b.MemoryBytes-a.MemoryBytes) + strings.Compare(string(a.Name), string(b.Name))
	})
	keyName := func(key find.Key) string { return string(key.Name) }
	equal(t, "streamed", streamed, len(all))
	equal(t, "top", each(r.Top, nameOf), each(all[:50], keyName))
	equal(t, "findings", each(r.Findings, nameOf), each(slices.DeleteFunc(all, func(key find.Key) bool { return key.Elements <= 5000 })[:50], keyName))
	equal(t, "totals", report.Totals{Keys: r.KeysTotal, MemoryBytes: r.MemoryBytesTotal, KeysWithoutTTL: r.KeysWithoutTTL, BigKeys: r.BigKeys}, want)
	for name, groups := range map[string][]report.Totals{
		"patterns":  each(r.Patterns, func(g report.Pattern) report.Totals { return g.Totals }),
		"types":     each(r.Types, func(g report.Type) report.Totals { return g.Totals }),
		"databases": each(r.Databases, func(g report.Database) report.Totals { return g.Totals }),
		"owners":    each(r.Owners, func(g report.Owner) report.Totals { return g.Totals }),
		"sizes":     each(r.Sizes, func(g report.Range) report.Totals { return g.Totals }),
		"TTLs":      each(r.TTLs, func(g report.Range) report.Totals { return g.Totals }),
		"nodes":     each(r.Nodes, func(g report.Node) report.Totals { return g.Totals }),
	} {
		var sum report.Totals
		for _, g := range groups {
			sum.Merge(&g)
		}
		equal(t, "the sum of "+name, sum, want)
	}
}

func TestSkewNamesItsKeys(t *testing.T) {
	c := report.New(report.Options{})
	for i := range 3 {
		node := newNode(fmt.Sprint("node", i))
		node.Cluster, node.UsedMemory = true, 1_000_000
		sink := c.Open(node)
		for j := range 1000 {
			add(t, sink, newKey(fmt.Sprintf("k:%d:%d", i, j), "string", 1, 100))
		}
		if i == 1 {
			add(t, sink, newKey("{shop}:giant", "hash", 9000, 1_000_000), newKey("{shop}:other", "hash", 1, 200_000))
		}
	}
	r := finish(t, c, nil)
	equal(t, "skew", r.Skew, 2.6)
	equal(t, "explained", *r.Explained, 0.5)
	equal(t, "nodes", each(r.Nodes, func(n report.Node) string { return fmt.Sprintln(n.Name, n.Skewed, n.ExcessBytes, n.Largest[0].Key) }),
		[]string{"node1 true 1200000 {shop}:giant\n", "node0 false 0 k:0:0\n", "node2 false 0 k:2:0\n"})
	equal(t, "slot", r.Slots[0], report.Slot{
		Slot: keyname.Slot("shop"), Node: "node1", Keys: 2, MemoryBytes: 1_200_000, Largest: &report.StoredKey{Key: "{shop}:giant", MemoryBytes: 1_000_000},
	})
	equal(t, "slots listed", len(r.Slots), 10)
	equal(t, "the key's slot", r.Top[0].Slot, keyname.Slot("shop"))
}

func TestPartial(t *testing.T) {
	for _, test := range []struct {
		complete bool
		stored   int64
		stopped  error
		want     string
	}{
		{true, 4, nil, ""},
		{false, 3, context.Canceled, "partial result, from 2 of 4 keys (50%): the scan was interrupted"},
		{false, find.Unknown, nil, "partial result, from 2 keys of an unknown number: b could not be read in full"},
		{true, 1, errors.New("open c\x1b: no such file"), `partial result, from 2 keys of an unknown number: open c\x1b: no such file`},
	} {
		c, second := report.New(report.Options{}), newNode("b")
		add(t, c.Open(newNode("a")), newKey("a", "hash", 1, 1000))
		add(t, c.Open(second), newKey("b", "hash", 1, 1))
		second.Complete, second.KeysTotal = test.complete, test.stored
		r := finish(t, c, test.stopped)
		equal(t, "partial", r.Partial, test.want)
		equal(t, "complete", r.Complete, test.want == "")
		equal(t, "skew is judged", r.Skew > 0, test.complete)
	}
}

func TestUnknownFiguresAreAbsent(t *testing.T) {
	text, err := json.Marshal(reportOf(t, report.Options{}, newKey("doc", "ReJSON-RL", find.Unknown, find.Unknown)))
	if err != nil {
		t.Fatal(err)
	}
	for _, field := range []string{`"memory_bytes_total"`, `"memory_bytes":0`, `:-1`, `"idle_seconds"`, `"used_memory`, `null`} {
		if strings.Contains(string(text), field) {
			t.Errorf("the JSON has %s: %s", field, text)
		}
	}
}

func TestRowJSON(t *testing.T) {
	key := newKey("a\"\\\xff键", "hash", 6000, 70)
	key.Encoding, key.Estimated, key.ExpireAtMs, key.IdleSeconds = "hashtable", true, 5, 0
	equal(t, "JSON", string(reportOf(t, report.Options{}, key).Top[0].AppendJSON(nil)),
		`{"db":0,"key":"a\"\\\\\\xff键","type":"hash","encoding":"hashtable","elements":6000,"memory_bytes":70,"estimated":true,"expired":false,"big":true,`+
			`"expire_at_ms":5,"idle_seconds":0,"node":"dump.rdb","pattern":"a\"\\\\\\xff键","over":[{"line":"elements","limit":5000,"value":6000}],`+
			`"next":"keytamer split plan \"$URL\" 'a\"\\\\\\xff键'"}`)
}

func TestAFailedListenerStopsTheSource(t *testing.T) {
	full := errors.New("disk full")
	key := newKey("k", "hash", 1, 1)
	sink := report.New(report.Options{OnKey: func(*report.Row) error { return full }}).Open(newNode("a"))
	if err := sink.Add(&key); !errors.Is(err, full) {
		t.Errorf("Add()=%v, want %v", err, full)
	}
}
