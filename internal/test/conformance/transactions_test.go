package conformance

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// ordinaryCommands have replies that a script would change, were it not for the door. They leave no key behind.
var ordinaryCommands = parseAll("set A 9007199254740993", "incr A", "decrby A 2", "type A", "set A OK get", "mget A A", "incr A", "getdel A",
	"hincrby A n 9223372036854775807", "hgetall A", "hrandfield A 1 withvalues", "hmget A x n x", "del A",
	"zadd A 0.1 a inf b 1e17 c", "zincrby A 0.2 a", "zmscore A x a", "zrange A 0 -1 withscores", "zrank A x",
	"zunion 1 A withscores", "zinter 1 A", "zdiff 1 A withscores", "zpopmin A", "zpopmax A 5",
	"xadd A 1-1 f v", "xrange A - +", "xrevrange A + - count 1", "del A",
	"sadd A x", "smembers A", "spop A 2", "lpop A", "rpush A x", "lpop A 2", "echo OK", "ping", "publish news x", "exists A")

func TestATransactionOnKeysOfManyForms(t *testing.T) {
	t.Parallel()
	for _, cluster := range []bool{false, true} {
		t.Run(fmt.Sprint("cluster: ", cluster), func(t *testing.T) {
			t.Parallel()
			if cluster {
				redistest.Slow(t)
			}
			s := newSite(t, redistest.Default, cluster)
			var all []*twins
			for _, tw := range s.oneOfEach(t, "{one slot}", s.apps...) {
				if !tw.form.refusesTransactions && tw.form.keyType != stringType {
					all = append(all, tw)
				}
			}
			for range 3 { // at first no engine knows any of the keys
				for _, a := range s.apps {
					mixTransactions(t, a, all)
				}
			}
			for _, tw := range all {
				tw.sameContent()
			}
		})
	}
}

// mixTransactions sends as one a transaction for each of some twins.
func mixTransactions(t *testing.T, a app, all []*twins) {
	var inForms, plain [][]any
	add := func(tw *twins, cmds ...command) {
		for _, cmd := range cmds {
			inForms, plain = append(inForms, tw.spell(cmd, tw.key)), append(plain, tw.spell(cmd, tw.twin))
		}
	}
	for _, tw := range all {
		add(tw, parseAll(tw.form.keyType.write, tw.form.keyType.length, "sadd S new", "exists K S A")...)
	}
	add(all[0], ordinaryCommands...)
	for range 300 {
		tw := pick(all[0].generator, all...)
		add(tw, parse(pick(tw.generator, tw.form.keyType.read, tw.form.keyType.write)))
	}
	want, got := send(t.Context(), a.direct, transaction, plain), send(t.Context(), a, transaction, inForms)
	for i := range want {
		if !alike(want[i], got[i]) {
			t.Fatalf("through the %s in RESP%d, %.40q\n got %#v\nwant %#v", a.door, a.protocol, inForms[i], got[i], want[i])
		}
	}
}

func TestATransactionThatCannotRunChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw, other := s.newBoard(t, 2*boardSize, scorings["fractions"]), s.bigTwins(t, hashType, few)
	tw.op.Begin(tw.key, plan.Shape{Type: "zset", Buckets: 16, Lanes: 16})
	tw.op.Complete(tw.key)
	tw.op.Begin(other.key, plan.Shape{Type: "hash", Buckets: 8, Lanes: 4})
	writes := []command{{"hset", other.key, "f", "v"}, parse("sadd S new"), on("zadd", 1, "new")}
	wantNone := func(code string, last ...command) {
		t.Helper()
		for _, a := range s.apps {
			tw.wantError(a, code, transaction, append(writes[:len(writes):len(writes)], last...)...)
		}
		other.sameContent()
		tw.same(alone, parse("smembers S"))
	}
	wantNone("KTLIMIT", on("zrange", 0, -1), on("del"))
	wantNone("KTREFUSED", parse("eval return(1) 0"))
	wantNone("EXECABORT", parse("get A extra"))
	tw.sameContent()

	ctx := t.Context()
	redistest.Must(t, tw.op.Direct.ConfigResetStat(ctx))
	redistest.Must(t, tw.op.Direct.ConfigSet(ctx, "maxmemory", "1"))
	add, remove := []any{"zadd", tw.key, 0, "new"}, []any{"hdel", other.key, "e1"}
	for _, cmds := range [][][]any{
		{add, remove}, {remove, add}, {remove, {"hset", other.key, "f", "v"}}, {remove, {"incr", tw.absent}},
		{{"hlen", other.key}, {"publish", "news", "x"}, {"set", tw.absent, "v"}},
	} {
		for _, a := range s.apps {
			_, err := a.TxPipelined(ctx, func(p redis.Pipeliner) error {
				for _, cmd := range cmds {
					p.Do(ctx, cmd...)
				}
				return nil
			})
			if !redis.IsOOMError(err) && !redis.IsExecAbortError(err) {
				t.Errorf("through the %s, a full server gives %v to %q", a.door, err, cmds)
			}
		}
	}
	if stats := tw.op.Direct.InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_publish"); stats != "" && !strings.HasPrefix(stats, "calls=0,") {
		t.Errorf("a transaction that was turned away has published: %s", stats)
	}
	redistest.Must(t, tw.op.Direct.ConfigSet(ctx, "maxmemory", "0"))
	other.sameContent()

	tw.same(transaction, on("zremrangebyscore", 1, "+inf"), on("zcard"))
	tw.op.Begin(tw.key, plan.Shape{Type: "zset", Buckets: 2048, Lanes: 16})
	tw.op.Complete(tw.key)
	wantNone("KTLIMIT", on("zpopmin"))
	tw.sameContent()
}

func TestATransactionMayReadWhatHasReplacedABigKey(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw := s.newBoard(t, 2*boardSize, scorings["fractions"])
	tw.op.Begin(tw.key, plan.Shape{Type: "zset", Buckets: 4, Lanes: 4})
	tw.same(transaction, on("del"), on("zadd", 1, "new"), on("zrange", 0, -1))
}

func TestATransactionFillsTheTypedCommandsOfGoRedis(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw, ctx := s.bigTwins(t, hashType, few), t.Context()
	tw.op.Begin(tw.key, plan.Shape{Type: "hash", Buckets: 4, Lanes: 4})
	redistest.Must(t, tw.op.Direct.XAdd(ctx, &redis.XAddArgs{Stream: tw.absent, Values: []string{"f", "v"}}))
	want := redistest.Must(t, tw.op.Direct.XRange(ctx, tw.absent, "-", "+")).Val()
	for _, a := range s.apps {
		before, p := tw.op.Direct.Time(ctx).Val(), a.TxPipeline()
		p.HSet(ctx, tw.key, "f", "v")
		entries, clock := p.XRange(ctx, tw.absent, "-", "+"), p.Time(ctx)
		_, err := p.Exec(ctx)
		if err != nil || !reflect.DeepEqual(entries.Val(), want) || clock.Val().Before(before) || clock.Val().After(tw.op.Direct.Time(ctx).Val()) {
			t.Errorf("through the %s: %v; %v; %v", a.door, err, entries, clock)
		}
	}
}

func TestALostBucketStopsATransaction(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw := s.bigTwins(t, zsetType, 200)
	tw.op.Begin(tw.key, plan.Shape{Type: "zset", Buckets: 4, Lanes: 4})
	tw.op.Complete(tw.key)
	redistest.Must(t, tw.op.Direct.Del(t.Context(), tw.op.Anchor(tw.key).LanesOn(bucket.Old)[2].Bucket(0)))
	tw.wantError(s.apps[0], "KTBROKEN", transaction, parse("sadd S new"), on("zpopmin"))
	for _, cmd := range parseAll("zpopmin K", "zremrangebyscore K 0 1", "zrandmember K -200", "zlexcount K - +") {
		tw.wantError(s.apps[0], "KTBROKEN", alone, cmd)
	}
	tw.same(alone, parse("smembers S"))
}

// The script cannot be given all the buckets of such a key, and has to count on the whole one, which follows half the lanes.
func TestALengthInATransactionOnManyBucketsDuringAGrayRead(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw := s.bigTwins(t, hashType, 200)
	tw.op.Begin(tw.key, plan.Shape{Type: "hash", Buckets: 4096, Lanes: 4})
	tw.op.Copy(tw.key)
	tw.op.Read(tw.key, 50)
	for range 20 {
		tw.same(alone, tw.hashElementCommand())
		tw.same(transaction, tw.hashElementCommand(), on("hlen"))
	}
	tw.sameContent()
}

// amidFlips has two workers for each app call work, while the key is split and its lanes go back and forth.
func (tw *twins) amidFlips(placement config.Placement, work func(a app, n int) error) {
	var workers sync.WaitGroup
	var rounds atomic.Int64
	ctx, stop := context.WithCancel(tw.Context())
	defer workers.Wait()
	defer stop()
	for i := range 2 * len(tw.apps) {
		workers.Go(func() {
			for a := tw.apps[i/2]; ctx.Err() == nil; {
				if err := work(a, int(rounds.Add(1))); err != nil {
					tw.Errorf("through the %s: %v", a.door, err)
					stop()
				}
			}
		})
	}
	awaitWork := func() {
		until := rounds.Load() + 40
		redistest.Eventually(tw, "the workers have gone on", func() bool { return rounds.Load() >= until || ctx.Err() != nil })
	}
	awaitWork()
	tw.op.Begin(tw.key, plan.Shape{Type: tw.form.keyType.name, Buckets: 16, Lanes: 4, Placement: placement})
	awaitWork()
	tw.op.Copy(tw.key)
	for _, percent := range []int{50, 100, 25, 0, 75} {
		tw.op.Read(tw.key, percent)
		awaitWork()
	}
	tw.op.Complete(tw.key)
	awaitWork()
}

func TestNothingIsPoppedTwiceOrLostAmidFlips(t *testing.T) {
	const size = 60
	onEachPlacement(t, func(t *testing.T, s *site, placement config.Placement) {
		for _, keyType := range []*keyType{zsetType, setType} {
			if keyType == setType && testing.Short() {
				continue
			}
			tw := s.bigTwins(t, keyType, size)
			var mu sync.Mutex
			held := map[string]int{}
			note := func(change int, names ...string) {
				mu.Lock()
				defer mu.Unlock()
				for _, name := range names {
					held[name] += change
				}
			}
			note(1, names(size)...)
			tw.amidFlips(placement, func(a app, n int) error {
				first, second := fmt.Sprint("a", n), fmt.Sprint("b", n)
				add, pop, width := on("sadd", first, second), on("spop", 2), 1
				if keyType == zsetType {
					add, pop, width = on("zadd", n%7, first, n%5, second), on([]string{"zpopmin", "zpopmax"}[n%2], 2), 2
				}
				replies := tw.send(a, tw.key, alone, add, pop)
				taken := flatten(replies[1])
				if replies[0] != int64(2) || len(taken) != 2*width {
					return fmt.Errorf("%q and %q give %v", add, pop, replies)
				}
				note(1, first, second)
				note(-1, taken[0], taken[width])
				return nil
			})
			note(-1, flatten(tw.send(s.apps[0], tw.key, alone, parse(map[string]string{"set": "sdiff K", "zset": "zrange K 0 -1"}[keyType.name]))[0])...)
			for name, count := range held {
				if count != 0 {
					t.Fatalf("%s: %q was added %d times more than it was popped or is left", keyType.name, name, count)
				}
			}
		}
	})
}

func TestTrimsToOneSizeTakeNoMoreThanOneWould(t *testing.T) {
	const kept = 100
	onEachPlacement(t, func(t *testing.T, s *site, placement config.Placement) {
		tw := s.newBoard(t, boardSize, scorings["fractions"])
		tw.op.Begin(tw.key, plan.Shape{Type: "zset", Buckets: 16, Lanes: 4, Placement: placement})
		tw.op.Complete(tw.key)
		var trimmers sync.WaitGroup
		var removed atomic.Int64
		for _, a := range s.apps {
			trimmers.Go(func() { removed.Add(a.ZRemRangeByRank(t.Context(), tw.key, 0, -kept-1).Val()) })
		}
		trimmers.Wait()
		if want := redistest.Must(t, tw.op.Direct.ZRemRangeByRank(t.Context(), tw.twin, 0, -kept-1)).Val(); removed.Load() != want {
			t.Errorf("the replies add up to %d, want %d", removed.Load(), want)
		}
		tw.sameContent()
	})
}

// Each transaction adds one element to a sorted set, a hash and a counter, so it must see them all at one size.
func TestTransactionsAreAtomicAmidFlips(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.Default, false)
	tw, other := s.bigTwins(t, zsetType, few), s.bigTwins(t, hashType, few)
	other.op.Begin(other.key, plan.Shape{Type: "hash", Buckets: 8, Lanes: 4})
	ctx, counter := t.Context(), tw.absent
	redistest.Must(t, tw.op.Direct.Set(ctx, counter, few, 0))
	var done atomic.Int64
	tw.amidFlips(config.Together, func(a app, n int) error {
		var count, members, fields, rank *redis.IntCmd
		queue := func(p redis.Pipeliner) error {
			count = p.Incr(ctx, counter)
			p.HSet(ctx, other.key, strconv.Itoa(n), 1)
			p.ZAdd(ctx, tw.key, redis.Z{Member: n, Score: 1e9})
			members, fields, rank = p.ZCard(ctx, tw.key), p.HLen(ctx, other.key), p.ZCount(ctx, tw.key, "-inf", "+inf")
			return nil
		}
		var err error
		if n%4 == 0 {
			err = a.Watch(ctx, func(tx *redis.Tx) error {
				_, err := tx.TxPipelined(ctx, queue)
				return err
			}, counter)
		} else {
			_, err = a.TxPipelined(ctx, queue)
		}
		if errors.Is(err, redis.TxFailedErr) && n%4 == 0 {
			return nil
		}
		done.Add(1)
		if err != nil || members.Val() != count.Val() || fields.Val() != count.Val() || rank.Val() != count.Val() {
			return fmt.Errorf("%v; %v; %v; %v", count, members, fields, rank)
		}
		return nil
	})
	if got := redistest.Must(t, s.apps[0].ZCard(ctx, tw.key)).Val(); got != few+done.Load() {
		t.Errorf("the sorted set has %d members after %d transactions, want %d", got, done.Load(), few+done.Load())
	}
}
