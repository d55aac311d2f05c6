package plan_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// script returns traffic that sends some lines of commands on one connection. A line's words are split at spaces, and ~ stands for one.
func (s *site) script(lines ...string) func(context.Context) {
	return func(ctx context.Context) {
		_, _ = s.Direct.Pipelined(ctx, func(pipe redis.Pipeliner) error { // a plan that misses them fails the test
			for _, line := range lines {
				var args []any
				for word := range strings.FieldsSeq(line) {
					args = append(args, strings.ReplaceAll(word, "~", " "))
				}
				pipe.Do(ctx, args...)
			}
			return nil
		})
	}
}

func text(p *plan.Plan) string { return plan.Review{Plan: p}.Sheet().Text() }

// wantRemovalsExplained checks what holds of every plan.
func wantRemovalsExplained(t *testing.T, p *plan.Plan) {
	t.Helper()
	advised := 0
	for _, rung := range p.Ladder {
		if rung.Verdict == plan.Advised {
			advised++
		}
		if rung.Why == "" {
			t.Errorf("the rung %s has no reason", rung.Name)
		}
		for _, action := range rung.Actions {
			words := append(strings.Fields(action.Command), "", "")
			removes := slices.Contains([]string{"trim", "expire", "delete", "archive", "window"}, words[1])
			if removes && action.Loses == "" || strings.Contains(action.Command, "--execute") {
				t.Errorf("%q does not only preview, or does not say what it loses", action.Command)
			}
		}
	}
	if advised > 1 || p.Confidence.Level == "" || p.Confidence.Why == "" {
		t.Errorf("%d rungs are advised, with the confidence %+v", advised, p.Confidence)
	}
	if p.Remedy == plan.AddConsumers && strings.Contains(text(p), `"$URL"`) {
		t.Errorf("a backlog is offered a command:\n%s", text(p))
	}
}

func TestLadder(t *testing.T) {
	const n = 2000
	now := time.Now().Unix()
	daysAgo := func(i int) int64 { return now - int64(n-i)*8640 } // over 200 days, the oldest first
	hash := func(s *site) { s.fill("hset", "k", n, field(8)) }
	list := func(s *site) { s.fill("lpush", "k", n, member) }
	blob := func(s *site) { s.script("setbit k 8000000 1")(s.t.Context()) }
	board := func(s *site) { s.fill("zadd", "k", n, func(i int) []any { return []any{i, fmt.Sprint("user:", i)} }) }
	timeline := func(s *site) { s.fill("zadd", "k", n, func(i int) []any { return []any{daysAgo(i), i} }) }
	feed := func(s *site) {
		s.fill("lpush", "k", n, func(i int) []any { return []any{fmt.Sprintf(`{"id":%d,"at":%d}`, i, daysAgo(i))} })
	}
	dated := func(name string) func(*site) {
		return func(s *site) {
			s.fill("hset", "k", n, func(i int) []any { return []any{i, fmt.Sprintf(`{%q:%d}`, name, daysAgo(i))} })
		}
	}
	stream := func(id func(int) string, then ...string) func(*site) {
		return func(s *site) {
			var lines []string
			for i := range n {
				lines = append(lines, "xadd k "+id(i)+" f v")
			}
			s.script(append(lines, then...)...)(s.t.Context())
		}
	}
	old := func(i int) string { return fmt.Sprint(1000*daysAgo(i), "-0") }
	young := func(i int) string { return fmt.Sprint(1000*now-n+int64(i), "-0") }
	idle := func(s *site) {
		hash(s)
		redistest.Must(s.t, s.Direct.Do(s.t.Context(), "restore", "k", 0, s.Direct.Dump(s.t.Context(), "k").Val(), "replace", "idletime", 40*86400))
	}
	hot := func(fill func(*site)) func(*site) {
		return func(s *site) {
			s.cfg.Hot.Capacity = 100
			fill(s)
		}
	}
	retained := func(retain config.Retain, fill func(*site)) func(*site) {
		return func(s *site) {
			s.cfg.Rules = []config.Rule{{Match: "k*", Retain: &retain}}
			fill(s)
		}
	}
	small := func(s *site) { s.script("set k 1")(s.t.Context()) }

	server := redistest.Redis88.Start(t)
	for _, c := range []struct {
		name    string
		fill    func(*site)
		traffic []string
		remedy  plan.Remedy
		says    string
		ready   bool // for a remedy that splits
	}{
		{"small", small, []string{"get k"}, plan.None, "not hot either", false},
		{"bitmap", blob, []string{"setbit k 7 1", "getbit k 9"}, plan.None, "a few bytes of it at a time", false},
		{"often ranked", hot(board), []string{"zincrby k 1 user:1", "zrevrank k user:1"}, plan.None, "mostly for ZREVRANK, and no stall or skew", false},
		{"one segment", func(s *site) { s.fill("lpush", "k", 200, member) }, nil, plan.None, "which would be as big", false},

		{"blocking pop of a later key", list, []string{"lpush k x", "brpop urgent k 1"}, plan.AddConsumers, "BRPOP", false},
		{"plain pop", list, []string{"lpush k x", "rpop k"}, plan.AddConsumers, "RPOP", false},
		{"pop in a script", board, []string{"eval return~redis.call('zpopmin',ARGV[1],0) 0 k"}, plan.AddConsumers, "ZPOPMIN", false},
		{"read and trim", list, []string{"rpush k x", "lrange k 0 0", "ltrim k 1 -1"}, plan.AddConsumers, "LTRIM", false},
		{"overdue schedule", timeline, []string{"zrangebyscore k -inf +inf limit 0 1", "zrem k none"}, plan.AddConsumers, "read the earliest", false},
		{"future schedule", func(s *site) { s.fill("zadd", "k", n, func(i int) []any { return []any{now + 600 + int64(i), i} }) },
			nil, plan.AddConsumers, "it looks like a backlog", false},
		{"unread stream", stream(old, "xgroup create k g 0"), nil, plan.AddConsumers, "mostly not read", false},
		{"stream with an old pending entry", stream(old, "xgroup create k slow 0", "xreadgroup group slow c count 1 streams k >", "xreadgroup group slow c noack streams k >"),
			nil, plan.AddConsumers, "the group slow", false},

		{"old stream that is read", stream(old, "xgroup create k g $"), nil, plan.Trim, `trim "$URL" k --older-than 1d`, false},
		{"young stream that is read", stream(young, "xgroup create k g $"), nil, plan.Trim, "--keep-last 200\n", false},
		{"stream without groups", stream(old), nil, plan.Rethink, "no group says", false},
		{"expired values", dated("expires_at"), nil, plan.Trim, "--older-than 1d --time json:expires_at", false},
		{"values that are only old", dated("created_at"), nil, plan.Split, "nothing shows that its data is stale", false},
		{"unused", idle, nil, plan.Delete, "--if-idle 30d", false},
		{"unused past its rule's ttl", func(s *site) {
			s.cfg.Rules = []config.Rule{{Match: "k*", Guard: &config.Guard{TTL: config.Lifetime(time.Hour)}}}
			idle(s)
		}, nil, plan.Expire, "--match 'k*' --ttl 1h", false},

		{"longer than its rule retains", retained(config.Retain{KeepLast: 100}, list), nil, plan.Trim, "about 1,900 elements that the rule does not keep", false},
		{"older than its rule retains", retained(config.Retain{OlderThan: config.Duration(time.Hour)}, timeline), nil, plan.Trim, `Its rule "k*" has retain, so keytamer serve trims it every 1h`, false},
		{"within what its rule retains", retained(config.Retain{KeepLast: 5000}, board), nil, plan.Split, "have that keep less", false},
		{"backlog under a rule that retains", retained(config.Retain{KeepLast: 100}, list), []string{"lpush k x", "rpop k"}, plan.AddConsumers, "no trim is safe for this key", false},

		{"points that look like past times", timeline, []string{"zincrby k 1 1", "zrevrange k 0 9"}, plan.Split, "nothing shows that some of it is cold", true},
		{"timeline", timeline, []string{"zrevrange k 0 9"}, plan.Archive, "window deal", false},
		{"timeline that is read throughout", timeline, []string{"zrevrange k 0 9", "zscore k 1"}, plan.Split, "read more than its newest", true},
		{"short timeline", func(s *site) { s.fill("zadd", "k", 1200, scored) }, []string{"zrevrange k 0 9"}, plan.Split, "which would stay", true},
		{"timeline without traffic", timeline, nil, plan.Split, "no reads were seen", false},
		{"feed", feed, []string{"lrange k 0 9"}, plan.Archive, "--time json:at --oldest tail", false},
		{"feed that is read at its old end", feed, []string{"lrange k -10 -1"}, plan.Segment, "read more than its newest", true},
		{"stream that is tailed", stream(old), []string{"xrevrange k + - count 5"}, plan.Archive, "archive run", false},

		{"hash that is read whole", hash, []string{"hgetall k"}, plan.Page, "guard: {ttl: forever, whole_reads: page, warn_elements: 100}}", false},
		{"list that is read whole beside a script", list, []string{"lrange k 0 -1", "eval return~1 1 k"}, plan.Page, "Nothing moves", false},
		{"hash that is read whole in a transaction", hash, []string{"multi", "hgetall k", "exec"}, plan.Rethink, "in scripts, transactions", false},
		{"hot hash that is read whole", hot(hash), []string{"hgetall k", "hget k f"}, plan.Shield, "pages would bring its node as much", false},
		{"hash that is paged already", func(s *site) {
			s.cfg.Rules = []config.Rule{{Match: "k", Guard: &config.Guard{TTL: config.Forever, WholeReads: config.Page}}}
			hash(s)
		}, []string{"hget k f"}, plan.Page, "paged already", false},

		{"hot string", hot(small), []string{"get k"}, plan.Shield, "{match: \"k\", cache: ", false},
		{"hot counter", hot(small), []string{"incr k"}, plan.None, "no cache can answer", false},
		{"hot hash", hot(hash), []string{"hget k f"}, plan.Shield, "mostly for HGET, and no stall or skew", false},
		{"hot hash whose whole reads stall", hot(func(s *site) { s.fill("hset", "k", 40_000, field(8)) }), []string{"hget k f", "hkeys k", "hget k g"},
			plan.Shield, `keytamer split run "$URL" k` + "\n", false},

		{"hash", hash, []string{"hget k f"}, plan.Split, "medium: ", true},
		{"hash without traffic", hash, nil, plan.Split, "mode: observe", false},
		{"hash that is only monitored", hash, []string{"hlen k", "ttl k"}, plan.Split, "OBSERVE FIRST", false},
		{"leaderboard", board, []string{"zincrby k 1 user:1", "zrevrange k 0 9"}, plan.Split, "every bucket", true},
		{"points that look like future times", func(s *site) { s.fill("zadd", "k", n, func(i int) []any { return []any{now + 600 + int64(i), i} }) },
			[]string{"zadd k incr 1 1"}, plan.Split, "it is no backlog", true},
		{"capped list", list, []string{"lpush k x", "ltrim k 0 1999", "lrange k 0 9"}, plan.Segment, "medium: ", true},
		{"list that nobody reads", list, []string{"lpushx k x", "llen k"}, plan.Segment, "Ask whether it is a queue", false},
		{"string", blob, []string{"getrange k 0 9"}, plan.Chunk, "medium: ", true},

		{"counted bitmap", blob, []string{"setbit k 7 1", "bitcount k 0 9"}, plan.Rethink, "send BITCOUNT, SETBIT in a way that chunks", false},
		{"string in a transaction", blob, []string{"multi", "getrange k 0 9", "exec"}, plan.Rethink, "cannot wait for chunks", false},
		{"string that MSET writes", blob, []string{"msetnx k v"}, plan.Rethink, "stays one plain string", false},
		{"sorted list", list, []string{"sort_ro k by nosort limit 0 1"}, plan.Rethink, "send SORT_RO in a way that segments", false},
		{"searched list", list, []string{"lpos k x maxlen 1"}, plan.Segment, "LINSERT go on working", true},
		{"transaction with a length and another key", hash, []string{"multi", "hset k f v", "hlen k", "incr other", "exec"}, plan.Split, "stays atomic", true},
		{"transaction with a scan", hash, []string{"multi", "hset k f v", "hscan k 0", "exec"}, plan.Rethink, "cannot hold a scan", false},
		{"watched hash", hash, []string{"watch k", "multi", "hset k f v", "exec"}, plan.Rethink, "WATCH", false},
		{"script that does not declare it", hash, []string{"eval return~redis.call('hget','k','f') 0"}, plan.Rethink, "send EVAL", false},
		{"source of another type's command", func(s *site) { s.fill("sadd", "k", n, member) }, []string{"zinterstore out 2 none k"}, plan.Rethink, "ZINTERSTORE", false},
		{"connection that also monitors", board, []string{"memory usage k", "zrangestore out k 0 0"}, plan.Rethink, "ZRANGESTORE", false},

		{"list of huge items", func(s *site) { s.fill("lpush", "k", 2, func(int) []any { return []any{strings.Repeat("v", 2<<20)} }) },
			nil, plan.ObjectStore, "no split makes an element smaller", false},
		{"one huge field among many", func(s *site) {
			hash(s)
			s.fill("hset", "k", 1, field(3<<20))
		}, nil, plan.ObjectStore, "no split makes an element smaller", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newSite(t, splittest.Standalone(server))
			s.cfg.Big.Elements = 100
			redistest.Must(t, s.Direct.FlushAll(t.Context()))
			c.fill(s)
			redistest.Must(t, s.Direct.Do(t.Context(), "slowlog", "reset"))
			var traffic func(context.Context)
			if c.traffic != nil {
				traffic = s.script(c.traffic...)
			}
			want := func(p *plan.Plan) bool {
				return p.Remedy == c.remedy && strings.Contains(text(p), c.says) && (p.Verb == "" || p.Ready == c.ready)
			}
			p := s.await("k", traffic, want)
			wantRemovalsExplained(t, p)
			if traffic == nil && !want(s.await("k", nil, func(*plan.Plan) bool { return true })) {
				t.Error("planning has changed the plan, as it would by resetting the idle time")
			}
		})
	}
}

func TestFrameworksComeBeforeEvidenceOfOurOwn(t *testing.T) {
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	s.cfg.Big.Elements = 100
	s.fill("lpush", "queue:default", 2000, func(i int) []any { return []any{fmt.Sprintf(`{"class":"Mail","jid":"%024x"}`, i)} })
	s.fill("zadd", "bull:mail:completed", 2000, scored)
	s.fill("sadd", "zc:ti:TAG", 2000, member)
	s.script("setbit seen 8000000 1", "hset {seen}:config hashIterations 5",
		"eval for~i=1,200~do~redis.call('sadd','people',i)~redis.call('hset','people:'..i,'_class','Person')~end 0")(t.Context())
	for key, want := range map[string]string{
		"queue:default":       "no advised no no no no no",
		"bull:mail:completed": "no advised no no no no no",
		"zc:ti:TAG":           "no no advised no no no no",
		"seen":                "advised",
		"people":              "advised",
	} {
		p := s.plan(key, plan.Options{})
		wantRemovalsExplained(t, p)
		var verdicts []string
		for _, rung := range p.Ladder {
			verdicts = append(verdicts, string(rung.Verdict))
		}
		if got := strings.Join(verdicts, " "); got != want || p.Framework == nil || (len(p.Confidence.Observe) == 0) != (p.Remedy == plan.None) {
			t.Errorf("the verdicts are %s, want %s:\n%s", got, want, text(p))
		}
	}
	if p := s.plan("zc:ti:TAG", plan.Options{SplitOnly: true}); p.Remedy != plan.Split {
		t.Errorf("one who asks for a split gets:\n%s", text(p))
	}
}

func TestReportsOfClientsAreEvidence(t *testing.T) {
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	s.cfg.Big.Elements = 100
	s.fill("hset", "refused", 2000, field(8))
	s.fill("hset", "accepted", 2000, field(8))
	enforce := &config.Split{Mode: config.Enforce}
	app := splittest.Hook(t, s.servers, config.Config{Rules: []config.Rule{
		{Match: "refused", Type: "hash", Split: enforce},
		{Match: "accepted", Type: "hash", Split: enforce, AcceptRefusals: []string{"dump"}},
	}})
	app.Dump(t.Context(), "refused")
	app.Dump(t.Context(), "accepted")
	s.await("refused", nil, func(p *plan.Plan) bool { return p.Remedy == plan.Rethink && advises(p, "DUMP") })
	s.await("accepted", nil, func(p *plan.Plan) bool {
		return p.Remedy == plan.Split && strings.Contains(text(p), "accepts that DUMP") && strings.Contains(p.Confidence.Why, "observed it for only")
	})

	// An operator who overrules the planner is told, and gets no command that would act.
	p := s.plan("refused", plan.Options{Buckets: 4, Usage: func() (*plan.Usage, error) {
		planner := plan.NewPlanner(s.Deployment, &s.cfg)
		defer planner.Close()
		return planner.Survey(t.Context(), "refused", false, 0)
	}})
	if p.Remedy != plan.Split || p.Ready || !advises(p, "DUMP, which will be refused") {
		t.Errorf("with --buckets:\n%s", text(p))
	}
}

func TestADayOfObservingGivesConfidence(t *testing.T) {
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	s.fill("hset", "k", 6000, field(8))
	longAgo := time.Now().Add(-30 * time.Hour)
	report := clients.Report{ID: "app", Since: longAgo, Scope: []clients.Scope{{Match: "k", Type: "hash", Mode: config.Observe}},
		Refusals: []clients.Refusal{{Rule: "k", Command: "DUMP", Reason: "no", Example: "k", Passed: 1, LastAt: longAgo}},
		Hot:      clients.Usage{Millis: 2000, Keys: []clients.HotKey{{Key: "k", Calls: 4000, Reads: 4000}}}}
	for capacity, remedy := range map[config.Count]plan.Remedy{100_000: plan.Split, 1000: plan.Shield} {
		s.cfg.Hot.Capacity = capacity
		s.await("k", nil, func(p *plan.Plan) bool {
			s.Must(clients.Publish(t.Context(), s.Deployment.Conn(), report))
			return p.Remedy == remedy && p.Ready && p.Confidence.Level == plan.High && strings.Contains(text(p), "not in the last day")
		})
	}
}

func TestPopsOnAPatternsListsSayNothingOfItsHashes(t *testing.T) {
	s := newSite(t, splittest.Standalone(redistest.Start(t, "--slowlog-log-slower-than", "0", "--slowlog-max-len", "4096")))
	s.fill("hset", "app:users", 6000, field(8))
	s.fill("sadd", "app:todo", 6000, member)
	s.script("rpop app:jobs", "spop app:todo")(t.Context())
	planner := plan.NewPlanner(s.Deployment, &s.cfg)
	defer planner.Close()
	usage, err := planner.Survey(t.Context(), "app:*", true, 0)
	s.Must(err)
	for key, want := range map[string]plan.Remedy{"app:users": plan.Split, "app:todo": plan.AddConsumers} {
		if p := s.plan(key, plan.Options{Object: true, Usage: func() (*plan.Usage, error) { return usage, nil }}); p.Remedy != want {
			t.Errorf("want %s, got:\n%s", want, text(p))
		}
	}
}
