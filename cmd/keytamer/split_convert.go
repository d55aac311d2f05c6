package main

import (
	"context"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
)

// convert is start, run and merge for strings and lists, which need no phases.
func (f *moveFlags) convert(ctx context.Context, c *splitCommand, keyType string) error {
	if f.remedy == plan.Resize || f.layout.Buckets > 0 {
		return usageErrorf("a %s has no buckets to count or resize; see %s", keyType, c.suggest("plan", ""))
	}
	merge := f.remedy == plan.Merge
	keys, err := c.migrator.Convert(ctx, c.subject, migrate.Conversion{Type: keyType, Merge: merge, Config: &c.app.config,
		Rate: f.start.Rate, Sample: f.start.Sample, Rehearse: !c.execute})
	what, parts := c.subject.String(), map[string]string{"string": "chunks", "list": "segments"}[keyType]
	if c.subject.Pattern {
		what = fmt.Sprintf("%s keys of %s", config.Count(keys), c.subject)
	}
	switch {
	case err != nil:
		return err
	case keys == 0 && merge:
		c.say("Nothing to do: nothing of %s is in %s.", c.subject, parts)
	case keys == 0:
		c.say("Nothing to do: %s is in %s already, or too short for that.", c.subject, parts)
	case !c.execute && merge:
		return c.would("merge %s back into an ordinary %s", what, keyType)
	case !c.execute:
		return c.would("cut %s into %s, in one phase", what, parts)
	case merge && keyType == "string":
		c.say("Done: merged %s back into an ordinary string. Clients chunk the next large value again unless their rule has chunk: {mode: observe}.", what)
	case merge:
		c.say("Done: merged %s back into an ordinary list.", what)
	default:
		c.say("Done: cut %s into %s. The way back: %s", what, parts, c.suggest("merge", "--execute"))
	}
	return nil
}

func (c *splitCommand) printForms(row func(name, format string, args ...any), forms []migrate.FormStatus) {
	for _, f := range forms[:min(len(forms), shownKeys)] {
		layout := fmt.Sprintf("%s %s", config.Count(f.Parts), f.Form)
		if f.Form == stored.Object {
			layout = "one object in the store"
		} else if f.Slots > 1 {
			layout += fmt.Sprintf(" in %d slots", f.Slots)
		}
		if f.Codec != "" {
			layout += fmt.Sprintf(", %s with %s", config.Size(f.StoredBytes), f.Codec)
		}
		size := config.Count(f.Elements).String() + " elements"
		if f.Type == "string" {
			size = config.Size(f.Elements).String()
		}
		row("Key", "%s (%s, %s)", f.Key, f.Type, size)
		if row("Layout", "%s", layout); f.ExpireAtMs != 0 {
			row("Expires", "%s", time.UnixMilli(f.ExpireAtMs).UTC().Format(time.RFC3339))
		}
		if f.Unfinished != "" {
			row("Unfinished", "%s of %s are yet to move; unless it is running, go on with %s", config.Count(f.Left), config.Count(f.Elements), c.suggest(f.Unfinished, "--execute"))
		}
	}
	if len(forms) > shownKeys {
		row("More", "%s lists, which --format json has", config.Count(len(forms)-shownKeys))
	}
}
