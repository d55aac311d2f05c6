package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
)

func newSplitVerifyCommand(app *app) *cobra.Command {
	c := newSplitSubcommand(app, &cobra.Command{
		Use:   "verify URL KEY",
		Short: "Compare the two sides of a split, element by element",
		Long: `Verify compares both sides while traffic runs, and reports a count and three samples
for each key. It exits with 4 if they differ. With --execute it makes each lane's
follower match the side that serves the lane, and compares again.`,
		Example: "  keytamer split verify redis://localhost:6379 profile:tags",
	}, func(ctx context.Context, c *splitCommand) error {
		verdicts, leftOut := c.migrator.Verify(ctx, c.subject, c.execute)
		if leftOut != nil && (len(verdicts) == 0 || ctx.Err() != nil) {
			return leftOut
		}
		open := 0
		for _, v := range verdicts {
			if !v.Clean() && !v.Repaired {
				open++
			}
		}
		result := map[string]any{"clean": open == 0 && leftOut == nil, "keys": append([]migrate.Verdict{}, verdicts...)}
		err := c.print(result, func() { c.printVerdicts(verdicts) })
		switch {
		case err == nil && leftOut != nil:
			return exitError{exitPartial, leftOut}
		case err != nil || open == 0:
			return err
		case c.execute:
			return fmt.Errorf("%w even after a repair, so something other than keytamer is writing to them", migrate.ErrDifferences)
		}
		return fmt.Errorf("%w; to make the followers match the sides that serve: %s", migrate.ErrDifferences, c.suggest("verify", "--execute"))
	})
	c.Flags().BoolVar(&c.execute, "execute", false, "repair what differs")
	c.forceFlag("repair although the side that serves looks damaged")
	formatFlag(c.Command, &c.format, "json")
	return c.Command
}

func (c *splitCommand) printVerdicts(verdicts []migrate.Verdict) {
	for _, v := range verdicts {
		if v.Clean() {
			c.say("%s: clean, %s elements", v.Key, config.Count(v.Checked))
			continue
		}
		state := ""
		if v.Repaired {
			state = ", all repaired"
		}
		c.say("%s: %s differences in %s elements (%s missing, %s extra, %s changed)%s", v.Key, config.Count(v.Differences()),
			config.Count(v.Checked), config.Count(v.Missing), config.Count(v.Extra), config.Count(v.Changed), state)
		for _, sample := range v.Samples {
			c.say("  %-7s on the %s side: %s", sample.Kind, sample.Side, sample.Element)
		}
		for _, side := range v.Tampered {
			c.say("  buckets of the %s side were changed or removed by something other than keytamer", side)
		}
	}
	if len(verdicts) == 0 {
		c.say("No key of %s is ready to be verified.", c.subject)
	}
}
