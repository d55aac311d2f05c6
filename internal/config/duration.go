package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Duration is a length of time, written as 500ms, 3s, 12h, 30d or 1d12h.
type Duration time.Duration

const day = 24 * time.Hour

var dayForm = regexp.MustCompile(`^(\d{1,5}(?:\.\d+)?)d(.*)$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	rest, days := strings.ReplaceAll(string(text), " ", ""), 0.0
	if parts := dayForm.FindStringSubmatch(rest); parts != nil {
		days, _ = strconv.ParseFloat(parts[1], 64) // the expression has checked it
		rest = "0s" + parts[2]
	}
	n, err := time.ParseDuration(rest)
	if n += time.Duration(days * float64(day)); err != nil || n <= 0 {
		return fmt.Errorf("%q is not a time above zero with its unit; write it like 500ms, 3s, 10m, 12h or 30d", text)
	}
	*d = Duration(n)
	return nil
}

// String returns the duration as it can be written: "30d", "1h30m", "2.5s".
func (d Duration) String() string {
	n := time.Duration(d)
	switch {
	case n == 0 || n%time.Minute != 0:
		return n.String()
	case n%day == 0:
		return strconv.FormatInt(int64(n/day), 10) + "d"
	case n%time.Hour == 0:
		return strings.TrimSuffix(n.String(), "0m0s")
	}
	return strings.TrimSuffix(n.String(), "0s")
}
