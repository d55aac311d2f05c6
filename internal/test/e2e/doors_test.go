package e2e

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

// doors are the ways into the engine. The property and history tests go through each.
var doors = map[string]splittest.Door{
	"hook": splittest.Hook,
	"proxy": func(tb testing.TB, servers splittest.Servers, cfg config.Config) redis.UniversalClient {
		return proxytest.Start(tb, servers.URL, cfg, proxy.Options{}).Client(3)
	},
}
