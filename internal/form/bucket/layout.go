// Package bucket is the stored form of a split hash, set or sorted set, and the
// scripts that act on it. docs/architecture.md explains why they are safe together.
//
// Elements are divided into lanes. While a key moves between two layouts, one
// side owns each lane and the other follows it through a journal. The invariants:
//
//  1. At most one side owns a lane. A side gives a lane up only with an empty journal.
//  2. Every message between the sides carries a fresh number from the owner's
//     counter, and a side accepts only numbers above its own.
//  3. Once the backfill is done, a follower differs from the owner only in
//     elements that the owner's journal lists.
//  4. A control key is created before its layout is published, and never again.
//  5. Only the anchor decides that the key is dead. It expires first, and in a DEL it goes last.
//  6. A side whose server has changed does nothing until it has met the other; see rejoin.go.
//  7. A missing bucket is empty only if its control key says so.
package bucket

import (
	"crypto/rand"
	"hash/crc32"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Limits of the format.
const (
	// Batch is the most elements or buckets that one script touches.
	Batch = 128
	// MaxBuckets is the most buckets in a layout.
	MaxBuckets = 1 << 16
	// MaxLanes is the most lanes of a key.
	MaxLanes = 64
)

// Layout is one arrangement of a key's elements.
type Layout struct {
	ID string `json:"id"`
	// Buckets is a power of two, and at least the number of lanes. It is 0 for the
	// whole layout: the original key under a private name, shared by all lanes.
	Buckets int `json:"buckets"`
	// Tags holds each lane's hash tag, or one tag if all lanes are in the key's own slot.
	Tags []string `json:"tags"`
	// Spread says that the lanes were placed apart from the key.
	Spread bool `json:"spread,omitempty"`
}

// NewLayout returns a layout with a fresh id. With slots, one for each lane, it is
// spread; with none it lies in the key's own slot. With 0 buckets it is whole.
func NewLayout(key string, buckets int, slots []int) Layout {
	l := Layout{ID: newID(), Buckets: buckets, Spread: len(slots) > 0}
	if !l.Spread {
		slots = []int{keyname.Slot(key)}
	}
	for _, slot := range slots {
		l.Tags = append(l.Tags, keyname.Tag(slot))
	}
	return l
}

func newID() string { return strings.ToLower(rand.Text()[:10]) }

// Whole reports whether all elements are in one bucket, which can become an ordinary key.
func (l *Layout) Whole() bool { return l.Buckets == 0 }

func (l *Layout) tag(lane int) string { return l.Tags[lane%len(l.Tags)] }

// Slot returns the slot of a lane.
func (l *Layout) Slot(lane int) int { return keyname.Slot(l.tag(lane)) }

// Slots returns in how many slots the lanes lie.
func (l *Layout) Slots() int { return len(slices.Compact(slices.Sorted(slices.Values(l.Tags)))) }

// Hash places an element: its bucket is Hash mod buckets, and its lane Hash mod lanes.
func Hash(element string) uint32 {
	if len(element) > 64 {
		return crc32.ChecksumIEEE([]byte(element))
	}
	crc := ^uint32(0) // the library would move a copy of the element to the heap
	for i := range len(element) {
		crc = crc32.IEEETable[byte(crc)^element[i]] ^ crc>>8
	}
	return ^crc
}

// PowerOfTwo returns the least power of two that is at least n.
func PowerOfTwo(n int64) int64 { return 1 << bits.Len64(uint64(max(n, 1)-1)) }

// Side is one of the two layouts of a key that is being moved.
type Side int

// The sides. A key that is not being moved has only Old.
const (
	Old Side = iota
	New
)

// Other returns the opposite side.
func (s Side) Other() Side { return 1 - s }

func (s Side) String() string { return [...]string{"old", "new"}[s] }

// Lane is one lane on one side of a key.
type Lane struct {
	Anchor *Anchor
	Side   Side
	Number int
}

// Other returns the same lane on the other side, which must exist.
func (l Lane) Other() Lane { return Lane{l.Anchor, l.Side.Other(), l.Number} }

func (l Lane) layout() *Layout { return l.Anchor.Layout(l.Side) }

// Slot returns the slot in which the lane lives.
func (l Lane) Slot() int { return l.layout().Slot(l.Number) }

func (l Lane) part(role keyname.Role, number int) keyname.Part {
	layout := l.layout()
	return keyname.Part{Tag: layout.tag(l.Number), Layout: layout.ID, Role: role, Number: number, Key: l.Anchor.Key}
}

// Control returns the name of the lane's control key.
func (l Lane) Control() string { return l.part(keyname.Control, l.Number).String() }

// Journal returns the name of the lane's journal.
func (l Lane) Journal() string { return l.part(keyname.Journal, l.Number).String() }

// Len returns how many buckets the lane has.
func (l Lane) Len() int { return max(1, l.layout().Buckets/l.Anchor.Lanes) }

// Bucket returns the name of the lane's i-th bucket.
func (l Lane) Bucket(i int) string { return l.bucket(i).String() }

func (l Lane) bucket(i int) keyname.Part {
	if l.layout().Whole() {
		return l.part(keyname.Bucket, 0)
	}
	return l.part(keyname.Bucket, i*l.Anchor.Lanes+l.Number)
}

// bucketNames makes the names of many buckets in one piece of memory.
type bucketNames struct{ text *strings.Builder }

func newBucketNames(a *Anchor, count int) bucketNames {
	const longestAddition = len("kt:{1234}:1234567890:b12345:")
	names := bucketNames{new(strings.Builder)}
	names.text.Grow(count * (longestAddition + len(a.Key)))
	return names
}

// of is Lane.Bucket.
func (n bucketNames) of(lane Lane, i int) string {
	var short [128]byte
	from := n.text.Len()
	n.text.Write(lane.bucket(i).Append(short[:0]))
	return n.text.String()[from:]
}

// Index returns which of the lane's buckets holds an element with the given Place.
func (l Lane) Index(hash uint32) int { return int(hash/uint32(l.Anchor.Lanes)) & (l.Len() - 1) }

// counter returns the number of the control key's counter for the i-th bucket and its neighbours, if
// they have one. A counter covers Batch buckets, so that one script can check it.
func (l Lane) counter(i int) string {
	if !l.counted() {
		return ""
	}
	return strconv.Itoa(i / Batch)
}

// emptyBitsKey returns the control key that knows which of the lane's buckets are empty. For the whole bucket that is the first lane's.
func (l Lane) emptyBitsKey() string {
	if l.layout().Whole() {
		return l.part(keyname.Control, 0).String()
	}
	return l.Control()
}

// buckets returns the names of up to n of the lane's buckets, from the i-th.
func (l Lane) buckets(i, n int) []string {
	names := make([]string, min(n, l.Len()-i))
	for j := range names {
		names[j] = l.Bucket(i + j)
	}
	return names
}
