package form

import (
	_ "embed" // the script
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// PlainSource defines the Lua functions with which a script runs an application's commands on ordinary keys.
//
//go:embed plain.lua
var PlainSource string

// MaxPlainWords is the longest command that a script is given to run. Lua fails near 8,000.
const MaxPlainWords = 7000

// A script gets every reply as RESP2 has it, which keeps the order of a map and the digits of a score, and loses the kinds of RESP3.
// typings has the commands that a script may run for an application, each with what gives its reply those kinds again.
var typings = ByCommand(map[string]func(args []string, reply resp.Value) resp.Value{
	`del unlink exists touch rename renamenx copy dump restore ` + Expirers + " " + Describers + `
		get mget getex getdel strlen getrange substr getbit bitcount bitpos bitop set setex psetex setnx getset append setrange setbit
		mset msetnx incr decr incrby decrby incrbyfloat pfadd pfcount pfmerge
		hget hmget hexists hstrlen hlen hkeys hvals hscan hset hmset hsetnx hdel hincrby hincrbyfloat hgetdel hgetex hsetex
		hexpire hpexpire hexpireat hpexpireat hpersist httl hpttl hexpiretime hpexpiretime
		sismember smismember scard sscan srandmember sintercard sadd srem smove sinterstore sunionstore sdiffstore
		zcard zcount zlexcount zscan zrem zremrangebyrank zremrangebyscore zremrangebylex zintercard zinterstore zunionstore zdiffstore zrangestore
		geoadd geodist geohash geosearchstore
		llen lindex lrange lpos lpush rpush lpushx rpushx linsert lset lrem ltrim lmove rpoplpush
		xadd xlen xrange xrevrange xdel xtrim xack ping echo time publish spublish`: func(_ []string, reply resp.Value) resp.Value { return reply },

	"hgetall":                           func(_ []string, reply resp.Value) resp.Value { return as(resp.Map, reply) },
	"smembers sinter sunion sdiff spop": func(_ []string, reply resp.Value) resp.Value { return as(resp.Set, reply) },
	"zscore zmscore zincrby zadd":       func(_ []string, reply resp.Value) resp.Value { return doubles(reply, 1) },
	"lpop rpop":                         func(args []string, reply resp.Value) resp.Value { return orNullArray(reply, len(args) > 2) },
	"lmpop":                             func(_ []string, reply resp.Value) resp.Value { return orNullArray(reply, true) },

	"zrank zrevrank": func(args []string, reply resp.Value) resp.Value { return orNullArray(doubles(reply, 2), len(args) > 3) },
	"hrandfield": func(args []string, reply resp.Value) resp.Value {
		if len(args) > 3 {
			return as(resp.Pairs, reply)
		}
		return reply
	},
	"zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex zrandmember": func(args []string, reply resp.Value) resp.Value {
		return scoredIfAsked(args, 3, reply)
	},
	"zunion zinter zdiff": func(args []string, reply resp.Value) resp.Value {
		keys, _ := strconv.Atoi(args[1]) // or else the reply is an error
		return scoredIfAsked(args, 2+min(max(keys, 0), len(args)-2), reply)
	},
	"zpopmin zpopmax": func(args []string, reply resp.Value) resp.Value {
		if len(args) > 2 {
			return as(resp.Pairs, doubles(reply, 2))
		}
		return doubles(reply, 2)
	},
	"zmpop": func(_ []string, reply resp.Value) resp.Value {
		if reply.Kind == resp.Array {
			for _, pair := range reply.Elems[1].Elems {
				doubles(pair, 2)
			}
		}
		return orNullArray(reply, true)
	},
})

// scoredIfAsked gives its kinds to a list of members, which has their scores if WITHSCORES is among the arguments from an index on.
func scoredIfAsked(args []string, from int, reply resp.Value) resp.Value {
	if command.HasOption(args, from, "withscores") {
		return as(resp.Pairs, doubles(reply, 2))
	}
	return reply
}

// as gives an array another kind.
func as(kind resp.Kind, reply resp.Value) resp.Value {
	if reply.Kind == resp.Array {
		reply.Kind = kind
	}
	return reply
}

// doubles makes a Double of a string, or of every nth string of an array.
func doubles(reply resp.Value, nth int) resp.Value {
	if reply.Kind == resp.Bulk {
		reply.Kind = resp.Double
	}
	for i := nth - 1; i < len(reply.Elems); i += nth {
		reply.Elems[i] = doubles(reply.Elems[i], 1)
	}
	return reply
}

func orNullArray(reply resp.Value, ofArray bool) resp.Value {
	if reply.Kind == resp.Null && ofArray {
		reply.Kind = resp.NullArray
	}
	return reply
}

// RunsInScript reports whether a script can run a command so that the application gets the server's own reply.
func RunsInScript(args []string) bool {
	return typings[command.Lookup(args[0]).Name] != nil && len(args) <= MaxPlainWords
}

// Typed gives the kinds of RESP3 to a reply that is as RESP2 has it.
func Typed(args []string, reply resp.Value) resp.Value {
	if typing := typings[command.Lookup(args[0]).Name]; typing != nil {
		return typing(args, reply)
	}
	return reply
}

// PlainReply returns the reply to a command, from what runPlain in plain.lua has made of it.
func PlainReply(args []string, fromScript resp.Value) resp.Value {
	tag, reply := fromScript.Elems[0].Str, fromScript.Elems[1]
	switch tag {
	case "+":
		return resp.Value{Kind: resp.Simple, Str: reply.Str}
	case ":":
		n, _ := strconv.ParseInt(reply.Str, 10, 64) // the server has just written it
		return resp.NewInt(n)
	}
	return Typed(args, reply)
}
