package main

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/fix/remedy"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

// layoutFlags are the flags that steer the planner.
type layoutFlags struct{ plan.Options }

func (f *layoutFlags) add(cmd *cobra.Command) {
	f.Headroom = plan.DefaultHeadroom
	fractionFlag(cmd, &f.Headroom, "", "headroom", "size the buckets for a key that grows by this `factor`").within(1, 1000, "")
	countFlag(cmd, &f.Buckets, "buckets", "use `N` buckets, a power of two (default: by size)")
	choiceFlag(cmd, (*string)(&f.Placement), "placement", "over the primaries, or in the key's own slot (default: as the rule says)",
		string(config.Spread), string(config.Together))
	choiceFlag(cmd, &f.Given.Reads, "reads", "whether the key is mostly read by element or whole", plan.ByElement, plan.Whole)
	choiceFlag(cmd, &f.Given.Atomic, "atomic", "whether transactions on the key must stay atomic", plan.Yes, plan.No)
	choiceFlag(cmd, &f.Given.Ordered, "ordered", "whether a sorted set is read by range or rank", plan.Yes, plan.No)
	choiceFlag(cmd, &f.Given.Traversed, "traversed", "whether anything scans or reads all of the key", plan.Yes, plan.No)
}

// repeated returns those of the flags that were given, for a suggested command.
func (f *layoutFlags) repeated(cmd *cobra.Command) (words []string) {
	for _, name := range []string{"headroom", "buckets", "placement", "reads", "atomic", "ordered", "traversed"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed {
			words = append(words, "--"+name+" "+flag.Value.String())
		}
	}
	return words
}

func (f *layoutFlags) validate() error {
	switch {
	case f.Buckets != 0 && (f.Buckets < 2 || f.Buckets > bucket.MaxBuckets || f.Buckets&(f.Buckets-1) != 0):
		return usageErrorf("--buckets must be a power of two from 2 to %d", bucket.MaxBuckets)
	case f.Given.Atomic == plan.Yes && f.Placement == config.Spread:
		return usageErrorf("--atomic yes needs the buckets together; leave out --placement spread")
	}
	return nil
}

// sampleFlag adds the length of a look at the traffic.
func sampleFlag(cmd *cobra.Command, length *time.Duration, usage string) {
	*length = 2 * time.Second
	durationFlag(cmd, length, "sample", usage+"; 0 skips that").within(0, time.Minute, "MONITOR slows the server")
}

// newCase returns the subject with a planner, which the caller closes.
func (c *splitCommand) newCase(layout layoutFlags) *remedy.Case {
	return &remedy.Case{Subject: c.subject, Layout: layout.Options, Config: &c.config, Planner: plan.NewPlanner(c.d, &c.config), Migrator: c.migrator}
}

func newSplitPlanCommand(app *app) *cobra.Command {
	var layout layoutFlags
	var sample time.Duration
	c := newSplitSubcommand(app, &cobra.Command{
		Use:   "plan URL KEY",
		Short: "Choose the least invasive remedy for a key, and say why and how surely",
		Long: `Plan measures a key, and looks at its traffic in a short MONITOR sample, the clients'
reports and the slow log. It then climbs from the least invasive remedy: leave it alone,
the application's own setting, trim or expire, archive, page, shield, split.

It prints the first that fits, why the lower ones do not, what a removal would lose, and
how sure it is. For a split it gives the layout, room, memory and time, by four questions
that flags can answer. It changes nothing.`,
		Example: `  keytamer split plan redis://localhost:6379 profile:tags
  keytamer split plan shop board:all --ordered no --sample 0 --format json
  keytamer split plan shop --match 'profile:*' --format markdown > review.md`,
		PreRunE: func(*cobra.Command, []string) error { return layout.validate() },
	}, func(ctx context.Context, c *splitCommand) error {
		keys := c.newCase(layout)
		defer keys.Planner.Close()
		keys.Layout.Usage = sync.OnceValues(func() (*plan.Usage, error) {
			return keys.Planner.Survey(ctx, c.subject.Name, c.subject.Pattern, sample)
		})
		summary, err := keys.Review(ctx, c.server, layout.repeated(c.Command))
		if err != nil {
			return err
		}
		var result interface{ Sheet() *plan.Sheet } = summary
		if !c.subject.Pattern {
			result = plan.Review{Plan: summary.Largest[0], Steps: summary.Steps}
		}
		app.progress.Clear()
		switch c.format {
		case "json":
			return c.writeJSON(result)
		case "markdown":
			_, err = io.WriteString(c.out, result.Sheet().Markdown())
		default:
			_, err = io.WriteString(c.out, result.Sheet().Text())
		}
		return err
	})
	layout.add(c.Command)
	sampleFlag(c.Command, &sample, "watch the key's traffic with MONITOR this long")
	formatFlag(c.Command, &c.format, "json", "markdown")
	return c.Command
}
