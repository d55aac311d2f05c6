package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/show/table"
	"github.com/keytamer-dev/keytamer/internal/watch/alert"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

// queryFlags adds the filters, and returns a function that gives their query once they are parsed.
func (c *ledgerCommand) queryFlags(cmd *cobra.Command) func() ledger.Query {
	var q ledger.Query
	flags := cmd.Flags()
	flags.StringVar(&q.Search, "search", "", "only keys whose name has this `text`")
	flags.StringVar(&q.Owner, "owner", "", "only this `owner`'s keys; \""+report.Unowned+"\" for those without one")
	flags.StringVar(&q.Type, "type", "", "only keys of this `type`")
	flags.BoolVar(&q.Big, "big", false, "only big keys")
	flags.BoolVar(&q.Hot, "hot", false, "only hot keys")
	states := flags.StringSlice("state", nil, "only these `states`: open, returned, splitting, waived, fixed")
	return func() ledger.Query {
		for _, state := range *states {
			q.States = append(q.States, ledger.State(strings.ToLower(strings.TrimSpace(state))))
		}
		q.Target = c.target
		return q
	}
}

func (c *ledgerCommand) newList() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the keys that need work, the most harmful first",
		Example: `  keytamer ledger list
  keytamer ledger list --owner growth --state returned --format json`,
		Args: exactArgs(0),
	}
	var format string
	query := c.queryFlags(cmd)
	all := cmd.Flags().Bool("all", false, "waived and fixed keys too")
	top := ledger.DefaultLimit
	countFlag(cmd, &top, "top", "list the `N` most harmful").within(1, ledger.MaxLimit, "keytamer ledger export gives every entry")
	formatFlag(cmd, &format, "json")
	cmd.MarkFlagsMutuallyExclusive("all", "state")
	return c.runs(cmd, func(ctx context.Context, _ []string) error {
		q := query()
		q.Limit = top
		if q.States == nil && !*all {
			q.States = ledger.Active
		}
		page, err := c.book.List(ctx, q)
		switch {
		case err != nil:
			return err
		case format == "json":
			return c.writeJSON(page)
		case len(page.Entries) == 0 && (*all || cmd.Flags().Changed("state")):
			c.say("No entry matches.")
		case len(page.Entries) == 0:
			c.say("No entry matches. --all adds waived and fixed keys.")
		default:
			c.sayEntries(page)
		}
		if slices.ContainsFunc([]string{"search", "owner", "type", "big", "hot", "state"}, cmd.Flags().Changed) {
			return nil
		}
		return c.sayPatterns(ctx)
	})
}

func (c *ledgerCommand) sayEntries(page ledger.Page) {
	rows := table.New("ID", "STATE", table.Figures("HARM"), "TARGET", "OWNER", "TYPE", table.Figures("LENGTH"), table.Figures("MEMORY"), table.Figures("CALLS/S"), "NEXT LINE", "WHAT", "SEEN BY", "KEY")
	for _, e := range page.Entries {
		rate, next := unknown, unknown
		if e.Rate != nil {
			rate = config.Count(e.Rate.QPS).String()
		}
		if e.Next != nil {
			next = e.Next.At.Format(time.DateOnly)
		}
		rows.Row(e.ID, e.State, fmt.Sprintf("%.1f", e.Harm), keyname.Escape(e.Target), keyname.Escape(e.Owner), cmp.Or(e.Type, unknown),
			figure[config.Count](e.Elements), figure[config.Size](e.MemoryBytes), rate, next, cmp.Or(e.Label(), unknown), strings.Join(e.SeenBy(), ","), keyname.Brief(e.Name()))
	}
	c.say("%s", rows)
	if page.Next != "" {
		c.note("There are more. --top lists up to %d, and keytamer ledger export all.", ledger.MaxLimit)
	}
}

func figure[Unit config.Count | config.Size](f report.Figure) string {
	if !f.Known() {
		return unknown
	}
	return fmt.Sprint(Unit(f))
}

func (c *ledgerCommand) newShow() *cobra.Command {
	var format string
	cmd := c.onEntry(&cobra.Command{
		Use: "show KEY", Short: "Show all that is known of one key", Example: "  keytamer ledger show cart:42",
	}, 0, func(ctx context.Context, e *ledger.Entry, _ []string) error {
		history, historyErr := c.book.History(ctx, e.ID)
		actions, auditErr := c.book.Audit(ctx, ledger.AuditQuery{Entry: e.ID})
		if err := errors.Join(historyErr, auditErr); err != nil {
			return err
		}
		known := e.Framework(c.wordsFor(e.Target, e.DB))
		if format == "json" {
			all := map[string]any{"entry": e, "history": history, "audit": actions}
			if known != nil {
				all["framework"] = known
			}
			return c.writeJSON(all)
		}
		rows := table.New()
		rows.Row("Key", e.Key)
		rows.Fact("Entry", "%d, in %s, database %d", e.ID, keyname.Escape(e.Target), e.DB)
		rows.Fact("State", "%s, harm %.1f", e.State, e.Harm)
		rows.Row("Finding", alert.Describe(e))
		rows.Row("Owner", keyname.Escape(e.Owner))
		if w := e.Waiver; w != nil {
			rows.Fact("Waiver", "until %s, by %s: %s", moment(w.Until), keyname.Escape(w.By), w.Reason)
		}
		rows.Row("Seen", "from "+moment(e.FirstSeen)+" to "+moment(e.LastSeen))
		if !e.LastAccess.IsZero() {
			rows.Row("Last access", moment(e.LastAccess))
		}
		for _, v := range e.Evidence {
			rows.Fact("By "+string(v.Source), "%s: %s (sightings: %s)", moment(v.Last), v.Detail, config.Count(v.Count))
		}
		for _, p := range history.Sizes[max(0, len(history.Sizes)-10):] {
			rows.Fact("History", "%s: length %s, memory %s", moment(p.At), figure[config.Count](p.Elements), figure[config.Size](p.MemoryBytes))
		}
		for _, a := range actions[:min(len(actions), 10)] {
			rows.Fact("Audit", "%s: %s by %s; %s", moment(a.At), a.Verb, keyname.Escape(a.Actor), oneLine(a.Detail))
		}
		c.say("%s", rows)
		if known != nil {
			c.say("\n%s %s", known.Headline(), known.Cause)
			c.saySteps(known.Steps())
		}
		return nil
	})
	formatFlag(cmd, &format, "json")
	return cmd
}

// wordsFor returns how a suggested command names a database of a target, which the configuration may not have.
func (c *ledgerCommand) wordsFor(target string, db int) string {
	if c.config.Targets[target] == "" {
		return report.UnnamedServer(db)
	}
	address, err := c.address(target)
	if err != nil {
		return report.UnnamedServer(db)
	}
	return c.serverWords(target, address, db)
}

func (c *ledgerCommand) saySteps(steps []framework.Step) {
	for _, step := range steps {
		c.say("- %s", step.Words())
		if step.Command != "" {
			c.say("    %s", step.Command)
		}
	}
}

// sayPatterns prints the patterns that each target's last scan has found, which have no entries.
func (c *ledgerCommand) sayPatterns(ctx context.Context) error {
	scans, err := c.book.Overviews(ctx)
	for _, scan := range scans {
		if c.target != "" && scan.Target != c.target {
			continue
		}
		for _, keys := range scan.Lasting {
			f := keys.Advise(c.wordsFor(scan.Target, keys.DB))
			c.say("\n%s in %s, on %s: %s", f.Pattern, keyname.Escape(scan.Target), scan.At.Format(time.DateOnly), f.Summary())
			if f.Framework != nil {
				c.say("%s %s", f.Framework.Headline(), f.Framework.Cause)
			}
			c.saySteps(f.Advice)
		}
	}
	return err
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func (c *ledgerCommand) newAudit() *cobra.Command {
	cmd := &cobra.Command{Use: "audit", Short: "List what people and keytamer have done, the newest first",
		Example: "  keytamer ledger audit --target shop", Args: exactArgs(0)}
	var format string
	q := ledger.AuditQuery{Limit: ledger.DefaultLimit}
	countFlag(cmd, &q.Limit, "top", "list the `N` newest").within(1, ledger.MaxLimit, "--before leads to older actions")
	cmd.Flags().Int64Var(&q.Before, "before", 0, "only actions before the one with this `ID`")
	formatFlag(cmd, &format, "json")
	return c.runs(cmd, func(ctx context.Context, _ []string) error {
		q.Target = c.target
		actions, err := c.book.Audit(ctx, q)
		if err != nil {
			return err
		} else if format == "json" {
			return c.writeJSON(map[string]any{"actions": actions})
		}
		rows := table.New("ID", "TIME", "WHO", "ACTION", "TARGET", "KEY", "DETAIL")
		for _, a := range actions {
			rows.Row(a.ID, moment(a.At), keyname.Escape(a.Actor), a.Verb, cmp.Or(keyname.Escape(a.Target), unknown), cmp.Or(a.Key, unknown), oneLine(a.Detail))
		}
		c.say("%s", rows)
		return nil
	})
}
