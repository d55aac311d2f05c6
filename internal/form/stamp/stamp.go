// Package stamp finds the time of an element: in its score, its name, its value or a field of its JSON.
package stamp

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Forms lists what Parse reads, for a flag's help.
const Forms = "score, name, value, name:REGEXP, value:REGEXP or json:FIELD"

// Source says where in an element a time or a number stands.
type Source struct {
	part    string // "score", "name", "value" or "json"
	pattern *regexp.Regexp
	path    []string
}

// Parse reads one of Forms. A regular expression's first group counts, or else its whole match.
// A field may be a path with dots. Of a set or sorted set, name, value and JSON all mean the member.
func Parse(text string) (Source, error) {
	part, detail, detailed := strings.Cut(text, ":")
	s := Source{part: part}
	var err error
	switch {
	case !detailed && (part == "score" || part == "name" || part == "value"):
	case detail != "" && part == "json":
		s.path = strings.Split(detail, ".")
	case detail != "" && (part == "name" || part == "value"):
		s.pattern, err = regexp.Compile(detail)
	default:
		err = fmt.Errorf("%q is not one of %s", text, Forms)
	}
	return s, err
}

// IsScore reports whether the source is a sorted set's score. Of a stream's entry, that is the time in its id.
func (s Source) IsScore() bool { return s.part == "score" }

// Check returns an error if elements of this type have no such part.
func (s Source) Check(keyType string) error {
	if s.IsScore() && keyType != "zset" && keyType != "stream" {
		return errors.New("only a sorted set has scores; say where the time stands with --time, such as json:created_at")
	}
	return nil
}

// Text returns what stands at the source. The name and value are as in a hash: a sorted
// set's member and score, or for a list no name and the item.
func (s Source) Text(keyType, name, value string) string {
	text := value
	if s.part != "score" && keyType != "list" && (s.part == "name" || keyType != "hash") {
		text = name
	}
	if s.pattern != nil {
		match := s.pattern.FindStringSubmatch(text)
		if match == nil {
			return ""
		}
		return match[min(1, len(match)-1)]
	}
	for _, step := range s.path {
		var object map[string]json.RawMessage
		if json.Unmarshal([]byte(text), &object) != nil {
			return ""
		}
		text = string(object[step])
	}
	if s.path != nil {
		_ = json.Unmarshal([]byte(text), &text) // anything but a string stays as it is
	}
	return text
}

var layouts = []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02 15:04:05Z07:00", time.DateTime, time.DateOnly, "20060102", "20060102150405"}

// A number is a Unix time if it lies from the first of these seconds up to the last.
const firstUnix, lastUnix = 1_000_000_000, 4_102_444_800

// Span is the numbers from From up to, but without, To.
type Span struct{ From, To float64 }

// UnixSpans returns the numbers that Time reads as Unix times: a span for each unit, in rising order.
// Unless before is zero, they are those of earlier times.
func UnixSpans(before time.Time) (spans []Span) {
	for perSecond := int64(1); perSecond <= 1e9; perSecond *= 1000 {
		to := lastUnix * perSecond
		if !before.IsZero() && before.Unix() < lastUnix {
			to = max(before.Unix(), firstUnix)*perSecond + int64(before.Nanosecond())/(1e9/perSecond)
		}
		spans = append(spans, Span{float64(firstUnix * perSecond), float64(to)})
	}
	return spans
}

// Time reads a date, or Unix time in seconds, milliseconds, microseconds or nanoseconds. A number counts
// only if it lies between September 2001 and 2100, where the units cannot be confused with each
// other, or with a small count. A date without an offset is in the given zone.
func Time(text string, zone *time.Location) (time.Time, bool) {
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		for perSecond := int64(1); perSecond <= 1e9; perSecond *= 1000 {
			if seconds := whole / perSecond; seconds >= firstUnix && seconds < lastUnix {
				return time.Unix(seconds, whole%perSecond*(1e9/perSecond)), true
			}
		}
	} else if n, err := strconv.ParseFloat(text, 64); err == nil && n >= 1e9 && n < 5e18 {
		return Time(strconv.FormatInt(int64(n), 10), zone)
	}
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, text, zone); err == nil && t.Year() >= 1971 && t.Year() < 2100 {
			return t, true
		}
	}
	return time.Time{}, false
}
