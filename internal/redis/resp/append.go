package resp

import (
	"strconv"
	"strings"
	"unsafe"
)

// AppendHeader appends a line of a type byte and a number, such as *3 or :42.
func AppendHeader(dst []byte, kind byte, n int64) []byte {
	if 0 <= n && n <= 9 {
		return append(dst, kind, '0'+byte(n), '\r', '\n')
	}
	if 10 <= n && n <= 99 {
		return append(dst, kind, '0'+byte(n/10), '0'+byte(n%10), '\r', '\n')
	}
	return append(strconv.AppendInt(append(dst, kind), n, 10), '\r', '\n')
}

// AppendBulk appends a bulk string.
func AppendBulk[S ~string | ~[]byte](dst []byte, text S) []byte {
	return append(append(AppendHeader(dst, '$', int64(len(text))), text...), '\r', '\n')
}

// AppendCommand appends a command as a client sends it: an array of bulk strings.
func AppendCommand[S ~string | ~[]byte](dst []byte, args ...S) []byte {
	dst = AppendHeader(dst, '*', int64(len(args)))
	for _, arg := range args {
		dst = AppendBulk(dst, arg)
	}
	return dst
}

// oneLine keeps a key name or an argument that a message quotes from ending the line.
var oneLine = strings.NewReplacer("\r", " ", "\n", " ")

func appendLine(dst []byte, kind byte, text string) []byte {
	return append(append(append(dst, kind), oneLine.Replace(text)...), '\r', '\n')
}

// Append appends v as Redis would send it, in RESP3 or else RESP2.
func (v Value) Append(dst []byte, resp3 bool) []byte { return v.encode(dst, resp3, nil) }

// encode is Append that, unless sink is nil, passes dst on and empties it whenever it is full.
func (v Value) encode(dst []byte, resp3 bool, sink func([]byte)) []byte {
	count := int64(len(v.Elems))
	if v.Texts != nil {
		count = int64(len(v.Texts.Items))
	}
	switch {
	case v.Kind == Simple:
		return appendLine(dst, '+', v.Str)
	case v.Kind == Error:
		return appendLine(dst, '-', v.Str)
	case v.Kind == Int:
		return AppendHeader(dst, ':', v.Int)
	case v.Kind == Double && resp3:
		return appendLine(dst, ',', v.Str)
	case v.Kind == Bulk && sink != nil:
		return streamBulk(dst, v.Str, sink)
	case v.Kind == Bulk || v.Kind == Double:
		return AppendBulk(dst, v.Str)
	case (v.Kind == Null || v.Kind == NullArray) && resp3:
		return append(dst, "_\r\n"...)
	case v.Kind == Null:
		return append(dst, "$-1\r\n"...)
	case v.Kind == NullArray:
		return append(dst, "*-1\r\n"...)
	case v.Kind == Set && resp3:
		dst = AppendHeader(dst, '~', count)
	case v.Kind == Map && resp3:
		dst = AppendHeader(dst, '%', count/2)
	case v.Kind == Pairs && resp3:
		dst = AppendHeader(dst, '*', count/2)
	default:
		dst = AppendHeader(dst, '*', count)
	}
	if v.Texts != nil {
		return v.Texts.encode(dst, v.Kind == Pairs && resp3, sink)
	}
	for i, element := range v.Elems {
		if v.Kind == Pairs && resp3 && i%2 == 0 {
			dst = AppendHeader(dst, '*', 2)
		}
		if sink != nil && len(dst) >= streamPiece {
			sink(dst)
			dst = dst[:0]
		}
		dst = element.encode(dst, resp3, sink)
	}
	return dst
}

// streamPiece is about how much Stream encodes before it passes that on.
const streamPiece = 32 << 10

// Size returns about how many bytes of memory v refers to.
func (v Value) Size() int64 { return v.SizeWith(int64(unsafe.Sizeof(v))) }

// SizeWith returns the length of all text in v, plus perElement for each element at any depth.
func (v Value) SizeWith(perElement int64) int64 {
	if v.Texts != nil {
		return v.Texts.bytes + int64(len(v.Texts.Items))*perElement
	}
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
