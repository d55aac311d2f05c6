package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/find/inspect"
	"github.com/keytamer-dev/keytamer/internal/find/live"
)

func newInspectCommand(app *app) *cobra.Command {
	c := &serverCommand{app: app, Command: &cobra.Command{
		Use:   "inspect URL KEY",
		Short: "Measure one key without stalling the server, and advise",
		Long: `Measure one key without stalling the server, and advise. Nothing is changed.

It shows the type, encoding, elements, memory, largest elements, TTL, last access and node,
a stream's groups, and what the key is if it belongs to a well-known framework.
Fields and members are named; values are never shown. Write KEY as scan prints it.`,
		Example: `  keytamer inspect redis://localhost:6379 profile:1
  keytamer inspect redis://localhost:6379/2 'cart:\xff' --sample 1000000 --format json`,
		Args: exactArgs(2),
	}}
	sample := 100_000
	formatFlag(c.Command, &c.format, "json")
	countFlag(c.Command, &sample, "sample", "look for the largest elements among `N` of them; 0 reads no elements and no groups").within(0, 1_000_000, "")
	return c.runs(func(ctx context.Context, args []string) error {
		key, err := parseKey(args[0])
		if err != nil {
			return err
		}
		meter := live.NewMeter(c.d)
		defer meter.Close()
		meter.SampleSize = sample
		measured, err := meter.Measure(ctx, key)
		if err != nil {
			return err
		}
		result := inspect.Judge(measured, meter.Recognise(ctx, measured, c.server), &app.config, c.server)
		if c.format == "json" {
			return c.writeJSON(result)
		}
		return result.WriteText(c.out)
	})
}
