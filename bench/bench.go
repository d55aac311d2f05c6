package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/bench/dataset"
	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// bench is one run of a suite. Like a testing.T, it ends the suite at the first
// error and then cleans up. Use it only from the suite's own goroutine.
type bench struct {
	ctx      context.Context
	results  []result
	cleanups []func()
	program  string
}

type failure struct{ error }

func (b *bench) run(suite func(*bench)) (err error) {
	defer func() {
		for _, cleanup := range slices.Backward(b.cleanups) {
			cleanup()
		}
		r := recover()
		if f, ok := r.(failure); ok {
			err = f.error
		} else if r != nil {
			panic(r)
		}
	}()
	suite(b)
	return nil
}

// check ends the suite if err is not nil.
func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// require ends the suite with a message unless ok.
func require(ok bool, format string, args ...any) {
	if !ok {
		check(fmt.Errorf(format, args...))
	}
}

// must returns value, and ends the suite if err is not nil.
func must[T any](value T, err error) T {
	check(err)
	return value
}

// cleanup runs f when the suite ends.
func (b *bench) cleanup(f func()) { b.cleanups = append(b.cleanups, f) }

func (b *bench) logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// tempDir returns a new folder, which is removed when the suite ends.
func (b *bench) tempDir() string {
	dir := must(os.MkdirTemp("", "keytamer-bench-"))
	b.cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// tempFile returns the path of a new file with a text, which is removed when the suite ends.
func (b *bench) tempFile(name, text string) string {
	path := filepath.Join(b.tempDir(), name)
	check(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// keytamer returns the path of the program to measure.
func (b *bench) keytamer() string {
	if b.program = cmp.Or(b.program, *keytamerFlag); b.program == "" {
		b.program = filepath.Join(b.tempDir(), "keytamer")
		b.exec("go", "build", "-o", b.program, "github.com/keytamer-dev/keytamer/cmd/keytamer")
	}
	return b.program
}

// tool returns the path of a program that comes with the server, such as redis-cli.
func (b *bench) tool(name string) string {
	// scripts/ensure-redis may have linked the server into another folder.
	server := must(filepath.EvalSymlinks(must(localredis.Find(*serverFlag))))
	return filepath.Join(filepath.Dir(server), name)
}

// server starts a server with these redis-server arguments, until the suite ends.
func (b *bench) server(args ...string) *localredis.Server { return b.serverOf(*serverFlag, args...) }

// serverOf is server for a version such as "valkey-9.1".
func (b *bench) serverOf(version string, args ...string) *localredis.Server {
	server := must(localredis.Start(b.ctx, must(localredis.Find(version)), args...))
	b.cleanup(server.Close)
	return server
}

// serverWith starts a server that has loaded a data set. Whatever it saves goes to its own folder.
func (b *bench) serverWith(profile dataset.Profile, args ...string) *localredis.Server {
	dump, server := b.dump(profile), b.server(args...)
	check(os.Symlink(dump, filepath.Join(server.Dir, "dump.rdb")))
	check(server.Restart(b.ctx))
	return server
}

// closedAtEnd returns what it is given, and closes that when the suite ends.
func closedAtEnd[T io.Closer](b *bench, open T) T {
	b.cleanup(func() { _ = open.Close() })
	return open
}

// client returns a patient client, which is closed when the suite ends.
func (b *bench) client(addr string) *redis.Client {
	return closedAtEnd(b, redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: 10 * time.Minute, MaxRetries: -1}))
}

// deployment returns an operator's connection, which is closed when the suite ends.
func (b *bench) deployment(addr string) *topology.Deployment {
	return closedAtEnd(b, must(topology.Connect(b.ctx, must(topology.Parse(addr, topology.Options{})))))
}

// attach gives a client the hook, until the suite ends.
func (b *bench) attach(rdb redis.UniversalClient, rules ...keytamer.Rule) *keytamer.Tamer {
	tamer := must(keytamer.Attach(rdb, keytamer.Config{Rules: rules}))
	b.cleanup(tamer.Close)
	return tamer
}

func (b *bench) info(rdb *redis.Client, section string) topology.Info {
	return must(topology.ReadInfo(b.ctx, rdb, section))
}

// dump returns the path of a data set's dump, at the size that -scale says, and builds it if it is not cached.
func (b *bench) dump(profile dataset.Profile) string {
	scale := *scaleFlag
	path := must(filepath.Abs(filepath.Join(*dataFlag, *serverFlag, fmt.Sprintf("%s-%g.rdb", profile, scale))))
	if _, err := os.Stat(path); err == nil {
		return path
	}
	b.logf("building %s", path)
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	// The server writes a temporary file and renames it, so the cache never holds half a dump.
	server := b.server("--dir", filepath.Dir(path), "--dbfilename", filepath.Base(path))
	defer server.Close()
	rdb := b.client(server.Addr)
	check(profile.Fill(b.ctx, rdb, scale))
	check(rdb.Save(b.ctx).Err())
	return path
}

func buildData(b *bench) {
	for _, profile := range []dataset.Profile{dataset.Many, dataset.Giant, dataset.Mixed} {
		b.dump(profile)
	}
}

// primaries is how many nodes a cluster has.
const primaries = 3

// cluster starts primaries that share the slots evenly, until the suite ends, and returns a client of each.
func (b *bench) cluster() []*redis.Client {
	var nodes []*redis.Client
	for i := range primaries {
		nodes = append(nodes, b.client(b.server("--cluster-enabled", "yes").Addr))
		check(nodes[i].ClusterAddSlotsRange(b.ctx, i*16384/primaries, (i+1)*16384/primaries-1).Err())
		host, port, _ := strings.Cut(nodes[0].Options().Addr, ":")
		check(nodes[i].ClusterMeet(b.ctx, host, port).Err())
	}
	for _, node := range nodes {
		for !strings.Contains(node.ClusterInfo(b.ctx).Val(), "cluster_state:ok") {
			check(upstream.Sleep(b.ctx, 50*time.Millisecond))
		}
	}
	return nodes
}

func (b *bench) clusterClient(addr string) *redis.ClusterClient {
	return closedAtEnd(b, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}}))
}
