// Package report turns a stream of measured keys into findings and totals, in one
// pass and bounded memory. A Collector takes the keys; a Report is the result.
package report

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
)

// Figure is a number that may be find.Unknown, and is then left out of JSON.
type Figure int64

// Known reports whether the figure has a value.
func (f Figure) Known() bool { return f != find.Unknown }

// IsZero makes the omitzero option of encoding/json leave out an unknown figure, and keep 0.
func (f Figure) IsZero() bool { return !f.Known() }

// Report is the result of a scan. Its JSON is a contract: add fields, never change one.
// A split key is one key everywhere but in Nodes and Slots, which count what is stored there.
type Report struct {
	Complete bool   `json:"complete"`
	Partial  string `json:"partial,omitempty"` // a sentence that says why not, and how much was seen
	// Coverage is the share of the keys that a partial scan saw, or nil if that is not known.
	Coverage *float64 `json:"coverage,omitempty"`
	Match    string   `json:"match,omitempty"` // only keys that match this pattern count

	KeysTotal        int64  `json:"keys_total"`
	MemoryBytesTotal Figure `json:"memory_bytes_total,omitzero"`
	FileBytesTotal   Figure `json:"file_bytes_total,omitzero"`
	Estimated        bool   `json:"estimated"` // the memory of some keys is modelled or sampled
	KeysUnmeasured   int64  `json:"keys_unmeasured"`
	KeysWithoutTTL   int64  `json:"keys_without_ttl"`
	KeysExpired      int64  `json:"keys_expired"`
	SplitKeys        int64  `json:"split_keys"`
	// BigKeys counts every key that is over a line, listed or not.
	BigKeys        int64  `json:"big_keys"`
	BigMemoryBytes Figure `json:"big_memory_bytes,omitzero"`
	// UsedMemoryBytes is the servers' used_memory, and Explained the share of it that the keys take.
	UsedMemoryBytes Figure   `json:"used_memory_bytes,omitzero"`
	Explained       *float64 `json:"used_memory_explained,omitempty"`

	Lines Lines    `json:"lines"` // for keys whose rule sets no others
	Notes []string `json:"notes"`

	// Top has the largest keys and Findings the largest big ones, Options.Top of each at most.
	Top      []*Row `json:"top,omitzero"`
	Findings []*Row `json:"findings"`
	// PatternFindings are not big keys, and do not count among them.
	PatternFindings []PatternFinding `json:"pattern_findings"`

	// The groups of each section add up to the totals. They come largest first,
	// but for Databases, Sizes and TTLs, which are in their natural order.
	Patterns  []Pattern  `json:"patterns"`
	Types     []Type     `json:"types"`
	Databases []Database `json:"databases"`
	Owners    []Owner    `json:"owners"`
	Sizes     []Range    `json:"sizes"`
	TTLs      []Range    `json:"ttls"`
	Nodes     []Node     `json:"nodes"`

	// Skew is the memory of the largest node over the mean; 0 without two complete nodes.
	Skew float64 `json:"node_skew,omitempty"`
	// Slots has the largest slots of a cluster, and SlotMeanBytes is the mean of all 16,384.
	Slots         []Slot `json:"slots,omitempty"`
	SlotMeanBytes Figure `json:"slot_mean_bytes,omitzero"`
}

// Lines are config.Lines with the names that JSON gives them.
type Lines struct {
	String   config.Size  `json:"string_bytes"`
	Elements config.Count `json:"elements"`
	Memory   config.Size  `json:"memory_bytes"`
}

// Totals adds up a group of keys.
type Totals struct {
	Keys           int64  `json:"keys"`
	MemoryBytes    Figure `json:"memory_bytes,omitzero"` // of the measured keys
	KeysUnmeasured int64  `json:"keys_unmeasured,omitempty"`
	KeysWithoutTTL int64  `json:"keys_without_ttl"`
	BigKeys        int64  `json:"big_keys"`
}

// Count returns the number of keys.
func (t *Totals) Count() int64 { return t.Keys }

// Merge adds other. Both must still be running sums, whose memory is never unknown.
func (t *Totals) Merge(other *Totals) {
	t.Keys += other.Keys
	t.MemoryBytes += other.MemoryBytes
	t.KeysUnmeasured += other.KeysUnmeasured
	t.KeysWithoutTTL += other.KeysWithoutTTL
	t.BigKeys += other.BigKeys
}

// final turns a running sum into a result: keys that were not measured do not take 0 bytes.
func (t Totals) final() Totals {
	if t.Keys > 0 && t.KeysUnmeasured == t.Keys {
		t.MemoryBytes = find.Unknown
	}
	return t
}

// Pattern is the keys whose names differ only in their ids. Each key counts under one pattern.
type Pattern struct {
	Pattern string `json:"pattern"` // as --match takes it
	Totals
}

// Type is the keys of one type.
type Type struct {
	Type string `json:"type"`
	Totals
}

// Database is the keys of one database.
type Database struct {
	DB int `json:"db"`
	Totals
}

// Unowned is the owner of keys whose rule names none, or that match no rule.
const Unowned = "unowned"

// Owner is the keys of one owner.
type Owner struct {
	Owner string `json:"owner"`
	Totals
}

// Range is the keys whose memory or TTL is above that of the range before, and at most a limit.
type Range struct {
	Label      string `json:"label"`
	MaxBytes   int64  `json:"max_bytes,omitempty"`
	MaxSeconds int64  `json:"max_seconds,omitempty"`
	Totals
}

// Node is one dump or server.
type Node struct {
	Name     string    `json:"node"`
	Server   string    `json:"server,omitempty"`
	Format   string    `json:"format,omitempty"` // of a dump
	Time     time.Time `json:"time,omitzero"`
	Complete bool      `json:"complete"`
	Totals
	KeysStored      Figure `json:"keys_stored,omitzero"` // how many the node says that it has
	UsedMemoryBytes Figure `json:"used_memory_bytes,omitzero"`
	// Skewed says that the node has over SkewLine times the mean memory.
	Skewed bool `json:"skewed"`
	// ExcessBytes is how much more a skewed node has than the mean of the others.
	ExcessBytes int64       `json:"excess_bytes,omitempty"`
	Largest     []StoredKey `json:"largest_keys"`
}

// SkewLine is the ratio to the mean past which a node is skewed.
const SkewLine = 1.25

// Slot is one hash slot of a cluster.
type Slot struct {
	Slot        int        `json:"slot"`
	Node        string     `json:"node"`
	Keys        int64      `json:"keys"`
	MemoryBytes int64      `json:"memory_bytes"`
	Largest     *StoredKey `json:"largest_key,omitempty"` // nil if its name is very long
}

// StoredKey names a key as the server has it, which may be a part of a split key.
type StoredKey struct {
	DB          int    `json:"db"`
	Key         string `json:"key"` // escaped
	MemoryBytes Figure `json:"memory_bytes,omitzero"`
}

// Percent returns a share for people. It says 0% and 100% only where they are exact.
func Percent(share float64) string {
	switch percent := 100 * share; {
	case percent > 0 && percent < 0.1:
		return "<0.1%"
	case percent > 99.9 && percent < 100:
		return "99.9%"
	case percent > 0 && percent < 9.95 || percent >= 99.5 && percent < 100:
		return fmt.Sprintf("%.1f%%", percent)
	default:
		return fmt.Sprintf("%.0f%%", percent)
	}
}

// UnmarshalJSON reads the plain numbers that Lines are written as, where their fields would expect "10kb".
func (l *Lines) UnmarshalJSON(text []byte) error {
	var numbers map[string]int64
	err := json.Unmarshal(text, &numbers)
	*l = Lines{config.Size(numbers["string_bytes"]), config.Count(numbers["elements"]), config.Size(numbers["memory_bytes"])}
	return err
}
