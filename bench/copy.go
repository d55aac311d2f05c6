package main

import (
	"context"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/bench/dataset"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

const giantHash = "profile:tags"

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
	p := must(planner.Plan(b.ctx, giantHash, plan.Options{}))

	// The usual recipe, for as long as it takes to see its rate.
	began, copied := time.Now(), 0
	for cursor := uint64(0); time.Since(began) < 5*time.Second; {
		page, next, err := rdb.HScan(b.ctx, giantHash, cursor, "", 500).Result()
		check(err)
		for cursor = next; len(page) > 0; page, copied = page[2:], copied+1 {
			check(rdb.HSet(b.ctx, "recipe:"+strconv.Itoa(copied%p.Buckets), page[0], page[1]).Err())
		}
	}
	recipe := float64(copied) / time.Since(began).Seconds()

	ctx, stop := context.WithCancel(b.ctx)
	defer stop()
	m := migrate.New(d, migrate.Options{Force: true, Observer: phaseClock{stop}})
	subject := migrate.Subject{Name: giantHash}
	check(rdb.ConfigResetStat(b.ctx).Err())
	began = time.Now()
	var err error
	seen := b.bystander(server.Addr, func() {
		_, err = m.Tend(ctx, subject, migrate.Start{Planner: func(context.Context, string) (plan.Shape, error) { return p.Shape, nil }}, nil)
	})
	took := time.Since(began)
	if ctx.Err() != nil {
		b.compare("First copy, fields a second", "", fields/took.Seconds(), "HSCAN and HSET", recipe, atLeast(7))
	} else {
		check(err)
	}
	b.record("First copy, server calls' p99", "ms", p99(b.info(rdb, "latencystats"), "evalsha"), atMost(1))
	b.record("First copy, a bystander's p99", "ms", milliseconds(seen.percentile(99)), atMost(5))
	check(m.Abort(b.ctx, subject))

	b.gently(server.Addr, "`split start`", ": copy and verify", "split", "start", server.Addr, giantHash, "--force", "--until-ready", "--execute")
}

// p99 returns a command's p99 in milliseconds, from INFO latencystats. That needs Redis 7.0.
func p99(latencies topology.Info, command string) float64 {
	return must(strconv.ParseFloat(latencies.Pairs("latency_percentiles_usec_" + command)["p99"], 64)) / 1000
}

// benchSplit takes the giant hash through every phase, with no holds.
func benchSplit(b *bench) {
	server := b.serverWith(dataset.Giant)
	rdb := b.client(server.Addr)
	serverCPU := func() float64 {
		info := b.info(rdb, "cpu")
		return must(strconv.ParseFloat(info["used_cpu_user"], 64)) + must(strconv.ParseFloat(info["used_cpu_sys"], 64))
	}
	before := serverCPU()
	b.gently(server.Addr, "`split run`", ", all phases without holds", "split", "run", server.Addr, giantHash, "--hold", "0", "--force", "--execute")
	b.record("`split run`, the server's CPU time", "s", serverCPU()-before, noTarget)
	b.record("`split run`, scripts' p99", "ms", p99(b.info(rdb, "latencystats"), "evalsha"), atMost(1))
}
