package page

import (
	"hash/maphash"
	"math/bits"
	"slices"
)

// names is a set of strings. With millions of them, a map would take longer than reading them from the server.
type names struct {
	seed     maphash.Seed
	expected int
	all      []string
	// slots is a table with linear probing. A slot has the upper half of a name's hash, and below it the name's place in all, from 1.
	slots []uint64
}

// newNames takes how many names are expected. It makes room for them only once it gets the first.
func newNames(expected int) *names { return &names{seed: maphash.MakeSeed(), expected: expected} }

// expect makes room for n names in all.
func (s *names) expect(n int) {
	size := 1 << bits.Len(uint(n+n/2+8))
	if size <= len(s.slots) {
		return
	}
	old := s.slots
	s.slots, s.all = make([]uint64, size), slices.Grow(s.all, n+n/64-len(s.all))
	for _, slot := range old {
		if slot != 0 {
			*s.find(slot>>32, func(string) bool { return false }) = slot
		}
	}
}

// find returns the slot of the name with this hash for which is holds, or the empty slot where that belongs.
func (s *names) find(hash uint64, is func(name string) bool) *uint64 {
	for at := hash; ; at++ {
		slot := &s.slots[at&uint64(len(s.slots)-1)]
		if *slot == 0 || *slot>>32 == hash && is(s.all[uint32(*slot)-1]) {
			return slot
		}
	}
}

// add reports whether the name is new.
func (s *names) add(name string) bool {
	if 4*len(s.all) >= 3*len(s.slots) {
		s.expect(max(len(s.all)+1, s.expected))
	}
	hash := maphash.String(s.seed, name) >> 32
	slot := s.find(hash, func(other string) bool { return other == name })
	if *slot != 0 {
		return false
	}
	s.all = append(s.all, name)
	*slot = hash<<32 | uint64(len(s.all))
	return true
}
