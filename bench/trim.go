package main

import (
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

const (
	trimmedKey = "big"
	// loopPage is how many elements the usual loop takes at a time.
	loopPage = 500
)

// benchTrim removes all but a hundredth of a key. The elements are named by their age: old:N and new:N.
func benchTrim(b *bench) {
	going := int(2_000_000 * *scaleFlag)
	staying := going / 100
	rdb := b.client(b.server().Addr)
	for _, c := range []struct {
		keyType string
		flags   []string
	}{
		{"zset", []string{"--keep-last", strconv.Itoa(staying)}},
		{"hash", []string{"--keep", "new:*"}},
		{"set", []string{"--keep", "new:*"}},
		{"list", []string{"--keep-last", strconv.Itoa(staying), "--oldest", "head"}},
	} {
		round := func(side *costs, run func() usage) {
			b.fillByAge(rdb, c.keyType, going, staying)
			b.measured(side, []*redis.Client{rdb}, run)
			left := must(rdb.Do(b.ctx, command.VerbsByType[c.keyType].Length, trimmedKey).Int())
			require(left == staying, "a %s is left with %d elements, want %d", c.keyType, left, staying)
		}
		trim := slices.Concat([]string{b.keytamer(), "trim", rdb.Options().Addr, trimmedKey, "--execute"}, c.flags)
		var ours, theirs costs
		for range max(*roundsFlag, 1) {
			round(&ours, func() usage { return b.exec(trim...) })
			round(&theirs, func() usage { return inProcess(func() { b.trimInALoop(rdb, c.keyType, going) }) })
		}
		b.compareCosts("A "+c.keyType, ours, "the loop", theirs, atMost(0.5))
	}
}

func (b *bench) fillByAge(rdb *redis.Client, keyType string, old, young int) {
	check(rdb.FlushAll(b.ctx).Err())
	add := map[string]string{"zset": "zadd", "hash": "hset", "set": "sadd", "list": "rpush"}[keyType]
	for from := 0; from < old+young; from += 1000 {
		args := []any{add, trimmedKey}
		for i := from; i < min(from+1000, old+young); i++ {
			name := fmt.Sprintf("old:%09d", i)
			if i >= old {
				name = fmt.Sprintf("new:%09d", i)
			}
			switch keyType {
			case "zset":
				args = append(args, i, name)
			case "hash":
				args = append(args, name, "a value of 20 bytes.")
			default:
				args = append(args, name)
			}
		}
		check(rdb.Do(b.ctx, args...).Err())
	}
}

// trimInALoop is the usual recipe. Unlike trim, it also removes an element that changes between its two calls.
func (b *bench) trimInALoop(rdb *redis.Client, keyType string, old int) {
	if keyType == "list" {
		for left := old; left > 0; left -= loopPage {
			items := must(rdb.LRange(b.ctx, trimmedKey, 0, int64(min(left, loopPage)-1)).Result())
			check(rdb.LTrim(b.ctx, trimmedKey, int64(len(items)), -1).Err())
		}
		return
	}
	scan := map[string]func(cursor uint64) *redis.ScanCmd{
		"zset": func(cursor uint64) *redis.ScanCmd { return rdb.ZScan(b.ctx, trimmedKey, cursor, "old:*", loopPage) },
		"hash": func(cursor uint64) *redis.ScanCmd { return rdb.HScan(b.ctx, trimmedKey, cursor, "old:*", loopPage) },
		"set":  func(cursor uint64) *redis.ScanCmd { return rdb.SScan(b.ctx, trimmedKey, cursor, "old:*", loopPage) },
	}[keyType]
	for cursor := uint64(0); ; {
		items, next, err := scan(cursor).Result()
		check(err)
		args := []any{command.VerbsByType[keyType].Remove, trimmedKey}
		for i, item := range items {
			if i%2 == 0 || keyType == "set" {
				args = append(args, item)
			}
		}
		if len(items) > 0 {
			check(rdb.Do(b.ctx, args...).Err())
		}
		if next == 0 {
			return
		}
		cursor = next
	}
}

// inProcess returns what work costs this process. Its CPU time includes a bystander's.
func inProcess(work func()) usage {
	cpu := func() time.Duration {
		var used syscall.Rusage
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &used))
		return time.Duration(used.Utime.Nano() + used.Stime.Nano())
	}
	before, start := cpu(), time.Now()
	work()
	return usage{CPU: cpu() - before, Wall: time.Since(start)}
}
