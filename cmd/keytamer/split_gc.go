package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
)

func newSplitGCCommand(app *app) *cobra.Command {
	c := &serverCommand{app: app, Command: &cobra.Command{
		Use:   "gc URL",
		Short: "Free expired split keys and buckets that belong to no key",
		Long: `Redis does not free an expired split key by itself; the next command on it does, or gc.
Gc also rebuilds the index of split keys, and drops buckets whose anchor is gone, once
two sweeps at least --grace apart have found them so. Run it every hour or every day.

It collects the chunks, objects and segments that a killed client has left behind too.`,
		Example: "  keytamer split gc redis://localhost:6379 --execute",
		Args:    exactArgs(1),
	}}
	grace := migrate.DefaultGrace
	c.executeFlag()
	durationFlag(c.Command, &grace, "grace", "how long a layout must have been without an anchor")
	formatFlag(c.Command, &c.format, "json")
	return c.runs(func(ctx context.Context, _ []string) error {
		garbage, err := migrate.New(c.d, migrate.Options{Server: c.server, Observer: app.progress, Rules: app.config.Rules}).GC(ctx, c.execute, grace)
		if err != nil {
			return err
		}
		return c.print(struct {
			Executed bool `json:"executed"`
			*migrate.Garbage
		}{c.execute, garbage}, func() { printGarbage(c, garbage, grace) })
	})
}

func printGarbage(c *serverCommand, garbage *migrate.Garbage, grace time.Duration) {
	wouldBe, are := "would be ", ""
	if c.execute {
		wouldBe, are = "", "are "
	}
	c.say("Split keys in use: %s", config.Count(garbage.SplitKeys))
	c.say("Expired split keys %sfreed: %s", wouldBe, config.Count(garbage.Expired))
	c.say("Finished jobs %sdropped: %s", wouldBe, config.Count(garbage.Jobs))
	if garbage.ChunkedKeys > 0 {
		c.say("Chunked strings whose old generations %scollected: %s", wouldBe+are, config.Count(garbage.ChunkedKeys))
	}
	if garbage.ObjectsLeft > 0 {
		c.say("Strings with an old value in an object store that no rule names: %s; give --config", config.Count(garbage.ObjectsLeft))
	}
	for _, orphan := range garbage.Orphans {
		fate := "kept until two sweeps with --execute, " + config.Duration(grace).String() + " apart, have found it so"
		if orphan.Due {
			fate = wouldBe + "dropped"
		}
		c.say("Layout %s of %s, in %s, has no anchor: %s", orphan.Layout, orphan.Key, counted(orphan.Parts, "key"), fate)
	}
	if !c.execute {
		c.sayUnchanged()
	}
}
