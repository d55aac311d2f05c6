// Package remedy joins the planner to the migrator. It decides which keys of a subject are to move, and
// either reviews that, rehearses it, or hands it to a start.
package remedy

import (
	"context"
	"errors"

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
