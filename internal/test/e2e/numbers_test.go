package e2e

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// spelling returns a number, or something near one, that parsers disagree on.
func (g *generator) spelling() string {
	if g.IntN(3) == 0 {
		return pick(g, "0x1_0p0", "0x10", "1e400", "-1e400", "1e-400", "4.9e-324", "1_000", "nan", "infinity", "+inf", "", "nx", "1\x00x", "-0", "007",
			"9223372036854775807", "-9223372036854775808", "9223372036854775808", "18446744073709551615", "18446744073709551616",
			strings.Repeat("9", 400), "0."+strings.Repeat("0", 6000)+"1")
	}
	sometimes := func(choices ...string) string {
		if g.IntN(4) > 0 {
			return ""
		}
		return pick(g, choices...)
	}
	return sometimes("-", "-", "+", " ", "\t", "+-", "0", "0x", "-0X") + pick(g, "0", "1", "3", "12", "12", "", "inf", "1f") +
		sometimes(".", ".5", ".25", "_0") + sometimes("e1", "E+01", "e-1", "e", "e308", "e-320", "p2", "P-1", " ", "\x00", "\n")
}

// spelt replaces N in a command by a spelling, B by a bound, and M by a member.
func (g *generator) spelt(text string) []string {
	words := strings.Fields(text)
	for i, word := range words {
		switch word {
		case "K":
			words[i] = theKey
		case "N":
			words[i] = g.spelling()
		case "B":
			words[i] = pick(g, "", "", "", "(", "(", "((", "[") + pick(g, g.spelling(), g.spelling(), "7")
		case "M":
			words[i] = fmt.Sprint("e", g.IntN(30))
		}
	}
	return words
}

var numberCommands = map[string][]string{
	"zset": {"zadd K N M", "zadd K N M 1 M", "zadd K 2 M N M 3 M", "zadd K ch gt 4 M N M N M", "zadd K incr N M", "zincrby K N M", "zcount K B B", "zcount K B 9",
		"zrangebyscore K B +inf withscores", "zrevrangebyscore K B B", "zrange K B B byscore limit 1 3", "zrange K 0 20 byscore limit N 3",
		"zrangebyscore K -inf 20 limit 1 N", "zrange K N 5", "zrevrange K 2 N", "zrange K N N", "zrange K 0 5 limit N -1", "zscan K N", "zscan K 0 count N"},
	"hash":   {"hincrby K M N", "hincrbyfloat K M N", "hscan K N", "expire K N", "pexpire K N", "expireat K N", "pexpireat K N"},
	"set":    {"sscan K N", "sscan K 0 count N", "sintercard 1 K limit N", "sintercard N K"},
	"list":   {"lindex K N", "lrange K N 9", "lrange K 2 N", "lset K N x", "lpop K N", "rpop K N", "ltrim K N -1", "ltrim K 0 N", "expire K N", "pexpire K N"},
	"string": {"getrange K N 9", "getrange K 2 N", "getrange K N N", "getex K ex N", "getex K pxat N", "expire K N", "pexpire K N", "pexpireat K N"},
}

func TestNumbersAreReadAsTheServerReadsThem(t *testing.T) {
	t.Parallel()
	for i, version := range redistest.All {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			servers := splittest.Standalone(version.Start(t))
			var cfg config.Config
			for _, keyType := range []string{"zset", "hash", "set", "list"} {
				cfg.Rules = append(cfg.Rules, splittest.Enforce(keyType, keyType, config.Together).Rules...)
			}
			cfg.Rules = append(cfg.Rules, config.Rule{Match: "string", Type: "string", Chunk: &config.Chunk{Mode: config.Enforce, Over: 2 * config.KB, Size: config.KB}})
			tw := &twins{T: t, op: splittest.NewOperator(t, servers), generator: &generator{Rand: rand.New(rand.NewPCG(uint64(i), 2))},
				clients: []redis.UniversalClient{doors["hook"](t, servers, cfg), doors["proxy"](t, servers, cfg)}}
			for _, keyType := range []string{"zset", "hash", "set", "list", "string"} {
				tw.key, tw.twin, tw.keyType = keyType, "twin of "+keyType, keyType
				tw.renew()
				for range 12 {
					for _, text := range numberCommands[keyType] {
						if cmd := tw.spelt(text); isComparable(version, cmd) {
							tw.compareSpelt(cmd)
						}
					}
				}
			}
		})
	}
}

// isComparable is false where the server lacks the command, or its own arithmetic overflows: LSET
// of a small list then sets some element, and Redis 6.2 takes an expiry that later versions refuse.
func isComparable(version redistest.Version, cmd []string) bool {
	extreme := slices.ContainsFunc(cmd, func(word string) bool { return strings.Contains(word, "922337203685477580") })
	if version == redistest.Redis62 {
		popsNone := strings.HasSuffix(cmd[0], "pop") && cmd[2] == "0" // it gives nil, and later versions an empty list
		return cmd[0] != "sintercard" && !popsNone && (!extreme || !setsExpiry(cmd))
	}
	return !extreme || cmd[0] != "lset"
}

func setsExpiry(cmd []string) bool { return strings.Contains(cmd[0], "expire") || cmd[0] == "getex" }

// renew gives the key and its twin the same small content, and the key its form.
func (tw *twins) renew() {
	ctx, through := tw.Context(), tw.clients[0]
	for key, rdb := range map[string]redis.UniversalClient{tw.key: through, tw.twin: tw.op.Direct} {
		redistest.Must(tw, rdb.Del(ctx, key))
		switch tw.keyType {
		case "string":
			redistest.Must(tw, rdb.Set(ctx, key, strings.Repeat("0123456789", 300), 0))
		case "list":
			redistest.Must(tw, rdb.RPush(ctx, key, strings.Split("abcdefghijklmnopqrst", "")))
		default:
			splittest.Fill(tw, rdb, key, tw.keyType, 20)
		}
	}
	switch tw.keyType {
	case "string":
	case "list":
		_, err := segment.Store{Conn: &goredis.Conn{Client: tw.op.Direct}}.Start(ctx, tw.key, 4)
		tw.op.Must(err)
	default:
		tw.op.Begin(tw.key, plan.Shape{Type: tw.keyType, Buckets: 4, Lanes: 2})
		tw.op.Complete(tw.key)
	}
}

// compareSpelt sends a command to both keys, and compares the replies and what the keys hold afterwards.
func (tw *twins) compareSpelt(cmd []string) {
	mode := "alone"
	if cmd[0] == "zadd" {
		mode = pick(tw.generator, "alone", "pipeline", "transaction")
	}
	whole := map[string]string{"zset": "zrange K 0 -1 withscores", "hash": "hgetall K", "set": "smembers K", "list": "lrange K 0 -1", "string": "strlen K"}
	outcome := func(rdb redis.UniversalClient, key string) []any {
		replies := tw.send(rdb, key, mode, [][]string{cmd})
		if text, ok := replies[0].(string); ok && strings.Contains(text, "invalid expire time") {
			replies[0] = "error: invalid expire time" // Redis 6.2 names the command in other words
		}
		if _, isPage := replies[0].([]any); isPage && strings.HasSuffix(cmd[0], "scan") {
			replies[0] = "a page"
		}
		if setsExpiry(cmd) { // a short TTL would end at different moments
			seconds, _ := rdb.Do(tw.Context(), "ttl", key).Int64()
			return append(replies, seconds > 3600)
		}
		return append(replies, tw.send(rdb, key, "alone", [][]string{tw.spelt(whole[tw.keyType])})...)
	}
	want, got := outcome(tw.op.Direct, tw.twin), outcome(pick(tw.generator, tw.clients...), tw.key)
	differ := !reflect.DeepEqual(want, got)
	if differ {
		tw.Errorf("%s, %.40q:\n plain: %.200s\n parts: %.200s", mode, cmd, fmt.Sprint(want), fmt.Sprint(got))
	}
	failed := strings.HasPrefix(fmt.Sprint(want[0]), "error: ")
	if differ || !failed && (setsExpiry(cmd) || slices.Contains([]string{"lpop", "rpop", "ltrim"}, cmd[0])) {
		tw.renew()
	}
}
