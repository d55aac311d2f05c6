package report

import (
	"cmp"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

const (
	largestPerNode = 5
	slotsListed    = 10
	maxSlotKeyName = 256 // a slot does not keep a longer name
)

// stored adds up the keys of one node as they are stored, with each part of a split key on its own.
type stored struct {
	totals  Totals
	largest ranking
	slots   []*slotSum // nil outside a cluster; a node has sums only for the slots that it uses
	row     Row
}

type slotSum struct {
	keys, memory  int64
	largestMemory int64
	largestDB     int
	largestName   []byte
	named         bool
}

func newStored(cluster bool) stored {
	s := stored{largest: ranking{limit: largestPerNode}}
	if cluster {
		s.slots = make([]*slotSum, keyname.Slots)
	}
	return s
}

// add takes a key, whose own totals are one, and returns its slot or find.Unknown.
func (s *stored) add(key *find.Key, one *Totals) int {
	s.totals.Merge(one)
	if s.largest.wants(weight(key)) {
		s.row.Key = *key
		s.largest.offer(&s.row)
	}
	if s.slots == nil {
		return find.Unknown
	}
	number := keyname.Slot(key.Name)
	slot := s.slots[number]
	if slot == nil {
		slot = &slotSum{}
		s.slots[number] = slot
	}
	slot.keys++
	slot.memory += int64(one.MemoryBytes)
	if key.MemoryBytes > slot.largestMemory {
		slot.largestMemory, slot.largestDB = key.MemoryBytes, key.DB
		if slot.named = len(key.Name) <= maxSlotKeyName; slot.named {
			slot.largestName = append(slot.largestName[:0], key.Name...)
		}
	}
	return number
}

// describeNodes fills in the nodes, their skew and the largest slots.
func (r *Report) describeNodes(sinks []*nodeSink) {
	r.Nodes = []Node{}
	for _, sink := range sinks {
		node := Node{
			Name: keyname.Escape(sink.node.Name), Server: keyname.Escape(sink.node.Server), Format: sink.node.Format,
			Time: sink.node.Time.UTC(), Complete: sink.node.Complete, Totals: sink.stored.totals.final(),
			KeysStored: Figure(sink.node.KeysTotal), UsedMemoryBytes: Figure(sink.node.UsedMemory), Largest: []StoredKey{},
		}
		for _, row := range sink.stored.largest.sorted() {
			node.Largest = append(node.Largest, StoredKey{row.DB, keyname.Escape(string(row.Name)), Figure(row.MemoryBytes)})
		}
		r.Nodes = append(r.Nodes, node)
	}
	slices.SortStableFunc(r.Nodes, func(a, b Node) int { return cmp.Compare(b.MemoryBytes, a.MemoryBytes) })
	r.judgeSkew()
	r.listSlots(sinks)
}

func (r *Report) judgeSkew() {
	var total int64
	for _, node := range r.Nodes {
		if !node.Complete || !node.MemoryBytes.Known() {
			return // a node that was not read to its end would make the others look large
		}
		total += int64(node.MemoryBytes)
	}
	if len(r.Nodes) < 2 || total == 0 {
		return
	}
	mean := float64(total) / float64(len(r.Nodes))
	r.Skew = float64(r.Nodes[0].MemoryBytes) / mean
	for i := range r.Nodes {
		node := &r.Nodes[i]
		if memory := int64(node.MemoryBytes); float64(memory) > SkewLine*mean {
			node.Skewed, node.ExcessBytes = true, memory-(total-memory)/int64(len(r.Nodes)-1)
		}
	}
}

// listSlots finds the largest slots. One that is moving is listed for each of its two nodes.
func (r *Report) listSlots(sinks []*nodeSink) {
	var total int64
	for _, sink := range sinks {
		for number, sum := range sink.stored.slots {
			if sum == nil || sum.memory == 0 {
				continue
			}
			total += sum.memory
			slot := Slot{Slot: number, Node: keyname.Escape(sink.node.Name), Keys: sum.keys, MemoryBytes: sum.memory}
			if sum.named {
				slot.Largest = &StoredKey{sum.largestDB, keyname.Escape(string(sum.largestName)), Figure(sum.largestMemory)}
			}
			find.KeepTop(&r.Slots, slotsListed, slot, func(a, b Slot) int { return cmp.Compare(b.MemoryBytes, a.MemoryBytes) })
		}
	}
	r.SlotMeanBytes = find.Unknown
	if total > 0 {
		r.SlotMeanBytes = Figure((total + keyname.Slots - 1) / keyname.Slots)
	}
}
