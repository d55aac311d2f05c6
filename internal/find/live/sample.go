package live

import (
	"cmp"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/framework"
)

// ShownBytes is how much of an element's name a Sample keeps.
const ShownBytes = 128

const largestShown = 10

// A Sample keeps the first keptBytes of its first keptElements, by which a framework is recognised.
const keptElements, keptBytes = 64, 8 << 10

// Element is the size of one element of a collection. No value is kept.
type Element struct {
	// Name is the start of a field's name or of a member, a list's index or a stream entry's id.
	Name       string
	NameBytes  int64 // of the field's name or the member; 0 in a list or a stream
	ValueBytes int64 // 0 in a set or a sorted set
}

// Bytes is the element's size without the server's overhead.
func (e Element) Bytes() int64 { return e.NameBytes + e.ValueBytes }

// Sample describes the elements that were looked at. In a hash, set or sorted set they are as good as random.
type Sample struct {
	Elements int64
	Complete bool // they are all that the key has

	NameBytes, ValueBytes       int64 // sums
	MaxNameBytes, MaxValueBytes int64
	Largest                     []Element // at most ten, the largest first

	// Widths counts the elements by the length of their name or value, whichever is longer.
	Widths map[int64]int64
	// Integers counts the members of a set or sorted set that a server stores as numbers.
	Integers int64

	// First has the first few members, items or names of fields. They may hold secrets, and are never shown.
	First []framework.Element
}

// MeanBytes returns the mean size of an element, name and value together, or 0 if none was sampled.
func (s Sample) MeanBytes() float64 {
	return float64(s.NameBytes+s.ValueBytes) / float64(max(1, s.Elements))
}

func (s *Sample) add(e Element) {
	s.Elements++
	s.NameBytes, s.MaxNameBytes = s.NameBytes+e.NameBytes, max(s.MaxNameBytes, e.NameBytes)
	s.ValueBytes, s.MaxValueBytes = s.ValueBytes+e.ValueBytes, max(s.MaxValueBytes, e.ValueBytes)
	s.countWidth(max(e.NameBytes, e.ValueBytes), 1)
	s.rank(e)
}

// keep notes the start of an element that has so many bytes, and returns the note, or nil if there are enough.
func (s *Sample) keep(start []byte, size int64) *framework.Element {
	if len(s.First) == keptElements {
		return nil
	}
	s.First = append(s.First, framework.Element{Text: string(start[:min(len(start), keptBytes)]), Cut: size > keptBytes})
	return &s.First[len(s.First)-1]
}

// Merge adds a sample of other elements, as of another bucket of a split key.
func (s *Sample) Merge(other Sample) {
	s.Elements, s.Integers, s.Complete = s.Elements+other.Elements, s.Integers+other.Integers, false
	s.NameBytes, s.MaxNameBytes = s.NameBytes+other.NameBytes, max(s.MaxNameBytes, other.MaxNameBytes)
	s.ValueBytes, s.MaxValueBytes = s.ValueBytes+other.ValueBytes, max(s.MaxValueBytes, other.MaxValueBytes)
	for width, n := range other.Widths {
		s.countWidth(width, n)
	}
	for _, e := range other.Largest {
		s.rank(e)
	}
}

func (s *Sample) countWidth(width, n int64) {
	if s.Widths == nil {
		s.Widths = map[int64]int64{}
	}
	s.Widths[width] += n
}

func (s *Sample) rank(e Element) {
	find.KeepTop(&s.Largest, largestShown, e, func(a, b Element) int { return cmp.Compare(b.Bytes(), a.Bytes()) })
}
