package proxy_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// In these forms K is a key, V a value, N a small number and C a channel. None has a reply in
// which chance or time has a part: the collections stay small enough to keep their order.
var (
	oneSlotForms = strings.Split(`get K;set K V;set K V nx;set K V get;append K V;incr K;incrbyfloat K 0.5;strlen K;getrange K N -1;getdel K;type K;ttl K;`+
		`hset K V V;hget K V;hgetall K;hdel K V;hincrby K V N;hmget K V V;sadd K N N;srem K N;smembers K;sismember K N;`+
		`rpush K V V;lpop K;lpop K N;lrange K 0 -1;ltrim K 0 N;zadd K N V;zscore K V;zrange K 0 -1 withscores;zpopmin K;`+
		`xadd K N-N V V;xrange K - +;xread streams K 0;mget K K K;mset K V K V;del K K;unlink K K;exists K K K;touch K K;dbsize;`+
		`eval return{KEYS[1],ARGV[1],{1,{false}}} 1 K V;eval return(redis.call('get',KEYS[1])) 1 K;script load return(1);`+
		`ping;ping V;echo V;get;set K;mset K V K;nosuch K;client nosuch;hello 2;hello 3;hello 4;hello x;hello 3 setname N;hello 2 bad;`+
		`client setname V;client getname;client setinfo lib-name N;auth V;auth default V;wait 0 0;cluster info;scan x`, ";")
	statefulForms = strings.Split(`select N;select 99;select x;rename K K;sunionstore {}tmp K K;lmove K K left right;blpop K K 0.002;flushdb;`+
		`watch K K;unwatch;exec;discard;reset;client reply on;client no-evict on;client getredir;publish nobody V`, ";")
	queuedForms = strings.Split(`get K;set K V;incr K;hset K V V;hgetall K;rpush K V;blpop K 0;zadd K N V;zscore K V;ping;unwatch;`+
		`get K;set K V;incr K;get;nosuch`, ";")
	pubsubForms = strings.Split(`subscribe C;subscribe C C;psubscribe c*;unsubscribe C;unsubscribe C C;punsubscribe;ping;get K;subscribe`, ";")
)

type generator struct {
	*rand.Rand
	cluster bool
	rules   bool // the proxy's report then counts as a key, and its transactions cannot SELECT
}

func (g generator) from(forms []string, key func() string) []byte {
	words := strings.Split(forms[g.IntN(len(forms))], " ")
	if g.rules && words[0] == "dbsize" {
		words[0] = "ping"
	}
	for i, word := range words {
		switch word {
		case "K":
			words[i] = key()
		case "V":
			words[i] = []string{"a", "b", "7", "", "x y\r\n\x00\xff", "é"}[g.IntN(6)]
			if i == 2 && words[0] == "set" && g.IntN(20) == 0 {
				words[i] = strings.Repeat("long", 1<<g.IntN(17))
			}
		case "N", "N-N", "C":
			words[i] = strings.NewReplacer("N", fmt.Sprint(g.IntN(4)), "C", fmt.Sprint("c", g.IntN(3))).Replace(word)
		}
	}
	if line := strings.Join(words, " "); g.IntN(8) == 0 && len(line) < 100 && inlineSafe.MatchString(line) {
		return []byte(line + "\r\n")
	}
	return resp.AppendCommand(nil, words...)
}

var inlineSafe = regexp.MustCompile(`^[\w.-]+( [\w.-]+)*$`)

func (g generator) key() string { return fmt.Sprint("k", g.IntN(12)) }

// episode returns some commands, after which a connection answers ECHO.
func (g generator) episode() (commands [][]byte) {
	add := func(forms []string, count int, key func() string) {
		for range count {
			commands = append(commands, g.from(forms, key))
		}
	}
	say := func(forms ...string) { add(forms, 1, g.key) }
	switch n := g.IntN(20); {
	case n < 3:
		key, forms, one := g.key, queuedForms, g.key()
		if g.cluster {
			key = func() string { return one }
		} else if n == 0 && !g.rules {
			forms = append(forms[:len(forms):len(forms)], "select N", "client setname N", "client getname", "multi")
		}
		add([]string{"watch K", "set K V"}, g.IntN(3), key)
		say("multi")
		add(forms, g.IntN(5), key)
		say("exec", "exec", "exec", "discard", "reset")
	case n == 3:
		add(pubsubForms, 1+g.IntN(6), g.key)
		say("unsubscribe c0 c1") // one is left at most, whose order cannot differ
		say("unsubscribe")
		say("punsubscribe", "reset")
	case n == 4:
		say("client reply skip", "client reply off")
		add([]string{"incr K", "get K", "nosuch"}, 1+g.IntN(3), g.key)
		say("client reply on")
	case n < 9 && !g.cluster:
		add(statefulForms, 1, g.key)
	default:
		add(oneSlotForms, 1+g.IntN(20), g.key)
	}
	return commands
}

var connectionID = regexp.MustCompile(`\r\nid\r\n:\d+`)

// transcript sends commands, in one write or each with time to be handled alone, and returns all that comes back.
func transcript(w *wire, commands [][]byte, cuts []bool) string {
	var data []byte
	for i, command := range commands {
		if data = append(data, command...); cuts[i] {
			w.write(data)
			data = nil
			runtime.Gosched()
		}
	}
	w.write(append(data, "echo the-end\r\n"...))
	var all strings.Builder
	for reply := ""; reply != "$7\r\nthe-end\r\n" && reply != "closed"; {
		reply = w.read()
		all.WriteString(connectionID.ReplaceAllString(reply, ""))
	}
	return all.String()
}

func compareStreams(t *testing.T, g generator, redisAddr, proxyAddr string, episodes int) {
	direct := []*wire{dial(t, redisAddr), dial(t, redisAddr), dial(t, redisAddr)}
	proxied := []*wire{dial(t, proxyAddr), dial(t, proxyAddr), dial(t, proxyAddr)}
	for episode := range episodes {
		client, commands := g.IntN(len(direct)), g.episode()
		cuts, share := make([]bool, len(commands)), g.IntN(3)
		for i := range cuts {
			cuts[i] = g.IntN(2) < share
		}
		if want, got := transcript(direct[client], commands, cuts), transcript(proxied[client], commands, cuts); got != want {
			t.Fatalf("episode %d, client %d: %.300q\nRedis: %.2000q\nproxy: %.2000q", episode, client, commands, want, got)
		}
	}
}

func TestSameBytesAsRedis(t *testing.T) {
	for i, version := range []redistest.Version{redistest.Default, redistest.Redis62, redistest.Redis74, redistest.Redis88, redistest.Valkey91} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			g := generator{Rand: rand.New(rand.NewPCG(*seed, uint64(i)))}
			compareStreams(t, g, version.Start(t).Addr, plain(t, version.Start(t).URL()).Addr, *episodes)
		})
	}
}

func TestClusterLooksLikeOneServer(t *testing.T) {
	t.Parallel()
	g := generator{Rand: rand.New(rand.NewPCG(*seed, 0)), cluster: true}
	compareStreams(t, g, redistest.Start(t).Addr, plain(t, redistest.StartCluster(t, 3, 0).URL()).Addr, *episodes)
}

var (
	seed     = flag.Uint64("proxy.seed", 1, "seed of the random command streams")
	episodes = flag.Int("proxy.episodes", 600, "their length")
)

func TestSameProtocolErrorsAsRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := plain(t, server.URL())
	for _, input := range []string{
		"*x\r\n", "*3000000000\r\n", "*1\r\nx\r\n", "*1\r\n*1\r\n", "*1\r\n$-2\r\n", "*1\r\n$01\r\n", "*1\r\n\r\n",
		"echo \"a\r\n", "echo 'a'b\r\n", "*0\r\n*-5\r\n\r\necho \"\\x41\\t\\z\"\necho a'b\\'c'\n", "*1\r\n$4\r\nping..",
	} {
		var got [2]string
		for i, addr := range []string{server.Addr, p.Addr} {
			w := dial(t, addr)
			w.write([]byte("ping\r\n" + input + "quit\r\nping\r\n"))
			for !strings.HasSuffix(got[i], "closed") {
				got[i] += w.read()
			}
		}
		if got[0] != got[1] {
			t.Errorf("%q: Redis says %q, the proxy %q", input, got[0], got[1])
		}
	}
}
