package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/traffic/script"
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
	e.watcher.Store(script.NewWatcher(rules))
	if e.limits.Store(new(cfg.Hot.Or(config.DefaultHot))); e.opts.Leader == nil {
		e.cache.Reload(withPartsTracked(rules))
	}
	return nil
}

// Admits returns an error if other rules would leave a key that is stored in parts without any rule
// for that form, so that commands could fail on it or harm it. A door asks before Reload.
func (e *Engine) Admits(ctx context.Context, cfg config.Config) error {
	cfg = cfg.WithPatterns()
	s := session{e, ctx, bucket.Store{Conn: e.opts.Conn}}
	for _, key := range append(e.routes.keys(), e.forms.keys()...) {
		stored := formOfType(e.partedType(key))
		serves := func(rule config.Rule) bool {
			return (rule.Split != nil || rule.Chunk != nil) && formOf(&rule) == stored && keyname.Match(rule.Match, key)
		}
		rules := *e.rules.Load()
		was := slices.IndexFunc(rules, serves)
		if was < 0 || slices.ContainsFunc(cfg.Rules, serves) {
			continue
		}
		keyType, err := s.lookAt(key)
		if err != nil {
			return fmt.Errorf("see whether %s is still split: %w", shown(key), err)
		}
		if keyType == "" {
			return fmt.Errorf("%s is split, and no rule of its type with split or chunk would match it; keep the rule %s, or run keytamer split merge first",
				shown(key), keyname.InRule(rules[was].Match))
		}
	}
	return nil
}

// Enforces reports whether any rule allows its keys to be split.
func (e *Engine) Enforces() bool {
	return slices.ContainsFunc(*e.rules.Load(), func(r config.Rule) bool { return r.Split != nil && r.Split.Mode == config.Enforce })
}
