package router

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Reload puts other rules in force. They must be valid, and come from config.Config.RulesInForce.
func (t *Router) Reload(rules []config.Rule) error {
	for i := range rules {
		for _, f := range stored.Forms {
			if !f.Takes(&rules[i]) {
				continue
			}
			if err := f.Open(t.Host, &rules[i]); err != nil {
				return err
			}
		}
	}
	t.rules.Store(&rules)
	return nil
}

// Rules implements form.Router.
func (t *Router) Rules() []config.Rule { return *t.rules.Load() }

// Admits returns an error if other rules would leave a key that is stored in parts without any rule
// for that form, so that commands could fail on it or harm it. A door asks before it reloads.
func (t *Router) Admits(ctx context.Context, rules []config.Rule) error {
	now := t.Rules()
	for key, route := range t.Routes() {
		serves := func(rule config.Rule) bool { return route.Form().Takes(&rule) && keyname.Match(rule.Match, key) }
		was := slices.IndexFunc(now, serves)
		if was < 0 || slices.ContainsFunc(rules, serves) {
			continue
		}
		switch route, err := t.Look(t.Host.Background(ctx), key); {
		case err != nil:
			return fmt.Errorf("see whether %s is still split: %w", keyname.Brief(key), err)
		case route != nil:
			return fmt.Errorf("%s is split, and no rule of its type with split or chunk would match it; keep the rule %s, or run keytamer split merge first",
				keyname.Brief(key), keyname.InRule(now[was].Match))
		}
	}
	return nil
}

// Matching is the rules that bear on a key. The first that matches decides what happens to an ordinary key. A key that
// turns out to be stored in parts is served in that form, whatever the rules say, for as long as it stays so.
type Matching struct {
	First *config.Rule
	// Split is the first that matches and has split or chunk, and Chunk the first with chunk.
	Split, Chunk *config.Rule
}

func matchingOf[S ~string | ~[]byte](rules []config.Rule, key S) (m Matching) {
	for i := range rules {
		rule := &rules[i]
		addsNothing := m.First != nil && (rule.Split == nil || m.Split != nil && rule.Chunk == nil)
		if addsNothing || !keyname.MayMatch(rule.Match, key) || !keyname.Match(rule.Match, key) {
			continue
		}
		m.First = cmp.Or(m.First, rule)
		if rule.Split != nil {
			m.Split = cmp.Or(m.Split, rule)
		}
		if rule.Chunk != nil {
			m.Chunk = rule
			break
		}
	}
	return m
}

// Matching returns the rules that bear on a key.
func (t *Router) Matching(key string) Matching { return matchingOf(t.Rules(), key) }

// hasWork reports whether commands on the key have to go through the engine.
func (m Matching) hasWork() bool {
	return m.Split != nil || m.First != nil && (m.First.Archive != nil || m.First.GuardsOrShields())
}

// Exempt reports whether a narrower rule keeps the key from a later one with split or chunk.
func (m Matching) Exempt() bool { return m.Split != nil && m.Split != m.First }

// Matches implements form.Router. It does not allocate.
func (t *Router) Matches(key string) bool { return t.Matching(key).hasWork() }

// MatchesBytes is Matches for a key that is not a string yet.
func (t *Router) MatchesBytes(key []byte) bool { return matchingOf(t.Rules(), key).hasWork() }

// Rule implements form.Router.
func (t *Router) Rule(key string) *config.Rule {
	if m := t.Matching(key); m.hasWork() {
		if rule := m.ruleFor(t.Route(key)); rule.Split != nil {
			return rule
		}
	}
	return nil
}

// ruleFor returns the rule under which a key with this route, or with none, is served. That is the first
// that matches, unless the key is stored in a form that this rule does not give it. Then one is made up.
func (m Matching) ruleFor(route form.Route) *config.Rule {
	if route == nil || route.Form().Takes(m.First) {
		return m.First
	}
	var chunk *config.Chunk
	if m.Chunk != nil {
		chunk = m.Chunk.Chunk
	}
	rule := config.RuleForParts(cmp.Or(m.Split, m.First).Match, route.Type(), chunk)
	rule.Guard, rule.Archive = m.First.Guard, m.First.Archive
	return rule
}
