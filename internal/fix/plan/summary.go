package plan

import (
	"cmp"

	"github.com/keytamer-dev/keytamer/internal/find"
)

// listed is how many plans a Summary keeps.
const listed = 1000

// Review is what split plan prints about one key.
type Review struct {
	*Plan
	Steps
}

// Steps say how to go on.
type Steps struct {
	// Obstacle is why a start would be refused now.
	Obstacle string `json:"obstacle,omitempty"`
	// Next has command lines for a shell.
	Next []string `json:"next"`
}

// Summary adds up the plans of a pattern's keys that are big or split, in bounded memory.
type Summary struct {
	Match    string         `json:"match"` // escaped
	Keys     int64          `json:"keys"`
	Remedies map[Remedy]int `json:"remedies"`
	// Confidence is that of the least sure plan. It is nil if there is none.
	Confidence *Confidence `json:"confidence,omitempty"`

	// These are of the keys that are to be moved.
	Elements         int64   `json:"elements"`
	Buckets          int64   `json:"buckets"`
	MemoryBytes      int64   `json:"memory_bytes"`
	MemoryAfterBytes int64   `json:"memory_after_bytes"`
	RoomBytes        int64   `json:"room_bytes"`
	Seconds          float64 `json:"seconds"`

	// Largest has the plans of the 1,000 largest keys, the largest first.
	Largest []*Plan `json:"largest"`
	Steps

	// Verbs has, for each subcommand that comes next, the flags that its plans need.
	Verbs map[string][]string `json:"-"`
	// Ready says that all those plans are Ready, and Mixed that some key is better not split, which a split of the pattern would take too.
	Ready, Mixed bool `json:"-"`
}

// NewSummary returns an empty Summary for an escaped pattern.
func NewSummary(match string) *Summary {
	return &Summary{Match: match, Remedies: map[Remedy]int{}, Largest: []*Plan{}, Verbs: map[string][]string{}, Ready: true}
}

// Add counts one plan.
func (s *Summary) Add(p *Plan) {
	s.Keys++
	s.Remedies[p.Remedy]++
	if p.Forecast != nil {
		s.Elements, s.Buckets, s.Seconds = s.Elements+p.Elements, s.Buckets+int64(p.Buckets), s.Seconds+p.Forecast.Seconds
		s.MemoryBytes, s.MemoryAfterBytes, s.RoomBytes = s.MemoryBytes+p.MemoryBytes, s.MemoryAfterBytes+p.Forecast.MemoryBytes, s.RoomBytes+p.RoomBytes
	}
	if p.Verb != "" {
		s.Verbs[p.Verb] = find.Union(s.Verbs[p.Verb], p.Flags...)
	}
	s.Ready = s.Ready && (p.Ready || p.Verb == "" || p.Verb == "status")
	s.Mixed = s.Mixed || len(p.Actions) > 0 || p.Remedy == None && len(p.Ladder) > 1
	if s.Confidence == nil || p.Confidence.Level.below(s.Confidence.Level) {
		s.Confidence = &p.Confidence
	}
	find.KeepTop(&s.Largest, listed, p, func(a, b *Plan) int {
		return cmp.Or(cmp.Compare(b.MemoryBytes, a.MemoryBytes), cmp.Compare(a.Key, b.Key))
	})
}
