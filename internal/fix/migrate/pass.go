package migrate

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

const (
	// roundNames is how many names one round copies or compares.
	roundNames = 8 * bucket.Batch
	// pagesBesideWork is how many pages have about that many names.
	pagesBesideWork = 2
	// A round sums up to roundPages pages of each side, or about roundSums elements.
	roundPages, roundSums = 16, 4096
)

type passKind int

const (
	backfill passKind = iota // copies what the old side has
	check                    // compares both sides
	repair                   // compares, and copies what differs
)

// pass is a walk over a key, done a round at a time so that journals are drained between rounds.
// After an error it can go on.
//
// A backfill collects the old side's names and copies them. A verify first sums up each side. Only
// if the sums differ, as they do under writes, does it collect the names in question and compare them.
type pass struct {
	kind     passKind
	store    bucket.Store
	anchor   *bucket.Anchor  // as at its start
	controls bucket.Controls // as at its start
	servers  []string        // as at its start
	home     string          // the server of its anchor, if it is a verify
	verdict  Verdict
	endedAt  time.Time // when it had compared everything

	fieldTTLs bool
	sums      *sums // nil in a backfill
	summing   bool
	side      bucket.Side // whose names it collects
	scanners  [2]*bucket.BulkScanner
	// It works on the held names, and meanwhile collects the next.
	held, collected heldNames

	total   int64 // the elements at its start
	scanned int64 // since it began summing or collecting
}

// newPass begins a pass. The anchor must have been pushed, so that every write from now on is journaled.
func (m *Migrator) newPass(ctx context.Context, a *bucket.Anchor, controls bucket.Controls, kind passKind) (*pass, error) {
	p := &pass{kind: kind, store: m.store, anchor: a, controls: controls, verdict: Verdict{Key: keyname.Escape(a.Key)}}
	var err error
	if p.servers, err = m.serversOf(ctx, a); err != nil {
		return nil, err
	}
	if p.total, err = m.store.Raw(a, bucket.Old).Len(ctx); err != nil {
		return nil, err
	}
	if kind != backfill {
		if p.home, err = m.store.Locate(ctx, a); err != nil {
			return nil, err
		}
		p.store, p.sums, p.summing = m.store.On(controls, p.home), newSums(a.Type, p.total), true
	} else if a.Type == "hash" && a.Old.Whole() {
		if p.fieldTTLs, err = m.hasFieldTTLs(ctx, bucket.Lane{Anchor: a}.Bucket(0)); err != nil {
			return nil, err
		}
	}
	p.rewind()
	return p, nil
}

// hasFieldTTLs reports whether the server of a hash lets fields have TTLs of their own, which a copy must not lose.
func (m *Migrator) hasFieldTTLs(ctx context.Context, key string) (bool, error) {
	err := upstream.RunAll(ctx, m.conn, upstream.Keyed("httl", key, "fields", "1", ""))
	switch {
	case err != nil && strings.Contains(err.Error(), "unknown command"):
		return false, nil
	case topology.Refused(err):
		return false, refusef("cannot tell whether fields have TTLs of their own, which a split would lose (%v); allow this user HTTL", err)
	}
	return true, err
}

func (p *pass) rewind() {
	for _, side := range p.anchor.Sides() {
		p.scanners[side] = p.store.BulkScanner(p.anchor, side)
	}
}

// covers reports whether the pass is of the move that a describes.
func (p *pass) covers(a *bucket.Anchor) bool {
	return a.ID == p.anchor.ID && a.Moving() && a.New.ID == p.anchor.New.ID && a.Keep == p.anchor.Keep
}

// progress says how far the pass has come. Reading a name is a quarter of the work on it.
func (p *pass) progress() progress.State {
	state := progress.State{Label: "copying", Done: p.scanned - int64(p.held.left()+p.collected.left())*3/4}
	if p.kind != backfill { // it reads two sides
		state.Label, state.Done = "verifying", state.Done/2
		if !p.summing {
			state.Label = "verifying what has changed"
		}
	}
	state.Total = max(p.total, state.Done)
	return state
}

// advance does one round, of about so many elements if it sums. It returns how many elements of the job's rate that has used.
func (p *pass) advance(ctx context.Context, share int) (elements int, finished bool, err error) {
	switch {
	case p.summing && (!p.scanners[bucket.Old].Done() || !p.scanners[bucket.New].Done()):
		elements, err = p.sum(ctx, share)
	case p.summing && p.sums.agree():
		finished = true
	case p.summing:
		p.summing, p.scanned = false, 0
		p.rewind()
	case p.held.left() > 0:
		elements, err = p.workAndCollect(ctx)
	case p.collecting():
		elements, err = p.collect(ctx)
	case p.collected.left() > 0:
		p.held, p.collected = p.collected, p.held
		p.held.sort()
	case p.kind != backfill && p.side == bucket.Old:
		p.side = bucket.New
	default:
		finished = true
	}
	return elements, finished, err
}

// sum adds some pages of each side to the sums. The sides are read side by side, so that the server
// scans one while this process takes in the other. An element that is read on both counts as one.
func (p *pass) sum(ctx context.Context, share int) (elements int, err error) {
	var read [2]int
	var sides errgroup.Group
	for _, side := range p.anchor.Sides() {
		sides.Go(func() error {
			for page := 0; page < roundPages && read[side] < share && !p.scanners[side].Done(); page++ {
				items, err := p.scanners[side].Next(ctx)
				if err != nil {
					return err
				}
				read[side] += p.sums.add(side, items)
			}
			return nil
		})
	}
	err = sides.Wait()
	elements = read[bucket.Old] + read[bucket.New]
	p.verdict.Checked += int64(read[bucket.Old])
	p.scanned += int64(elements)
	return elements / 2, err
}

// collecting reports whether there are more names, and room for them.
func (p *pass) collecting() bool { return !p.scanners[p.side].Done() && !p.collected.full() }

// workAndCollect does one round of work, and collects about as many names beside it, for the same reason as in sum.
func (p *pass) workAndCollect(ctx context.Context) (int, error) {
	var read int
	var collector errgroup.Group
	collector.Go(func() error {
		for page := 0; page < pagesBesideWork && p.collecting(); page++ {
			elements, err := p.collect(ctx)
			if err != nil {
				return err
			}
			read += elements
		}
		return nil
	})
	worked, err := p.work(ctx)
	err = cmp.Or(err, collector.Wait())
	return worked + read, err
}

// collect takes the names of one page that are to be copied or compared.
func (p *pass) collect(ctx context.Context) (elements int, err error) {
	items, err := p.scanners[p.side].Next(ctx)
	for element := range slices.Chunk(items, p.anchor.ItemsPerElement()) {
		elements++
		if name := element[0]; p.sums == nil || p.sums.suspect(name) {
			p.collected.add(name, p.anchor.Order(name))
		}
	}
	p.scanned += int64(elements)
	if p.kind == backfill {
		return 0, err
	}
	return elements / 2, err
}

func (p *pass) work(ctx context.Context) (int, error) {
	round := p.held.peek(roundNames)
	var transfers []bucket.Transfer
	for _, name := range round {
		lane := bucket.Lane{Anchor: p.anchor, Side: bucket.Old, Number: p.anchor.LaneOf(p.anchor.Place(name))}
		if len(transfers) == 0 || transfers[len(transfers)-1].Owner != lane {
			transfers = append(transfers, bucket.Transfer{Owner: lane, Sorted: true, NoFieldTTLs: p.fieldTTLs, SeenOnOther: p.side == bucket.New})
		}
		t := &transfers[len(transfers)-1]
		t.Names = append(t.Names, name)
	}
	work := p.store.Copy
	if p.kind != backfill {
		work = p.compare
	}
	if err := work(ctx, transfers); err != nil {
		return 0, err
	}
	p.held.drop(roundNames)
	return len(round), nil
}

func (p *pass) compare(ctx context.Context, transfers []bucket.Transfer) error {
	differences, err := p.store.Compare(ctx, transfers)
	if err != nil {
		return err
	}
	if p.kind == repair {
		byOwner := map[bucket.Lane][]string{}
		for _, d := range differences {
			byOwner[d.Owner] = append(byOwner[d.Owner], d.Name)
		}
		transfers = transfers[:0]
		for owner, names := range byOwner {
			transfers = append(transfers, bucket.Transfer{Owner: owner, Names: names, NoFieldTTLs: p.fieldTTLs})
		}
		if err := p.store.Copy(ctx, transfers); err != nil {
			return err
		}
	}
	for _, d := range differences {
		// Both walks meet an element that both sides have, unless the first has repaired it.
		if d.Kind != bucket.Changed || p.side == bucket.Old || p.kind == repair {
			p.verdict.add(d)
		}
	}
	return nil
}
