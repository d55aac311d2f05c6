// Package keyspec knows which arguments of a command are keys, without asking a
// server, since managed services may refuse COMMAND.
package keyspec

import (
	"strconv"
	"strings"
)

// spec is a run of keys from first to last, which counts from the end if negative,
// then as many as the argument at count says, then the one after the last STORE among the options.
type spec struct {
	first, last, step int
	count             int
	options           int  // where the options begin that may name a destination
	streams           bool // half of what follows STREAMS
}

var specs = func() map[string]*spec {
	table := map[string]*spec{}
	add := func(s spec, names string) {
		for name := range strings.FieldsSeq(names) {
			table[name] = &s
		}
	}
	add(spec{}, `acl asking auth backup bgrewriteaof bgsave client cluster clusterscan command commandlog config dbsize debug discard
		echo exec failover flushall flushdb function hello hotkeys info keys lastsave latency lolwut module monitor multi pfselftest
		ping psubscribe psync publish pubsub punsubscribe quit randomkey readonly readwrite replconf replicaof reset role save scan
		script select sentinel sflush shutdown slaveof slowlog spublish ssubscribe subscribe sunsubscribe swapdb sync time trimslots
		unsubscribe unwatch wait waitaof`)
	add(spec{first: 1, last: -1, step: 1}, `del exists mget pfcount pfmerge sdiff sdiffstore sinter sinterstore sunion sunionstore touch unlink watch`)
	add(spec{first: 1, last: -1, step: 2}, `mset msetnx`)
	add(spec{first: 1, last: -2, step: 1}, `blpop brpop bzpopmax bzpopmin`)
	add(spec{first: 1, last: 2, step: 1}, `blmove brpoplpush copy geosearchstore lcs lmove rename renamenx rpoplpush smove zrangestore`)
	add(spec{first: 2, last: 2, step: 1}, `himport memory object pfdebug xgroup xinfo`)
	add(spec{first: 2, last: -1, step: 1}, `bitop`)
	add(spec{first: 3, last: -1, step: 1}, `migrate`) // more than its keys, which follow KEYS if there are several
	add(spec{count: 1}, `lmpop sintercard zdiff zinter zintercard zmpop zunion`)
	add(spec{count: 1, step: 2}, `msetex`)
	add(spec{count: 2}, `blmpop bzmpop eval eval_ro evalsha evalsha_ro fcall fcall_ro`)
	add(spec{first: 1, last: 1, step: 1, count: 2}, `zdiffstore zinterstore zunionstore`)
	add(spec{first: 1, last: 1, step: 1, options: 2}, `sort`)
	add(spec{first: 1, last: 1, step: 1, options: 5}, `georadiusbymember`)
	add(spec{first: 1, last: 1, step: 1, options: 6}, `georadius`)
	add(spec{streams: true}, `xread xreadgroup`)
	return table
}()

// Append appends the positions of a command's keys to dst. The name is in lower case, and the
// command has n words, which word returns. An unknown command is taken to have one key, first.
func Append(dst []int, name string, n int, word func(int) string) []int {
	var s *spec
	switch name {
	case "get", "set", "hget", "hset", "hmget", "hgetall", "hincrby", "incr", "expire", "sismember", "zadd", "zscore":
		// The commonest commands are spared the look-up, which the hook would feel.
	default:
		s = specs[name]
	}
	if s == nil {
		if n > 1 {
			dst = append(dst, 1)
		}
		return dst
	}
	run := func(first, last int) {
		for i := first; i <= min(last, n-1); i += max(s.step, 1) {
			dst = append(dst, i)
		}
	}
	switch {
	case s.last > 0:
		run(s.first, s.last)
	case s.last < 0:
		run(s.first, n+s.last)
	}
	if s.count > 0 && s.count < n {
		keys, _ := strconv.Atoi(word(s.count))
		run(s.count+1, s.count+min(keys, n)*max(s.step, 1))
	}
	for i := 1; s.streams && i < n-1; i++ {
		if strings.EqualFold(word(i), "streams") && (name == "xread" || i > 3) {
			run(i+1, i+(n-1-i)/2)
			break
		}
	}
	if at := destination(s.options, n, word); at > 0 {
		dst = append(dst, at)
	}
	return dst
}

// destination returns the position of the key that the options from first on store in, or 0.
func destination(first, n int, word func(int) string) (at int) {
	for i := first; first > 0 && i < n-1; i++ {
		switch option := word(i); {
		case IsOneOf(option, "store", "storedist"):
			i++
			at = i
		case IsOneOf(option, "by", "get"): // a pattern follows, which may be any word
			i++
		}
	}
	return at
}

// Of returns the positions of the keys in a command.
func Of(args []string) []int {
	if len(args) == 0 {
		return nil
	}
	return Append(nil, strings.ToLower(args[0]), len(args), func(i int) string { return args[i] })
}
