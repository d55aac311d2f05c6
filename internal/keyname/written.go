package keyname

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// A pattern is written one way, in a rule, after --match and in all that is printed: as a Redis
// glob pattern in which, as in a name, \xNN is one byte. Such a byte is never a wildcard.

// ParseGlob returns the pattern that is written as text, for Match or a server. Reading its result again changes nothing.
func ParseGlob(text string) string {
	var pattern []byte
	for inClass := false; text != ""; {
		c, size := byteAt(text)
		switch rest := text[size:]; {
		case size == 1 && c == '\\' && rest != "":
			if rest[0] != 'x' { // which needs no quoting, and would be read as the start of a byte
				pattern = append(pattern, c)
			}
			pattern, size = append(pattern, rest[0]), 2
		case inClass && (size > 1 || c != ']') && len(rest) > 1 && rest[0] == '-':
			last, lastSize := byteAt(rest[1:])
			if size+lastSize == 2 {
				pattern = append(pattern, text[:3]...)
			} else {
				pattern = appendRange(pattern, min(c, last), max(c, last))
			}
			size += 1 + lastSize
		case size > 1 && inClass:
			pattern = appendRange(pattern, c, c)
		case size > 1:
			pattern = append(pattern, Literal(string([]byte{c}))...)
		case !inClass && strings.HasPrefix(text, "[^"):
			pattern, size, inClass = append(pattern, "[^"...), 2, true
		default:
			pattern, inClass = append(pattern, c), c == '[' || inClass && c != ']'
		}
		text = text[size:]
	}
	return string(pattern)
}

// byteAt returns the first byte of text, or the one that a \xNN there stands for, and how long it is written.
func byteAt(text string) (c byte, size int) {
	if len(text) >= 4 && text[:2] == `\x` {
		if value, err := strconv.ParseUint(text[2:4], 16, 8); err == nil {
			return byte(value), 4
		}
	}
	return text[0], 1
}

// appendRange adds the bytes from first to last to a class.
func appendRange(class []byte, first, last byte) []byte {
	const marks = `\]^-`
	switch firstIsMark := strings.IndexByte(marks, first) >= 0; {
	case first == last && firstIsMark:
		return append(class, '\\', first)
	case first == last:
		return append(class, first)
	case firstIsMark: // the end of a range cannot be quoted
		return appendRange(appendRange(class, first, first), first+1, last)
	case strings.IndexByte(marks, last) >= 0:
		return appendRange(appendRange(class, first, last-1), last, last)
	case first < utf8.RuneSelf && last >= utf8.RuneSelf: // a server may compare bytes with their sign
		return appendRange(appendRange(class, first, utf8.RuneSelf-1), utf8.RuneSelf, last)
	}
	return append(class, first, '-', last)
}

// ParseField returns the name of a field that is written in a rule. It differs from Parse in that a stray backslash stands for itself.
func ParseField(text string) string {
	var name []byte
	for text != "" {
		c, size := nameByteAt(text)
		name, text = append(name, c), text[size:]
	}
	return string(name)
}

// InRule returns a pattern as the value of a rule's match in YAML, with its quotes. Between
// them it is as EscapeGlob writes it, and one word, which no breaking of lines can change.
func InRule(pattern string) string {
	text := strings.ReplaceAll(EscapeGlob(pattern), " ", `\x20`)
	if !strings.ContainsAny(text, `\"`) {
		return `"` + text + `"`
	}
	return "'" + strings.ReplaceAll(text, "'", `\x27`) + "'"
}

// Starred returns the pattern in which each * of text is a wildcard, and any other byte is itself.
func Starred(text string) string {
	pieces := strings.Split(text, "*")
	for i, piece := range pieces {
		pieces[i] = Literal(piece)
	}
	return strings.Join(pieces, "*")
}

// Prefix returns bytes with which every name that matches a pattern starts.
func Prefix(pattern string) string {
	var prefix []byte
	for i := 0; i < len(pattern) && (pattern[i] == '\\' || !special[pattern[i]]); i++ {
		if pattern[i] == '\\' && i+1 < len(pattern) {
			i++
		}
		prefix = append(prefix, pattern[i])
	}
	return string(prefix)
}

// ForACL returns a pattern that matches the same names, without the NUL that an ACL cannot hold,
// and without backslashes where a class will do, since xargs and shells take those away.
func ForACL(pattern string) string {
	var out strings.Builder
	for item := range Items(pattern) {
		switch item {
		case "\x00", "\\\x00":
			out.WriteString("[^\x01-\x7f\x80-\xff]")
		case `\*`, `\?`, `\[`, `\]`:
			out.WriteString(map[string]string{`\*`: "[*]", `\?`: "[?]", `\[`: "[[]", `\]`: "]"}[item])
		case ")", `\)`: // at the end of a word it would close a selector
			out.WriteString("[)]")
		default:
			out.WriteString(item)
		}
	}
	return out.String()
}
