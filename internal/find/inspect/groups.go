package inspect

import (
	"fmt"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/find/report/render"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/show/table"
)

// Groups describes a stream's consumer groups.
type Groups struct {
	Count   int64   `json:"count"`
	Pending int64   `json:"pending"` // in all groups
	Behind  []Group `json:"behind"`  // at most twenty, the furthest behind first
}

// Group is one consumer group.
type Group struct {
	Name          string `json:"name"`
	Consumers     int64  `json:"consumers"`
	Pending       int64  `json:"pending"`
	LastDelivered string `json:"last_delivered_id"`
	Lag           int64  `json:"lag"`
	LagEstimated  bool   `json:"lag_estimated,omitempty"`
	OldestPending string `json:"oldest_pending_id,omitempty"`
	OldestIdleMs  int64  `json:"oldest_pending_idle_ms,omitempty"`
}

// A pending entry takes about pendingBytes, in its group's tree and its consumer's. Where MEMORY USAGE
// guesses at the nodes of those trees, it counts about guessedPendingBytes or more.
const pendingBytes, guessedPendingBytes = 100, 550

// describeGroups fills in the groups, and notes what their pending entries do to the memory.
func (r *Result) describeGroups(m *live.Measurement) {
	if m.Groups == nil {
		return
	}
	pending := m.Groups.Pending
	r.Groups = &Groups{Count: m.Groups.Count, Pending: pending, Behind: []Group{}}
	for _, g := range m.Groups.Behind {
		g.Name, g.LastDelivered, g.OldestPending = keyname.Escape(g.Name), keyname.Escape(g.LastDelivered), keyname.Escape(g.OldestPending)
		r.Groups.Behind = append(r.Groups.Behind, Group(g))
	}
	counted := pending * pendingBytes
	if m.Groups.Overstated {
		counted = pending * guessedPendingBytes
	}
	if !r.Big || m.MemoryBytes <= 0 || 4*counted < m.MemoryBytes {
		return
	}
	note := fmt.Sprintf("Much of the memory is the bookkeeping of %s pending entries. XACK frees that, and trimming does not.", config.Count(pending))
	if m.Groups.Overstated {
		note += fmt.Sprintf(" They also inflate the figure: this server's MEMORY USAGE counts several times the %s or so that they take.", config.Size(pending*pendingBytes))
	}
	r.Notes = append(r.Notes, note)
}

func (g *Groups) write(text *strings.Builder) {
	if g == nil || len(g.Behind) == 0 {
		return
	}
	rows := table.New(table.Figures("LAG"), table.Figures("PENDING"), table.Figures("CONSUMERS"), "OLDEST PENDING", "GROUP")
	estimated := false
	for _, group := range g.Behind {
		lag, oldest := config.Count(group.Lag).String(), "-"
		if group.LagEstimated {
			lag, estimated = "~"+lag, true
		}
		if group.OldestPending != "" {
			oldest = group.OldestPending + ", idle " + render.Span(group.OldestIdleMs/1000)
		}
		rows.Row(lag, config.Count(group.Pending), config.Count(group.Consumers), oldest, group.Name)
	}
	fmt.Fprintf(text, "\nGROUPS\nLag is what a group has not read, and pending what it has not acknowledged.\n%s\n", strings.TrimSuffix(rows.String(), "\n"))
	if more := g.Count - int64(len(g.Behind)); more > 0 {
		fmt.Fprintf(text, "… and %s more, which are less far behind.\n", config.Count(more))
	}
	if estimated {
		text.WriteString("~ marks a lag that the server does not tell. It is estimated from the times in the ids.\n")
	}
}
