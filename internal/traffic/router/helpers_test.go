package router_test

import (
	"context"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
)

// site is a router before one server, with an operator beside it. It is also the router's connection, and counts round trips.
type site struct {
	*testing.T
	upstream.Conn
	router *router.Router
	op     *splittest.Operator
	trips  int
	// afterFirst, unless nil, is called once, between the first call of a pipeline and the rest.
	afterFirst func()
}

func newSite(t *testing.T, rules ...config.Rule) *site {
	t.Parallel()
	server := redistest.Start(t)
	s := &site{T: t, Conn: &goredis.Conn{Client: server.Client()}, op: splittest.NewOperator(t, splittest.Standalone(server))}
	s.fresh(rules...)
	return s
}

// fresh gives the site a new router.
func (s *site) fresh(rules ...config.Rule) {
	s.router = router.New(&form.Host{Own: s.Conn})
	s.op.Must(s.router.Reload((&config.Config{Rules: rules}).RulesInForce(false)))
}

func ruleOf(keyType string, mode config.Mode) config.Rule {
	if keyType == "string" {
		return config.Rule{Match: "k*", Type: keyType, Chunk: &config.Chunk{Mode: mode}}
	}
	return config.Rule{Match: "k*", Type: keyType, Split: &config.Split{Mode: mode}}
}

func (s *site) Do(ctx context.Context, calls ...*upstream.Call) {
	s.trips++
	if between := s.afterFirst; between != nil {
		s.afterFirst = nil
		s.Conn.Do(ctx, calls[0])
		between()
		calls = calls[1:]
	}
	s.Conn.Do(ctx, calls...)
}

func commands(lines ...string) (cmds []*form.Command) {
	for _, line := range lines {
		args := strings.Fields(line)
		cmds = append(cmds, &form.Command{Args: args, Keys: command.KeysOf(args)})
	}
	return cmds
}

// send serves a pipeline, and counts its round trips alone.
func (s *site) send(lines ...string) []*form.Command {
	cmds := commands(lines...)
	s.trips = 0
	s.router.Do(s.router.Host.NewClient(s.Context(), s), cmds...)
	return cmds
}

// split makes a hash whose field e1 is 1, and moves it to so many buckets, or back with none.
func (s *site) split(key string, buckets int) {
	if buckets > 0 {
		splittest.Fill(s.T, s.op.Direct, key, "hash", 10)
	}
	s.op.Begin(key, plan.Shape{Type: "hash", Buckets: buckets, Lanes: 1, Placement: config.Together})
	s.op.Complete(key)
}
