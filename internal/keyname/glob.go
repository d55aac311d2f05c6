package keyname

import "strings"

// Match reports whether name matches a Redis glob pattern: * is any bytes, ? is
// one byte, [a-c] and [^a-c] are classes, and a backslash quotes the next byte.
// It takes time proportional to len(pattern) × len(name) at worst and never allocates.
func Match[S ~string | ~[]byte](pattern string, name S) bool {
	p := 0 // most patterns start with plain bytes, and many only add a *
	for p < len(pattern) && p < len(name) && pattern[p] == name[p] && !special[pattern[p]] {
		p++
	}
	if p < len(pattern) && pattern[p] == '*' && p+1 == len(pattern) {
		return true
	}
	return (p == len(pattern) || special[pattern[p]]) && matchRest(pattern[p:], name[p:])
}

var special = [256]bool{'*': true, '?': true, '[': true, '\\': true}

func matchRest[S ~string | ~[]byte](pattern string, name S) bool {
	p, n := 0, 0
	starP, starN := -1, 0 // where to resume when the last * takes one more byte
	for n < len(name) {
		if p < len(pattern) {
			if pattern[p] == '*' {
				if p++; p == len(pattern) {
					return true
				}
				starP, starN = p, n
				continue
			}
			if next, ok := matchByte(pattern, p, name[n]); ok {
				p, n = next, n+1
				continue
			}
		}
		if starP < 0 {
			return false
		}
		starN++
		p, n = starP, starN
	}
	return strings.Trim(pattern[p:], "*") == ""
}

// MayMatch rules most names out by their first byte, at less cost than a call of Match.
func MayMatch[S ~string | ~[]byte](pattern string, name S) bool {
	return len(pattern) == 0 || len(name) == 0 || pattern[0] == name[0] || special[pattern[0]]
}

// matchByte matches c against the one-byte item at pattern[p], and returns where the item ends.
func matchByte(pattern string, p int, c byte) (next int, ok bool) {
	switch pattern[p] {
	case '?':
		return p + 1, true
	case '[':
		return matchClass(pattern, p+1, c)
	case '\\':
		if p+1 < len(pattern) {
			p++
		}
	}
	return p + 1, pattern[p] == c
}

func matchClass(pattern string, p int, c byte) (next int, ok bool) {
	negated := p < len(pattern) && pattern[p] == '^'
	if negated {
		p++
	}
	for ; p < len(pattern) && pattern[p] != ']'; p++ {
		switch {
		case pattern[p] == '\\' && p+1 < len(pattern):
			p++
			ok = ok || pattern[p] == c
		case p+2 < len(pattern) && pattern[p+1] == '-':
			ok = ok || min(pattern[p], pattern[p+2]) <= c && c <= max(pattern[p], pattern[p+2])
			p += 2
		default:
			ok = ok || pattern[p] == c
		}
	}
	return min(p+1, len(pattern)), ok != negated
}

// Literal returns the pattern that matches name and nothing else.
func Literal(name string) string { return globQuoter.Replace(name) }

var globQuoter = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
