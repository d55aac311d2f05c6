package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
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
errors, or calls that are much slower than before the start, or the journals grow.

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

func newAllPhasesCommand(app *app, kind plan.Remedy, cmd *cobra.Command) *cobra.Command {
	flags, errorPercent := newMoveFlags(kind), 1.0
	run := migrate.Run{Remedy: kind, Hold: 5 * time.Minute, Tolerance: migrate.Tolerance{Slowdown: 3, Lag: bucket.MaxLag}}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !config.ValidStages(run.Stages) {
			return usageErrorf("--stages must rise from above 0 to 100, such as 5,20,50,100")
		}
		return flags.layout.validate()
	}
	c := newSplitSubcommand(app, cmd, func(ctx context.Context, c *splitCommand) error {
		stages := strings.ReplaceAll(strings.Trim(fmt.Sprint(run.Stages), "[]"), " ", ", ")
		then := fmt.Sprintf("move reads to %s %%, holding each for %s, and then drop the old layout", stages, config.Duration(run.Hold))
		return flags.move(ctx, c, then, func(start migrate.Start) (migrate.Outcome, error) {
			run.Start, run.Tolerance.Errors = start, errorPercent/100
			return c.migrator.Run(ctx, c.subject, run)
		})
	})
	flags.add(c)
	cmd.Flags().IntSliceVar(&run.Stages, "stages", migrate.DefaultStages, "the steps of the read switch, in `percent`")
	durationFlag(cmd, &run.Hold, "hold", "how long to watch each stage; trouble takes about 7s to show")
	fractionFlag(cmd, &errorPercent, "%", "max-errors", "roll back if this `percent` of the calls to the new side fail").within(0.0001, 100, "")
	fractionFlag(cmd, &run.Tolerance.Slowdown, "", "max-slowdown", "roll back if calls are slower by this `factor` than before the start, or than on the old side").atLeast(1)
	countFlag(cmd, &run.Tolerance.Lag, "max-lag", "roll back if one journal lists `N` elements").atLeast(1)
	return cmd
}
