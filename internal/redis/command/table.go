package command

import "github.com/keytamer-dev/keytamer/internal/redis/resp"

// table has a row for each command. Commands that are alike in every way share one.
var table = []Spec{
	// Keys of any type.
	{Name: "del unlink", Arity: -2, keys: all, access: removes, traits: EachKey | TakesString | Everyday | Replaces | NoValue},
	{Name: "exists", Arity: -2, keys: all, access: reads, traits: EachKey | TakesString | Everyday | Shareable | NoValue},
	{Name: "touch", Arity: -2, keys: all, access: reads, traits: EachKey | TakesString | Everyday | NoValue},
	{Name: "ttl pttl expiretime pexpiretime", Arity: 2, access: reads, traits: TakesString | Everyday | NoValue},
	{Name: "expire pexpire expireat pexpireat", Arity: -3, access: removes, traits: TakesString | Everyday | NoValue},
	{Name: "persist", Arity: 2, access: removes, traits: TakesString | Everyday | NoValue},
	{Name: "type", Arity: 2, access: reads, traits: TakesString | NoValue, Reply: resp.Simple},
	{Name: "watch", Arity: -2, keys: all, access: reads, traits: TakesString | Everyday | NoScript},
	{Name: "dump", Arity: 2, access: reads, traits: TakesString | OneValue},
	{Name: "restore", Arity: -4, access: stores, traits: TakesString | NoValue, Reply: resp.Simple},
	{Name: "restore-asking", Arity: -4, access: stores, traits: TakesString | NoScript},
	{Name: "rename", Arity: 3, keys: two, access: storesSecond, traits: TakesString | NoValue, Reply: resp.Simple},
	{Name: "renamenx", Arity: 3, keys: two, access: storesSecond, traits: TakesString | NoScript | NoValue},
	{Name: "copy", Arity: -3, keys: two, access: storesSecond, traits: TakesString | NoScript | NoValue},
	{Name: "move", Arity: 3, access: removes, traits: TakesString | NoScript | NoValue},
	{Name: "migrate", Arity: -6, keys: fromThird, access: removes, traits: TakesString | NoScript},
	{Name: "object memory", Arity: -2, keys: second, access: reads, traits: TakesString | NoScript},
	{Name: "sort", Arity: -2, keys: storeAfter(2), access: storesSecond, traits: ReadsAll | Traverses},
	{Name: "sort_ro", Arity: -2, access: reads, traits: ReadsAll | Traverses},
	{Name: "eval evalsha fcall", Arity: -3, keys: countedAt(2), access: mayStore, traits: Script | TakesString | Everyday | NoScript},
	{Name: "eval_ro evalsha_ro fcall_ro", Arity: -3, keys: countedAt(2), access: reads, traits: Script | TakesString | Everyday | NoScript},

	// Strings, bitmaps and HyperLogLogs. Counters and PFADD fail on a string that is not of their kind.
	{Name: "get", Arity: 2, Type: "string", access: reads, traits: TakesString | ReadsAll | Shareable | OneValue},
	{Name: "mget", Arity: -2, Type: "string", keys: all, access: reads, traits: TakesString | ReadsAll},
	{Name: "getex", Arity: -2, Type: "string", access: removes, traits: TakesString | ReadsAll | OneValue},
	{Name: "getdel", Arity: 2, Type: "string", access: removes, traits: TakesString | OneValue},
	{Name: "strlen", Arity: 2, Type: "string", access: reads, traits: TakesString | Shareable | NoValue},
	{Name: "getrange", Arity: 4, Type: "string", access: reads, traits: TakesString | ReadsPart | Shareable | OneValue},
	{Name: "substr", Arity: 4, Type: "string", access: reads, traits: TakesString | ReadsPart | OneValue},
	{Name: "getbit", Arity: 3, Type: "string", access: reads, traits: TakesString | ReadsPart | Shareable | NoValue},
	{Name: "bitcount", Arity: -2, Type: "string", access: reads, traits: TakesString | Shareable | NoValue},
	{Name: "bitpos", Arity: -3, Type: "string", access: reads, traits: TakesString | NoValue},
	{Name: "bitfield_ro", Arity: -2, Type: "string", access: reads, traits: TakesString | NoScript},
	{Name: "digest", Arity: 2, Type: "string", access: reads, traits: TakesString | NoScript},
	{Name: "lcs", Arity: -3, Type: "string", keys: two, access: reads, traits: TakesString | NoScript},
	{Name: "stralgo", Arity: -2, Type: "string", access: reads, traits: TakesString | NoScript},
	{Name: "set", Arity: -3, Type: "string", access: stores, traits: TakesString | Everyday | Replaces | NoValue, Reply: resp.Simple, Values: oneAt(2)},
	{Name: "setex psetex", Arity: 4, Type: "string", access: stores, traits: TakesString | Everyday | Replaces | NoValue, Reply: resp.Simple, Values: oneAt(3)},
	{Name: "setnx", Arity: 3, Type: "string", access: stores, traits: TakesString | Everyday | NoValue, Values: oneAt(2)},
	{Name: "getset", Arity: 3, Type: "string", access: stores, traits: TakesString | OneValue, Values: oneAt(2)},
	{Name: "append", Arity: 3, Type: "string", access: stores, traits: TakesString | NoValue, Values: oneAt(2)},
	{Name: "setrange", Arity: 4, Type: "string", access: stores, traits: TakesString | NoValue, Values: oneAt(3)},
	{Name: "setbit", Arity: 4, Type: "string", access: stores, traits: TakesString | NoValue, Values: noValue},
	{Name: "mset", Arity: -3, Type: "string", keys: pairs, access: storesEach, traits: TakesString | Everyday | Replaces | NoValue, Reply: resp.Simple, Values: paired},
	{Name: "msetnx", Arity: -3, Type: "string", keys: pairs, access: storesEach, traits: TakesString | Everyday | NoValue, Values: paired},
	{Name: "msetex", Arity: -4, Type: "string", keys: countedPairs, access: storesEach, traits: TakesString | Everyday | NoScript, Values: paired},
	{Name: "bitfield", Arity: -2, Type: "string", access: stores, traits: TakesString | NoScript},
	{Name: "bitop", Arity: -4, Type: "string", keys: fromSecond, access: stores, traits: TakesString | NoValue},
	{Name: "delex", Arity: -2, Type: "string", access: removes, traits: TakesString | NoScript},
	{Name: "delifeq", Arity: 3, Type: "string", access: removes, traits: TakesString | NoScript},
	{Name: "incr decr", Arity: 2, Type: "string", access: stores, traits: NoValue, Reply: resp.Int, Values: noValue},
	{Name: "incrby decrby", Arity: 3, Type: "string", access: stores, traits: NoValue, Reply: resp.Int, Values: noValue},
	{Name: "incrbyfloat", Arity: 3, Type: "string", access: stores, traits: NoValue, Values: noValue},
	{Name: "increx", Arity: -2, Type: "string", access: stores},
	{Name: "pfadd", Arity: -2, Type: "string", access: stores, traits: NoValue, Values: noValue},
	{Name: "pfcount", Arity: -2, Type: "string", keys: all, access: reads, traits: NoValue},
	{Name: "pfmerge", Arity: -2, Type: "string", keys: all, access: stores, traits: TakesString | NoValue, Reply: resp.Simple},
	{Name: "pfdebug", Arity: 3, Type: "string", keys: second, access: removes},

	// Hashes.
	{Name: "hget", Arity: 3, Type: "hash", access: reads, traits: Element | ReadsPart | Shareable | OneValue},
	{Name: "hexists hstrlen", Arity: 3, Type: "hash", access: reads, traits: Element | ReadsPart | Shareable | NoValue},
	{Name: "hmget", Arity: -3, Type: "hash", access: reads, traits: Element | ReadsPart | Shareable},
	{Name: "hlen", Arity: 2, Type: "hash", access: reads, traits: Shareable | NoValue},
	{Name: "hgetall", Arity: 2, Type: "hash", access: reads, traits: ReadsAll | Traverses | Shareable, Reply: resp.Map},
	{Name: "hkeys hvals", Arity: 2, Type: "hash", access: reads, traits: ReadsAll | Traverses | Shareable},
	{Name: "hscan", Arity: -3, Type: "hash", access: reads, traits: Traverses},
	{Name: "hrandfield", Arity: -2, Type: "hash", access: reads, traits: Random},
	{Name: "httl hpttl hexpiretime hpexpiretime", Arity: -5, Type: "hash", access: reads},
	{Name: "hset", Arity: -4, Type: "hash", access: stores, traits: Element | NoValue, Values: elements(from(3, 2), Sum)},
	{Name: "hmset", Arity: -4, Type: "hash", access: stores, traits: Element | NoValue, Reply: resp.Simple, Values: elements(from(3, 2), Last)},
	{Name: "hsetnx", Arity: 4, Type: "hash", access: stores, traits: Element | NoValue, Values: elements(from(3, 2), "")},
	{Name: "hsetex", Arity: -6, Type: "hash", access: stores, Values: elements(afterFields, "")},
	{Name: "hincrby", Arity: 4, Type: "hash", access: stores, traits: Element | NoValue, Reply: resp.Int, Values: elements(nil, "")},
	{Name: "hincrbyfloat", Arity: 4, Type: "hash", access: stores, traits: Element | NoValue, Values: elements(nil, "")},
	{Name: "hdel", Arity: -3, Type: "hash", access: removes, traits: Element | NoValue},
	{Name: "hgetdel hgetex hpersist", Arity: -5, Type: "hash", access: removes},
	{Name: "hexpire hpexpire hexpireat hpexpireat", Arity: -6, Type: "hash", access: removes},
	{Name: "himport", Type: "hash", keys: second, access: mayStore},

	// Sets.
	{Name: "sismember", Arity: 3, Type: "set", access: reads, traits: Element | ReadsPart | Shareable | NoValue},
	{Name: "smismember", Arity: -3, Type: "set", access: reads, traits: Element | ReadsPart | Shareable | NoValue},
	{Name: "scard", Arity: 2, Type: "set", access: reads, traits: Shareable | NoValue},
	{Name: "smembers", Arity: 2, Type: "set", access: reads, traits: ReadsAll | Traverses | Shareable, Reply: resp.Set},
	{Name: "sscan", Arity: -3, Type: "set", access: reads, traits: Traverses},
	{Name: "srandmember", Arity: -2, Type: "set", access: reads, traits: Random},
	{Name: "sunion", Arity: -2, Type: "set", keys: all, access: reads, traits: ReadsAll | Traverses},
	{Name: "sinter sdiff", Arity: -2, Type: "set", keys: all, access: reads, traits: Traverses},
	{Name: "sintercard", Arity: -3, Type: "set", keys: countedAt(1), access: reads, traits: NoValue},
	{Name: "sadd", Arity: -3, Type: "set", access: stores, traits: Element | NoValue, Values: elements(from(2, 1), Sum)},
	{Name: "srem", Arity: -3, Type: "set", access: removes, traits: Element | NoValue},
	{Name: "spop", Arity: -2, Type: "set", access: removes, traits: OneValue},
	{Name: "smove", Arity: 4, Type: "set", keys: two, access: storesSecond, traits: NoValue},
	{Name: "sinterstore sunionstore sdiffstore", Arity: -3, Type: "set", keys: all, access: stores, traits: TakesString | NoValue},

	// Sorted sets, and the geographic commands on them.
	{Name: "zscore", Arity: 3, Type: "zset", access: reads, traits: Element | ReadsPart | Shareable | NoValue, Reply: resp.Double},
	{Name: "zmscore", Arity: -3, Type: "zset", access: reads, traits: Element | ReadsPart | Shareable | NoValue, Reply: resp.Double},
	{Name: "zrank zrevrank", Arity: -3, Type: "zset", access: reads, traits: Element | ReadsPart | Shareable | Ordered | NoValue},
	{Name: "zcard", Arity: 2, Type: "zset", access: reads, traits: Shareable | NoValue},
	{Name: "zcount zlexcount", Arity: 4, Type: "zset", access: reads, traits: Ordered | Shareable | NoValue},
	{Name: "zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex", Arity: -4, Type: "zset", access: reads, traits: Range | ReadsPart | Ordered | Shareable},
	{Name: "zscan", Arity: -3, Type: "zset", access: reads, traits: Traverses},
	{Name: "zrandmember", Arity: -2, Type: "zset", access: reads, traits: Random},
	{Name: "zinter zintercard zunion zdiff", Arity: -3, Type: "zset", keys: countedAt(1), access: reads},
	{Name: "zadd", Arity: -4, Type: "zset", access: stores, traits: NoValue, Reply: resp.Double, Values: elements(afterOptions(2), Sum)},
	{Name: "zincrby", Arity: 4, Type: "zset", access: stores, traits: NoValue, Reply: resp.Double, Values: elements(from(3, 1), "")},
	{Name: "zrem", Arity: -3, Type: "zset", access: removes, traits: Element | NoValue},
	{Name: "zremrangebyrank zremrangebyscore zremrangebylex", Arity: 4, Type: "zset", access: removes, traits: Ordered | NoValue},
	{Name: "zpopmin zpopmax", Arity: -2, Type: "zset", access: removes, traits: Ordered | OneValue},
	{Name: "bzpopmin bzpopmax", Arity: -3, Type: "zset", keys: allButLast, access: removes, traits: Blocks | Ordered},
	{Name: "zmpop", Arity: -4, Type: "zset", keys: countedAt(1), access: removes, traits: Ordered},
	{Name: "bzmpop", Arity: -5, Type: "zset", keys: countedAt(2), access: removes, traits: Blocks | Ordered},
	{Name: "zinterstore zunionstore zdiffstore", Arity: -4, Type: "zset", keys: firstThenCounted, access: stores, traits: TakesString | NoValue},
	{Name: "zrangestore", Arity: -5, Type: "zset", keys: two, access: stores, traits: TakesString | Ordered | NoValue},
	{Name: "geoadd", Arity: -5, Type: "zset", access: stores, traits: NoValue, Values: elements(afterOptions(3), "")},
	{Name: "geopos geohash", Arity: -2, Type: "zset", access: reads},
	{Name: "geodist", Arity: -4, Type: "zset", access: reads, traits: NoValue},
	{Name: "geosearch", Arity: -7, Type: "zset", access: reads},
	{Name: "georadius_ro", Arity: -6, Type: "zset", access: reads},
	{Name: "georadiusbymember_ro", Arity: -5, Type: "zset", access: reads},
	{Name: "georadius", Arity: -6, Type: "zset", keys: storeAfter(6), access: storesSecond},
	{Name: "georadiusbymember", Arity: -5, Type: "zset", keys: storeAfter(5), access: storesSecond},
	{Name: "geosearchstore", Arity: -8, Type: "zset", keys: two, access: stores, traits: TakesString},

	// Lists.
	{Name: "llen", Arity: 2, Type: "list", access: reads, traits: NoValue},
	{Name: "lindex", Arity: 3, Type: "list", access: reads, traits: ReadsPart | OneValue},
	{Name: "lrange", Arity: 4, Type: "list", access: reads, traits: Range | ReadsPart},
	{Name: "lpos", Arity: -3, Type: "list", access: reads},
	{Name: "lpush rpush lpushx rpushx", Arity: -3, Type: "list", access: stores, traits: NoValue, Values: elements(from(2, 1), Last)},
	{Name: "linsert", Arity: 5, Type: "list", access: stores, traits: NoValue, Values: elements(from(4, 1), "")},
	{Name: "lset", Arity: 4, Type: "list", access: stores, traits: NoValue, Reply: resp.Simple, Values: oneAt(3)},
	{Name: "lpop rpop", Arity: -2, Type: "list", access: removes, traits: OneValue},
	{Name: "lrem ltrim", Arity: 4, Type: "list", access: removes, traits: NoValue},
	{Name: "blpop brpop", Arity: -3, Type: "list", keys: allButLast, access: removes, traits: Blocks},
	{Name: "lmpop", Arity: -4, Type: "list", keys: countedAt(1), access: removes},
	{Name: "blmpop", Arity: -5, Type: "list", keys: countedAt(2), access: removes, traits: Blocks},
	{Name: "rpoplpush", Arity: 3, Type: "list", keys: two, access: storesSecond, traits: OneValue},
	{Name: "brpoplpush", Arity: 4, Type: "list", keys: two, access: storesSecond, traits: Blocks},
	{Name: "lmove", Arity: 5, Type: "list", keys: two, access: storesSecond, traits: OneValue},
	{Name: "blmove", Arity: 6, Type: "list", keys: two, access: storesSecond, traits: Blocks},

	// Streams.
	{Name: "xlen", Arity: 2, Type: "stream", access: reads, traits: NoValue},
	{Name: "xrange xrevrange", Arity: -4, Type: "stream", access: reads, traits: Range | ReadsPart},
	{Name: "xread", Arity: -4, Type: "stream", keys: streams, access: reads, traits: Blocks | ReadsPart},
	{Name: "xpending", Arity: -3, Type: "stream", access: reads},
	{Name: "xinfo", Arity: -2, Type: "stream", keys: second, access: reads},
	{Name: "xadd", Arity: -5, Type: "stream", access: stores, traits: NoValue, Values: elements(streamValues, "")},
	{Name: "xreadgroup", Arity: -7, Type: "stream", keys: streams, access: removes, traits: Blocks | ReadsPart},
	{Name: "xgroup", Arity: -2, Type: "stream", keys: second, access: mayStore},
	{Name: "xdel xtrim xack", Type: "stream", access: removes, traits: NoValue},
	{Name: "xdelex xackdel xnack xclaim xautoclaim xcfgset xsetid xidmprecord", Type: "stream", access: removes},

	// Arrays, vector sets and common modules.
	{Name: `arcount arget argetrange argrep arinfo arlastitems arlen armget arnext arop arscan vcard vdim vemb vgetattr vinfo vismember vlinks
		vrandmember vrange vsim json.get json.mget json.type bf.exists bf.mexists`, access: reads},
	{Name: "ardel ardelrange vrem json.del json.forget", access: removes},
	{Name: `arset armset arinsert arring vadd vsetattr json.set json.merge json.arrappend json.arrinsert json.strappend json.numincrby
		bf.add bf.madd bf.insert cf.add cf.addnx cf.insert cf.insertnx cms.incrby topk.add topk.incrby tdigest.add ts.add ts.incrby ts.decrby`, access: stores},

	// Commands without keys.
	{Name: "ping time dbsize publish spublish", keys: none, traits: NoValue},
	{Name: "echo", keys: none, traits: OneValue},
	{Name: "flushall flushdb swapdb exec", keys: none, traits: Wipes},
	{Name: `acl asking auth backup bgrewriteaof bgsave client cluster clusterscan command commandlog config debug discard
		failover function hello hotkeys info keys lastsave latency lolwut module monitor multi pfselftest
		psubscribe psync pubsub punsubscribe quit randomkey readonly readwrite replconf replicaof reset role save scan
		script select sentinel sflush shutdown slaveof slowlog ssubscribe subscribe sunsubscribe sync trimslots
		unsubscribe unwatch wait waitaof`, keys: none},
}

// Verbs are the commands that do the same job on each type. One that a type lacks is empty.
type Verbs struct {
	Length, Scan string
	// These take one element. Add leaves an element that exists as it is, if a sorted set's is given NX.
	Has, Add, Remove string
}

// VerbsByType has them by the name that TYPE gives.
var VerbsByType = map[string]Verbs{
	"hash":      {Length: "hlen", Scan: "hscan", Has: "hexists", Add: "hsetnx", Remove: "hdel"},
	"set":       {Length: "scard", Scan: "sscan", Has: "sismember", Add: "sadd", Remove: "srem"},
	"zset":      {Length: "zcard", Scan: "zscan", Has: "zscore", Add: "zadd", Remove: "zrem"},
	"list":      {Length: "llen"},
	"stream":    {Length: "xlen"},
	"string":    {Length: "strlen"},
	"array":     {Length: "arcount"},
	"vectorset": {Length: "vcard"},
}
