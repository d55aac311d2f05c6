package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

func newSplitCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "split",
		Short: "Split a big key into buckets, chunks or segments while traffic runs",
		Long: `Split moves a big hash, set or sorted set into buckets without losing a write.
Every client of the key must go through keytamer's hook or proxy.

The phases are dual write, gray read, observation and cleanup. "split run" goes
through them all; start, read and finish take one at a time. Until cleanup,
rollback gives all traffic back to the old key.

"split run" also cuts a string into chunks and a list into segments. That has no
phases, and "split merge" is the way back.`,
		Example: `  keytamer split plan redis://localhost:6379 profile:tags
  keytamer split run redis://localhost:6379 profile:tags --hold 10m --execute`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newSplitPlanCommand(app),
		newSplitStartCommand(app),
		newSplitReadCommand(app),
		newSplitRollbackCommand(app),
		newSplitStatusCommand(app),
		newSplitVerifyCommand(app),
		newSplitFinishCommand(app),
		newSplitAbortCommand(app),
		newSplitRunCommand(app),
		newSplitResizeCommand(app),
		newSplitMergeCommand(app),
		newSplitPauseCommand(app),
		newSplitResumeCommand(app),
		newSplitRateCommand(app),
		newSplitGCCommand(app),
	)
	return cmd
}

// splitCommand is what the subcommands of split share: a server, then a key or --match.
type splitCommand struct {
	*cobra.Command
	app *app

	match   string
	execute bool
	options migrate.Options
	// extra is how many arguments follow the key, and anyKey says that the key may be left out.
	extra  int
	anyKey bool

	// These are set while it runs.
	d        *topology.Deployment
	migrator *migrate.Migrator
	subject  migrate.Subject
	rest     []string
	out      io.Writer
}

// newSplitSubcommand adds --match to cmd. Run is called with the server connected.
func newSplitSubcommand(app *app, cmd *cobra.Command, run func(context.Context, *splitCommand) error) *splitCommand {
	c := &splitCommand{Command: cmd, app: app}
	cmd.Flags().StringVar(&c.match, "match", "", "in place of KEY, every key that matches this glob `pattern`")
	cmd.Args = c.parseArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if c.d, err = app.connect(cmd.Context(), args[0]); err != nil {
			return err
		}
		defer c.d.Close()
		c.options.Observer, c.options.Server = app.progress, app.serverWord(args[0], c.d.Address, c.d.Address.DB)+app.repeatedFlags(c.d.Address)
		c.migrator, c.out = migrate.New(c.d, c.options), cmd.OutOrStdout()
		return c.explain(run(cmd.Context(), c))
	}
	return c
}

func (c *splitCommand) parseArgs(_ *cobra.Command, args []string) (err error) {
	c.subject = migrate.Subject{Name: c.match, Pattern: true}
	switch keys := len(args) - 1 - c.extra; {
	case keys == 1 && c.match == "":
		c.subject = migrate.Subject{Name: args[1]}
	case keys == 0 && c.match == "" && c.anyKey:
		c.subject.Name = "*"
	case keys != 0 || c.match == "":
		return fmt.Errorf("usage: keytamer split %s; --match PATTERN may stand in for KEY, in quotes", c.Use)
	}
	c.rest = args[len(args)-c.extra:]
	c.subject.Name, err = parseKey(c.subject.Name)
	return err
}

func (c *splitCommand) executeFlag() {
	c.Flags().BoolVar(&c.execute, "execute", false, "do it; without this, only say what would be done")
}

func (c *splitCommand) forceFlag(usage string) {
	c.Flags().BoolVar(&c.options.Force, "force", false, usage)
}

// explain gives an error its exit code.
func (c *splitCommand) explain(err error) error {
	switch {
	case errors.Is(err, migrate.ErrDifferences):
		return exitError{exitFindings, err}
	case errors.Is(err, context.Canceled):
		return exitError{exitPartial, fmt.Errorf("interrupted; no write is lost, and running the command again resumes it. See %s", c.suggest("status", ""))}
	}
	return err
}

func (c *splitCommand) suggest(verb, rest string) string {
	return c.migrator.Command(verb, c.subject, rest)
}

// say prints a line of the result.
func (c *splitCommand) say(format string, args ...any) {
	c.app.progress.Clear()
	fmt.Fprintf(c.out, format+"\n", args...)
}

// would ends a command that lacks --execute.
func (c *splitCommand) would(format string, args ...any) error {
	c.say("Would "+format+".\nNOTHING WAS CHANGED. Add --execute to do it.", args...)
	return nil
}
