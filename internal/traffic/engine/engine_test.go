package engine_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/engine"
	"github.com/keytamer-dev/keytamer/internal/traffic/guard"
	"github.com/keytamer-dev/keytamer/internal/traffic/tracking"
)

// site is an engine without a door, and a server on which k is a split hash whose field e1 is 1.
type site struct {
	*testing.T
	server *redistest.Server
	op     *splittest.Operator
	conn   upstream.Conn
	engine *engine.Engine
}

func newSite(t *testing.T, rule config.Rule, opts engine.Options) *site {
	t.Parallel()
	server := redistest.Start(t)
	s := &site{T: t, server: server, op: splittest.NewOperator(t, splittest.Standalone(server)), conn: &goredis.Conn{Client: server.Client()}}
	splittest.Fill(t, s.op.Direct, "k", "hash", 10)
	s.op.Begin("k", plan.Shape{Type: "hash", Buckets: 2, Lanes: 1, Placement: config.Together})
	s.op.Complete("k")
	rule.Match, rule.Type, rule.Split = "k*", "hash", &config.Split{Mode: config.Enforce}
	opts.Conn, opts.Track = s.conn, tracking.OfClient(server.Client()).Track
	var err error
	s.engine, err = engine.New(config.Config{Rules: []config.Rule{rule}}, opts)
	s.op.Must(err)
	t.Cleanup(s.engine.Close)
	return s
}

func commands(lines ...string) (cmds []*engine.Command) {
	for _, line := range lines {
		args := strings.Fields(line)
		cmds = append(cmds, &engine.Command{Args: args, Keys: command.KeysOf(args)})
	}
	return cmds
}

func (s *site) do(lines ...string) []*engine.Command {
	cmds := commands(lines...)
	s.engine.Do(s.Context(), s.conn, cmds...)
	return cmds
}

func TestTheGuardComesBeforeTheRouter(t *testing.T) {
	s := newSite(t, config.Rule{Guard: &config.Guard{MaxValue: 4, TTL: config.Lifetime(time.Hour)}}, engine.Options{})
	got := s.do("HSET k e1 too-long", "HSET k e2 ok", "HGET k e1", "TTL k")
	if !errors.Is(got[0].Failure(), guard.ErrTooLarge) || got[1].Failure() != nil || got[2].Reply.Str != "1" {
		t.Errorf("a pipeline gives %+v, %+v and %+v", got[0].Reply, got[1].Reply, got[2].Reply)
	}
	if ttl := s.do("TTL k")[0].Reply.Int; ttl < 3000 || ttl > 3600 {
		t.Errorf("the split key has the TTL %d after a guarded write", ttl)
	}
	err := s.engine.Multi(t.Context(), s.conn, false, commands("HSET k e3 ok", "HSET k e1 too-long")...)
	if e3 := s.do("HGET k e3")[0].Reply.Str; !errors.Is(err, guard.ErrTooLarge) || e3 != "3" {
		t.Errorf("a transaction gives %v, and leaves e3=%q", err, e3)
	}
}

func TestTheShieldLoadsThroughTheRouterAndSeesItsWrites(t *testing.T) {
	s := newSite(t, config.Rule{Cache: &config.Cache{TTL: config.Duration(time.Hour), MaxEntries: 100, MaxBytes: config.MB}}, engine.Options{})
	redistest.Eventually(t, "the cache answers", func() bool {
		got := s.do("HGET k e1")[0]
		return got.Reply.Str == "1" && got.Shield == clients.Cached
	})
	if got := s.do("HSET k e1 new", "HGET k e1")[1]; got.Reply.Str != "new" || got.Shield != clients.Unshielded {
		t.Errorf("a read after a write in one pipeline gives %+v", got)
	}
	if got := s.do("HGET k e1")[0]; got.Reply.Str != "new" {
		t.Errorf("a later read gives %+v", got)
	}
}

func TestTheReportHasTheRulesAndRefusalsUntilTheEngineCloses(t *testing.T) {
	s := newSite(t, config.Rule{}, engine.Options{Door: "any door"})
	s.do("HGET k e1", "DUMP k", "DUMP k")
	if stats := s.engine.Stats(); stats.SplitKeys != 1 || stats.Served != 1 || stats.Refused != 2 || stats.Observed != 0 {
		t.Errorf("the counts are %+v", stats)
	}
	reports := func() []clients.Report {
		list, err := clients.List(t.Context(), s.conn)
		s.op.Must(err)
		return list
	}
	redistest.Eventually(t, "the refusals are reported", func() bool {
		return slices.ContainsFunc(reports(), func(r clients.Report) bool {
			return r.Door == "any door" && r.ScopeFor("k").Mode == config.Enforce && len(r.Refusals) == 1 && r.Refusals[0].Refused == 2
		})
	})
	s.engine.Close()
	if left := reports(); len(left) > 0 || s.do("HGET k e1")[0].Reply.Str != "1" {
		t.Errorf("after Close the reports are %+v, or commands are not served", left)
	}
}

func TestOnlyOwnRightsLetTheEngineStandInForACaller(t *testing.T) {
	for _, opts := range []engine.Options{{Door: "proxy"}, {Door: "hook", OwnRights: true}} {
		t.Run(opts.Door, func(t *testing.T) {
			s := newSite(t, config.Rule{}, opts)
			s.server.SetUser("app", ">secret", "~*", "+@all", "-eval", "-evalsha")
			caller := redis.NewClient(&redis.Options{Addr: s.server.Addr, Username: "app", Password: "secret"})
			defer caller.Close()
			cmd := commands("HGET k e1")[0]
			s.engine.Do(t.Context(), &goredis.Conn{Client: caller}, cmd)
			if knows := s.engine.Stats().SplitKeys == 1; knows != opts.OwnRights || !cmd.Reply.Is("NOPERM") {
				t.Errorf("the anchor was read: %v; the caller got %+v, want NOPERM", knows, cmd.Reply)
			}
		})
	}
}

func TestWrongRulesLeaveTheOldOnesInForce(t *testing.T) {
	s := newSite(t, config.Rule{}, engine.Options{})
	err := s.engine.Reload(config.Config{Rules: []config.Rule{{Match: "other:*", Split: &config.Split{}}}})
	if err == nil || !s.engine.Matches("k") || s.engine.Matches("other:1") || !s.engine.Enforces() {
		t.Errorf("Reload gives %v, and the rules have changed", err)
	}
}
