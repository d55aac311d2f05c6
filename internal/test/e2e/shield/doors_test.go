package shield

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// door opens an app with the rules in a YAML text.
type door func(t *testing.T, servers splittest.Servers, yaml string) doortest.App

func load(t *testing.T, yaml string) config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keytamer.yaml")
	if err := os.WriteFile(path, []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func withYAML(open doortest.Door) door {
	return func(t *testing.T, servers splittest.Servers, yaml string) doortest.App {
		t.Helper()
		return open(t, servers, load(t, yaml))
	}
}

var viaHook, viaProxy = withYAML(doortest.Hook), withYAML(doortest.Proxy)

// eachDoor runs a test through the hook and through the proxy, beside other tests.
func eachDoor(t *testing.T, test func(*testing.T, door)) {
	t.Parallel()
	for name, open := range doortest.All {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, withYAML(open))
		})
	}
}

func standalone(t *testing.T) splittest.Servers { return splittest.Standalone(redistest.Start(t)) }

// reported waits until a client's report in Redis is as wanted.
func reported(t *testing.T, direct redis.UniversalClient, what string, want func(clients.Report) bool) {
	t.Helper()
	redistest.Eventually(t, what, func() bool {
		reports, err := clients.List(t.Context(), &goredis.Conn{Client: direct})
		return err == nil && len(reports) > 0 && want(reports[0])
	})
}

// typed gives an error that has come through the proxy the type that the hook's have.
func typed(err error) error {
	if err == nil {
		return nil
	}
	return resp.ReplyError(err.Error())
}
