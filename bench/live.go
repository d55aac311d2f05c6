package main

import (
	"bytes"
	"encoding/json"
	"strconv"
	"time"

	"github.com/keytamer-dev/keytamer/bench/dataset"
)

// scanCosts are the figures of each round of one scanner.
type scanCosts struct{ wall, serverCPU, clientCPU, p99, peakMiB []float64 }

func benchLive(b *bench) {
	server := b.serverWith(dataset.Many)
	rdb := b.client(server.Addr)
	keys := must(rdb.DBSize(b.ctx).Result())
	serverCPU := func() (seconds float64) {
		info := b.info(rdb, "cpu")
		for _, field := range []string{"used_cpu_user", "used_cpu_sys"} {
			seconds += must(strconv.ParseFloat(info[field], 64))
		}
		return seconds
	}
	run := func(costs *scanCosts, command ...string) []byte {
		var out bytes.Buffer
		var u usage
		before := serverCPU()
		seen := b.bystander(server.Addr, func() { u = b.execTo(&out, command...) })
		costs.wall, costs.clientCPU = append(costs.wall, u.Wall.Seconds()), append(costs.clientCPU, u.CPU.Seconds())
		costs.serverCPU, costs.peakMiB = append(costs.serverCPU, serverCPU()-before), append(costs.peakMiB, u.peakMiB())
		costs.p99 = append(costs.p99, milliseconds(seen.percentile(99)))
		return out.Bytes()
	}

	var ours, theirs scanCosts
	for range max(*roundsFlag, 1) {
		var report struct {
			Keys int64 `json:"keys_total"`
		}
		check(json.Unmarshal(run(&ours, b.keytamer(), "scan", "--format", "json", server.Addr), &report))
		require(report.Keys == keys, "the scan saw %d of %d keys", report.Keys, keys)
		run(&theirs, b.tool("redis-cli"), "-p", strconv.Itoa(server.Port), "--memkeys")
	}
	const peer = "redis-cli --memkeys"
	b.compare("`many`, keys a second", "", float64(keys)/median(ours.wall), peer, float64(keys)/median(theirs.wall), atLeast(3))
	b.compare("`many`, server CPU", "s", median(ours.serverCPU), peer, median(theirs.serverCPU), noTarget)
	b.compare("`many`, own CPU", "s", median(ours.clientCPU), peer, median(theirs.clientCPU), noTarget)
	b.compare("`many`, a bystander's p99", "ms", median(ours.p99), peer, median(theirs.p99), noTarget)
	b.record("`many`, a bystander's p99", "ms", median(ours.p99), atMost(1))
	idle := b.bystander(server.Addr, func() { time.Sleep(10 * time.Second) })
	b.record("A bystander's p99 with nothing running", "ms", milliseconds(idle.percentile(99)), noTarget)
	b.record("`many`, peak memory", "MiB", median(ours.peakMiB), noTarget)
}
