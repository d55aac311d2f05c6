package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

func newSplitRunCommand(app *app) *cobra.Command {
	return newAllPhasesCommand(app, plan.Split, &cobra.Command{
		Use:   "run URL KEY",
		Short: "Go through every phase of a split, rolling back on trouble",
		Long: `Run copies and verifies, moves reads over stage by stage, verifies again and drops
the old key. It holds each stage, and rolls back by itself if the clients report
errors or slow calls on the new side, or the journals grow.

Run again, it resumes, or finds nothing to do.`,
		Example: `  keytamer split run redis://localhost:6379 profile:tags --execute
  keytamer split run shop --match 'profile:*' --stages 5,20,50,100 --hold 24h --execute`,
	})
}

func newSplitResizeCommand(app *app) *cobra.Command {
	return newAllPhasesCommand(app, plan.Resize, &cobra.Command{
		Use:     "resize URL KEY",
		Short:   "Move a split key into more or fewer buckets, or another placement",
		Long:    `Resize goes through the same phases as "split run". Status, rollback and abort work on it too.`,
		Example: "  keytamer split resize redis://localhost:6379 profile:tags --headroom 4 --execute",
	})
}

func newSplitMergeCommand(app *app) *cobra.Command {
	return newAllPhasesCommand(app, plan.Merge, &cobra.Command{
		Use:   "merge URL KEY",
		Short: "Make a split key an ordinary key again",
		Long: `Merge goes through the same phases as "split run". Status, rollback and abort work on it too.
Afterwards the key needs keytamer no more.`,
		Example: "  keytamer split merge redis://localhost:6379 profile:tags --hold 1m --execute",
	})
}

func newAllPhasesCommand(app *app, remedy plan.Remedy, cmd *cobra.Command) *cobra.Command {
	flags := moveFlags{remedy: remedy}
	run := migrate.Run{Remedy: remedy}
	var errorPercent float64
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case len(run.Stages) == 0 || !slices.IsSorted(run.Stages) || run.Stages[0] < 1 || run.Stages[len(run.Stages)-1] != 100:
			return usageErrorf("--stages must rise from above 0 to 100, such as 5,20,50,100")
		case run.Hold < 0 || !(errorPercent > 0) || !(run.Tolerance.Slowdown >= 1) || run.Tolerance.Lag < 1:
			return usageErrorf("--hold cannot be negative, --max-errors must be above 0, and --max-slowdown and --max-lag at least 1")
		}
		run.Tolerance.Errors = errorPercent / 100
		return flags.validate()
	}
	c := newSplitSubcommand(app, cmd, func(ctx context.Context, c *splitCommand) error {
		stages := strings.ReplaceAll(strings.Trim(fmt.Sprint(run.Stages), "[]"), " ", ", ")
		then := fmt.Sprintf("move reads to %s %%, holding each for %s, and then drop the old layout", stages, run.Hold)
		return flags.move(ctx, c, then, func(start migrate.Start) (migrate.Outcome, error) {
			run.Start = start
			return c.migrator.Run(ctx, c.subject, run)
		})
	})
	flags.add(c)
	c.Flags().IntSliceVar(&run.Stages, "stages", migrate.DefaultStages, "the steps of the read switch, in `percent`")
	c.Flags().DurationVar(&run.Hold, "hold", 5*time.Minute, "how long to watch each stage")
	c.Flags().Float64Var(&errorPercent, "max-errors", 1, "roll back if this `percent` of the calls to the new side fail")
	c.Flags().Float64Var(&run.Tolerance.Slowdown, "max-slowdown", 3, "roll back if the new side is slower than the old by this `factor`")
	c.Flags().Int64Var(&run.Tolerance.Lag, "max-lag", bucket.MaxLag, "roll back if one journal lists this many `elements`")
	return c.Command
}
