package pattern

import "encoding/binary"

const (
	// Stencils are made of names from 8 to maxStencil bytes.
	maxStencil   = 80
	stencilSlots = 256
	// stencilEvery is how many names that fit none pay for one new stencil.
	stencilEvery = 32

	lowBits, highBits = 0x0101010101010101, 0x8080808080808080
)

// stencil recognises names that differ from one name only in the digits of their ids, and so have
// its shape. That takes eight bytes a step and no choices, where appendShape must find each word.
type stencil struct {
	length int
	steps  [maxStencil / 8]step // the last one in use overlaps the one before
}

// step describes eight bytes. Those in mask must be as in bytes; each of the
// others has its high bit set in decimal or hex, and may be any such digit.
type step struct{ bytes, mask, decimal, hex uint64 }

// stencilSlot spreads names by their length and ends, but for what may be a digit of an id.
func stencilSlot(name []byte) uint32 {
	hash, last := uint32(len(name)), len(name)-1
	for i := range 3 {
		hash = hash<<9 + hash>>23 + uint32(unlessDigit[name[i]])<<4 + uint32(unlessDigit[name[last-i]])
	}
	return hash * 0x9e3779b1 >> 16 % stencilSlots
}

var unlessDigit = func() (table [256]byte) {
	for c, class := range classes {
		if class != digit && class != hexLetter {
			table[c] = byte(c)
		}
	}
	return table
}()

// cut makes the stencil that of name. Only words that are ids whatever their digits may vary.
func (s *stencil) cut(name []byte) {
	var mask, decimal, hex [maxStencil]byte
	for start, end := 0, 0; start < len(name); start = end {
		class := classes[name[start]]
		for end = start + 1; class < weak && end < len(name) && classes[name[end]] < weak; end++ {
			class |= classes[name[end]]
		}
		_, isID := splitID(name[start:end], class, false)
		for i := start; i < end; i++ {
			switch {
			case class&^(digit|hexLetter) == 0 && end-start >= 8:
				hex[i] = 0x80
			case isID && classes[name[i]] == digit: // no digit of an id is in the shape
				decimal[i] = 0x80
			default:
				mask[i] = 0xff
			}
		}
	}
	s.length = len(name)
	for at := 0; at < len(name); at += 8 {
		load := func(from []byte) uint64 { return binary.LittleEndian.Uint64(from[min(at, len(name)-8):]) }
		s.steps[at/8] = step{load(name), load(mask[:]), load(decimal[:]), load(hex[:])}
	}
}

func (s *stencil) fits(name []byte) bool {
	if len(name) != s.length {
		return false
	}
	var wrong uint64
	for i := range s.steps[:(len(name)+7)/8] {
		step, x := &s.steps[i], binary.LittleEndian.Uint64(name[min(8*i, len(name)-8):])
		decimal := within(x, '0', '9')
		wrong |= (x^step.bytes)&step.mask | step.decimal&^decimal | step.hex&^(decimal|within(x|0x20*lowBits, 'a', 'f'))
	}
	return wrong == 0
}

// within sets the high bit of each byte of x that is from first to last, both ASCII. The other bits mean nothing.
func within(x, first, last uint64) uint64 {
	low := x &^ highBits
	return (low + (0x80-first)*lowBits) &^ (low + (0x7f-last)*lowBits) &^ x
}
