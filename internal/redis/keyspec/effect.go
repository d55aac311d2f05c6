package keyspec

import (
	"slices"
	"strings"
)

// Effect is what a command is known to do to one of its keys.
type Effect int

const (
	// Unknown is for a command that may or may not store something, as a script, or that nobody has listed.
	Unknown Effect = iota
	// Leaves says that the command stores nothing in the key. It may read it, remove from it or change its TTL.
	Leaves
	// Stores says that the command creates the key or stores something in it.
	Stores
)

// place says which of a command's keys it stores in.
type place int

const (
	nowhere place = iota + 1
	inFirst
	inSecond
	inEach
)

var places = func() map[string]place {
	table := map[string]place{}
	for where, names := range map[place]string{
		nowhere: `del unlink getdel delex delifeq getex persist expire pexpire expireat pexpireat move migrate
			hdel hgetdel hgetex hexpire hpexpire hexpireat hpexpireat hpersist srem spop
			zrem zpopmin zpopmax bzpopmin bzpopmax zmpop bzmpop zremrangebyrank zremrangebyscore zremrangebylex
			lpop rpop blpop brpop lmpop blmpop lrem ltrim
			xdel xdelex xtrim xack xackdel xnack xclaim xautoclaim xreadgroup xcfgset xsetid xidmprecord
			ardel ardelrange vrem pfdebug json.del json.forget`,
		inFirst: `set setnx setex psetex getset append setrange setbit bitfield bitop pfadd pfmerge incr decr incrby decrby incrbyfloat increx
			hset hmset hsetnx hsetex hincrby hincrbyfloat sadd sdiffstore sinterstore sunionstore
			zadd zincrby zdiffstore zinterstore zunionstore zrangestore geoadd geosearchstore
			lpush rpush lpushx rpushx linsert lset xadd restore restore-asking
			arset armset arinsert arring vadd vsetattr json.set json.merge json.arrappend json.arrinsert json.strappend json.numincrby
			bf.add bf.madd bf.insert cf.add cf.addnx cf.insert cf.insertnx cms.incrby topk.add topk.incrby tdigest.add ts.add ts.incrby ts.decrby`,
		inSecond: `rename renamenx copy smove lmove blmove rpoplpush brpoplpush sort georadius georadiusbymember`,
		inEach:   `mset msetnx msetex`,
	} {
		for name := range strings.FieldsSeq(names) {
			table[name] = where
		}
	}
	return table
}()

// EffectOn returns what a command does to the nth of its keys, counted from 0. The name is in lower case.
func EffectOn(name string, args []string, nth int) Effect {
	has := func(from int, words ...string) bool {
		return slices.ContainsFunc(args[min(from, len(args)):], func(arg string) bool { return IsOneOf(arg, words...) })
	}
	switch where := places[name]; {
	case !AccessOf(name).Write, where == nowhere, where == inFirst && nth != 0, where == inSecond && nth != 1:
		return Leaves
	case name == "bitfield" && !has(2, "set", "incrby"):
		return Leaves
	case where == 0:
		return Unknown
	case name == "renamenx", name == "copy" && (has(3, "db") || !has(3, "replace")), name == "pfadd" && len(args) == 2:
		return Unknown // it leaves a key alone that is there already, or that is in this database
	}
	return Stores
}
