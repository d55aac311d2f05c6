package keyname

import "strings"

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
