package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
)

const forceSwitchUsage = "hand traffic to a side although no clean verify vouches for it"

// wouldSwitch ends a command that lacks --execute. Would has %s for the subject.
// It fails as the command would: if no split is under way, or with the refusal of can.
func (c *splitCommand) wouldSwitch(ctx context.Context, would string, can func(context.Context, migrate.Subject) error) error {
	anchors, err := c.migrator.UnderWay(ctx, c.subject)
	if err == nil && can != nil {
		err = can(ctx, c.subject)
	}
	switch {
	case err != nil:
		return err
	case c.subject.Pattern:
		return c.would(would, fmt.Sprintf("%s (%s)", c.subject, counted(len(anchors), "key")))
	}
	return c.would(would, fmt.Sprintf("%s (now in %s, with %d %% on the new side)", c.subject, anchors[0].Phase(), anchors[0].OnNew))
}

func (c *splitCommand) setRead(ctx context.Context, percent int) error {
	if !c.execute {
		would := "let the new side serve " + strconv.Itoa(percent) + " %% of %s"
		if percent == 0 {
			would = "give all traffic of %s back to the old side, and leave dual write on"
		}
		return c.wouldSwitch(ctx, would, func(ctx context.Context, s migrate.Subject) error { return c.migrator.CanSetRead(ctx, s, percent) })
	}
	began := time.Now()
	err := c.migrator.SetRead(ctx, c.subject, percent)
	took := time.Since(began).Round(time.Millisecond)
	if percent == 0 {
		return c.confirm(err, "Rolled back in %s: the old side serves all of %s, and dual write is still on.\n"+
			"Unless a migrator still runs, keep the copy current: %s\nOr give the split up: %s",
			took, c.subject, c.suggest("start", "--execute"), c.suggest("abort", "--execute"))
	}
	return c.confirm(err, "The new side serves %d %% of %s; the switch took %s.\nWatch: %s\nNext:  %s", percent, c.subject, took, c.suggest("status", ""), c.nextStage(percent))
}

// nextStage returns the command that follows a position of the read switch.
func (c *splitCommand) nextStage(percent int) string {
	for _, stage := range migrate.DefaultStages {
		if stage > percent {
			return c.suggest("read", strconv.Itoa(stage)+" --execute")
		}
	}
	return c.suggest("finish", "--execute")
}

func newSplitReadCommand(app *app) *cobra.Command {
	var percent int
	c := newSplitSubcommand(app, &cobra.Command{
		Use:     "read URL KEY PERCENT",
		Short:   "Move the read switch: let the new side serve this share",
		Example: "  keytamer split read redis://localhost:6379 profile:tags 20 --execute",
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			percent, err = strconv.Atoi(strings.TrimSuffix(args[len(args)-1], "%"))
			if err != nil || percent < 0 || percent > 100 {
				return usageErrorf("PERCENT must be a whole number from 0 to 100, such as 5, 20, 50 or 100")
			}
			return nil
		},
	}, func(ctx context.Context, c *splitCommand) error { return c.setRead(ctx, percent) })
	c.extra = 1
	c.policyFlag()
	c.executeFlag()
	c.forceFlag(forceSwitchUsage)
	return c.Command
}

func newSplitRollbackCommand(app *app) *cobra.Command {
	c := newSplitSubcommand(app, &cobra.Command{
		Use:   "rollback URL KEY",
		Short: "Give all traffic back to the old side; dual write stays on",
		Long: `Rollback is "split read 0". It loses no write, and a "split run" that is under way stops.
It works until cleanup; after that, "split merge" is the way back.`,
		Example:    "  keytamer split rollback redis://localhost:6379 profile:tags --execute",
		SuggestFor: []string{"undo", "revert"},
	}, func(ctx context.Context, c *splitCommand) error { return c.setRead(ctx, 0) })
	c.executeFlag()
	c.forceFlag(forceSwitchUsage)
	return c.Command
}

func newSplitFinishCommand(app *app) *cobra.Command {
	c := newSplitSubcommand(app, &cobra.Command{
		Use:     "finish URL KEY",
		Short:   "Verify once more, then end dual write and drop the old side",
		Long:    "Finish is the cleanup. It needs the read switch at 100, and drops nothing unless its verify is clean.",
		Example: "  keytamer split finish redis://localhost:6379 profile:tags --execute",
	}, func(ctx context.Context, c *splitCommand) error {
		if !c.execute {
			return c.wouldSwitch(ctx, "verify %s and, if that is clean, drop the old side for good", c.migrator.CanFinish)
		}
		err := c.migrator.Finish(ctx, c.subject)
		return c.confirm(err, "Done: %s has its new layout, and the old one is dropped.", c.subject)
	})
	c.executeFlag()
	c.policyFlag()
	c.forceFlag("keep the new side although the old side has lost a part, or a replica is down")
	return c.Command
}

func newSplitAbortCommand(app *app) *cobra.Command {
	c := newSplitSubcommand(app, &cobra.Command{
		Use:        "abort URL KEY",
		Short:      "Give all traffic back to the old side, and drop the new one",
		Long:       "Abort works in every phase before cleanup, and loses no write. A key that was ordinary is so again.",
		Example:    "  keytamer split abort redis://localhost:6379 profile:tags --execute",
		SuggestFor: []string{"cancel", "stop"},
	}, func(ctx context.Context, c *splitCommand) error {
		if !c.execute {
			return c.wouldSwitch(ctx, "give all traffic of %s back to the old side, and drop the new one", nil)
		}
		err := c.migrator.Abort(ctx, c.subject)
		if c.force {
			return c.confirm(err, "Aborted: %s has its old layout again. As that was forced, nothing has checked that it has every write.", c.subject)
		}
		return c.confirm(err, "Aborted: %s is as it was, with every write since.", c.subject)
	})
	c.executeFlag()
	c.forceFlag(forceSwitchUsage + ", or the other side is lost")
	return c.Command
}
