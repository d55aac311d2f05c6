package main

import (
	"errors"
	"math/rand/v2"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
)

// benchEvict keeps a cache of 200 incompressible values of 1 MB in 64 MB. A miss sets the value, and one call in five replaces one.
func benchEvict(b *bench) {
	noise := make([]byte, 1_000_000)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	for _, policy := range []string{"allkeys-lru", "allkeys-lfu"} {
		var rates [2]float64
		for side := range rates {
			rdb := b.client(b.server("--maxmemory", "64mb", "--maxmemory-policy", policy).Addr)
			if side == 0 {
				b.attach(rdb, keytamer.Rule{Match: "*", Type: "string", Chunk: &keytamer.Chunk{Mode: keytamer.Enforce}})
			}
			rates[side] = b.hitRate(rdb, noise)
		}
		b.compare("Hit rate in chunks, "+policy, "%", rates[0], "plain", rates[1], noTarget)
	}
}

// hitRate returns the percentage of reads that find their value. No write may fail.
func (b *bench) hitRate(rdb *redis.Client, value []byte) float64 {
	const warmUp, calls = 500, 5000
	random := rand.New(rand.NewPCG(1, 1))
	keys := rand.NewZipf(random, 1.1, 4, 199)
	var reads, hits float64
	for i := range warmUp + calls {
		key, found := strconv.FormatUint(keys.Uint64(), 10), false
		if random.IntN(5) > 0 {
			err := rdb.Get(b.ctx, key).Err()
			require(err == nil || errors.Is(err, redis.Nil), "GET fails: %v", err)
			found = err == nil
			reads++
		}
		if found {
			hits++
		} else {
			check(rdb.Set(b.ctx, key, value, 0).Err())
		}
		if i == warmUp {
			reads, hits = 0, 0
		}
	}
	return 100 * hits / reads
}
