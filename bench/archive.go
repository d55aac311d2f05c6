package main

import (
	"path/filepath"

	"github.com/keytamer-dev/keytamer/bench/dataset"
)

func benchArchive(b *bench) {
	server := b.serverWith(dataset.Giant)
	rdb := b.client(server.Addr)
	fields := rdb.HLen(b.ctx, giantHash).Val()
	run := func(work string, wantFields int64, args ...string) latencies {
		seen := b.gently(server.Addr, work, ", time", append(args, server.Addr, giantHash, "--execute")...)
		left := rdb.HLen(b.ctx, giantHash).Val()
		require(left == wantFields, "%s left %d fields, want %d", work, left, wantFields)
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
	byDel := b.bystander(server.Addr, func() { check(rdb.Del(b.ctx, giantHash).Err()) })
	b.compare("delete in batches, a bystander's worst", "ms", milliseconds(inBatches.percentile(100)), "DEL", milliseconds(byDel.percentile(100)), noTarget)
}
