package bucket

import (
	"errors"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// handler serves a command on a split key. It has one of steps, whole, inRounds and many.
type handler struct {
	// steps turns the arguments after the key into steps, and merge their replies into one.
	steps func(args []string) ([]Step, error)
	merge func(replies []resp.Value) resp.Value
	// whole serves a command on all of one key. It is called again after ErrChanged.
	whole func(c client, r *form.Request, rt *route) (resp.Value, error)
	// inRounds serves a removal that has to find its elements, if its query is too much for one script. Its arguments have been checked.
	inRounds func(c client, r *form.Request, rt *route) (resp.Value, error)
	// many serves a command of several keys, split or not.
	many func(c client, r *form.Request) (resp.Value, error)

	// brief says that whole only reads counters, so that many such commands can share their round trips.
	brief bool
	// short reports whether a request for whole is a read with a short reply, which concurrent callers may share.
	short func(r *form.Request) bool
	// query reads a command without steps for transaction.lua, if a transaction may hold it.
	query func(c client, r *form.Request, rt *route) (query, error)
}

// handlers has the commands that a split key serves. Package command has their arities and types.
// Some of them look themselves up here, so the table is made once the package is initialised.
var handlers map[string]*handler

func init() { handlers = form.ByCommand(handlerRows) }

var handlerRows = map[string]*handler{
	"hget":         {steps: stepsOf("HGET", 1, Reads), merge: only},
	"hexists":      {steps: stepsOf("HEXISTS", 1, Reads), merge: only},
	"hstrlen":      {steps: stepsOf("HSTRLEN", 1, Reads), merge: only},
	"hmget":        {steps: stepsOf("HGET", 1, Reads), merge: list},
	"hset":         {steps: stepsOf("HSET", 2, Adds), merge: sum},
	"hmset":        {steps: stepsOf("HSET", 2, Adds), merge: func([]resp.Value) resp.Value { return resp.OK }},
	"hsetnx":       {steps: stepsOf("HSETNX", 2, Adds), merge: only},
	"hdel":         {steps: stepsOf("HDEL", 1, Removes), merge: sum},
	"hincrby":      {steps: stepsOf("HINCRBY", 2, MayAdd), merge: integer},
	"hincrbyfloat": {steps: stepsOf("HINCRBYFLOAT", 2, MayAdd), merge: only},
	"sismember":    {steps: stepsOf("SISMEMBER", 1, Reads), merge: only},
	"smismember":   {steps: stepsOf("SISMEMBER", 1, Reads), merge: list},
	"sadd":         {steps: stepsOf("SADD", 1, Adds), merge: sum},
	"srem":         {steps: stepsOf("SREM", 1, Removes), merge: sum},
	"zscore":       {steps: stepsOf("ZSCORE", 1, Reads), merge: score},
	"zmscore":      {steps: stepsOf("ZSCORE", 1, Reads), merge: scores},
	"zrem":         {steps: stepsOf("ZREM", 1, Removes), merge: sum},
	"zincrby":      {steps: stepsOf("ZINCRBY", 2, MayAdd), merge: score},
	"zadd":         {steps: zaddSteps, merge: zaddReply},

	"hlen scard zcard":                   {whole: client.length, query: client.lengthQuery, brief: true, short: always},
	"hgetall hkeys hvals smembers":       {whole: client.everything, query: client.everythingQuery},
	"hscan sscan zscan":                  {whole: client.scan},
	"hrandfield srandmember zrandmember": {whole: client.random, query: client.pickQuery},
	"sinter sintercard sunion sdiff":     {many: client.combine},
	"zcount":                             {whole: client.countBetween, query: client.countQuery, short: always},
	"zlexcount":                          {whole: client.countNamed, query: client.countQuery, short: always},
	"zrank zrevrank":                     {whole: client.rank, query: client.rankQuery},

	"zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex": {whole: client.anyRange, query: client.readQuery, short: isShortRange},

	"zremrangebyrank zremrangebyscore zremrangebylex": {inRounds: client.removeRange, query: client.trimQuery},

	"zpopmin zpopmax":  {inRounds: client.popEnd, query: client.popQuery},
	"spop":             {inRounds: client.popRandom, query: client.pickQuery},
	"hgetdel":          {inRounds: client.getDel, query: client.getDelQuery},
	"smove":            {many: client.smove, query: client.takeQuery},
	form.SortedSetPops: {many: client.popAny, query: client.namedPopQuery},

	"exists touch":  {whole: client.exists, query: client.describeQuery, brief: true},
	form.Describers: {whole: client.describe, query: client.describeQuery, brief: true},
	"del unlink":    {whole: client.delete, query: client.deleteQuery},
	form.Expirers:   {whole: client.expire, query: client.expiryQuery},
}

// objections says why a split key cannot serve some other commands, and what to do instead.
var objections = form.ByCommand(map[string]string{
	form.Scripts:   form.ScriptSeesAnchor,
	form.KeyMovers: form.ActsOnAnchor,

	"watch": "writes go to buckets, so a watcher would never see them; use HSETNX, HINCRBY or ZADD's conditions",

	`sinterstore sunionstore sdiffstore zinter zintercard zinterstore zunion zunionstore zdiff zdiffstore
		zrangestore sort sort_ro`: "the server would need all the buckets in one call; read the elements and combine or store them in the application",
	`hexpire hpexpire hexpireat hpexpireat hpersist httl hpttl hexpiretime hpexpiretime
		hgetex hsetex`: "a field's own TTL is lost when it is copied; keep expiring fields in a key outside this rule",
})

var errArity = errors.New("the arguments do not come in whole groups")

// stepsOf makes a step of every width arguments. A sorted set's member is the last of them.
func stepsOf(verb string, width int, effect Effect) func([]string) ([]Step, error) {
	element := 0
	if verb[0] == 'Z' {
		element = width - 1
	}
	return func(args []string) ([]Step, error) {
		if len(args)%width != 0 {
			return nil, errArity
		}
		steps := make([]Step, len(args)/width)
		for i := range steps {
			own := args[i*width : (i+1)*width]
			steps[i] = Step{Verb: verb, Args: own, Element: element, Effect: effect, Hash: Hash(own[element])}
		}
		return steps, nil
	}
}

// zaddSteps checks the options first, since the server adds nothing if one is wrong. The scores are left to checkScores.
func zaddSteps(args []string) ([]Step, error) {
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
		return nil, form.ErrSyntax
	case has["NX"] && has["XX"]:
		return nil, resp.ReplyError("ERR XX and NX options at the same time are not compatible")
	case has["GT"] && has["LT"] || has["NX"] && (has["GT"] || has["LT"]):
		return nil, resp.ReplyError("ERR GT, LT, and/or NX options at the same time are not compatible")
	case has["INCR"] && len(args) > 2:
		return nil, resp.ReplyError("ERR INCR option supports a single increment-element pair")
	}
	effect := Adds
	if has["CH"] || has["INCR"] {
		effect = MayAdd
	}
	steps := make([]Step, len(args)/2)
	for i := range steps {
		pair := args[2*i : 2*i+2]
		steps[i] = Step{Verb: "ZADD", Args: append(options[:len(options):len(options)], pair...),
			Element: len(options) + 1, Effect: effect, Hash: Hash(pair[1])}
	}
	return steps, nil
}

func (c client) popAny(r *form.Request) (resp.Value, error) { return form.ServePop(c.Client, r) }

func always(*form.Request) bool { return true }

func only(replies []resp.Value) resp.Value { return replies[0] }

func list(replies []resp.Value) resp.Value { return resp.Value{Kind: resp.Array, Elems: replies} }

func sum(replies []resp.Value) resp.Value {
	var total int64
	for _, reply := range replies {
		total += reply.Int
	}
	return resp.NewInt(total)
}

func integer(replies []resp.Value) resp.Value {
	if n, err := strconv.ParseInt(replies[0].Str, 10, 64); err == nil {
		return resp.NewInt(n)
	}
	return replies[0]
}

func scores(replies []resp.Value) resp.Value {
	for i := range replies {
		if replies[i].Kind == resp.Bulk {
			replies[i].Kind = resp.Double
		}
	}
	return list(replies)
}

func score(replies []resp.Value) resp.Value { return scores(replies).Elems[0] }

func zaddReply(replies []resp.Value) resp.Value {
	if replies[0].Kind == resp.Int {
		return sum(replies)
	}
	return score(replies)
}
