package redistest

import (
	"context"
	"log"

	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
)

// ForExample starts a server for a runnable example, which has no test to fail.
func ForExample() (addr string, stop func()) {
	program, err := localredis.Find("")
	if err != nil {
		log.Panic(err)
	}
	server, err := localredis.Start(context.Background(), program)
	if err != nil {
		log.Panic(err)
	}
	return server.Addr, server.Close
}
