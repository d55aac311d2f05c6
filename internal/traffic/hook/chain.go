package hook

import (
	"runtime"
	"slices"
	"strings"
)

// inAddHook reports whether the chain being built is the client's own, and not that of a Conn, a Tx or a
// copy with other time-outs. go-redis builds only that one in AddHook.
func inAddHook() bool {
	return slices.ContainsFunc(callers(8), func(frame runtime.Frame) bool { return strings.HasSuffix(frame.Function, ").AddHook") })
}

func callers(most int) (all []runtime.Frame) {
	addresses := make([]uintptr, most)
	frames := runtime.CallersFrames(addresses[:runtime.Callers(3, addresses)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		all = append(all, frame)
	}
	return all
}

// underWatch reports whether the transaction being sent may be on a connection with keys under
// WATCH. go-redis tells a hook nothing of the connection, and gives Watch's single commands and its
// transaction separate chains, so the only witness is who called: a Tx, a Conn or a client.
func (h *hook) underWatch() bool {
	if !h.watched.Load() {
		return false
	}
	for _, frame := range callers(64) {
		if strings.Contains(frame.Function, ".TxPipeline.") && strings.Contains(frame.File, "go-redis") {
			return !slices.ContainsFunc([]string{"(*Client).TxPipeline.", "(*ClusterClient).TxPipeline."},
				func(client string) bool { return strings.Contains(frame.Function, client) })
		}
	}
	return true
}
