package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/bench/dataset"
	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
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
		if r := recover(); r != nil {
			f, ok := r.(failure)
			if !ok {
				panic(r)
			}
			err = f.error
		}
	}()
	suite(b)
	return nil
}

// check ends the suite if err is not nil.
func (b *bench) check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// cleanup runs f when the suite ends.
func (b *bench) cleanup(f func()) { b.cleanups = append(b.cleanups, f) }

func (b *bench) logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// tempDir returns a new folder, which is removed when the suite ends.
func (b *bench) tempDir() string {
	dir, err := os.MkdirTemp("", "keytamer-bench-")
	b.check(err)
	b.cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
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
	server, err := localredis.Find(*serverFlag)
	b.check(err)
	server, err = filepath.EvalSymlinks(server) // scripts/ensure-redis may have linked it into another folder
	b.check(err)
	return filepath.Join(filepath.Dir(server), name)
}

// server starts a server with these redis-server arguments, until the suite ends.
func (b *bench) server(args ...string) *localredis.Server { return b.serverOf(*serverFlag, args...) }

// serverOf is server for a version such as "valkey-9.1".
func (b *bench) serverOf(version string, args ...string) *localredis.Server {
	program, err := localredis.Find(version)
	b.check(err)
	server, err := localredis.Start(b.ctx, program, args...)
	b.check(err)
	b.cleanup(server.Close)
	return server
}

// serverWith starts a server that has loaded a data set. Whatever it saves goes to its own folder.
func (b *bench) serverWith(profile dataset.Profile, args ...string) *localredis.Server {
	dump, server := b.dump(profile), b.server(args...)
	b.check(os.Symlink(dump, filepath.Join(server.Dir, "dump.rdb")))
	b.check(server.Restart(b.ctx))
	return server
}

// client returns a patient client, which is closed when the suite ends.
func (b *bench) client(addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: 10 * time.Minute, MaxRetries: -1})
	b.cleanup(func() { _ = rdb.Close() })
	return rdb
}

// dump returns the path of a data set's dump, at the size that -scale says, and builds it if it is not cached.
func (b *bench) dump(profile dataset.Profile) string {
	scale := *scaleFlag
	path, err := filepath.Abs(filepath.Join(*dataFlag, *serverFlag, fmt.Sprintf("%s-%g.rdb", profile, scale)))
	b.check(err)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	b.logf("building %s", path)
	b.check(os.MkdirAll(filepath.Dir(path), 0o755))
	// The server writes a temporary file and renames it, so the cache never holds half a dump.
	server := b.server("--dir", filepath.Dir(path), "--dbfilename", filepath.Base(path))
	defer server.Close()
	rdb := b.client(server.Addr)
	b.check(profile.Fill(b.ctx, rdb, scale))
	b.check(rdb.Save(b.ctx).Err())
	return path
}

func init() {
	register("data", "builds the data sets and measures nothing", func(b *bench) {
		for _, profile := range []dataset.Profile{dataset.Many, dataset.Giant, dataset.Mixed} {
			b.dump(profile)
		}
	})
}
