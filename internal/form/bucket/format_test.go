package bucket_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// The vectors in this file pin format 1. What users have stored must open for ever, so they never change.

const anchorV1 = "\x00keytamer-split:1 3 4102444800000 0 0 k2m4n6p7qa " +
	`{"type":"hash","lanes":2,"old":{"id":"aaaaaaaaaa","buckets":0,"tags":["4yc"]},` +
	`"new":{"id":"bbbbbbbbbb","buckets":4,"tags":["1","2"],"spread":true},"plan":2,"ready":true,"verified":["0123abcd"],"onNew":50}`

func TestHashVectors(t *testing.T) {
	for element, want := range map[string]uint32{
		"": 0, "123456789": 0xcbf43926, "a": 0xe8b7be43, "\x00\xff": 0x6cdbfd72, strings.Repeat("a", 100): 0xaf707a64,
	} {
		if got := bucket.Hash(element); got != want {
			t.Errorf("Hash(%q)=%#x, want %#x", element, got, want)
		}
	}
}

func TestNameVectors(t *testing.T) {
	a, err := bucket.ParseAnchor("p:{x}", anchorV1)
	if err != nil {
		t.Fatal(err)
	}
	hash := bucket.Hash("a")
	owner := a.Planned().Lane(a, a.LaneOf(hash))
	follower := owner.Other()
	got := []string{owner.Control(), owner.Journal(), owner.Bucket(owner.Index(hash)), follower.Control(), follower.Bucket(follower.Index(hash))}
	want := []string{"kt:{4yc}:aaaaaaaaaa:g1:p:{x}", "kt:{4yc}:aaaaaaaaaa:j1:p:{x}", "kt:{4yc}:aaaaaaaaaa:b0:p:{x}", "kt:{2}:bbbbbbbbbb:g1:p:{x}", "kt:{2}:bbbbbbbbbb:b3:p:{x}"}
	if diff := cmp.Diff(want, got); diff != "" || a.Phase() != bucket.GrayRead || a.ExpireAt != 4102444800000 {
		t.Errorf("phase %s, deadline %d, names (-want +got):\n%s", a.Phase(), a.ExpireAt, diff)
	}
}

// A key stored in the middle of a gray read, with a write in each journal, opens and can be finished.
func TestStoredKeyOfFormat1Opens(t *testing.T) {
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	op := splittest.NewOperator(t, servers)
	control := func(name string, own, seq, since int, more ...any) []any {
		return append([]any{"hset", name, "own", own, "seq", seq, "since", since, "frozenUntil", 0, "plan", 2, "dual", 1, "ttlRev", 3, "expireAt", 4102444800000}, more...)
	}
	for _, command := range [][]any{
		{"set", "p", anchorV1},
		control("kt:{4yc}:aaaaaaaaaa:g0:p", 0, 5, 0), control("kt:{4yc}:aaaaaaaaaa:g1:p", 1, 4, 0),
		control("kt:{1}:bbbbbbbbbb:g0:p", 1, 5, 5, "n0", 2), control("kt:{2}:bbbbbbbbbb:g1:p", 0, 4, 0, "n0", 2),
		{"hset", "kt:{4yc}:aaaaaaaaaa:b0:p", "d", "stale", "e", "5", "a", "fresh", "b", "2"},
		{"zadd", "kt:{4yc}:aaaaaaaaaa:j1:p", 4, "a"}, {"zadd", "kt:{1}:bbbbbbbbbb:j0:p", 5, "d"},
		{"hset", "kt:{1}:bbbbbbbbbb:b0:p", "d", "fresh"}, {"hset", "kt:{2}:bbbbbbbbbb:b1:p", "b", "2"},
		{"hset", "kt:{1}:bbbbbbbbbb:b2:p", "e", "5"}, {"hset", "kt:{2}:bbbbbbbbbb:b3:p", "a", "stale"},
	} {
		redistest.Must(t, op.Direct.Do(ctx, command...))
	}
	rdb := splittest.Hook(t, servers, splittest.Enforce("p", "hash", config.Spread))
	check := func(when string) {
		want := map[string]string{"a": "fresh", "b": "2", "d": "fresh", "e": "5"}
		if got := rdb.HMGet(ctx, "p", "a", "d").Val(); !cmp.Equal(got, []any{"fresh", "fresh"}) {
			t.Errorf("%s: HMGET gives %v", when, got)
		}
		if diff := cmp.Diff(want, rdb.HGetAll(ctx, "p").Val()); diff != "" || rdb.HLen(ctx, "p").Val() != 4 || rdb.PExpireTime(ctx, "p").Val().Milliseconds() != 4102444800000 {
			t.Errorf("%s: HLEN %d, deadline %s, HGETALL (-want +got):\n%s", when, rdb.HLen(ctx, "p").Val(), rdb.PExpireTime(ctx, "p").Val(), diff)
		}
	}
	check("as stored")
	verdicts, err := op.Verify(ctx, migrate.Subject{Name: "p"}, false)
	if err != nil || !verdicts[0].Clean() {
		t.Fatalf("verify: %+v, %v", verdicts, err)
	}
	op.Complete("p")
	check("after cleanup")
}

func TestANewerFormatIsRefused(t *testing.T) {
	if _, err := bucket.ParseAnchor("p", strings.Replace(anchorV1, ":1 ", ":9 ", 1)); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}

func FuzzParseAnchor(f *testing.F) {
	f.Add(anchorV1, "element")
	f.Fuzz(func(t *testing.T, text, element string) {
		a, err := bucket.ParseAnchor("p", text)
		if a == nil || err != nil {
			return
		}
		hash := bucket.Hash(element)
		if lane := a.Planned().Lane(a, a.LaneOf(hash)); lane.Index(hash) >= lane.Len() || !strings.HasSuffix(lane.Bucket(lane.Index(hash)), ":p") {
			t.Fatalf("%q has no bucket in %q", element, text)
		}
	})
}

// These additions to format 1 are pinned as the rest is: a deadline that is the anchor's own TTL, the empty bits, and an entry of the list of expiring keys.
func TestAdditionsToFormat1Open(t *testing.T) {
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	op := splittest.NewOperator(t, servers)
	const entry = `1 buckets {"lanes":1,"id":"bbbbbbbbbb","buckets":4,"tags":["4yc"]} p`
	for _, command := range [][]any{
		// A stranger has removed the TTL that the leading 0 speaks of.
		{"set", "p", "\x00keytamer-split:1 3 04102444800000 0 0 k2m4n6p7qa " + `{"type":"hash","lanes":1,"old":{"id":"bbbbbbbbbb","buckets":4,"tags":["4yc"]},"plan":4}`},
		{"hset", "kt:{4yc}:bbbbbbbbbb:g0:p", "own", 1, "seq", 5, "since", 5, "frozenUntil", 0, "plan", 4, "dual", 0, "ttlRev", 3, "expireAt", 4102444800000,
			"n0", 3, "e0", "\x04" + strings.Repeat("\x00", 15)},
		{"hset", "kt:{4yc}:bbbbbbbbbb:b0:p", "d", "4"}, {"hset", "kt:{4yc}:bbbbbbbbbb:b1:p", "b", "2"}, // the third bucket is empty, and the fourth lost
	} {
		redistest.Must(t, op.Direct.Do(ctx, command...))
	}
	if op.Store().Watch(ctx, op.Anchor("p"), 0) != nil || op.Direct.ZScore(ctx, "kt:expiry", entry).Err() != nil {
		t.Errorf("the list of expiring keys has %q", op.Direct.ZRange(ctx, "kt:expiry", 0, -1).Val())
	}
	rdb := splittest.Hook(t, servers, splittest.Enforce("p", "hash", config.Together))
	if got, err := rdb.HMGet(ctx, "p", "d", "e").Result(); !cmp.Equal(got, []any{"4", nil}) || rdb.TTL(ctx, "p").Val() != -1 {
		t.Errorf("HMGET gives %v, %v, and TTL %s", got, err, rdb.TTL(ctx, "p").Val())
	}
	splittest.WantError(t, rdb.HGet(ctx, "p", "a").Err(), "KTBROKEN")
}
