package window

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/stamp"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

// maxDealt bounds the windows that one deal fills.
const maxDealt = 10_000

// Dealer moves elements between the original key and its windows. Each step is one
// script, so it keeps no state and may be killed at any point.
type Dealer struct {
	Windows
	// By says where an element's time or id stands.
	By stamp.Source
	// Execute moves elements. Without it they are only counted.
	Execute  bool
	Throttle throttle.Work
}

// Tally counts what has moved, or would.
type Tally struct {
	Key      string   `json:"key"` // escaped
	Elements int64    `json:"elements"`
	Windows  []Window `json:"windows"`
	// Expired and Unplaced elements stay in the original key: their window is no longer kept, or they have no time or id.
	Expired  int64 `json:"expired"`
	Unplaced int64 `json:"unplaced"`
}

// Window is one row of a Tally.
type Window struct {
	Key      string `json:"key"` // escaped
	Elements int64  `json:"elements"`
}

func (d *Dealer) ask(ctx context.Context, call *upstream.Call) (resp.Value, error) {
	err := d.Throttle.Do(ctx, 0, func() error { return upstream.RunAll(ctx, d.Conn, call) })
	return call.Reply, err
}

func (d *Dealer) size(ctx context.Context, key string) (int64, error) {
	reply, err := d.ask(ctx, upstream.Keyed(command.VerbsByType[d.Kind.Type()].Length, key))
	return reply.Int, err
}

// position returns an element's id, or its time in microseconds.
func (d *Dealer) position(name, value string) (at int64, ok bool) {
	text := d.By.Text(d.Kind.Type(), name, value)
	if d.IDs == 0 {
		at, ok := stamp.Time(text, d.Zone)
		return at.UnixMicro(), ok
	}
	id, err := strconv.ParseInt(text, 10, 64)
	if f, floatErr := strconv.ParseFloat(text, 64); err != nil && floatErr == nil && f >= 0 && f < 1<<63 {
		id, err = int64(f), nil
	}
	return id, err == nil && id >= 0
}

// place returns the window of an element.
func (d *Dealer) place(name, value string) (number int64, ok bool) {
	at, ok := d.position(name, value)
	if d.IDs == 0 {
		return d.Number(time.UnixMicro(at)), ok
	}
	return at / d.IDs, ok
}

// page returns elements of the original, newest or highest first: items, or members each with its score.
func (d *Dealer) page(ctx context.Context, skip, n int64) ([]string, error) {
	call := upstream.FromEnd(d.Name, d.Appended, skip, n)
	if d.Kind == Timeline {
		call = upstream.Keyed("zrevrange", d.Name, skip, skip+n-1, "withscores")
	}
	reply, err := d.ask(ctx, call)
	items := reply.Strings()
	if d.Kind == Feed && d.Appended {
		slices.Reverse(items)
	}
	return items, err
}

// batch is the elements of one page that go to one window.
type batch struct {
	number int64
	items  []string
}

// deal is the state of one Deal.
type deal struct {
	*Dealer
	Tally
	counts   map[int64]int64
	previous int64 // the window of the list's last item, or -1
}

// Deal moves the original's elements into windows, newest first, so that Latest gives the same at every
// moment. A list keeps its order: an item without a time goes where the one before it went, and the
// first that is too old stays with all after it.
func (d *Dealer) Deal(ctx context.Context) (Tally, error) {
	run := deal{Dealer: d, Tally: Tally{Key: keyname.Escape(d.Name), Windows: []Window{}}, counts: map[int64]int64{}, previous: -1}
	err := run.all(ctx)
	for _, number := range slices.Sorted(maps.Keys(run.counts)) {
		run.Tally.Windows = append(run.Tally.Windows, Window{keyname.Escape(d.Key(d.Label(number))), run.counts[number]})
	}
	return run.Tally, err
}

func (d *deal) all(ctx context.Context) error {
	if _, err := d.Latest(ctx, 1); err != nil { // it checks the signature
		return err
	}
	total, err := d.size(ctx, d.Name)
	if err != nil {
		return err
	}
	var size upstream.Page
	var items []string
	for stalls := 0; d.Elements+d.Expired+d.Unplaced < total; {
		skip, before := d.Expired+d.Unplaced, d.Elements+d.Expired+d.Unplaced
		if !d.Execute {
			skip += d.Elements
		}
		if items, err = d.page(ctx, skip, int64(size.Next(items))); err != nil || len(items) == 0 {
			return err
		}
		batches, blocked := d.sort(items)
		whole, err := d.move(ctx, batches)
		if err != nil {
			return err
		}
		if whole && blocked != nil {
			*blocked = total - d.Elements
		}
		if stalls++; d.Elements+d.Expired+d.Unplaced > before {
			stalls = 0
		} else if stalls > 100 {
			return errors.New("clients keep changing the newest elements; move them to the window package first")
		}
		d.Throttle.Show(progress.State{Label: "dealing " + d.Key, Done: d.Elements, Total: total})
	}
	return nil
}

// sort groups a page by window. If an item of a list cannot move, it also returns the count that the rest belongs to.
func (d *deal) sort(items []string) (batches []batch, blocked *int64) {
	oldest := d.Oldest(time.Now())
	for len(items) > 0 {
		name, width := "", 1
		if d.Kind == Timeline {
			name, width = items[0], 2
		}
		element := items[:width]
		items = items[width:]
		number, placed := d.place(name, element[width-1])
		if !placed && d.Kind == Feed && d.previous >= 0 {
			number, placed = d.previous, true
		}
		if !placed || number < oldest {
			count := map[bool]*int64{true: &d.Expired, false: &d.Unplaced}[placed]
			if d.Kind == Feed {
				return batches, count
			}
			*count++
			continue
		}
		i := slices.IndexFunc(batches, func(h batch) bool { return h.number == number })
		if i < 0 || d.Kind == Feed && number != d.previous {
			i, batches = len(batches), append(batches, batch{number: number})
		} else if d.Kind == Feed {
			i = len(batches) - 1
		}
		batches[i].items, d.previous = append(batches[i].items, element...), number
	}
	return batches, nil
}

// move moves batches in order, and reports whether all of each has moved.
func (d *deal) move(ctx context.Context, batches []batch) (whole bool, err error) {
	whole = true
	for _, h := range batches {
		if d.counts[h.number] == 0 && len(d.counts) == maxDealt {
			return false, fmt.Errorf("it would fill more than %d windows; choose larger ones", maxDealt)
		}
		n := len(h.items)
		if d.Kind == Timeline {
			n /= 2
		}
		moved := int64(n)
		if d.Execute {
			if err := d.Throttle.Do(ctx, n, func() error {
				reply, err := d.write(ctx, "deal", h.number, nil, h.items)
				moved = reply.Int
				return err
			}); err != nil {
				return false, err
			}
		}
		if moved > 0 {
			d.Elements, d.counts[h.number] = d.Elements+moved, d.counts[h.number]+moved
		}
		if whole = whole && moved == int64(n); !whole && d.Kind == Feed {
			break
		}
	}
	return whole, nil
}
