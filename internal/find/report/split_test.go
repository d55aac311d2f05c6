package report_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

func part(key, layout string, role keyname.Role, number int, kind string, elements, memory int64) find.Key {
	name := keyname.Part{Tag: keyname.Tag(number), Layout: layout, Role: role, Number: number, Key: key}
	return newKey(name.String(), kind, elements, memory)
}

// splitSet reports a set of 8,000 members that is split over two nodes, with more keys on the first.
func splitSet(t *testing.T, opts report.Options, anchorKnown bool, more ...find.Key) *report.Report {
	t.Helper()
	opts.Config = config.Config{Rules: []config.Rule{{Match: "fans:*", Owner: "growth"}}}
	c := report.New(opts)
	nodes := []find.Sink{c.Open(newNode("a")), c.Open(newNode("b"))}
	anchor := newKey("fans:1", "string", 20_000, 300)
	if anchor.Anchor = anchorKnown; !anchorKnown {
		anchor.Elements = 200
	}
	add(t, nodes[0], append(more, anchor)...)
	for i := range 8 {
		add(t, nodes[i%2], part("fans:1", "new", keyname.Bucket, i, "set", 1000, 200_000), part("fans:1", "new", keyname.Control, i, "hash", 5, 100))
	}
	return finish(t, c, nil)
}

func TestAFinishedSplitIsOneKeyAndNoFinding(t *testing.T) {
	var streamed []string
	r := splitSet(t, report.Options{OnKey: func(row *report.Row) error {
		streamed = append(streamed, nameOf(row))
		return nil
	}}, true)
	equal(t, "streamed", streamed, []string{"fans:1"})
	equal(t, "counts", []int64{r.KeysTotal, r.SplitKeys, r.BigKeys, int64(r.MemoryBytesTotal), r.KeysWithoutTTL}, []int64{1, 1, 0, 1_601_100, 1})
	equal(t, "row", string(r.Top[0].AppendJSON(nil)),
		`{"db":0,"key":"fans:1","type":"set","elements":8000,"memory_bytes":1601100,"estimated":false,"expired":false,"big":false,"owner":"growth","pattern":"fans:*",`+
			`"split":{"layouts":1,"buckets":8,"nodes":2,"largest_bucket_elements":1000,"largest_bucket_memory_bytes":200000}}`)
	equal(t, "nodes", each(r.Nodes, func(n report.Node) string { return fmt.Sprint(n.Keys, n.MemoryBytes) }), []string{"9 800700", "8 800400"})
	equal(t, "notes", r.Notes, []string{})
}

func TestASortedSetInFewBucketsIsNoFinding(t *testing.T) {
	c := report.New(report.Options{})
	sink := c.Open(newNode("a"))
	for _, key := range []struct {
		name, kind string
		buckets    int
	}{{"cured", "zset", 16}, {"too few", "zset", 8}, {"unordered", "zset", 128}, {"hash", "hash", 16}} {
		for i := range key.buckets {
			add(t, sink, part(key.name, "x", keyname.Bucket, i, key.kind, 500_000, 50<<20))
		}
	}
	equal(t, "findings", slices.Sorted(slices.Values(each(finish(t, c, nil).Findings, nameOf))), []string{"hash", "too few", "unordered"})
}

func TestAMigrationCountsElementsOnceAndMemoryInFull(t *testing.T) {
	r := splitSet(t, report.Options{Match: "fans:*"}, true, newKey("unmatched", "hash", 9000, 1),
		part("fans:1", "old", keyname.Bucket, 0, "set", 8005, 900_000), part("fans:1", "old", keyname.Journal, 0, "zset", 9999, 50))
	row := r.Findings[0]
	equal(t, "figures", []int64{r.KeysTotal, r.BigKeys, row.Elements, row.MemoryBytes, int64(row.Split.Layouts)}, []int64{1, 1, 8005, 2_501_150, 2})
	equal(t, "lines", row.Crossings(), []report.Crossing{{Line: "elements", Limit: 5000, Value: 8005}})
	equal(t, "next", row.Next(), `keytamer split status "$URL" fans:1`)
}

func TestAnUnrecognisedAnchorIsNotListedAndIsNoted(t *testing.T) {
	r := splitSet(t, report.Options{}, false)
	equal(t, "types", each(r.Top, func(row *report.Row) string { return row.Type }), []string{"set"})
	equal(t, "noted", len(r.Notes) == 1 && strings.Contains(r.Notes[0], "anchor"), true)
}

func TestTooManySplitKeysStillAddUp(t *testing.T) {
	const keys = 60_000
	c := report.New(report.Options{})
	sink := c.Open(newNode("a"))
	for i := range keys {
		add(t, sink, part(fmt.Sprint("fans:", i), "x", keyname.Bucket, 0, "set", 6000, 10))
	}
	r := finish(t, c, nil)
	equal(t, "totals", []int64{r.KeysTotal, r.BigKeys, int64(r.MemoryBytesTotal)}, []int64{keys, keys, 10 * keys})
	equal(t, "bounded and noted", r.SplitKeys < keys && strings.Contains(strings.Join(r.Notes, ""), "count as ordinary keys"), true)
}
