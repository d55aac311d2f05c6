// Package remedy joins the planner to the migrator. It decides which keys of a subject are to move, and
// either reviews that, rehearses it, or hands it to a start.
package remedy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
)

// Case is one key, or the keys of a pattern, with the operator's choices for them.
type Case struct {
	Subject  migrate.Subject
	Layout   plan.Options
	Config   *config.Config
	Planner  *plan.Planner
	Migrator *migrate.Migrator
}

func (c *Case) plan(ctx context.Context, key string) (*plan.Plan, error) {
	opts := c.Layout
	opts.Object = c.Subject.Pattern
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
	summary := plan.NewSummary(c.Subject.String())
	checked := false
	visit := func(key string) error {
		p, err := c.plan(ctx, key)
		if c.gone(err) {
			return nil
		} else if err != nil {
			return err
		}
		p.Advice = append(p.Advice, c.others(p, server)...)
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
	summary.Next = []string{}
	for _, verb := range slices.Sorted(maps.Keys(summary.Verbs)) {
		var flags []string
		if verb != "status" {
			flags = slices.Concat(given, summary.Verbs[verb], []string{"--execute"})
		}
		summary.Next = append(summary.Next, c.Migrator.Command(verb, c.Subject, strings.Join(flags, " ")))
	}
	return summary, nil
}

// otherRemedies are what fits a big key of a type in place of a split, depending on what only its owner knows.
var otherRemedies = []struct{ keyType, when, command, flags string }{
	{"list", "If it is a feed, keep it by period with the window package, and then", "window deal", "--time json:FIELD --period day --zone UTC --keep 90"},
	{"list", "If only its newest items are read", "archive run", "--keep-last 5000 --oldest tail"},
	{"zset", "If its scores are times, keep it by period with the window package, and then", "window deal", "--period day --zone UTC --keep 90"},
	{"zset", "If only its highest scores are read", "archive run", "--keep-last 5000"},
	{"hash", "If old fields are seldom read", "archive run", "--older-than 90d --time json:FIELD"},
	{"set", "If only some members still matter", "archive run", "--keep PATTERN"},
	{"", "If nobody needs it any more", "delete", ""},
}

// others returns those remedies as advice. Their commands lack --execute, so they only preview.
func (c *Case) others(p *plan.Plan, server string) (advice []string) {
	if p.Remedy == plan.None || p.Remedy == plan.Resize {
		return nil
	}
	for _, other := range otherRemedies {
		if other.keyType != "" && other.keyType != p.Type || other.command == "window deal" && c.Subject.Pattern {
			continue
		}
		line := fmt.Sprintf("%s: keytamer %s %s %s %s", other.when, other.command, server, c.Subject.Words(), other.flags)
		advice = append(advice, strings.TrimSpace(line))
	}
	return advice
}
