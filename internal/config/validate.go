package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Error is a fault in the configuration.
type Error struct {
	File    string // empty if the settings were made in Go
	Line    int    // 0 if unknown
	Setting string // such as "rules[2].split.mode"; may be empty
	Message string
}

func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place = fmt.Sprintf("%s:%d", place, e.Line)
	}
	return strings.Join(slices.DeleteFunc([]string{place, e.Setting, e.Message}, func(s string) bool { return s == "" }), ": ")
}

func invalid(setting, format string, args ...any) *Error {
	return &Error{Setting: setting, Message: fmt.Sprintf(format, args...)}
}

// Validate returns an *Error for the first setting that is wrong or contradicts another.
func (c *Config) Validate() error {
	read := c.WithPatterns()
	if err := read.validate(); err != nil {
		return err
	}
	return nil
}

func (c *Config) validate() *Error {
	for _, name := range slices.Sorted(maps.Keys(c.Targets)) {
		if c.Targets[name] == "" {
			return invalid("targets."+name, "is empty; give a URL such as redis://localhost:6379")
		}
	}
	if err := cmp.Or(c.validateServe(), c.Big.validate("big"), validateChannels(c.Channels), c.Hot.validate()); err != nil {
		return err
	}
	for i := range c.Rules {
		rule, at := &c.Rules[i], fmt.Sprintf("rules[%d]", i)
		if err := rule.validate(at); err != nil {
			return err
		}
		for _, earlier := range c.Rules[:i] {
			if covers(earlier.Match, rule.Match) {
				return invalid(at+".match", "%s never applies, because the earlier rule %s matches all its keys and the first match wins; put the narrower rule first, or join the two",
					keyname.InRule(rule.Match), keyname.InRule(earlier.Match))
			}
		}
	}
	return nil
}

// Warnings returns what is valid but may be a dangerous slip: a narrow rule that takes keys
// from a later one, without the setting that clients need to find those keys' data.
func (c *Config) Warnings() []string {
	var warnings []string
	for i := range c.Rules {
		narrow := &c.Rules[i]
		wide := slices.IndexFunc(c.Rules[i+1:], func(r Rule) bool { return covers(r.Match, narrow.Match) })
		if wide < 0 {
			continue
		}
		rule := &c.Rules[i+1+wide]
		if form := rule.form(); form != "" && form != narrow.form() && cmp.Or(narrow.Type, rule.Type) == rule.Type {
			outcome := "Its keys are not kept ready for that, though one that is in parts already is still served"
			if form == "archive" {
				outcome = "Clients cannot read the fields that are archived already"
			}
			warnings = append(warnings, fmt.Sprintf("rules[%d] comes first, so %s does not get the %s of %s. %s; unless that is meant, give both rules the %[3]s",
				i, keyname.InRule(narrow.Match), form, keyname.InRule(rule.Match), outcome))
		}
	}
	return warnings
}

// form names the setting, if any, under which the rule's keys may be stored in another way than Redis's own.
func (r *Rule) form() string {
	switch {
	case r.Split != nil:
		return "split"
	case r.Chunk != nil:
		return "chunk"
	case r.Archive != nil:
		return "archive"
	}
	return ""
}

// covers reports whether every key that matches narrow surely matches wide.
func covers(wide, narrow string) bool {
	// With * as its only wildcard, wide can match a wildcard of narrow only by a * of its own.
	return wide == narrow || !strings.ContainsAny(wide, `?[\`) && !strings.ContainsAny(narrow, `[\`) && keyname.Match(wide, narrow)
}

func (l Lines) validate(at string) *Error {
	if l.String < 0 || l.Elements < 0 || l.Memory < 0 {
		return invalid(at, "a line cannot be negative")
	}
	return nil
}

func (r *Rule) validate(at string) *Error {
	if r.Match == "" {
		return invalid(at, `needs a pattern, such as match: "profile:*"`)
	}
	return cmp.Or(oneOf(at+".type", r.Type, Types...), r.Big.validate(at+".big"),
		r.Guard.validate(at+".guard", r.Type), r.Cache.validate(at+".cache", r.Type), r.Copies.validate(at+".copies", r.Type),
		r.validateArchive(at+".archive"), r.validateRetain(at+".retain"), r.validateForms(at), r.validateForType(at))
}

// validateForType checks the lines and the split against the rule's type.
func (r *Rule) validateForType(at string) *Error {
	switch {
	case r.Type == "string" && (r.Big.Elements != 0 || r.Big.Memory != 0):
		return invalid(at+".big", "elements and memory are lines for collections, but the rule's type is string; set big.string")
	case r.Type != "" && r.Type != "string" && r.Big.String != 0:
		return invalid(at+".big.string", "is the line for strings, but the rule's type is %s; set big.elements or big.memory", r.Type)
	case r.Split == nil:
		return nil
	case r.Type != "hash" && r.Type != "set" && r.Type != "zset" && r.Type != "list":
		return invalid(at+".split", "needs the rule's type to be hash, set or zset, or list; for a string use chunk")
	}
	return cmp.Or(oneOf(at+".split.mode", r.Split.Mode, Observe, Enforce), r.Split.validateAuto(at+".split.auto", r.Type),
		oneOf(at+".split.placement", r.Split.Placement, Spread, Together))
}

// oneOf accepts the listed values, and the empty one.
func oneOf[S ~string](setting string, value S, allowed ...S) *Error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	names := make([]string, len(allowed))
	for i, name := range allowed {
		names[i] = string(name)
	}
	return invalid(setting, "%q is not one of %s", value, strings.Join(names, ", "))
}
