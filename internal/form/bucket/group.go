package bucket

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Group is some fields of a hash that have a lane of their own: the first group has lane 1, and
// all other fields are in lane 0. Names are escaped, as by keyname.Escape.
type Group struct {
	Name     string   `json:"name"`
	Fields   []string `json:"fields,omitempty"`
	Prefixes []string `json:"prefixes,omitempty"`
	TTLMs    int64    `json:"ttl_ms,omitempty"`
}

// GroupsOf returns a rule's groups as an anchor has them.
func GroupsOf(rule *config.Rule) (groups []Group) {
	if rule == nil || rule.Split == nil {
		return nil
	}
	escaped := func(names []string) (all []string) {
		for _, name := range names {
			all = append(all, keyname.Escape(keyname.ParseField(name)))
		}
		return all
	}
	for _, g := range rule.Split.Groups {
		groups = append(groups, Group{g.Name, escaped(g.Fields), escaped(g.Prefixes), time.Duration(g.TTL).Milliseconds()})
	}
	return groups
}

// GroupLanes returns the lanes of a key with these groups.
func GroupLanes(groups []Group) int { return int(PowerOfTwo(int64(len(groups) + 1))) }

// groupIndex finds a field's lane.
type groupIndex struct {
	fields   map[string]int
	prefixes []prefixLane // the longest first
}

type prefixLane struct {
	prefix string
	lane   int
}

func (a *Anchor) indexGroups() (err error) {
	if len(a.Groups) == 0 {
		return nil
	}
	if a.Type != "hash" || len(a.Groups) >= a.Lanes {
		return errors.New("its groups need a hash, and a lane each")
	}
	unescaped := func(text string) string {
		name, parseErr := keyname.Parse(text)
		err = errors.Join(err, parseErr)
		return name
	}
	index := &groupIndex{fields: map[string]int{}}
	for i, g := range a.Groups {
		for _, field := range g.Fields {
			index.fields[unescaped(field)] = i + 1
		}
		for _, prefix := range g.Prefixes {
			index.prefixes = append(index.prefixes, prefixLane{unescaped(prefix), i + 1})
		}
	}
	slices.SortStableFunc(index.prefixes, func(a, b prefixLane) int { return len(b.prefix) - len(a.prefix) })
	a.index = index
	return err
}

// Place returns what stands for an element's Hash in this key. Without groups it is that.
// A group is one bucket, unless it has prefixes and no TTL; then it is dealt into the buckets of its lane.
func (a *Anchor) Place(element string) uint32 {
	if a.index == nil {
		return Hash(element)
	}
	lane := a.index.fields[element]
	for i := 0; lane == 0 && i < len(a.index.prefixes); i++ {
		if p := a.index.prefixes[i]; strings.HasPrefix(element, p.prefix) {
			lane = p.lane
		}
	}
	if lane > 0 && (a.Groups[lane-1].TTLMs > 0 || len(a.Groups[lane-1].Prefixes) == 0) {
		return uint32(lane)
	}
	return Hash(element)*uint32(a.Lanes) + uint32(lane)
}

// placeStep is Place for a step's element.
func (a *Anchor) placeStep(step *Step) uint32 {
	if a.index == nil {
		return step.Hash
	}
	return a.Place(step.Args[step.Element])
}

// Timed reports whether a group has a TTL.
func (a *Anchor) Timed() bool {
	return slices.ContainsFunc(a.Groups, func(g Group) bool { return g.TTLMs > 0 })
}

// ttl returns the TTL of the lane's group in milliseconds, or 0.
func (l Lane) ttl() int64 {
	if l.Number < 1 || l.Number > len(l.Anchor.Groups) || l.layout().Whole() {
		return 0
	}
	return l.Anchor.Groups[l.Number-1].TTLMs
}

// counted reports whether the lane's control key counts its elements. Otherwise they are all in its first bucket.
func (l Lane) counted() bool { return !l.layout().Whole() && l.ttl() == 0 }

// timeGroups follows a push. It gives each group its TTL if the key is at rest, and takes that away during dual write.
func (s Store) timeGroups(ctx context.Context, a *Anchor) error {
	var calls []*upstream.Call
	for _, lane := range a.LanesOn(a.Sides()...) {
		if lane.ttl() > 0 {
			calls = append(calls, groupScript.Call([]string{lane.Control(), lane.Bucket(0)}, lane.ttl()))
		}
	}
	return upstream.RunAll(ctx, s.Conn, calls...)
}
