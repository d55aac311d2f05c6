package main

import (
	"cmp"
	"fmt"

	"github.com/keytamer-dev/keytamer/bench/accuracy"
	"github.com/keytamer-dev/keytamer/bench/dataset"
	"github.com/keytamer-dev/keytamer/internal/find/dump"
	"github.com/keytamer-dev/keytamer/internal/find/memory"
	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
)

func benchMemory(b *bench) {
	for _, version := range []string{"redis-6.2", "redis-7.2", "redis-7.4", "redis-8.6", "redis-8.8", "valkey-9.0", "valkey-9.1", ""} {
		if _, err := localredis.Find(version); err != nil {
			b.logf("left out: %v", err)
			continue
		}
		server := b.serverOf(version)
		rdb := b.client(server.Addr)
		check(dataset.Mixed.Fill(b.ctx, rdb, *scaleFlag))
		check(rdb.Save(b.ctx).Err())
		model := must(dump.ModelOf(b.ctx, rdb))
		name := cmp.Or(version, "the server on PATH")
		if model.Coarse {
			judgeModel(b, name, server, memory.Options{}, false)
			name += " with `--system-jemalloc`"
		}
		judgeModel(b, name, server, memory.Options{Coarse: model.Coarse}, true)
		server.Close()
	}
}

// judgeModel loads the server's dump twice. The server draws lots each time,
// so its own first answers, taken as estimates, show how well any model can do.
func judgeModel(b *bench, name string, server *localredis.Server, opts memory.Options, targets bool) {
	earlier := must(accuracy.Compare(b.ctx, server, opts))
	keys := must(accuracy.Compare(b.ctx, server, opts))
	n := min(100, len(keys))
	total, p95, top := atMost(1), atMost(3), atLeast(float64(n-2))
	if !targets {
		total, p95, top = noTarget, noTarget, noTarget
	}
	b.record(name+", error of the total", "%", keys.TotalMiss(), total)
	b.record(name+", p95 error of a key", "%", keys.Percentile(95), p95)
	b.record(name+", p99 error of a key", "%", keys.Percentile(99), noTarget)
	b.record(fmt.Sprintf("%s, of the true top %d", name, n), "keys", float64(keys.Top(n)), top)

	answers := map[string]int64{}
	for _, key := range earlier {
		answers[string(key.Name)] = key.TrueBytes
	}
	for i := range keys {
		keys[i].MemoryBytes = answers[string(keys[i].Name)]
	}
	b.record(name+", the same by the server's own earlier load", "keys", float64(keys.Top(n)), noTarget)
}
