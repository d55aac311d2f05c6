package config

import (
	"cmp"
	"math"
	"strings"
	"time"
)

// Guard limits what clients write to a rule's keys.
type Guard struct {
	// Mode is Reject (the default) or Warn, under which the guard changes no command and no key, and only reports.
	Mode Verdict `yaml:"mode"`
	// MaxValue is the longest string, field value, member or element. Zero means no limit.
	MaxValue Size `yaml:"max_value"`
	// TTL is given to a key that is written and has none. Under Warn such a key is reported. It is
	// required, if only as Forever, unless the rule's type is string.
	TTL Lifetime `yaml:"ttl"`
	// WarnElements is the size past which a collection is reported. The default is 5,000.
	WarnElements Count `yaml:"warn_elements"`
	// SplitElements is the size past which a split is asked for. The default is 50,000.
	SplitElements Count `yaml:"split_elements"`
	// SampleEvery is how many elements are written between two measurements of a key. The default is 1,000.
	SampleEvery Count `yaml:"sample_every"`
	// WholeReads says what happens to HGETALL and its kin past WarnElements: Allow, Warn (the default), Page or Reject.
	WholeReads Verdict `yaml:"whole_reads"`
	// LongRemovals says what happens to an LTRIM or a ZREMRANGEBY* that removes more than WarnElements: Allow (the default) or Batch.
	LongRemovals Verdict `yaml:"long_removals"`
	// MaxElements is the size past which a write may not take a collection. Zero means no limit.
	MaxElements Count `yaml:"max_elements"`
}

// Verdict is what a guard does about a command.
type Verdict string

const (
	// Allow passes the command on.
	Allow Verdict = "allow"
	// Warn passes it on, and reports it.
	Warn Verdict = "warn"
	// Reject refuses it, and reports it.
	Reject Verdict = "reject"
	// Page serves a read in short calls.
	Page Verdict = "page"
	// Batch serves a removal in short calls.
	Batch Verdict = "batch"
)

// WithDefaults returns g with every setting filled in. A default gives way to the other line, if that is set.
func (g Guard) WithDefaults() Guard {
	g.Mode, g.WholeReads, g.SampleEvery = cmp.Or(g.Mode, Reject), cmp.Or(g.WholeReads, Warn), cmp.Or(g.SampleEvery, 1000)
	g.LongRemovals = cmp.Or(g.LongRemovals, Allow)
	g.SplitElements = cmp.Or(g.SplitElements, max(50_000, g.WarnElements))
	g.WarnElements = cmp.Or(g.WarnElements, min(5000, g.SplitElements))
	return g
}

// ImposedTTL returns the TTL that a key gets if it is written and has none, or zero. The guard may be nil.
func (g *Guard) ImposedTTL() time.Duration {
	if g == nil || g.Mode == Warn || g.TTL == Forever {
		return 0
	}
	return time.Duration(g.TTL)
}

// Shortens reports whether long reads, or else long removals, are served in short calls. The guard may be nil.
func (g *Guard) Shortens(removals bool) bool {
	if g == nil || g.Mode == Warn {
		return false
	}
	if removals {
		return g.LongRemovals == Batch
	}
	return g.WholeReads == Page
}

func (g *Guard) validate(at, keyType string) *Error {
	switch {
	case g == nil:
		return nil
	case g.MaxValue < 0 || g.TTL < 0 || g.WarnElements < 0 || g.SplitElements < 0 || g.SampleEvery < 0 || g.MaxElements < 0:
		return invalid(at, "a limit cannot be negative")
	case g.TTL == 0 && keyType != "string":
		return invalid(at, "needs ttl, unless the rule's type is string; write ttl: forever to leave lifetimes alone, "+
			"or a time such as 30d, after which Redis deletes a key that is written without a TTL")
	case g.TTL != 0 && g.TTL < Lifetime(time.Millisecond):
		return invalid(at+".ttl", "is under a millisecond")
	case keyType == "string" && (g.WarnElements != 0 || g.SplitElements != 0 || g.SampleEvery != 0 || g.WholeReads != ""):
		return invalid(at, "warn_elements, split_elements, sample_every and whole_reads are for collections, but the rule's type is string; set max_value")
	case keyType == "string" && (g.MaxElements != 0 || g.LongRemovals != ""):
		return invalid(at, "max_elements and long_removals are for collections, but the rule's type is string; set max_value")
	case g.SplitElements != 0 && g.SplitElements < g.WarnElements:
		return invalid(at+".split_elements", "%s is below warn_elements, %s; the warning has to come first", g.SplitElements, g.WarnElements)
	case g.Mode == Warn && g.WholeReads == Reject:
		return invalid(at+".whole_reads", "is reject, but mode: warn promises to refuse nothing; change one of them")
	}
	return cmp.Or(oneOf(at+".mode", g.Mode, Warn, Reject), oneOf(at+".whole_reads", g.WholeReads, Allow, Warn, Page, Reject),
		oneOf(at+".long_removals", g.LongRemovals, Allow, Batch))
}

// Lifetime is a Duration, or the word forever.
type Lifetime time.Duration

// Forever says on purpose that keys get no TTL.
const Forever Lifetime = math.MaxInt64

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Lifetime) UnmarshalText(text []byte) error {
	if strings.EqualFold(string(text), "forever") {
		*l = Forever
		return nil
	}
	return (*Duration)(l).UnmarshalText(text)
}
