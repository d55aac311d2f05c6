package framework

import (
	"regexp"
	"strings"
	"sync"
)

// jsonWith is the shape of a JSON object that has all these fields, at any depth. It is not parsed, since it may be cut.
func jsonWith(fields ...string) func(Element) bool {
	return func(e Element) bool {
		for _, field := range fields {
			if !strings.Contains(e.Text, `"`+field+`":`) {
				return false
			}
		}
		return strings.HasPrefix(e.Text, "{")
	}
}

// text is the shape of an element that matches a regular expression, in which \xNN is that byte.
func text(expression string) func(Element) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?s)` + expression) })
	return func(e Element) bool {
		// An expression reads UTF-8, so each byte becomes the character with its number.
		characters := make([]rune, len(e.Text))
		for i := range characters {
			characters[i] = rune(e.Text[i])
		}
		return compiled().MatchString(string(characters))
	}
}

// scored is the shape of a member whose score is in a range.
func scored(least, most float64) func(Element) bool {
	return func(e Element) bool { return least <= e.Score && e.Score <= most }
}

func both(a, b func(Element) bool) func(Element) bool {
	return func(e Element) bool { return a(e) && b(e) }
}

// The Unix times of September 2001 and of 2100.
const firstTime, lastTime = 1e9, 4.1e9

var (
	seconds      = scored(firstTime, lastTime)
	milliseconds = scored(1000*firstTime, 1000*lastTime)
	anything     = func(Element) bool { return true }
	uuid         = text(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)
