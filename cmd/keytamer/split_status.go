package main

import (
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// shownKeys is how many keys a table of status lists.
const shownKeys = 20

func newSplitStatusCommand(app *app) *cobra.Command {
	var format string
	c := newSplitSubcommand(app, &cobra.Command{
		Use:   "status URL [KEY]",
		Short: "Show the phase, the switches, the lag and what the clients see",
		Long: `Status shows where a split stands. Without a key it lists every split key.
Before a split, it lists the commands that clients in observe mode would have refused.`,
		Example: "  keytamer split status redis://localhost:6379 profile:tags",
	}, func(ctx context.Context, c *splitCommand) error {
		status, err := c.migrator.Status(ctx, c.subject)
		if err != nil {
			return err
		}
		if format == "json" {
			return writeJSON(c.out, status)
		}
		return c.printStatus(status)
	})
	c.anyKey = true
	formatFlag(c.Command, &format, "json")
	return c.Command
}

func (c *splitCommand) printStatus(status *migrate.Status) error {
	w := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	row := func(name, format string, args ...any) { fmt.Fprintf(w, name+"\t"+format+"\n", args...) }
	moving := false
	for _, k := range status.Keys {
		moving = moving || k.DualWrite
	}
	switch c.printForms(row, status.Forms); {
	case len(status.Keys) == 0 && len(status.Forms) > 0:
	case len(status.Keys) == 0 && c.subject.Pattern:
		row("Keys", "no key of %s is split", c.subject)
	case len(status.Keys) == 0:
		row("Key", "%s is not split", c.subject)
	case c.subject.Pattern:
		printKeyTable(w, status.Keys)
	default:
		printKeyStatus(row, status.Keys[0])
	}
	if moving {
		traffic := status.Traffic
		row("Old side", "%s", describeLoad(traffic.Old))
		row("New side", "%s", describeLoad(traffic.New))
		if calls := traffic.Old.Calls + traffic.New.Calls; calls > 0 {
			row("Still on old", "%.0f %% of calls", 100*float64(traffic.Old.Calls)/float64(calls))
		}
	}
	if moving && (c.match != "" || !c.subject.Pattern) || status.Migrator != nil {
		row("Migrator", "%s", c.describeMigrator(status))
	}
	row("Clients", "%d in enforce mode, %d in observe mode", status.Clients[config.Enforce], status.Clients[config.Observe])
	for _, r := range status.Refusals {
		row("Not splittable", "%s (refused %s, passed on %s), as on %s: %s", r.Command, config.Count(r.Refused), config.Count(r.Passed), r.Example, r.Reason)
	}
	for _, alarm := range status.Alarms[:min(len(status.Alarms), shownKeys)] {
		row("ALARM", "%s", alarm)
	}
	if moving && !c.subject.Pattern && len(status.Alarms) == 0 && status.Keys[0].Verified && status.Keys[0].Phase != bucket.Cleanup {
		row("Next", "%s", c.nextStage(status.Keys[0].ReadPercent))
	}
	return w.Flush()
}

func describeLayout(buckets int) string {
	if buckets == 0 {
		return "one key"
	}
	return config.Count(buckets).String() + " buckets"
}

func printKeyStatus(row func(name, format string, args ...any), k migrate.KeyStatus) {
	row("Key", "%s (%s, %s elements)", k.Key, k.Type, config.Count(k.Elements))
	row("Phase", "%s", k.Phase)
	layout := fmt.Sprintf("%s, %d lanes, placed %s", describeLayout(k.Buckets), k.Lanes, k.Placement)
	if k.DualWrite {
		layout = describeLayout(k.OldBuckets) + " -> " + layout
	}
	if row("Layout", "%s", layout); k.ExpireAtMs != 0 {
		row("Expires", "%s", time.UnixMilli(k.ExpireAtMs).UTC().Format(time.RFC3339))
	}
	for _, g := range k.Groups {
		ttl := ""
		if g.TTLMs > 0 {
			ttl = ", expires " + config.Duration(time.Duration(g.TTLMs)*time.Millisecond).String() + " after its last write"
		}
		row("Group", "%s: %d fields and %d prefixes%s", keyname.Escape(g.Name), len(g.Fields), len(g.Prefixes), ttl)
	}
	if k.DualWrite {
		row("Write switch", "dual write is on")
		row("Read switch", "%d %%; the new side serves %d of %d lanes", k.ReadPercent, k.LanesOnNew, k.Lanes)
		row("Journal lag", "%s elements", config.Count(k.JournalLag))
	}
}

// printKeyTable puts the names last, where their width does not matter.
func printKeyTable(w *tabwriter.Writer, keys []migrate.KeyStatus) {
	fmt.Fprintln(w, "PHASE\tON NEW\tLAG\tELEMENTS\tBUCKETS\tKEY")
	phases := map[bucket.Phase]int{}
	var lag int64
	var lanes, onNew int
	for i, k := range keys {
		if phases[k.Phase]++; k.DualWrite {
			lag, lanes, onNew = lag+k.JournalLag, lanes+k.Lanes, onNew+k.LanesOnNew
		}
		if i < shownKeys {
			fmt.Fprintf(w, "%s\t%d %%\t%s\t%s\t%s\t%s\n", k.Phase, 100*k.LanesOnNew/k.Lanes, config.Count(k.JournalLag), config.Count(k.Elements), config.Count(k.Buckets), k.Key)
		}
	}
	if len(keys) > shownKeys {
		fmt.Fprintf(w, "and %s more, which --format json lists\n", config.Count(len(keys)-shownKeys))
	}
	var counts []string
	for _, phase := range []bucket.Phase{bucket.Copying, bucket.Ready, bucket.GrayRead, bucket.Observation, bucket.Cleanup, bucket.Done} {
		if phases[phase] > 0 {
			counts = append(counts, fmt.Sprintf("%s %s", config.Count(phases[phase]), phase))
		}
	}
	fmt.Fprintf(w, "\nKeys\t%s\n", strings.Join(counts, ", "))
	if lanes > 0 {
		fmt.Fprintf(w, "Read switch\tthe new side serves %d of %d lanes\nJournal lag\t%s elements\n", onNew, lanes, config.Count(lag))
	}
}

func describeLoad(l clients.Load) string {
	if l == (clients.Load{}) {
		return "no calls"
	}
	return fmt.Sprintf("%s calls/s, mean latency %s, %s errors in %s",
		config.Count(float64(l.Calls)/clients.Interval.Seconds()), l.Latency(), config.Count(l.Errors), clients.Interval)
}

func (c *splitCommand) describeMigrator(status *migrate.Status) string {
	beat := status.Migrator
	if beat == nil {
		return "NONE IS RUNNING, so the journals grow; start one with " + c.suggest("start", "--execute")
	}
	text := fmt.Sprintf("%s %s", beat.Work, config.Count(beat.Done))
	if beat.Total > 0 {
		text += fmt.Sprintf(" of %s, at %s", config.Count(beat.Total), describeRate(status.Control.Rate))
	}
	if beat.Reason != "" {
		text += "; " + beat.Reason
	} else if status.Control.Paused {
		text += "; paused by the operator"
	}
	return text
}
