package shield

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/traffic/copies"
	"github.com/keytamer-dev/keytamer/internal/traffic/read"
)

func TestCopiesNeeded(t *testing.T) {
	for rate, want := range map[float64]int{15_000: 2, 200_000: 5, 210_000: 6} {
		if got := copies.Needed(rate, 50_000); got != want {
			t.Errorf("Needed(%v, 50000) = %d, want %d", rate, got, want)
		}
	}
	if got, want := keyname.CopyName(keyname.CopyReplies, keyname.Slot("0"), "a}:b"), "kt:copy:1:d:{0}:a}:b"; got != want || keyname.Logical(got) != "a}:b" || !keyname.IsOwn(got) {
		t.Errorf("a copy's name is %q, want %q, of a}:b and keytamer's own", got, want)
	}
}

// failing is a connection that loses the calls which lose picks.
type failing struct {
	upstream.Conn
	lose func(*upstream.Call) bool
}

func (f failing) Do(ctx context.Context, calls ...*upstream.Call) {
	for _, call := range calls {
		if f.lose(call) {
			call.Err = context.DeadlineExceeded
		} else {
			f.Conn.Do(ctx, call)
		}
	}
}

func TestCopies(t *testing.T) {
	t.Parallel()
	cluster, ctx := redistest.StartCluster(t, 3, 0), t.Context()
	servers := splittest.Cluster(cluster)
	direct, op := servers.Client(), splittest.NewOperator(t, servers)
	const rules = `hot: {capacity: 10}
rules:
- {match: "c:*", copies: {count: 3, ttl: 1m}}
- {match: "auto:*", copies: {}}
- {match: "both:*", copies: {count: 3, ttl: 1m}, ` + longCache + `}`
	apps := []doortest.App{viaHook(t, servers, rules), viaProxy(t, servers, rules)}
	fillTypes(t, direct)
	for _, rdb := range apps {
		redistest.Eventually(t, "a copy", func() bool { return rdb.Get(ctx, "c:s").Val() == "v" && rdb.Stats().Copies.Hits > 0 })
		sameAsDirect(t, rdb, direct, slices.DeleteFunc(slices.Clone(reads), func(text string) bool { return strings.HasPrefix(text, "mget") }))
	}

	t.Run("no primary serves over 40%", func(t *testing.T) {
		for _, node := range cluster.Primaries {
			redistest.Must(t, node.Client().ConfigResetStat(ctx))
		}
		p := apps[0].Pipeline()
		for range 6000 {
			p.Get(ctx, "c:s")
		}
		_, err := p.Exec(ctx)
		op.Must(err)
		for _, node := range cluster.Primaries {
			info, err := topology.ReadInfo(ctx, node.Client(), "commandstats")
			if n := info.Pairs("cmdstat_hget").Int("calls"); err != nil || n > 2400 || n == 0 {
				t.Errorf("%s served %d of 6000 reads, %v", node.Addr, n, err)
			}
		}
	})

	t.Run("a read sees every write acknowledged before it", func(t *testing.T) {
		var acknowledged atomic.Int64
		var workers sync.WaitGroup
		for i := range 6 {
			workers.Go(func() {
				for round := range 150 {
					floor := acknowledged.Load()
					n, _ := apps[i%2].Get(ctx, "c:n").Int64()
					if n < floor {
						t.Errorf("read %d after %d was acknowledged", n, floor)
					}
					if round%5 == 0 {
						n = apps[i%2].Incr(ctx, "c:n").Val()
						for old := acknowledged.Load(); n > old && !acknowledged.CompareAndSwap(old, n); {
							old = acknowledged.Load()
						}
					}
				}
			})
		}
		workers.Wait()
	})

	t.Run("paused readers and dying writers", func(t *testing.T) {
		const ttl = 300 * time.Millisecond
		conn, c := &goredis.Conn{Client: direct}, new(copies.Copies)
		rules := []config.Rule{{Match: "*", Copies: &config.Copies{Count: 3, TTL: config.Duration(ttl)}}}
		c.Tend(ctx, conn, rules, config.DefaultHot, clients.Usage{})
		get := func(meanwhile func()) string {
			r := &read.Read{Args: []string{"get", "k"}}
			c.Load(ctx, conn, rules, "", []*read.Read{r}, func([]*read.Read) {
				r.SetReply(resp.NewBulk(direct.Get(ctx, "k").Val()))
				r.SetUntil(time.Now(), resp.NewInt(-1))
				meanwhile()
			})
			return r.Reply.Str
		}
		everyCopyHas := func(want string) {
			t.Helper()
			for range 30 {
				if got := get(func() {}); got != want {
					t.Fatalf("read %q, want %q", got, want)
				}
			}
		}
		get(func() { // a write overtakes a reader that has yet to fill its copy
			direct.Set(ctx, "k", "overtaken", 0)
			op.Must(c.Invalidate(ctx, conn, []string{"k"}, ttl))
		})
		everyCopyHas("overtaken")

		fences := 0
		oneFence := failing{conn, func(call *upstream.Call) bool {
			if call.Args[2] == "2" {
				fences++
			}
			return fences > 1
		}}
		direct.Set(ctx, "k", "waited for", 0)
		op.Must(c.Invalidate(ctx, oneFence, []string{"k"}, ttl))
		everyCopyHas("waited for")

		dead, kill := context.WithCancel(ctx)
		kill()
		direct.Set(ctx, "k", "orphaned", 0)
		if c.Invalidate(dead, failing{conn, func(*upstream.Call) bool { return true }}, []string{"k"}, ttl) == nil {
			t.Error("a write was acknowledged that reached no copy")
		}
		time.Sleep(ttl + 2*time.Millisecond) // the promise itself
		everyCopyHas("orphaned")
	})

	t.Run("stacked under a cache", func(t *testing.T) {
		for i, value := range []string{"a", "b", "c", "d"} {
			redistest.Must(t, apps[i%2].Set(ctx, "both:k", value, 0))
			if got := apps[i%2].Get(ctx, "both:k").Val(); got != value {
				t.Errorf("the writer reads %q, want %q", got, value)
			}
			cachedAs(t, apps[1-i%2], "get both:k", value)
		}
	})

	t.Run("a key that turns hot gets copies", func(t *testing.T) {
		hits := apps[0].Stats().Copies.Hits
		redistest.Eventually(t, "copies", func() bool {
			apps[0].Get(ctx, "auto:k")
			return apps[0].Stats().Copies.Keys == 1 && apps[0].Stats().Copies.Hits > hits
		})
	})

	t.Run("they expire by themselves, and gc leaves them", func(t *testing.T) {
		names := op.Keys(keyname.CopyPrefix + "*")
		garbage, err := op.GC(ctx, true, 0)
		if err != nil || len(garbage.Orphans) > 0 || len(op.Keys(keyname.CopyState.Prefix()+"*")) == 0 {
			t.Errorf("gc: %+v, %v", garbage, err)
		}
		for _, name := range names {
			if direct.PTTL(ctx, name).Val() == -1 {
				t.Errorf("%s has no TTL", name)
			}
		}
		if seen := apps[1].Keys(ctx, "kt:*").Val(); len(seen) > 0 {
			t.Errorf("the proxy lists %q", seen)
		}
	})
}
