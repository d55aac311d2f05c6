package main

import (
	"fmt"
	"os"
	"path/filepath"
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
	settings := filepath.Join(b.tempDir(), "keytamer.yaml")
	check(os.WriteFile(settings, []byte("big: {elements: 1000}\n"), 0o600))
	for _, c := range [][2]string{{"run", "string"}, {"merge", "hash"}} {
		var used usage
		seen := b.bystander(server.Addr, func() {
			used = b.exec(b.keytamer(), "split", c[0], server.Addr, "--match", "profile:*", "--config", settings, "--stages", "100", "--hold", "0", "--force", "--execute")
		})
		if keyType := rdb.Type(b.ctx, "profile:0").Val(); keyType != c[1] {
			check(fmt.Errorf("split %s has left a %s, want a %s", c[0], keyType, c[1]))
		}
		work := fmt.Sprintf("`split %s --match`", c[0])
		b.record(work+", all phases without holds", "s", used.Wall.Seconds(), noTarget)
		b.record(work+", a bystander's p99", "ms", milliseconds(seen.percentile(99)), atMost(5))
		b.record(work+", peak memory", "MiB", used.peakMiB(), atMost(64))
	}
}
