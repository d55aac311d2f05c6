package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

const (
	// splitBudget is the memory for joining the parts of split keys, which is enough for about
	// 30,000. The parts of any more are reported as ordinary keys.
	splitBudget   = 9 << 20
	splitOverhead = 280 // bytes a key, besides its name
	maxLayouts    = 8   // two are in use at most; others are left over
)

type splitID struct {
	from *source
	db   int
	name string
}

// splits joins the parts and anchors of split keys, which come in any order from any node.
type splits struct {
	keys     map[splitID]*splitKey
	bytes    int
	unjoined int64 // parts and anchors that came when the budget was spent
}

type splitKey struct {
	kind       string
	layouts    []layout
	nodes      []*nodeSink
	memory     int64
	fileBytes  int64
	expireAtMs int64
	split      Split

	anchored, estimated, uncertain, expired bool
}

type layout struct {
	id       string
	elements int64
}

// addSplit takes a part of the split key name, or with a nil part its anchor, and reports whether there was room.
func (c *Collector) addSplit(node *nodeSink, name []byte, key *find.Key, part *keyname.Part) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, id := &c.splits, splitID{node.from, key.DB, string(name)}
	joined := s.keys[id]
	if joined == nil {
		if s.bytes > splitBudget {
			s.unjoined++
			return false
		}
		joined = &splitKey{kind: "unknown", expireAtMs: find.Unknown, split: Split{LargestElements: find.Unknown, LargestBytes: find.Unknown}}
		s.keys[id], s.bytes = joined, s.bytes+splitOverhead+len(name)
	}
	joined.add(node, key, part)
	return true
}

func (k *splitKey) add(node *nodeSink, key *find.Key, part *keyname.Part) {
	k.memory, k.fileBytes = sum(k.memory, key.MemoryBytes), sum(k.fileBytes, key.FileBytes)
	k.estimated, k.uncertain = k.estimated || key.Estimated, k.uncertain || key.Uncertain
	if !slices.Contains(k.nodes, node) {
		k.nodes = append(k.nodes, node)
	}
	if part == nil {
		k.anchored, k.expireAtMs, k.expired = true, key.ExpireAtMs, key.Expired
		return
	}
	if part.Role == keyname.Generations {
		return
	}
	i := slices.IndexFunc(k.layouts, func(l layout) bool { return l.id == part.Layout })
	if i < 0 && len(k.layouts) < maxLayouts {
		i, k.layouts = len(k.layouts), append(k.layouts, layout{id: strings.Clone(part.Layout)})
	}
	if !part.Role.HoldsData() {
		return
	}
	if i >= 0 {
		k.layouts[i].elements = sum(k.layouts[i].elements, key.Elements)
	}
	k.kind = key.Type
	k.split.Buckets++
	k.split.LargestElements = max(k.split.LargestElements, Figure(key.Elements))
	k.split.LargestBytes = max(k.split.LargestBytes, Figure(key.MemoryBytes))
}

func sum(a, b int64) int64 {
	if a == find.Unknown || b == find.Unknown {
		return find.Unknown
	}
	return a + b
}

// elements counts each element once: two layouts hold the same ones, and the fuller is the truth.
func (k *splitKey) elements() int64 {
	if k.split.Buckets == 0 {
		return find.Unknown
	}
	most := int64(0)
	for _, l := range k.layouts {
		if l.elements == find.Unknown {
			return find.Unknown
		}
		most = max(most, l.elements)
	}
	return most
}

// countSplits adds each split key to total as one key.
func (c *Collector) countSplits(total *tally) error {
	ids := slices.SortedFunc(maps.Keys(c.splits.keys), func(a, b splitID) int {
		return cmp.Or(cmp.Compare(a.db, b.db), cmp.Compare(a.name, b.name))
	})
	for _, id := range ids {
		k, name := c.splits.keys[id], []byte(id.name)
		rule, split := c.ruleOf(name), k.split
		split.Layouts, split.Nodes = len(k.layouts), len(k.nodes)
		row := &Row{
			Key: find.Key{
				DB: id.db, Name: name, Type: k.kind, Elements: k.elements(), MemoryBytes: k.memory, FileBytes: k.fileBytes,
				ExpireAtMs: k.expireAtMs, ExpiringFields: find.Unknown, IdleSeconds: find.Unknown, Frequency: find.Unknown,
				Estimated: k.estimated, Uncertain: k.uncertain, Expired: k.expired,
			},
			NowMs: k.nodes[0].nowMs, Slot: find.Unknown, Owner: c.ownerOf(rule), Lines: c.lines[rule], Split: &split, from: id.from,
		}
		if len(k.nodes) == 1 {
			row.Node = k.nodes[0].node.Name
		}
		row.Big = len(row.Crossings()) > 0
		var one Totals
		one.setTo(&row.Key, row.Big)
		if err := total.count(&row.Key, &one, rule, row.NowMs); err != nil {
			return err
		}
		total.rank(row)
		if err := c.stream(row); err != nil {
			return err
		}
	}
	return nil
}

// dropAnchors removes from a ranking the anchors that their source took for ordinary strings, or the manifests for hashes.
func (s *splits) dropAnchors(rows []*Row) []*Row {
	return slices.DeleteFunc(rows, func(row *Row) bool {
		k := s.keys[splitID{row.from, row.DB, string(row.Name)}]
		return k != nil && !k.anchored && row.Split == nil && (row.Type == "string" || row.Type == "hash" && k.kind == "string") && !row.Big
	})
}

func (s *splits) notes() (notes []string) {
	anchorless, chunked, loose := 0, 0, false
	for _, k := range s.keys {
		switch {
		case k.kind == "string":
			chunked++
			loose = loose || !k.anchored
		case !k.anchored:
			anchorless++
		}
	}
	if chunked > 0 {
		notes = append(notes, fmt.Sprintf("Chunked strings: %s. Each has its length after compression.", config.Count(chunked)))
	}
	if loose {
		notes = append(notes, "A chunked string that no chunk rule covers has an unknown TTL, and its manifest counts as one more small hash; give the configuration with --config.")
	}
	if anchorless > 0 {
		notes = append(notes, fmt.Sprintf("Split keys whose anchor was not recognised: %s. Such an anchor is on a node that was not read, "+
			"or counts as one more key, or is gone and has left its parts for `keytamer split gc`.", config.Count(anchorless)))
	}
	if s.unjoined > 0 {
		notes = append(notes, fmt.Sprintf("Only %s split keys are shown as one key each; %s parts of others count as ordinary keys. "+
			"Use --match to see fewer at a time.", config.Count(len(s.keys)), config.Count(s.unjoined)))
	}
	return notes
}
