package main

import (
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
)

func benchChunk(b *bench) {
	plain, tamed := b.client(b.server().Addr), b.client(b.server().Addr)
	b.attach(tamed, keytamer.Rule{Match: "chunked", Type: "string", Chunk: &keytamer.Chunk{Mode: keytamer.Enforce, Compress: "none"}})
	noise := make([]byte, 8<<20)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	value := string(noise)

	// The server compiles each script once, which is no call's usual cost.
	check(errors.Join(tamed.Set(b.ctx, "chunked", value, 0).Err(), tamed.Get(b.ctx, "chunked").Err(), tamed.ConfigResetStat(b.ctx).Err()))

	// Each side runs in turn, so that both meet the same machine.
	var sets, gets [2][]float64
	for range 5 * max(*roundsFlag, 1) {
		for side, rdb := range []*redis.Client{tamed, plain} {
			key := []string{"chunked", "plain"}[side]
			for range 10 {
				began := time.Now()
				check(rdb.Set(b.ctx, key, value, 0).Err())
				set := time.Now()
				got, err := rdb.Get(b.ctx, key).Result()
				sets[side], gets[side] = append(sets[side], set.Sub(began).Seconds()*1000), append(gets[side], time.Since(set).Seconds()*1000)
				check(err)
				require(got == value, "GET gave another value")
			}
		}
	}
	b.compare("8 MB, uncompressed, GET", "ms", median(gets[0]), "plain GET", median(gets[1]), atMost(1.3))
	b.compare("8 MB, uncompressed, SET", "ms", median(sets[0]), "plain SET", median(sets[1]), noTarget)
	worst := b.worstCallP99(tamed)
	b.compare("8 MB, the highest p99 of any server call", "ms", worst, "plain", b.worstCallP99(plain), noTarget)
	b.record("8 MB, the highest p99 of any server call", "ms", worst, atMost(1))
}

// worstCallP99 returns the highest p99 among the commands that a server has run, in milliseconds. It needs Redis 7.
func (b *bench) worstCallP99(rdb *redis.Client) (worst float64) {
	info := b.info(rdb, "latencystats")
	for name := range info {
		if command, ok := strings.CutPrefix(name, "latency_percentiles_usec_"); ok {
			ms := p99(info, command)
			worst = max(worst, ms)
			if ms > 0.25 {
				b.logf("%s: the p99 of %s is %.0f µs", rdb.Options().Addr, command, 1000*ms)
			}
		}
	}
	require(worst != 0, "the server has no latency statistics; use Redis 7 or later")
	return worst
}
