package cache

import (
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/traffic/count"
)

const (
	frontSlots = 1 << 10
	// One hit in touchEvery goes to otter all the same, which would otherwise take the hottest replies for unused.
	// It is prime, so that keys which are read in turn all get their share.
	touchEvery = 31
)

// front remembers the replies that were found last, under any rule. A hit here needs no rule matched,
// and spares otter the hashing of a whole id. It keeps no reply alive that otter has dropped.
type front [frontSlots]atomic.Pointer[entry]

// slotOf takes the count.Hash of the id's key.
func (f *front) slotOf(name *id, keyHash uint64) *atomic.Pointer[entry] {
	h := keyHash + uint64(len(name.name)+len(name.scope)<<4)
	if name.rest != "" {
		h += 31 * count.Hash(name.rest)
	}
	return &f[h%frontSlots]
}

// answers reports whether an entry of the front, or nil, is the current reply. Whatever takes a key from a store also flushes that.
func (e *entry) answers(name *id) bool {
	return e != nil && e.id == *name && e.store.hits.Load()%touchEvery != 0 && e.store.current(e.stamp) && time.Until(e.until) > 0
}

// promote puts an entry that otter has just given into its slot.
func (e *entry) promote(slot *atomic.Pointer[entry]) {
	if slot.Load() == e {
		return
	}
	if slot.Store(e); e.dropped.Load() {
		slot.CompareAndSwap(e, nil)
	}
}

// drop is called as otter lets go of a reply.
func (f *front) drop(e *entry) {
	e.dropped.Store(true)
	f.slotOf(&e.id, count.Hash(e.id.key)).CompareAndSwap(e, nil)
}
