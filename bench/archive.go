package main

import (
	"fmt"
	"path/filepath"

	"github.com/keytamer-dev/keytamer/bench/dataset"
)

func benchArchive(b *bench) {
	const key = "profile:tags"
	server := b.serverWith(dataset.Giant)
	rdb := b.client(server.Addr)
	fields := rdb.HLen(b.ctx, key).Val()
	run := func(work string, wantFields int64, args ...string) latencies {
		var u usage
		seen := b.bystander(server.Addr, func() { u = b.exec(append(append([]string{b.keytamer()}, args...), server.Addr, key, "--execute")...) })
		if left := rdb.HLen(b.ctx, key).Val(); left != wantFields {
			check(fmt.Errorf("%s left %d fields, want %d", work, left, wantFields))
		}
		b.record(work+", time", "s", u.Wall.Seconds(), noTarget)
		b.record(work+", a bystander's p99", "ms", milliseconds(seen.percentile(99)), atMost(5))
		b.record(work+", peak memory", "MiB", u.peakMiB(), atMost(64))
		return seen
	}

	store := filepath.Join(b.tempDir(), "archive.db")
	run("archive to SQLite", 0, "archive", "run", "--keep", "none", "--store", store)
	run("restore from SQLite", fields, "archive", "restore", "--store", store)
	check(rdb.Do(b.ctx, "acl", "setuser", "default", "-unlink").Err())
	inBatches := run("delete in batches", 0, "delete")
	check(server.Restart(b.ctx))
	rdb = b.client(server.Addr)
	run("delete by UNLINK", 0, "delete")
	check(server.Restart(b.ctx))
	rdb = b.client(server.Addr)
	byDel := b.bystander(server.Addr, func() { check(rdb.Del(b.ctx, key).Err()) })
	b.compare("delete in batches, a bystander's worst", "ms", milliseconds(inBatches.percentile(100)), "DEL", milliseconds(byDel.percentile(100)), noTarget)
}
