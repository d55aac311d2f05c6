package remove_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/fix/remove"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/window"
)

const month = 30 * 24 * time.Hour

type site struct {
	*splittest.Operator
	t *testing.T
}

func newSite(t *testing.T, servers splittest.Servers) site {
	return site{splittest.NewOperator(t, servers), t}
}

// age makes keys look unused for two months, on replicas too.
func (s site) age(names ...string) {
	s.t.Helper()
	for _, name := range names {
		dump := redistest.Must(s.t, s.Direct.Dump(s.t.Context(), name)).Val()
		redistest.Must(s.t, s.Direct.Do(s.t.Context(), "restore", name, 0, dump, "replace", "idletime", int(2*month.Seconds())))
	}
}

func (s site) try(opts remove.Options, pattern string) (remove.Report, error) {
	s.t.Helper()
	opts.Failed = func(err error) error { return err }
	r, err := remove.New(s.t.Context(), s.Deployment, opts)
	s.Must(err)
	defer r.Close()
	err = r.Matching(s.t.Context(), pattern)
	return r.Report, err
}

func (s site) want(opts remove.Options, pattern string, taken, inUse int64) remove.Report {
	s.t.Helper()
	report, err := s.try(opts, pattern)
	if err != nil || report.KeysTotal != taken || report.InUse != inUse {
		s.t.Fatalf("%s gives %+v, %v; want %d keys taken and %d in use", pattern, report, err, taken, inUse)
	}
	return report
}

func (s site) wantLeft(pattern string, want ...string) {
	s.t.Helper()
	if left := slices.Sorted(slices.Values(s.Keys(pattern))); !slices.Equal(left, want) {
		s.t.Errorf("left are %q, want %q", left, want)
	}
}

var ifIdle = remove.Options{Execute: true, IfIdle: month}

// awaitAged waits until a replica has a key as age has left it.
func awaitAged(t *testing.T, replica redis.Cmdable, names ...string) {
	t.Helper()
	for _, name := range names {
		redistest.Eventually(t, "the replica has "+name, func() bool { return replica.ObjectIdleTime(t.Context(), name).Val() > month })
	}
}

func TestIfIdleSeesReadsOnReplicas(t *testing.T) {
	t.Parallel()
	follow := func(s *redistest.Server, args ...string) *redistest.Server {
		replica := redistest.Start(t, append(args, "--replicaof", "127.0.0.1", strconv.Itoa(s.Port), "--repl-diskless-sync-delay", "0")...)
		redistest.Eventually(t, "the replica follows", func() bool {
			return strings.Contains(s.Client().Info(t.Context(), "replication").Val(), "state=online")
		})
		redistest.Eventually(t, "the replica has loaded", func() bool { return strings.Contains(replica.Client().Info(t.Context()).Val(), "link_status:up") })
		return replica
	}
	primary, ctx := redistest.Start(t, "--repl-diskless-sync-delay", "0"), t.Context()
	near := follow(primary)
	s, far := newSite(t, splittest.Standalone(primary)), follow(near).Client()
	names := []string{"far", "idle", "near"}
	redistest.Must(t, s.Direct.MSet(ctx, "far", "x", "idle", "x", "near", "x"))
	s.age(names...)
	awaitAged(t, far, names...)
	redistest.Must(t, near.Client().Get(ctx, "near"))
	redistest.Must(t, far.Get(ctx, "far"))
	s.want(ifIdle, "*", 1, 2)
	s.wantLeft("*", "far", "near")

	redistest.Must(t, far.ConfigSet(ctx, "maxmemory-policy", "volatile-lfu"))
	_, err := s.try(ifIdle, "*")
	splittest.WantError(t, err, "whether", "is read on a replica", "--ignore-replicas")
	s.want(remove.Options{Execute: true, IfIdle: month, IgnoreReplicas: true}, "*", 2, 0)
}

func TestIfIdleSeesReadsOnAClustersReplicas(t *testing.T) {
	t.Parallel()
	cluster, ctx := redistest.Redis74.StartCluster(t, 1, 1), t.Context()
	s := newSite(t, splittest.Cluster(cluster))
	replica := redis.NewClient(&redis.Options{Addr: cluster.Replicas[0].Addr, ReadTimeout: time.Minute,
		OnConnect: func(ctx context.Context, conn *redis.Conn) error { return conn.ReadOnly(ctx).Err() }})
	defer replica.Close()
	for _, name := range []string{"read", "idle"} {
		splittest.Fill(t, s.Direct, name, "hash", 3)
		s.age(name)
		awaitAged(t, replica, name)
	}
	redistest.Must(t, replica.HGet(ctx, "read", "e0"))
	if report := s.want(remove.Options{IfIdle: month}, "*", 1, 1); *report.Keys[0].Elements != 3 {
		t.Errorf("the preview counts %d elements", *report.Keys[0].Elements)
	}
	s.want(ifIdle, "*", 1, 1)
	s.wantLeft("*", "read")
}

func TestIfIdleOnEveryForm(t *testing.T) {
	t.Parallel()
	cfg := config.Config{Rules: slices.Concat(splittest.Enforce("list:*", "list", "").Rules, splittest.Enforce("hash:*", "hash", "").Rules,
		[]config.Rule{{Match: "string:*", Type: "string", Chunk: &config.Chunk{Size: config.KB}}})}
	for _, version := range []redistest.Version{redistest.Redis62, redistest.Redis74} {
		servers, ctx := splittest.Standalone(version.Start(t)), t.Context()
		s, app := newSite(t, servers), splittest.Hook(t, servers, cfg)
		for _, use := range []string{"idle", "used"} {
			redistest.Must(t, app.Set(ctx, "string:"+use, strings.Repeat("text", 1000), 0))
			redistest.Must(t, s.Direct.RPush(ctx, "list:"+use, 1, 2, 3))
			_, err := s.With(migrate.Options{Force: true}).Convert(ctx, migrate.Subject{Name: "list:" + use}, migrate.Conversion{Type: "list", Config: &cfg})
			s.Must(err)
			splittest.Fill(t, s.Direct, "hash:"+use, "hash", 10)
			s.Begin("hash:"+use, plan.Shape{Type: "hash", Buckets: 4, Lanes: 2})
			s.Complete("hash:" + use)
		}
		s.age(slices.Concat(s.Keys("*:idle"), s.Keys("*:used"))...)
		redistest.Must(t, app.Get(ctx, "string:used"))
		redistest.Must(t, app.LLen(ctx, "list:used"))
		redistest.Must(t, app.HGet(ctx, "hash:used", "e1"))

		// A run that spares a key must not start its idle time afresh, or a daily one would never delete it.
		spared := map[redistest.Version]string{redistest.Redis62: "[sh]*", redistest.Redis74: "*"}[version]
		if _, err := s.try(remove.Options{Execute: true, IfIdle: 6 * month}, spared); err != nil {
			t.Fatal(err)
		}
		if version == redistest.Redis74 {
			s.want(remove.Options{IfIdle: month}, "*", 3, 3)
		}
		s.want(ifIdle, "*", 3, 3)
		s.wantLeft("[^k]*", "hash:used", "list:used", "string:used")
	}
}

func TestWindowsGoWithTheirKey(t *testing.T) {
	t.Parallel()
	s, ctx, now := newSite(t, splittest.Cluster(redistest.StartCluster(t, 2, 0))), t.Context(), time.Now()
	opts := window.Options{Period: window.Day, Zone: time.UTC, Keep: window.Forever, Overall: true}
	for _, name := range []string{"feed:dealt", "feed:half", "own{tag}", "feed:}odd", "other"} {
		feed, err := window.NewFeed(s.Direct, name, opts)
		s.Must(errors.Join(err, feed.Add(ctx, now, "new"), feed.Add(ctx, now.AddDate(0, 0, -3), "old")))
	}
	board, err := window.NewBoard(s.Direct, "game", opts)
	s.Must(err)
	_, err = board.Add(ctx, now, "ada", 1)
	s.Must(err)
	redistest.Must(t, s.Direct.RPush(ctx, "feed:half", "older"))
	redistest.Must(t, s.Direct.RPush(ctx, "{other}", "a list whose name would have the same windows"))
	redistest.Must(t, s.Direct.ZAdd(ctx, "{feed:foreign}:windows", redis.Z{Member: "an application's own"}))

	if report := s.want(remove.Options{}, "feed:*", 3, 0); report.Keys[0].Form != form.Windows || report.Keys[0].Type != "list" {
		t.Errorf("the preview has %+v", report.Keys[0])
	}
	_, err = s.try(remove.Options{Execute: true, Backup: func(context.Context, string) error { return nil }}, "game")
	splittest.WantError(t, err, "is kept in windows", "--match '{game}:*'")

	s.age(s.Keys("*")...)
	_, err = board.At(now).Top(ctx, 1) // which reads only the window
	s.Must(err)
	s.want(ifIdle, "game", 0, 1)
	s.want(ifIdle, "feed:*", 3, 0)
	s.want(ifIdle, "own{tag}", 1, 0)
	s.want(remove.Options{Execute: true}, "game", 1, 0)
	s.want(remove.Options{Execute: true}, "{other}", 1, 0)
	if left := s.Keys("*"); len(left) != 4 || len(s.Keys("{other}:*")) != 3 {
		t.Errorf("left are %q, want the windows of other, and the application's own key", left)
	}
}

func TestWindowsThatMatchThePatternAreNotJudgedOneByOne(t *testing.T) {
	t.Parallel()
	s, ctx, now := newSite(t, splittest.Standalone(redistest.Start(t))), t.Context(), time.Now()
	for _, name := range []string{"feed:{42}", "feed:{43}"} {
		feed, err := window.NewFeed(s.Direct, name, window.Options{Period: window.Day, Zone: time.UTC, Keep: window.Forever})
		s.Must(err)
		s.Must(errors.Join(feed.Add(ctx, now, "new"), feed.Add(ctx, now.AddDate(0, 0, -90), "old")))
	}
	used := slices.Sorted(slices.Values(s.Keys("feed:{42}*")))
	redistest.Must(t, s.Direct.Set(ctx, "feed:{42}:note", "not a window", 0))
	s.age(s.Keys("*")...)
	redistest.Must(t, s.Direct.LRange(ctx, "feed:{42}:"+now.UTC().Format(time.DateOnly), 0, 0))

	s.want(ifIdle, "feed:*", 2, 1)
	s.wantLeft("*", used...)
	s.want(ifIdle, "feed:{42}:2*", 1, 1) // which asks for the windows themselves
}

func TestIfIdleKeepsANumberWhoseIdleTimeIsNotItsOwn(t *testing.T) {
	t.Parallel()
	server := redistest.Redis62.Start(t)
	for _, rule := range []string{"+@all", "-object"} {
		s := newSite(t, splittest.Standalone(server))
		s.FlushAll()
		redistest.Must(t, s.Direct.MSet(t.Context(), "old", 7, "text", "unused"))
		s.age("old", "text")
		redistest.Must(t, s.Direct.Set(t.Context(), "fresh", 7, 0))
		server.SetUser("u", "~*", "+@all", rule, "+object|idletime")
		s.Deployment = redistest.Connect(t, "redis://u:u@"+server.Addr)
		// Asking for the length of one ends the idle time of both, so either count may have them.
		report, err := s.try(ifIdle, "*")
		if err != nil || report.IdleUnknown == 0 || report.IdleUnknown+report.InUse != 2 {
			t.Errorf("with %s: got %+v, %v; want 2 keys kept", rule, report, err)
		}
		s.wantLeft("*", "fresh", "old")
	}
}
