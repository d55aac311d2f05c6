// Package pattern groups key names into patterns such as user:*:profile, in one
// pass and bounded memory.
//
// A word that looks like an id becomes a * at once. Ids that look like words, such as
// user names, show by their number: a place where many rare words occur becomes a * too.
// If that still leaves too many patterns, the most varied prefixes lose their tails.
package pattern

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
)

const (
	// Capacity is the most patterns that a Table holds.
	Capacity = 4096

	rareKeys    = 8   // a word with fewer keys is rare
	maxRare     = 24  // more rare words in one place make it a hole
	maxRareRoot = 256 // the same at the start of names, where many one-off keys are usual
	maxKept     = 128 // the most words that a hole leaves as they are
	maxHoles    = Capacity / 8
)

// Sum is what a Table adds up for each pattern. Its zero value is empty.
type Sum[T any] interface {
	*T
	Count() int64
	Merge(other *T)
}

// Table holds a sum for each pattern. Each name counts under exactly one pattern, which
// matches it. The same names in the same order give the same patterns. The zero value is
// an empty table; it is not safe for concurrent use.
type Table[T any, P Sum[T]] struct {
	sums map[string]P
	// holes has the places where a field becomes a *, each with the first words that are exempt.
	// A place is the pattern before the field, then the separator after it or else a zero byte.
	holes map[string]map[string]bool
	// tails has the prefixes after which everything becomes one *.
	tails map[string]bool

	stencils *[stencilSlots]shortcut[P] // lead to sums, and go when those are regrouped
	misfits  int

	shape, wide []byte
}

type shortcut[P any] struct {
	sum P
	stencil
}

// Sum returns the sum of name's pattern, to which the caller adds the name before
// the next call. It seldom allocates but for a new pattern.
func (t *Table[T, P]) Sum(name []byte) P {
	if len(name) < 8 || len(name) > maxStencil {
		return t.lookUp(name)
	}
	slot := stencilSlot(name)
	if t.stencils != nil && t.stencils[slot].fits(name) {
		return t.stencils[slot].sum
	}
	sum := t.lookUp(name)
	if t.misfits++; t.misfits%stencilEvery == 0 {
		if t.stencils == nil {
			t.stencils = new([stencilSlots]shortcut[P])
		}
		t.stencils[slot].cut(name)
		t.stencils[slot].sum = sum
	}
	return sum
}

func (t *Table[T, P]) lookUp(name []byte) P {
	t.shape = appendShape(t.shape[:0], name)
	if sum, ok := t.sums[string(t.shape)]; ok {
		return sum
	}
	if sum, ok := t.sums[string(t.widen(t.shape))]; ok {
		return sum
	}
	if len(t.sums) >= Capacity {
		t.shrink(Capacity / 2)
	}
	return t.entry(t.widen(t.shape))
}

// Of returns the pattern under which name counts.
func (t *Table[T, P]) Of(name []byte) string { return string(t.widen(appendShape(nil, name))) }

// Merge adds the sums of other.
func (t *Table[T, P]) Merge(other *Table[T, P]) {
	t.init()
	maps.Copy(t.tails, other.tails)
	for place, kept := range other.holes {
		if own, ok := t.holes[place]; ok {
			// A word that one table has folded away would be counted short.
			maps.DeleteFunc(own, func(word string, _ bool) bool { return !kept[word] })
		} else {
			t.holes[place] = maps.Clone(kept)
		}
	}
	t.regroup(t.sums, other.sums)
	if len(t.sums) > Capacity {
		t.shrink(Capacity)
	}
}

// All finds the remaining holes and yields each pattern with its sum, in no order.
func (t *Table[T, P]) All() iter.Seq2[string, P] {
	for t.openHoles() {
		t.regroup(t.sums)
	}
	return maps.All(t.sums)
}

func (t *Table[T, P]) init() {
	if t.sums == nil {
		t.sums, t.holes, t.tails = map[string]P{}, map[string]map[string]bool{}, map[string]bool{}
	}
}

func (t *Table[T, P]) entry(pattern []byte) P {
	t.init()
	sum, ok := t.sums[string(pattern)]
	if !ok {
		sum = new(T)
		t.sums[string(pattern)] = sum
	}
	return sum
}

// widen applies the holes and tails to a shape. The result dies at the next call.
func (t *Table[T, P]) widen(shape []byte) []byte {
	if len(t.holes) == 0 && len(t.tails) == 0 {
		return shape
	}
	out := t.wide[:0]
	for i := 0; i < len(shape); {
		if t.tails[string(out)] {
			out = append(out, wild)
			break
		}
		end, fieldEnd := fieldAt(shape, i)
		place := append(out, byteAt(shape, fieldEnd)) //nolint:gocritic // borrows the room after out
		out = place[:len(out)]
		if kept, ok := t.holes[string(place)]; ok && end > i && !kept[string(shape[i:end])] {
			out, end = append(out, wild), fieldEnd
		} else {
			out = append(out, shape[i:end]...)
		}
		i = end + 1
		if end < len(shape) {
			out = append(out, shape[end])
		}
	}
	t.wide = out
	return out
}

func byteAt[S ~string | ~[]byte](shape S, i int) byte {
	if i < len(shape) {
		return shape[i]
	}
	return 0
}

// regroup replaces the table's sums by the given ones, under today's holes and tails.
func (t *Table[T, P]) regroup(sources ...map[string]P) {
	t.sums, t.stencils = map[string]P{}, nil
	for _, sums := range sources {
		for pattern, sum := range sums {
			t.entry(t.widen([]byte(pattern))).Merge(sum)
		}
	}
}

func (t *Table[T, P]) shrink(target int) {
	for len(t.sums) > target {
		if !t.openHoles() {
			t.prune(len(t.sums) - target)
		}
		t.regroup(t.sums)
	}
}

// openHoles makes holes of the places with the most rare words, and reports whether there were any.
// It leaves the lesser ones for the next call, as they may lie inside or behind these.
func (t *Table[T, P]) openHoles() bool {
	if len(t.holes) >= maxHoles {
		return false
	}
	words := t.wordsByPlace()
	rare, most := map[string]int{}, 0
	for place, counts := range words {
		n, limit := 0, maxRare
		for _, keys := range counts {
			if keys < rareKeys {
				n++
			}
		}
		if len(place) == 1 {
			limit = maxRareRoot
		}
		if _, open := t.holes[place]; n > limit && !open {
			rare[place], most = n, max(most, n)
		}
	}
	for _, place := range largestFirst(rare) {
		if 2*rare[place] <= most || len(t.holes) >= maxHoles {
			break
		}
		t.holes[place] = commonWords(words[place])
	}
	return len(rare) > 0
}

// wordsByPlace counts the keys of each word in each place, leaving out places with a single word.
func (t *Table[T, P]) wordsByPlace() map[string]map[string]int64 {
	places := map[string]map[string]int64{}
	for prefix, patterns := range t.forks() {
		for _, pattern := range patterns {
			end, fieldEnd := fieldAt(pattern, len(prefix))
			if end == len(prefix) {
				continue
			}
			place := prefix + string([]byte{byteAt(pattern, fieldEnd)})
			if places[place] == nil {
				places[place] = map[string]int64{}
			}
			places[place][pattern[len(prefix):end]] += t.sums[pattern].Count()
		}
	}
	return places
}

// forks yields each prefix that ends before a word and starts more than maxRare patterns, with those patterns.
func (t *Table[T, P]) forks() iter.Seq2[string, []string] {
	sorted := slices.Sorted(maps.Keys(t.sums))
	return func(yield func(string, []string) bool) {
		for first, pattern := range sorted {
			for i := 0; i <= len(pattern); {
				prefix := pattern[:i]
				if first+maxRare >= len(sorted) || !strings.HasPrefix(sorted[first+maxRare], prefix) {
					break
				}
				if first == 0 || !strings.HasPrefix(sorted[first-1], prefix) {
					end := first + maxRare
					for end < len(sorted) && strings.HasPrefix(sorted[end], prefix) {
						end++
					}
					if !yield(prefix, sorted[first:end]) {
						return
					}
				}
				wordEnd, _ := fieldAt(pattern, i)
				i = wordEnd + 1
			}
		}
	}
}

// commonWords returns the words that have too many keys to be ids.
func commonWords(counts map[string]int64) map[string]bool {
	kept, words := map[string]bool{}, largestFirst(counts)
	floor := max(rareKeys, 8*counts[words[len(words)/2]])
	for _, word := range words[:min(len(words), maxKept)] {
		if counts[word] >= floor && word != string(wild) {
			kept[strings.Clone(word)] = true
		}
	}
	return kept
}

// prune gets rid of about excess patterns at the forks that have no other below them, the most
// varied first. Many words there, however common, become a hole; otherwise the tail is cut.
func (t *Table[T, P]) prune(excess int) {
	sizes, words := map[string]int{}, t.wordsByPlace()
	for prefix, patterns := range t.forks() { // shorter prefixes come first
		for i := range len(prefix) {
			delete(sizes, prefix[:i])
		}
		sizes[prefix] = len(patterns)
	}
	for _, prefix := range largestFirst(sizes) {
		if excess <= 0 {
			break
		}
		excess -= sizes[prefix] - 1
		before := len(t.holes)
		for after := range classes {
			place := prefix + string([]byte{byte(after)})
			if _, open := t.holes[place]; !open && len(words[place]) > maxRare && len(t.holes) < maxHoles {
				t.holes[place] = commonWords(words[place])
			}
		}
		if len(t.holes) > before {
			continue
		}
		under := func(text string) bool { return strings.HasPrefix(text, prefix) }
		maps.DeleteFunc(t.tails, func(tail string, _ bool) bool { return under(tail) })
		maps.DeleteFunc(t.holes, func(place string, _ map[string]bool) bool { return under(place[:len(place)-1]) })
		t.tails[strings.Clone(prefix)] = true
	}
}

func largestFirst[N cmp.Ordered](counts map[string]N) []string {
	return slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
}
