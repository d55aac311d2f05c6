package forms

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// switchboard is a client that may be wrong about who is primary. Pick chooses the server for each call.
type switchboard struct {
	upstream.Conn
	pick func(*upstream.Call) upstream.Conn
}

func (b switchboard) Do(ctx context.Context, calls ...*upstream.Call) {
	for _, call := range calls {
		b.pick(call).Do(ctx, call)
	}
}

// rivals is a primary, and its replica that takes over while it goes on answering.
type rivals struct {
	*testing.T
	primary, replica *redistest.Server
	old, heir        upstream.Conn
}

func startRivals(t *testing.T, version redistest.Version) *rivals {
	r := &rivals{T: t, primary: version.Start(t, "--repl-diskless-sync-delay", "0")}
	host, port, _ := strings.Cut(r.primary.Addr, ":")
	r.replica = version.Start(t, "--replicaof", host, port)
	r.old, r.heir = &goredis.Conn{Client: r.primary.Client()}, &goredis.Conn{Client: r.replica.Client()}
	awaitReplica(t, r.primary, "any")
	return r
}

func (r *rivals) depose() {
	r.Helper()
	awaitReplica(r.T, r.primary, "any")
	redistest.Must(r, r.replica.Client().Do(r.Context(), "replicaof", "no", "one"))
}

func wantStored(t *testing.T, store chunk.Store, key, want string) {
	t.Helper()
	found, err := store.Look(t.Context(), key)
	if found.Manifest == nil {
		t.Fatalf("%s is a %s, %v", key, found.Type, err)
	}
	if got, err := store.Read(t.Context(), found.Manifest); got != want {
		t.Fatalf("%s is %.8q, %v; want %.8q", key, got, err, want)
	}
}

// The deposed primary answers for the manifest, and whatever follows from its answers reaches the true primaries.
func TestADeposedPrimaryCannotHaveChunksDropped(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	for _, version := range []redistest.Version{redistest.Default, redistest.Redis88, redistest.Valkey91} {
		r, ctx := startRivals(t, version), t.Context()
		rules := map[string]config.Chunk{
			"together": {Size: config.KB, Placement: config.Together},
			"spread":   {Size: config.KB, Placement: config.Spread},
			"far":      {Size: config.KB, Offload: &config.Offload{Over: config.KB, Store: t.TempDir()}},
		}
		objects, _ := chunk.OpenObjects(new(rules["far"]))
		set := func(store chunk.Store, key string, seed uint64) {
			// A write whose chunks went to another server than its manifest fails, which is as good here.
			_, _, _ = store.Set(ctx, chunk.Write{Key: key, Value: noise(seed, 4000), Rule: rules[key].WithDefaults(), Expiry: form.Expiry{Kind: form.ExpireNever}})
		}
		for key := range rules {
			set(chunk.Store{Conn: r.old, Objects: objects}, key, 1)
		}
		r.depose()
		heir := chunk.Store{Conn: r.heir, Objects: objects}
		for key := range rules {
			misled := chunk.Store{Objects: objects, Conn: switchboard{pick: func(call *upstream.Call) upstream.Conn {
				if call.Args[call.Key] == key && !strings.Contains(strings.Join(call.Args, " "), " free ") {
					return r.old
				}
				return r.heir
			}}}
			found, err := misled.Look(ctx, key)
			if err == nil {
				_, err = misled.Expire(ctx, found.Manifest, form.Expiry{Kind: "in", Ms: time.Hour.Milliseconds()})
			}
			for i := 0; i < 3 && err == nil; i++ {
				err = misled.Collect(ctx, key)
			}
			if err == nil {
				err = misled.Replace(ctx, found.Manifest, "UNLINK", key)
			}
			for seed := uint64(2); seed < 8 && err == nil; seed++ {
				set(misled, key, seed)
				err = misled.Collect(ctx, key)
			}
			if err != nil {
				t.Fatal(err)
			}
			wantStored(t, heir, key, noise(1, 4000))
			rdb := r.replica.Client()
			for _, name := range rdb.Keys(ctx, "kt:*:"+found.Manifest.ID+":*").Val() {
				if ttl := rdb.PTTL(ctx, name).Val(); ttl != -1 {
					t.Errorf("on %v, the heir's %s has got the TTL %v", version, name, ttl)
				}
			}
		}
	}
}

func TestAChunkThatADeposedPrimaryLacksIsNotLost(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	r, ctx := startRivals(t, redistest.Default), t.Context()
	r.depose()
	redistest.Eventually(t, "the old primary has lost its replica", func() bool {
		return strings.Contains(r.primary.Client().Info(ctx, "replication").Val(), "connected_slaves:0")
	})
	heir := chunk.Store{Conn: r.heir}
	for _, placement := range []config.Placement{config.Together, config.Spread} {
		key, rule := string(placement), config.Chunk{Size: config.KB, Placement: placement}.WithDefaults()
		_, _, _ = heir.Set(ctx, chunk.Write{Key: key, Value: noise(1, 4000), Rule: rule, Expiry: form.Expiry{Kind: form.ExpireNever}})
		misled := chunk.Store{Conn: switchboard{pick: func(call *upstream.Call) upstream.Conn {
			return map[bool]upstream.Conn{true: r.heir, false: r.old}[call.Args[call.Key] == key]
		}}}
		found, _ := heir.Look(ctx, key)
		if _, err := misled.Read(ctx, found.Manifest); err == nil {
			t.Fatal("the deposed primary has the chunks")
		}
		wantStored(t, heir, key, noise(1, 4000))
	}
}

// The replica misses one round trip of a value's chunks, or of a merge's pieces, and takes over before the next.
func TestAFailoverInTheMiddleOfAWriteLeavesNoHole(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	const length = 3 * 128 << 10
	write := func(seed uint64) chunk.Write {
		rule := config.Chunk{Size: config.KB, Placement: config.Together}.WithDefaults()
		return chunk.Write{Key: "k", Value: noise(seed, length), Rule: rule, Expiry: form.Expiry{Kind: form.ExpireNever}}
	}
	for _, c := range []struct {
		merge bool
		lost  int // which round trip
	}{{false, 1}, {false, 2}, {true, 5}} {
		r, ctx := startRivals(t, redistest.Default), t.Context()
		_, _, _ = chunk.Store{Conn: r.old}.Set(ctx, write(1))
		primary, trips := r.old, 0
		store := chunk.Store{Conn: switchboard{pick: func(*upstream.Call) upstream.Conn { return primary }}, Pace: func(context.Context, int) error {
			trips++
			switch trips {
			case c.lost:
				r.depose()
			case c.lost + 1:
				primary = r.heir
			}
			return nil
		}}
		var err error
		if c.merge {
			_, err = store.Restore(ctx, "k")
		} else {
			_, _, err = store.Set(ctx, write(2))
		}
		splittest.WantError(t, err, "TRYAGAIN")
		wantStored(t, chunk.Store{Conn: r.heir}, "k", noise(1, length))
	}
}

// A deposed primary may keep its other replica for a while, which goes on acknowledging.
func TestOneReplicaDoesNotSpeakForAnotherThatHasLeft(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	r, ctx := startRivals(t, redistest.Default), t.Context()
	host, port, _ := strings.Cut(r.primary.Addr, ":")
	redistest.Start(t, "--replicaof", host, port)
	redistest.Eventually(t, "both replicas follow", func() bool {
		return strings.Count(r.primary.Client().Info(ctx, "replication").Val(), "state=online") == 2
	})
	rule := config.Chunk{Size: config.KB, Offload: &config.Offload{Over: config.KB, Store: t.TempDir()}}.WithDefaults()
	objects, _ := chunk.OpenObjects(&rule)
	old, heir := chunk.Store{Conn: r.old, Objects: objects}, chunk.Store{Conn: r.heir, Objects: objects}
	write := chunk.Write{Key: "k", Value: noise(1, 4000), Rule: rule, Expiry: form.Expiry{Kind: form.ExpireNever}}
	_, _, err := old.Set(ctx, write)
	redistest.Eventually(t, "the heir has the value", func() bool { return r.replica.Client().Exists(ctx, "k").Val() == 1 })
	r.depose()
	write.Value = noise(2, 4000)
	if err == nil {
		_, _, err = old.Set(ctx, write)
	}
	for i := 0; i < 4 && err == nil; i++ {
		awaitReplica(t, r.primary, "any")
		err = old.Collect(ctx, "k")
	}
	if err != nil {
		t.Fatal(err)
	}
	wantStored(t, heir, "k", noise(1, 4000))
}

func TestAValueIsNotSpreadWhereInfoIsRefused(t *testing.T) {
	t.Parallel()
	rdb, ctx := redistest.Start(t).Client(), t.Context()
	redistest.Must(t, rdb.Do(ctx, "acl", "setuser", "default", "-info"))
	store, rule := chunk.Store{Conn: &goredis.Conn{Client: rdb}}, config.Chunk{Size: config.KB, Placement: config.Spread}.WithDefaults()
	_, _, err := store.Set(ctx, chunk.Write{Key: "k", Value: noise(1, 200<<10), Rule: rule, Expiry: form.Expiry{Kind: form.ExpireNever}})
	if found, _ := store.Look(ctx, "k"); err != nil || found.Manifest.Lanes != 1 {
		t.Fatalf("Set=%v, and the manifest is %+v; want one lane", err, found.Manifest)
	}
	wantStored(t, store, "k", noise(1, 200<<10))
}
