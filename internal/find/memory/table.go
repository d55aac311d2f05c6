package memory

import (
	"math"
	"math/bits"
)

// table follows a hash table while a server fills it. A table grows by moving one old
// bucket at each insertion, so a value that is loaded just after a growth has two arrays.
type table struct {
	wide    bool  // 64-byte buckets of seven entries, in place of one pointer a bucket
	buckets int64 // of the newest array
	used    int64
	old     int64 // buckets of the array that is being emptied
	steps   int64 // insertions until that is done
}

const (
	slotsPerBucket = 7
	bucketBytes    = 64
)

func powerOfTwo(n int64) int64 { return 1 << bits.Len64(uint64(max(n, 1)-1)) }

// expand makes room for n entries.
func (t *table) expand(n int64) {
	buckets := powerOfTwo(max(n, 4))
	if t.wide {
		buckets = powerOfTwo((n*5-1)/32 + 1) // to about nine tenths full
	}
	if buckets <= t.buckets || t.steps > 0 && !t.wide {
		return
	}
	t.old, t.steps = t.buckets, t.buckets
	if !t.wide || t.used == 0 { // empty buckets cost no step
		t.steps = int64(math.Round(float64(t.old) * -math.Expm1(-float64(t.used)/float64(max(t.old, 1)))))
	}
	t.buckets = buckets
}

// add inserts n entries.
func (t *table) add(n int64) {
	for n > 0 {
		room := t.buckets - t.used
		if t.wide {
			room = t.buckets*slotsPerBucket - t.used
		}
		if room <= 0 {
			t.steps = 0
			t.expand(t.used + 1)
			t.used, n = t.used+1, n-1
			continue
		}
		room = min(room, n)
		t.used, t.steps, n = t.used+room, max(t.steps-room, 0), n-room
	}
}

// bytes returns what is counted for the arrays and entries.
func (t *table) bytes() int64 {
	buckets := t.buckets
	if t.steps > 0 {
		buckets += t.old
	}
	if !t.wide {
		return buckets*pointerBytes + t.used*entryBytes
	}
	if t.steps > 0 { // the entries are shared between the arrays
		waiting := float64(t.steps) / float64(t.old)
		return bucketBytes * (buckets + int64(math.Round(waiting*overflow(t.used, t.old)+(1-waiting)*overflow(t.used, t.buckets))))
	}
	return bucketBytes * (buckets + int64(math.Round(overflow(t.used, t.buckets))))
}

// overflow returns the expected number of chained buckets. The entries of one bucket are
// binomial, and a full bucket gives up a slot to point to the next.
func overflow(entries, buckets int64) (chained float64) {
	links := func(k int64) float64 { return float64(max(k-2, 0) / (slotsPerBucket - 1)) }
	if buckets <= 1 || entries <= slotsPerBucket {
		return links(entries)
	}
	n, b := float64(entries), float64(buckets)
	chance := math.Exp(n * math.Log1p(-1/b))
	for k := range min(entries, 40) + 1 {
		chained += chance * links(k)
		chance *= (n - float64(k)) / (float64(k+1) * (b - 1))
	}
	return chained * b
}
