package main

import (
	"fmt"
	"strconv"
)

func benchPattern(b *bench) {
	const bigEvery, bigFields = 100, 1200
	server, objects := b.server(), int(100_000**scaleFlag)
	rdb := b.client(server.Addr)
	var pairs []string
	for i := range bigFields {
		pairs = append(pairs, "tag_"+strconv.Itoa(i), "value")
	}
	for from := 0; from < objects; from += bigEvery {
		pipe := rdb.Pipeline()
		pipe.HSet(b.ctx, "profile:"+strconv.Itoa(from), pairs)
		for i := 1; i < bigEvery; i++ {
			pipe.HSet(b.ctx, "profile:"+strconv.Itoa(from+i), pairs[:20])
		}
		must(pipe.Exec(b.ctx))
	}
	settings := b.tempFile("keytamer.yaml", "big: {elements: 1000}\n")
	for _, c := range [][2]string{{"run", "string"}, {"merge", "hash"}} {
		work := fmt.Sprintf("`split %s --match`", c[0])
		b.gently(server.Addr, work, ", all phases without holds",
			"split", c[0], server.Addr, "--match", "profile:*", "--config", settings, "--stages", "100", "--hold", "0", "--force", "--execute")
		keyType := rdb.Type(b.ctx, "profile:0").Val()
		require(keyType == c[1], "split %s has left a %s, want a %s", c[0], keyType, c[1])
	}
}

// benchKeys splits many small hashes, and then ten times as many. The CPU time should grow no faster than that.
func benchKeys(b *bench) {
	settings := b.tempFile("keytamer.yaml", "big: {elements: 20}\n")
	commands := [][]string{
		{"run", "--match", "profile:*", "--config", settings, "--stages", "100", "--hold", "0", "--force", "--execute"},
		{"status"},
		{"gc", "--execute"},
	}
	var pairs []string
	for i := range 30 {
		pairs = append(pairs, "tag_"+strconv.Itoa(i), "value")
	}
	costs := func(keys int) (used []usage) {
		server := b.server()
		pipe := b.client(server.Addr).Pipeline()
		for i := range keys {
			pipe.HSet(b.ctx, "profile:"+strconv.Itoa(i), pairs)
		}
		must(pipe.Exec(b.ctx))
		for _, words := range commands {
			used = append(used, b.exec(append([]string{b.keytamer(), "split", words[0], server.Addr}, words[1:]...)...))
		}
		return used
	}
	keys := int(10_000 * *scaleFlag)
	few, many := costs(keys/10), costs(keys)
	for i, words := range commands {
		work := fmt.Sprintf("`split %s` of %d keys", words[0], keys)
		b.compare(work+", CPU time", "s", many[i].CPU.Seconds(), "a tenth of them", few[i].CPU.Seconds(), atMost(12))
		b.record(work+", peak memory", "MiB", many[i].peakMiB(), noTarget)
	}
}
