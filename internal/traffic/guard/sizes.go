package guard

import (
	"cmp"
	"context"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

const (
	stripes      = 4096
	maxWaiting   = 256  // keys that wait to be measured; more are dropped
	maxKnown     = 1024 // big keys that are remembered; the smallest goes first
	maxReported  = 32
	maxNameBytes = 4 << 10
	// keptFor is how long a measurement counts, and freshFor how long it is not repeated for a read.
	keptFor, freshFor = 10 * time.Minute, time.Second
)

// Size is what a measurement finds.
type Size struct {
	Type     string
	Elements int64
	Split    bool
}

type keyCheck struct {
	key  string
	rule *config.Rule
}

// bigKey is a measurement past warn_elements. It never changes.
type bigKey struct {
	key string // not escaped
	clients.Oversize
}

// sizes measures collections off the request path, and remembers the big ones.
type sizes struct {
	seed maphash.Seed
	// written counts elements by a hash of their key. Each count starts at random, so that
	// short-lived clients measure their share too. Keys in one stripe share its turns.
	written [stripes]atomic.Uint32
	queue   chan keyCheck
	// known has a *bigKey by its name. Commands look keys up in it, and a report can walk it without holding them up.
	known sync.Map
	// overCap is told of a key that is found past max_elements.
	overCap func(keyCheck, Size)

	mu      sync.Mutex
	waiting map[string]bool
}

func newSizes() *sizes {
	s := &sizes{seed: maphash.MakeSeed(), queue: make(chan keyCheck, maxWaiting), waiting: map[string]bool{}}
	for i := range s.written {
		s.written[i].Store(rand.Uint32() / 2)
	}
	return s
}

// count counts a write that has run, and has the key measured if it is its turn.
func (s *sizes) count(t Target) {
	if t.elements == 0 {
		return
	}
	count := int64(s.written[maphash.String(s.seed, t.Key)%stripes].Add(uint32(t.elements)))
	if count%int64(t.Rule.Guard.SampleEvery) < t.elements {
		s.Suspect(t.Rule, t.Key)
	}
}

// Suspect has a key of a guarded rule measured soon, unless too many are waiting.
func (s *sizes) Suspect(rule *config.Rule, key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if rule.Type != "string" && !s.waiting[key] && len(s.waiting) < maxWaiting && len(key) <= maxNameBytes {
		key = strings.Clone(key)
		s.waiting[key] = true
		s.queue <- keyCheck{key, rule}
	}
}

// Measure measures suspects one at a time until ctx ends. A failure waits for the key's next turn.
func (s *sizes) Measure(ctx context.Context, measure func(key string) (Size, error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case p := <-s.queue:
			s.mu.Lock()
			delete(s.waiting, p.key)
			s.mu.Unlock()
			if size, err := measure(p.key); err == nil {
				s.record(p, size)
			}
		}
	}
}

// record keeps a measurement. Only Measure calls it, so nothing else adds to known meanwhile.
func (s *sizes) record(p keyCheck, size Size) {
	if limit := int64(p.rule.Guard.MaxElements); limit > 0 && size.Elements > limit {
		s.overCap(p, size)
	}
	if size.Elements <= int64(p.rule.Guard.WarnElements) {
		s.known.Delete(p.key)
		return
	}
	s.known.Store(p.key, &bigKey{p.key, clients.Oversize{Key: keyname.Escape(p.key), Rule: keyname.EscapeGlob(p.rule.Match), Type: size.Type,
		Elements: size.Elements, At: time.Now(), WantsSplit: size.Elements > int64(p.rule.Guard.SplitElements) && !size.Split}})
	if all := s.bigKeys(); len(all) > maxKnown {
		s.known.Delete(slices.MinFunc(all, func(a, b *bigKey) int { return cmp.Compare(a.Elements, b.Elements) }).key)
	}
}

// bigKeys returns the keys that are known to be big, and forgets those whose measurement is too old.
func (s *sizes) bigKeys() (all []*bigKey) {
	for key, value := range s.known.Range {
		if big := value.(*bigKey); time.Since(big.At) > keptFor {
			s.known.CompareAndDelete(key, big)
		} else {
			all = append(all, big)
		}
	}
	return all
}

// knownSize returns the elements of a key that is known to be big, or 0. Asking keeps that up to date.
func (s *sizes) knownSize(rule *config.Rule, key string) int64 {
	value, known := s.known.Load(key)
	if !known {
		return 0
	}
	big := value.(*bigKey)
	if time.Since(big.At) > freshFor {
		s.Suspect(rule, key)
	}
	return big.Elements
}

// Oversized returns the biggest of the keys that are known to be big, those that want a split first.
func (s *sizes) Oversized() []clients.Oversize {
	all := s.bigKeys()
	slices.SortFunc(all, func(a, b *bigKey) int { return cmp.Or(cmp.Compare(b.Elements, a.Elements), cmp.Compare(a.Key, b.Key)) })
	var wantSplit, others []clients.Oversize
	for _, big := range all {
		if big.WantsSplit {
			wantSplit = append(wantSplit, big.Oversize)
		} else {
			others = append(others, big.Oversize)
		}
	}
	return slices.Concat(wantSplit, others)[:min(len(all), maxReported)]
}
