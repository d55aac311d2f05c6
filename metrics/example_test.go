package metrics_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/metrics"
)

func ExampleNewCollector() {
	addr, stop := redistest.ForExample() // a program has its own server
	defer stop()
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	tamer, err := keytamer.Attach(rdb, keytamer.Config{Rules: []keytamer.Rule{
		{Match: "profile:*", Type: "hash", Split: &keytamer.Split{Mode: keytamer.Enforce}},
	}})
	if err != nil {
		log.Panic(err)
	}
	defer tamer.Close()
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(tamer.Stats))

	rdb.Rename(context.Background(), "profile:tags", "old")
	families, err := registry.Gather()
	if err != nil {
		log.Panic(err)
	}
	for _, family := range families {
		if n := family.GetMetric()[0].GetCounter().GetValue(); n > 0 {
			fmt.Println(family.GetName(), n)
		}
	}
	// Output: keytamer_client_refused_commands_total 1
}
