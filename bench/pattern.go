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
