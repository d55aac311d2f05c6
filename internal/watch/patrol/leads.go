package patrol

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

const maxSuspects = 10_000

// lead is a reason to measure a key. A report may be minutes old, and so is no measurement itself.
type lead struct {
	weight  weight
	counted time.Time // when a client last found it oversized
	detail  string    // what a client has said
}

// weight says which leads are followed first.
type weight int

const (
	busyKey    weight = iota // it is hot, or gave a large reply
	oversized                // over warn_elements
	wantsSplit               // over split_elements
)

// suspect is a key that was measured for a lead.
type suspect struct {
	lead
	measured time.Time
}

// leads returns a lead for each escaped name in the target's database.
func (r *reader) leads(reports []clients.Report) map[string]lead {
	leads := map[string]lead{}
	for id, h := range r.heat {
		if id.db == r.Address.DB && h.rounds >= hotRounds {
			leads[id.name] = lead{}
		}
	}
	for _, report := range reports {
		for _, large := range report.Hot.Large {
			if _, known := leads[large.Key]; !known && !large.Cut && large.DB == r.Address.DB {
				leads[large.Key] = lead{detail: fmt.Sprintf("%s got a reply of %s", report.Name(), config.Size(large.Largest))}
			}
		}
		for _, size := range report.Oversized {
			l := lead{oversized, size.At, fmt.Sprintf("%s counted %s elements, over warn_elements", report.Name(), config.Count(size.Elements))}
			if size.WantsSplit {
				l.weight = wantsSplit
			}
			if known := leads[size.Key]; known.weight == busyKey || l.counted.After(known.counted) {
				leads[size.Key] = l
			}
		}
	}
	return leads
}

// due reports whether a lead is worth a measurement now. A key is measured again within the hour only
// for a newer count: at once if that weighs more, and otherwise once a minute.
func (r *reader) due(name string, l lead, now time.Time) bool {
	s, known := r.suspects[name]
	if !known {
		return l.weight > busyKey || len(r.suspects) < maxSuspects
	}
	return l.counted.After(s.counted) && (l.weight > s.weight || now.Sub(s.measured) >= recordEvery)
}

// readSizes measures some of the keys that clients have found oversized, that gave large replies, or that are hot.
func (r *reader) readSizes(ctx context.Context, d *topology.Deployment, reports []clients.Report) (failure error) {
	now, leads := r.Ledger.Now(), r.leads(reports)
	maps.DeleteFunc(r.suspects, func(_ string, s suspect) bool { return now.Sub(s.measured) > recheckAfter })
	maps.DeleteFunc(leads, func(name string, l lead) bool { return !r.due(name, l, now) })
	names := slices.SortedFunc(maps.Keys(leads), func(a, b string) int {
		return cmp.Or(cmp.Compare(leads[b].weight, leads[a].weight), r.suspects[a].measured.Compare(r.suspects[b].measured))
	})
	for _, name := range names[:min(len(names), measuredAtOnce)] {
		r.suspects[name] = suspect{leads[name], now}
		if err := r.follow(ctx, d, name, leads[name]); err != nil {
			r.suspects[name], failure = suspect{measured: now}, err // it goes to the back of the queue
		}
	}
	return failure
}

func (r *reader) follow(ctx context.Context, d *topology.Deployment, name string, l lead) error {
	key, err := keyname.Parse(name)
	if err != nil || keyname.IsOwn(key) {
		return err
	}
	size, err := r.measure(ctx, d, key, false)
	if err != nil || size == nil {
		return err
	}
	size.LastAccess = r.Ledger.Now()
	sighting := ledger.Sighting{DB: r.Address.DB, Key: key, Source: ledger.FromClients, Detail: l.detail, Size: size}
	if l.detail == "" {
		sighting.Source = ledger.FromProbe
	}
	return r.Ledger.Record(ctx, r.name, sighting)
}
