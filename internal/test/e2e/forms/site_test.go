package forms

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// site is servers with a client for each door.
type site struct {
	*testing.T
	*splittest.Operator
	servers splittest.Servers
	conn    upstream.Conn
	doors   []redis.UniversalClient // the hook first
}

func newSite(t *testing.T, version redistest.Version, cluster bool, cfg config.Config) *site {
	if cluster {
		return siteOn(t, splittest.Cluster(version.StartCluster(t, 3, 0)), cfg)
	}
	return siteOn(t, splittest.Standalone(version.Start(t)), cfg)
}

func siteOn(t *testing.T, servers splittest.Servers, cfg config.Config) *site {
	s := &site{T: t, servers: servers}
	s.Operator = splittest.NewOperator(t, s.servers)
	s.conn = &goredis.Conn{Client: s.Direct}
	s.doors = []redis.UniversalClient{splittest.Hook(t, s.servers, cfg), doortest.Proxy(t, s.servers, cfg)}
	return s
}

// onEveryKind runs a test on old and new servers, alone and as clusters.
func onEveryKind(t *testing.T, cfg func(*testing.T) config.Config, test func(*site)) {
	for i, version := range []redistest.Version{redistest.Redis62, redistest.Default, redistest.Redis88, redistest.Valkey91} {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			t.Parallel()
			test(newSite(t, version, i%2 == 1, cfg(t)))
		})
	}
}

func (s *site) wantError(err error, part string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		s.Errorf("error=%v, want one with %q", err, part)
	}
}

func (s *site) want(what string, got, want any) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Fatalf("%s=%.300q, want %.300q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}
