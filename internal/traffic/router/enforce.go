package router

import (
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Breaks reports whether a refusal shows a command that is still being sent, and that fails under
// a rule which enforces with this placement, without anybody having accepted that.
func Breaks(r clients.Refusal, placement config.Placement) bool {
	mended := r.Reason == bucket.NeedsTogether && placement == config.Together
	return r.Recent() && !r.Undeclared && !r.Served && !r.Accepted && !mended
}

// MayEnforce returns an error if other rules in force would begin to refuse commands that the clients report.
// It calls reports only if one of those rules enforces.
func (t *Router) MayEnforce(rules []config.Rule, reports func() []clients.Report) error {
	enforcedNow := func(name string) bool {
		rule := config.RuleFor(t.Rules(), name)
		return rule != nil && rule.Enforces()
	}
	for i := range rules {
		rule := &rules[i]
		if !rule.Enforces() {
			continue
		}
		getsEnforced := func(key string) bool { return config.RuleFor(rules, key) == rule && !enforcedNow(key) }
		var breaking []clients.Refusal
		for _, report := range reports() {
			breaking = append(breaking, slices.DeleteFunc(report.RefusalsOf(rule.Match, getsEnforced), func(r clients.Refusal) bool {
				nothingNew := enforcedNow(r.Key()) || enforcedNow(rule.Match) && !getsEnforced(r.Key())
				return nothingNew || rule.AcceptsRefusal(r.Command) || !Breaks(r, rule.Split.Placement)
			})...)
		}
		if len(breaking) > 0 {
			text, setting := clients.Describe(breaking)
			return fmt.Errorf("with mode: enforce the rule %s would refuse what clients have sent within a day: %s; keep mode: observe, or if those commands may fail or are no longer sent, add %s to the rule",
				keyname.InRule(rule.Match), text, setting)
		}
	}
	return nil
}
