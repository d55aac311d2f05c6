// Package window keeps a list or sorted set that would grow without end in one key for each
// day, week or month. Old windows expire by themselves, and reads span them.
//
// A [Feed] replaces a list, a [Timeline] a sorted set scored by time or id, and a [Board] a
// leaderboard. Each works on a single server and on a cluster, where all its keys share one slot,
// and is safe for concurrent use. A write is never repeated, so after a time-out its outcome is unknown.
//
// A key of the same name that exists already is taken over: its elements count as the oldest.
// The command "keytamer window deal" moves them into windows, and "keytamer window gather" back.
package window

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	form "github.com/keytamer-dev/keytamer/internal/form/window"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
)

// Period is the length of a window.
type Period = form.Period

// The periods. A Week is an ISO week, from Monday.
const (
	Day   = form.Day
	Week  = form.Week
	Month = form.Month
)

// Forever as Options.Keep keeps every window.
const Forever = form.Forever

// MaxLatest is the most elements that Latest and Top return.
const MaxLatest = form.MaxLatest

// ErrExpired is what a write returns if its window is no longer kept. Nothing is written.
var ErrExpired = form.ErrExpired

// Options say how a key is cut into windows. Period, Zone and Keep have no defaults. Redis
// remembers the period and zone, and refuses a program that comes with others.
type Options struct {
	// Period is Day, Week or Month.
	Period Period
	// Zone says where a day begins. It cannot be time.Local.
	Zone *time.Location
	// Keep is how many windows live, the present one included, or Forever.
	Keep int
	// IDs makes windows of so many consecutive ids, in place of Period and Zone. Keep must be Forever.
	IDs int64
	// Appended says that the list which a Feed takes over grew by RPUSH, and not by LPUSH.
	Appended bool
	// Overall gives a Board an overall board, which RollUp brings up to date.
	Overall bool
}

// windows is what the three kinds share.
type windows struct{ stored form.Windows }

func open(rdb redis.UniversalClient, name string, kind form.Kind, o Options) (windows, error) {
	layout := form.Layout{Name: name, Kind: kind, Period: o.Period, Zone: o.Zone, IDs: o.IDs, Keep: o.Keep, Appended: o.Appended}
	if err := layout.Validate(); err != nil {
		return windows{}, fmt.Errorf("windows of %q: %w", name, err)
	}
	return windows{form.Windows{Layout: layout, Conn: &goredis.Conn{Client: rdb}}}, nil
}

// Key returns the name of the window that holds a time, for commands that this package lacks.
// It is empty if the windows are ranges of ids.
func (w windows) Key(at time.Time) string {
	number, err := w.ofTime(at)
	if err != nil {
		return ""
	}
	return w.stored.Key(w.stored.Label(number))
}

func (w windows) ofTime(at time.Time) (int64, error) {
	switch {
	case w.stored.IDs > 0:
		return 0, errors.New("these windows are ranges of ids; use AddByID")
	case at.Year() < 1971 || at.Year() > 9999:
		return 0, fmt.Errorf("the time %s is not between 1971 and 9999", at)
	}
	return w.stored.Number(at), nil
}

func (w windows) ofID(id int64) (int64, error) {
	if w.stored.IDs == 0 || id < 0 {
		return 0, errors.New("AddByID needs Options.IDs, and an id that is not negative")
	}
	return id / w.stored.IDs, nil
}
