package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/find/doctor"
)

func newDoctorCommand(app *app) *cobra.Command {
	c := &serverCommand{app: app, Command: &cobra.Command{
		Use:   "doctor URL",
		Short: "Check lazy freeing, eviction policy, slow log, skew and permissions",
		Long: `Check lazy freeing, eviction policy, slow log, skew and permissions. Nothing is changed.

Each slow command is tied to its key and its caller. Its other arguments are never shown.

The exit code is 3 if a node was not checked, and with --check 4 if there is a warning.`,
		Example: `  keytamer doctor redis://localhost:6379
  keytamer doctor redis://localhost:7000 --check --format json`,
		Args: exactArgs(1),
	}}
	top := doctor.DefaultTop
	formatFlag(c.Command, &c.format, "json")
	countFlag(c.Command, &top, "top", "list the `N` costliest slow commands").atLeast(1)
	check := c.Flags().Bool("check", false, "exit with code 4 if there is a warning")
	return c.runs(func(ctx context.Context, _ []string) error {
		result, err := doctor.Examine(ctx, c.d, doctor.Options{Config: &app.config, Server: c.server, Top: top})
		if err != nil {
			return err
		}
		if c.format == "json" {
			err = c.writeJSON(result)
		} else {
			err = result.WriteText(c.out)
		}
		switch {
		case err != nil:
			return err
		case !result.Complete:
			return exitError{exitPartial, errors.New("partial result: not every node was checked")}
		case *check && result.Warnings > 0:
			return exitError{exitFindings, fmt.Errorf("warnings: %d", result.Warnings)}
		}
		return nil
	})
}
