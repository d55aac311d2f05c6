package memory

import (
	"math"
	"math/bits"
	"strconv"
)

// Element is a string as far as memory cares.
type Element struct {
	Size  int64 // the length of its text
	Int   int64
	IsInt bool // the text is Int, written the shortest way
}

// Integer returns the Element of a number.
func Integer(n int64) Element {
	size := int64(1)
	if n < 0 {
		size++
	}
	for rest := n / 10; rest != 0; rest /= 10 {
		size++
	}
	return Element{Size: size, Int: n, IsInt: true}
}

// MaxIntegerText is the length of the longest text that a server stores as a number.
const MaxIntegerText = 20

// Text returns the Element of a string.
func Text(text []byte) Element {
	e, digits := Element{Size: int64(len(text))}, text
	negative := len(text) > 1 && text[0] == '-'
	if negative {
		digits = text[1:]
	}
	if len(digits) == 0 || len(digits) > 19 || digits[0] == '0' && len(text) > 1 {
		return e
	}
	var n uint64
	for _, digit := range digits {
		if digit-'0' > 9 {
			return e
		}
		n = n*10 + uint64(digit-'0')
	}
	e.Int = int64(n)
	if negative {
		e.Int = -e.Int
	}
	e.IsInt = e.Int < 0 == negative
	return e
}

// Packing is the format of a value that is stored in one piece.
type Packing byte

// The formats of packed values.
const (
	Listpack Packing = iota
	Ziplist
	Intset
	Zipmap
)

func (m *Model) packing() (packing Packing, encoding string, emptyBytes int64) {
	if m.ziplists {
		return Ziplist, "ziplist", 11
	}
	return Listpack, "listpack", 7
}

// intBits returns the bits of n in two's complement.
func intBits(n int64) int { return bits.Len64(uint64(n^n>>63)) + 1 }

// intsetWidth returns the bytes for each member that an intset with n in it needs.
func intsetWidth(n int64) int64 { return powerOfTwo(int64(max(intBits(n), 16))) / 8 }

// packedEntry returns the bytes that e takes in a listpack, or in a ziplist.
func (m *Model) packedEntry(e Element) int64 {
	size := e.Size
	switch width := intBits(e.Int); {
	case !e.IsInt && size < 64:
		size++
	case !e.IsInt && (size < 4096 || size < 16384 && m.ziplists):
		size += 2
	case !e.IsInt:
		size += 5
	case e.Int >= 0 && (e.Int <= 12 || e.Int <= 127 && !m.ziplists):
		size = 1
	case width <= 8 || width <= 13 && !m.ziplists:
		size = 2
	case width <= 32:
		size = 1 + int64(width+7)/8
	default:
		size = 9
	}
	switch { // the length again, for walking backwards
	case !m.ziplists:
		return size + int64(bits.Len64(uint64(size))+6)/7
	case size < 253:
		return size + 1
	}
	return size + 5
}

// score returns a score as a packed zset stores it.
func (m *Model) score(score float64) Element {
	if score == math.Trunc(score) && math.Abs(score) < 1<<62 {
		return Element{Int: int64(score), IsInt: true}
	}
	digits := 17
	if m.bareListpack { // from the same version, the fewest that read back exactly
		digits = -1
	}
	var text [32]byte
	return Element{Size: int64(len(strconv.AppendFloat(text[:0], score, 'g', digits, 64)))}
}
