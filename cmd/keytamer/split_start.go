package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
)

func newSplitStartCommand(app *app) *cobra.Command {
	flags := newMoveFlags(plan.Split)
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
		PreRunE: func(*cobra.Command, []string) error { return flags.layout.validate() },
	}, func(ctx context.Context, c *splitCommand) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		var wasReady bool
		err := flags.move(ctx, c, "keep the copy current", func(start migrate.Start) (migrate.Outcome, error) {
			return c.migrator.Tend(ctx, c.subject, start, func(keys int) {
				what := c.subject.String()
				wasReady = true
				if c.subject.Pattern {
					what += fmt.Sprintf(" (%s)", counted(keys, "key"))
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
