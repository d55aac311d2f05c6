package trim

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a container may have no zones

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/linked"
	"github.com/keytamer-dev/keytamer/internal/form/stamp"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Choice is a config.Retain that has been read.
type Choice struct {
	archive.Selection
	Naming linked.Naming
}

// CheckSettings is Selection.Check in the words of the configuration.
func (c Choice) CheckSettings(keyType string) error {
	c.Linked = &linked.Keys{Options: linked.Options{Naming: c.Naming}}
	if err := c.Check(keyType); err != nil {
		return respell(err, "")
	}
	return nil
}

// InRule returns an error of a trim or an expiry with the flags that it names spelt as a rule's settings.
func InRule(err error) error { return respell(err, "retain.") }

// flagName lists the flags, so that it leaves the names of keys alone.
var flagName = regexp.MustCompile(`\B--(keep-last|keep|older-than|oldest|time|dangling|with|past-groups|idle-consumers|store|force)\b`)

// respell leaves a command line that ends the error as it is.
func respell(err error, prefix string) error {
	if err == nil || !flagName.MatchString(err.Error()) {
		return err
	}
	prose, command, hasCommand := strings.Cut(err.Error(), commandStart)
	prose = flagName.ReplaceAllStringFunc(prose, func(flag string) string { return prefix + strings.ReplaceAll(flag[2:], "-", "_") })
	if hasCommand {
		prose += commandStart + command
	}
	return errors.New(prose)
}

const commandStart = ": keytamer "

// Spelling turns the name of a setting of config.Retain into the word by which a user has given it.
type Spelling func(setting string) string

// AsFlag spells a setting for the command line.
func AsFlag(setting string) string { return "--" + strings.ReplaceAll(setting, "_", "-") }

// AsSetting spells a setting for the configuration.
func AsSetting(setting string) string { return setting }

// Choose reads what is to stay as of now. An error names the setting that is wrong.
func Choose(r config.Retain, now time.Time, spell Spelling) (c Choice, err error) {
	c.Selection = archive.Selection{KeepLast: int64(r.KeepLast), Oldest: r.Oldest, PastGroups: r.PastGroups,
		IdleConsumers: time.Duration(r.IdleConsumers), KeepAll: !r.Selects()}
	if r.OlderThan > 0 {
		c.Before = now.Add(-time.Duration(r.OlderThan))
	}
	for _, pattern := range r.Keep {
		c.Keep = append(c.Keep, keyname.ParseGlob(pattern))
	}
	note := func(setting string, fault error) {
		if fault != nil && err == nil {
			err = fmt.Errorf("%s: %w", spell(setting), fault)
		}
	}
	var fault error
	c.Time, fault = stamp.Parse(cmp.Or(r.Time, "score"))
	note("time", fault)
	if c.Naming.ID, fault = stamp.Parse(cmp.Or(r.ID, "name")); c.Naming.ID.IsScore() {
		fault = errors.New("a score is no id; use name, value or json")
	}
	note("id", fault)
	if c.Zone, fault = time.LoadLocation(r.Zone); fault != nil {
		note("zone", errors.New("it is not a zone's name, such as UTC or Asia/Shanghai"))
	}
	c.Naming.Dangling, fault = parseTemplates(r.Dangling)
	note("dangling", fault)
	c.Naming.With, fault = parseTemplates(r.With)
	note("with", fault)
	return c, cmp.Or(err, check(r, spell))
}

func parseTemplates(texts []string) (templates []linked.Template, err error) {
	if len(texts) > linked.MaxTemplates {
		return nil, fmt.Errorf("there are %d templates, and may be %d", len(texts), linked.MaxTemplates)
	}
	for _, text := range texts {
		t, err := linked.ParseTemplate(text)
		if err != nil {
			return nil, err
		}
		templates = append(templates, t)
	}
	return templates, nil
}

// check refuses settings that would do nothing, since their user then expects something else than will happen.
func check(r config.Retain, spell Spelling) error {
	needs := func(setting, other string) error {
		return fmt.Errorf("%s does nothing without %s", spell(setting), other)
	}
	selects := fmt.Sprintf("%s, %s, %s or %s", spell("keep_last"), spell("older_than"), spell("keep"), spell("dangling"))
	switch {
	case slices.Contains(r.Keep, ""):
		return fmt.Errorf("%s is empty, and so would keep nothing", spell("keep"))
	case r.KeepLast > archive.MaxKeepLast:
		return fmt.Errorf("%s may be at most %s", spell("keep_last"), config.Count(archive.MaxKeepLast))
	case r.Time != "" && r.OlderThan == 0:
		return needs("time", spell("older_than"))
	case r.ID != "" && len(r.Dangling)+len(r.With) == 0:
		return needs("id", spell("dangling")+" or "+spell("with"))
	case len(r.With) > 0 && !r.Selects():
		return needs("with", selects)
	case r.PastGroups && !r.Selects():
		return needs("past_groups", selects)
	case r.Store != "" && !r.Selects():
		return needs("store", selects)
	}
	return nil
}
