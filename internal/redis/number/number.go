// Package number tells the spellings of a number that every server reads alike from those that it must judge itself.
//
// Servers read a score with strtod or with fast_float, by version and by command. They differ from each
// other and from Go on hexadecimal, underscores, spaces, NUL bytes, overflow and underflow.
package number

import "strings"

// With these bounds a score is far from what overflows or underflows a double.
const maxLength, maxExponentDigits = 64, 2

// IsPlainScore reports whether every server takes text as a score. If it does not, some server still may.
func IsPlainScore(text string) bool {
	if len(text) > maxLength {
		return false
	}
	if strings.EqualFold(text, "+inf") {
		return true
	}
	text = strings.TrimPrefix(text, "-")
	rest, ok := cutDigits(text)
	if !ok {
		return strings.EqualFold(text, "inf")
	}
	if fraction, found := strings.CutPrefix(rest, "."); found {
		rest, ok = cutDigits(fraction)
	}
	if !ok || rest == "" {
		return ok
	}
	if rest[0] != 'e' && rest[0] != 'E' {
		return false
	}
	exponent := rest[1:]
	if exponent != "" && (exponent[0] == '+' || exponent[0] == '-') {
		exponent = exponent[1:]
	}
	rest, ok = cutDigits(exponent)
	return ok && rest == "" && len(exponent) <= maxExponentDigits
}

// IsPlainBound is IsPlainScore for an end of a range, which a bracket may exclude.
func IsPlainBound(text string) bool { return IsPlainScore(strings.TrimPrefix(text, "(")) }

// cutDigits returns what follows the digits that text starts with, and whether there are any.
func cutDigits(text string) (rest string, found bool) {
	n := 0
	for n < len(text) && '0' <= text[n] && text[n] <= '9' {
		n++
	}
	return text[n:], n > 0
}

// Cursor returns the value of a cursor that a server has accepted, as strtoull reads it.
func Cursor(text string) (cursor uint64) {
	text = strings.TrimLeft(text, " \t\n\v\f\r")
	text, negative := strings.CutPrefix(strings.TrimPrefix(text, "+"), "-")
	rest, _ := cutDigits(text)
	for _, digit := range text[:len(text)-len(rest)] {
		cursor = 10*cursor + uint64(digit-'0')
	}
	if negative {
		return -cursor
	}
	return cursor
}
