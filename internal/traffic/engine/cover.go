package engine

import (
	"cmp"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// cover is the rules that bear on a key. The first that matches decides what happens to an ordinary key. A key that
// turns out to be stored in parts is served in that form, whatever the rules say, for as long as it stays so.
type cover struct {
	first *config.Rule
	// split is the first that matches and has split or chunk, and chunk the first with chunk.
	split, chunk *config.Rule
}

func coverOf[S ~string | ~[]byte](rules []config.Rule, key S) (c cover) {
	for i := range rules {
		rule := &rules[i]
		if c.first != nil && (rule.Split == nil || c.split != nil && rule.Chunk == nil) || !keyname.MayMatch(rule.Match, key) || !keyname.Match(rule.Match, key) {
			continue
		}
		c.first = cmp.Or(c.first, rule)
		if rule.Split != nil {
			c.split = cmp.Or(c.split, rule)
		}
		if rule.Chunk != nil {
			c.chunk = rule
			break
		}
	}
	return c
}

func (e *Engine) coverOf(key string) cover { return coverOf(*e.rules.Load(), key) }

// handled reports whether commands on the key go through the engine.
func (c cover) handled() bool { return c.split != nil || staged(c.first) }

// exempt reports whether a narrower rule keeps the key from a later one with split or chunk.
func (c cover) exempt() bool { return c.split != nil && c.split != c.first }

// Matches reports whether commands on key have to go through the engine. It does not allocate.
func (e *Engine) Matches(key string) bool { return e.coverOf(key).handled() }

// MatchesBytes is Matches for a key that is not a string yet.
func (e *Engine) MatchesBytes(key []byte) bool { return coverOf(*e.rules.Load(), key).handled() }

// ruleFor returns the rule under which a key is routed, or nil if commands on it are passed on.
func (e *Engine) ruleFor(key string) *config.Rule {
	rule, _ := e.ruleUnder(e.coverOf(key), key)
	return rule
}

// ruleUnder is ruleFor. It also reports whether it has made the rule up, for a key that is known
// to be stored in a form that its own rule does not give it.
func (e *Engine) ruleUnder(c cover, key string) (rule *config.Rule, madeUp bool) {
	if !c.handled() {
		return nil, false
	}
	if c.first == c.split {
		rule = c.first
	}
	keyType := e.partedType(key)
	if keyType == "" || rule != nil && formOf(rule) == formOfType(keyType) {
		return rule, false
	}
	rule = &config.Rule{Match: cmp.Or(c.split, c.first).Match, Type: keyType, Guard: c.first.Guard,
		Split: &config.Split{Mode: config.Observe, Placement: config.Together}}
	if keyType == "string" {
		var chunk config.Chunk
		if c.chunk != nil {
			chunk = *c.chunk.Chunk
		}
		chunk.Mode = config.Observe
		rule.Chunk = new(chunk.WithDefaults())
	}
	return rule, true
}

// partedType returns the type of a key that is known to be stored in parts, or "".
func (e *Engine) partedType(key string) string {
	if rt := e.routes.get(key); rt != nil {
		return rt.anchor.Type
	}
	switch list, known := e.forms.get(key); {
	case list != nil:
		return "list"
	case known:
		return "string"
	}
	return ""
}

// withPartsTracked returns the rules as the local cache needs them. One whose keys a later rule
// may have had split counts as splitting, so that the cache hears of writes to the parts.
func withPartsTracked(rules []config.Rule) []config.Rule {
	rules = slices.Clone(rules)
	for i := range rules {
		for _, later := range rules[i+1:] {
			if rules[i].Split == nil && keyname.MayOverlap(rules[i].Match, later.Match) {
				rules[i].Split = later.Split
			}
		}
	}
	return rules
}
