package live

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/find/memory"
	"github.com/keytamer-dev/keytamer/internal/form/stamp"
)

const (
	groupsShown = 20
	// lagCounted is the most entries that are read to learn a lag that the server does not tell.
	lagCounted = 1000
)

// Groups describes a stream's consumer groups.
type Groups struct {
	Count   int64
	Pending int64 // in all groups
	// Overstated says that this server's MEMORY USAGE counts several times what a pending entry takes.
	Overstated bool
	Behind     []Group // at most twenty, those with the most unread and pending entries first
	// First and Last are the ids of the stream's oldest and newest entry. They are empty if it has none.
	First, Last string
}

// Group is one consumer group.
type Group struct {
	Name          string // its start
	Consumers     int64
	Pending       int64 // delivered and not acknowledged
	LastDelivered string
	Lag           int64 // entries that it has not read
	LagEstimated  bool  // from the times in the ids, as if entries had come at an even rate

	// OldestPending is the id of its first pending entry, and OldestIdleMs the time since that was last delivered.
	OldestPending string
	OldestIdleMs  int64
}

func byBacklog(a, b Group) int { return cmp.Compare(b.Lag+b.Pending, a.Lag+a.Pending) }

func (g *Groups) progress(entries int64) *framework.Stream {
	if g == nil || entries == find.Unknown {
		return nil
	}
	first, last := parseID(g.First), parseID(g.Last)
	middle := streamID{ms: first.ms + (last.ms-first.ms)/2}
	if first.ms == last.ms {
		middle.sequence = first.sequence + (last.sequence-first.sequence)/2
	}
	from, to, timed := g.Span()
	s := &framework.Stream{Entries: entries, Groups: g.Count, Old: timed && time.Since(from.Add(to.Sub(from)/2)) > 24*time.Hour}
	for _, group := range g.Behind {
		s.Unread, s.Pending = max(s.Unread, group.Lag), max(s.Pending, group.Pending)
		if group.OldestPending != "" && parseID(group.OldestPending).before(middle) {
			s.HeldBy = group.Name
		}
	}
	return s
}

// Span returns when the stream's first and last entry were added. timed is false if its ids are no times, or g is nil.
func (g *Groups) Span() (from, to time.Time, timed bool) {
	if g == nil {
		return from, to, false
	}
	first, last := parseID(g.First), parseID(g.Last)
	_, timed = stamp.Time(strconv.FormatUint(first.ms, 10), time.UTC)
	return time.UnixMilli(int64(first.ms)), time.UnixMilli(int64(last.ms)), timed
}

// groups reads a stream's groups. It returns nil if the server will not tell them.
func (s *sampler) groups() (*Groups, error) {
	command, groups, err := s.readGroups()
	if s.err != nil || err == nil {
		return groups, s.err
	}
	if strings.Contains(err.Error(), "no such key") || hasCode(err, "NOGROUP") { // it has gone meanwhile
		return groups, nil
	}
	return groups, s.objection(command, s.item, err)
}

// readGroups returns what it has read so far, also together with a command and the error that it got.
func (s *sampler) readGroups() (command string, groups *Groups, err error) {
	s.info("STREAM")
	stream, err := s.pairs()
	if err != nil {
		return "XINFO STREAM", nil, err
	}
	s.info("GROUPS")
	count, err := s.array()
	if err != nil {
		return "XINFO GROUPS", nil, err
	}
	groups = &Groups{Count: count, Overstated: memory.New(memory.Options{Server: s.server}).GuessesTrees()}
	groups.First, groups.Last = stream["first-entry"], stream["last-entry"]
	for ; count > 0 && s.err == nil; count-- {
		fields, _ := s.pairs() // an error is the whole reply, never one of its groups
		g := groupOf(fields, stream)
		groups.Pending += g.Pending
		find.KeepTop(&groups.Behind, groupsShown, g, byBacklog)
	}
	for i := range groups.Behind {
		if err := s.countLag(&groups.Behind[i]); err != nil {
			return "XRANGE", groups, err
		}
		if err := s.oldestPending(&groups.Behind[i]); err != nil {
			return "XPENDING", groups, err
		}
	}
	return "", groups, nil
}

func (s *sampler) info(what string) {
	s.sendKeyed("XINFO", what, string(s.item.Name))
	s.flush()
	s.skipAsking()
}

func groupOf(fields, stream map[string]string) Group {
	g := Group{Name: fields["name"], Consumers: number(fields["consumers"]), Pending: number(fields["pending"]), LastDelivered: fields["last-delivered-id"]}
	length := number(stream["length"])
	read, first, last := parseID(g.LastDelivered), parseID(stream["first-entry"]), parseID(stream["last-entry"])
	switch {
	case length == 0 || !read.before(last):
	case read.before(first): // the server's figure may count entries that were trimmed
		g.Lag = length
	case fields["lag"] != "":
		g.Lag = number(fields["lag"])
	default: // Redis 6.2 has no such figure, and later ones have none after XDEL or XGROUP SETID
		share := float64(last.ms-read.ms) / float64(max(1, last.ms-first.ms))
		g.Lag, g.LagEstimated = max(1, int64(share*float64(length))), true
	}
	return g
}

// countLag replaces an estimate by a count, if the group is not far behind.
func (s *sampler) countLag(g *Group) error {
	mean := max(1, int64(s.sample.MeanBytes()), s.item.MemoryBytes/max(1, s.item.Elements))
	page := max(1, min(callElements, callBytes/mean))
	from, counted := g.LastDelivered, int64(0)
	for calls := 0; g.LagEstimated && calls < lagCounted/callElements && s.err == nil; calls++ {
		s.call("XRANGE", "("+from, "+", "COUNT", itoa(page))
		n, err := s.array()
		if err != nil {
			return err
		}
		for i := int64(0); i < n && s.err == nil; i++ {
			from = s.firstWord()
		}
		counted += n
		g.Lag = max(g.Lag, counted)
		if n < page {
			g.Lag, g.LagEstimated = counted, false
		}
	}
	return nil
}

func (s *sampler) oldestPending(g *Group) error {
	if g.Pending == 0 || len(g.Name) == ShownBytes { // the name may be cut
		return nil
	}
	s.call("XPENDING", g.Name, "-", "+", "1")
	if n, err := s.array(); n < 1 || err != nil {
		return err
	}
	words, _ := s.array() // the id, the consumer, the idle time and the number of deliveries
	for i := int64(0); i < words && s.err == nil; i++ {
		word := s.firstWord()
		switch i {
		case 0:
			g.OldestPending = word
		case 2:
			g.OldestIdleMs = number(word)
		}
	}
	return nil
}

// pairs reads an array of names and values, and keeps the first word of each value.
func (c *conn) pairs() (map[string]string, error) {
	n, err := c.array()
	fields := map[string]string{}
	for ; n > 1 && c.err == nil; n -= 2 {
		name := c.firstWord()
		fields[name] = c.firstWord()
	}
	return fields, err
}

// firstWord reads a whole reply, however nested, and returns the start of its first string or number. A null is "".
func (c *conn) firstWord() (word string) {
	found := false
	for left := int64(1); left > 0 && c.err == nil; left-- {
		switch r := c.next(ShownBytes); {
		case r.kind == '*':
			left += max(0, r.n)
		case found:
		case r.kind == ':':
			word, found = itoa(r.n), true
		default:
			word, found = string(r.text), true
		}
	}
	return word
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64) // a field that is missing counts as 0
	return n
}

// streamID is the id of a stream's entry.
type streamID struct{ ms, sequence uint64 }

func parseID(text string) (id streamID) {
	ms, sequence, _ := strings.Cut(text, "-")
	id.ms, _ = strconv.ParseUint(ms, 10, 64) // an empty stream has no first or last entry
	id.sequence, _ = strconv.ParseUint(sequence, 10, 64)
	return id
}

func (id streamID) before(other streamID) bool {
	return id.ms < other.ms || id.ms == other.ms && id.sequence < other.sequence
}
