package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// moveFlags are the flags of the commands that begin to move keys: start, run, resize and merge.
type moveFlags struct {
	remedy plan.Remedy
	layout layoutFlags
	start  migrate.Start
}

func (f *moveFlags) add(c *splitCommand) {
	flags := c.Flags()
	if f.start.Again = f.remedy != plan.Split; f.remedy != plan.Merge {
		f.layout.add(c.Command)
	}
	if f.remedy == plan.Split {
		flags.DurationVar(&f.start.Sample, "sample", 2*time.Second, "watch with MONITOR this long for clients without keytamer; 0 skips that")
	}
	flags.Float64Var(&f.start.Rate, "rate", 0, "copy at most this many `elements` a second (default: as fast as the server bears)")
	flags.DurationVar(&c.options.Limits.Latency, "max-latency", 100*time.Millisecond, "pause while a primary is this much slower than its best")
	flags.DurationVar(&c.options.Limits.ReplicaLag, "max-replica-lag", time.Second, "pause while a replica is this far behind")
	c.forceFlag("take your word that every client of the key goes through keytamer or is stopped")
	c.executeFlag()
}

func (f *moveFlags) validate() error {
	if !(f.start.Rate >= 0) || f.start.Sample < 0 {
		return usageErrorf("--rate and --sample cannot be negative")
	}
	if f.remedy == plan.Merge {
		return nil
	}
	return f.layout.validate()
}

// move calls do, which begins to move the subject's keys, or without --execute says what that would do.
func (f *moveFlags) move(ctx context.Context, c *splitCommand, then string, do func(migrate.Start) (migrate.Outcome, error)) error {
	if keyType, err := c.migrator.ConvertibleType(ctx, c.subject, c.app.config.Rules); err != nil {
		return err
	} else if keyType != "" {
		return f.convert(ctx, c, keyType)
	}
	planner := plan.NewPlanner(c.d, &c.app.config)
	defer planner.Close()
	planKey := func(key string) (*plan.Plan, error) {
		if f.remedy == plan.Merge {
			return planner.PlanMerge(ctx, key)
		}
		return f.layout.planKey(ctx, c, planner, key)
	}
	if !c.execute {
		return f.rehearse(ctx, c, then, planKey)
	}
	f.start.Lines = c.lines
	f.start.Planner = func(_ context.Context, key string) (plan.Shape, error) {
		p, err := planKey(key)
		if c.subject.Pattern && errors.Is(err, live.ErrNoKey) {
			return plan.Shape{}, &migrate.Declined{Reason: "it is gone"}
		}
		if err == nil {
			err = f.accept(c, p)
		}
		if err != nil {
			return plan.Shape{}, err
		}
		if !c.subject.Pattern {
			c.app.progress.Printf("Plan: %s.", describePlan(p))
		}
		return p.Shape, nil
	}
	outcome, err := do(f.start)
	if declined, ok := errors.AsType[*migrate.Declined](err); ok {
		return f.declined(c, declined)
	}
	switch {
	case err != nil:
		return err
	case outcome.Aborted > 0 && outcome.Moved == 0:
		return fmt.Errorf("%s was aborted or deleted meanwhile", c.subject)
	case outcome.Moved == 0 && c.subject.Pattern:
		c.say("Nothing to do: no key of %s needs a %s.", c.subject, f.remedy)
	case outcome.Moved == 0:
		c.say("Nothing to do: %s is split already.", c.subject)
	case c.subject.Pattern:
		c.say("Done: %s keys of %s have their new layout, and %d were aborted or deleted meanwhile.", config.Count(outcome.Moved), c.subject, outcome.Aborted)
	default:
		c.say("Done: %s has its new layout, and the old one is dropped.", c.subject)
	}
	return nil
}

// accept returns a *migrate.Declined unless the plan is for the command's own remedy.
func (f *moveFlags) accept(c *splitCommand, p *plan.Plan) error {
	switch p.Remedy {
	case f.remedy:
		return nil
	case plan.Split:
		return &migrate.Declined{Reason: "it is not split; to split it, use " + c.suggest("run", "--execute")}
	case plan.Resize:
		return &migrate.Declined{Reason: "it is split already; " + p.Reason + ", for which there is " + c.suggest("resize", "--execute")}
	}
	return &migrate.Declined{Reason: p.Reason}
}

// declined is no failure for a resize or a merge that is done already.
func (f *moveFlags) declined(c *splitCommand, why *migrate.Declined) error {
	if f.remedy == plan.Split {
		return fmt.Errorf("%s is not split: %w; see %s", c.subject, why, c.suggest("plan", ""))
	}
	c.say("Nothing to do for %s: %v.", c.subject, why)
	return nil
}

// rehearse plans, and makes the checks that change nothing.
func (f *moveFlags) rehearse(ctx context.Context, c *splitCommand, then string, planKey func(string) (*plan.Plan, error)) error {
	anchors, err := c.migrator.Anchors(ctx, c.subject)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(anchors, (*bucket.Anchor).Moving); i >= 0 {
		return c.would("resume %s, which is in the phase %q, and %s", keyname.Escape(anchors[i].Key), anchors[i].Phase(), then)
	}
	if len(anchors) > 0 && !c.subject.Pattern && f.remedy == plan.Split {
		c.say("Nothing to do: %s is split already.", c.subject)
		return nil
	}
	var first *plan.Plan
	var keys, room int64
	check := func(key string) (*plan.Plan, error) {
		p, err := planKey(key)
		if err == nil {
			err = f.accept(c, p)
		}
		if _, declined := errors.AsType[*migrate.Declined](err); declined && c.subject.Pattern {
			return p, nil
		}
		if err == nil && first == nil {
			first, err = p, c.migrator.Check(ctx, key, p.Shape)
		}
		if err == nil {
			keys, room = keys+1, room+p.RoomBytes
		}
		return p, err
	}
	if f.start.Again && c.subject.Pattern {
		for i := 0; i < len(anchors) && err == nil; i++ {
			_, err = check(anchors[i].Key)
		}
	} else {
		_, err = c.planAll(ctx, check)
	}
	switch declined, ok := errors.AsType[*migrate.Declined](err); {
	case ok:
		return f.declined(c, declined)
	case err != nil:
		return err
	case first == nil:
		c.say("Nothing to do: no key of %s needs a %s.", c.subject, f.remedy)
		return nil
	case keys > 1:
		return c.would("%s, and %s more keys likewise, with %s of room for the copies, and %s", describePlan(first), config.Count(keys-1), config.Size(room), then)
	}
	return c.would("%s, with %s of room for the copy, and %s", describePlan(first), config.Size(room), then)
}

func newSplitStartCommand(app *app) *cobra.Command {
	flags := moveFlags{remedy: plan.Split}
	var once bool
	c := newSplitSubcommand(app, &cobra.Command{
		Use:   "start URL KEY",
		Short: "Begin dual write, copy and verify, then keep the copy current",
		Long: `Start turns dual write on, copies the key into buckets and verifies the copy.
It then stays, as the key's migrator, and keeps the copy current until the split
is finished or aborted, or it is interrupted. Run again, it resumes.

Move reads from another terminal, with "split read".`,
		Example: `  keytamer split start redis://localhost:6379 profile:tags --execute
  keytamer split start redis://localhost:6379 --match 'profile:*' --rate 50000 --execute`,
		PreRunE: func(*cobra.Command, []string) error { return flags.validate() },
	}, func(ctx context.Context, c *splitCommand) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		var wasReady bool
		err := flags.move(ctx, c, "keep the copy current", func(start migrate.Start) (migrate.Outcome, error) {
			return c.migrator.Tend(ctx, c.subject, start, func(keys int) {
				what := c.subject.String()
				if wasReady = true; c.subject.Pattern {
					what += fmt.Sprintf(" (%s keys)", config.Count(keys))
				}
				c.say("%s is copied and verified, and dual write is on. Next: %s", what, c.suggest("read", "5 --execute"))
				if once {
					stop()
				} else {
					app.progress.Printf("Keeping the copy current; leave this running until the split is finished.")
				}
			})
		})
		if wasReady && errors.Is(err, context.Canceled) {
			app.progress.Printf("Stopped. No write is lost, but the journals grow until a migrator runs again: %s", c.suggest("start", "--execute"))
			return nil
		}
		return err
	})
	flags.add(c)
	c.Flags().BoolVar(&once, "until-ready", false, "exit once the copy is verified, for a script that goes straight on")
	return c.Command
}
