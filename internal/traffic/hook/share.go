package hook

import (
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/engine"
)

// chainState says whether the commands of one chain of hooks may share a script with those of other goroutines.
//
// The engine sends a shared script through the client, on any of its connections. That is right for a command that the application
// gave to the client itself. It is wrong for one given to a Conn or a Tx, which must stay on its connection, or to a copy made by
// WithTimeout. go-redis builds a chain for each of those, and does not tell a hook whose chain it is in, so the hook finds out
// with a chainProbe.
type chainState struct {
	isClients, probed atomic.Bool
	underWay          atomic.Int32 // commands in the engine; counted only until the probe is sent
}

// chainProbe is a command that the hook sends through the client, so the chain on which it arrives is the client's own. The hook
// answers it there, and it never reaches a server.
type chainProbe struct {
	*redis.StatusCmd
	sender *hook
}

// serve has the engine serve a single command. The probe is sent when a chain first has two commands under way, because until then
// there is nothing to share.
func (h *hook) serve(ctx context.Context, conn upstream.Conn, chain *chainState, command *engine.Command) {
	if !h.onNode && !chain.probed.Load() {
		defer chain.underWay.Add(-1)
		if chain.underWay.Add(1) > 1 && !chain.probed.Swap(true) {
			ctx := context.WithoutCancel(ctx)
			_ = h.client.Process(ctx, &chainProbe{redis.NewStatusCmd(ctx, "ping"), h}) // without an answer nothing is shared
		}
	}
	command.MayShare = chain.isClients.Load()
	h.engine.Do(ctx, conn, command)
}
