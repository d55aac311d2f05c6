// Package remedy joins the planner to the migrator. It decides which keys of a subject are to move, and
// either reviews that, rehearses it, or hands it to a start.
package remedy

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Case is one key, or the keys of a pattern, with the operator's choices for them.
type Case struct {
	Subject  migrate.Subject
	Layout   plan.Options
	Config   *config.Config
	Planner  *plan.Planner
	Migrator *migrate.Migrator
}

func (c *Case) plan(ctx context.Context, key string, splitOnly bool) (*plan.Plan, error) {
	opts := c.Layout
	opts.Object, opts.SplitOnly = c.Subject.Pattern, splitOnly
	return c.Planner.Plan(ctx, key, opts)
}

// gone reports whether err only says that one of a pattern's keys has gone since it was found.
func (c *Case) gone(err error) bool { return c.Subject.Pattern && errors.Is(err, live.ErrNoKey) }

// eachBig visits the subject's key, or those of its keys that are over the lines.
func (c *Case) eachBig(ctx context.Context, visit func(key string) error) error {
	if !c.Subject.Pattern {
		return visit(c.Subject.Name)
	}
	return c.Migrator.Candidates(ctx, c.Subject, c.Config.LinesOf, visit)
}

// eachSplit visits the subject's keys that are split.
func (c *Case) eachSplit(ctx context.Context, visit func(key string) error) error {
	anchors, err := c.Migrator.Anchors(ctx, c.Subject)
	for i := 0; i < len(anchors) && err == nil; i++ {
		err = visit(anchors[i].Key)
	}
	return err
}

// Review plans the subject's key, or those of its keys that are big or split, and works out how to go on.
// The commands that it suggests name the server by the words in server, and repeat the flags in given.
func (c *Case) Review(ctx context.Context, server string, given []string) (*plan.Summary, error) {
	c.Layout.Server = server
	summary := plan.NewSummary(c.Subject.String())
	checked := false
	visit := func(key string) error {
		p, err := c.plan(ctx, key, false)
		if c.gone(err) {
			return nil
		} else if err != nil {
			return err
		}
		summary.Add(p)
		if p.Forecast == nil || checked {
			return nil
		}
		checked = true
		if err := c.Migrator.Check(ctx, key, p.Shape); err != nil {
			summary.Obstacle = err.Error()
		}
		return ctx.Err()
	}
	err := c.eachBig(ctx, visit)
	if err == nil && c.Subject.Pattern {
		err = c.eachSplit(ctx, visit)
	}
	if err != nil {
		return nil, err
	}
	summary.Next = c.next(summary, given)
	return summary, nil
}

// mostSuggested is how many of a pattern's keys get a command of their own.
const mostSuggested = 10

// next returns the commands that carry out some plans. If too little traffic was seen, they only look and rehearse.
func (c *Case) next(summary *plan.Summary, given []string) []string {
	suggest := func(verb string, s migrate.Subject, flags ...string) string {
		return c.Migrator.Command(verb, s, strings.Join(slices.Concat(given, flags), " "))
	}
	next := []string{}
	if sure := summary.Confidence; sure != nil && sure.Level == plan.Low && len(sure.Observe) > 0 {
		next = append(next, suggest("plan", c.Subject, "--sample 30s"))
	}
	for _, p := range summary.Largest {
		key, _ := keyname.Parse(p.Key) // the plan has escaped it
		switch {
		case !c.Subject.Pattern:
			next = append(next, ownCommand(p.Actions)...)
		case summary.Mixed && p.Remedy != plan.None && len(next) < mostSuggested:
			next = append(next, suggest("plan", migrate.Subject{Name: key}))
		}
	}
	for _, verb := range slices.Sorted(maps.Keys(summary.Verbs)) {
		flags := summary.Verbs[verb]
		switch {
		case verb == "status":
			next = append(next, c.Migrator.Command(verb, c.Subject, ""))
		case verb == "run" && summary.Mixed:
		case summary.Ready:
			next = append(next, suggest(verb, c.Subject, append(flags, "--execute")...))
		default:
			next = append(next, suggest(verb, c.Subject, flags...))
		}
	}
	return next
}

// ownCommand returns the first of keytamer's commands among some actions, if there is one. A framework's
// own command is left out: it has no preview, and is to be read together with what it loses.
func ownCommand(actions []plan.Action) []string {
	for _, action := range actions {
		if strings.HasPrefix(action.Command, "keytamer ") {
			return []string{action.Command}
		}
	}
	return nil
}
