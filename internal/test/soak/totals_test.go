//go:build unix

package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// The tables that a run's goals are held against.
const operationsByForm, faultsByKind = "checked operations by form", "faults by signal and target"

// totals is a run's counts, in tables.
type totals struct {
	mu     sync.Mutex
	tables map[string]map[string]int
}

func (t *totals) add(table, row string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.tables[table] == nil {
		t.tables[table] = map[string]int{}
	}
	t.tables[table][row] += n
}

func (t *totals) sum(table string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return sumOf(t.tables[table])
}

func sumOf(rows map[string]int) (sum int) {
	for _, n := range rows {
		sum += n
	}
	return sum
}

func (t *totals) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(t.tables)) {
		fmt.Fprintf(&text, "%9d %s\n", sumOf(t.tables[name]), name)
		for _, row := range slices.Sorted(maps.Keys(t.tables[name])) {
			fmt.Fprintf(&text, "%18d %s\n", t.tables[name][row], row)
		}
	}
	return text.String()
}

// tally adds what was checked of a round's key, or of its twins.
func (r *round) tally(of int, checkedByDoor map[string]int, lossy, wrong int) {
	whose := []string{ofKey: "keys", ofTwin: "twins"}[of]
	r.totals.add("elements that lost what only a failed primary had", whose, lossy)
	r.totals.add("elements that lost more, or were read wrongly", whose, wrong)
	for door, n := range checkedByDoor {
		if of == ofTwin {
			r.totals.add("checked operations on twins, besides", door, n)
			continue
		}
		r.totals.add(operationsByForm, r.form.name, n)
		r.totals.add("checked operations by door", door, n)
	}
}
