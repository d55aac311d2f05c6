package main

import (
	"cmp"
	"slices"
)

// ratePair is the rates of two runs, one right after the other.
type ratePair struct{ ours, theirs float64 }

func (p ratePair) ratio() float64 { return p.ours / p.theirs }

// race returns pairs of short runs, in the order of their ratios. A machine's speed may change twofold from
// one second to the next, so only neighbours compare. The sides take turns to go first.
func race(rounds int, rate func(side string) float64, ours, theirs string) []ratePair {
	pairs := make([]ratePair, rounds)
	for i := range pairs {
		p := &pairs[i]
		if i%2 == 0 {
			p.theirs, p.ours = rate(theirs), rate(ours)
		} else {
			p.ours, p.theirs = rate(ours), rate(theirs)
		}
	}
	slices.SortFunc(pairs, func(a, b ratePair) int { return cmp.Compare(a.ratio(), b.ratio()) })
	return pairs
}
