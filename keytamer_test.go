package keytamer_test

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func rules(split keytamer.Split) keytamer.Config {
	return keytamer.Config{Rules: []keytamer.Rule{
		{Match: "h:*", Type: "hash", Split: &split}, {Match: "s:*", Type: "set", Split: &split}, {Match: "z:*", Type: "zset", Split: &split},
	}}
}

var enforce = rules(keytamer.Split{Mode: keytamer.Enforce})

func attach[C redis.UniversalClient](t *testing.T, rdb C, cfg keytamer.Config) (C, *keytamer.Tamer) {
	t.Helper()
	// go-redis changes a client's options in its first handshake, under a lock that a Conn or a Tx does not share. So that one must not be the engine's, in the background.
	_ = rdb.Ping(t.Context()) // some tests have no server
	tamer, err := keytamer.Attach(rdb, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tamer.Close(); _ = rdb.Close() })
	return rdb, tamer
}

// split fills a key and its twin "plain:"+key, and splits the key.
func split(t *testing.T, op *splittest.Operator, key, keyType string) {
	t.Helper()
	splittest.Fill(t, op.Direct, key, keyType, 50)
	splittest.Fill(t, op.Direct, "plain:"+key, keyType, 50)
	op.Begin(key, plan.Shape{Type: keyType, Buckets: 8, Lanes: 4, Placement: keytamer.Spread})
	op.Complete(key)
}

// everyMethod calls go-redis's methods for the supported commands, and returns what each gave.
func everyMethod(ctx context.Context, rdb redis.Cmdable, flush func(), h, s, z string) (results []any) {
	var readers []func()
	add := func(cmd redis.Cmder, value func() any) {
		readers = append(readers, func() { results = append(results, fmt.Sprint(cmd.Name(), " ", cmd.Err()), value()) })
	}
	at, number := time.Unix(4102444800, 0), 7
	for _, cmd := range []redis.Cmder{
		rdb.HSet(ctx, h, "int", 1, "float", 0.1, "small", float32(0.1), "bool", true, "time", at.UTC(), "nil", nil, "bytes", []byte{0, 255},
			"pointer", &number, "no pointer", (*int)(nil), "duration", time.Second, "ip", net.IPv4(1, 2, 3, 4), 12, uint8(3)),
		rdb.HGet(ctx, h, "e1"), rdb.HGet(ctx, h, "absent"), rdb.HSetNX(ctx, h, "e1", 2), rdb.HMSet(ctx, h, "a", 1), rdb.HMGet(ctx, h, "e2", "absent"),
		rdb.HIncrBy(ctx, h, "e3", 1<<60), rdb.HIncrBy(ctx, h, "time", 1), rdb.HIncrByFloat(ctx, h, "e4", 0.5), rdb.HExists(ctx, h, "e5"),
		rdb.HStrLen(ctx, h, "e10"), rdb.HDel(ctx, h, "e6", "absent"), rdb.HLen(ctx, h), rdb.HGetAll(ctx, h),
		rdb.SAdd(ctx, s, "a", 1), rdb.SRem(ctx, s, "e1"), rdb.SIsMember(ctx, s, "a"), rdb.SMIsMember(ctx, s, "a", "b"), rdb.SCard(ctx, s), rdb.SMembersMap(ctx, s),
		rdb.ZAdd(ctx, z, redis.Z{Score: 0.1, Member: "a"}), rdb.ZAddArgsIncr(ctx, z, redis.ZAddArgs{NX: true, Members: []redis.Z{{Member: "a"}}}),
		rdb.ZIncrBy(ctx, z, 2, "a"), rdb.ZScore(ctx, z, "a"), rdb.ZMScore(ctx, z, "a", "absent"), rdb.ZRank(ctx, z, "absent"), rdb.ZRevRankWithScore(ctx, z, "a"),
		rdb.ZRange(ctx, z, 0, 5), rdb.ZRevRangeWithScores(ctx, z, 0, 5), rdb.ZRangeByScoreWithScores(ctx, z, &redis.ZRangeBy{Min: "(1", Max: "9", Offset: 1, Count: 3}),
		rdb.ZCount(ctx, z, "1", "9"), rdb.Type(ctx, z), rdb.TTL(ctx, h), rdb.ExpireAt(ctx, h, at), rdb.ExpireTime(ctx, h), rdb.PExpireTime(ctx, h),
		rdb.ExpireNX(ctx, h, time.Hour), rdb.Persist(ctx, h), rdb.Exists(ctx, h), rdb.Unlink(ctx, s), rdb.Del(ctx, h), rdb.PTTL(ctx, h), rdb.HGetAll(ctx, h),
	} {
		add(cmd, func() any { value, _ := redis.ExtractCommandValue(cmd); return value })
	}
	flush()
	for _, read := range readers {
		read()
	}
	return results
}

func TestEveryMethodGivesWhatItDoesOnAPlainKey(t *testing.T) {
	t.Parallel()
	server := redistest.Redis88.Start(t)
	alone := splittest.Standalone(server)
	with := func(opts redis.Options) func() redis.UniversalClient {
		return func() redis.UniversalClient {
			opts.Addr, opts.ReadTimeout = server.Addr, time.Minute
			return redis.NewClient(&opts)
		}
	}
	cluster := splittest.Cluster(redistest.Redis88.StartCluster(t, 3, 0))
	for name, c := range map[string]struct {
		servers splittest.Servers
		client  func() redis.UniversalClient
	}{
		"RESP3": {alone, alone.Client}, "RESP2": {alone, with(redis.Options{Protocol: 2})}, "cluster": {cluster, cluster.Client},
		"cached": {alone, with(redis.Options{ClientSideCacheConfig: &redis.ClientSideCacheConfig{MaxEntries: 100}})},
	} {
		op := splittest.NewOperator(t, c.servers)
		rdb, _ := attach(t, c.client(), enforce)
		for _, way := range []string{"not split", "split", "split, in a pipeline"} {
			h, s, z := "h:"+name+way, "s:"+name+way, "z:"+name+way
			for key, keyType := range map[string]string{h: "hash", s: "set", z: "zset"} {
				if way != "not split" {
					split(t, op, key, keyType)
				}
			}
			var through redis.Cmdable = rdb
			flush := func() {}
			if pipe := rdb.Pipeline(); way == "split, in a pipeline" {
				through, flush = pipe, func() { _, _ = pipe.Exec(t.Context()) }
			}
			want := everyMethod(t.Context(), op.Direct, func() {}, "plain:"+h, "plain:"+s, "plain:"+z)
			if diff := cmp.Diff(want, everyMethod(t.Context(), through, flush, h, s, z)); diff != "" {
				t.Errorf("%s, %s (-plain +hook):\n%s", name, way, diff)
			}
		}
	}
}

func TestFailoverClientAndAutoPipeline(t *testing.T) {
	t.Parallel()
	group, ctx := redistest.StartSentinel(t), t.Context()
	split(t, splittest.NewOperator(t, splittest.Sentinel(group)), "h:1", "hash")
	rdb, _ := attach(t, group.Client(), enforce)
	auto, err := rdb.AutoPipeline()
	if err != nil {
		t.Fatal(err)
	}
	var callers sync.WaitGroup
	for i := range 20 {
		callers.Go(func() {
			for range 20 {
				if err := []redis.Cmdable{rdb, auto}[i%2].HIncrBy(ctx, "h:1", "n", 1).Err(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	if got := rdb.HGet(ctx, "h:1", "n").Val(); got != "400" {
		t.Errorf("400 increments gave %q", got)
	}
	if raw := rdb.DoRaw(ctx, "hget", "h:1", "n").Val(); string(raw) != "$3\r\n400\r\n" {
		t.Errorf("DoRaw gave %q", raw)
	}
}

// deaf is a connection that loses the reply to the next command that holds a word.
type deaf struct {
	net.Conn
	word        string
	armed, lost bool
}

func (c *deaf) Write(p []byte) (int, error) {
	c.armed = strings.Contains(string(p), c.word)
	return c.Conn.Write(p)
}

func (c *deaf) Read(p []byte) (n int, err error) {
	if !c.lost {
		n, err = c.Conn.Read(p)
		c.lost = c.armed && n > 0 && !strings.HasPrefix(string(p[:n]), "-NOSCRIPT")
	}
	if c.lost {
		return 0, &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}
	}
	return n, err
}

func TestATimedOutWriteNeverRunsTwice(t *testing.T) {
	t.Parallel()
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &deaf{Conn: conn, word: "unlucky"}, err
	}
	server, cluster := redistest.Start(t), redistest.StartCluster(t, 3, 0)
	for _, c := range []struct {
		servers splittest.Servers
		client  redis.UniversalClient
	}{
		{splittest.Standalone(server), redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: dial, ReadTimeout: time.Minute})},
		{splittest.Cluster(cluster), redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Dialer: dial, ReadTimeout: time.Minute})},
	} {
		op, ctx := splittest.NewOperator(t, c.servers), t.Context()
		split(t, op, "h:split", "hash")
		rdb, _ := attach(t, c.client, enforce)
		reader := splittest.Hook(t, c.servers, enforce)
		redistest.Must(t, rdb.HIncrBy(ctx, "h:split", "lucky", 1))
		for key, want := range map[string]string{"h:split": "2", "h:ordinary": "2", "no rule": "8"} { // 8 is go-redis by itself
			err := rdb.HIncrBy(ctx, key, "unlucky", 1).Err()
			_, pipeErr := rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.HIncrBy(ctx, key, "unlucky", 1).Err() })
			if got := reader.HGet(ctx, key, "unlucky").Val(); got != want || err == nil || pipeErr == nil {
				t.Errorf("%T, %s: two increments that timed out gave %s, want %s; errors: %v, %v", rdb, key, got, want, err, pipeErr)
			}
		}
	}
}

func TestEnforceRefusesWhatObserveCounts(t *testing.T) {
	t.Parallel()
	cluster, ctx := redistest.StartCluster(t, 3, 0), t.Context()
	calls := map[string]func(redis.UniversalClient) error{
		"SORT":      func(rdb redis.UniversalClient) error { return rdb.Sort(ctx, "z:1", new(redis.Sort)).Err() },
		"COPY onto": func(rdb redis.UniversalClient) error { return rdb.Copy(ctx, "other{a}", "h:{a}", 0, false).Err() },
		"EVAL":      func(rdb redis.UniversalClient) error { return rdb.Eval(ctx, "return 1", []string{"h:{a}"}).Err() },
		"SMOVE":     func(rdb redis.UniversalClient) error { return rdb.SMove(ctx, "z:{a}", "other{a}", "m").Err() },
		"WATCH": func(rdb redis.UniversalClient) error {
			return rdb.Watch(ctx, func(*redis.Tx) error { return nil }, "h:{a}")
		},
		"a transaction over spread buckets": func(rdb redis.UniversalClient) error {
			_, err := rdb.TxPipelined(ctx, func(p redis.Pipeliner) error {
				p.HSet(ctx, "h:{a}", "f", 1)
				p.Expire(ctx, "h:{a}", time.Hour)
				return nil
			})
			return err
		},
	}
	strict, _ := attach(t, cluster.Client(), enforce)
	lenient, tamer := attach(t, cluster.Client(), rules(keytamer.Split{}))
	for name, call := range calls {
		if err := call(strict); !errors.Is(err, keytamer.ErrRefused) || !strings.Contains(err.Error(), "; ") {
			t.Errorf("enforce, %s: got %v, want a refusal with the way out", name, err)
		}
		if err := call(lenient); err != nil {
			t.Errorf("observe, %s: %v", name, err)
		}
	}
	if stats := tamer.Stats(); stats.Observed != int64(len(calls)) || len(stats.Refusals) != len(calls) || stats.Refused != 0 {
		t.Errorf("observe has counted %+v", stats)
	}
	if err := strict.Publish(ctx, "h:channel", 1).Err(); err != nil {
		t.Errorf("a channel was taken for a key: %v", err)
	}

	op := splittest.NewOperator(t, splittest.Cluster(cluster))
	op.Begin("h:{a}", plan.Shape{Type: "hash", Buckets: 2, Lanes: 2, Placement: keytamer.Spread})
	if err := calls["EVAL"](lenient); !errors.Is(err, keytamer.ErrRefused) {
		t.Errorf("observe, on a key that is split: got %v", err)
	}
}

func TestTransactionsKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	op := splittest.NewOperator(t, splittest.Standalone(server))
	splittest.Fill(t, op.Direct, "h:1", "hash", 50)
	op.Begin("h:1", plan.Shape{Type: "hash", Buckets: 8, Lanes: 4})
	op.Copy("h:1")
	op.Read("h:1", 50)
	rdb, _ := attach(t, server.Client(), enforce)
	setAndExpire := func(p redis.Pipeliner) error { p.HSet(ctx, "h:1", "f", 1); p.Expire(ctx, "h:1", time.Hour); return nil }

	err := rdb.Watch(ctx, func(tx *redis.Tx) error { _, err := tx.TxPipelined(ctx, setAndExpire); return err }, "lock")
	if !errors.Is(err, redis.TxFailedErr) {
		t.Errorf("under WATCH, on a key that is not known to be split: got %v, want to be told to try again", err)
	}
	err = rdb.Watch(ctx, func(tx *redis.Tx) error { _, err := tx.TxPipelined(ctx, setAndExpire); return err }, "lock")
	if err != nil {
		t.Errorf("under WATCH: %v", err)
	}
	err = rdb.Watch(ctx, func(tx *redis.Tx) error {
		op.Direct.Set(ctx, "lock", tx.HGet(ctx, "h:1", "e7").Val(), 0)
		_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, "lock", "late", 0).Err() })
		return err
	}, "lock")
	if got := op.Direct.Get(ctx, "lock").Val(); !errors.Is(err, redis.TxFailedErr) || got != "7" {
		t.Errorf("WATCH of another key: got %q, %v", got, err)
	}
	if _, err := rdb.TxPipelined(ctx, setAndExpire); err != nil || rdb.TTL(ctx, "h:1").Val() < 50*time.Minute || op.Direct.Type(ctx, "h:1").Val() != "string" {
		t.Errorf("HSET and EXPIRE: %v, TTL %s", err, rdb.TTL(ctx, "h:1").Val())
	}
	_, err = rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
		p.Do(ctx, "multi")
		p.HSet(ctx, "h:1", "g", 1)
		p.Do(ctx, "exec")
		return nil
	})
	if !errors.Is(err, keytamer.ErrRefused) || rdb.Ping(ctx).Val() != "PONG" {
		t.Errorf("a MULTI made by hand: got %v", err)
	}
	if err := rdb.Conn().Select(ctx, 1).Err(); !errors.Is(err, keytamer.ErrRefused) {
		t.Errorf("SELECT: got %v", err)
	}

	// Two fields in lanes of different sides change at one instant.
	var group sync.WaitGroup
	redistest.Must(t, rdb.HSet(ctx, "h:1", "e0", 0, "e1", 0, "e4", 0, "e5", 0))
	group.Go(func() {
		for i := range 300 {
			rdb.HSet(ctx, "h:1", "e0", i, "e1", i, "e4", i, "e5", i)
		}
	})
	for range 300 {
		if values := rdb.HMGet(ctx, "h:1", "e0", "e1", "e4", "e5").Val(); len(slices.Compact(values)) != 1 {
			t.Fatalf("HMGET saw half an HSET: %v", values)
		}
	}
	group.Wait()
}

func TestAPipelineKeepsItsOrderAcrossKeys(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	op := splittest.NewOperator(t, splittest.Standalone(server))
	split(t, op, "h:1", "hash")
	rdb, _ := attach(t, server.Client(), enforce)
	redistest.Must(t, rdb.HSet(ctx, "h:1", "n", 0))
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for i := range 300 {
			op.Direct.ScriptFlush(ctx) // so that the HSET has to be sent again
			_, _ = rdb.Pipelined(ctx, func(p redis.Pipeliner) error { p.HSet(ctx, "h:1", "n", i); p.Set(ctx, "announced", i, 0); return nil })
		}
	})
	for range 300 {
		announced, _ := op.Direct.Get(ctx, "announced").Int()
		if stored, err := rdb.HGet(ctx, "h:1", "n").Int(); stored < announced || err != nil {
			t.Fatalf("%d was announced while the split key had %d, %v", announced, stored, err)
		}
	}
}

func TestAttachRefusesWhatCannotWork(t *testing.T) {
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	if _, err := keytamer.Attach(ring, enforce); err == nil || !strings.Contains(err.Error(), "Ring is not supported") {
		t.Errorf("a Ring: got %v", err)
	}
	rdb, ctx := redistest.Start(t).Client(), t.Context()
	if _, err := keytamer.Attach(rdb, keytamer.Config{Rules: []keytamer.Rule{{Match: "a", Split: &keytamer.Split{}}}}); err == nil || !strings.Contains(err.Error(), "rules[0].split") {
		t.Errorf("a rule without a type: got %v", err)
	}
	attach(t, rdb, enforce)
	if err := rdb.HSet(ctx, "h:1", "f", big.NewInt(1)).Err(); err == nil || !strings.Contains(err.Error(), "can't marshal") {
		t.Errorf("an argument that go-redis cannot send: got %v", err)
	}
}

func TestACacheStaysWithItsDatabase(t *testing.T) {
	t.Parallel()
	cache := &keytamer.Cache{TTL: keytamer.Duration(time.Minute), MaxEntries: 10, MaxBytes: 1 << 20}
	rdb, _ := attach(t, redistest.Start(t).Client(), keytamer.Config{Rules: []keytamer.Rule{{Match: "*", Cache: cache}}})
	if err := rdb.Conn().Select(t.Context(), 1).Err(); !errors.Is(err, keytamer.ErrRefused) {
		t.Errorf("SELECT: got %v, want a refusal", err)
	}
}
