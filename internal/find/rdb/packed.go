package rdb

import (
	"encoding/binary"
	"math/bits"

	"github.com/keytamer-dev/keytamer/internal/find/memory"
)

// Packed values are strings with a structure of their own. Numbers are little-endian.
//
//	listpack   bytes:4 count:2          entries  0xFF
//	ziplist    bytes:4 tail:4 count:2   entries  0xFF
//	intset     width:4 count:4          members
//	zipmap     count:1                  fields   0xFF
var headerBytes = [...]int{memory.Listpack: 6, memory.Ziplist: 10, memory.Intset: 8, memory.Zipmap: 1}

const (
	endOfPacked = 0xFF
	uncounted   = -1 // the header cannot say how many entries there are
)

// packedEntries checks a packed value's header and returns its number of entries, or uncounted.
func (r *Reader) packedEntries(t text, packing memory.Packing) int64 {
	header := r.head(t, headerBytes[packing])
	if len(header) < headerBytes[packing] || t.form == numeric {
		r.in.damaged("a packed value is shorter than its header")
		return 0
	}
	if packing == memory.Zipmap {
		return uncounted
	}
	size := int64(binary.LittleEndian.Uint32(header))
	count := int64(binary.LittleEndian.Uint16(header[len(header)-2:]))
	if packing == memory.Intset {
		count = int64(binary.LittleEndian.Uint32(header[4:]))
		if size != 2 && size != 4 && size != 8 {
			r.in.damaged("an intset has members of %d bytes", size)
		}
		size = 8 + size*count
	} else if count == 65535 {
		count = uncounted
	}
	if size != t.size || count > size {
		r.in.damaged("a packed value of %d bytes has the header of another", t.size)
		return 0
	}
	return count
}

// walk feeds the elements of a packed value to the meter, and returns how many there are.
func (r *Reader) walk(t text, f *format) (count int64) {
	in := r.open(t)
	defer r.close()
	if f.packing == memory.Intset {
		width := int(in.int(4))
		for n := in.int(4) & (1<<32 - 1); count < n && in.err == nil && r.in.err == nil; count++ {
			r.meter.Member(memory.Integer(in.int(width)))
		}
		return count
	}
	in.skip(int64(headerBytes[f.packing]))
	for ; r.in.err == nil; count++ {
		if next := in.peek(1); next == nil || next[0] == endOfPacked {
			break
		}
		first := entry(in, f.packing, false)
		switch f.kind {
		case memory.Hash:
			value, expiry := entry(in, f.packing, true), memory.Element{}
			if f.ttls != noTTLs {
				expiry = entry(in, f.packing, false)
			}
			r.field(first, value, expiry.Int)
		case memory.Zset:
			r.meter.ScoredAs(first, entry(in, f.packing, false))
		default:
			r.meter.Member(first)
		}
	}
	return count
}

func entry(in *input, packing memory.Packing, isValue bool) (e memory.Element) {
	var tail int64
	switch packing {
	case memory.Listpack:
		e, tail = listpackEntry(in)
	case memory.Ziplist:
		e = ziplistEntry(in)
	default: // length:1, or 254 and length:4; for a value, spare:1; bytes; spare bytes
		if e.Size = int64(in.byte()); e.Size == 254 {
			e.Size = int64(uint32(in.int(4)))
		}
		if isValue {
			tail = int64(in.byte())
		}
	}
	if !e.IsInt {
		if e.Size <= memory.MaxIntegerText {
			e = memory.Text(in.peek(int(e.Size)))
		}
		in.skip(e.Size)
	}
	if packing == memory.Listpack && in.byte() != 0 { // servers pad a few lengths, such as 16,383, with a zero
		tail--
	}
	in.skip(tail)
	return e
}

// listpackEntry reads an entry up to a string's bytes. Each entry ends with a tail that holds its length.
//
//	0xxxxxxx            7-bit integer      10xxxxxx            string, 6-bit length
//	110xxxxx xxxxxxxx   13-bit integer     1110xxxx xxxxxxxx   string, 12-bit length
//	0xF1 to 0xF4        integer of 2, 3, 4 or 8 bytes          0xF0   string, 4-byte length
func listpackEntry(in *input) (e memory.Element, tail int64) {
	header := int64(1)
	switch first := int64(in.byte()); {
	case first < 0x80:
		return memory.Integer(first), 1
	case first < 0xC0:
		e.Size = first & 0x3f
	case first < 0xE0:
		return memory.Integer((first<<8 | int64(in.byte())) << 51 >> 51), 1
	case first < 0xF0:
		e.Size, header = first&0xf<<8|int64(in.byte()), 2
	case first == 0xF0:
		e.Size, header = int64(uint32(in.int(4))), 5
	case first <= 0xF4:
		return memory.Integer(in.int([]int{2, 3, 4, 8}[first-0xF1])), 1
	default:
		in.damaged("0x%02x does not start a listpack entry", first)
	}
	return e, int64(bits.Len64(uint64(header+e.Size))+6) / 7
}

// ziplistEntry reads an entry up to a string's bytes. It starts with the length of the one before.
//
//	00xxxxxx, 01xxxxxx xxxxxxxx, 0x80 and 4 bytes   string, with a big-endian length
//	0xFE, 0xC0, 0xF0, 0xD0, 0xE0                    integer of 1, 2, 3, 4 or 8 bytes
//	0xF1 to 0xFD                                    integer from 0 to 12
func ziplistEntry(in *input) memory.Element {
	if in.byte() == 254 {
		in.skip(4)
	}
	first := in.byte()
	switch {
	case first <= 0x80:
		return memory.Element{Size: int64(in.numberFrom(first))}
	case first > 0xF0 && first < 0xFE:
		return memory.Integer(int64(first - 0xF1))
	case ziplistWidths[first] > 0:
		return memory.Integer(in.int(int(ziplistWidths[first])))
	}
	in.damaged("0x%02x does not start a ziplist entry", first)
	return memory.Element{}
}

var ziplistWidths = [256]byte{0xFE: 1, 0xC0: 2, 0xF0: 3, 0xD0: 4, 0xE0: 8}
