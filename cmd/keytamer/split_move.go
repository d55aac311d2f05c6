package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/fix/remedy"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// moveFlags are the flags of the commands that begin to move keys: start, run, resize and merge.
type moveFlags struct {
	remedy.Move
	layout layoutFlags
}

func newMoveFlags(kind plan.Remedy) *moveFlags { return &moveFlags{Move: remedy.Move{Remedy: kind}} }

func (f *moveFlags) add(c *splitCommand) {
	if f.Remedy != plan.Merge {
		f.layout.add(c.Command)
		c.policyFlag()
	}
	if f.Remedy == plan.Split {
		sampleFlag(c.Command, &f.Sample, "watch with MONITOR this long for clients without keytamer")
	}
	c.paceFlags(&f.Rate)
	c.forceFlag("take your word that every client of the key goes through keytamer or is stopped, and split although that only raises the load")
	c.executeFlag()
}

// move calls do, which begins to move the subject's keys. Without --execute it says what that would do, and then what follows.
func (f *moveFlags) move(ctx context.Context, c *splitCommand, then string, do func(migrate.Start) (migrate.Outcome, error)) error {
	keyType, err := c.migrator.ConvertibleType(ctx, c.subject, c.config.Rules)
	if err != nil {
		return err
	} else if keyType != "" {
		return f.convert(ctx, c, keyType)
	}
	f.Case = c.newCase(f.layout)
	defer f.Planner.Close()
	if !c.force {
		f.WeighLoad(ctx)
	}
	if c.execute {
		err = f.carryOut(c, do)
	} else {
		err = f.rehearse(ctx, c, then)
	}
	declined, ok := errors.AsType[*migrate.Declined](err)
	switch {
	case !ok:
		return err
	case f.Remedy == plan.Split:
		return fmt.Errorf("%s is not split: %w; see %s", c.subject, declined, c.suggest("plan", ""))
	}
	c.say("Nothing to do for %s: %v.", c.subject, declined) // a resize or a merge that is done already
	return nil
}

func (f *moveFlags) carryOut(c *splitCommand, do func(migrate.Start) (migrate.Outcome, error)) error {
	outcome, err := do(f.Start(func(p *plan.Plan) {
		if !c.subject.Pattern {
			c.progress.Printf("Plan: %s.", describePlan(p))
		}
	}))
	switch {
	case err != nil && outcome.Moved > 0:
		return exitError{exitPartial, err}
	case err != nil:
		return err
	case outcome.Aborted > 0 && outcome.Moved == 0:
		return fmt.Errorf("%s was aborted or deleted meanwhile", c.subject)
	case outcome.Moved == 0:
		f.sayNothingToDo(c)
	case c.subject.Pattern:
		c.say("Done: %s keys of %s have their new layout, and %d were aborted or deleted meanwhile.", config.Count(outcome.Moved), c.subject, outcome.Aborted)
	default:
		c.say("Done: %s has its new layout, and the old one is dropped.", c.subject)
	}
	return nil
}

func (f *moveFlags) rehearse(ctx context.Context, c *splitCommand, then string) error {
	switch r, err := f.Rehearse(ctx); {
	case err != nil:
		return err
	case r.Resumed != nil:
		return c.would("resume %s, which is in the phase %q, and %s", keyname.Escape(r.Resumed.Key), r.Resumed.Phase(), then)
	case r.Keys == 1:
		return c.would("%s, with %s of room for the copy, and %s", describePlan(r.First), config.Size(r.RoomBytes), then)
	case r.Keys > 1:
		return c.would("%s, and %s likewise, with %s of room for the copies, and %s", describePlan(r.First), counted(r.Keys-1, "more key"), config.Size(r.RoomBytes), then)
	}
	f.sayNothingToDo(c)
	return nil
}

func (f *moveFlags) sayNothingToDo(c *splitCommand) {
	if c.subject.Pattern {
		c.say("Nothing to do: no key of %s needs a %s.", c.subject, f.Remedy)
	} else {
		c.say("Nothing to do: %s is split already.", c.subject)
	}
}

func describePlan(p *plan.Plan) string {
	what := fmt.Sprintf("%s (%s, %s elements, %s)", p.Key, p.Type, config.Count(p.Elements), config.Size(p.MemoryBytes))
	if p.Remedy != plan.Merge {
		return fmt.Sprintf("%s %s into %s buckets in %d lanes, placed %s", p.Remedy, what, config.Count(p.Buckets), p.Lanes, p.Placement)
	}
	return fmt.Sprintf("merge %s back into an ordinary key", what)
}

// convert is start, run and merge for strings and lists, which need no phases.
func (f *moveFlags) convert(ctx context.Context, c *splitCommand, keyType string) error {
	if f.Remedy == plan.Resize || f.layout.Buckets > 0 {
		return usageErrorf("a %s has no buckets to count or resize; see %s", keyType, c.suggest("plan", ""))
	}
	merge := f.Remedy == plan.Merge
	keys, err := c.migrator.Convert(ctx, c.subject, migrate.Conversion{Type: keyType, Merge: merge, Config: &c.config,
		Rate: f.Rate, Sample: f.Sample, Rehearse: !c.execute})
	what, parts := c.subject.String(), map[string]string{"string": "chunks", "list": "segments"}[keyType]
	if c.subject.Pattern {
		what = fmt.Sprintf("%s of %s", counted(keys, "key"), c.subject)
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
		c.say("Done: merged %s back into an ordinary string. Clients whose rule has chunk: {mode: enforce} chunk the next large value again.", what)
	case merge:
		c.say("Done: merged %s back into an ordinary list.", what)
	default:
		c.say("Done: cut %s into %s. The way back: %s", what, parts, c.suggest("merge", "--execute"))
	}
	return nil
}
