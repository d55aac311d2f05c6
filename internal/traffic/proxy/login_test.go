package proxy_test

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
)

func TestClientsHaveOnlyTheirOwnRights(t *testing.T) {
	for _, version := range []redistest.Version{redistest.Redis62, redistest.Redis88} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			server := version.Start(t)
			admin := dial(t, server.Addr)
			admin.want("acl setuser proxy on >own ~* &* +@all", "+OK", "acl setuser ann on >a ~a:* +get +set +exec", "+OK", "mset a:1 x b:1 y", "+OK")
			p := plain(t, "redis://proxy:own@"+server.Addr)
			early := dial(t, p.Addr)
			early.want("get b:1", "$1 y")
			admin.want("config set requirepass secret", "+OK")
			early.want("get b:1", "$1 y") // as on Redis, a connection keeps its login

			w := dial(t, p.Addr)
			w.want("get b:1", "-NOAUTH", "hello 3", "-NOAUTH", "multi", "-NOAUTH", "auth wrong", "-WRONGPASS", "auth proxy wrong", "-WRONGPASS", "get b:1", "-NOAUTH")
			w.want("auth ann a", "+OK", "get a:1", "$1 x", "get b:1", "-NOPERM", "auth wrong", "-WRONGPASS", "get b:1", "-NOPERM", "get a:1", "$1 x")
			for _, line := range []string{"multi", "select 1", "select 0", "client setname x", "client getname", "client reply off", "wait 0 0", "keys *", "scan 0", "randomkey", "subscribe c", "unwatch"} {
				w.want(line, "-NOPERM")
			}
			w.want("hello 3 auth default secret", "%7", "get b:1", "$1 y", "reset", "+RESET", "get b:1", "-NOAUTH")

			// A connection that was kept for WATCH must not go to the next user as the last one left it.
			w.want("auth secret", "+OK", "watch a:1", "+OK", "auth proxy own", "+OK", "acl whoami", "$5 proxy", "unwatch", "+OK")
			dial(t, p.Addr).want("auth secret", "+OK", "watch a:1", "+OK", "acl whoami", "$7 default")

			ann := dial(t, p.Addr)
			ann.want("auth ann a", "+OK")
			admin.want("acl setuser ann resetpass >b", "+OK")
			dial(t, p.Addr).want("auth ann a", "-WRONGPASS", "get a:1", "-NOAUTH", "auth ann b", "+OK")
			admin.want("acl deluser ann", ":1")
			ann.want("get a:1", "-WRONGPASS")
			ann.expect("closed")

			// Servers since 7.2 swallow a WRONGPASS that follows other replies.
			crowd := make([]*wire, 30)
			for i := range crowd {
				crowd[i] = dial(t, p.Addr)
				crowd[i].want("auth proxy own", "+OK", "client getname", "$-1")
			}
			admin.want("acl setuser proxy resetpass >other", "+OK")
			for _, w := range crowd {
				w.send("client getname", "auth proxy own", "client getname")
			}
			for _, w := range crowd {
				w.expect("$-1", "-WRONGPASS", "$-1")
			}

			stranger := dial(t, p.Addr)
			stranger.write([]byte("*2\r\n$4\r\necho\r\n$1000000\r\n" + strings.Repeat("x", 20<<10)))
			stranger.expect("-ERR Protocol error: unauthenticated", "closed")
		})
	}
}

// exposed is a listener on loopback that claims to be open to all, and that its clients are at an address.
type exposed struct {
	net.Listener
	clients net.IP
}

type visitor struct {
	net.Conn
	from net.IP
}

func (exposed) Addr() net.Addr         { return &net.TCPAddr{IP: net.IPv4zero} }
func (v visitor) RemoteAddr() net.Addr { return &net.TCPAddr{IP: v.from} }

func (e exposed) Accept() (net.Conn, error) {
	conn, err := e.Listener.Accept()
	return visitor{conn, e.clients}, err
}

func TestProtectedModeHoldsThroughTheProxy(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--protected-mode", "yes")
	server.SetUser("proxy", "~*", "+@all")
	admin, far := dial(t, server.Addr), net.IPv4(192, 0, 2, 1)
	admin.want("auth proxy proxy", "+OK")
	from := func(ip net.IP) *wire {
		p, err := proxy.New(t.Context(), redistest.Connect(t, "redis://proxy:proxy@"+server.Addr), config.Config{}, proxy.Options{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(p.Close)
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		splittest.Go(t, func(ctx context.Context) error { return p.Serve(ctx, exposed{listener, ip}) })
		return dial(t, listener.Addr().String())
	}
	from(far).expect("-DENIED keytamer: the server is in protected mode", "closed")
	from(net.IPv6loopback).want("ping", "+PONG")

	admin.want("acl setuser default -config", "+OK")
	from(far).expect("-DENIED", "closed")
	admin.want("config set protected-mode no", "+OK")
	from(far).want("ping", "+PONG")

	admin.want("config set protected-mode yes", "+OK", "acl log reset", "+OK", "config set requirepass secret", "+OK")
	from(far).want("auth secret", "+OK", "ping", "+PONG")
	admin.want("acl log", "*0")
}
