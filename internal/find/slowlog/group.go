package slowlog

import (
	"cmp"
	"net"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Group is the entries of one log that have the same command and first key.
type Group struct {
	Worst   Entry
	Latest  Entry
	Count   int
	Key     *Key     // nil if the command has none; for a part of a split key, the split key
	Split   bool     // the commands went to parts of Key
	Callers []Caller // the most frequent first

	total int64
}

// Caller is a host and the name that its clients gave themselves.
type Caller struct {
	Host  string `json:"host"`
	Name  string `json:"name,omitempty"`
	Count int    `json:"count"`
}

// Summarize groups entries. The slow ones come first, and within a log those that cost most in all,
// with keytamer's own after the applications'.
func Summarize(entries []Entry) []*Group {
	type identity struct {
		kind        Kind
		command     string
		key         Key
		hasKey, own bool
	}
	var groups []*Group
	byIdentity := map[identity]*Group{}
	for _, e := range entries {
		id, split := identity{kind: e.Kind, command: e.Command, hasKey: len(e.Keys) > 0, own: e.Own}, false
		if id.hasKey {
			id.key = e.Keys[0]
			if part, ok := keyname.ParsePart(id.key.Name); ok {
				id.key.Name, split = part.Key, true
			}
		}
		g := byIdentity[id]
		if g == nil {
			g = &Group{Worst: e, Latest: e}
			if id.hasKey {
				g.Key = &id.key
			}
			byIdentity[id], groups = g, append(groups, g)
		}
		g.add(e)
		g.Split = g.Split || split
	}
	for _, g := range groups {
		slices.SortStableFunc(g.Callers, func(a, b Caller) int { return b.Count - a.Count })
	}
	last := map[bool]int{true: 1}
	slices.SortStableFunc(groups, func(a, b *Group) int {
		return cmp.Or(strings.Compare(string(b.Worst.Kind), string(a.Worst.Kind)), last[a.Worst.Own]-last[b.Worst.Own], cmp.Compare(b.total, a.total))
	})
	return groups
}

func (g *Group) add(e Entry) {
	g.Count, g.total = g.Count+1, g.total+e.cost()
	if e.cost() > g.Worst.cost() {
		g.Worst = e
	}
	if e.Time.After(g.Latest.Time) {
		g.Latest = e
	}
	host, _, err := net.SplitHostPort(e.Client)
	if err != nil {
		host = e.Client
	}
	at := slices.IndexFunc(g.Callers, func(c Caller) bool { return c.Host == host && c.Name == e.ClientName })
	if at < 0 {
		at, g.Callers = len(g.Callers), append(g.Callers, Caller{Host: host, Name: e.ClientName})
	}
	g.Callers[at].Count++
}
