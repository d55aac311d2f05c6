package web

import (
	"context"
	"net/http"

	"github.com/keytamer-dev/keytamer/internal/find/hot"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

const hotShown = 30

// hotKeys is a target's busiest keys by its clients' reports, as keytamer hot ranks them.
type hotKeys struct {
	Clients int         `json:"clients"`
	Top     []hotKey    `json:"top"`
	Nodes   []*hot.Node `json:"nodes,omitempty"`
	MostQPS float64     `json:"-"`
	// Command samples the traffic of clients that do not report.
	Command string `json:"-"`
}

type hotKey struct {
	*hot.Key
	Entry *ledger.Entry `json:"entry,omitempty"`
}

// Name returns the escaped name, which the embedded type's own name hides.
func (k hotKey) Name() string { return k.Key.Key }

func (h *Handler) hot(r *http.Request) (any, error) {
	return askAll(r.Context(), h, r.URL.Query().Get("target"), func(s *server, ctx context.Context) answer[hotKeys] {
		return s.hot.get(ctx, s, pace{every: clients.Interval / 4, sample: true}, s.readHot)
	})
}

func (s *server) readHot(ctx context.Context, d *topology.Deployment) (*hotKeys, error) {
	keys := &hotKeys{Top: []hotKey{}, Command: "keytamer hot " + s.words}
	reports, err := clients.List(ctx, d.Conn())
	if keys.Clients = len(reports); err != nil || keys.Clients == 0 {
		return keys, err
	}
	// The other sources cost the server more than an open page may.
	ranking, err := hot.NewSampler(d, hot.Options{Config: s.h.Config, For: clients.Interval, Top: hotShown, Sources: []hot.Source{hot.Clients}}).Sample(ctx)
	if err != nil {
		return keys, err
	}
	find, stop := s.entryFinder(ctx)
	defer stop()
	for _, k := range ranking.Top { // this source knows each key's database and rate
		keys.Top, keys.MostQPS = append(keys.Top, hotKey{k, find(*k.DB, k.Key)}), max(keys.MostQPS, *k.QPS)
	}
	keys.Nodes = ranking.Nodes
	return keys, nil
}
