package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	_ "github.com/keytamer-dev/keytamer/stores" // for the doors to read the archive
)

// site is a server or a cluster with its stores and doors. Its subtests share it, and run one at a time.
type site struct {
	features
	forms    []*form                   // those that can exist here
	servers  map[int]splittest.Servers // by the version of RESP that their clients speak
	operator *splittest.Operator
	archiver archive.Archiver
	folder   string // of the archive and of offloaded values
	// apps has two for each door, which speak RESP3 and RESP2. Each has an engine of its own.
	apps []app
	made int // how many keys have been named
}

// features says which commands and options the servers have.
type features struct{ since70, since72, since80 bool }

// app is a client behind a door, with a client without keytamer that speaks the same version of RESP.
type app struct {
	doortest.App
	door     string
	protocol int
	direct   redis.UniversalClient
}

var doorNames = []string{"hook", "proxy"}

func newSite(t *testing.T, version redistest.Version, cluster bool, more ...*form) *site {
	t.Helper()
	s := &site{folder: t.TempDir()}
	if cluster {
		s.connect(t, splittest.Cluster(version.StartCluster(t, 3, 0)))
	} else {
		s.connect(t, splittest.Standalone(version.Start(t)))
	}
	for _, f := range slices.Concat(forms, more) {
		if (cluster || !f.needsCluster) && (f.quick || !testing.Short()) {
			s.forms = append(s.forms, f)
		}
	}
	for _, door := range doorNames {
		s.apps = append(s.apps, s.open(t, door, 3, config.Enforce), s.open(t, door, 2, config.Enforce))
	}
	return s
}

func (s *site) connect(t *testing.T, servers splittest.Servers) {
	t.Helper()
	s.servers = map[int]splittest.Servers{3: servers, 2: inRESP2(t, servers)}
	s.operator = splittest.NewOperator(t, servers)

	var major, minor int
	_, err := fmt.Sscanf(s.operator.Direct.InfoMap(t.Context(), "server").Item("Server", "redis_version"), "%d.%d", &major, &minor)
	s.operator.Must(err)
	s.features = features{since70: major >= 7, since72: major > 7 || major == 7 && minor >= 2, since80: major >= 8}

	store, err := archive.Open(t.Context(), s.archiveURL())
	s.operator.Must(err)
	t.Cleanup(func() { _ = store.Close() })
	s.archiver = archive.Archiver{Deployment: s.operator.Deployment, Conn: &goredis.Conn{Client: s.operator.Direct}, Server: servers.URL, Store: store}
}

func inRESP2(t *testing.T, servers splittest.Servers) splittest.Servers {
	return splittest.Servers{URL: servers.URL, Client: func() (rdb redis.UniversalClient) {
		switch like := servers.Client().(type) {
		case *redis.ClusterClient:
			rdb = redis.NewClusterClient(&redis.ClusterOptions{Addrs: like.Options().Addrs, ReadTimeout: like.Options().ReadTimeout, Protocol: 2})
		case *redis.Client:
			rdb = redis.NewClient(&redis.Options{Addr: like.Options().Addr, ReadTimeout: like.Options().ReadTimeout, Protocol: 2})
		}
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}}
}

func (s *site) archiveURL() string { return "sqlite://" + filepath.Join(s.folder, "archive.db") }

// rules returns one rule for each form.
func (s *site) rules(mode config.Mode) (rules []config.Rule) {
	for _, f := range s.forms {
		rule := f.rule(s, mode)
		rule.Match, rule.Type = f.name+":*", f.keyType.name
		rules = append(rules, rule)
	}
	return rules
}

// open starts another engine, which has met no key yet.
func (s *site) open(t *testing.T, door string, protocol int, mode config.Mode) app {
	t.Helper()
	servers := s.servers[protocol]
	return app{doortest.All[door](t, servers, config.Config{Rules: s.rules(mode)}), door, protocol, servers.Client()}
}

// awaitNoObjects waits until the store of offloaded values is empty.
func (s *site) awaitNoObjects(t *testing.T) {
	t.Helper()
	redistest.Eventually(t, "no offloaded value is left", func() bool {
		objects, _ := os.ReadDir(filepath.Join(s.folder, "strings")) // the first value creates the folder
		return len(objects) == 0
	})
}
