package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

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
	done := make(chan error, 1)
	go func() {
		for tick := time.Tick(time.Millisecond); ; <-tick {
			start := time.Now()
			err := rdb.Get(b.ctx, "bystander").Err()
			seen = append(seen, time.Since(start))
			if errors.Is(err, redis.Nil) {
				err = nil
			}
			if err != nil || ctx.Err() != nil {
				done <- err
				return
			}
		}
	}()
	work()
	stop()
	check(<-done)
	slices.Sort(seen)
	return seen
}
