package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/show/table"
)

// target is a bound on a ratio or a figure. The zero target is none.
type target struct {
	bound    float64
	relation string
}

func atMost(bound float64) target  { return target{bound, "at most"} }
func atLeast(bound float64) target { return target{bound, "at least"} }

// noTarget is for a figure that is only of interest.
var noTarget target

type result struct {
	work, ours, peer, ratio, target, verdict string
}

func (t target) judge(r result, measured float64, unit string) result {
	if t != noTarget {
		r.target, r.verdict = t.relation+" "+amount(t.bound, unit), "MISSED"
		if t == atMost(t.bound) && measured <= t.bound || t == atLeast(t.bound) && measured >= t.bound {
			r.verdict = "met"
		}
	}
	return r
}

// compare records our figure beside a peer's, in a unit such as "s". The target is for ours / theirs.
func (b *bench) compare(work, unit string, ours float64, peer string, theirs float64, t target) {
	r := result{work: work, ours: amount(ours, unit), peer: peer + " " + amount(theirs, unit), ratio: amount(ours/theirs, "")}
	b.results = append(b.results, t.judge(r, ours/theirs, ""))
}

// record records a figure that has no peer. The target is for the figure itself.
func (b *bench) record(work, unit string, ours float64, t target) {
	b.results = append(b.results, t.judge(result{work: work, ours: amount(ours, unit)}, ours, unit))
}

// amount writes a figure with about three digits.
func amount(value float64, unit string) string {
	text := strconv.FormatFloat(value, 'g', 3, 64)
	if math.Abs(value) >= 100 {
		text = strconv.FormatFloat(value, 'f', 0, 64)
	} else if value != 0 && math.Abs(value) < 0.001 {
		text = strconv.FormatFloat(value, 'f', 4, 64)
	}
	return strings.TrimSpace(text + " " + unit)
}

// printResults writes a Markdown table, as docs/benchmarks.md has them.
func (b *bench) printResults(out io.Writer, suite string) {
	if len(b.results) == 0 {
		return
	}
	fmt.Fprintf(out, "\n%s: %s\n\n", suite, suites[suite].about)
	var rows table.Table
	heading := []result{{"Work", "keytamer", "Peer", "Ratio", "Target", "Result"}, {"---", "---", "---", "---", "---", "---"}}
	for _, r := range append(heading, b.results...) {
		rows.Row("| "+r.work, "| "+r.ours, "| "+r.peer, "| "+r.ratio, "| "+r.target, "| "+r.verdict, "|")
	}
	fmt.Fprintln(out, &rows)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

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
