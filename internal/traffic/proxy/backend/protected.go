package backend

import (
	"bufio"
	"context"
	"net"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// Local reports whether an address is one of loopback or of a Unix socket.
func Local(addr net.Addr) bool {
	tcp, ok := addr.(*net.TCPAddr)
	return !ok || tcp.IP.IsLoopback()
}

// Protected reports whether the server answers the proxy only because the two share a machine: it
// needs no password, and protected mode is on. A server that hides that setting has the default, which is on.
func (b *Backend) Protected(ctx context.Context) (bool, error) {
	node := b.Node(AnySlot)
	conn, err := b.connect(node)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	if !Local(conn.RemoteAddr()) {
		return false, nil
	}
	// Unlike a login that fails, a command without one leaves nothing in ACL LOG.
	_ = conn.SetDeadline(time.Now().Add(dialTimeout)) // fails only when closed
	if _, err := conn.Write(resp.AppendCommand(nil, "config", "get", "protected-mode")); err != nil {
		return false, err
	}
	var call Call
	if call.Reply, err = resp.Read(bufio.NewReader(conn)); err != nil || call.Is("NOAUTH") {
		return false, err
	}
	if setting := call.Value().Elems; len(setting) == 2 {
		return setting[1].Str != "no", nil
	}
	if call.Is("BUSY") || call.Is("LOADING") {
		return false, call.Value().Err()
	}
	return b.deployment.Node(node).ConfigGet(ctx, "protected-mode").Val()["protected-mode"] != "no", nil
}
