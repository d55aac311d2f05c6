// Package doortest opens the doors to the engine for a test: the hook and the proxy.
package doortest

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/engine"
	"github.com/keytamer-dev/keytamer/internal/traffic/hook"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

// App is a client whose commands go through keytamer.
type App struct {
	redis.UniversalClient
	Stats func() engine.Stats
}

// Door starts an engine of its own, which runs until the test ends. The App speaks
// the same version of RESP as the clients of servers do.
type Door func(tb testing.TB, servers splittest.Servers, cfg config.Config) App

// All has every door, by name.
var All = map[string]Door{"hook": Hook, "proxy": Proxy}

// Hook is the Door of a Go application.
func Hook(tb testing.TB, servers splittest.Servers, cfg config.Config) App {
	tb.Helper()
	rdb := servers.Client()
	e, err := hook.Attach(rdb, cfg)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(e.Close)
	return App{rdb, e.Stats}
}

// Proxy is the Door of any other application.
func Proxy(tb testing.TB, servers splittest.Servers, cfg config.Config) App {
	tb.Helper()
	p := proxytest.Start(tb, servers.URL, cfg, proxy.Options{})
	return App{p.Client(protocolOf(servers.Client())), p.Stats}
}

func protocolOf(rdb redis.UniversalClient) int {
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		return cluster.Options().Protocol
	}
	return rdb.(*redis.Client).Options().Protocol
}
