package proxy_test

import (
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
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
