// Package redistest starts real servers, clusters and Sentinels on free loopback
// ports for a test, and stops them when it ends.
package redistest

import (
	"crypto/tls"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// Version names a server build.
type Version string

// Default is the redis-server on PATH. scripts/install-servers installs the others.
const (
	Default  Version = ""
	Redis62  Version = "redis-6.2"
	Redis72  Version = "redis-7.2"
	Redis74  Version = "redis-7.4"
	Redis86  Version = "redis-8.6"
	Redis88  Version = "redis-8.8"
	Valkey90 Version = "valkey-9.0"
	Valkey91 Version = "valkey-9.1"
)

// All lists every version.
var All = []Version{Default, Redis62, Redis72, Redis74, Redis86, Redis88, Valkey90, Valkey91}

func init() { logging.Disable() } // tests cut links on purpose

func (v Version) String() string {
	if v == Default {
		return "default"
	}
	return string(v)
}

// Missing ends a test that lacks a program: with a failure in CI, with a skip elsewhere.
func Missing(tb testing.TB, err error) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatal(err)
	}
	tb.Skip(err)
}

// Slow skips a test under -short. The helpers that start something expensive call it, so a test
// needs to only if it waits or computes for more than about half a second of its own.
func Slow(tb testing.TB) {
	tb.Helper()
	if !testing.Short() {
		return
	}
	if os.Getenv("CI") != "" {
		tb.Fatal("CI must run every test: drop -short, or unset CI")
	}
	tb.Skip("too slow for -short")
}

// Server is a running server.
type Server struct {
	*localredis.Server
	tb  testing.TB
	tls *tls.Config // nil without TLS
}

// Start runs the default version with the given redis-server arguments.
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	return Default.Start(tb, args...)
}

// Start runs this version with the given redis-server arguments, in which {port} stands for its port.
// Under -short only the default version runs.
func (v Version) Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	if v != Default {
		Slow(tb)
	}
	program, err := localredis.Find(string(v))
	if err != nil && v == Default {
		tb.Fatal(err)
	} else if err != nil {
		Missing(tb, err)
	}
	server, err := localredis.Start(tb.Context(), program, args...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(server.Close)
	address, err := topology.Parse(server.Addr, tlsOptions(args))
	if err != nil {
		tb.Fatal(err)
	}
	if address.TLS != nil {
		address.TLS.ServerName = "localhost"
	}
	return &Server{Server: server, tb: tb, tls: address.TLS}
}

// URL returns the server's address as keytamer's commands take it.
func (s *Server) URL() string {
	if s.tls != nil {
		return "rediss://localhost:" + strconv.Itoa(s.Port)
	}
	return "redis://" + s.Addr
}

// Client returns a new client, which is closed when the test ends.
func (s *Server) Client() *redis.Client {
	return closing(s.tb, redis.NewClient(&redis.Options{Addr: s.Addr, TLSConfig: s.tls, ReadTimeout: patience}))
}

// patience is how long a test waits for what must happen, on a machine that may be very busy.
const patience = time.Minute

func closing[C redis.UniversalClient](tb testing.TB, client C) C {
	tb.Cleanup(func() { _ = client.Close() }) // the test may have closed it
	return client
}

// Eventually waits until done returns true, and fails the test if that takes a minute.
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Must fails the test if a command did.
func Must[C redis.Cmder](tb testing.TB, cmd C) C {
	tb.Helper()
	if err := cmd.Err(); err != nil {
		tb.Fatalf("%s: %v", cmd.FullName(), err)
	}
	return cmd
}
