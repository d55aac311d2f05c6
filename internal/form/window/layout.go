// Package window is the stored form of a key that is kept in windows. The public package of that name is its face.
//
// All of it lies in the slot of the original key, so that one script can move elements between them:
//
//	{NAME}:2026-12-31, {NAME}:2026-W53, {NAME}:2026-12, {NAME}:5000-5999   the windows
//	{NAME}:windows   a sorted set: each window's label with its number, and at minus infinity the Signature
//	{NAME}:pending   a leaderboard's points that are not in its overall board yet
//	NAME             what has not been dealt into windows, or a leaderboard's overall board
package window

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Version is the version of the stored format.
const Version = 1

// Period is the length of a window.
type Period string

// The periods.
const (
	Day   Period = "day"
	Week  Period = "week" // an ISO week, from Monday
	Month Period = "month"
)

// Forever as Layout.Keep keeps every window.
const Forever = -1

// maxKeep keeps the dates of expiry in range.
const maxKeep = 100_000

// Kind is what the windows hold.
type Kind string

// The kinds.
const (
	Feed     Kind = "feed"     // lists, newest first
	Timeline Kind = "timeline" // sorted sets
	Board    Kind = "board"    // sorted sets whose scores add up
)

// Type returns the Redis type of the windows.
func (k Kind) Type() string {
	if k == Feed {
		return "list"
	}
	return "zset"
}

// Layout says how one key is cut into windows. Windows are numbered in order.
type Layout struct {
	Name   string
	Kind   Kind
	Period Period
	Zone   *time.Location
	IDs    int64 // in place of Period and Zone, how many ids a window has
	Keep   int   // how many windows live, with the present one
	// Appended says that the original list grew by RPUSH.
	Appended bool
}

// Validate names the first setting that is wrong.
func (l Layout) Validate() error {
	switch {
	case l.Name == "":
		return errors.New("the name is empty")
	case l.IDs < 0 || l.IDs > 0 && (l.Period != "" || l.Keep != Forever || l.Kind == Board):
		return errors.New("windows of ids are for feeds and timelines; they take a size above zero and no period, and are kept forever")
	case l.IDs > 0:
		return nil
	case l.Period != Day && l.Period != Week && l.Period != Month:
		return errors.New("the period must be day, week or month")
	case l.Zone == nil || l.Zone.String() == "Local" || l.Zone.String() == "":
		return errors.New("name the time zone, such as UTC or Asia/Shanghai; the local one differs from machine to machine")
	case l.Keep != Forever && (l.Keep < 1 || l.Keep > maxKeep):
		return fmt.Errorf("say how many windows to keep, from 1 to %d, or forever", maxKeep)
	}
	return nil
}

// Signature is what all users of the windows must agree on.
func (l Layout) Signature() string {
	if l.IDs > 0 {
		return fmt.Sprint(Version, " ", l.Kind, " ids ", l.IDs)
	}
	return fmt.Sprint(Version, " ", l.Kind, " ", l.Period, " ", l.Zone)
}

// Key returns the name of the window with this label, or of another part.
func (l Layout) Key(label string) string {
	slot := keyname.Slot(l.Name)
	_, tagged, _ := strings.Cut(l.Name, "{")
	switch {
	case strings.Index(tagged, "}") > 0:
		return l.Name + ":" + label
	case !strings.Contains(l.Name, "}"):
		return "{" + l.Name + "}:" + label
	}
	return "{" + keyname.Tag(slot) + "}" + l.Name + ":" + label
}

// Index returns the name of the sorted set that lists the windows.
func (l Layout) Index() string { return l.Key("windows") }

func (l Layout) pending() string { return l.Key("pending") }

// NameOf returns the name whose Index a key may be.
func NameOf(index string) (name string, ok bool) {
	name, _ = strings.CutSuffix(index, ":windows")
	tag, rest, _ := strings.Cut(strings.TrimPrefix(name, "{"), "}")
	for _, name := range []string{tag, rest, name} {
		if name != "" && (Layout{Name: name}).Index() == index {
			return name, true
		}
	}
	return "", false
}

// OwnerOf returns the name of which a key may be a window, or another part.
func OwnerOf(part string) (name string, ok bool) {
	return NameOf(part[:strings.LastIndex(part, ":")+1] + "windows")
}

// Number returns the window of a time.
func (l Layout) Number(at time.Time) int64 {
	year, month, day := at.In(l.Zone).Date()
	days := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / 86400
	switch l.Period {
	case Month:
		return int64(year-1970)*12 + int64(month-1)
	case Week:
		return (days + 3) / 7 // 1970 began on a Thursday
	}
	return days
}

// start returns when a window begins in a zone.
func (l Layout) start(number int64, zone *time.Location) time.Time {
	switch l.Period {
	case Month:
		return time.Date(1970, time.Month(number+1), 1, 0, 0, 0, 0, zone)
	case Week:
		number = 7*number - 3
	}
	return time.Date(1970, 1, int(number+1), 0, 0, 0, 0, zone)
}

// Label returns the last part of a window's name.
func (l Layout) Label(number int64) string {
	if l.IDs > 0 {
		first := uint64(number * l.IDs)
		return fmt.Sprint(first, "-", first+uint64(l.IDs)-1)
	}
	start := l.start(number, time.UTC)
	switch l.Period {
	case Month:
		return start.Format("2006-01")
	case Week:
		year, week := start.ISOWeek()
		return fmt.Sprintf("%d-W%02d", year, week)
	default:
		return start.Format(time.DateOnly)
	}
}

// Oldest returns the number of the oldest window that is still kept.
func (l Layout) Oldest(now time.Time) int64 {
	if l.Keep == Forever {
		return 0
	}
	return max(0, l.Number(now)-int64(l.Keep)+1)
}

// expireAt returns when a window expires in Unix milliseconds, or 0 for never.
func (l Layout) expireAt(number int64) int64 {
	if l.Keep == Forever {
		return 0
	}
	end := l.start(number+int64(l.Keep), l.Zone)
	if l.Number(end) < number+int64(l.Keep) { // the clocks skipped midnight
		end = end.Add(time.Hour)
	}
	return end.UnixMilli()
}
