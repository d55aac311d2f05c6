package resp

import (
	"slices"
	"strings"
)

// MaxDepth is how deeply the arrays of a parsed reply may nest.
const MaxDepth = 128

const errMalformed = ProtocolError("malformed reply")

// Parse reads one whole reply into the kinds that RESP2 has, whichever version carried it:
// a map, set or push becomes an Array, a boolean an Int, and any other scalar a Bulk.
func Parse(reply []byte) (Value, error) {
	p := parser{reply}
	v, err := p.value(0)
	if err == nil && len(p.rest) > 0 {
		return Value{}, errMalformed
	}
	return v, err
}

// ParseStrings returns the strings of an array and of the arrays in it, which all share one copy of the reply. That is
// several times as fast as Parse. It returns nil if the reply is malformed, or has anything but arrays, strings and doubles.
func ParseStrings(reply []byte) []string {
	if len(reply) == 0 || reply[0] != '*' {
		return nil
	}
	text, items := string(reply), []string{}
	at := 0
	for due := int64(1); due > 0; due-- {
		number, n, ok := header(reply[at:])
		if n < 3 {
			return nil
		}
		kind, end := reply[at], at+n
		switch {
		case kind == ',':
			items = append(items, text[at+1:end-2])
		case !ok || number < 0 || number > int64(len(reply)-end):
			return nil
		case kind == '*':
			due, items = due+number, slices.Grow(items, int(min(number, 8192)))
		case kind == '$' && end+int(number)+2 <= len(reply):
			items, end = append(items, text[end:end+int(number)]), end+int(number)+2
		default:
			return nil
		}
		at = end
	}
	if at != len(reply) {
		return nil
	}
	return items
}

type parser struct{ rest []byte }

func (p *parser) value(depth int) (Value, error) {
	number, n, ok := header(p.rest)
	if n < 3 {
		return Value{}, errMalformed
	}
	if depth > MaxDepth {
		return Value{}, ProtocolError("a reply nests too deeply")
	}
	kind, line := p.rest[0], p.rest[1:n-2]
	p.rest = p.rest[n:]
	switch {
	case kind == '+':
		return Value{Kind: Simple, Str: string(line)}, nil
	case kind == '-':
		return NewError(string(line)), nil
	case kind == ',' || kind == '(':
		return NewBulk(string(line)), nil
	case kind == '#' && string(line) == "t":
		return NewInt(1), nil
	case kind == '#':
		return NewInt(0), nil
	case kind == '_' || kind == '$' && number == -1:
		return Value{}, nil
	case kind == '*' && number == -1:
		return Value{Kind: NullArray}, nil
	case kind == ':' && ok:
		return NewInt(number), nil
	case !ok || number < 0 || number > int64(len(p.rest)):
		return Value{}, errMalformed
	case kind == '$' || kind == '=' || kind == '!':
		return p.text(kind, int(number))
	case kind == '*' || kind == '~' || kind == '>':
		return p.array(int(number), depth)
	case kind == '%':
		return p.array(2*int(number), depth)
	case kind == '|':
		if _, err := p.array(2*int(number), depth); err != nil {
			return Value{}, err
		}
		return p.value(depth + 1)
	}
	return Value{}, errMalformed
}

func (p *parser) text(kind byte, size int) (Value, error) {
	if size+2 > len(p.rest) {
		return Value{}, errMalformed
	}
	text := string(p.rest[:size])
	p.rest = p.rest[size+2:]
	switch kind {
	case '!':
		return NewError(text), nil
	case '=':
		_, text, _ = strings.Cut(text, ":") // its format, such as txt
	}
	return NewBulk(text), nil
}

func (p *parser) array(count, depth int) (Value, error) {
	v := Value{Kind: Array, Elems: make([]Value, 0, min(count, 1024))}
	for range count {
		element, err := p.value(depth + 1)
		if err != nil {
			return Value{}, err
		}
		v.Elems = append(v.Elems, element)
	}
	return v, nil
}
