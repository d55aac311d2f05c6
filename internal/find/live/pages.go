package live

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

// page is a batch of keys, whose names share one buffer.
type page struct {
	items  []item
	names  []byte
	cursor string // where SCAN goes on after it; empty at the end
}

// read replaces the page's keys by those of the next n replies that keep accepts.
func (pg *page) read(c *conn, n int64, keep func(name []byte) bool) error {
	pg.names, pg.items = pg.names[:0], pg.items[:0]
	for ; n > 0 && c.err == nil; n-- {
		if name := c.next(whole).text; c.err == nil && keep(name) {
			// If the buffer moves, earlier names stay valid in the old one.
			pg.names = append(pg.names, name...)
			pg.items = append(pg.items, item{Key: find.Key{Name: pg.names[len(pg.names)-len(name):]}})
		}
	}
	return c.err
}

// pages scans from w.cursor to the end of a database, and moves w.cursor as pages reach the sink.
//
// Small requests keep other clients from waiting, but leave the server idle between them. So
// each page goes in two, and the server works on one while we read the reply to the other:
//
//	the head: the basics of the page's first keys, and SCAN for the next page
//	the tail: the basics of its other keys
func (w *walker) pages(ctx context.Context, db int) error {
	p := w.prober
	defer p.closeWith(ctx)()
	if err := p.use(db); err != nil {
		return fmt.Errorf("select database %d: %w", db, err)
	}
	previous, current, next := &page{cursor: w.cursor}, &page{cursor: w.cursor}, &page{}
	for size := max(1, w.pageSize/2); w.cursor != ""; previous, current, next = current, next, previous {
		if err := cmp.Or(w.rate.Wait(ctx, len(current.items)), w.pacer.Wait(ctx, 0)); err != nil {
			return err
		}
		w.mark(current.items)
		cut, began, tailQuestions := len(current.items)/4, time.Now(), len(p.pending)
		p.askBasics(current.items[:cut])
		if current.cursor != "" {
			p.send("SCAN", current.cursor, "COUNT", strconv.Itoa(size))
		}
		headQuestions := len(p.pending) - tailQuestions
		if err := p.firstAnswers(tailQuestions); err != nil {
			return err
		}

		readHead := func() error {
			err := p.firstAnswers(headQuestions)
			if next.items, next.cursor = next.items[:0], ""; err == nil && current.cursor != "" {
				err = w.readScan(next)
			}
			w.pacer.Observe(time.Since(began))
			return err
		}
		chosen := w.choose(p, previous.items)
		if len(chosen) > 0 { // their details need the connection to themselves
			if err := readHead(); err != nil {
				return err
			}
			if err := w.detail(ctx, p, chosen); err != nil {
				return err
			}
		}
		p.askBasics(current.items[cut:])
		p.flush()
		sinkBegan := time.Now()
		if err := w.deliver(previous.items); err != nil {
			return err
		}
		w.cursor, size = previous.cursor, w.nextSize(previous.items, size)
		if began = began.Add(time.Since(sinkBegan)); len(chosen) == 0 { // a slow sink is not a slow server
			if err := readHead(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *walker) readScan(into *page) error {
	cursor, n, err := w.prober.cursor()
	if err != nil && w.prober.err == nil && !transient(err) {
		return fmt.Errorf("the server refuses SCAN; allow this user +scan, or scan a dump (%w)", err)
	} else if err != nil {
		return err
	}
	if cursor != "0" {
		into.cursor = cursor
	}
	return into.read(w.prober.conn, n, func(name []byte) bool { return w.slots == nil || w.slots.belongsTo(w.index, name) })
}

// nextSize shrinks the page where keys are dear to measure, as MEMORY USAGE walks their elements.
func (w *walker) nextSize(items []item, size int) int {
	const dearKey = 5 // cheap keys
	cost := len(items)
	for i := range items {
		if w.prober.maybeSampled(&items[i]) {
			cost += dearKey - 1
		}
	}
	if cost == 0 {
		return size
	}
	return max(1, w.pageSize*len(items)/cost)
}

// choose returns the items that deserve more than their basics. They are valid until the next call.
func (w *walker) choose(p *prober, items []item) []*item {
	w.chosen = w.chosen[:0]
	for i := range items {
		it := &items[i]
		if it.fate == present && (w.largest.admits(it.MemoryBytes) || w.All || p.maybeSampled(it) || w.needsCount(&it.Key) || w.anchorSet.mayHave(it) || w.mayBeManifest(it)) {
			w.chosen = append(w.chosen, it)
		}
	}
	return w.chosen
}

// detail gives chosen items the figures that take further commands.
func (w *walker) detail(ctx context.Context, p *prober, chosen []*item) error {
	// After a deep measurement, other clients get the server for as long as it took.
	if err := p.examine(chosen, func(took time.Duration) error { return sleep(ctx, min(took, 2*time.Millisecond)) }); err != nil {
		return err
	}
	harmless := p.noTouch || p.info["role"] == "slave" // a replica evicts nothing
	chosen = slices.DeleteFunc(chosen, func(it *item) bool {
		if w.anchorSet.mayHave(it) {
			p.ask(anchorCommand, it)
			return false
		}
		if w.mayBeManifest(it) {
			p.ask(manifestCommand, it)
		}
		return it.fate != present || !harmless && !w.Touch && !w.needsCount(&it.Key)
	})
	if !harmless {
		w.touched += int64(len(chosen))
	}
	if err := p.count(chosen); err != nil {
		return err
	}
	return w.weigh(ctx, p, chosen)
}

// deliver gives measured items to the sink.
func (w *walker) deliver(items []item) error {
	before := w.added
	for i := range items {
		switch it := &items[i]; {
		case it.fate == elsewhere && w.slots != nil:
			w.slots.unsettle(it.Name)
		case it.fate == vanished || w.recent.repeats(it.DB, it.Name):
		case it.fate == elsewhere:
			w.foreign++
		case it.fate == forbidden:
			w.forbidden++
		default:
			if err := w.sink.Add(&it.Key); err != nil {
				return sinkError{err}
			}
			if w.added++; it.Estimated && !it.seenWhole {
				w.sampled++
			}
			w.slots.record(it.DB, it.Name)
		}
	}
	w.Progress.Update(progress.State{Label: "Scanning", Done: w.done.Add(w.added - before), Total: w.total.Load(), Note: w.pacer.Reason()})
	return nil
}
