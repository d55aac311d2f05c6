package engine

import (
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// spec says how a command is served on a split key. For buckets it has one of steps, whole and many.
type spec struct {
	keyType string // empty if it takes a key of any type, and so would take an anchor
	arity   int    // as COMMAND gives it: with the name, and negative for "at least"
	write   bool
	// object returns why these arguments cannot be right on a split key, if they cannot.
	object func(args []string) string

	// steps turns the arguments after the key into steps, and merge their replies into one.
	steps func(args []string) ([]bucket.Step, error)
	merge func(r *request) resp.Value
	// whole serves a command on all of one key. It is called again after bucket.ErrChanged.
	whole func(s *session, r *request, rt *route) (resp.Value, error)
	// many serves a command of several keys, split or not.
	many func(s *session, r *request) (resp.Value, error)
	// inTx makes the step for a whole-key command that a transaction may hold.
	inTx func(r *request) (bucket.Step, error)

	// chunked serves a command that a string's manifest turns away.
	chunked func(s *session, r *request, found chunk.Found) (resp.Value, error)
	// replaces says that the command may overwrite or delete a manifest.
	replaces bool
	// listStep makes the step for a segmented list.
	listStep func(r *request) (segment.Step, error)
}

func (s *spec) fits(args []string) bool {
	return len(args) == s.arity || s.arity < 0 && len(args) >= -s.arity
}

var specs map[string]*spec

func init() { // the table refers to functions that refer to the table
	element := func(keyType string, arity int, verb string, width int, effect bucket.Effect, merge func(*request) resp.Value) *spec {
		return &spec{keyType: keyType, arity: arity, write: effect != bucket.Reads, steps: stepsOf(verb, width, effect), merge: merge}
	}
	whole := func(keyType string, arity int, serve func(*session, *request, *route) (resp.Value, error)) *spec {
		return &spec{keyType: keyType, arity: arity, whole: serve}
	}
	expiry := &spec{arity: -3, write: true, whole: (*session).expire, inTx: expiryStep}
	remove := &spec{arity: -2, write: true, many: (*session).eachKey, inTx: deleteStep}
	exists := &spec{arity: -2, many: (*session).eachKey}
	specs = map[string]*spec{
		"hget":         element("hash", 3, "HGET", 1, bucket.Reads, only),
		"hexists":      element("hash", 3, "HEXISTS", 1, bucket.Reads, only),
		"hstrlen":      element("hash", 3, "HSTRLEN", 1, bucket.Reads, only),
		"hmget":        element("hash", -3, "HGET", 1, bucket.Reads, list),
		"hset":         element("hash", -4, "HSET", 2, bucket.Adds, sum),
		"hmset":        element("hash", -4, "HSET", 2, bucket.Adds, func(*request) resp.Value { return resp.OK }),
		"hsetnx":       element("hash", 4, "HSETNX", 2, bucket.Adds, only),
		"hdel":         element("hash", -3, "HDEL", 1, bucket.Removes, sum),
		"hincrby":      element("hash", 4, "HINCRBY", 2, bucket.MayAdd, integer),
		"hincrbyfloat": element("hash", 4, "HINCRBYFLOAT", 2, bucket.MayAdd, only),
		"hlen":         whole("hash", 2, (*session).length),
		"hgetall":      whole("hash", 2, (*session).everything),
		"hkeys":        whole("hash", 2, (*session).everything),
		"hvals":        whole("hash", 2, (*session).everything),
		"hscan":        whole("hash", -3, (*session).scan),

		"sismember":  element("set", 3, "SISMEMBER", 1, bucket.Reads, only),
		"smismember": element("set", -3, "SISMEMBER", 1, bucket.Reads, list),
		"sadd":       element("set", -3, "SADD", 1, bucket.Adds, sum),
		"srem":       element("set", -3, "SREM", 1, bucket.Removes, sum),
		"scard":      whole("set", 2, (*session).length),
		"smembers":   whole("set", 2, (*session).everything),
		"sscan":      whole("set", -3, (*session).scan),
		"sinter":     {keyType: "set", arity: -2, many: (*session).combine},
		"sintercard": {keyType: "set", arity: -3, many: (*session).combine},
		"sunion":     {keyType: "set", arity: -2, many: (*session).combine},
		"sdiff":      {keyType: "set", arity: -2, many: (*session).combine},

		"zscore":           element("zset", 3, "ZSCORE", 1, bucket.Reads, score),
		"zmscore":          element("zset", -3, "ZSCORE", 1, bucket.Reads, scores),
		"zrem":             element("zset", -3, "ZREM", 1, bucket.Removes, sum),
		"zincrby":          element("zset", 4, "ZINCRBY", 2, bucket.MayAdd, score),
		"zadd":             {keyType: "zset", arity: -4, write: true, steps: zaddSteps, merge: zaddReply},
		"zcard":            whole("zset", 2, (*session).length),
		"zscan":            whole("zset", -3, (*session).scan),
		"zcount":           whole("zset", 4, (*session).countBetween),
		"zrank":            whole("zset", -3, (*session).rank),
		"zrevrank":         whole("zset", -3, (*session).rank),
		"zrange":           {keyType: "zset", arity: -4, whole: (*session).zrange, object: objectToByLex},
		"zrevrange":        whole("zset", -4, (*session).zrange),
		"zrangebyscore":    whole("zset", -4, (*session).zrange),
		"zrevrangebyscore": whole("zset", -4, (*session).zrange),

		"exists": exists, "touch": exists, "del": remove, "unlink": remove,
		"expire": expiry, "pexpire": expiry, "expireat": expiry, "pexpireat": expiry,
		"persist":     {arity: 2, write: true, whole: (*session).expire, inTx: expiryStep},
		"type":        whole("", 2, (*session).describe),
		"ttl":         whole("", 2, (*session).describe),
		"pttl":        whole("", 2, (*session).describe),
		"expiretime":  whole("", 2, (*session).describe),
		"pexpiretime": whole("", 2, (*session).describe),
	}
}

// Replies in the server's own words.
var wrongType = resp.NewError("WRONGTYPE Operation against a key holding the wrong kind of value")

const (
	errSyntax     = resp.ReplyError("ERR syntax error")
	errNotInteger = resp.ReplyError("ERR value is not an integer or out of range")
	errArity      = resp.ReplyError("ERR wrong number of arguments")
)

// stepsOf makes a step of every width arguments. A sorted set's member is the last of them.
func stepsOf(verb string, width int, effect bucket.Effect) func([]string) ([]bucket.Step, error) {
	element := 0
	if verb[0] == 'Z' {
		element = width - 1
	}
	return func(args []string) ([]bucket.Step, error) {
		if len(args)%width != 0 {
			return nil, errArity
		}
		steps := make([]bucket.Step, len(args)/width)
		for i := range steps {
			own := args[i*width : (i+1)*width]
			steps[i] = bucket.Step{Verb: verb, Args: own, Element: element, Effect: effect, Hash: bucket.Hash(own[element])}
		}
		return steps, nil
	}
}

// zaddSteps checks the options first, since the server adds nothing if one is wrong. The scores are left to checkScores.
func zaddSteps(args []string) ([]bucket.Step, error) {
	var options []string
	has := map[string]bool{}
	for ; len(args) > 0; args = args[1:] {
		option := strings.ToUpper(args[0])
		if option != "NX" && option != "XX" && option != "GT" && option != "LT" && option != "CH" && option != "INCR" {
			break
		}
		if !has[option] {
			has[option], options = true, append(options, option)
		}
	}
	switch {
	case len(args) == 0 || len(args)%2 != 0:
		return nil, errSyntax
	case has["NX"] && has["XX"]:
		return nil, resp.ReplyError("ERR XX and NX options at the same time are not compatible")
	case has["GT"] && has["LT"] || has["NX"] && (has["GT"] || has["LT"]):
		return nil, resp.ReplyError("ERR GT, LT, and/or NX options at the same time are not compatible")
	case has["INCR"] && len(args) > 2:
		return nil, resp.ReplyError("ERR INCR option supports a single increment-element pair")
	}
	effect := bucket.Adds
	if has["CH"] || has["INCR"] {
		effect = bucket.MayAdd
	}
	steps := make([]bucket.Step, len(args)/2)
	for i := range steps {
		pair := args[2*i : 2*i+2]
		steps[i] = bucket.Step{Verb: "ZADD", Args: append(options[:len(options):len(options)], pair...),
			Element: len(options) + 1, Effect: effect, Hash: bucket.Hash(pair[1])}
	}
	return steps, nil
}

func only(r *request) resp.Value { return r.replies[0] }

func list(r *request) resp.Value { return resp.Value{Kind: resp.Array, Elems: r.replies} }

func sum(r *request) resp.Value {
	var total int64
	for _, reply := range r.replies {
		total += reply.Int
	}
	return resp.NewInt(total)
}

func integer(r *request) resp.Value {
	if n, err := strconv.ParseInt(r.replies[0].Str, 10, 64); err == nil {
		return resp.NewInt(n)
	}
	return r.replies[0]
}

func scores(r *request) resp.Value {
	for i := range r.replies {
		if r.replies[i].Kind == resp.Bulk {
			r.replies[i].Kind = resp.Double
		}
	}
	return list(r)
}

func score(r *request) resp.Value { return scores(r).Elems[0] }

func zaddReply(r *request) resp.Value {
	if r.replies[0].Kind == resp.Int {
		return sum(r)
	}
	return score(r)
}
