package proxy_test

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestOwnKeysAreHidden(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	direct, w := dial(t, server.Addr), dial(t, plain(t, server.URL()).Addr)
	direct.want("zadd "+keyname.Expiring+" 1 a", ":1")
	w.want("keys *", "*0", "scan 0", "*2 $1 0 *0", "scan 0 type zset", "*2 $1 0 *0", "randomkey", "$-1")
}
