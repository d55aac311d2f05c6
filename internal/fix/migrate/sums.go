package migrate

import (
	"hash/maphash"
	"slices"
	"strconv"
	"sync"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

// maxCells bounds the sums to 4 MB.
const maxCells = 1 << 19

// sums tell in which elements two sides may differ, from one scan of each. An element's name picks a cell.
// The old side adds a hash of its name and value to that, and the new side takes it away again.
//
// A cell that does not come to zero proves nothing: an element may have been written between the two
// scans, or returned twice by one. A difference cancels out with a chance of 1 in 2^64, anew for each seed.
type sums struct {
	keyType string
	seed    maphash.Seed

	mu    sync.Mutex // add may be called for both sides at once
	cells []uint64
}

func newSums(keyType string, elements int64) *sums {
	return &sums{keyType: keyType, seed: maphash.MakeSeed(), cells: make([]uint64, min(bucket.PowerOfTwo(elements), maxCells))}
}

func (s *sums) cell(name string) *uint64 {
	return &s.cells[maphash.String(s.seed, name)&uint64(len(s.cells)-1)]
}

// add takes a page of a scan with values, and returns how many elements that has.
func (s *sums) add(side bucket.Side, items []string) (elements int) {
	type element struct {
		name, value string
		score       float64
	}
	// The cells are changed in a loop of their own, in which the cache misses overlap.
	type change struct {
		cell *uint64
		by   uint64
	}
	changes := make([]change, 0, len(items))
	for len(items) > 0 {
		e := element{name: items[0]}
		switch s.keyType {
		case "set":
			items = items[1:]
		case "hash":
			e.value, items = items[1], items[2:]
		default: // encodings print one score in different ways
			e.score, _ = strconv.ParseFloat(items[1], 64)
			items = items[2:]
		}
		hash := maphash.Comparable(s.seed, e)
		if side == bucket.New {
			hash = -hash
		}
		changes = append(changes, change{s.cell(e.name), hash})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range changes {
		*c.cell += c.by
	}
	return len(changes)
}

func (s *sums) agree() bool {
	return !slices.ContainsFunc(s.cells, func(sum uint64) bool { return sum != 0 })
}

func (s *sums) suspect(name string) bool { return *s.cell(name) != 0 }
