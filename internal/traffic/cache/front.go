package cache

import (
	"hash/maphash"
	"sync/atomic"
	"time"
)

const (
	frontSlots = 1 << 10
	// One hit in touchEvery goes to otter all the same, which would otherwise take the hottest replies for unused.
	// It is prime, so that keys which are read in turn all get their share.
	touchEvery = 31
)

// front remembers the replies that were found last. A hit here costs a third of one in otter,
// which hashes all of an id and notes the use. It keeps no reply alive that otter has dropped.
type front [frontSlots]atomic.Pointer[entry]

func (s *Store) slotOf(name *id) *atomic.Pointer[entry] {
	h := maphash.String(s.seed, name.key) + uint64(len(name.name)+len(name.scope)<<4)
	if name.rest != "" {
		h += 31 * maphash.String(s.seed, name.rest)
	}
	return &s.front[h%frontSlots]
}

// find returns a reply that is current, or nil.
func (s *Store) find(name *id) *entry {
	slot := s.slotOf(name)
	e := slot.Load()
	if e != nil && s.hits.Load()%touchEvery != 0 && e.id == *name && s.current(e.stamp) && time.Until(e.until) > 0 {
		return e
	}
	found, ok := s.entries.GetIfPresent(*name)
	if !ok || !s.current(found.stamp) {
		return nil
	}
	if found != e {
		if slot.Store(found); found.dropped.Load() {
			slot.CompareAndSwap(found, nil)
		}
	}
	return found
}

// drop is called as otter lets go of a reply.
func (s *Store) drop(e *entry) {
	e.dropped.Store(true)
	s.slotOf(&e.id).CompareAndSwap(e, nil)
}
