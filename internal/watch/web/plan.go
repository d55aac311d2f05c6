package web

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

const (
	planLifetime = time.Minute
	mostPlans    = 100
)

// plans keeps a target's recent plans. Each measures a key, so they are made one at a time.
type plans struct {
	turn sync.Mutex

	mu      sync.Mutex
	byEntry map[int64]*reading[plan.Plan]
}

func (p *plans) of(id int64) *reading[plan.Plan] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byEntry[id] == nil {
		if p.byEntry == nil || len(p.byEntry) >= mostPlans {
			p.byEntry = map[int64]*reading[plan.Plan]{}
		}
		p.byEntry[id] = new(reading[plan.Plan])
	}
	return p.byEntry[id]
}

type planView struct {
	answer[plan.Plan]
	Entry *ledger.Entry `json:"-"`
	// Command makes the full plan, with a sample of the traffic.
	Command string `json:"command,omitempty"`
}

func (h *Handler) plan(r *http.Request) (any, error) {
	e, err := h.Ledger.Get(r.Context(), entryID(r))
	if err != nil {
		return nil, err
	}
	view := planView{Entry: e}
	s, err := h.server(e.Target)
	view.Target = e.Target
	if err != nil {
		view.Error = "a plan needs the server, and " + err.Error()
		return view, nil
	}
	if e.Cut {
		view.Error = "the ledger has only the start of this key's name"
		return view, nil
	}
	ctx, stop := context.WithTimeout(r.Context(), patience)
	defer stop()
	view.answer = s.plans.of(e.ID).get(ctx, s, pace{every: planLifetime}, func(ctx context.Context, d *topology.Deployment) (*plan.Plan, error) {
		return s.readPlan(ctx, d, e)
	})
	if view.Result != nil {
		view.Command = "keytamer split plan " + s.words + " " + keyname.Shell(e.Name())
	}
	return view, nil
}

func (s *server) readPlan(ctx context.Context, d *topology.Deployment, e *ledger.Entry) (*plan.Plan, error) {
	if d.Address.DB != e.DB {
		return nil, fmt.Errorf("the key is in database %d and the target is database %d; run keytamer split plan with a URL that ends in /%[1]d", e.DB, d.Address.DB)
	}
	s.plans.turn.Lock()
	defer s.plans.turn.Unlock()
	// Opening a page must not start MONITOR, so the survey takes no sample.
	return plan.ForKey(ctx, d, &s.h.Config, s.words, e.Name(), 0)
}
