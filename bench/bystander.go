package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

// bystanderKey is in slot 3300, which the first primary of a cluster of up to four has.
const bystanderKey = "{b}ystander"

// latencies are round-trip times, in order.
type latencies []time.Duration

// percentile returns the latency that p percent do not exceed; 100 gives the worst.
func (l latencies) percentile(p float64) time.Duration {
	return l[max(int(math.Ceil(float64(len(l))*p/100))-1, 0)]
}

// bystander runs work while an innocent client sends the server a GET every millisecond,
// and returns how long those took.
func (b *bench) bystander(addr string, work func()) (seen latencies) {
	rdb := b.client(addr)
	check(rdb.Ping(b.ctx).Err())
	ctx, stop := context.WithCancel(b.ctx)
	defer stop()
	var client errgroup.Group
	client.Go(func() error {
		for tick := time.Tick(time.Millisecond); seen == nil || ctx.Err() == nil; <-tick {
			start := time.Now()
			if err := rdb.Get(b.ctx, bystanderKey).Err(); err != nil && !errors.Is(err, redis.Nil) {
				return err
			}
			seen = append(seen, time.Since(start))
		}
		return nil
	})
	work()
	stop()
	check(client.Wait())
	slices.Sort(seen)
	return seen
}

// gently runs keytamer beside a bystander, and records how it spares the server and the machine. Timed ends the name of its time.
func (b *bench) gently(addr, work, timed string, args ...string) latencies {
	var used usage
	seen := b.bystander(addr, func() { used = b.exec(append([]string{b.keytamer()}, args...)...) })
	b.record(work+timed, "s", used.Wall.Seconds(), noTarget)
	b.record(work+", a bystander's p99", "ms", milliseconds(seen.percentile(99)), atMost(5))
	b.record(work+", peak memory", "MiB", used.peakMiB(), atMost(64))
	return seen
}
