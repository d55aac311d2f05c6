package keyspec

import (
	"slices"
	"strings"
)

// Access is what a command does to its keys.
type Access struct {
	// Write is false only for a command that is known to change nothing.
	Write bool
	// Element says that the argument after the key is a field or a member.
	Element bool
}

// AccessOf returns what a command does, by its name in lower case. It is a
// switch and not a map because it runs for every command.
func AccessOf(name string) Access {
	switch name {
	case "hget", "hmget", "hexists", "hstrlen", "sismember", "smismember", "zscore", "zmscore", "zrank", "zrevrank":
		return Access{Element: true}
	case "hset", "hmset", "hsetnx", "hincrby", "hincrbyfloat", "hdel", "sadd", "srem", "zrem":
		return Access{Write: true, Element: true}
	case "get", "mget", "getrange", "substr", "strlen", "lcs", "getbit", "bitcount", "bitpos", "bitfield_ro", "digest",
		"exists", "type", "ttl", "pttl", "expiretime", "pexpiretime", "touch", "dump", "object", "memory", "sort_ro", "watch",
		"hgetall", "hkeys", "hvals", "hlen", "hscan", "hrandfield", "httl", "hpttl", "hexpiretime", "hpexpiretime",
		"smembers", "scard", "sscan", "srandmember", "sinter", "sintercard", "sunion", "sdiff",
		"zcard", "zcount", "zlexcount", "zscan", "zrandmember", "zrange", "zrevrange", "zrangebyscore", "zrevrangebyscore",
		"zrangebylex", "zrevrangebylex", "zinter", "zintercard", "zunion", "zdiff",
		"lrange", "lindex", "llen", "lpos", "xrange", "xrevrange", "xlen", "xread", "xinfo", "xpending", "pfcount",
		"geopos", "geodist", "geohash", "geosearch", "georadius_ro", "georadiusbymember_ro",
		"arcount", "arget", "argetrange", "argrep", "arinfo", "arlastitems", "arlen", "armget", "arnext", "arop", "arscan",
		"vcard", "vdim", "vemb", "vgetattr", "vinfo", "vismember", "vlinks", "vrandmember", "vrange", "vsim",
		"eval_ro", "evalsha_ro", "fcall_ro", "json.get", "json.mget", "json.type", "bf.exists", "bf.mexists":
		return Access{}
	}
	return Access{Write: true}
}

// ReadsWhole reports whether a command asks for every element of its first key.
func ReadsWhole(name string, args []string) bool {
	switch name {
	case "hgetall", "hkeys", "hvals", "smembers":
		return true
	case "lrange", "zrange", "zrevrange", "zrangebyscore", "zrevrangebyscore", "zrangebylex", "zrevrangebylex", "xrange", "xrevrange":
		if len(args) < 4 || slices.ContainsFunc(args[4:], func(arg string) bool { return IsOneOf(arg, "limit", "count") }) {
			return false
		}
		open := func(end string) bool { return IsOneOf(end, "-", "+", "-inf", "+inf", "inf") }
		return args[2] == "0" && args[3] == "-1" && !strings.Contains(name, "by") || open(args[2]) && open(args[3])
	}
	return false
}

// IsOneOf reports whether an argument is one of some words, in any case.
func IsOneOf(arg string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(arg, word) })
}
