package trim

import (
	"cmp"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
)

// maxListed is how many keys a Report names. Its totals count all.
const maxListed = 100

// Report is what was trimmed, or would be. Its JSON is a contract.
type Report struct {
	Executed bool `json:"executed"`
	// KeysTotal are the keys that have lost something. KeysUnfit matched, but are of a type for which the choices are not.
	KeysTotal int64 `json:"keys_total"`
	KeysUnfit int64 `json:"keys_unfit"`
	// KeysEmptied have lost all their elements, and so are gone.
	KeysEmptied int64 `json:"keys_emptied"`
	// KeysUnproven were passed over, as no element in a key of their type names a key that exists. UnprovenTypes are those types.
	KeysUnproven  int64    `json:"keys_unproven"`
	UnprovenTypes []string `json:"-"`
	// KeysHeld are the streams in which a group holds cold entries back.
	KeysHeld int64 `json:"keys_held"`
	// These are the sums of the fields of archive.Result.
	Elements  int64 `json:"elements"`
	Skipped   int64 `json:"skipped"`
	Undated   int64 `json:"undated"`
	Unnamed   int64 `json:"unnamed"`
	Consumers int64 `json:"consumers"`
	Pending   int64 `json:"pending"`
	// Returned members are among Elements, but were put back because their key had appeared.
	Returned int64 `json:"returned"`
	// NamedKeys were deleted with their elements.
	NamedKeys int64 `json:"named_keys"`
	// MemoryBytes is an estimate of all that was freed, and NamedMemoryBytes of the named keys' part of that.
	MemoryBytes      int64 `json:"memory_bytes"`
	NamedMemoryBytes int64 `json:"named_memory_bytes"`
	// Notes are sentences on what the keys are.
	Notes []string `json:"notes,omitempty"`
	// Keys has the streams that are held back, and then those that have lost most.
	Keys []archive.Result `json:"keys"`
}

// add counts a key's result. Unless always is set, it is listed only if there is something to tell of it.
func (r *Report) add(result archive.Result, always bool) {
	r.Elements, r.Skipped, r.Undated, r.Unnamed = r.Elements+result.Elements, r.Skipped+result.Skipped, r.Undated+result.Undated, r.Unnamed+result.Unnamed
	r.Consumers, r.Pending, r.MemoryBytes = r.Consumers+result.Consumers, r.Pending+result.Pending, r.MemoryBytes+result.MemoryBytes
	changed := result.Elements+result.Consumers > 0
	if changed {
		r.KeysTotal++
	}
	if result.Elements > 0 && result.Elements == result.Before && result.Type != "stream" {
		r.KeysEmptied++
	}
	if result.HeldBy != "" {
		r.KeysHeld++
	}
	if always || changed || result.HeldBy != "" {
		find.KeepTop(&r.Keys, maxListed, result, func(a, b archive.Result) int {
			return cmp.Or(cmp.Compare(min(len(b.HeldAt), 1), min(len(a.HeldAt), 1)), cmp.Compare(b.MemoryBytes, a.MemoryBytes))
		})
	}
}
