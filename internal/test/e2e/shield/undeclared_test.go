package shield

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

var enforcedRules = "rules:" + fmt.Sprintf(wideRules, "enforce")

// undeclaredUses are the bodies of scripts that add a field to the key h:vip1, with their arguments.
var undeclaredUses = map[string]struct {
	body string
	arg  string
}{
	"an argument":         {"redis.pcall('hset', ARGV[1], 'new', 1) return {1, 'a', {}}", "h:vip1"},
	"a literal":           {"redis.pcall('hset', 'h:vip1', 'new', 1) return {1, 'a', {}}", "x"},
	"a prefix":            {"local key = 'h:' .. ARGV[1] redis.pcall('hset', key, 'new', 1) return {1, 'a', {}}", "vip1"},
	"a helper":            {"local send = redis.pcall local function put(id) send('hset', 'h:' .. id, 'new', 1) end put(ARGV[1]) return {1, 'a', {}}", "vip1"},
	"a computed name":     {"pcall(redis.call, 'hset', string.reverse(ARGV[1]), 'new', 1) return {1, 'a', {}}", "1piv:h"},
	"a later of its keys": {"redis.pcall('exists', 'other', ARGV[1]:lower()) return {1, 'a', {}}", "H:VIP1"},
}

func isRefusal(err error) bool { return errors.Is(typed(err), form.ErrRefused) }

func TestAnUndeclaredKeyIsReportedWhileOrdinaryAndRefusedInParts(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		for _, version := range []redistest.Version{redistest.Redis62, redistest.Redis88, redistest.Valkey91} {
			servers, ctx := splittest.Standalone(version.Start(t)), t.Context()
			parts, rdb := newInParts(t, servers), open(t, servers, enforcedRules)
			calls := map[string][]any{}
			for name, use := range undeclaredUses {
				calls["EVAL with "+name] = []any{"eval", use.body, 0, use.arg}
				calls["EVALSHA with "+name] = []any{"evalsha", redistest.Must(t, rdb.ScriptLoad(ctx, use.body+" ")).Val(), 0, use.arg}
				if id := fmt.Sprint("f", len(calls)); version != redistest.Redis62 && !strings.Contains(use.body, "lower") && !strings.Contains(use.body, "reverse") {
					redistest.Must(t, parts.Direct.FunctionLoad(ctx, fmt.Sprintf("#!lua name=%s\nredis.register_function('%[1]s', function(KEYS, ARGV) %s end)", id, use.body)))
					calls["FCALL with "+name] = []any{"fcall", id, 0, use.arg}
				}
			}
			for name, call := range calls {
				before := rdb.Stats().Observed
				if got, err := rdb.Do(ctx, call...).Result(); fmt.Sprint(got) != "[1 a []]" || rdb.Stats().Observed != before+1 {
					t.Errorf("%s: %s on an ordinary key = %v, %v; want it run, and reported once and not %d times", version, name, got, err, rdb.Stats().Observed-before)
				}
			}
			parts.Direct.Del(ctx, "h:vip1")
			key := parts.key("h")
			parts.Direct.RPush(ctx, "ids", "none", "vip1")
			calls["SORT BY"], calls["SORT GET"] = command("sort ids by h:*->e1", ""), command("sort ids alpha get # get h:*->e1", "")
			calls["SORT in a script"] = []any{"eval", "return redis.call('sort', KEYS[1], 'by', 'h:*->e1')", 1, "ids"}
			calls["a list"] = []any{"eval", "return redis.call('get', ARGV[1]:lower())", 0, parts.key("l")}
			calls["a chunked string"] = []any{"eval", "return redis.call('hlen', ARGV[1]:lower())", 0, parts.key("s")}
			for name, call := range calls {
				for way, send := range waysToSend(ctx, rdb) {
					if err := send(call...); !isRefusal(err) || !parts.intact(key) {
						t.Errorf("%s: %s %s, on a key in parts: %v, want a refusal", version, name, way, err)
					}
				}
			}
			// The name of a key in parts may be a value.
			for _, body := range []string{"return redis.call('sadd', KEYS[1], ARGV[1])", "local send = redis.call return send('sadd', KEYS[1], ARGV[1])"} {
				redistest.Must(t, rdb.Eval(ctx, body, []string{"names"}, key))
			}
			parts.Direct.LRem(ctx, "ids", 0, "vip1")
			parts.Direct.HSet(ctx, "h:none", "e1", "v")
			if got, err := rdb.Sort(ctx, "ids", &redis.Sort{Alpha: true, Get: []string{"#", "h:*->e1", "h:*->no"}}).Result(); !slices.Equal(got, []string{"none", "v", ""}) {
				t.Errorf("%s: SORT over ordinary keys = %q, %v", version, got, err)
			}
		}
	})
}

func TestAScriptThatWasLoadedPastTheDoor(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		parts := newInParts(t, servers)
		harmless := redis.NewScript("return redis.call('incr', 'n')")
		redistest.Must(t, harmless.Load(ctx, parts.Direct))
		redistest.Must(t, harmless.EvalSha(ctx, open(t, servers, enforcedRules), nil, "h:vip1"))
		key, rdb := parts.key("h"), open(t, servers, enforcedRules)
		for name, use := range undeclaredUses {
			script := redis.NewScript(use.body)
			redistest.Must(t, script.Load(ctx, parts.Direct))
			if err := script.Run(ctx, rdb, nil, use.arg).Err(); !isRefusal(err) || !parts.intact(key) {
				t.Errorf("a script with %s: %v, want a refusal", name, err)
			}
		}
		redistest.Eventually(t, "a client that never sends the text gets through", func() bool { return harmless.EvalSha(ctx, rdb, nil).Err() == nil })
	})
}

func TestAWatchedScriptBehavesAsBefore(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		for _, version := range []redistest.Version{redistest.Redis62, redistest.Default, redistest.Redis88, redistest.Valkey91} {
			servers, ctx := splittest.Standalone(version.Start(t)), t.Context()
			direct, rdb := servers.Client(), open(t, servers, enforcedRules)
			direct.Set(ctx, "text", "v", 0)
			for _, body := range []string{
				"return {#KEYS, #ARGV, ARGV[1], 1.9, -3, true, false, 'a\\r\\nb', redis.status_reply('fine'), nil, 2}", "return", "return send('ping') -- the end",
				"send('hlen', 'h:1') return {1.9, true, false, 'a\\r\\nb\\0', redis.status_reply('fine'), {{}}, nil, 2}", "send('hlen', 'h:1')",
				"send('hlen', 'h:1') return string.rep('x', 100000)", "send('hlen', 'h:1') return redis.error_reply('MINE oh')",
				"\n\nlocal n = send('incr', 'text')\nreturn n", "return redis.pcall('incr', 'text')", "return {pcall(send, 'incr', 'text')}",
				"\nreturn nothing", "error('mine')", "return (", "redis.setresp(3) send('hlen', 'h:1') return {true, {double = 1.5}}",
				"return redis.sha1hex('')", "return server.call('get', 'text')", "#!lua flags=no-writes\nlocal n = send('del', 'text')",
			} {
				if strings.Contains(body, "server.") && version != redistest.Valkey91 {
					continue
				}
				shebang, rest, found := strings.Cut(body, "no-writes\n")
				if body = "local send = redis.call " + body; found {
					body = shebang + "no-writes\nlocal send = redis.call " + rest
				}
				got, err := rdb.Eval(ctx, body, []string{"k"}, "a").Result()
				exists := direct.ScriptExists(ctx, redis.NewScript(body).Hash()).Val()
				bySum, sumErr := rdb.EvalSha(ctx, redis.NewScript(body).Hash(), []string{"k"}, "a").Result()
				want, wantErr := direct.Eval(ctx, body, []string{"k"}, "a").Result()
				compiles := direct.ScriptExists(ctx, redis.NewScript(body).Hash()).Val()[0]
				if fmt.Sprintf("%#v %v", got, err) != fmt.Sprintf("%#v %v", want, wantErr) || exists[0] != compiles {
					t.Errorf("%s: %q = %.90v, %v, loaded %v; want %.90v, %v", version, body, got, err, exists, want, wantErr)
				}
				if compiles && fmt.Sprintf("%#v %v", bySum, sumErr) != fmt.Sprintf("%#v %v", want, wantErr) {
					t.Errorf("%s: EVALSHA of %q = %.90v, %v; want %.90v, %v", version, body, bySum, sumErr, want, wantErr)
				}
			}
			script := redis.NewScript("local send = redis.call return send('incr', KEYS[1])")
			redistest.Must(t, script.Load(ctx, rdb))
			cmds, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
				script.EvalSha(ctx, p, []string{"n"})
				script.EvalSha(ctx, p, []string{"n"})
				return p.Get(ctx, "n").Err()
			})
			if err != nil || cmds[2].(*redis.StringCmd).Val() != "2" {
				t.Errorf("%s: a pipeline of EVALSHA gave %v, %v", version, cmds, err)
			}
			redistest.Must(t, direct.ScriptFlush(ctx))
			redistest.Must(t, script.Load(ctx, direct))
			redistest.Must(t, direct.ACLSetUser(ctx, "default", "-eval"))
			redistest.Must(t, script.EvalSha(ctx, rdb, []string{"n"}))
			redistest.Must(t, rdb.ScriptFlush(ctx))
			if err := script.EvalSha(ctx, rdb, []string{"n"}).Err(); !redis.HasErrorPrefix(err, "NOSCRIPT") {
				t.Errorf("%s: EVALSHA after SCRIPT FLUSH: %v", version, err)
			}
		}
	})
}

func TestAScriptOnAClusterIsWatched(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Cluster(redistest.StartCluster(t, 3, 0)), t.Context()
	splitHash(t, splittest.NewOperator(t, servers), "h:{0}", config.Spread)
	for i, open := range []door{viaHook, viaProxy} {
		rdb, script := open(t, servers, enforcedRules), redis.NewScript(fmt.Sprint("return redis.call('hlen', ('H:'):lower() .. KEYS[1]) --", i))
		redistest.Must(t, script.Load(ctx, rdb))
		for tag := range 10 {
			if err := script.EvalSha(ctx, rdb, []string{fmt.Sprintf("{%d}", tag)}).Err(); tag == 0 && !isRefusal(err) || tag > 0 && err != nil {
				t.Errorf("h:{%d}: %v, want only the split key refused", tag, err)
			}
		}
	}
}

func TestAnUndeclaredKeyKeepsASplitFromStarting(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		op, rdb := splittest.NewOperator(t, servers), open(t, servers, "rules:\n- {match: 'h:free*', owner: team}"+fmt.Sprintf(wideRules, "enforce"))
		shape, use := plan.Shape{Type: "hash", Buckets: 4, Lanes: 4, Placement: config.Together}, undeclaredUses["a computed name"]
		splittest.Fill(t, op.Direct, "h:vip1", "hash", 3)
		splittest.Fill(t, op.Direct, "h:free", "hash", 3)
		redistest.Must(t, rdb.Eval(ctx, use.body, nil, "eerf:h"))
		redistest.Must(t, rdb.Eval(ctx, "local send = redis.call return send('sadd', 'names', ARGV[1])", nil, "h:vip1"))
		if n := rdb.Stats().Observed; n != 0 {
			t.Errorf("%d reports of an exempt key or a value", n)
		}
		redistest.Must(t, rdb.Eval(ctx, use.body, nil, use.arg))
		reported(t, op.Direct, "the undeclared key", func(r clients.Report) bool { return len(r.Refusals) == 1 && r.Refusals[0].Undeclared })
		m := op.With(migrate.Options{})
		_, err := m.Begin(ctx, "h:vip1", shape)
		splittest.WantError(t, err, "has sent EVAL for h:vip1", "without declaring it")
		_, err = m.Begin(ctx, "h:free", shape)
		splittest.WantError(t, err, "by the earlier rule")

		done := make(chan struct{})
		defer close(done)
		go func() {
			for {
				select {
				case <-done:
					return
				case <-time.After(10 * time.Millisecond):
					rdb.Eval(ctx, use.body, nil, use.arg)
				}
			}
		}()
		redistest.Eventually(t, "the sample counts the script", func() bool {
			return strings.Contains(fmt.Sprint(m.CheckStrangers(ctx, migrate.Subject{Name: "h:vip1"}, 200*time.Millisecond)), "h:vip1 in a script")
		})
	})
}

func TestWhatNoDoorCanWatchKeepsASplitFromStarting(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		op, shape := splittest.NewOperator(t, servers), plan.Shape{Type: "hash", Buckets: 4, Lanes: 4, Placement: config.Together}
		splittest.Fill(t, op.Direct, "h:vip1", "hash", 3)
		rdb := open(t, servers, enforcedRules)
		wantUnwatched := func(what string) {
			t.Helper()
			reported(t, op.Direct, what, func(r clients.Report) bool { return len(r.Unwatched) > 0 && strings.Contains(r.Unwatched[0], what) })
			splittest.WantError(t, op.With(migrate.Options{}).Check(ctx, "h:vip1", shape), what, "--force")
		}
		past := redis.NewScript("return redis.call('hset', 'h:' .. ARGV[1], 'f', 1)")
		redistest.Must(t, past.Load(ctx, op.Direct))
		redistest.Must(t, past.EvalSha(ctx, rdb, nil, "other"))
		wantUnwatched(past.Hash())
		redistest.Must(t, past.Load(ctx, rdb))
		reported(t, op.Direct, "the text", func(r clients.Report) bool { return len(r.Unwatched) == 0 })

		redistest.Must(t, op.Direct.FunctionLoad(ctx, "#!lua name=l\nredis.register_function('f', function(k, a) return redis.call('hlen', cjson.decode(a[1]).key) end)"))
		redistest.Must(t, rdb.FCall(ctx, "f", nil, `{"key":"h:vip1"}`))
		wantUnwatched("the function f")
		redistest.Must(t, rdb.Eval(ctx, "return _G.redis.call('hlen', 'h:vip1')", nil))
		wantUnwatched("cannot wrap")
	})
}

func TestADoorThatStartsLaterFailsNoScript(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		parts := newInParts(t, servers)
		parts.key("h")
		seen, past := redis.NewScript("return redis.call('incr', KEYS[1])"), redis.NewScript("return redis.call('decr', KEYS[1])")
		first := open(t, servers, enforcedRules)
		redistest.Must(t, seen.Load(ctx, first))
		redistest.Must(t, seen.EvalSha(ctx, first, []string{"n"}))
		redistest.Eventually(t, "the text is shared", func() bool { return parts.Direct.Exists(ctx, "kt:script:"+seen.Hash()).Val() == 1 })
		later := open(t, servers, enforcedRules)
		redistest.Must(t, seen.EvalSha(ctx, later, []string{"n"}))

		// This is how redis-py sends a script in a pipeline.
		redistest.Must(t, past.Load(ctx, parts.Direct))
		if !redistest.Must(t, past.Exists(ctx, later)).Val()[0] {
			redistest.Must(t, past.Load(ctx, later))
		}
		redistest.Must(t, past.EvalSha(ctx, later, []string{"n"}))
		if found := redistest.Must(t, past.Exists(ctx, later)).Val(); !found[0] {
			t.Error("SCRIPT EXISTS denies a script that has been loaded")
		}
	})
}
