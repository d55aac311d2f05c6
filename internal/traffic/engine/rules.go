package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Reload puts other rules in force.
func (e *Engine) Reload(cfg config.Config) error {
	cfg = cfg.WithPatterns()
	if err := cfg.Validate(); err != nil {
		return err
	}
	if err := e.archives.open(cfg.Rules); err != nil {
		return err
	}
	rules := slices.Clone(cfg.Rules)
	for i, rule := range rules {
		if rule.Copies != nil {
			rules[i].Copies = new(rule.Copies.WithDefaults())
		}
		if rule.Guard != nil {
			rules[i].Guard = new(rule.Guard.WithDefaults())
		}
		if rule.Split != nil {
			split := config.Split{Mode: cmp.Or(rule.Split.Mode, config.Observe), Placement: config.Together, Groups: rule.Split.Groups}
			if e.opts.Cluster {
				split.Placement = cmp.Or(rule.Split.Placement, config.Spread)
			}
			rules[i].Split = &split
		}
	}
	if err := e.prepareForms(rules); err != nil {
		return err
	}
	e.rules.Store(&rules)
	if e.limits.Store(new(cfg.Hot.Or(config.DefaultHot))); e.opts.Leader == nil {
		e.cache.Reload(rules)
	}
	return nil
}

// Admits returns an error if other rules would leave a key that is stored in parts without the
// rule that serves it, so that every command on it would fail. A door asks before Reload.
func (e *Engine) Admits(ctx context.Context, cfg config.Config) error {
	cfg = cfg.WithPatterns()
	s := session{e, ctx, bucket.Store{Conn: e.opts.Conn}}
	for _, key := range append(e.routes.keys(), e.forms.keys()...) {
		was, now := e.ruleFor(key), config.RuleFor(cfg.Rules, key)
		if was == nil || now != nil && (now.Split != nil || now.Chunk != nil) && formOf(now) == formOf(was) {
			continue
		}
		switch keyType, err := s.lookAt(key); {
		case err != nil:
			return fmt.Errorf("see whether %s is still split: %w", shown(key), err)
		case keyType != "":
		case now == nil:
			return fmt.Errorf("%s is split, and no rule would match it; keep the rule %s, or run keytamer split merge first", shown(key), keyname.InRule(was.Match))
		default:
			return fmt.Errorf("%s is split, and only its first matching rule counts, which would be %s; give that the type and the split or chunk settings of %s",
				shown(key), keyname.InRule(now.Match), keyname.InRule(was.Match))
		}
	}
	return nil
}

// Matches reports whether commands on key have to go through the engine. It does not allocate.
func (e *Engine) Matches(key string) bool { return handled(config.RuleFor(*e.rules.Load(), key)) }

// MatchesBytes is Matches for a key that is not a string yet.
func (e *Engine) MatchesBytes(key []byte) bool {
	return handled(config.RuleFor(*e.rules.Load(), key))
}

func handled(rule *config.Rule) bool { return served(rule) != nil || staged(rule) }

func (e *Engine) ruleFor(key string) *config.Rule {
	return served(config.RuleFor(*e.rules.Load(), key))
}

func served(rule *config.Rule) *config.Rule {
	if rule == nil || rule.Split == nil {
		return nil
	}
	return rule
}

// Enforces reports whether any rule allows its keys to be split.
func (e *Engine) Enforces() bool {
	return slices.ContainsFunc(*e.rules.Load(), func(r config.Rule) bool { return r.Split != nil && r.Split.Mode == config.Enforce })
}
