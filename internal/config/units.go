package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// Size is a number of bytes, written as 512, 10kb or 1.5mb. As in redis.conf, 1kb is 1,024 bytes.
type Size int64

// Common sizes.
const (
	KB Size = 1 << (10 * (iota + 1))
	MB
	GB
)

var (
	sizeForm = regexp.MustCompile(`(?i)^\d{1,12}(\.\d+)? ?([kmgt]i?)?b?$`)
	// grouped is a number that may as well be read with a thousands separator.
	grouped   = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}(\D|$)`)
	countForm = regexp.MustCompile(`^(\d+|\d{1,3}(,\d{3})+|\d{1,3}(_\d{3})+)$`)
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := units.RAMInBytes(string(text))
	switch {
	case grouped.Match(text):
		return fmt.Errorf("%q could be a fraction or a thousand times more; write it without the dot, in a smaller unit if need be", text)
	case err != nil || n <= 0 || !sizeForm.Match(text):
		return fmt.Errorf("%q is not a size above zero; write it like 512, 10kb or 1.5mb", text)
	}
	*s = Size(n)
	return nil
}

// String returns the size for people: "10 KB", "1.5 MB", "312 MB".
func (s Size) String() string {
	value, unit := float64(s), 0
	names := [...]string{"B", "KB", "MB", "GB", "TB", "PB"}
	for ; (value >= 1024 || value <= -1024) && unit < len(names)-1; unit++ {
		value /= 1024
	}
	decimals := 1
	if value >= 100 {
		decimals = 0
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', decimals, 64), ".0") + " " + names[unit]
}

// Count is a number of things, written as 5000, 5,000 or 5_000.
type Count int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Count) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(strings.NewReplacer(",", "", "_", "").Replace(string(text)), 10, 64)
	if err != nil || n <= 0 || !countForm.Match(text) {
		return fmt.Errorf("%q is not a whole number above zero; write it like 5000", text)
	}
	*c = Count(n)
	return nil
}

// String returns the count for people: "2,600,000".
func (c Count) String() string {
	text := strconv.FormatInt(int64(c), 10)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// Percent is a share, written as 30%.
type Percent float64

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Percent) UnmarshalText(text []byte) error {
	number, signed := strings.CutSuffix(string(text), "%")
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	switch {
	case err != nil || !(n > 0 && n <= 100):
		return fmt.Errorf("%q is not a share above 0 and up to 100%%; write it like 30%%", text)
	case !signed && n <= 1:
		return fmt.Errorf("%q could be a fraction or a percentage; write it with its sign, like 30%%", text)
	}
	*p = Percent(n)
	return nil
}

// Of returns that share of whole.
func (p Percent) Of(whole float64) float64 { return whole * float64(p) / 100 }

func (p Percent) String() string { return strconv.FormatFloat(float64(p), 'f', -1, 64) + "%" }

// Of returns the count with a noun, such as "1 key" or "5,000 keys".
func (c Count) Of(noun string) string {
	if c != 1 {
		noun += "s"
	}
	return c.String() + " " + noun
}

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
