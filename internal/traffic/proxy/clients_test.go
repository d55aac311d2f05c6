package proxy_test

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

// round adds one to an application's own field of profile:1, and returns the sum.
type round func() (string, error)

// script runs a program that does a round for each line of its input.
func script(t *testing.T, env string, command ...string) round {
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env), os.Stderr
	in, _ := cmd.StdinPipe() // Start fails too
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		redistest.Missing(t, err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // it is killed
	lines := bufio.NewReader(out)
	return func() (string, error) {
		fmt.Fprintln(in)
		return lines.ReadString('\n')
	}
}

func TestLibrariesWorkThroughAMigration(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	modules := filepath.Join(cmp.Or(os.Getenv("KEYTAMER_TOOLS"), os.ExpandEnv("$HOME/.cache/keytamer")), "node-clients/node_modules")
	_, noNode := os.Stat(modules)
	if err := cmp.Or(noNode, exec.CommandContext(t.Context(), "/usr/bin/python3", "-c", "import redis").Run()); err != nil {
		redistest.Missing(t, fmt.Errorf("run scripts/install-clients: %w", err))
	}
	server := redistest.Start(t)
	op := splittest.NewOperator(t, splittest.Standalone(server))
	splittest.Fill(t, op.Direct, "profile:1", "hash", 600)
	p := proxytest.Start(t, server.URL(), profiles, proxy.Options{})
	_, port, _ := net.SplitHostPort(p.Addr)
	rdb := p.Client(3)
	output := func(command ...string) (string, error) {
		out, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
		return string(out), err
	}
	applications := map[string]round{
		"py":         script(t, "PYTHONDONTWRITEBYTECODE=1", "/usr/bin/python3", "testdata/redis_py.py", port),
		"ioredis":    script(t, "NODE_PATH="+modules, "node", "testdata/node_clients.js", "ioredis", port),
		"node-redis": script(t, "NODE_PATH="+modules, "node", "testdata/node_clients.js", "node-redis", port),
		"cli":        func() (string, error) { return output("redis-cli", "-p", port, "hincrby", "profile:1", "cli", "1") },
		"go": func() (string, error) {
			n, err := rdb.HIncrBy(t.Context(), "profile:1", "go", 1).Result()
			return fmt.Sprint(n), err
		},
		"benchmark": func() (string, error) {
			if out, err := output("redis-benchmark", "-p", port, "-c", "4", "-n", "100", "-q", "hincrby", "profile:1", "benchmark", "1"); err != nil {
				return out, err
			}
			n, err := rdb.HGet(t.Context(), "profile:1", "benchmark").Float64()
			return fmt.Sprint(n / 100), err
		},
	}

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	counts := map[string]*atomic.Int64{}
	for name, round := range applications {
		count := new(atomic.Int64)
		counts[name] = count
		running.Go(func() {
			for ctx.Err() == nil {
				if got, err := round(); err != nil || strings.TrimSpace(got) != fmt.Sprint(count.Add(1)) {
					t.Errorf("%s: round %d gave %q, %v", name, count.Load(), got, err)
					return
				}
			}
		})
	}
	allGetOn := func() {
		for name, count := range counts {
			goal := count.Load() + 2
			redistest.Eventually(t, name+" gets on", func() bool { return t.Failed() || count.Load() >= goal })
		}
	}
	allGetOn()
	op.Begin("profile:1", shape)
	allGetOn()
	op.Copy("profile:1")
	for _, percent := range []int{50, 100, 0, 100} {
		op.Read("profile:1", percent)
		allGetOn()
	}
	op.Must(op.Finish(ctx, migrate.Subject{Name: "profile:1"}))
	allGetOn()
}
