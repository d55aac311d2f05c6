package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
)

func newSplitPauseCommand(app *app) *cobra.Command {
	return newSplitSubcommand(app, &cobra.Command{
		Use:     "pause URL KEY",
		Short:   "Pause the copying and verifying of a running split",
		Example: "  keytamer split pause redis://localhost:6379 profile:tags",
	}, func(ctx context.Context, c *splitCommand) error {
		err := c.migrator.SetPaused(ctx, c.subject, true)
		return c.confirm(err, "Paused %s. Dual write goes on, and rollback and abort still work. To go on: %s", c.subject, c.suggest("resume", ""))
	}).Command
}

func newSplitResumeCommand(app *app) *cobra.Command {
	return newSplitSubcommand(app, &cobra.Command{
		Use:     "resume URL KEY",
		Short:   "Go on with a paused split",
		Example: "  keytamer split resume redis://localhost:6379 profile:tags",
	}, func(ctx context.Context, c *splitCommand) error {
		err := c.migrator.SetPaused(ctx, c.subject, false)
		return c.confirm(err, "Resumed %s. Watch: %s", c.subject, c.suggest("status", ""))
	}).Command
}

func newSplitRateCommand(app *app) *cobra.Command {
	var rate config.Count
	c := newSplitSubcommand(app, &cobra.Command{
		Use:     "rate URL KEY ELEMENTS",
		Short:   "Cap the elements a second of a running split; 0 lifts the cap",
		Example: "  keytamer split rate redis://localhost:6379 profile:tags 20000",
		PreRunE: func(_ *cobra.Command, args []string) error {
			if text := args[len(args)-1]; text != "0" {
				if err := rate.UnmarshalText([]byte(text)); err != nil {
					return usageErrorf("ELEMENTS: %w", err)
				}
			}
			return nil
		},
	}, func(ctx context.Context, c *splitCommand) error {
		err := c.migrator.SetRate(ctx, c.subject, float64(rate))
		return c.confirm(err, "%s is now copied and verified at %s.", c.subject, describeRate(float64(rate)))
	})
	c.extra = 1
	return c.Command
}

func describeRate(rate float64) string {
	if rate == 0 {
		return "the pace that the server bears"
	}
	return "up to " + config.Count(rate).String() + " elements a second"
}
