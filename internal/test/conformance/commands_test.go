package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// command is the words of a command, in which three constants stand for keys.
type command []string

const (
	theKey    = "<key>"
	plainSet  = "<plain set>"
	absentKey = "<absent key>"
)

// parse reads a command from a text, in which K is theKey, S is plainSet, A is absentKey, and V is a large value.
func parse(text string) command {
	cmd := strings.Fields(text)
	for i, word := range cmd {
		if meant, ok := abbreviations[word]; ok {
			cmd[i] = meant
		}
	}
	return cmd
}

var abbreviations = map[string]string{"K": theKey, "S": plainSet, "A": absentKey, "V": noise(1, 9000)}

func parseAll(texts ...string) (cmds []command) {
	for _, text := range texts {
		cmds = append(cmds, parse(text))
	}
	return cmds
}

// on returns a command on theKey. A list among the arguments stands for its words.
func on(name string, args ...any) command {
	cmd := command{name, theKey}
	for _, arg := range args {
		if words, ok := arg.([]string); ok {
			cmd = append(cmd, words...)
		} else {
			cmd = append(cmd, fmt.Sprint(arg))
		}
	}
	return cmd
}

// noise returns bytes that no codec can compress.
func noise(seed uint64, n int) string {
	value := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(value) // it cannot fail
	return string(value)
}

// generator makes random commands, most of them valid.
type generator struct {
	*rand.Rand
	features
	elements int  // how many names it draws from
	together bool // the key's parts share its slot
	lethal   bool // commands may delete a collection
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// oneOf returns the words of one of the texts.
func (g *generator) oneOf(texts ...string) []string { return strings.Fields(pick(g, texts...)) }

func (g *generator) several(most int, next func() command) (cmds []command) {
	for range 1 + g.IntN(most) {
		cmds = append(cmds, next())
	}
	return cmds
}

// repeated repeats a group of arguments, now and then more often than one script takes.
func (g *generator) repeated(group ...func() string) (args []string) {
	for range pick(g, 1, 1, 1, 2, 3, 7, pick(g, 1, 20, min(g.elements, 200))) {
		for _, next := range group {
			args = append(args, next())
		}
	}
	return args
}

// spoilable reports whether a form must answer as the server does when the command's arguments are spoilt.
func (g *generator) spoilable(name string) bool {
	switch name {
	case "del", "unlink", "exists", "touch", "mget", "mset", "msetnx", "sinter", "sintercard", "sunion", "sdiff", "smove", "zmpop":
		return false // the argument would be the name of a key, in some other slot
	case "expire", "pexpire", "expireat", "pexpireat":
		return g.since70 // the forms know the options of Redis 7.0 on any server
	case "zrank", "zrevrank":
		return g.since72 // and likewise WITHSCORE of 7.2
	case "lmpop", "blmpop", "blpop", "brpop", "lmove", "blmove", "rpoplpush", "brpoplpush":
		return false // likewise; TestPopsAndMovesAnswerAsTheServerDoes has their wrong arguments
	case "lpos":
		return g.since70 // the forms have the words of Redis 7.0 for its errors
	case "lindex":
		return false // the server does not read the index if the key is missing, and the doors do
	}
	return true
}

// nowAndThenSpoilt gives one command in ten too few arguments, too many, or a wrong one.
func (g *generator) nowAndThenSpoilt(cmd command) command {
	// One more word would make a command of another type right, and an empty split key keeps its type.
	tooShort := len(cmd) == 2 && slices.Contains([]string{"hset", "sadd", "zrem"}, cmd[0])
	if g.IntN(10) > 0 || !g.spoilable(cmd[0]) || tooShort {
		return cmd
	}
	if len(cmd) == 2 || g.IntN(3) == 0 {
		return append(cmd, "extra")
	}
	at := 2 + g.IntN(len(cmd)-2)
	if g.IntN(2) == 0 {
		return cmd[:at]
	}
	cmd[at] = "wrong"
	return cmd
}

var oddElements = []string{"", "\x00", "\xff\xfe", "a\r\nb", "{x}", "用户", "12", "012", "-0", "E1", "e1 ", strings.Repeat("long", 40)}

func (g *generator) element() string {
	if g.elements > 10 && g.IntN(8) == 0 {
		return pick(g, oddElements...)
	}
	return "e" + strconv.Itoa(g.IntN(g.elements))
}

func (g *generator) value() string {
	return pick(g, "", "7", "-3", "1.5", "text", "\x00\xff", "9007199254740993", "9223372036854775807", strconv.Itoa(g.IntN(1000)))
}

// year2100 is a deadline in Unix seconds.
const year2100 = 4102444800

// seconds returns a TTL of some hours.
func (g *generator) seconds() int { return 3600 * (1 + g.IntN(5)) }

// lifeCommand returns a command of the EXPIRE family or, if the generator is lethal, one that deletes the key.
// The deadlines that GT and LT compare are equal or hours apart, so that both twins judge them alike.
func (g *generator) lifeCommand() command {
	var condition, ifSet []string
	if g.since70 {
		condition, ifSet = g.oneOf("", "nx", "xx", "GT", "lt", "xx lt", "nx gt", "what"), g.oneOf("", "", "nx", "xx")
	}
	if g.lethal && g.IntN(3) == 0 {
		return pick(g, on("del"), on("unlink"), on("expire", -1), on("expire", 0), on("expireat", 0), on("pexpireat", 1, condition))
	}
	at := int64(year2100 + g.seconds())
	return pick(g, on("persist"), on("expireat", at, condition), on("pexpireat", at*1000, condition),
		on("expire", g.seconds(), ifSet), on("pexpire", g.seconds()*1000, ifSet), on("expire", "soon"))
}

// keyRead returns a read that any type of key takes.
func (g *generator) keyRead() command {
	if g.since70 && g.IntN(6) == 0 {
		return on(pick(g, "expiretime", "pexpiretime"))
	}
	return parse(pick(g, "type K", "ttl K", "pttl K", "touch K", "exists K", "exists K A K S"))
}

// collection returns the generators of a hash, set or sorted set, from those of its commands on elements and on the whole key.
func collection(onElements, onWhole func(*generator) command) (next func(*generator) command, inTransaction func(*generator) []command) {
	elementsOrLife := func(g *generator) command {
		if g.IntN(12) == 0 {
			return g.lifeCommand()
		}
		return onElements(g)
	}
	next = func(g *generator) command {
		switch {
		case g.IntN(3) > 0:
			return elementsOrLife(g)
		case g.elements > 10 && g.IntN(20) == 0: // an empty split key keeps its type, so small keys are spared this
			return on(pick(g, "hget", "sismember", "zscore"), "e1")
		case g.IntN(4) == 0:
			return pick(g, g.keyRead(), g.keyRead(), g.keyRead(), on(pick(g, "hset", "sadd", "zrem", "expire")))
		}
		return onWhole(g)
	}
	inTransaction = func(g *generator) []command {
		return g.several(pick(g, 4, 4, 12), func() command {
			switch g.IntN(12) {
			case 0, 1, 2, 3:
				if cmd := onWhole(g); !slices.Contains([]string{"sinter", "sintercard", "sunion", "sdiff", "smove"}, cmd[0]) {
					return g.nowAndThenSpoilt(cmd)
				}
			case 4:
				return g.keyRead()
			case 5:
				return g.besideCommand()
			}
			return elementsOrLife(g)
		})
	}
	return next, inTransaction
}

// besideCommand returns a command that a transaction may hold, and that is not on theKey.
func (g *generator) besideCommand() command {
	return pick(g, command{pick(g, "sadd", "srem", "sismember"), plainSet, g.element()}, parse(pick(g, "smembers S", "get S", "zscore A x", "ping", "publish news x")))
}

// fieldCommand returns a command on a hash's fields whose reply is the same whether or not they are archived.
func (g *generator) fieldCommand() command {
	e := g.element()
	return pick(g, on("HGET", e), on("hmget", g.repeated(g.element)), on("hexists", e), on("hstrlen", e),
		on("hmset", g.repeated(g.element, g.value)), on("hsetnx", e, g.value()), on("hdel", g.repeated(g.element)), on("hdel", e),
		on("hincrby", e, g.value()), on("hincrby", e, 1), on("hincrbyfloat", e, pick(g, "0.25", "x", "3")))
}

func (g *generator) hashElementCommand() command {
	if g.IntN(10) == 0 {
		return on("hset", g.repeated(g.element, g.value))
	}
	return g.fieldCommand()
}

func (g *generator) wholeHashCommand() command {
	if g.since80 && g.IntN(4) == 0 {
		fields := g.repeated(g.element)
		return on("hgetdel", "fields", len(fields), fields)
	}
	return on(pick(g, "hlen", "hlen", "hgetall", "hkeys", "hvals"))
}

func (g *generator) setElementCommand() command {
	return pick(g, on(pick(g, "sadd", "srem", "smismember"), g.repeated(g.element)), on(pick(g, "sadd", "srem", "sismember", "sismember"), g.element()))
}

func (g *generator) wholeSetCommand() command {
	keys := parse(pick(g, "K S", "S K", "K", "K K"))
	if g.since70 && g.IntN(6) == 0 {
		return slices.Concat(command{"sintercard", strconv.Itoa(len(keys))}, keys, g.oneOf("", "limit 3"))
	}
	if g.together && g.IntN(3) == 0 {
		return append(parse(pick(g, "smove K S", "smove S K", "smove K K", "smove A K")), g.element())
	}
	return pick(g, on("scard"), on("smembers"), append(command{pick(g, "sinter", "sunion", "sdiff")}, keys...))
}

func (g *generator) score() string {
	if g.IntN(60) == 0 {
		return pick(g, "nan", "x", "")
	}
	return pick(g, "1", "1", "2", "-5", "0.1", "1e17", "inf", "-inf", strconv.Itoa(g.IntN(200)), fmt.Sprint(g.Float64()))
}

func (g *generator) zsetElementCommand() command {
	options := g.oneOf("", "", "nx", "XX ch", "gt", "lt ch", "nx xx", "gt nx")
	return pick(g, on("zadd", options, g.repeated(g.score, g.element)), on("zadd", options, "incr", g.score(), g.element()),
		on("zincrby", g.score(), g.element()), on("zrem", g.repeated(g.element)), on("zscore", g.element()), on("zmscore", g.repeated(g.element)))
}

func (g *generator) wholeZsetCommand() command {
	bound := func() string { return pick(g, "-inf", "+inf", "("+g.score(), g.score(), strconv.Itoa(g.IntN(200))) }
	rank := func() int { return pick(g, 0, -1, g.IntN(20), -g.IntN(20), g.IntN(400)-200, 50000, -50000) }
	scores, rev, limit := g.oneOf("", "withscores"), g.oneOf("", "rev"), g.oneOf("", fmt.Sprint("LIMIT ", g.IntN(12), g.IntN(12)-1))
	if g.IntN(4) == 0 {
		return g.zsetRemoval()
	}
	var withScore []string
	if g.since72 {
		withScore = g.oneOf("", "withscore")
	}
	return pick(g, on("zcard"), on("zcount", bound(), bound()), on(pick(g, "zrank", "zrevrank"), g.element(), withScore),
		on("zrange", rank(), rank(), rev, scores), on("zrevrange", rank(), rank(), scores), on("zrange", bound(), bound(), "byscore", rev, limit, scores),
		on(pick(g, "zrangebyscore", "zrevrangebyscore"), bound(), bound(), scores, limit))
}

// zsetRemoval returns a pop or a range removal that takes only a few members.
func (g *generator) zsetRemoval() command {
	rank, score, end := g.IntN(30), g.IntN(200), pick(g, "min", "max")
	if g.since70 && g.IntN(5) == 0 {
		return append(command{"zmpop", "1", theKey, end}, g.oneOf("", "count 2")...)
	}
	return pick(g, on("zpop"+end), on("zpop"+end, g.IntN(4)), on("zremrangebyscore", score, fmt.Sprint(pick(g, "", "("), score+2)), on("zremrangebyscore", "x", 1),
		on("zremrangebyrank", rank, rank+g.IntN(3)-1), on("zremrangebyrank", -rank-3, -rank-1), on("zremrangebyrank", 0, -g.elements*2/3), on("zremrangebyrank", g.elements*2/3, -1))
}

// text returns a string whose length is often next to a multiple of a chunk's. Half of them can be compressed.
func (g *generator) text() string {
	n := pick(g, 0, 5, 1024, 1025, 2048, 2049, 1+g.IntN(9000), 1+g.IntN(9000), 52000)
	if g.IntN(2) == 0 {
		return noise(g.Uint64(), n)
	}
	return strings.Repeat(noise(g.Uint64(), 300), n/300+1)[:n]
}

func (g *generator) stringCommand() command {
	offset := func() any { return pick[any](g, 0, -1, 1023, 1024, g.IntN(6000), -g.IntN(1000), int64(1<<40), "x") }
	switch seconds := g.seconds(); g.IntN(16) {
	case 0, 1, 2:
		return on("get")
	case 3:
		return on("set", g.text())
	case 4, 5:
		expiry := g.oneOf("", fmt.Sprint("EX ", seconds), fmt.Sprint("px ", seconds*1000), "keepttl", fmt.Sprint("exat ", int64(year2100+seconds)), "ex", "ex x", "keepttl ex 5000")
		condition := g.oneOf("", "nx", "XX", "get", "xx get", "nx xx")
		if g.since70 && g.IntN(7) == 0 {
			condition = []string{"nx", "get"}
		}
		return on("set", g.text(), expiry, condition)
	case 6:
		return pick(g, on("setex", seconds, g.text()), on("psetex", seconds*1000, g.text()), on(pick(g, "setnx", "getset", "mset", "msetnx"), g.text()))
	case 7:
		return parse(pick(g, "del K", "unlink K A", "getdel K", "expire K -1", "expireat K 0"))
	case 8:
		return on("getex", g.oneOf("", "persist", fmt.Sprint("ex ", seconds), "nx"))
	case 9:
		return parse(pick(g, "strlen K", "mget A K K", "get K extra"))
	case 10, 11:
		return on(pick(g, "getrange", "getrange", "substr"), offset(), offset())
	case 12, 13:
		return g.lifeCommand()
	}
	return g.keyRead()
}

// stringTransaction begins with SET, because a transaction may not read what was there before it.
func (g *generator) stringTransaction() []command {
	return []command{on("set", g.text()), on("expire", g.seconds()), on("strlen"), on("type")}
}

func (g *generator) listCommand() command {
	index := func() int64 { return pick(g, 0, -1, g.Int64N(12), -g.Int64N(12), g.Int64N(400)-200, 1<<62, -1<<62) }
	switch g.IntN(19) {
	case 14, 15, 16:
		return g.listSearch()
	case 17, 18:
		return g.listPopOrMove()
	case 0, 1, 2:
		cmd := on(pick(g, "lpush", "rpush", "lpush", "rpush", "lpushx", "rpushx"))
		for range pick(g, 1, 1, 2, 1+g.IntN(30)) {
			cmd = append(cmd, pick(g, "", "limit", "1 2", "\x00\xff\r\n", strconv.Itoa(g.IntN(1e6)), strconv.Itoa(g.IntN(1e6))))
		}
		return cmd
	case 3:
		return on(pick(g, "lpop", "rpop"))
	case 4:
		if g.since70 {
			return on(pick(g, "lpop", "rpop"), pick(g, 0, 1, g.IntN(20), -1))
		}
		return on(pick(g, "lpop", "rpop"), 1+g.IntN(20))
	case 5:
		return on("lindex", index())
	case 6:
		return on("lset", pick(g, g.IntN(400)-200, 0, -1), g.IntN(1000))
	case 7, 8:
		return on("lrange", index(), index())
	case 9:
		return on("ltrim", g.IntN(10), -1-g.IntN(10))
	case 10:
		return pick(g, on("llen"), on("lrange", "x", 1))
	case 11:
		if g.lethal {
			return on("ltrim", index(), index())
		}
	}
	return pick(g, g.lifeCommand(), g.keyRead())
}

func (g *generator) listTransaction() []command {
	return g.several(5, func() command {
		for {
			if g.IntN(6) == 0 {
				return g.besideCommand()
			}
			if cmd := g.listCommand(); (!slices.Contains(cmd, plainSet) || cmd[0] == "exists") && g.fitsListTransaction(cmd) {
				return cmd
			}
		}
	})
}
