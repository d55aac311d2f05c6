package remedy

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
)

// Move is a split, a resize or a merge of a case's keys.
type Move struct {
	*Case
	// Remedy is plan.Split, plan.Resize or plan.Merge.
	Remedy plan.Remedy
	// Sample and Rate are as in migrate.Start.
	Sample time.Duration
	Rate   float64
}

// accepted returns a key's plan, or a *migrate.Declined unless that is for the move's own remedy.
func (m Move) accepted(ctx context.Context, key string) (p *plan.Plan, err error) {
	if m.Remedy == plan.Merge {
		p, err = m.Planner.PlanMerge(ctx, key)
	} else {
		p, err = m.plan(ctx, key, true)
	}
	switch {
	case m.gone(err):
		return nil, &migrate.Declined{Reason: "it is gone"}
	case err != nil || p.Remedy == m.Remedy:
		return p, err
	case p.Remedy == plan.Split:
		return nil, &migrate.Declined{Reason: "it is not split; to split it, use " + m.Migrator.Command("run", m.Subject, "--execute")}
	case p.Remedy == plan.Resize:
		return nil, &migrate.Declined{Reason: "it is split already; " + p.Reason + ", for which there is " + m.Migrator.Command("resize", m.Subject, "--execute")}
	}
	return nil, &migrate.Declined{Reason: p.Reason}
}

// Start returns the move for Migrator.Tend or Migrator.Run. Planned is told of each key that is about to move.
func (m Move) Start(planned func(*plan.Plan)) migrate.Start {
	return migrate.Start{Lines: m.Config.LinesOf, Again: m.Remedy != plan.Split, Sample: m.Sample, Rate: m.Rate,
		Planner: func(ctx context.Context, key string) (plan.Shape, error) {
			p, err := m.accepted(ctx, key)
			if err != nil {
				return plan.Shape{}, err
			}
			planned(p)
			return p.Shape, nil
		}}
}

// Rehearsal is what a move would do. The zero value means that there is nothing to do.
type Rehearsal struct {
	// Resumed is a key that is being moved already. If there is one, nothing else is set.
	Resumed *bucket.Anchor
	// First is the plan of the first of Keys keys, whose copies need RoomBytes in all.
	First           *plan.Plan
	Keys, RoomBytes int64
}

// Rehearse plans the move and makes the checks of a start, so it fails as that would. It changes nothing.
func (m Move) Rehearse(ctx context.Context) (r Rehearsal, err error) {
	anchors, err := m.Migrator.Anchors(ctx, m.Subject)
	if err != nil {
		return r, err
	}
	if i := slices.IndexFunc(anchors, (*bucket.Anchor).Moving); i >= 0 {
		return Rehearsal{Resumed: anchors[i]}, nil
	}
	each := m.eachBig
	switch {
	case m.Subject.Pattern && m.Remedy != plan.Split:
		each = m.eachSplit
	case !m.Subject.Pattern && m.Remedy == plan.Split && len(anchors) > 0:
		return r, nil
	}
	err = each(ctx, func(key string) error {
		p, err := m.accepted(ctx, key)
		if _, declined := errors.AsType[*migrate.Declined](err); declined && m.Subject.Pattern {
			return nil
		} else if err != nil {
			return err
		}
		r.Keys++
		r.RoomBytes += p.RoomBytes
		if r.First != nil {
			return nil
		}
		r.First = p
		return m.Migrator.Check(ctx, key, p.Shape)
	})
	if err == nil && r.First != nil {
		err = m.Migrator.CheckStrangers(ctx, m.Subject, m.Sample)
	}
	return r, err
}
