// Package guard stops the next big key at the door: it limits values, gives keys
// a TTL, measures and caps collections as they grow, and objects to whole reads of big ones.
package guard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// The codes of a guard's refusals. The command has not been sent.
const (
	ErrTooLarge  = resp.ReplyError("KTTOOLARGE")
	ErrWholeRead = resp.ReplyError("KTWHOLEREAD")
)

var unlink = upstream.Spell("unlink")

// Guard applies the guards of rules, whose defaults must be filled in. It is safe for concurrent use.
type Guard struct {
	*sizes
	ttlChecks chan keyCheck // keys under Warn whose TTL is yet to be looked at

	mu     sync.Mutex
	events map[eventKind]*clients.GuardEvent
}

type eventKind struct {
	rule   string
	breach clients.Breach
}

// New returns a Guard. It looks at no key until Measure and WarnOfTTLs run.
func New() *Guard {
	g := &Guard{sizes: newSizes(), ttlChecks: make(chan keyCheck, maxWaiting), events: map[eventKind]*clients.GuardEvent{}}
	g.overCap = g.warnOfCap
	return g
}

// Target is a guarded key that a command stores something in, or may.
type Target struct {
	Key  string
	Rule *config.Rule
	// TTL is what the key gets if it has none afterwards. It is zero if nothing needs doing.
	TTL time.Duration
	// Unsure says that the command may only read the key. It counts as written only if it did not lack a TTL before.
	Unsure   bool
	elements int64
	growth   *growth // nil unless the write is held to max_elements
}

// Check returns a command as it is to be sent, and the guarded keys that it stores something in,
// for Wrote. If it must not be sent, the error is the reply. The name is in lower case.
func (g *Guard) Check(rules []config.Rule, name string, args []string, keys []int) (send []string, targets []Target, err error) {
	spec := command.Lookup(name)
	for nth, at := range keys {
		key := args[at]
		rule := config.RuleFor(rules, key)
		switch {
		case rule == nil || rule.Guard == nil:
		case !spec.Writes():
			if spec.ReadsWhole(args) {
				return args, nil, g.checkWholeRead(rule, name, key)
			}
		case name == "del" || name == "unlink":
			g.known.Delete(key)
			if name == "del" && args[0] != unlink && !warnsOfAny(rules, args, keys) {
				args = append([]string{unlink}, args[1:]...)
			}
		default:
			effect := spec.EffectOn(args, nth)
			if effect == command.Leaves {
				continue
			}
			target, longest := Target{Key: key, Rule: rule, Unsure: effect == command.Unknown, elements: 1}, int64(0)
			if spec.Values != nil {
				longest, target.elements = spec.Measure(args, at)
			} else if strings.HasSuffix(name, "store") {
				target.elements = int64(rule.Guard.SampleEvery) // it may have made a key of any size
			}
			target.growth = growthOf(spec, args, rule.Guard, target.elements)
			if err := g.checkValue(rule, name, key, longest); err != nil {
				return nil, nil, err
			}
			args, target.TTL = withExpiry(name, args, rule.Guard.ImposedTTL())
			targets = append(targets, target)
		}
	}
	return args, targets, nil
}

// warnsOfAny reports whether any of a command's keys has a guard that must leave it as it is.
func warnsOfAny(rules []config.Rule, args []string, keys []int) bool {
	return slices.ContainsFunc(keys, func(at int) bool {
		rule := config.RuleFor(rules, args[at])
		return rule != nil && rule.Guard != nil && rule.Guard.Mode == config.Warn
	})
}

func (g *Guard) checkValue(rule *config.Rule, name, key string, size int64) error {
	limit := int64(rule.Guard.MaxValue)
	if limit == 0 || size <= limit {
		return nil
	}
	detail := fmt.Sprintf("a value of %s bytes is over max_value, %s bytes", config.Count(size), config.Count(limit))
	g.Note(rule, clients.ValueTooLarge, rule.Guard.Mode, key, detail)
	if rule.Guard.Mode != config.Reject {
		return nil
	}
	return refusal(ErrTooLarge, rule, name, key, detail+"; store less, compress it, or keep it elsewhere")
}

func (g *Guard) checkWholeRead(rule *config.Rule, name, key string) error {
	if rule.Guard.WholeReads == config.Allow || rule.Guard.Shortens(false) {
		return nil
	}
	elements := g.knownSize(rule, key)
	if elements <= int64(rule.Guard.WarnElements) {
		return nil
	}
	detail := fmt.Sprintf("it would read all %s elements, and warn_elements is %s", config.Count(elements), rule.Guard.WarnElements)
	if rule.Guard.WholeReads != config.Reject {
		g.Note(rule, clients.WholeRead, config.Warn, key, detail)
		return nil
	}
	g.Note(rule, clients.WholeRead, config.Reject, key, detail)
	return refusal(ErrWholeRead, rule, name, key, detail+"; read it in pages, with HSCAN, SSCAN, ZSCAN or a bounded range")
}

func refusal(code resp.ReplyError, rule *config.Rule, name, key, why string) error {
	return resp.ReplyError(fmt.Sprintf("%s %s on %s, which the rule %s guards: %s", code, strings.ToUpper(name), keyname.Brief(key), keyname.InRule(rule.Match), why))
}

// withExpiry puts a TTL into a command that can carry one. It returns the TTL that is still to be seen to.
func withExpiry(name string, args []string, ttl time.Duration) ([]string, time.Duration) {
	switch {
	case ttl == 0 || name == "setex" || name == "psetex" || name == "set" && (len(args) < 3 || command.HasOption(args, 3, "ex", "px", "exat", "pxat")):
		return args, 0
	case name == "set" && !command.HasOption(args, 3, "keepttl"):
		return slices.Concat([]string{upstream.Spell(name)}, args[1:], []string{"px", millis(ttl)}), 0
	}
	return args, ttl
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// Note counts a breach.
func (g *Guard) Note(rule *config.Rule, breach clients.Breach, verdict config.Verdict, key, detail string) {
	example := keyname.Brief(key)
	g.mu.Lock()
	defer g.mu.Unlock()
	event := g.events[eventKind{rule.Match, breach}]
	if event == nil {
		event = &clients.GuardEvent{Rule: keyname.EscapeGlob(rule.Match), Kind: breach}
		g.events[eventKind{rule.Match, breach}] = event
	}
	if verdict != config.Page || event.Rejected+event.Warned == 0 { // what has gone well must not hide what has not
		event.Example, event.Detail = example, detail
	}
	switch verdict {
	case config.Reject:
		event.Rejected++
	case config.Page:
		event.Paged++
	default:
		event.Warned++
	}
}

// Events returns the breaches so far, by rule and kind.
func (g *Guard) Events() (events []clients.GuardEvent) {
	g.mu.Lock() // only for the copy, which has a few events for each rule
	for _, event := range g.events {
		events = append(events, *event)
	}
	g.mu.Unlock()
	slices.SortFunc(events, func(a, b clients.GuardEvent) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Kind, b.Kind))
	})
	return events
}

// Wrote takes note of a write that has run. It never waits: what it wants to know of the key is asked later, or not at all.
func (g *Guard) Wrote(t Target) {
	g.count(t)
	settings := t.Rule.Guard
	if settings.Mode != config.Warn || settings.TTL == 0 || settings.TTL == config.Forever || t.Unsure || len(t.Key) > maxNameBytes {
		return
	}
	select {
	case g.ttlChecks <- keyCheck{strings.Clone(t.Key), t.Rule}:
	default:
	}
}

// WarnOfTTLs reports the written keys that would have been given a TTL, if their guard did not only warn. It looks
// at one key at a time until ctx ends.
func (g *Guard) WarnOfTTLs(ctx context.Context, lacksTTL func(ctx context.Context, key string) bool) {
	for {
		select {
		case <-ctx.Done():
			return
		case p := <-g.ttlChecks:
			if lacksTTL(ctx, p.key) {
				g.Note(p.rule, clients.NoExpiry, config.Warn, p.key,
					fmt.Sprintf("the key was written and has no TTL; without mode: warn it would expire after %s", config.Duration(p.rule.Guard.TTL)))
			}
		}
	}
}
