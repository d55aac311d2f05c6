package main

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/bench/dataset"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

func init() { register("copy", "the first copy of the giant hash", benchCopy) }

const giantHash = "profile:tags"

func (b *bench) deployment(addr string) *topology.Deployment {
	address, err := topology.Parse(addr, topology.Options{})
	b.check(err)
	d, err := topology.Connect(b.ctx, address)
	b.check(err)
	b.cleanup(func() { _ = d.Close() })
	return d
}

// phaseClock is a migrate.Observer that calls done when the copying is over.
type phaseClock struct{ done func() }

func (phaseClock) Printf(string, ...any) {}

func (c phaseClock) Update(state progress.State) {
	if state.Label == "verifying" {
		c.done()
	}
}

func benchCopy(b *bench) {
	server := b.serverWith(dataset.Giant)
	rdb, d := b.client(server.Addr), b.deployment(server.Addr)
	fields := float64(rdb.HLen(b.ctx, giantHash).Val())
	planner := plan.NewPlanner(d, &keytamer.Config{})
	defer planner.Close()
	p, err := planner.Plan(b.ctx, giantHash, plan.Options{})
	b.check(err)

	// The usual recipe, for as long as it takes to see its rate.
	began, copied := time.Now(), 0
	for cursor := uint64(0); time.Since(began) < 5*time.Second; {
		var page []string
		page, cursor, err = rdb.HScan(b.ctx, giantHash, cursor, "", 500).Result()
		b.check(err)
		for ; len(page) > 0; page, copied = page[2:], copied+1 {
			b.check(rdb.HSet(b.ctx, "recipe:"+strconv.Itoa(copied%p.Buckets), page[0], page[1]).Err())
		}
	}
	recipe := float64(copied) / time.Since(began).Seconds()

	ctx, stop := context.WithCancel(b.ctx)
	defer stop()
	m := migrate.New(d, migrate.Options{Force: true, Observer: phaseClock{stop}})
	subject := migrate.Subject{Name: giantHash}
	b.check(rdb.ConfigResetStat(b.ctx).Err())
	began = time.Now()
	seen := b.bystander(server.Addr, func() {
		_, err = m.Tend(ctx, subject, migrate.Start{Planner: func(context.Context, string) (plan.Shape, error) { return p.Shape, nil }}, nil)
	})
	took := time.Since(began)
	if ctx.Err() != nil {
		b.compare("First copy, fields a second", "", fields/took.Seconds(), "HSCAN and HSET", recipe, atLeast(7))
	} else {
		b.check(err)
	}
	b.record("First copy, server calls' p99", "ms", b.serverP99(rdb, "evalsha"), atMost(1))
	b.record("First copy, a bystander's p99", "ms", milliseconds(seen.percentile(99)), atMost(5))
	b.check(m.Abort(b.ctx, subject))

	var used usage
	seen = b.bystander(server.Addr, func() {
		used = b.exec(b.keytamer(), "split", "start", server.Addr, giantHash, "--force", "--until-ready", "--execute")
	})
	b.record("`split start`: copy and verify", "s", used.Wall.Seconds(), noTarget)
	b.record("`split start`, a bystander's p99", "ms", milliseconds(seen.percentile(99)), atMost(5))
	b.record("`split start`, peak memory", "MiB", used.peakMiB(), atMost(64))
}

// serverP99 returns a command's p99 in milliseconds, as the server has timed it. That needs Redis 7.0.
func (b *bench) serverP99(rdb *redis.Client, command string) float64 {
	info, err := topology.ReadInfo(b.ctx, rdb, "latencystats")
	b.check(err)
	micros, err := strconv.ParseFloat(info.Pairs("latency_percentiles_usec_" + command)["p99"], 64)
	b.check(err)
	return micros / 1000
}
