package backend

import (
	"bufio"
	"context"
	"net"
	"time"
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
	reply, err := roundTrip(conn, bufio.NewReader(conn), "config", "get", "protected-mode")
	switch {
	case err != nil || reply.Is("NOAUTH"):
		return false, err
	case len(reply.Elems) == 2:
		return reply.Elems[1].Str != "no", nil
	case reply.Is("BUSY") || reply.Is("LOADING"):
		return false, reply.Err()
	}
	return b.deployment.Node(node).ConfigGet(ctx, "protected-mode").Val()["protected-mode"] != "no", nil
}
