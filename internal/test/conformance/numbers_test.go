package conformance

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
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
func (g *generator) spelt(text string) command {
	words := parse(text)
	for i, word := range words {
		switch word {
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
	redistest.Slow(t)
	for _, version := range redistest.All {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, version, false)
			for _, f := range s.forms {
				if !slices.Contains([]string{"zset", "hash", "set", "list", "chunks in zstd"}, f.name) {
					continue // the forms of one type read numbers alike
				}
				tw := s.newTwins(t, f, s.apps...)
				tw.renew()
				for range 12 {
					for _, text := range numberCommands[f.keyType.name] {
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
func isComparable(version redistest.Version, cmd command) bool {
	extreme := slices.ContainsFunc(cmd, func(word string) bool { return strings.Contains(word, "922337203685477580") })
	if version == redistest.Redis62 {
		popsNone := strings.HasSuffix(cmd[0], "pop") && cmd[2] == "0" // it gives nil, and later versions an empty list
		return cmd[0] != "sintercard" && !popsNone && (!extreme || !setsExpiry(cmd))
	}
	return !extreme || cmd[0] != "lset"
}

func setsExpiry(cmd command) bool { return strings.Contains(cmd[0], "expire") || cmd[0] == "getex" }

// renew gives the key and its twin the same small content, and the key its form.
func (tw *twins) renew() {
	redistest.Must(tw, tw.apps[0].Del(tw.Context(), tw.key))
	redistest.Must(tw, tw.op.Direct.Del(tw.Context(), tw.twin))
	tw.form.enter(tw.fill(20))
}

// compareSpelt sends a command to both keys, and compares the replies and what the keys hold afterwards.
func (tw *twins) compareSpelt(cmd command) {
	how := alone
	if cmd[0] == "zadd" {
		how = pick(tw.generator, alone, pipeline, transaction)
	}
	outcome := func(rdb redis.UniversalClient, key string) []any {
		replies := tw.send(rdb, key, how, cmd)
		if text, _ := replies[0].(failure); strings.Contains(string(text), "invalid expire time") {
			replies[0] = failure("invalid expire time") // Redis 6.2 names the command in other words
		}
		if _, isPage := replies[0].([]any); isPage && strings.HasSuffix(cmd[0], "scan") {
			replies[0] = "a page"
		}
		if setsExpiry(cmd) { // a short TTL would end at different moments
			seconds, _ := rdb.Do(tw.Context(), "ttl", key).Int64()
			return append(replies, seconds > 3600)
		}
		return append(replies, tw.send(rdb, key, alone, tw.form.keyType.readAll(tw.generator))...)
	}
	a := pick(tw.generator, tw.apps...)
	want, got := outcome(a.direct, tw.twin), outcome(a, tw.key)
	differ := !reflect.DeepEqual(want, got)
	if differ {
		tw.Errorf("through the %s in RESP%d, %s, %.40q:\n plain: %.200q\n parts: %.200q", a.door, a.protocol, how, cmd, fmt.Sprint(want), fmt.Sprint(got))
	}
	_, failed := want[0].(failure)
	if differ || !failed && (setsExpiry(cmd) || slices.Contains([]string{"lpop", "rpop", "ltrim"}, cmd[0])) {
		tw.renew()
	}
}
