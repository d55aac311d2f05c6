package window

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	form "github.com/keytamer-dev/keytamer/internal/form/window"
)

// Feed is a list in windows.
type Feed struct{ windows }

// NewFeed returns the feed of a name. It does no I/O, so one can be made for each request.
func NewFeed(rdb redis.UniversalClient, name string, opts Options) (Feed, error) {
	w, err := open(rdb, name, form.Feed, opts)
	return Feed{w}, err
}

// Add makes item the newest of the window that holds at.
func (f Feed) Add(ctx context.Context, at time.Time, item string) error {
	number, err := f.ofTime(at)
	if err != nil {
		return err
	}
	return f.stored.Add(ctx, number, item)
}

// AddByID is Add for windows of ids.
func (f Feed) AddByID(ctx context.Context, id int64, item string) error {
	number, err := f.ofID(id)
	if err != nil {
		return err
	}
	return f.stored.Add(ctx, number, item)
}

// Latest returns the newest n items, newest first, as one snapshot across the windows.
func (f Feed) Latest(ctx context.Context, n int) ([]string, error) { return f.stored.Latest(ctx, n) }

// Entry is a member and its score.
type Entry struct {
	Member string
	Score  float64
}

// Timeline is a sorted set in windows.
type Timeline struct{ windows }

// NewTimeline returns the timeline of a name. It does no I/O.
func NewTimeline(rdb redis.UniversalClient, name string, opts Options) (Timeline, error) {
	w, err := open(rdb, name, form.Timeline, opts)
	return Timeline{w}, err
}

// Add sets a member's score in the window that holds at.
func (t Timeline) Add(ctx context.Context, at time.Time, member string, score float64) error {
	number, err := t.ofTime(at)
	if err != nil {
		return err
	}
	return t.stored.Add(ctx, number, formatScore(score), member)
}

// AddByID is Add for windows of ids.
func (t Timeline) AddByID(ctx context.Context, id int64, member string, score float64) error {
	number, err := t.ofID(id)
	if err != nil {
		return err
	}
	return t.stored.Add(ctx, number, formatScore(score), member)
}

// Latest returns n members as one snapshot: those of the newest window first, and in a window
// the highest score first. A member of several windows comes once, from the newest.
func (t Timeline) Latest(ctx context.Context, n int) ([]Entry, error) {
	items, err := t.stored.Latest(ctx, n)
	entries := make([]Entry, len(items)/2)
	for i := range entries {
		entries[i] = Entry{items[2*i], parseScore(items[2*i+1])}
	}
	return entries, err
}

func formatScore(score float64) string { return strconv.FormatFloat(score, 'g', -1, 64) }

func parseScore(text string) float64 {
	score, _ := strconv.ParseFloat(text, 64) // the server printed it
	return score
}
