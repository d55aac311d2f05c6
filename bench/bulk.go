package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/keyname"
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

// smallData is what a server holds at the start of a round.
type smallData struct {
	hashes bool // of two fields, in place of strings
	// split adds a key that lists a split key, so that keytamer must ask of each key whether it is in parts.
	split bool
}

// onSmallKeys times a command on a million small keys, against a recipe that is fed by redis-cli --scan.
// Changed names the count of INFO keyspace that must differ by all of them afterwards.
func (b *bench) onSmallKeys(command []string, changed string, alone, inCluster recipe) {
	keys := int(1_000_000 * *scaleFlag)
	race := func(work string, data smallData, nodes []*redis.Client, rdb redis.UniversalClient, peer recipe, t target) {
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
			b.fillSmallKeys(rdb, keys, data)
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
	one := []*redis.Client{server}
	race("Strings", smallData{}, one, server, alone, atMost(0.5))
	race("Hashes", smallData{hashes: true}, one, server, alone, atMost(0.5))
	race("Strings beside a split key", smallData{split: true}, one, server, alone, noTarget)
	check(server.FlushAll(b.ctx).Err())
	nodes := b.cluster()
	race("Strings on three primaries", smallData{}, nodes, b.clusterClient(nodes[0].Options().Addr), inCluster, noTarget)
}

func (b *bench) fillSmallKeys(rdb redis.UniversalClient, n int, data smallData) {
	pipe := rdb.Pipeline()
	if data.split {
		pipe.SAdd(b.ctx, keyname.Index(0), "other")
	}
	for i := range n {
		key, value := strings.TrimSuffix(smallKeys, "*")+strconv.Itoa(i), fmt.Sprintf("value:%014d", i)
		if data.hashes {
			pipe.HSet(b.ctx, key, "id", i, "data", value)
		} else {
			pipe.Set(b.ctx, key, value, 0)
		}
		if pipe.Len() >= 10_000 || i == n-1 {
			must(pipe.Exec(b.ctx))
		}
	}
}
