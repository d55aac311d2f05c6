package bucket

import (
	"context"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	// bulkElements is about the most elements in a round trip. In a very large key each is a
	// cache miss, and a server still reads this many in under a millisecond.
	bulkElements = 384
	// bulkBuckets is the most buckets in a round trip.
	bulkBuckets = 32
)

var identifyScript = upstream.LoadScript(lua, "prelude view identify")

// BulkScanner walks a side as it is stored, for the migrator. Like a Scanner it returns each element that is there
// from start to end, perhaps more than once, also if a server is replaced meanwhile. After an error it can go on.
//
// A script would take twice as long as the scan itself to hand a page on. So the scans are plain commands, and a script before
// and after them makes the checks. A dropped side does not come back, so checks that pass afterwards held throughout. A page
// counts only if both scripts name the server process that an earlier round trip has met, whose cursors it uses.
type BulkScanner struct {
	view   View
	lanes  []Lane // those that are left
	server string // the process that has the first of them
	met    bool   // server is known

	first   int      // the first bucket of the group that is being read
	cursors []string // for each bucket of the group; empty once it is read
	found   int      // the elements of the group so far

	elements int // to ask for in a round trip; it starts low, in case they are huge
}

// BulkScanner returns a scanner of a side.
func (s Store) BulkScanner(a *Anchor, side Side) *BulkScanner {
	return &BulkScanner{view: s.Raw(a, side), lanes: a.distinctLanes(side), cursors: freshCursors(1), elements: 8}
}

func freshCursors(buckets int) []string { return slices.Repeat([]string{"0"}, buckets) }

// Done reports whether the walk is over.
func (s *BulkScanner) Done() bool { return len(s.lanes) == 0 }

// Next returns some more names, each followed by its value or score unless the key is a set. It may return nothing.
func (s *BulkScanner) Next(ctx context.Context) ([]string, error) {
	if !s.met {
		if err := s.meet(ctx); err != nil {
			return nil, err
		}
	}
	var scans []*upstream.Call
	for i, cursor := range s.cursors {
		if cursor != "" {
			// A bucket may be far larger than those before it.
			count := max(1, min(s.elements, 2*s.elements/len(s.cursors)))
			scan := upstream.Keyed(command.VerbsByType[s.view.Anchor.Type].Scan, s.lanes[0].Bucket(s.first+i), cursor, "count", count)
			scan.Shape = upstream.ScanPage
			scans = append(scans, scan)
		}
	}
	before, after := s.identify().Call, s.identify().Call
	s.view.Conn.Do(ctx, slices.Concat([]*upstream.Call{before}, scans, []*upstream.Call{after})...) // a repeat would change their order
	for _, call := range slices.Concat(scans, []*upstream.Call{before, after}) {
		if call.Refused() || call.Reply.Is("NOSCRIPT") {
			return nil, s.meet(ctx)
		} else if err := call.Failure(); err != nil {
			return nil, err
		}
	}
	if !s.passed(before) || !s.passed(after) {
		return nil, s.meet(ctx)
	}
	return s.take(scans), nil
}

func (s *BulkScanner) identify() reading {
	return s.view.bind(reading{lanes: s.lanes[:1], first: s.first, last: s.first + len(s.cursors) - 1}, identifyScript, "identify")
}

// passed reports whether a call from identify has found all in order, on the known server.
func (s *BulkScanner) passed(call *upstream.Call) bool {
	r, err := resultOf(call)
	return err == nil && r.Status == OK && r.values[1].Str == s.server
}

// meet finds out which process has the group of buckets, and waits for it if need be. A cursor means nothing to another, so the group may start again.
func (s *BulkScanner) meet(ctx context.Context) error {
	replies, err := s.view.read(ctx, s.identify())
	if err != nil {
		return err
	}
	if server := replies[0][0].Str; server != s.server {
		s.server, s.cursors, s.found = server, freshCursors(len(s.cursors)), 0
	}
	s.met = true
	return nil
}

// take returns the items of the scans, and moves on.
func (s *BulkScanner) take(scans []*upstream.Call) (items []string) {
	open := false
	for i := range s.cursors {
		if s.cursors[i] == "" {
			continue
		}
		page := scans[0].Strings()
		scans, items, s.cursors[i] = scans[1:], append(items, page[1:]...), page[0]
		if page[0] == "0" {
			s.cursors[i] = ""
		} else {
			open = true
		}
	}
	s.found += len(items) / s.view.Anchor.ItemsPerElement()
	bytes := 0
	for _, item := range items {
		bytes += len(item)
	}
	if bytes > upstream.PageBytes {
		s.elements = max(s.elements/2, 1)
	} else if bytes < upstream.PageBytes/4 {
		s.elements = min(s.elements*4, bulkElements)
	}
	if !open {
		s.nextGroup()
	}
	return items
}

// nextGroup takes as many buckets as should fill a round trip, if they are like the last ones. Lanes may differ, so each starts with one.
func (s *BulkScanner) nextGroup() {
	last := len(s.cursors)
	fitting := (s.elements*last + s.found/2) / max(s.found, 1)
	s.first, s.found = s.first+last, 0
	if left := s.lanes[0].Len() - s.first; left > 0 {
		s.cursors = freshCursors(max(1, min(fitting, 4*last, bulkBuckets, left)))
		return
	}
	s.lanes, s.first, s.cursors = s.lanes[1:], 0, freshCursors(1)
	s.met = !s.view.Anchor.Layout(s.view.Side).Spread
}

// ItemsPerElement returns how many strings an element is in a scan's reply: its name, and a value or score unless the key is a set.
func (a *Anchor) ItemsPerElement() int {
	if a.Type == "set" {
		return 1
	}
	return 2
}
