package splittest

import (
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// StableAddress is a primary and its replica behind one address, as a managed service has them.
// A new connection goes to the primary, and an open one stays where it is.
type StableAddress struct {
	Servers
	Primary, Replica *redistest.Server

	tb     testing.TB
	target atomic.Pointer[string]
}

// StartStableAddress runs the two servers and listens until the test ends.
func StartStableAddress(tb testing.TB, version redistest.Version) *StableAddress {
	tb.Helper()
	redistest.Slow(tb)
	s := &StableAddress{tb: tb, Primary: version.Start(tb, "--repl-diskless-sync-delay", "0"), Replica: version.Start(tb, "--repl-diskless-sync-delay", "0")}
	s.follow()
	s.target.Store(&s.Primary.Addr)
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.forward(conn)
		}
	}()
	s.Servers = Servers{"redis://" + listener.Addr().String(), func() redis.UniversalClient {
		rdb := redis.NewClient(&redis.Options{Addr: listener.Addr().String(), ReadTimeout: time.Minute})
		tb.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}}
	return s
}

func (s *StableAddress) forward(client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(s.tb.Context(), "tcp", *s.target.Load())
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}

func (s *StableAddress) follow() {
	s.tb.Helper()
	ctx, replica := s.tb.Context(), s.Replica.Client()
	redistest.Must(s.tb, replica.Do(ctx, "replicaof", "127.0.0.1", strconv.Itoa(s.Primary.Port)))
	redistest.Eventually(s.tb, "the replica is in sync", func() bool {
		return strings.Contains(replica.Info(ctx, "replication").Val(), "master_link_status:up")
	})
}

// Promote makes the replica the primary, with every write so far, and moves the address. The old primary is left as it is.
func (s *StableAddress) Promote() {
	s.tb.Helper()
	ctx, mark, replica := s.tb.Context(), time.Now().String(), s.Replica.Client()
	redistest.Must(s.tb, s.Primary.Client().Set(ctx, "last write", mark, 0))
	redistest.Eventually(s.tb, "the replica has every write", func() bool { return replica.Get(ctx, "last write").Val() == mark })
	redistest.Must(s.tb, replica.Do(ctx, "replicaof", "no", "one"))
	s.Primary, s.Replica = s.Replica, s.Primary
	s.target.Store(&s.Primary.Addr)
}

// FailOver is Promote, after which the old primary follows the new one.
func (s *StableAddress) FailOver() {
	s.tb.Helper()
	s.Promote()
	s.follow()
}
