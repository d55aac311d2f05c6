package migrate

import "slices"

const maxHeldNames, maxHeldBytes = 1 << 17, 3 << 20

// heldNames sorts some of a key's names by bucket, so that a script makes a few large writes and not many small
// ones. It is filled, sorted and emptied in turn. It has no pointers, for the sake of the collector and the cache.
type heldNames struct {
	text    []byte
	ends    []uint32 // of each name in text
	entries []uint64 // the name's order, and in the lower half its index in ends
	done    int      // how many of entries are dealt with
}

func (h *heldNames) add(name string, order uint32) {
	h.entries = append(h.entries, uint64(order)<<32|uint64(len(h.ends)))
	h.text = append(h.text, name...)
	h.ends = append(h.ends, uint32(len(h.text)))
}

func (h *heldNames) full() bool { return len(h.ends) >= maxHeldNames || len(h.text) >= maxHeldBytes }

func (h *heldNames) left() int { return len(h.entries) - h.done }

func (h *heldNames) sort() { slices.Sort(h.entries) }

// peek returns the next n names, less those that a scan has returned twice.
func (h *heldNames) peek(n int) []string {
	names := make([]string, min(n, h.left()))
	for i := range names {
		index, from := uint32(h.entries[h.done+i]), uint32(0)
		if index > 0 {
			from = h.ends[index-1]
		}
		names[i] = string(h.text[from:h.ends[index]])
	}
	return slices.Compact(names)
}

// drop forgets the next n names.
func (h *heldNames) drop(n int) {
	h.done += n
	if h.left() <= 0 {
		*h = heldNames{text: h.text[:0], ends: h.ends[:0], entries: h.entries[:0]}
	}
}
