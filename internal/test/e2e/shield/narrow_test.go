package shield

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	_ "github.com/keytamer-dev/keytamer/stores" // for the archive
)

const wideRules = `
- {match: "h:*", type: hash, split: {mode: %[1]s}}
- {match: "l:*", type: list, split: {mode: %[1]s}}
- {match: "s:*", type: string, chunk: {mode: %[1]s, over: 2kb, size: 1kb}}`

var largeValue = strings.Repeat("x", 5000)

// inParts makes keys in parts that a door under test has not met, and checks them through a door with the right rules.
type inParts struct {
	*splittest.Operator
	t     *testing.T
	right doortest.App
	made  int
}

func newInParts(t *testing.T, servers splittest.Servers) *inParts {
	return &inParts{Operator: splittest.NewOperator(t, servers), t: t, right: viaHook(t, servers, "rules:"+fmt.Sprintf(wideRules, "enforce"))}
}

// key returns a new hash of three fields, list of three elements or large string, by the letter that it starts with.
func (p *inParts) key(kind string) string {
	p.made++
	ctx, key := p.t.Context(), fmt.Sprint(kind, ":vip", p.made)
	switch kind {
	case "h":
		splitHash(p.t, p.Operator, key, config.Together)
	case "l":
		p.Direct.RPush(ctx, key, "a", "b", "c")
		_, err := segment.Store{Conn: &goredis.Conn{Client: p.Direct}}.Start(ctx, key, 2)
		p.Must(err)
	default:
		redistest.Must(p.t, p.right.Set(ctx, key, largeValue, 0))
	}
	return key
}

func (p *inParts) intact(key string) bool {
	switch ctx := p.t.Context(); key[0] {
	case 'h':
		return p.right.HLen(ctx, key).Val() == 3
	case 'l':
		return p.right.LLen(ctx, key).Val() == 3
	default:
		return p.right.Get(ctx, key).Val() == largeValue && p.Direct.HLen(ctx, key).Val() == 1
	}
}

// forgetful opens a door anew for each command, so that it has not met the key.
func forgetful(t *testing.T, open door, servers splittest.Servers, rules, name string, test func(*testing.T, doortest.App)) {
	t.Run(name, func(t *testing.T) { test(t, open(t, servers, rules)) })
}

func TestAKeyInPartsIsServedWhateverRuleComesFirst(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		parts, wide := newInParts(t, servers), fmt.Sprintf(wideRules, "enforce")
		for name, narrow := range map[string]string{
			"nothing": "owner: team", "a guard": "guard: {ttl: forever}", "a cache": longCache, "copies": "copies: {count: 2, ttl: 1s}",
			"an archive": fmt.Sprintf("type: hash, archive: {store: 'sqlite://%s/a.db'}", t.TempDir()),
			"lists":      "type: list, split: {mode: observe}", "sets": "type: set, split: {mode: observe}", "chunks": "type: string, chunk: {mode: observe}",
		} {
			rdb := open(t, servers, fmt.Sprintf("rules:\n- {match: '?:vip*', %s}%s", narrow, wide))
			for _, c := range []struct {
				kind, text string
				want       any
			}{
				{"h", "hget K e1", "1"}, {"h", "hset K e1 v", int64(0)}, {"h", "type K", "hash"}, {"h", "expire K 500", int64(1)},
				{"l", "lindex K 1", "b"}, {"l", "type K", "list"}, {"l", "expire K 500", int64(1)},
				{"s", "get K", largeValue}, {"s", "strlen K", int64(5000)}, {"s", "type K", "string"}, {"s", "expire K 500", int64(1)},
			} {
				key := parts.key(c.kind)
				if name == "an archive" && c.kind == "h" && strings.HasPrefix(c.text, "expire") { // archived fields would outlive the hash
					splittest.WantError(t, rdb.Expire(ctx, key, time.Hour).Err(), "KTREFUSED")
					continue
				}
				if got, err := rdb.Do(ctx, command(strings.Replace(c.text, "K", key, 1), "")...).Result(); got != c.want || !parts.intact(key) {
					t.Errorf("behind a rule with %s, %s on %s = %.20v, %v; want %.20v and the key intact", name, c.text, key, got, err, c.want)
				}
				if strings.HasPrefix(c.text, "expire") && parts.right.TTL(ctx, key).Val() < time.Minute {
					t.Errorf("behind a rule with %s, EXPIRE gave %s no TTL", name, key)
				}
			}
		}

		rdb := open(t, servers, "rules:\n- {match: '?:vip*', guard: {ttl: forever}}"+wide)
		for way, send := range map[string]func() redis.Pipeliner{"pipeline": rdb.Pipeline, "transaction": rdb.TxPipeline} {
			key, pipe := parts.key("h"), send()
			pipe.HSet(ctx, key, "new", "v")
			pipe.Expire(ctx, key, time.Hour)
			if _, err := pipe.Exec(ctx); err != nil || parts.right.HLen(ctx, key).Val() != 4 || parts.right.TTL(ctx, key).Val() < time.Minute {
				t.Errorf("a %s of HSET and EXPIRE: %v, want both done", way, err)
			}
		}
		if got, err := rdb.MGet(ctx, parts.key("s"), "s:none").Result(); err != nil || got[0] != largeValue {
			t.Errorf("MGET of a chunked value: %v", err)
		}
		key := parts.key("h")
		if rdb.Del(ctx, key).Val() != 1 || len(parts.Keys("kt:{*:"+key)) > 0 {
			t.Errorf("DEL left %q", parts.Keys("kt:{*:"+key))
		}
		// It is ordinary again, and so free.
		for _, text := range []string{"sadd K a", "spop K", "set K v", "append K v", "rename K K2", "eval return(1) 1 K"} {
			redistest.Must(t, rdb.Do(ctx, command(strings.ReplaceAll(text, "K", key), "")...))
		}
	})
}

func TestNoDoorReadsOrHarmsAnAnchorThatItHasNotMet(t *testing.T) {
	redistest.Slow(t)
	anyType := []string{"rename source K", "rename K elsewhere", "copy source K replace", "copy K elsewhere", "sunionstore K source", "sort source store K",
		"dump K", "restore K 0 V replace", "move K 1", "eval return(redis.call('del',KEYS[1])) 1 K"}
	onStrings := []string{"get K", "append K x", "getrange K 0 9", "strlen K", "setrange K 0 x", "setbit K 0 1", "bitfield K set u8 0 1", "getdel K", "getset K x"}
	replacing, onHashes := []string{"set K x", "mset K x", "setex K 9 x", "mget K"}, []string{"hset K f v", "hgetall K", "hlen K"}
	for name, rules := range map[string]string{
		"observe":        "rules:" + fmt.Sprintf(wideRules, "observe"),
		"a narrow rule":  "rules:\n- {match: '?:vip*', owner: team}" + fmt.Sprintf(wideRules, "enforce"),
		"only a guard":   "rules: [{match: '?:vip*', type: hash, guard: {ttl: forever}}]",
		"the wrong type": "rules: [{match: '?:vip*', type: string, chunk: {mode: observe}}]",
	} {
		t.Run(name, func(t *testing.T) {
			eachDoor(t, func(t *testing.T, open door) {
				servers, ctx := standalone(t), t.Context()
				parts := newInParts(t, servers)
				parts.Direct.SAdd(ctx, "source", "1")
				dump := parts.Direct.Dump(ctx, "source").Val()
				texts := map[string][]string{"h": append(anyType, onStrings...), "l": {"get K", "append K x", "rename source K"}, "s": anyType}
				if name != "the wrong type" { // there SET replaces a key of any type, as it would anyway
					texts["h"] = append(texts["h"], replacing...)
				}
				if name != "only a guard" {
					texts["s"] = append(texts["s"], onHashes...)
				}
				for kind, texts := range texts {
					key := parts.key(kind)
					for _, text := range texts {
						forgetful(t, open, servers, rules, kind+" "+text, func(t *testing.T, rdb doortest.App) {
							got, err := rdb.Do(ctx, command(strings.Replace(text, " K", " "+key, 1), dump)...).Result()
							if !errors.Is(typed(err), form.ErrRefused) || !parts.intact(key) {
								t.Fatalf("got %.30q, %v; want a refusal and the key intact", got, err)
							}
						})
					}
				}
			})
		})
	}
}

// The care that a door takes of keys that may be in parts must not show on those that are not.
func TestAnOrdinaryKeyBehindANarrowRuleIsUnrestricted(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, rdb := servers.Client(), open(t, servers, "rules:\n- {match: '?:vip*', owner: team}"+fmt.Sprintf(wideRules, "enforce"))
		for _, key := range []string{"h:vip", "s:vip"} {
			for way, send := range waysToSend(ctx, rdb) {
				if err := send("set", key, largeValue); err != nil || direct.Get(ctx, key).Val() != largeValue {
					t.Errorf("SET %s: %v, want a plain string", way, err)
				}
			}
			direct.FlushAll(ctx)
			for _, text := range []string{"get K", "set K 1", "set K 2 get", "set K 3 nx", "type K", "incrby K 9007199254740993", "append K x", "getrange K 0 3",
				"mget K K2", "rename K K2", "rename K K2", "getdel K2", "mset K 1 K2 2", "hset K f v", "set K", "expire K 100", "persist K", "del K K2",
				"hset K f v", "hgetall K", "hrandfield K", "copy K K2", "eval return(redis.call('hlen',KEYS[1])) 1 K2", "unlink K K2"} {
				got, err := rdb.Do(ctx, command(strings.ReplaceAll(text, " K", " "+key), "")...).Result()
				want, wantErr := direct.Do(ctx, command(strings.ReplaceAll(text, " K", " plain"), "")...).Result()
				if fmt.Sprintf("%#v %v", got, err) != fmt.Sprintf("%#v %v", want, wantErr) {
					t.Errorf("%s on %s = %#v, %v; want %#v, %v", text, key, got, err, want, wantErr)
				}
			}
		}
		if stats := rdb.Stats(); stats.Observed+stats.Refused > 0 {
			t.Errorf("commands on exempt keys were reported: %v", stats.Refusals)
		}
		redistest.Must(t, direct.ACLSetUser(ctx, "default", "-eval", "-evalsha"))
		if err := rdb.Set(ctx, "h:vip", "v", 0).Err(); err != nil {
			t.Errorf("SET by a user without scripts: %v", err)
		}
	})
}
