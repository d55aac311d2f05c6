package resp

import "unsafe"

// streamPiece is about how much Stream encodes before it passes that on.
const streamPiece = 32 << 10

// Size returns about how many bytes of memory v refers to.
func (v Value) Size() int64 { return v.SizeWith(int64(unsafe.Sizeof(v))) }

// SizeWith returns the length of all text in v, plus perElement for each element at any depth.
func (v Value) SizeWith(perElement int64) int64 {
	size := int64(len(v.Str)) + int64(len(v.Elems))*perElement
	for i := range v.Elems {
		size += v.Elems[i].SizeWith(perElement)
	}
	return size
}

// Stream gives sink the bytes that Append would add, in pieces, so that a long reply needs no second copy.
// The sink must not keep them.
func (v Value) Stream(resp3 bool, sink func(piece []byte)) {
	if rest := v.encode(nil, resp3, sink); len(rest) > 0 {
		sink(rest)
	}
}

// streamBulk is AppendBulk that passes dst on whenever it is full.
func streamBulk(dst []byte, text string, sink func([]byte)) []byte {
	dst = AppendHeader(dst, '$', int64(len(text)))
	for len(dst)+len(text) > streamPiece {
		n := max(0, streamPiece-len(dst))
		dst, text = append(dst, text[:n]...), text[n:]
		sink(dst)
		dst = dst[:0]
	}
	return append(append(dst, text...), '\r', '\n')
}
