package forms

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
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
	s.doors = []redis.UniversalClient{splittest.Hook(t, s.servers, cfg), proxytest.Start(t, s.servers.URL, cfg, proxy.Options{}).Client(3)}
	return s
}

// onEveryKind runs a test on old and new servers, alone and as clusters.
func onEveryKind(t *testing.T, cfg func(*testing.T) config.Config, test func(*twins)) {
	for seed, version := range []redistest.Version{redistest.Redis62, redistest.Default, redistest.Redis88, redistest.Valkey91} {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			t.Parallel()
			test(&twins{site: newSite(t, version, seed%2 == 1, cfg(t)), Rand: rand.New(rand.NewPCG(uint64(seed), 6)), modern: seed > 0})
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

// twins is a key under a rule and a plain one, which get the same commands.
type twins struct {
	*site
	*rand.Rand
	modern           bool // the server is Redis 7 or later
	key, twin, phase string
}

// theKey stands for the key in a generated command, and absent for a missing one in its slot.
const theKey, absent = "\x00key", "\x00absent"

func pick[T any](tw *twins, choices ...T) T { return choices[tw.IntN(len(choices))] }

func (tw *twins) rename(prefix string) {
	tw.key = prefix + pick(tw, "plain", "a{b}c", "a{}b", "\x00\xff\r\n 键", "kt:{x}:s1:*?[") + fmt.Sprint(tw.Uint32())
	tw.twin = "twin{" + keyname.Tag(keyname.Slot(tw.key)) + "}" + tw.key
}

func (tw *twins) send(rdb redis.UniversalClient, key, mode string, cmds [][]any) (replies []any) {
	ctx := tw.Context()
	do, exec := rdb.Do, func() {}
	if mode != "alone" {
		pipe := map[string]func() redis.Pipeliner{"pipeline": rdb.Pipeline, "transaction": rdb.TxPipeline}[mode]()
		do, exec = pipe.Do, func() { _, _ = pipe.Exec(ctx) } // each command has its own error
	}
	var sent []*redis.Cmd
	for _, cmd := range cmds {
		args := make([]any, len(cmd))
		for i, arg := range cmd {
			switch args[i] = arg; arg {
			case theKey:
				args[i] = key
			case absent:
				args[i] = tw.twin + "-absent"
			}
		}
		sent = append(sent, do(ctx, args...))
	}
	exec()
	for _, cmd := range sent {
		reply, err := cmd.Result()
		if n, ok := reply.(int64); ok && n > 0 && cmd.Name() == "ttl" {
			reply = fmt.Sprint((n+1200)/3600, " hours") // both were set within minutes
		} else if err != nil && !errors.Is(err, redis.Nil) {
			reply = "error: " + err.Error()
		}
		replies = append(replies, reply)
	}
	return replies
}

func (tw *twins) both(mode string, cmds ...[]any) {
	tw.Helper()
	door := tw.IntN(len(tw.doors))
	want, got := tw.send(tw.Direct, tw.twin, mode, cmds), tw.send(tw.doors[door], tw.key, mode, cmds)
	for i := range cmds {
		if !reflect.DeepEqual(want[i], got[i]) {
			tw.Fatalf("%s, door %d, %s, command %d of %.2000q:\n got %.200q\nwant %.200q", tw.phase, door, mode, i, brief(cmds), fmt.Sprint(got[i]), fmt.Sprint(want[i]))
		}
	}
}

func (tw *twins) several(most int, next func() []any) (cmds [][]any) {
	for range 1 + tw.IntN(most) {
		cmds = append(cmds, next())
	}
	return cmds
}

// keyCommand returns a command for any type of key, which leaves it alive.
func (tw *twins) keyCommand() []any {
	hours := 1 + tw.IntN(5)
	cmds := [][]any{
		{"type", theKey}, {"ttl", theKey}, {"ttl", theKey}, {"exists", theKey}, {"exists", theKey, absent, theKey}, {"touch", theKey}, {"persist", theKey},
		{"expire", theKey, hours * 3600}, {"pexpire", theKey, hours * 3600_000}, {"expire", theKey, "soon"}, {"expire", theKey},
	}
	if tw.modern {
		cmds = append(cmds, []any{"expire", theKey, hours * 3600, pick(tw, "nx", "xx")}, []any{"expire", theKey, 1800, "gt"}, []any{"expire", theKey, 36000, "lt"})
	}
	return pick(tw, cmds...)
}

func brief(cmds [][]any) (words []string) {
	for _, cmd := range cmds {
		for _, arg := range cmd {
			words = append(words, fmt.Sprintf("%.20s", fmt.Sprint(arg)))
		}
	}
	return words
}
