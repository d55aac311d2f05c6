package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const smallKeys = "cache:item:*"

// recipe is a way to do the same with redis-cli. In its shell command, CLI stands for redis-cli with its port.
type recipe struct{ name, shell string }

func benchDelete(b *bench) {
	b.onSmallKeys([]string{"delete"}, "keys",
		recipe{"`xargs redis-cli unlink`", "xargs CLI unlink"},
		// One UNLINK cannot name keys of several slots.
		recipe{"`xargs printf`, `redis-cli --pipe`", `xargs printf 'UNLINK %s\r\n' | CLI --pipe`})
}

func benchExpire(b *bench) {
	// No command expires many keys, and a process for each key would take an hour. So this is the quickest that xargs can do.
	piped := recipe{"`xargs printf`, `redis-cli --pipe`", `xargs printf 'EXPIRE %s 86400 NX\r\n' | CLI --pipe`}
	b.onSmallKeys([]string{"expire", "--ttl", "1d"}, "expires", piped, piped)
}

// onSmallKeys times a command on a million small keys, against a recipe that is fed by redis-cli --scan.
// The command must change the count that INFO keyspace has under the name changed by all of them.
func (b *bench) onSmallKeys(command []string, changed string, alone, inCluster recipe) {
	keys := int(1_000_000 * *scaleFlag)
	race := func(work string, nodes []*redis.Client, rdb redis.UniversalClient, peer recipe, t target, others ...string) {
		count := func() (n int) {
			for _, node := range nodes {
				_, rest, _ := strings.Cut(b.info(node, "keyspace")["db0"], changed+"=")
				digits, _, _ := strings.Cut(rest, ",")
				n += must(strconv.Atoi("0" + digits))
			}
			return n
		}
		round := func(c *costs, args ...string) {
			for _, node := range nodes {
				check(node.FlushAll(b.ctx).Err())
			}
			b.fillSmallKeys(rdb, keys, others)
			before := count()
			b.measured(c, nodes, func() usage { return b.exec(args...) })
			done := count() - before
			require(max(done, -done) == keys, "%s has changed %d of %d keys", args[0], done, keys)
		}
		var shell []string
		for _, node := range nodes {
			_, port, _ := strings.Cut(node.Options().Addr, ":")
			shell = append(shell, strings.ReplaceAll("CLI --scan --pattern '"+smallKeys+"' | "+peer.shell, "CLI", b.tool("redis-cli")+" -p "+port))
		}
		var ours, theirs costs
		for range max(*roundsFlag, 1) {
			round(&ours, append(append([]string{b.keytamer()}, command...), nodes[0].Options().Addr, "--match", smallKeys, "--execute")...)
			round(&theirs, "sh", "-c", strings.Join(shell, " && "))
		}
		b.compareCosts(work, ours, peer.name, theirs, t)
	}
	server := b.client(b.server().Addr)
	race("One server", []*redis.Client{server}, server, alone, atMost(0.5))
	race("One server that has split keys", []*redis.Client{server}, server, alone, noTarget, "kt:index:0")
	nodes := b.cluster(3)
	race("Three primaries", nodes, b.clusterClient(nodes[0].Options().Addr), inCluster, noTarget)
}

// fillSmallKeys writes n strings, and some sets of other names.
func (b *bench) fillSmallKeys(rdb redis.UniversalClient, n int, sets []string) {
	pipe := rdb.Pipeline()
	for _, name := range sets {
		pipe.SAdd(b.ctx, name, "other")
	}
	for i := range n {
		pipe.Set(b.ctx, strings.TrimSuffix(smallKeys, "*")+strconv.Itoa(i), fmt.Sprintf("value:%014d", i), 0)
		if pipe.Len() >= 10_000 || i == n-1 {
			must(pipe.Exec(b.ctx))
		}
	}
}
