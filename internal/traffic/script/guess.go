package script

import (
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Bounds on the search for names, which runs for every call that cannot be watched.
const (
	maxGuesses     = 64
	maxGuessPieces = 4
	maxGuessSteps  = 1 << 14
	maxPieceBytes  = 512
)

// Guess returns names that match one of patterns, and that an open script may make by joining its
// keys, its arguments and its literals. Those of fewer pieces come first. It may well use none of them.
func (r *Reach) Guess(patterns, keys, args []string) (names []string) {
	if !r.Open {
		return nil
	}
	pieces := slices.DeleteFunc(slices.Concat(args, keys, []string{":"}, r.literals), func(p string) bool { return p == "" || len(p) > maxPieceBytes })
	starts, steps := []string{""}, 0
	for range maxGuessPieces {
		var longer []string
		for _, start := range starts {
			for _, p := range pieces {
				if steps++; steps > maxGuessSteps || len(names) == maxGuesses {
					return names
				}
				name := start + p
				if !slices.ContainsFunc(patterns, func(pattern string) bool { return mayGrowInto(name, pattern) }) {
					continue
				}
				longer = append(longer, name)
				matches := slices.ContainsFunc(patterns, func(pattern string) bool { return keyname.Match(pattern, name) })
				if matches && !slices.Contains(keys, name) && !slices.Contains(names, name) {
					names = append(names, name)
				}
			}
		}
		starts = longer
	}
	return names
}

// mayGrowInto reports whether a name that begins with start may match a pattern.
func mayGrowInto(start, pattern string) bool {
	fixed := keyname.FixedStart(pattern)
	return strings.HasPrefix(fixed, start) || fixed != pattern && strings.HasPrefix(start, fixed)
}
