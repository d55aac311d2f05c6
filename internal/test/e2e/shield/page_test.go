package shield

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

const pagingRules = `rules: [{match: "p:*", guard: {ttl: forever, warn_elements: 100, whole_reads: page, long_removals: batch}}]`

// add sends a command with the arguments that each gives for the numbers below n.
func add(t *testing.T, rdb redis.UniversalClient, head string, n int, each func(i int) []any) {
	t.Helper()
	args := command(head, "")
	for i := range n {
		args = append(args, each(i)...)
	}
	redistest.Must(t, rdb.Do(t.Context(), args...))
}

func item(i int) []any { return []any{fmt.Sprintf("m%05d", i)} }

// fillPaged makes a key of each type. The scores of p:z come in runs of 900, and those of p:lex are all the same.
func fillPaged(t *testing.T, rdb redis.UniversalClient, n int) {
	t.Helper()
	add(t, rdb, "hset p:h", n, func(i int) []any { return append(item(i), i%7) })
	add(t, rdb, "sadd p:s", n, item)
	add(t, rdb, "rpush p:l", n, item)
	add(t, rdb, "zadd p:z", n, func(i int) []any { return append([]any{float64(i/900) / 2}, item(i)...) })
	add(t, rdb, "zadd p:lex", n, func(i int) []any { return append([]any{0}, item(i)...) })
}

func eventOf(app doortest.App, kind clients.Breach) (event clients.GuardEvent) {
	for _, e := range app.Stats().Guards {
		if e.Kind == kind {
			event = e
		}
	}
	return event
}

// outcome returns a command's reply or error, in a form in which the order of a hash or a set does not show.
func outcome(ctx context.Context, rdb redis.UniversalClient, text string) any {
	reply, err := rdb.Do(ctx, command(text, "")...).Result()
	if err != nil {
		return err.Error()
	}
	items, flat := reply.([]any)
	if !flat || !strings.ContainsAny(text[:1], "hs") {
		return reply
	}
	var elements []string
	for element := range slices.Chunk(items, 1+strings.Count(text, "hgetall")) {
		elements = append(elements, fmt.Sprint(element))
	}
	return slices.Sorted(slices.Values(elements))
}

func withProtocol(t *testing.T, server *redistest.Server, protocol int, user string) splittest.Servers {
	return splittest.Servers{URL: server.URL(), Client: func() redis.UniversalClient {
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Protocol: protocol, Username: user, Password: user, ReadTimeout: -1})
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}}
}

func wantRepliesOfPlainReads(t *testing.T, direct redis.UniversalClient, app doortest.App) {
	t.Helper()
	long := []string{"hgetall p:h", "hkeys p:h", "hvals p:h", "smembers p:s",
		"lrange p:l 0 -1", "lrange p:l 7 4500", "lrange p:l -4500 -3", "lrange p:l -4900 4800", "lrange p:l 3 -2500", "lrange p:l -99999 9223372036854775807", "lrange p:l 0 4095",
		"zrange p:z 0 -1", "zrange p:z 5 2000 withscores", "zrange p:z -2000 -5 rev", "zrevrange p:z 10 -10 WITHSCORES", "zrevrange p:z -4000 3000",
		"zrange p:z (0 2 byscore", "zrange p:z (2 0.5 byscore rev limit 3 1700 withscores", "zrangebyscore p:z -inf +inf limit 1000 -1", "zrevrangebyscore p:z inf (1 withscores",
		"zrange p:lex - + bylex", "zrange p:lex [m04000 (m00010 bylex rev", "zrangebylex p:lex (m00010 [m04000 limit 10 2000", "zrevrangebylex p:lex + [m00100"}
	others := []string{"hgetall p:none", "smembers p:none", "lrange p:none 0 -1", "zrange p:none 0 -1 withscores", "hgetall p:small", "hvals p:small",
		"lrange p:l 4990 -1", "lrange p:l -1 0", "lrange p:l 9000 -1", "zrange p:z 4950 -1 withscores", "zrangebyscore p:z 7 9", "zrangebyscore p:z 0 9 limit 4990 -1",
		"zrangebyscore p:z 0 9 limit -1 500", "zrangebylex p:lex + -", "hgetall p:l", "lrange p:h 0 -1", "zrange p:s 0 -1", "hgetall p:h extra", "lrange p:l x -1",
		"zrange p:z 0 -1 limit 0 500", "zrangebyscore p:z x 5", "zrangebylex p:lex a b", "zrangebylex p:lex - + withscores", "zrangebyscore p:z 0 1 rev"}
	redistest.Must(t, direct.HSet(t.Context(), "p:small", "a", 1, "b", 2))
	for i, text := range slices.Concat(long, others) {
		if got, want := outcome(t.Context(), app, text), outcome(t.Context(), direct, text); !cmp.Equal(fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want)) {
			t.Errorf("%s: got %.300s, want %.300s", text, fmt.Sprint(got), fmt.Sprint(want))
		}
		if event := eventOf(app, clients.WholeRead); event.Paged != int64(min(i+1, len(long))) || event.Warned != 0 {
			t.Fatalf("after %s: %+v, want %d paged", text, event, min(i+1, len(long)))
		}
	}
}

func TestPagedReadsAnswerAsPlainOnes(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		for version, protocols := range map[redistest.Version][]int{redistest.Default: {2, 3}, redistest.Redis62: {2}, redistest.Redis88: {3}, redistest.Valkey91: {3}} {
			t.Run(version.String(), func(t *testing.T) {
				server := version.Start(t)
				fillPaged(t, server.Client(), 5000)
				for _, protocol := range protocols {
					servers := withProtocol(t, server, protocol, "")
					wantRepliesOfPlainReads(t, servers.Client(), open(t, servers, pagingRules))
				}
			})
		}
	})
}

func calls(t *testing.T, direct redis.UniversalClient, name string) (n int) {
	t.Helper()
	_, stats, _ := strings.Cut(direct.Info(t.Context(), "commandstats").Val(), "cmdstat_"+name+":calls=")
	_, _ = fmt.Sscanf(stats, "%d", &n) // a command that has never run has no line
	return n
}

func TestPagingKeepsOrderAndLeavesTransactionsAlone(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, app := servers.Client(), open(t, servers, pagingRules)
		fillPaged(t, direct, 3000)
		pipe := app.Pipeline()
		pipe.HSet(ctx, "p:h", "before", 1)
		small, first, members := pipe.HGetAll(ctx, "p:none"), pipe.HGetAll(ctx, "p:h"), pipe.SMembers(ctx, "p:s")
		pipe.HSet(ctx, "p:h", "after", 1)
		second, length := pipe.HKeys(ctx, "p:h"), pipe.HLen(ctx, "p:h")
		pipe.Del(ctx, "p:h")
		third := pipe.HVals(ctx, "p:h")
		_, err := pipe.Exec(ctx)
		got := []int{len(small.Val()), len(first.Val()), len(members.Val()), len(second.Val()), int(length.Val()), len(third.Val())}
		if want := []int{0, 3001, 3000, 3002, 3002, 0}; err != nil || !slices.Equal(got, want) || calls(t, direct, "smembers")+calls(t, direct, "hkeys") != 0 {
			t.Errorf("pipeline: %v, %v, want %v and no whole call", got, err, want)
		}

		redistest.Eventually(t, "a read in a transaction is reported", func() bool {
			before, tx := calls(t, direct, "smembers"), app.TxPipeline()
			members = tx.SMembers(ctx, "p:s")
			if _, err := tx.Exec(ctx); err != nil || len(members.Val()) != 3000 || calls(t, direct, "smembers") != before+1 {
				t.Fatalf("transaction: %d members, %v, want the command as it is", len(members.Val()), err)
			}
			return strings.Contains(eventOf(app, clients.WholeRead).Detail, "in a transaction")
		})
		if n, err := app.Eval(ctx, "return #redis.call('smembers', KEYS[1])", []string{"p:s"}).Int(); n != 3000 {
			t.Errorf("script: %d, %v", n, err)
		}

		warns, scans := open(t, servers, strings.Replace(pagingRules, "ttl:", "mode: warn, ttl:", 1)), calls(t, direct, "sscan")
		redistest.Eventually(t, "mode: warn reports the read", func() bool {
			redistest.Must(t, warns.SMembers(ctx, "p:s"))
			return eventOf(warns, clients.WholeRead).Warned > 0
		})
		if calls(t, direct, "sscan") != scans {
			t.Error("mode: warn has changed a command")
		}
	})
}

// pageGap is a hook that acts before each round trip of a pager, so that every gap between two pages has its writes.
type pageGap struct{ act func() }

func (pageGap) DialHook(next redis.DialHook) redis.DialHook { return next }

func (b pageGap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		b.before(cmd)
		return next(ctx, cmd)
	}
}

func (b pageGap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		b.before(cmds[len(cmds)-1])
		return next(ctx, cmds)
	}
}

func (b pageGap) before(cmd redis.Cmder) {
	args := cmd.Args()
	if len(args) < 4 {
		return
	}
	name, _ := args[0].(*string)
	key, _ := args[3].(*string)
	if name != nil && key != nil && *name == "evalshA" && strings.HasPrefix(*key, "p:") {
		b.act()
	}
}

// disturbed returns an app for which act runs before each call of a paged command, with the number of that call.
func disturbed(t *testing.T, servers splittest.Servers, yaml string, act func(call int)) doortest.App {
	app, n := viaHook(t, servers, yaml), 0
	app.AddHook(pageGap{func() {
		n++
		act(n)
	}})
	return app
}

// churn changes the elements of a key that fillPaged has made, but for those whose number is even and between 2,000 and 18,000.
func churn(ctx context.Context, direct redis.UniversalClient, key string, random *rand.Rand) {
	pipe := direct.Pipeline()
	for range 1 + random.IntN(20) {
		odd, fresh := item(2*random.IntN(10_000) + 1)[0], fmt.Sprint("new", random.Int64())
		choices := map[string][][]any{
			"p:h": {{"hdel", key, odd}, {"hset", key, fresh, 1}},
			"p:s": {{"srem", key, odd}, {"sadd", key, fresh}},
			"p:l": {{"lpush", key, fresh}, {"rpush", key, fresh}, {"lpop", key}, {"rpop", key}, {"lrem", key, 1, odd}, {"linsert", key, "before", odd, fresh}},
			"p:z": {{"zrem", key, odd}, {"zadd", key, float64(random.IntN(24)) / 2, fresh}, {"zpopmin", key}, {"zpopmax", key}},
		}[key]
		pipe.Do(ctx, choices[random.IntN(len(choices))]...)
	}
	_, _ = pipe.Exec(ctx) // the test may be over
}

func wantSteadyElements(t *testing.T, app doortest.App, text string) {
	t.Helper()
	got, err := app.Do(t.Context(), command(text, "")...).StringSlice()
	if strings.Contains(text, "rev") {
		slices.Reverse(got)
	}
	sorted := slices.Sorted(slices.Values(got))
	if err != nil || len(slices.Compact(slices.Clone(sorted))) != len(got) {
		t.Fatalf("%s: %v, or an element comes twice", text, err)
	}
	for i := 2000; i < 18_000; i += 2 {
		if _, found := slices.BinarySearch(sorted, item(i)[0].(string)); !found {
			t.Fatalf("%s lacks element %d", text, i)
		}
	}
	old := slices.DeleteFunc(got, func(name string) bool { return name[0] != 'm' })
	if strings.ContainsAny(text[:1], "lz") && !slices.IsSorted(old) {
		t.Fatalf("%s is out of order", text)
	}
}

var churnedReads = []string{"hkeys p:h", "smembers p:s", "lrange p:l 0 -1", "lrange p:l 5 -5", "zrange p:z 0 -1", "zrevrange p:z 1 -2", "zrangebyscore p:z 0.5 10"}

func TestPagedReadsWithWritesBetweenAllPages(t *testing.T) {
	t.Parallel()
	servers := standalone(t)
	direct, random, key := servers.Client(), rand.New(rand.NewPCG(1, 1)), ""
	fillPaged(t, direct, 20_000)
	app := disturbed(t, servers, pagingRules, func(int) { churn(t.Context(), direct, key, random) })
	for range 3 {
		for _, text := range churnedReads {
			key = strings.Fields(text)[1]
			wantSteadyElements(t, app, text)
		}
	}
	if event := eventOf(app, clients.WholeRead); event.Warned != 0 {
		t.Errorf("a read was not paged: %+v", event)
	}
}

func TestPagedReadsBesideAWriter(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers := splittest.Cluster(redistest.StartCluster(t, 2, 0))
		direct, app, random := servers.Client(), open(t, servers, pagingRules), rand.New(rand.NewPCG(2, 2))
		fillPaged(t, direct, 20_000)
		for _, text := range churnedReads {
			var over atomic.Bool
			done := make(chan struct{})
			go func() {
				defer close(done)
				for i := 0; i < 200 && !over.Load(); i++ { // more might pop the steady elements
					churn(t.Context(), direct, strings.Fields(text)[1], random)
				}
			}()
			wantSteadyElements(t, app, text)
			over.Store(true)
			<-done
		}
	})
}

func TestPagedReadsOfKeysThatMisbehave(t *testing.T) {
	t.Parallel()
	servers, ctx := standalone(t), t.Context()
	direct := servers.Client()
	do := func(text string) { redistest.Must(t, direct.Do(ctx, command(text, "")...)) }
	at := func(when int, texts ...string) func(int) {
		return func(call int) {
			for i := 0; call == when && i < len(texts); i++ {
				do(texts[i])
			}
		}
	}
	always := func(text string) func(int) { return func(int) { do(text) } }
	for _, c := range []struct {
		name, read string
		act        func(call int)
		why        string // empty if it is paged
	}{
		{"a hash is deleted", "hgetall p:h", at(3, "del p:h"), ""},
		{"a hash becomes a string", "hgetall p:h", at(3, "set p:h v"), ""},
		{"a sorted set is deleted", "zrange p:z 1 -1", at(3, "del p:z"), ""},
		{"a member jumps behind the place", "zrange p:z 0 -1 withscores", at(3, "zadd p:z -1 m08000"), ""},
		{"a member jumps past the end", "zrevrangebyscore p:z +inf -inf", at(3, "zadd p:z -1 m00500"), ""},
		{"a member jumps within a range", "zrangebyscore p:z 0.5 4", at(3, "zadd p:z 0.5 m08000"), ""},
		{"a member jumps before the first of a range", "zrevrangebyscore p:z 4.2 0.5 withscores", at(3, "zadd p:z 4.1 m01000"), ""},
		{"a member jumps within a range by rank", "zrange p:z 0 8500 withscores", at(3, "zadd p:z -0.1 m08000"), ""},
		{"a member jumps after an offset", "zrangebyscore p:z 0 9 limit 10 8000", at(3, "zadd p:z 0.25 m07000"), ""},
		{"two members swap", "zrangebyscore p:z 0.5 4", at(3, "zadd p:z 0.6 m07300 4 m01000"), ""},
		{"a member takes the place of one that goes", "zrangebyscore p:z 0.5 4", at(3, "zrem p:z m01000", "zadd p:z 0.5 m08000"), ""},
		{"a member jumps in a small share of the key", "zrangebyscore p:wide 100 (1300 withscores", at(3, "zadd p:wide 100.1 m01200"), ""},
		{"one jumps in the top of a large key", "zrevrange p:wide 0 1199", at(3, "zadd p:wide 1e6 m19000"), ""},
		{"a bound that only the server can read", "zrangebyscore p:z 0x0 0x4", at(3, "zadd p:z 0 m08000"), ""},
		{"a range shrinks as the set grows", "zrangebyscore p:z 0 3", at(3, "zrem p:z m06000", "zadd p:z 9 new"), ""},
		{"consumers overtake the reader", "lrange p:l 0 -1", at(2, "ltrim p:l 7000 -1"), ""},
		{"still equal items", "lrange p:same 0 -1", at(0), ""},
		{"moving equal items", "lrange p:same 0 -1", always("lpush p:same x"), "items repeat"},
		{"a cycle loses one turn", "lrange p:cycle 0 -1", at(3, "ltrim p:cycle 500 -1"), ""},
		{"names among different scores", "zrangebylex p:z - +", at(0), "different scores"},
	} {
		t.Run(c.name, func(t *testing.T) {
			do("flushall")
			fillPaged(t, direct, 9000)
			add(t, direct, "rpush p:same", 9000, func(int) []any { return []any{"x"} })
			add(t, direct, "rpush p:cycle", 9000, func(i int) []any { return item(i % 500) })
			if strings.Contains(c.read, "p:wide") {
				add(t, direct, "zadd p:wide", 20_000, func(i int) []any { return append([]any{i}, item(i)...) })
			}
			app := disturbed(t, servers, pagingRules, c.act)
			if got, want := outcome(ctx, app, c.read), outcome(ctx, direct, c.read); fmt.Sprint(got) != fmt.Sprint(want) {
				t.Errorf("got %.200s, want %.200s", fmt.Sprint(got), fmt.Sprint(want))
			}
			if event := eventOf(app, clients.WholeRead); (event.Warned > 0) != (c.why != "") || !strings.Contains(event.Detail, c.why) {
				t.Errorf("%+v, want the reason %q", event, c.why)
			}
		})
	}
}

// A member that only rises stays ahead of each pass that goes downwards.
func TestAPagedRangeHasAMemberThatKeepsRising(t *testing.T) {
	t.Parallel()
	servers, ctx := standalone(t), t.Context()
	direct := servers.Client()
	add(t, direct, "zadd p:z", 30_000, func(i int) []any { return append([]any{i}, item(i)...) })
	next := 0
	app := disturbed(t, servers, pagingRules, func(int) {
		next++
		direct.ZAdd(ctx, "p:z", redis.Z{Member: item(next)[0], Score: 1499.5})
	})
	if got, err := app.ZRevRangeByScore(ctx, "p:z", &redis.ZRangeBy{Min: "0", Max: "(1500"}).Result(); len(got) != 1500 {
		t.Errorf("%d members, %v, want 1,500", len(got), err)
	}
}

func TestAScanStartsAgainOnAnotherServerProcess(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	direct := server.Client()
	fillPaged(t, direct, 9000)
	redistest.Must(t, direct.Save(t.Context()))
	server.SetUser("noinfo", "~*", "+@all", "-info")
	for _, user := range []string{"", "noinfo"} {
		app := disturbed(t, withProtocol(t, server, 3, user), pagingRules, func(call int) {
			if call != 8 {
				return
			}
			if err := server.Restart(t.Context()); err != nil {
				t.Error(err)
			}
			server.SetUser("noinfo", "~*", "+@all", "-info")
		})
		if members, err := app.SMembers(t.Context(), "p:s").Result(); len(members) != 9000 {
			t.Errorf("as %q: %d members, %v", user, len(members), err)
		}
	}
}

func TestPagesOfHugeElementsAreShort(t *testing.T) {
	t.Parallel()
	servers, ctx, trips := standalone(t), t.Context(), 0
	direct, app := servers.Client(), disturbed(t, servers, pagingRules, func(int) { trips++ })
	huge := func(i int) string { return fmt.Sprint(i, strings.Repeat("v", 200<<10)) }
	add(t, direct, "hset p:h", 40, func(i int) []any { return []any{i, huge(i)} })
	add(t, direct, "rpush p:l", 40, func(i int) []any { return []any{huge(i)} })
	add(t, direct, "zadd p:z", 40, func(i int) []any { return []any{0, huge(i)} })
	for _, text := range []string{"hvals p:h", "lrange p:l 0 -1", "zrange p:z 0 -1"} {
		trips = 0
		if !cmp.Equal(outcome(ctx, app, text), outcome(ctx, direct, text)) || trips < 10 {
			t.Errorf("%s differs, or has taken only %d round trips", text, trips)
		}
	}
}

func TestPagingBesideACacheAndASplit(t *testing.T) {
	redistest.Slow(t)
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, app := servers.Client(), open(t, servers, `rules:
- {match: "p:h", type: hash, split: {mode: enforce}, guard: {ttl: forever, warn_elements: 100, whole_reads: page}}
- {match: "p:*", cache: {ttl: 1h, max_entries: 100, max_bytes: 64mb}, guard: {ttl: forever, warn_elements: 100, whole_reads: page}}`)
		fillPaged(t, direct, 3000)
		redistest.Eventually(t, "the cache answers", func() bool {
			for _, text := range []string{"smembers p:s", "zrange p:z 0 -1 withscores"} {
				if !cmp.Equal(outcome(ctx, app, text), outcome(ctx, direct, text)) {
					t.Fatalf("%s differs", text)
				}
			}
			return app.Stats().Caches[0].Hits >= 2
		})
		before := calls(t, direct, "smembers")
		redistest.Must(t, app.SAdd(ctx, "p:s", "new"))
		if n := len(app.SMembers(ctx, "p:s").Val()); n != 3001 || calls(t, direct, "smembers") != before {
			t.Errorf("after a write: %d members, or the cache has loaded them in one call", n)
		}

		want, operator := direct.HGetAll(ctx, "p:h").Val(), splittest.NewOperator(t, servers)
		operator.Begin("p:h", plan.Shape{Type: "hash", Buckets: 8, Lanes: 1, Placement: config.Together})
		operator.Complete("p:h")
		if got, err := app.HGetAll(ctx, "p:h").Result(); !cmp.Equal(got, want) {
			t.Errorf("once split: %d fields, %v", len(got), err)
		}
	})
}

func TestPagingGrantsAndNeedsNoRights(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	direct := server.Client()
	fillPaged(t, direct, 3000)
	base := slices.Concat([]string{"~*", "+multi", "+discard", "+hello", "+ping", "+smembers"}, redistest.DocumentedACL(t, "Guards"))
	server.SetUser("paged", slices.Concat(base, redistest.DocumentedACL(t, "Paging"))...)
	server.SetUser("plain", append(base, "-eval")...)
	p := proxytest.Start(t, server.URL(), load(t, pagingRules), proxy.Options{})
	for user, wholeCalls := range map[string]int{"paged": 0, "plain": 1} {
		throughProxy := redis.NewClient(&redis.Options{Addr: p.Addr, Username: user, Password: user, ReadTimeout: -1})
		defer throughProxy.Close()
		for _, app := range []redis.UniversalClient{throughProxy, viaHook(t, withProtocol(t, server, 3, user), pagingRules)} {
			before := calls(t, direct, "smembers")
			if members, err := app.SMembers(ctx, "p:s").Result(); len(members) != 3000 || calls(t, direct, "smembers")-before != wholeCalls {
				t.Errorf("%s: %d members, %v, want all in %d whole calls", user, len(members), err, wholeCalls)
			}
			if err := app.HGetAll(ctx, "p:h").Err(); !redis.IsPermissionError(err) {
				t.Errorf("%s: HGETALL gives %v, want NOPERM", user, err)
			}
		}
	}
}

func TestAPagedReplyKeepsToTheProxysLimit(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	add(t, server.Client(), "rpush p:l", 3000, func(i int) []any { return []any{fmt.Sprint(i, strings.Repeat("v", 1000))} })
	app := proxytest.Start(t, server.URL(), load(t, pagingRules), proxy.Options{MaxClientBuffer: config.MB}).Client(3)
	if err := app.LRange(t.Context(), "p:l", 0, -1).Err(); !errors.Is(typed(err), form.ErrLimit) {
		t.Errorf("past the limit: %v", err)
	}
	pipe := app.Pipeline()
	for range 8 { // each fits, so they go out one after another
		pipe.LRange(t.Context(), "p:l", 0, 699)
	}
	if _, err := pipe.Exec(t.Context()); err != nil {
		t.Errorf("a pipeline of replies within the limit: %v", err)
	}
}

func TestBatchedRemovalsLeaveWhatPlainOnesDo(t *testing.T) {
	eachDoor(t, func(t *testing.T, open door) {
		servers, ctx := standalone(t), t.Context()
		direct, app := servers.Client(), open(t, servers, pagingRules)
		fillPaged(t, direct, 7000)
		long := []string{"zremrangebyscore z -inf (2", "zremrangebyscore z (0 3", "zremrangebylex lex [m00100 (m05000", "zremrangebylex lex - +"}
		for _, ends := range []string{"0 2999", "3000 -1", "-3000 -1", "0 -3001", "2500 4500", "-4500 -2500", "2500 -2500", "-4500 4500"} {
			long = append(long, "ltrim l "+ends, "zremrangebyrank z "+ends)
		}
		long = append(long, "ltrim l 1 0", "ltrim l 7000 -1", "ltrim l 9000 9001", "ltrim l 0 -9000", "ltrim l -1 -2", "ltrim l -2000 2000", "ltrim l 4000 -4000", "zremrangebyrank z -99999 99999")
		for i, text := range slices.Concat(long, []string{"ltrim l 5 -5", "zremrangebyrank z 0 5", "zremrangebyscore z x 1", "ltrim z 0 1", "ltrim l x 1"}) {
			words := strings.Fields(text)
			read := map[bool]string{true: "lrange", false: "zrange"}[words[1] == "l"]
			var got []string
			for _, key := range []string{"p:copy", "plain"} {
				redistest.Must(t, direct.Copy(ctx, "p:"+words[1], key, 0, true))
				got = append(got, fmt.Sprint(outcome(ctx, app, words[0]+" "+key+" "+words[2]+" "+words[3]), outcome(ctx, direct, read+" "+key+" 0 -1")))
			}
			if batched := eventOf(app, clients.LongRemoval).Paged; got[0] != got[1] || batched != int64(min(i+1, len(long))) {
				t.Fatalf("%s: got %.100s, want %.100s, with %d batched", text, got[0], got[1], batched)
			}
		}
	})
}

func TestABatchedRemovalTakesNoMoreThanItsCount(t *testing.T) {
	t.Parallel()
	servers, ctx := standalone(t), t.Context()
	direct := servers.Client()
	fillPaged(t, direct, 7000)
	pushed := 0
	app := disturbed(t, servers, pagingRules, func(call int) {
		if call > 1 {
			pushed++
			direct.RPush(ctx, "p:l", "new")
		}
	})
	if err := app.LTrim(ctx, "p:l", 7000, -1).Err(); err != nil || pushed == 0 || direct.LLen(ctx, "p:l").Val() != int64(pushed) {
		t.Errorf("%v, with %d of %d new items left", err, direct.LLen(ctx, "p:l").Val(), pushed)
	}
	app = disturbed(t, servers, pagingRules, func(call int) {
		if call == 3 {
			direct.Set(ctx, "p:z", "v", 0)
		}
	})
	if err := app.ZRemRangeByRank(ctx, "p:z", 0, 5000).Err(); err == nil || !strings.Contains(err.Error(), "has stopped after removing") {
		t.Errorf("a removal that fails halfway: %v", err)
	}
}
