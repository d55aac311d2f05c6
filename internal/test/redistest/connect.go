package redistest

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
)

// Connect opens a deployment as keytamer's commands do, and closes it when the test ends.
func Connect(tb testing.TB, url string) *topology.Deployment {
	tb.Helper()
	return ConnectWith(tb, url, topology.Options{})
}

// ConnectWith is Connect with a user or certificates.
func ConnectWith(tb testing.TB, url string, opts topology.Options) *topology.Deployment {
	tb.Helper()
	address, err := topology.Parse(url, opts)
	if err != nil {
		tb.Fatal(err)
	}
	d, err := topology.Connect(tb.Context(), address)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = d.Close() }) // the test may have closed it
	return d
}
