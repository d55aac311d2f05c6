package archive_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/test/storetest"
)

var collections = []string{"hash", "list", "set", "zset"}

// TestStores is the one suite that every store passes.
func TestStores(t *testing.T) {
	t.Parallel()
	kinds := maps.Clone(storetest.Databases)
	maps.Copy(kinds, storetest.ObjectStores)
	for kind, start := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			fresh, servers := start(t), splittest.Standalone(redistest.Start(t))
			suite := map[string]func(*rig){"round trip": roundTrip, "changes": changes, "restore": restoreKeepsNewer, "backup": backup,
				"killed": func(r *rig) { killedAnywhere(r, "list", func(string) {}) }}
			if storetest.Databases[kind] != nil {
				suite["read through"] = func(r *rig) { readThroughTwin(r, servers, splittest.Hook, nil) }
			}
			for name, test := range suite {
				t.Run(name, func(t *testing.T) { test(newRig(t, servers, fresh(t))) })
			}
		})
	}
}

func roundTrip(r *rig) {
	ctx := r.t.Context()
	for _, keyType := range collections {
		key := "trip:\xff{" + keyType
		r.fill(key, keyType, 400)
		want := r.content(key)
		preview, done := r.must(r.Preview(ctx, key, olderThan(330))), r.must(r.Run(ctx, key, olderThan(330)))
		preview.Cut = nil
		if done.Elements != 330 || preview != done {
			r.t.Errorf("Preview=%+v and Run=%+v, want 330 elements in both", preview, done)
		}
		r.wantCounts(key, 70, 330)
		var keys []string
		if err := r.Store.Keys(ctx, 0, func(key string) error { keys = append(keys, key); return nil }); err != nil || !slices.Equal(keys, []string{key}) {
			r.t.Errorf("Keys=%q, %v", keys, err)
		}
		if held := r.must(r.Holding(ctx, key)); held.Elements != 330 {
			r.t.Errorf("Holding=%+v", held)
		}
		r.must(r.Restore(ctx, key))
		r.wantContent(key, want)
		r.wantCounts(key, 400, 0)
		if _, err := r.Restore(ctx, key); !errors.Is(err, archive.ErrNothing) {
			r.t.Errorf("a second Restore: %v", err)
		}
		if n := r.app.Exists(ctx, cold.Keys(key)[1:]...).Val(); n != 0 {
			r.t.Errorf("%d keys of state are left", n)
		}
	}
}

// changes writes between the moment when a batch is durable and the moment when it leaves Redis.
func changes(r *rig) {
	for keyType, writes := range map[string][][]any{
		"hash": {{"hset", item(1), "newer"}, {"hdel", item(2)}},
		"zset": {{"zadd", 0.5, item(1)}, {"zrem", item(2)}},
		"set":  {{"srem", item(2)}},
		"list": {{"lset", -3, "newer"}, {"lpush", "newest"}},
	} {
		key, twin := "changes:"+keyType, "twin:"+keyType
		r.fill(key, keyType, 10)
		r.fill(twin, keyType, 10)
		result := r.must(r.meanwhile(func() {
			for _, write := range writes {
				r.do(append([]any{write[0], key}, write[1:]...)...)
				r.do(append([]any{write[0], twin}, write[1:]...)...)
			}
		}).Run(r.t.Context(), key, olderThan(5)))
		want := map[string]int{"hash": 3, "zset": 3, "set": 4, "list": 2}[keyType]
		r.wantCounts(key, len(r.content(twin))-want, int(result.Elements))
		r.must(r.Restore(r.t.Context(), key))
		r.wantContent(key, r.content(twin))
	}
}

func restoreKeepsNewer(r *rig) {
	ctx, all := r.t.Context(), archive.Selection{}
	r.do("hset", "versions", "twice", "old", "live", "old", "", "")
	r.must(r.Run(ctx, "versions", all))
	r.do("hset", "versions", "twice", "new")
	r.must(r.Run(ctx, "versions", all))
	r.do("hset", "versions", "live", "new")
	if result := r.must(r.Restore(ctx, "versions")); result.Elements != 2 || result.Skipped != 2 {
		r.t.Errorf("Restore=%+v", result)
	}
	r.wantContent("versions", []string{"=", "live=new", "twice=new"})

	r.do("zadd", "retyped", "-inf", "a")
	r.must(r.Run(ctx, "retyped", all))
	r.do("set", "retyped", "newer")
	if _, err := r.Restore(ctx, "retyped"); err == nil || !strings.Contains(err.Error(), "never overwrites") {
		r.t.Errorf("Restore over a string: %v", err)
	}
	r.wantCounts("retyped", 1, 1)
}

func backup(r *rig) {
	ctx := r.t.Context()
	r.do("set", "backup:string", strings.Repeat(item(0), 50_000))
	r.do("xadd", "backup:stream", "1-1", "a", item(0))
	for _, keyType := range collections {
		r.fill("backup:"+keyType, keyType, 200)
	}
	for _, keyType := range append(collections, "string", "stream") {
		key := "backup:" + keyType
		r.do("expire", key, 100_000)
		want := r.content(key)
		r.must(r.Backup(ctx, key))
		r.wantContent(key, nil)
		r.do("rpush", key, "a later key of this name")
		r.must(r.Backup(ctx, key))
		if result := r.must(r.Restore(ctx, key)); !result.Earlier {
			r.t.Errorf("Restore=%+v, want it to tell of the earlier backup", result)
		}
		r.wantContent(key, []string{"a later key of this name"})
		r.do("del", key)
		r.must(r.Restore(ctx, key))
		if r.wantContent(key, want); r.app.TTL(ctx, key).Val() < 20*time.Hour {
			r.t.Errorf("%s came back without its TTL", key)
		}
	}
}

// killedAnywhere kills a run and a restore after each of their steps in turn, and runs them again.
func killedAnywhere(r *rig, keyType string, prepare func(key string)) {
	ctx, key := r.t.Context(), "killed:"+keyType
	r.fill(key, keyType, 180)
	prepare(key)
	want := r.content(key)
	for calls, killed := 0, true; killed; calls++ {
		_, runErr := r.mortal(calls).Run(ctx, key, olderThan(170))
		r.must(r.Run(ctx, key, olderThan(170)))
		r.wantCounts(key, 10, 170)
		_, restoreErr := r.mortal(calls).Restore(ctx, key)
		if _, err := r.Restore(ctx, key); !errors.Is(err, archive.ErrNothing) {
			r.must(archive.Result{}, err)
		}
		r.wantContent(key, want)
		for _, err := range []error{runErr, restoreErr} {
			if !errors.Is(err, splittest.ErrKilled) {
				r.must(archive.Result{}, err)
			}
		}
		if killed = runErr != nil || restoreErr != nil; !killed && calls < 15 {
			r.t.Errorf("a whole run took only %d steps", calls)
		}
	}
	r.wantCounts(key, 180, 0)
}

func onSQLite(t *testing.T, servers splittest.Servers) *rig {
	t.Helper()
	return newRig(t, servers, storetest.SQLite(t)(t))
}

func TestKilledAnywhere(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	r := onSQLite(t, splittest.Standalone(redistest.Start(t)))
	killedAnywhere(r, "hash", func(string) {})
	killedAnywhere(r, "zset", func(string) {})
}

// A killed run is followed by the other command, and by a deletion that it must not undo.
func TestKilledThenRestored(t *testing.T) {
	t.Parallel()
	r, ctx := onSQLite(t, splittest.Standalone(redistest.Start(t))), t.Context()
	for calls := range 30 {
		key := fmt.Sprint("key", calls)
		r.fill(key, "list", 300)
		want := r.content(key)
		_, _ = r.mortal(calls).Backup(ctx, key)
		if r.app.LPop(ctx, key).Err() == nil {
			want = want[1:]
		}
		_, _ = r.mortal(calls).Restore(ctx, key)
		_, _ = r.mortal(calls).Run(ctx, key, olderThan(200))
		for range 2 { // the backup and the run may each have left something
			if _, err := r.Restore(ctx, key); !errors.Is(err, archive.ErrNothing) {
				r.must(archive.Result{}, err)
			}
		}
		r.wantContent(key, want)
	}
}

func TestSplitKeys(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Cluster(redistest.StartCluster(t, 3, 0)), t.Context()
	operator, shape := splittest.NewOperator(t, servers), plan.Shape{Buckets: 8, Lanes: 4, Placement: config.Spread}
	for _, keyType := range []string{"hash", "set", "zset"} {
		r, key := onSQLite(t, servers), "split:"+keyType
		shape.Type = keyType
		r.app = splittest.Hook(t, servers, splittest.Enforce("*:"+keyType, keyType, config.Spread))
		r.fill(key, keyType, 300)
		want := r.content(key)
		for phase, enter := range []func(){
			func() { operator.Begin(key, shape) },
			func() { operator.Copy(key); operator.Read(key, 50) },
			func() { operator.Complete(key) },
		} {
			// The phase changes under a batch that is durable and has not left yet.
			r.must(r.meanwhile(enter).Run(ctx, key, olderThan(200)))
			r.wantCounts(key, 100, 200)
			if r.must(r.Restore(ctx, key)); phase == 1 {
				operator.Copy(key)
			}
			r.wantContent(key, want)
		}
		switch keyType {
		case "hash":
			r.must(r.meanwhile(func() { r.do("hset", key, item(1), "newer") }).Run(ctx, key, olderThan(5)))
			r.wantCounts(key, 296, 4)
			killedAnywhere(r, keyType, func(key string) { operator.Begin(key, shape); operator.Complete(key) })
		case "zset":
			r.must(r.Run(ctx, key, archive.Selection{KeepLast: 7}))
			r.wantCounts(key, 7, 293)
		}
	}
}

func TestEveryVersion(t *testing.T) {
	t.Parallel()
	for _, version := range []redistest.Version{redistest.Redis62, redistest.Redis88, redistest.Valkey91} {
		t.Run(version.String(), func(t *testing.T) {
			r := onSQLite(t, splittest.Standalone(version.Start(t)))
			roundTrip(r)
			backup(r)
			if version != redistest.Redis62 {
				r.fill("expiring", "hash", 3)
				r.do("hexpire", "expiring", 100_000, "fields", 1, item(1))
				r.must(r.Run(t.Context(), "expiring", archive.Selection{}))
				r.wantCounts("expiring", 1, 2)
				_, err := r.Backup(t.Context(), "expiring")
				splittest.WantError(t, err, "TTLs of their own", "--force")
				r.do("acl", "setuser", "default", "-hpttl")
				_, err = r.Run(t.Context(), "expiring", archive.Selection{})
				splittest.WantError(t, err, "allow this user HPTTL")
				r.Force = true
				r.must(r.Backup(t.Context(), "expiring"))
				r.wantCounts("expiring", 0, 3)
			}
		})
	}
}

func TestSelection(t *testing.T) {
	t.Parallel()
	r, ctx := onSQLite(t, splittest.Standalone(redistest.Start(t))), t.Context()
	r.do("hset", "h", "vip:1", item(0), "user:1", item(0), "user:2", item(9), "user:3", "no time")
	s := olderThan(5)
	s.Keep = []string{"vip:*"}
	if result := r.must(r.Run(ctx, "h", s)); result.Elements != 1 || result.Undated != 1 || r.app.HExists(ctx, "h", "user:1").Val() {
		t.Errorf("Run=%+v", result)
	}
	r.do("zadd", "z", 1, "a", 2, "b", 2, "c", 3, "d")
	r.must(r.Run(ctx, "z", archive.Selection{KeepLast: 2}))
	r.wantCounts("z", 3, 1)
	r.do("rpush", "l", "a", "a", "b", "c")
	if _, err := r.Run(ctx, "l", archive.Selection{KeepLast: 2}); err == nil || !strings.Contains(err.Error(), "--oldest") {
		t.Errorf("a list whose old end is unknown: %v", err)
	}
	r.must(r.Run(ctx, "l", archive.Selection{KeepLast: 3, Oldest: "head"}))
	r.wantContent("l", []string{"a", "b", "c"})
}

func TestWhenThingsFail(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	r := onSQLite(t, servers)
	r.fill("k", "list", 20)
	want := r.content("k")

	full, a := errors.New("disk full"), r.Archiver
	a.Store = spied{Store: r.Store, before: func() error { return full }}
	if _, err := a.Run(ctx, "k", olderThan(10)); !errors.Is(err, full) {
		t.Errorf("with a failing store: %v", err)
	}
	r.wantCounts("k", 20, 0)
	if _, err := onSQLite(t, servers).Run(ctx, "k", olderThan(10)); err == nil || !strings.Contains(err.Error(), "unfinished") {
		t.Errorf("into another store, after a failure: %v", err)
	}

	if _, err := r.meanwhile(func() { r.must(r.Run(ctx, "k", olderThan(5))) }).Run(ctx, "k", olderThan(10)); !errors.Is(err, cold.ErrTaken) {
		t.Errorf("a run that was overtaken: %v", err)
	}
	r.wantCounts("k", 15, 5)

	r.do("config", "set", "maxmemory", 1)
	r.must(r.Run(ctx, "k", olderThan(10)))
	if _, err := r.Restore(ctx, "k"); err == nil || !strings.Contains(err.Error(), "OOM") {
		t.Errorf("Restore into a full server: %v", err)
	}
	r.do("config", "set", "maxmemory", 0)
	r.wantCounts("k", 10, 10)

	r.Server = "redis://elsewhere"
	if _, err := r.Restore(ctx, "k"); err == nil || !strings.Contains(err.Error(), "--force") {
		t.Errorf("Restore to another server: %v", err)
	}
	r.Force = true
	r.must(r.Restore(ctx, "k"))
	r.wantContent("k", want)
}

func TestFieldGroups(t *testing.T) {
	t.Parallel()
	servers := splittest.Standalone(redistest.Start(t))
	r, operator := onSQLite(t, servers), splittest.NewOperator(t, servers)
	r.app = splittest.Hook(t, servers, splittest.Enforce("grouped", "hash", config.Together))
	r.fill("grouped", "hash", 200)
	want, groups := r.content("grouped"), []bucket.Group{{Name: "first", Prefixes: []string{"17000000"}}}
	operator.Begin("grouped", plan.Shape{Type: "hash", Buckets: 4, Lanes: 2, Placement: config.Together, Groups: groups})
	operator.Complete("grouped")
	r.must(r.Run(t.Context(), "grouped", olderThan(150)))
	r.wantCounts("grouped", 50, 150)
	r.must(r.Restore(t.Context(), "grouped"))
	r.wantContent("grouped", want)

	r.fill("timed", "hash", 10)
	groups[0].TTLMs = 1e9
	operator.Begin("timed", plan.Shape{Type: "hash", Buckets: 4, Lanes: 2, Placement: config.Together, Groups: groups})
	_, err := r.Backup(t.Context(), "timed")
	splittest.WantError(t, err, "which a backup cannot keep")
}
