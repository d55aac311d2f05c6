package web

import (
	"fmt"
	"html/template"
	"math"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

const unknown = "–"

// words returns what the templates use to write figures for people.
func words(now func() time.Time) template.FuncMap {
	return template.FuncMap{
		"count": count, "size": size, "plural": plural, "growth": growth, "load": load, "link": link, "keyPath": KeyPath, "join": strings.Join,
		"relative": func(t time.Time) string { return relative(t, now()) },
		"inDays":   func(days int) string { return now().AddDate(0, 0, days).Format(time.DateOnly) },
		"micros":   func(n int64) time.Duration { return (time.Duration(n) * time.Microsecond).Round(time.Millisecond) },
		"seconds":  func(n float64) time.Duration { return time.Duration(max(1, n)) * time.Second },
		"share":    func(part, whole float64) string { return report.Percent(part / max(whole, 1e-9)) },
		"short":    func(name string) string { return runewidth.Truncate(name, 120, "…") },
		"percent":  report.Percent,
		"list":     func(items ...any) []any { return items },
		"ofTarget": func(target string) url.Values { return url.Values{"target": {target}} },
	}
}

// whole rounds a number of any type, or the one that a pointer leads to.
func whole(number any) int64 {
	value := reflect.Indirect(reflect.ValueOf(number))
	if value.CanFloat() {
		return int64(math.Round(value.Float()))
	}
	return value.Int()
}

func count(number any) string {
	if whole(number) < 0 {
		return unknown
	}
	return config.Count(whole(number)).String()
}

func size(bytes any) string {
	if whole(bytes) < 0 {
		return unknown
	}
	return config.Size(whole(bytes)).String()
}

func plural(number any, noun string) string { return config.Count(whole(number)).Of(noun) }

// relative writes a time as "3 days ago" or "in 5 minutes".
func relative(t, now time.Time) string {
	const day = 24 * time.Hour
	gap, text := now.Sub(t).Abs(), ""
	switch {
	case gap < 10*time.Second:
		return "just now"
	case gap < 2*time.Minute:
		text = plural(gap.Seconds(), "second")
	case gap < 2*time.Hour:
		text = plural(gap.Minutes(), "minute")
	case gap < 2*day:
		text = plural(gap.Hours(), "hour")
	case gap < 90*day:
		text = plural(gap.Hours()/24, "day")
	default:
		text = plural(gap.Hours()/24/30.4, "month")
	}
	if t.After(now) {
		return "in " + text
	}
	return text + " ago"
}

// growth writes a key's change in a day: in elements, or in bytes if those stay as they are.
func growth(e *ledger.Entry) string {
	if e.Growth == nil {
		return unknown
	}
	change, write := e.Growth.ElementsPerDay, count
	if e.Type == "string" {
		write = size
	} else if whole(change) == 0 {
		change, write = e.Growth.BytesPerDay, size
	}
	switch {
	case whole(change) > 0:
		return "+" + write(change)
	case whole(change) < 0:
		return "−" + write(-change)
	}
	return "0"
}

func load(l clients.Load) string {
	if l == (clients.Load{}) {
		return "no calls"
	}
	text := fmt.Sprintf("%s calls/s, %.2f ms each", count(float64(l.Calls)/clients.Interval.Seconds()), 1000*l.Latency().Seconds())
	if l.Errors > 0 {
		text += ", " + plural(l.Errors, "error")
	}
	return text
}
