package resp

import (
	"bufio"
	"bytes"
	"strconv"
)

// maxLength bounds an announced length, so that sums of them cannot overflow.
const maxLength = 1 << 40

// Scanner finds where each reply ends in a stream of RESP2 or RESP3 that comes in pieces.
// It keeps no bytes, so a reply may have any size and depth. The zero value is ready.
type Scanner struct {
	missing  int64 // values of this reply that have not begun
	kind     byte  // the type of the line under way, or 0 between lines
	number   int64 // the length on that line so far
	negative bool
	payload  int64 // bytes of a bulk string still to come, with its CRLF
}

// Scan takes the stream's next bytes. If a reply ends among them it stops there, and returns
// how many it took and true. Otherwise it takes them all.
func (s *Scanner) Scan(data []byte) (n int, done bool, err error) {
	for n < len(data) {
		if s.payload > 0 {
			step := min(s.payload, int64(len(data)-n))
			s.payload -= step
			n += int(step)
		} else if size := shortBulk(data[n:]); size > 0 && s.kind == 0 {
			s.missing = max(s.missing-1, 0)
			n += size
		} else {
			if s.kind == 0 {
				s.kind, s.number, s.negative = data[n], 0, false
				s.missing = max(s.missing-1, 0)
				n++
			}
			step, err := s.line(data[n:])
			n += step
			if err != nil {
				return n, false, err
			}
		}
		if s.kind == 0 && s.payload == 0 && s.missing == 0 {
			return n, true, nil
		}
	}
	return n, false, nil
}

// shortBulk returns the size on the wire of a whole bulk string of under 100 bytes at the start of data, or 0. Long replies consist of those.
func shortBulk(data []byte) (size int) {
	switch {
	case len(data) < 6 || data[0] != '$' || data[1]-'0' > 9:
	case data[2] == '\r' && data[3] == '\n':
		size = len("$0\r\n\r\n") + int(data[1]-'0')
	case data[2]-'0' <= 9 && data[3] == '\r' && data[4] == '\n':
		size = len("$00\r\n\r\n") + int(data[1]-'0')*10 + int(data[2]-'0')
	}
	if size > len(data) {
		return 0
	}
	return size
}

// line takes bytes up to the end of the line under way.
func (s *Scanner) line(data []byte) (int, error) {
	switch s.kind {
	case '+', '-', ':', '_', ',', '#', '(':
		end := bytes.IndexByte(data, '\n')
		if end < 0 {
			return len(data), nil
		}
		s.kind = 0
		return end + 1, nil
	case '$', '=', '!', '*', '~', '>', '%', '|':
	default:
		return 0, ProtocolError("a reply starts with " + strconv.QuoteRuneToASCII(rune(s.kind)))
	}
	for i, c := range data {
		switch {
		case c-'0' <= 9 && s.number < maxLength && s.missing < maxLength:
			s.number = s.number*10 + int64(c-'0')
		case c == '\r':
		case c == '-':
			s.negative = true
		case c == '\n':
			s.open()
			return i + 1, nil
		default:
			return i, ProtocolError("invalid length in a reply")
		}
	}
	return len(data), nil
}

// open expects what a finished header line announces.
func (s *Scanner) open() {
	switch {
	case s.negative:
	case s.kind == '$' || s.kind == '=' || s.kind == '!':
		s.payload = s.number + 2
	case s.kind == '%':
		s.missing += 2 * s.number
	case s.kind == '|': // attributes come before the value that they describe
		s.missing += 2*s.number + 1
	default:
		s.missing += s.number
	}
	s.kind = 0
}

// Elements returns the bytes of each element of a whole array, set or push, or nil for another reply.
func Elements(reply []byte) (elements [][]byte) {
	_, n, _ := header(reply)
	if n == 0 || reply[0] != '*' && reply[0] != '~' && reply[0] != '>' {
		return nil
	}
	var s Scanner
	for rest := reply[n:]; ; {
		n, done, _ := s.Scan(rest)
		if !done {
			return elements
		}
		elements, rest = append(elements, rest[:n:n]), rest[n:]
	}
}

// Payload returns the content of a whole bulk string, or nil for another reply.
func Payload(reply []byte) []byte {
	size, n, ok := header(reply)
	if !ok || reply[0] != '$' || size < 0 || size > int64(len(reply)-n) {
		return nil
	}
	return reply[n : n+int(size)]
}

// Read returns the bytes of the next reply of a trusted server, however long it is.
func Read(in *bufio.Reader) (reply []byte, err error) {
	var s Scanner
	for done := false; !done; {
		if _, err := in.Peek(1); err != nil {
			return nil, err
		}
		data, _ := in.Peek(in.Buffered())
		var n int
		if n, done, err = s.Scan(data); err != nil {
			return nil, err
		}
		reply = append(reply, data[:n]...)
		_, _ = in.Discard(n) // they are buffered
	}
	return reply, nil
}
