package keyname

import (
	"iter"
	"strings"
)

// FixedStart returns the bytes that a pattern begins with before its first wildcard or backslash. Every name that matches begins so.
func FixedStart(pattern string) string {
	if end := strings.IndexAny(pattern, `*?[\`); end >= 0 {
		return pattern[:end]
	}
	return pattern
}

// MayOverlap reports whether a name may match both patterns. It judges by their starts alone.
func MayOverlap(a, b string) bool {
	a, b = FixedStart(a), FixedStart(b)
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}

// Items yields the parts of a pattern in order: each is a star, or a pattern that matches one byte.
func Items(pattern string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for p := 0; p < len(pattern); {
			next, _ := matchByte(pattern, p, 0)
			if !yield(pattern[p:next]) {
				return
			}
			p = next
		}
	}
}
