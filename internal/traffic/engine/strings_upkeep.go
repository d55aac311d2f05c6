package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// tendStrings works through the agenda of chunked strings until ctx ends, while a rule has any.
func (e *Engine) tendStrings(ctx context.Context) {
	s := session{Engine: e, ctx: ctx, store: bucket.Store{Conn: e.opts.Conn}}
	for upstream.Sleep(ctx, time.Second) == nil {
		if slices.ContainsFunc(*e.rules.Load(), func(rule config.Rule) bool { return rule.Chunk != nil }) {
			_ = chunk.TendDue(ctx, e.opts.Conn, s.chunks) // what fails comes up again
		}
	}
}

// reclaim gives a value that a client without the rule has renamed or copied chunks of its own. The error
// is ErrChanged if it has. A request that only reads goes ahead if that fails, as it does for a user who may not write.
func (s *session) reclaim(r *request, m *chunk.Manifest) error {
	err := s.roomForValue(int64(m.Length))
	if err == nil {
		err = s.chunks(r.key).Reclaim(s.ctx, m, *r.rule.Chunk)
	}
	switch {
	case err == nil:
		return chunk.ErrChanged
	case r.spec.write || errors.Is(err, chunk.ErrChanged):
		return err
	}
	return nil
}
