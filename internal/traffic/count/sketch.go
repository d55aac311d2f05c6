package count

import (
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

const (
	ways = 8
	// MaxKeyBytes is how much of a key's name is kept, and maxDetailBytes of a field's or a caller's.
	MaxKeyBytes    = 256
	maxDetailBytes = 64
	// A slot's calls and bytes share one word, which saves an atomic addition: 26 bits and 38.
	byteBits = 38
	// weightShift makes 4 KB weigh as much as one more call.
	weightShift = 12
	othersEvery = 32
)

// sketch finds the heaviest names of a stream in fixed memory. It is Space-Saving with randomized
// admission (Ben Basat and others, 2017) over sets of eight slots: a name without a slot takes its
// set's lightest with a chance of its own weight in that slot's. A heavy name soon gets in and
// stays, and its counts are exact from then on, so they err only low.
//
// Adding never blocks or allocates. A call that races with a slot changing hands may be dropped,
// or be counted for the new name.
type sketch struct {
	sets  []set // a power of two
	slots []slot
	locks []sync.Mutex // one for each set; it guards the names in its slots
	// others estimates the calls that no slot has.
	others atomic.Int64
}

// set fills one cache line.
type set struct {
	marks   atomic.Uint64 // the top byte of each way's hash
	floor   atomic.Uint32 // no way weighs less
	weights [ways]atomic.Uint32
	_       [20]byte
}

type slot struct {
	hash, callsAndBytes, writes, cached, copied, largest atomic.Uint64

	db, keyBytes, detailBytes int
	key                       [MaxKeyBytes]byte
	detail                    [maxDetailBytes]byte
}

func newSketch(sets int) sketch {
	return sketch{sets: make([]set, sets), slots: make([]slot, sets*ways), locks: make([]sync.Mutex, sets)}
}

// add counts calls of a name, and returns its slot and weight. The slot is nil if it has none.
func add[S Bytes](s *sketch, hash uint64, db int, key, detail S, calls, bytes int) (*slot, uint32) {
	index, weight := int(hash)&(len(s.sets)-1), uint32(calls+bytes>>weightShift)
	set, slots := &s.sets[index], (*[ways]slot)(s.slots[index*ways:])
	way := set.find(slots, hash)
	if way < 0 {
		luck := rand.Uint64()
		if way = set.yield(weight, luck>>32); way < 0 || !s.locks[index].TryLock() {
			if luck%othersEvery == 0 {
				s.others.Add(othersEvery)
			}
			return nil, 0
		}
		slot := &slots[way]
		s.others.Add(slot.take().calls)
		slot.db, slot.keyBytes, slot.detailBytes = db, len(key), copy(slot.detail[:], detail)
		copy(slot.key[:], key)
		slot.hash.Store(hash)
		set.marks.Store(set.marks.Load()&^(0xff<<(8*way)) | hash>>56<<(8*way))
		s.locks[index].Unlock()
	}
	slots[way].callsAndBytes.Add(uint64(calls)<<byteBits + uint64(bytes))
	return &slots[way], set.weights[way].Add(weight)
}

// floor returns a weight that every name in the set of this hash has at least.
func (s *sketch) floor(hash uint64) uint32 { return s.sets[int(hash)&(len(s.sets)-1)].floor.Load() }

// find returns the way of a hash, or -1. It compares all eight marks at once, which spares the processor a branch that it cannot foresee.
func (s *set) find(slots *[ways]slot, hash uint64) int {
	const ones = 0x0101010101010101
	differ := s.marks.Load() ^ hash>>56*ones
	for alike := (differ - ones) &^ differ & (ones << 7); alike != 0; alike &= alike - 1 {
		if way := bits.TrailingZeros64(alike) / 8 % ways; slots[way].hash.Load() == hash {
			return way
		}
	}
	return -1
}

// yield returns the way that a new name of some weight may take, or -1. Luck is 32 random bits.
func (s *set) yield(weight uint32, luck uint64) int {
	wins := func(against uint32) bool { return luck*(uint64(against)+uint64(weight))>>32 < uint64(weight) }
	if !wins(s.floor.Load()) {
		return -1
	}
	lightest := ^uint64(0) // its weight, then its way
	for way := range s.weights {
		lightest = min(lightest, uint64(s.weights[way].Load())*ways+uint64(way))
	}
	if s.floor.Store(uint32(lightest / ways)); !wins(uint32(lightest / ways)) {
		return -1
	}
	return int(lightest % ways)
}

// row is one name's counts since the last take.
type row struct {
	db                                            int
	key, detail                                   string
	cut                                           bool
	calls, bytes, writes, cached, copied, largest int64
}

func (s *slot) take() row {
	both := s.callsAndBytes.Swap(0)
	return row{calls: int64(both >> byteBits), bytes: int64(both & (1<<byteBits - 1)),
		writes: drain(&s.writes), cached: drain(&s.cached), copied: drain(&s.copied), largest: drain(&s.largest)}
}

func drain(n *atomic.Uint64) int64 {
	if n.Load() == 0 {
		return 0
	}
	return int64(n.Swap(0))
}

// take returns the counts and starts them again. It halves the weights, so that
// a name which has cooled gives way while one that is still hot keeps its slot.
func (s *sketch) take() (rows []row) {
	for index := range s.sets {
		s.locks[index].Lock()
		for way := range ways {
			slot, weight := &s.slots[index*ways+way], &s.sets[index].weights[way]
			weight.Store(weight.Load() / 2)
			if r := slot.take(); r.calls > 0 {
				r.db, r.cut = slot.db, slot.keyBytes > MaxKeyBytes
				r.key, r.detail = string(slot.key[:min(slot.keyBytes, MaxKeyBytes)]), string(slot.detail[:slot.detailBytes])
				rows = append(rows, r)
			}
		}
		s.sets[index].floor.Store(0)
		s.locks[index].Unlock()
	}
	return rows
}
