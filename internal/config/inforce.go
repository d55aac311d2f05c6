package config

import (
	"cmp"
	"slices"
	"strings"
)

// RulesInForce returns the rules as clients apply them, with every default filled in.
// A rule with Chunk has Split too, which puts its keys in scope and has their mode.
func (c *Config) RulesInForce(cluster bool) []Rule {
	rules := slices.Clone(c.Rules)
	for i := range rules {
		rule := &rules[i]
		if rule.Copies != nil {
			rule.Copies = new(rule.Copies.WithDefaults())
		}
		if rule.Guard != nil {
			rule.Guard = new(rule.Guard.WithDefaults())
		}
		switch {
		case rule.Chunk != nil:
			rule.Chunk = new(rule.Chunk.WithDefaults())
			rule.Split = &Split{Mode: rule.Chunk.Mode, Placement: Together}
			if !cluster {
				rule.Chunk.Placement = Together
			}
		case rule.Split != nil:
			placement := Together
			if cluster && rule.Type != "list" && rule.Archive == nil {
				placement = cmp.Or(rule.Split.Placement, Spread)
			}
			rule.Split = &Split{Mode: cmp.Or(rule.Split.Mode, Observe), Placement: placement, Groups: rule.Split.Groups}
		}
	}
	return rules
}

// RuleForParts returns a rule in force under which keys of a type are served if they are found in parts, and
// none is put into parts. For strings it has the settings of chunk, unless that is nil.
func RuleForParts(match, keyType string, chunk *Chunk) *Rule {
	rule := &Rule{Match: match, Type: keyType, Split: &Split{Mode: Observe, Placement: Together}}
	if keyType == "string" {
		rule.Chunk = new(cmp.Or(chunk, new(Chunk)).WithDefaults())
		rule.Chunk.Mode = Observe
	}
	return rule
}

// Enforces reports whether a rule in force allows its keys to be put into parts.
func (r *Rule) Enforces() bool { return r.Split != nil && r.Split.Mode == Enforce }

// AcceptsRefusal reports whether the rule lets a command fail, which is named in any case.
func (r *Rule) AcceptsRefusal(command string) bool {
	return slices.ContainsFunc(r.AcceptRefusals, func(name string) bool { return strings.EqualFold(name, command) })
}

// GuardsOrShields reports whether a rule has a guard, a cache or copies. It may be nil.
func (r *Rule) GuardsOrShields() bool {
	return r != nil && (r.Guard != nil || r.Cache != nil || r.Copies != nil)
}
