package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
)

var twemproxyFlag = flag.String("twemproxy", "", "proxy: the nutcracker `program` (default: the one of scripts/install-clients)")

const (
	idleClients = 1000
	maxIdleMiB  = 64
)

func benchProxy(b *bench) {
	server := b.server()
	ours, theirs := b.freePort(), b.freePort()
	// The rules match none of the benchmark's keys, but every key is tried against them.
	rules := b.tempFile("keytamer.yaml", `rules: [{match: "profile:*", type: hash, split: {}}, {match: "followers:*", type: set, split: {}}]`)
	proxy := b.daemon(ours, b.keytamer(), "proxy", "--config", rules, "--upstream", server.Addr, "--listen", ours)
	pool := b.tempFile("nutcracker.yml", fmt.Sprintf("bench:\n  listen: 127.0.0.1:%s\n  redis: true\n  servers:\n   - %s:1\n", theirs, server.Addr))
	nutcracker := cmp.Or(*twemproxyFlag, filepath.Join(localredis.Tools(), "nutcracker/usr/sbin/nutcracker"))
	b.daemon(theirs, nutcracker, "-c", pool, "-o", pool+".log", "-a", "127.0.0.1", "-s", b.freePort())

	direct := strconv.Itoa(server.Port)
	b.redisBenchmark(direct, "SET", 64, 500_000) // so that the first round finds the keys as the last does
	for _, load := range []struct {
		pipeline, requests int
		target             target
	}{{1, 15_000, atLeast(0.9)}, {16, 150_000, atLeast(1.5)}} {
		for _, command := range []string{"SET", "GET"} {
			work := fmt.Sprintf("%s, `-P %d`", command, load.pipeline)
			rate := func(port string) float64 { return b.redisBenchmark(port, command, load.pipeline, load.requests) / 1000 }
			pairs := race(5*max(*roundsFlag, 1), rate, ours, theirs)
			middle, quarter := pairs[len(pairs)/2], len(pairs)/4
			b.compare(work, "k/s", middle.ours, "twemproxy", middle.theirs, load.target)
			b.record(work+": the lower quartile of the ratios", "", pairs[quarter].ratio(), noTarget)
			b.record(work+": the upper quartile", "", pairs[len(pairs)-1-quarter].ratio(), noTarget)
			pairs = race(max(*roundsFlag, 1), rate, ours, direct)
			b.compare(work, "k/s", pairs[len(pairs)/2].ours, "no proxy", pairs[len(pairs)/2].theirs, noTarget)
		}
	}

	for range idleClients {
		conn := closedAtEnd(b, must(new(net.Dialer).DialContext(b.ctx, "tcp", "127.0.0.1:"+ours)))
		must(conn.Write([]byte("GET k\r\n")))
		must(conn.Read(make([]byte, 16)))
	}
	var rss bytes.Buffer
	b.execTo(&rss, "ps", "-o", "rss=", "-p", strconv.Itoa(proxy.Pid))
	kib := must(strconv.ParseFloat(strings.TrimSpace(rss.String()), 64))
	b.record("The whole process with 1,000 idle clients", "MiB", kib/1024, atMost(maxIdleMiB))
}

func (b *bench) freePort() string { return strconv.Itoa(localredis.FreePort(b.ctx)) }

// daemon runs a command until the suite ends, and waits until it listens on a loopback port.
func (b *bench) daemon(port string, command ...string) *os.Process {
	cmd := exec.CommandContext(b.ctx, command[0], command[1:]...)
	err := cmd.Start()
	require(err == nil, "%w; run scripts/install-clients, or name the program with its flag", err)
	b.cleanup(func() {
		_ = cmd.Process.Kill() // it may have exited
		_ = cmd.Wait()
	})
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		conn, err := new(net.Dialer).DialContext(b.ctx, "tcp", "127.0.0.1:"+port)
		if err == nil {
			check(conn.Close())
			return cmd.Process
		}
		require(time.Now().Before(deadline), "wait for %s: %w", command[0], err)
	}
}

// redisBenchmark returns the requests a second of 50 clients.
func (b *bench) redisBenchmark(port, command string, pipeline, requests int) float64 {
	var out bytes.Buffer
	b.execTo(&out, b.tool("redis-benchmark"), "-p", port, "-t", command, "-c", "50", "-r", "100000",
		"-P", strconv.Itoa(pipeline), "-n", strconv.Itoa(int(float64(requests)**scaleFlag)), "--csv")
	rows := must(csv.NewReader(&out).ReadAll())
	return must(strconv.ParseFloat(rows[len(rows)-1][1], 64))
}
