package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
)

// theKey stands for the key in a generated command, and otherSet for a plain set in its slot.
const (
	theKey   = "\x00key"
	otherSet = "\x00other"
)

// generator makes random commands for one key, most of them valid.
type generator struct {
	*rand.Rand
	keyType  string
	elements int  // how many names it draws from
	modern   bool // the server has the options of Redis 7.2
	lethal   bool // commands may delete the key
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) element() string {
	if g.elements > 10 && g.IntN(8) == 0 {
		return pick(g, "", "\x00", "\xff\xfe", "a\r\nb", "{x}", "用户", "12", "012", "-0", "E1", "e1 ", string(slices.Repeat([]byte("long"), 40)))
	}
	return "e" + strconv.Itoa(g.IntN(g.elements))
}

func (g *generator) value() string {
	return pick(g, "", "7", "-3", "1.5", "text", "\x00\xff", "9007199254740993", "9223372036854775807", strconv.Itoa(g.IntN(1000)))
}

func (g *generator) score() string {
	if g.IntN(60) == 0 {
		return pick(g, "nan", "x", "")
	}
	return pick(g, "1", "1", "2", "-5", "0.1", "1e17", "inf", "-inf", strconv.Itoa(g.IntN(200)), fmt.Sprint(g.Float64()))
}

func (g *generator) bound() string {
	return pick(g, "-inf", "+inf", "("+g.score(), g.score(), strconv.Itoa(g.IntN(200)))
}

func (g *generator) rank() string {
	return strconv.Itoa(pick(g, 0, -1, g.IntN(20), -g.IntN(20), g.IntN(400)-200, 50000, -50000))
}

// several repeats a group of arguments, now and then more often than one script takes.
func (g *generator) several(group func() []string) (args []string) {
	for range pick(g, 1, 1, 1, 2, 3, 7, pick(g, 1, 20, min(g.elements, 200))) {
		args = append(args, group()...)
	}
	return args
}

func (g *generator) maybe(args ...string) []string { return pick(g, args, nil) }

func command(name string, args ...[]string) []string {
	return slices.Concat([]string{name, theKey}, slices.Concat(args...))
}

// elementCommand returns a command that a transaction may hold.
func (g *generator) elementCommand() []string {
	e := func() []string { return []string{g.element()} }
	if g.IntN(12) == 0 {
		return g.keyWide()
	}
	switch g.keyType {
	case "hash":
		pair := func() []string { return []string{g.element(), g.value()} }
		return pick(g, command("HGET", e()), command("hset", g.several(pair)), command("hmset", g.several(pair)), command("hsetnx", pair()),
			command("hdel", g.several(e)), command("hdel", e()), command("hincrby", pair()), command("hincrby", e(), []string{"1"}),
			command("hincrbyfloat", e(), []string{pick(g, "0.25", "x", "3")}), command("hexists", e()), command("hstrlen", e()), command("hmget", g.several(e)))
	case "set":
		return pick(g, command("sadd", g.several(e)), command("srem", g.several(e)), command("sismember", e()), command("smismember", g.several(e)))
	}
	pair := func() []string { return []string{g.score(), g.element()} }
	options := pick(g, nil, nil, []string{"nx"}, []string{"XX", "ch"}, []string{"gt"}, []string{"lt", "ch"}, []string{"nx", "xx"}, []string{"gt", "nx"})
	return pick(g, command("zadd", options, g.several(pair)), command("zadd", options, []string{"incr"}, pair()), command("zincrby", pair()),
		command("zrem", g.several(e)), command("zscore", e()), command("zmscore", g.several(e)))
}

// keyWide returns DEL or a command of the EXPIRE family. Deadlines are hours apart, so that both keys compare them alike.
func (g *generator) keyWide() []string {
	var condition []string
	if g.modern {
		condition = pick(g, nil, []string{"nx"}, []string{"xx"}, []string{"GT"}, []string{"lt"}, []string{"xx", "lt"}, []string{"nx", "gt"}, []string{"what"})
	}
	at := int64(4102444800 + 3600*g.IntN(4))
	if g.lethal && g.IntN(3) == 0 {
		return pick(g, command("del"), command("unlink"), command("expire", []string{"-1"}), command("pexpireat", []string{"1"}, condition))
	}
	return pick(g, command("persist"), command("expireat", []string{fmt.Sprint(at)}, condition), command("pexpireat", []string{fmt.Sprint(at * 1000)}, condition),
		command("expire", []string{pick(g, "36000", "soon")}), command("pexpire", []string{"72000000"}))
}

func (g *generator) wholeCommand() []string {
	if g.elements > 10 && g.IntN(20) == 0 { // an empty split key keeps its type, so small keys are spared this
		return command(pick(g, "hget", "sismember", "zscore"), []string{"e1"})
	}
	if g.IntN(4) == 0 {
		return pick(g, command("exists"), command("type"), command("ttl"), command("pttl"), command("exists", []string{theKey, otherSet}),
			command(pick(g, "hset", "sadd", "zrem", "expire")))
	}
	switch g.keyType {
	case "hash":
		return command(pick(g, "hlen", "hlen", "hgetall", "hkeys", "hvals"))
	case "set":
		both := pick(g, []string{theKey, otherSet}, []string{otherSet, theKey}, []string{theKey}, []string{theKey, theKey})
		if g.modern && g.IntN(6) == 0 {
			return slices.Concat([]string{"sintercard", strconv.Itoa(len(both))}, both, g.maybe("limit", "3"))
		}
		return pick(g, command("scard"), command("smembers"), append([]string{pick(g, "sinter", "sunion", "sdiff")}, both...))
	}
	scores, limit := g.maybe("withscores"), g.maybe("LIMIT", strconv.Itoa(g.IntN(12)), strconv.Itoa(g.IntN(12)-1))
	ranks, bounds := []string{g.rank(), g.rank()}, []string{g.bound(), g.bound()}
	var withScore []string
	if g.modern {
		withScore = g.maybe("withscore")
	}
	return pick(g, command("zcard"), command("zcount", bounds), command(pick(g, "zrank", "zrevrank"), []string{g.element()}, withScore),
		command("zrange", ranks, g.maybe("rev"), scores), command("zrevrange", ranks, scores),
		command("zrange", bounds, []string{"byscore"}, g.maybe("rev"), limit, scores), command(pick(g, "zrangebyscore", "zrevrangebyscore"), bounds, scores, limit))
}

func (g *generator) anyCommand() []string {
	if g.IntN(3) == 0 {
		return g.wholeCommand()
	}
	return g.elementCommand()
}
