package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

// layoutFlags are the flags that steer the planner.
type layoutFlags struct {
	plan.Options
	placement string
}

func (f *layoutFlags) add(cmd *cobra.Command) {
	cmd.Flags().Float64Var(&f.Headroom, "headroom", plan.DefaultHeadroom, "size the buckets for a key that grows by this `factor`")
	cmd.Flags().IntVar(&f.Buckets, "buckets", 0, "use this many buckets, a power of two (default: by size)")
	choiceFlag(cmd, &f.placement, "placement", "over the primaries, or in the key's own slot (default: as the rule says)",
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
	case !(f.Headroom >= 1 && f.Headroom <= 1000):
		return usageErrorf("--headroom must be from 1 to 1000")
	case f.Buckets != 0 && (f.Buckets < 2 || f.Buckets > bucket.MaxBuckets || f.Buckets&(f.Buckets-1) != 0):
		return usageErrorf("--buckets must be a power of two from 2 to %d", bucket.MaxBuckets)
	case f.Given.Atomic == plan.Yes && f.placement == string(config.Spread):
		return usageErrorf("--atomic yes needs the buckets together; leave out --placement spread")
	}
	return nil
}

func (f *layoutFlags) planKey(ctx context.Context, c *splitCommand, planner *plan.Planner, key string) (*plan.Plan, error) {
	opts := f.Options
	opts.Object, opts.Placement = c.subject.Pattern, config.Placement(f.placement)
	return planner.Plan(ctx, key, opts)
}

func (c *splitCommand) lines(key string) config.Lines {
	return c.app.config.LinesFor(config.RuleFor(c.app.config.Rules, key))
}

// planAll plans the subject's key, or those of its keys that are over the lines.
func (c *splitCommand) planAll(ctx context.Context, one func(key string) (*plan.Plan, error)) (plans []*plan.Plan, err error) {
	visit := func(key string) error {
		p, err := one(key)
		if err == nil {
			plans = append(plans, p)
		} else if c.subject.Pattern && errors.Is(err, live.ErrNoKey) {
			return nil
		}
		return err
	}
	if c.subject.Pattern {
		err = c.migrator.Candidates(ctx, c.subject, c.lines, visit)
	} else {
		err = visit(c.subject.Name)
	}
	return plans, err
}

func newSplitPlanCommand(app *app) *cobra.Command {
	var layout layoutFlags
	var format string
	var sample time.Duration
	c := newSplitSubcommand(app, &cobra.Command{
		Use:   "plan URL KEY",
		Short: "Choose the remedy and the layout for a key, and say why",
		Long: `Plan measures a key and asks four questions: is it read by element or whole, does it
need atomicity, does order matter, and is it traversed? It answers them from a short
MONITOR sample, the clients' reports, the slow log and the rule. Flags override that.

It prints the remedy, with the layout, room, memory and time of a split, and changes nothing.`,
		Example: `  keytamer split plan redis://localhost:6379 profile:tags
  keytamer split plan shop board:all --ordered no --sample 0 --format json
  keytamer split plan shop --match 'profile:*' --format markdown > review.md`,
		PreRunE: func(*cobra.Command, []string) error {
			if sample < 0 || sample > time.Minute {
				return usageErrorf("--sample must be from 0 to 1m, since MONITOR slows the server")
			}
			return layout.validate()
		},
	}, func(ctx context.Context, c *splitCommand) error {
		planner := plan.NewPlanner(c.d, &app.config)
		defer planner.Close()
		layout.Usage = sync.OnceValues(func() (*plan.Usage, error) { return planner.Survey(ctx, c.subject.Name, c.subject.Pattern, sample) })
		summary, err := c.summarize(ctx, &layout, planner)
		if errors.Is(err, context.Canceled) {
			return exitError{exitPartial, errors.New("interrupted; nothing was changed")}
		} else if err != nil {
			return err
		}
		var result interface{ Sheet() *plan.Sheet } = summary
		if !c.subject.Pattern {
			result = plan.Review{Plan: summary.Largest[0], Steps: summary.Steps}
		}
		switch app.progress.Clear(); format {
		case "json":
			return writeJSON(c.out, result)
		case "markdown":
			_, err = io.WriteString(c.out, result.Sheet().Markdown())
		default:
			_, err = io.WriteString(c.out, result.Sheet().Text())
		}
		return err
	})
	layout.add(c.Command)
	c.Flags().DurationVar(&sample, "sample", 2*time.Second, "watch the key's traffic with MONITOR this long; 0 skips that")
	formatFlag(c.Command, &format, "json", "markdown")
	return c.Command
}

// summarize plans the subject's key, or those of its keys that are big or split, and works out how to go on.
func (c *splitCommand) summarize(ctx context.Context, layout *layoutFlags, planner *plan.Planner) (*plan.Summary, error) {
	summary := plan.NewSummary(c.subject.String())
	checked := false
	visit := func(key string) error {
		p, err := layout.planKey(ctx, c, planner, key)
		if c.subject.Pattern && errors.Is(err, live.ErrNoKey) {
			return nil
		} else if err != nil {
			return err
		}
		c.adviseOthers(p)
		if summary.Add(p); p.Forecast == nil || checked {
			return nil
		}
		checked = true
		if err := c.migrator.Check(ctx, key, p.Shape); err != nil {
			summary.Obstacle = err.Error()
		}
		return ctx.Err()
	}
	var err error
	if c.subject.Pattern {
		var anchors []*bucket.Anchor
		if err = c.migrator.Candidates(ctx, c.subject, c.lines, visit); err == nil {
			anchors, err = c.migrator.Anchors(ctx, c.subject)
		}
		for i := 0; i < len(anchors) && err == nil; i++ {
			err = visit(anchors[i].Key)
		}
	} else {
		err = visit(c.subject.Name)
	}
	summary.Next = []string{}
	for _, verb := range slices.Sorted(maps.Keys(summary.Verbs)) {
		var flags []string
		if verb != "status" {
			flags = slices.Concat(layout.repeated(c.Command), summary.Verbs[verb], []string{"--execute"})
		}
		summary.Next = append(summary.Next, c.suggest(verb, strings.Join(flags, " ")))
	}
	return summary, err
}

func describePlan(p *plan.Plan) string {
	what := fmt.Sprintf("%s (%s, %s elements, %s)", p.Key, p.Type, config.Count(p.Elements), config.Size(p.MemoryBytes))
	switch p.Remedy {
	case plan.Split, plan.Resize:
		return fmt.Sprintf("%s %s into %s buckets in %d lanes, placed %s", p.Remedy, what, config.Count(p.Buckets), p.Lanes, p.Placement)
	case plan.Merge:
		return fmt.Sprintf("merge %s back into an ordinary key", what)
	}
	return fmt.Sprintf("leave %s as it is: %s", what, p.Reason)
}
