package hook

import (
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/engine"
)

// ownership is whether a chain is the client's own, and not that of a Conn, a Tx or a copy with other
// time-outs. A shared script goes through the client, so only that chain's commands may share one.
type ownership struct {
	yes, asked atomic.Bool
	underWay   atomic.Int32 // until it has asked
}

// whoseChain is sent through the client, so the chain on which it arrives is the client's own. It goes no further.
type whoseChain struct {
	*redis.StatusCmd
	asker *hook
}

// serve has the engine serve a single command. A chain asks whose it is when it first
// has two under way, because until then there is nothing to share.
func (h *hook) serve(ctx context.Context, conn upstream.Conn, own *ownership, command *engine.Command) {
	if !h.onNode && !own.asked.Load() {
		defer own.underWay.Add(-1)
		if own.underWay.Add(1) > 1 && !own.asked.Swap(true) {
			ctx := context.WithoutCancel(ctx)
			_ = h.client.Process(ctx, &whoseChain{redis.NewStatusCmd(ctx, "ping"), h}) // without an answer nothing is shared
		}
	}
	command.MayShare = own.yes.Load()
	h.engine.Do(ctx, conn, command)
}
