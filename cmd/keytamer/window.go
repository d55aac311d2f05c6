package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/stamp"
	"github.com/keytamer-dev/keytamer/internal/form/window"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/show/table"
)

func newWindowCommand(app *app) *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:   "window",
		Short: "Deal a list or sorted set into windows by day, week, month or id, and back",
		Long: `Deal a list or sorted set into one key for each day, week, month or range of ids, and back.
The application must read and write it through the Go package window first, which sees
the same elements before, during and after the move.`,
		Example: `  keytamer window deal redis://localhost:6379 feed:1 --time json:at --period day --zone UTC --keep 90 --execute
  keytamer window gather redis://localhost:6379 feed:1 --oldest tail --execute`,
	}, newWindowDealCommand(app), newWindowGatherCommand(app))
}

type windowOptions struct {
	layout window.Layout
	source string
	oldest string
	sample time.Duration
}

func (o *windowOptions) oldestFlag(c *bulkCommand) {
	choiceFlag(c.Command, &o.oldest, "oldest", "the old end of the list: tail if it grows by LPUSH, head if by RPUSH", "head", "tail")
}

func (o *windowOptions) dealer(c *bulkCommand) *window.Dealer {
	o.layout.Name, o.layout.Appended = c.keys[0], o.oldest == "head"
	return &window.Dealer{Windows: window.Windows{Layout: o.layout, Conn: c.conn}, Execute: c.execute, Throttle: c.throttle}
}

func newWindowDealCommand(app *app) *cobra.Command {
	opts := windowOptions{oldest: "tail"}
	c := newBulkCommand(app, &cobra.Command{
		Use:   "deal URL KEY",
		Short: "Move the elements of a list or sorted set into windows",
		Long: `Move the elements of a list or sorted set into windows, newest first. Give the period, zone
and retention that the application gives the window package.

It stops if a client still uses the key without that package, as it would miss what moves.
Elements that are older than the windows kept stay in the key; the others expire with their window.
The command may be killed at any point, and run again.`,
		Example: `  keytamer window deal redis://localhost:6379 timeline:1 --period month --zone Asia/Shanghai --keep 12
  keytamer window deal redis://localhost:6379 feed:1 --time json:at --period day --zone UTC --keep 90 --execute
  keytamer window deal redis://localhost:6379 orders --id json:id --ids 5000 --execute`,
	}, opts.deal)
	flags := c.Flags()
	flags.StringVar(&opts.source, "id", "", "with --ids, `where` an element's id stands, in the forms of --time (default score)")
	flags.StringVar(&opts.source, "time", "score", "`where` an element's time stands: "+stamp.Forms)
	choiceFlag(c.Command, (*string)(&opts.layout.Period), "period", "the length of a window", "day", "week", "month")
	zoneFlag(c.Command, &opts.layout.Zone, "time `zone` in which a day begins, such as UTC or Asia/Shanghai")
	flags.Func("keep", "how many `windows` live, the present one included, or forever", func(text string) (err error) {
		if opts.layout.Keep, err = strconv.Atoi(text); text == "forever" {
			opts.layout.Keep = window.Forever
		} else if err != nil || opts.layout.Keep < 1 {
			return errors.New("give a number of windows, or forever")
		}
		return nil
	})
	countFlag(c.Command, &opts.layout.IDs, "ids", "in place of --period, make windows of `N` consecutive ids").atLeast(1)
	opts.oldestFlag(c)
	sampleFlag(c.Command, &opts.sample, "watch with MONITOR this long for clients that still use the old key")
	c.MarkFlagsOneRequired("period", "ids")
	c.MarkFlagsRequiredTogether("period", "zone", "keep")
	c.MarkFlagsMutuallyExclusive("ids", "period")
	c.MarkFlagsMutuallyExclusive("ids", "time")
	c.MarkFlagsMutuallyExclusive("id", "period")
	return c.Command
}

func (o *windowOptions) deal(ctx context.Context, c *bulkCommand) (err error) {
	d := o.dealer(c)
	if d.Period == "" {
		d.Keep = window.Forever
	}
	if d.By, err = stamp.Parse(o.source); err == nil {
		err = d.Validate()
	}
	if err != nil {
		return asUsage(err)
	}
	var tally window.Tally
	if err = d.Prepare(ctx); err == nil {
		err = o.checkClients(ctx, c, d)
	}
	if err == nil {
		tally, err = d.Deal(ctx)
	}
	if err != nil {
		err = fmt.Errorf("deal %s: %w", keyname.Shell(d.Name), err)
	}
	return c.finish(err, tally.Elements > 0, tally, func() {
		windowTable(c, tally)
		c.say("%s %s into %s.", c.did("Dealt", "deal"), counted(tally.Elements, "element"), counted(len(tally.Windows), "window"))
		if tally.Expired > 0 {
			c.say("Left in the key because their windows are no longer kept: %s. keytamer archive run can take them.", config.Count(tally.Expired))
		}
		if tally.Unplaced > 0 {
			c.say("Left in the key because %s gives no time or id for them, or for the newest of a list: %s.", keyname.Quote(o.source), config.Count(tally.Unplaced))
		}
		if c.execute && tally.Elements > 0 {
			rest := ""
			if d.Kind == window.Feed {
				rest = "--oldest " + o.oldest
			}
			c.say("The way back: %s", c.suggest("window gather", rest))
		}
	})
}

// checkClients only warns in a preview, which is also for sizing windows before the application changes.
func (o *windowOptions) checkClients(ctx context.Context, c *bulkCommand, d *window.Dealer) error {
	err := d.CheckClients(ctx, c.d, o.sample, c.progress.Printf)
	if err == nil || c.execute || ctx.Err() != nil {
		return err
	}
	c.progress.Printf("With --execute it would stop: %v.", err)
	return nil
}

func windowTable(c *bulkCommand, tally window.Tally) {
	if len(tally.Windows) == 0 {
		return
	}
	rows := table.New(table.Figures("ELEMENTS"), "WINDOW")
	for _, w := range tally.Windows[max(0, len(tally.Windows)-maxRows):] {
		rows.Row(config.Count(w.Elements), w.Key)
	}
	c.say("%s", rows)
}

func newWindowGatherCommand(app *app) *cobra.Command {
	var opts windowOptions
	c := newBulkCommand(app, &cobra.Command{
		Use:   "gather URL KEY",
		Short: "Move the elements of all windows back into one list or sorted set",
		Long: `Move the elements of all windows back into the key, oldest first, and drop the windows.
Run it before the application leaves the window package, and once more afterwards.

A list needs --oldest, as its windows do not record which way it grew.`,
		Example: "  keytamer window gather redis://localhost:6379 feed:1 --oldest tail --execute",
	}, func(ctx context.Context, c *bulkCommand) error {
		d := opts.dealer(c)
		tally, err := window.Tally{Key: keyname.Escape(d.Name), Windows: []window.Window{}}, d.Adopt(ctx)
		if err == nil && d.Kind == window.Feed && opts.oldest == "" {
			return usageErrorf("say which end of the list is the old one: --oldest tail if the application pushes with LPUSH, --oldest head if with RPUSH")
		} else if err == nil {
			tally, err = d.Gather(ctx)
		}
		if errors.Is(err, window.ErrNoWindows) {
			err = nil
		} else if err != nil {
			err = fmt.Errorf("gather %s: %w", keyname.Shell(d.Name), err)
		}
		return c.finish(err, tally.Elements > 0, tally, func() {
			windowTable(c, tally)
			c.say("%s %s from %s.", c.did("Gathered", "gather"), counted(tally.Elements, "element"), counted(len(tally.Windows), "window"))
		})
	})
	opts.oldestFlag(c)
	return c.Command
}
