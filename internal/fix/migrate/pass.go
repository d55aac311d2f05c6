package migrate

import (
	"cmp"
	"context"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// A pass sorts names by bucket before it copies them, so that a script makes a few large
	// writes and not 128 small ones. These bound the names that it holds meanwhile.
	heldNames = 3 << 16
	heldBytes = 6 << 20
	// roundNames is how many names one round copies or compares.
	roundNames = 8 * bucket.Batch
	maxSamples = 3
)

// Verdict is what a verify has found in one key.
type Verdict struct {
	Key     string `json:"key"`
	Checked int64  `json:"checked"`
	// Missing, Extra and Changed count the elements in which a follower differs from its owner.
	Missing int64    `json:"missing"`
	Extra   int64    `json:"extra"`
	Changed int64    `json:"changed"`
	Samples []Sample `json:"samples,omitempty"` // at most three, of different kinds if there are
	// Tampered names the sides whose buckets do not hold what their guards have counted.
	// Something other than keytamer has changed or removed those buckets.
	Tampered []string `json:"tampered,omitempty"`
	Repaired bool     `json:"repaired,omitempty"`
}

// Sample is one element that differs.
type Sample struct {
	Element string                `json:"element"`
	Kind    bucket.DifferenceKind `json:"kind"`
	Side    string                `json:"side"` // the follower
}

// Differences returns how many elements differ.
func (v Verdict) Differences() int64 { return v.Missing + v.Extra + v.Changed }

// Clean reports whether nothing was wrong.
func (v Verdict) Clean() bool { return v.Differences() == 0 && len(v.Tampered) == 0 }

func (v *Verdict) add(d bucket.Difference) {
	count := map[bucket.DifferenceKind]*int64{bucket.Missing: &v.Missing, bucket.Extra: &v.Extra, bucket.Changed: &v.Changed}[d.Kind]
	*count++
	sample := Sample{keyname.Escape(d.Name[:min(len(d.Name), 200)]), d.Kind, d.Owner.Side.Other().String()}
	if len(v.Samples) < maxSamples {
		v.Samples = append(v.Samples, sample)
	} else if *count == 1 { // a new kind takes the place of one that is there twice
		i := maxSamples - 1
		if v.Samples[0].Kind == v.Samples[1].Kind {
			i = 1
		}
		v.Samples[i] = sample
	}
}

type passKind int

const (
	backfill passKind = iota // copies what the old side has
	check                    // compares both sides
	repair                   // compares, and copies what differs
)

type heldName struct {
	name  string
	order uint32
}

// pass is one walk over a key, done a round at a time so that journals are drained between rounds.
// After an error it can go on.
type pass struct {
	kind    passKind
	store   bucket.Store
	anchor  *bucket.Anchor // as at its start
	servers []string       // as at its start
	total   int64          // the names that it expects to meet
	done    int64
	verdict Verdict

	fieldTTLs bool
	side      bucket.Side
	scanner   *bucket.Scanner
	held      []heldName
	bytes     int
	next      int // the first of held that is not done, or -1 while it is being filled
}

// newPass begins a pass. The anchor must have been pushed, so that every write from now on is journaled.
func (m *Migrator) newPass(ctx context.Context, a *bucket.Anchor, kind passKind) (*pass, error) {
	p := &pass{kind: kind, store: m.store, anchor: a, next: -1, verdict: Verdict{Key: keyname.Escape(a.Key)}}
	var err error
	if p.servers, err = m.serversOf(ctx, a); err != nil {
		return nil, err
	}
	view := m.store.Raw(a, bucket.Old)
	if p.total, err = view.Len(ctx); err != nil {
		return nil, err
	}
	if p.scanner = view.Scanner(false); kind != backfill {
		p.total *= 2
	} else if a.Type == "hash" && a.Old.Whole() {
		probe := upstream.Keyed("httl", bucket.Lane{Anchor: a}.Bucket(0), "fields", "1", "")
		if upstream.Run(ctx, m.conn, probe); probe.Err != nil {
			return nil, probe.Err
		}
		p.fieldTTLs = probe.Failure() == nil // or else this server has none
	}
	return p, nil
}

// covers reports whether the pass is of the move that a describes.
func (p *pass) covers(a *bucket.Anchor) bool {
	return a.ID == p.anchor.ID && a.Moving() && a.New.ID == p.anchor.New.ID && a.Keep == ""
}

// progress returns how many of total are done. Reading a name is a quarter of the work on it.
func (p *pass) progress() int64 { return p.done + int64(len(p.held)-max(p.next, 0))/4 }

// advance does one round. It returns how many elements that has copied or compared.
func (p *pass) advance(ctx context.Context) (elements int, finished bool, err error) {
	switch {
	case p.next >= 0:
		return p.work(ctx)
	case !p.scanner.Done() && len(p.held) < heldNames && p.bytes < heldBytes:
		names, err := p.scanner.Next(ctx)
		for _, name := range names {
			p.held, p.bytes = append(p.held, heldName{name, p.anchor.Order(name)}), p.bytes+len(name)
		}
		return 0, false, err
	case len(p.held) > 0:
		slices.SortFunc(p.held, func(a, b heldName) int { return cmp.Or(cmp.Compare(a.order, b.order), len(a.name)-len(b.name)) })
		p.held, p.next = slices.Compact(p.held), 0
		return 0, false, nil
	case p.kind != backfill && p.side == bucket.Old:
		p.side, p.scanner = bucket.New, p.store.Raw(p.anchor, bucket.New).Scanner(false)
		return 0, false, nil
	}
	return 0, true, nil
}

func (p *pass) work(ctx context.Context) (int, bool, error) {
	round := p.held[p.next:min(p.next+roundNames, len(p.held))]
	var transfers []bucket.Transfer
	for _, h := range round {
		lane := bucket.Lane{Anchor: p.anchor, Side: bucket.Old, Number: p.anchor.LaneOf(p.anchor.Place(h.name))}
		if len(transfers) == 0 || transfers[len(transfers)-1].Owner != lane {
			transfers = append(transfers, bucket.Transfer{Owner: lane, NoFieldTTLs: p.fieldTTLs, SeenOnOther: p.side == bucket.New})
		}
		t := &transfers[len(transfers)-1]
		t.Names = append(t.Names, h.name)
	}
	work := p.store.Copy
	if p.kind != backfill {
		work = p.compare
	}
	if err := work(ctx, transfers); err != nil {
		return 0, false, err
	}
	if p.done += int64(len(round)); p.side == bucket.Old {
		p.verdict.Checked += int64(len(round))
	}
	if p.next += len(round); p.next == len(p.held) {
		clear(p.held)
		p.held, p.bytes, p.next = p.held[:0], 0, -1
	}
	return len(round), false, nil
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
