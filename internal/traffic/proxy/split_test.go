package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy"
	"github.com/keytamer-dev/keytamer/internal/traffic/proxy/proxytest"
)

var (
	profiles = splittest.Enforce("profile:*", "hash", config.Together)
	shape    = plan.Shape{Type: "hash", Buckets: 16, Lanes: 4, Placement: config.Together}
)

func splitProfiles(t *testing.T, servers splittest.Servers, keys ...string) *splittest.Operator {
	op := splittest.NewOperator(t, servers)
	for _, key := range keys {
		splittest.Fill(t, op.Direct, key, "hash", 300)
		op.Begin(key, shape)
		op.Complete(key)
	}
	return op
}

func TestSplitKeys(t *testing.T) {
	t.Parallel()
	servers := splittest.Cluster(redistest.StartCluster(t, 3, 0))
	op := splitProfiles(t, servers, "profile:1", "profile:2")
	p := plain(t, servers.URL)
	w := dial(t, p.Addr)
	w.want("hget profile:1 e7", "-WRONGTYPE", "hset profile:3 f v", ":1", "set s v", "+OK")
	if err := p.Reload(profiles); err != nil {
		t.Fatal(err)
	}
	redistest.Eventually(t, "the proxy has reported", func() bool { return op.Check(t.Context(), "profile:3", shape) == nil })

	w.send("hget profile:1 e7", "get s", "hincrby profile:1 e7 1", "hget profile:3 f", "hlen profile:1", "exists profile:1 s profile:3 none")
	w.expect("$1 7", "$1 v", ":8", "$1 v", ":300", ":3")
	w.want("hello 3", "%", "hgetall profile:1", "%300 ", "hgetall profile:3", "%1 ", "hget profile:1 none", "_", "hello 2", "*")
	w.want("multi", "+OK", "hincrby profile:1 e7 1", "+QUEUED", "hget profile:1 e8", "+QUEUED", "exec", "*2 :9 $1 8")
	w.want("multi", "+OK", "hset profile:3 g v", "+QUEUED", "hscan profile:3 0", "+QUEUED", "exec", "-KTREFUSED")
	w.want("multi", "+OK", "hset profile:3 g v", "+QUEUED", "hget profile:3 g", "+QUEUED", "exec", "*2 :1 $1 v")
	w.want("set profile:1 v", "-KTREFUSED", "watch profile:1", "-KTREFUSED", "keys *", "*4 ")
	for options, want := range map[string][]string{
		"":            {"profile:1", "profile:2", "profile:3", "s"},
		"type hash":   {"profile:1", "profile:2", "profile:3"},
		"TYPE string": {"s"},
	} {
		if got := scanAll(w, options); !slices.Equal(got, want) {
			t.Errorf("SCAN %s gave %q, want %q", options, got, want)
		}
	}
	w.want("del profile:2 s profile:3", ":3", "keys *", "*1 $9 profile:1")

	if err := p.Reload(config.Config{Rules: []config.Rule{{}}}); err == nil {
		t.Error("a rule without a pattern was taken")
	}
	w.want("hget profile:1 e7", "$1 9")
}

func grant(write bool) string { return strings.Join(proxy.Grant("profile:*", write), " ") }

func TestRightsOnSplitKeys(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	op := splitProfiles(t, splittest.Standalone(server), "profile:1", "profile:2")
	p := proxytest.Start(t, server.URL(), profiles, proxy.Options{})
	admin := dial(t, p.Addr)
	const parts = "(~kt:* +@all) (~kt:* ~profile:* +eval +evalsha)" // whatever these users may do to buckets must not count
	admin.want("acl setuser app on >p ~profile:* +@hash +expire +set +del +persist "+grant(true), "+OK",
		"acl setuser viewer on >p %R~profile:* +hget +hgetall +hlen +hscan +ttl "+grant(false), "+OK",
		"acl setuser one on >p ~profile:1 +@all "+parts, "+OK",
		"acl setuser reader on >p ~* +@all -hset -exec", "+OK",
		"acl setuser nomulti on >p ~profile:1 +@all -multi "+parts, "+OK",
		"hget profile:1 e1", "$1 1", "hget profile:2 e1", "$1 1")
	as := func(user string) *wire {
		w := dial(t, p.Addr)
		w.want("auth "+user+" p", "+OK")
		return w
	}
	for _, user := range []string{"one", "nomulti"} {
		w := as(user)
		w.want("hget profile:1 e1", "$1 1", "hget profile:2 e1", "-NOPERM", "del profile:1 profile:2", "-NOPERM")
		w.send("hset profile:2 e1 x", "hset profile:1 new v", "hlen profile:2")
		w.expect("-NOPERM", ":", "-NOPERM")
	}
	as("one").want("multi", "+OK", "hset profile:2 e1 x", "-NOPERM", "exec", "-EXECABORT")
	reader := as("reader")
	reader.want("hget profile:2 e1", "$1 1", "hset profile:2 e1 x", "-NOPERM", "multi", "+OK", "hdel profile:2 e1", "+QUEUED", "exec", "-EXECABORT")
	admin.want("hget profile:2 e1", "$1 1", "acl setuser reader -hlen", "+OK")
	reader.want("hlen profile:2", "-NOPERM", "hexists profile:2 e1", ":1")
	dial(t, server.Addr).want("acl setuser reader -hexists", "+OK")
	reader.await("hexists profile:2 e1", "NOPERM")

	app, viewer, count := as("app"), as("viewer"), 0
	use := func() {
		count++
		app.want("hincrby profile:4 n 1", fmt.Sprint(":", count, " "), "hset profile:4 a 1 b 2", ":2", "hdel profile:4 a b", ":2",
			"hlen profile:4", ":301", "hgetall profile:4", "*602 ", "hscan profile:4 0", "*2", "expire profile:4 9999", ":1")
		viewer.want("hget profile:4 e7", "$1 7", "hgetall profile:4", "*602 ", "hset profile:4 e7 x", "-NOPERM", "del profile:4", "-NOPERM")
		viewer.want("hlen profile:4", ":301", "hscan profile:4 0", "*2", "ttl profile:4", ":")
		for _, part := range op.Keys("kt:{*}:*:b0:profile:4") {
			viewer.want("hset "+part+" e7 x", "-NOPERM", "del "+part, "-NOPERM",
				"eval redis.call('del',KEYS[1]) 1 "+part, "-ERR", "eval redis.call('hset',ARGV[1],'e7','x') 0 "+part, "-ERR")
		}
	}
	splittest.Fill(t, op.Direct, "profile:4", "hash", 300)
	use()
	op.Begin("profile:4", shape)
	use()
	op.Copy("profile:4")
	op.Read("profile:4", 50)
	use()
	op.Complete("profile:4")
	use()
	app.want("del profile:4", ":1")
	if left := op.Keys("*profile:4"); len(left) > 0 {
		t.Errorf("DEL left %q", left)
	}
}

func TestGrantOpensOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	server := redistest.Redis88.Start(t)
	op, admin := splitProfiles(t, splittest.Standalone(server), "admin:profile:1", "7:profile:1"), dial(t, server.Addr)
	var rules config.Config
	for _, kind := range []string{"hash", "set", "zset"} {
		key := "profile:" + kind
		rules.Rules = append(rules.Rules, splittest.Enforce(key, kind, config.Together).Rules...)
		splittest.Fill(t, op.Direct, key, kind, 300)
		op.Begin(key, plan.Shape{Type: kind, Buckets: 16, Lanes: 4, Placement: config.Together})
		op.Complete(key)
	}
	const own = " on >p ~profile:* +hget +sismember +smembers +zscore +zrange +zrank "
	admin.want("acl setuser app"+own+"+sadd +zincrby "+grant(true), "+OK", "acl setuser viewer"+own+grant(false), "+OK")
	p := proxytest.Start(t, server.URL(), rules, proxy.Options{})
	for _, user := range []string{"app", "viewer"} {
		w := dial(t, p.Addr)
		w.want("auth "+user+" p", "+OK", "hget profile:hash e7", "$1 7", "sismember profile:set e7", ":1", "zscore profile:zset e7", "$1 7",
			"smembers profile:set", "*30", "zrange profile:zset 0 1", "*2 $2 e0 $2 e1", "zrank profile:zset e7", ":7")
		if user == "app" {
			w.want("sadd profile:set new", ":1", "zincrby profile:zset 1 e299", "$3 300")
		}
		w.want("keys *", "-NOPERM", "scan 0", "-NOPERM", "randomkey", "-NOPERM")
		for _, other := range slices.Concat(op.Keys("kt:{*:b0:*:profile:1"), op.Keys("kt:index:*")) {
			w.want("hgetall "+other, "-NOPERM", "smembers "+other, "-NOPERM", "del "+other, "-NOPERM", "eval return(redis.call('exists',KEYS[1])) 1 "+other, "-")
		}
	}
	last := keyname.Part{Tag: "a", Layout: op.Anchor("profile:hash").Old.ID, Role: keyname.Bucket, Number: bucket.MaxBuckets - 1, Key: "profile:1"}
	admin.want("acl dryrun app hset "+last.String()+" f v", "+OK")
	for _, pattern := range []string{"", "a b", "a)"} {
		if proxy.CheckGrant(pattern) == nil {
			t.Errorf("the pattern %q passes", pattern)
		}
	}
}

func TestAGrantedUserNeedsNoRightsForTheKeysDeadline(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	op, admin := splitProfiles(t, splittest.Standalone(server), "profile:1"), dial(t, server.Addr)
	rules := splittest.Enforce("profile:*", "hash", config.Together)
	rules.Rules[0].Guard = &config.Guard{TTL: config.Lifetime(time.Hour)}
	admin.want("acl setuser app on >p ~profile:* +hset "+grant(true), "+OK", "acl setuser viewer on >p ~profile:* +hget "+grant(false), "+OK")
	p := proxytest.Start(t, server.URL(), rules, proxy.Options{})
	dial(t, p.Addr).want("auth app p", "+OK", "hset profile:1 new v", ":1")
	if op.Anchor("profile:1").ExpireAt == 0 {
		t.Error("the write has left the key without a TTL")
	}
	viewer := dial(t, p.Addr)
	viewer.want("auth viewer p", "+OK", "hget profile:1 new", "$1 v")
	_, a, err := op.Store().Expire(ctx, op.Anchor("profile:1"), form.Expiry{Kind: form.ExpireIn, Ms: 200})
	op.Must(err)
	redistest.Eventually(t, "the deadline has passed", func() bool { return op.Direct.Time(ctx).Val().UnixMilli() > a.ExpireAt })
	viewer.want("hget profile:1 new", "$-1")
}

func TestAGrantedUsersTransactionRunsWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	op, admin := splitProfiles(t, splittest.Standalone(server), "profile:1"), dial(t, server.Addr)
	rules := splittest.Enforce("profile:*", "hash", config.Together)
	rules.Rules[0].Guard = &config.Guard{TTL: config.Lifetime(time.Hour)}
	const own = " on >p ~profile:* ~count +@hash +@transaction +incr +unlink +expire "
	admin.want("acl setuser writer"+own+grant(true), "+OK", "acl setuser owner"+own+"+set +del +persist "+grant(true), "+OK")
	p := proxytest.Start(t, server.URL(), rules, proxy.Options{})
	exec := func(user, want string, commands ...string) {
		t.Helper()
		w := dial(t, p.Addr)
		w.want("auth "+user+" p", "+OK", "hexists profile:1 e1", ":1", "multi", "+OK")
		for _, command := range commands {
			w.want(command, "+QUEUED")
		}
		w.want("exec", want)
	}
	exec("writer", "-NOPERM to delete", "hset profile:1 a 1", "unlink profile:1")
	exec("writer", "-NOPERM to delete", "hset profile:1 a 1", "expire profile:1 100")
	exec("writer", "-NOPERM", "hset profile:1 a 1", "incr count")
	exec("writer", "*2 :1 :301", "hset profile:1 a 1", "hlen profile:1")
	if op.Anchor("profile:1").ExpireAt == 0 {
		t.Error("the transaction has left the key without a TTL")
	}
	exec("owner", "*3 :1 :1 :1", "hset profile:1 b 1", "del profile:1", "hset profile:1 c 1")
	if left := op.Keys("kt:{*:profile:1"); len(left) > 0 {
		t.Errorf("DEL left %q", left)
	}
	// The guard's TTL on ordinary keys needs +pexpire, and the writes stand without it.
	redistest.Must(t, op.Direct.HSet(t.Context(), "profile:1", "e1", 1))
	exec("writer", "*2 :1 :1", "hset profile:2 a 1", "hset profile:3 a 1")
}

func TestAGrantedUserPopsTheLastMemberOfAKeyWithADeadline(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	op := splittest.NewOperator(t, splittest.Standalone(server))
	splittest.Fill(t, op.Direct, "profile:1", "zset", 1)
	redistest.Must(t, op.Direct.Expire(t.Context(), "profile:1", time.Hour))
	op.Begin("profile:1", plan.Shape{Type: "zset", Buckets: 4, Lanes: 4})
	op.Complete("profile:1")
	dial(t, server.Addr).want("acl setuser worker on >p ~profile:* +zpopmin "+grant(true), "+OK")
	p := proxytest.Start(t, server.URL(), splittest.Enforce("profile:*", "zset", config.Together), proxy.Options{})
	dial(t, p.Addr).want("auth worker p", "+OK", "zpopmin profile:1", "*2 $2 e0 $1 0")
	if op.Anchor("profile:1").ExpireAt != 0 {
		t.Error("the empty key has kept its TTL")
	}
}

func TestReloadKeepsTheRuleOfASplitKey(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	op := splitProfiles(t, splittest.Standalone(server), "profile:1")
	server.SetUser("app", "~*", "+@all") // whose engine is not the proxy's own
	cached := config.Rule{Match: "page:*", Cache: &config.Cache{TTL: config.Duration(time.Minute), MaxEntries: 100, MaxBytes: config.MB}}
	with := func(rules ...config.Rule) config.Config { return config.Config{Rules: append(rules, cached)} }
	p := proxytest.Start(t, server.URL(), with(profiles.Rules[0]), proxy.Options{})
	w := dial(t, p.Addr)
	w.want("auth app app", "+OK", "hget profile:1 e7", "$1 7", "set page:1 v", "+OK", "get page:1", "$1 v")
	op.Must(p.Reload(with(profiles.Rules[0])))
	splittest.WantError(t, p.Reload(with()), "profile:1 is split")
	w.want("hget profile:1 e7", "$1 7", "get page:1", "$1 v")

	op.Begin("profile:1", plan.Shape{Type: "hash", Lanes: shape.Lanes, Placement: config.Together})
	op.Complete("profile:1")
	op.Must(p.Reload(with()))
	w.want("hget profile:1 e7", "$1 7")
}

func TestObserveChangesNoReply(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	rules := config.Config{Rules: []config.Rule{{Match: "k1*", Type: "hash", Split: &config.Split{}}}}
	g := generator{Rand: rand.New(rand.NewPCG(*seed, 9)), rules: true}
	compareStreams(t, g, redistest.Start(t).Addr, proxytest.Start(t, redistest.Start(t).URL(), rules, proxy.Options{}).Addr, *episodes)
}
