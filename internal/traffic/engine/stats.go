package engine

import (
	"cmp"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form/clients"
)

// stageStats fills in what the stages have counted. What is shared shows in the leader's alone.
func (e *Engine) stageStats(stats *Stats) {
	stats.Guards, stats.Oversized = e.guard.Events(), e.guard.Oversized()
	if e.opts.Leader == nil {
		stats.Hot, stats.Caches, stats.Copies = *e.window.Load(), e.cache.Stats(), e.copies.Stats()
	}
}

// Counts returns s without what describes the present, as for an engine that has closed.
func (s Stats) Counts() Stats {
	s.SplitKeys, s.Refusals, s.Oversized, s.Hot, s.ReportError = 0, nil, nil, clients.Usage{}, nil
	s.Caches, s.Copies.Keys = nil, 0
	return s
}

// Plus returns the sums of two engines' figures. Refusals is left out.
func (s Stats) Plus(more Stats) Stats {
	s.SplitKeys, s.Served, s.Retries, s.Errors = s.SplitKeys+more.SplitKeys, s.Served+more.Served, s.Retries+more.Retries, s.Errors+more.Errors
	s.Refused, s.Observed, s.Refusals = s.Refused+more.Refused, s.Observed+more.Observed, nil
	s.Oversized, s.ReportError = slices.Concat(s.Oversized, more.Oversized), cmp.Or(s.ReportError, more.ReportError)
	if more.Hot.Millis > 0 {
		s.Hot = more.Hot
	}
	s.Caches = slices.Concat(s.Caches, more.Caches)
	s.Copies = cmp.Or(s.Copies, more.Copies) // only a leader has any
	s.Guards = slices.Clone(s.Guards)
	for _, event := range more.Guards {
		if i := slices.IndexFunc(s.Guards, func(e clients.GuardEvent) bool { return e.Rule == event.Rule && e.Kind == event.Kind }); i >= 0 {
			s.Guards[i].Rejected += event.Rejected
			s.Guards[i].Warned += event.Warned
		} else {
			s.Guards = append(s.Guards, event)
		}
	}
	return s
}
