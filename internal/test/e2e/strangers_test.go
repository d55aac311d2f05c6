package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/fix/plan"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/doortest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// shared is split keys that an application uses through a door, and others without one.
type shared struct {
	*splittest.Operator
	t         *testing.T
	app       redis.UniversalClient
	placement config.Placement
}

// inEveryPlace runs a test through each door, on keys in one slot and on spread ones.
func inEveryPlace(t *testing.T, test func(*testing.T, *shared)) {
	t.Parallel()
	for _, placement := range []config.Placement{config.Together, config.Spread} {
		t.Run(string(placement), func(t *testing.T) {
			t.Parallel()
			var servers splittest.Servers
			if placement == config.Spread {
				servers = splittest.Cluster(redistest.StartCluster(t, 2, 0))
			} else {
				servers = splittest.Standalone(redistest.Start(t))
			}
			var cfg config.Config
			for _, keyType := range []string{"hash", "set", "zset"} {
				cfg.Rules = append(cfg.Rules, splittest.Enforce(keyType+":*", keyType, placement).Rules...)
			}
			for name, door := range doortest.All {
				t.Run(name, func(t *testing.T) {
					op := splittest.NewOperator(t, servers)
					op.FlushAll() // the doors take turns, since a cluster takes seconds to start
					test(t, &shared{op, t, door(t, servers, cfg), placement})
				})
			}
		})
	}
}

// split makes a key of 200 elements, whose name starts with its type. Percent is its read switch, or -1 for a key at rest.
func (s *shared) split(key string, percent int) *bucket.Anchor {
	s.t.Helper()
	keyType, _, _ := strings.Cut(key, ":")
	splittest.Fill(s.t, s.Direct, key, keyType, 200)
	s.Begin(key, plan.Shape{Type: keyType, Buckets: 8, Lanes: 2, Placement: s.placement})
	if percent < 0 {
		s.Complete(key)
	} else {
		s.Copy(key)
		s.Read(key, percent)
	}
	if got := s.app.Exists(s.t.Context(), key).Val(); got != 1 { // the door knows the key from here on
		s.t.Fatalf("EXISTS %s gives %d", key, got)
	}
	return s.Anchor(key)
}

func (s *shared) send(rdb redis.UniversalClient, command string) (any, error) {
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	return rdb.Do(s.t.Context(), args...).Result()
}

func (s *shared) want(rdb redis.UniversalClient, command string, want any) {
	s.t.Helper()
	if got, err := s.send(rdb, command); fmt.Sprint(got) != fmt.Sprint(want) || err != nil && !errors.Is(err, redis.Nil) {
		s.t.Errorf("%s gives %v, %v, want %v", command, got, err, want)
	}
}

// outlastTrust waits for as long as a door may take a spread key's anchor to stand. In one slot there is no such time.
func (s *shared) outlastTrust() {
	if s.placement == config.Spread {
		time.Sleep(20 * time.Millisecond)
	}
}

func TestAStrangersTTLIsTheKeys(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, s *shared) {
		for _, percent := range []int{-1, 0, 50} {
			key := fmt.Sprint("hash:", percent)
			s.split(key, percent)
			s.want(s.Direct, "expireat "+key+" 4102444800", 1)
			s.want(s.app, "expiretime "+key, 4102444800)
			s.want(s.app, "expire "+key+" 100 nx", 0)
			s.want(s.app, "persist "+key, 1)
			s.want(s.Direct, "ttl "+key, -1)

			s.want(s.app, "expireat "+key+" 4102444900", 1)
			s.want(s.Direct, "expiretime "+key, 4102444900)
			s.want(s.Direct, "persist "+key, 1)
			s.want(s.app, "ttl "+key, -1)

			// The control keys have a deadline that passes, and a stranger has put it off in time.
			for extended := false; !extended; {
				s.want(s.app, "pexpire "+key+" 300", 1)
				extended = s.Direct.Expire(t.Context(), key, time.Hour).Val()
				if !extended {
					s.split(key, percent)
				}
			}
			time.Sleep(300 * time.Millisecond)
			s.want(s.app, "hget "+key+" e7", 7)
			s.want(s.app, "hlen "+key, 200)

			s.want(s.Direct, "pexpire "+key+" 1", 1)
			redistest.Eventually(t, "the key has expired", func() bool { return s.Direct.Exists(t.Context(), key).Val() == 0 })
			s.outlastTrust()
			s.want(s.app, "hget "+key+" e7", nil)
		}
	})
}

func TestWritesAfterAStrangersDELAreKept(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, s *shared) {
		for i, first := range []struct {
			command string
			want    any
		}{{"hset %s e1 new", 1}, {"hget %s e1", nil}, {"hlen %s", 0}, {"exists %s", 0}, {"hincrby %s e5 1", 1}, {"hkeys %s", []any{}}} {
			key := fmt.Sprint("hash:", i)
			s.split(key, []int{-1, 100, 0}[i%3])
			s.want(s.Direct, "del "+key, 1)
			s.outlastTrust()
			s.want(s.app, fmt.Sprintf(first.command, key), first.want)
			s.want(s.app, "hset "+key+" later 1", 1)
			s.want(s.Direct, "hget "+key+" later", 1)
			if n := s.Direct.HLen(t.Context(), key).Val(); n > 2 {
				t.Errorf("the deleted key has %d fields", n)
			}
		}
	})
}

func TestAnExpiredKeyIsUnlistedAndFreedByItself(t *testing.T) {
	redistest.Slow(t)
	inEveryPlace(t, func(t *testing.T, s *shared) {
		s.split("hash:stays", -1)
		s.want(s.app, "expire hash:stays 3600", 1)
		s.split("hash:renamed", -1)
		s.want(s.Direct, "rename hash:renamed {hash:renamed}aside", "OK")
		dead := []string{"hash:rest", "set:moving", "zset:evicted", "hash:stranger", "hash:reborn"}
		for i, key := range dead {
			s.split(key, []int{-1, 50}[i%2])
		}
		s.want(s.app, "pexpire hash:rest 1", 1)
		s.want(s.app, "pexpire set:moving 1", 1)
		s.want(s.app, "expire zset:evicted 3600", 1)
		s.want(s.Direct, "del zset:evicted", 1)
		s.want(s.Direct, "expire hash:stranger 50", 1)
		redistest.Eventually(t, "the control keys know of the stranger's TTL", func() bool {
			return s.Direct.HGet(t.Context(), bucket.Lane{Anchor: s.Anchor("hash:stranger")}.Control(), "expireAt").Val() != "0"
		})
		s.want(s.Direct, "pexpire hash:stranger 1", 1)
		s.want(s.app, "pexpire hash:reborn 1", 1)
		time.Sleep(5 * time.Millisecond)
		if listed := slices.Concat(s.Keys("hash:rest"), s.Keys("set:*")); len(listed) > 0 || len(s.Status(migrate.Subject{Name: "set:*", Pattern: true}).Keys) > 0 {
			t.Errorf("keys that have expired are listed: %q", listed)
		}
		s.want(s.app, "hset hash:reborn again 1", 1)
		for _, key := range dead {
			redistest.Eventually(t, key+" is freed", func() bool { return len(s.Keys("kt:{*:"+key)) == 0 })
		}
		s.want(s.app, "hlen hash:reborn", 1)
		s.want(s.app, "hlen hash:stays", 200)
		// A key without a TTL is left to gc, so that a mistake can be undone.
		s.want(s.Direct, "rename {hash:renamed}aside hash:renamed", "OK")
		s.want(s.app, "hget hash:renamed e7", 7)
	})
}

// bucketOf returns the bucket that serves an element.
func bucketOf(a *bucket.Anchor, element string) string {
	lane := a.Planned().Lane(a, a.LaneOf(a.Place(element)))
	return lane.Bucket(lane.Index(a.Place(element)))
}

func TestEveryCommandThatNeedsALostBucketFails(t *testing.T) {
	commands := map[string][]string{
		"hash": {"hget %s e1", "hexists %s e1", "hstrlen %s e1", "hmget %s e0 e1", "hset %s e1 x", "hsetnx %s e1 x", "hincrby %s e1 1", "hdel %s e1",
			"hgetall %s", "hkeys %s", "hvals %s"},
		"set":  {"sismember %s e1", "smismember %s e0 e1", "sadd %s e1", "srem %s e1", "smembers %s", "sunion %s"},
		"zset": {"zscore %s e1", "zadd %s 5 e1", "zincrby %s 1 e1", "zrem %s e1", "zrange %s 0 -1", "zrevrange %s 0 9", "zcount %s -inf inf", "zrank %s e0"},
	}
	inEveryPlace(t, func(t *testing.T, s *shared) {
		for keyType, all := range commands {
			for _, percent := range []int{-1, 0, 100} {
				key := fmt.Sprint(keyType, ":", percent)
				a := s.split(key, percent)
				lost := bucketOf(a, "e1")
				s.want(s.Direct, "del "+lost, 1)
				for _, command := range all {
					if got, err := s.send(s.app, fmt.Sprintf(command, key)); err == nil || !strings.HasPrefix(err.Error(), "KTBROKEN") {
						t.Errorf("%s gives %.60v, %v", fmt.Sprintf(command, key), got, err)
					}
				}
				s.want(s.Direct, "exists "+lost, 0)
				splittest.WantError(t, errors.New(strings.Join(s.Status(migrate.Subject{Name: key}).Alarms, "")), "removed a bucket")
			}
		}
		if bucketOf(s.Anchor("hash:-1"), "e0") == bucketOf(s.Anchor("hash:-1"), "e1") {
			t.Fatal("e0 is in the lost bucket")
		}
		s.want(s.app, "hget hash:-1 e0", 0)
		for cursor := uint64(0); ; {
			_, next, err := s.app.HScan(t.Context(), "hash:-1", cursor, "", 100).Result()
			if cursor = next; err != nil {
				splittest.WantError(t, err, "KTBROKEN")
				break
			} else if cursor == 0 {
				t.Fatal("HSCAN has ended without an error")
			}
		}
		s.want(s.app, "del set:-1", 1)

		// The ways out that the alarms name: at rest the operator accepts the loss, and in a move the other side has the elements.
		_, err := s.Verify(t.Context(), migrate.Subject{Name: "hash:-1"}, true)
		s.Must(err)
		s.want(s.app, "hset hash:-1 e1 x", 1)
		for key, percent := range map[string]int{"hash:0": 100, "hash:100": 0} {
			subject := migrate.Subject{Name: key}
			if percent == 100 {
				splittest.WantError(t, s.Abort(t.Context(), subject), "removed a bucket")
			}
			s.Must(s.With(migrate.Options{Force: true}).SetRead(t.Context(), subject, percent))
			_, err := s.Verify(t.Context(), subject, true)
			s.Must(err)
			s.Read(key, 100-percent)
			s.want(s.app, "hget "+key+" e1", 1)
			if n := len(s.app.HGetAll(t.Context(), key).Val()); n != 200 || len(s.Status(subject).Alarms) > 0 {
				t.Errorf("after its repair %s has %d fields, and the alarms %q", key, n, s.Status(subject).Alarms)
			}
		}
	})
}

func TestALostBucketIsNotCopiedAndAFollowersIsRepaired(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, s *shared) {
		tend := func(key string) *splittest.Task {
			return splittest.Go(t, func(ctx context.Context) error {
				_, err := s.Tend(ctx, migrate.Subject{Name: key}, migrate.Start{}, func(int) {})
				return err
			})
		}
		a := s.split("hash:owner", 100)
		s.want(s.app, "hset hash:owner e1 journaled", 0)
		s.want(s.Direct, "del "+bucketOf(a, "e1"), 1)
		splittest.WantError(t, tend("hash:owner").Wait(), "removed a bucket", "read", "0 --force")
		s.Must(s.With(migrate.Options{Force: true}).SetRead(t.Context(), migrate.Subject{Name: "hash:owner"}, 0))
		s.want(s.app, "hget hash:owner e1", 1)

		a = s.split("hash:follower", 100)
		s.Read("hash:follower", 0)
		s.want(s.Direct, "del "+bucketOf(a, "e1"), 1)
		s.want(s.app, "hset hash:follower e1 journaled", 0)
		s.Read("hash:follower", 100)
		if all := s.app.HGetAll(t.Context(), "hash:follower").Val(); len(all) != 200 || all["e1"] != "journaled" {
			t.Errorf("the key has %d fields, and e1=%q", len(all), all["e1"])
		}
	})
}

// A bucket that is merely empty is no loss, also where no control key has said so yet.
func TestEmptyBucketsAreNotTakenForLost(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, s *shared) {
		splittest.Fill(t, s.Direct, "hash:sparse", "hash", 3)
		s.Begin("hash:sparse", plan.Shape{Type: "hash", Buckets: 1024, Lanes: 2, Placement: s.placement})
		s.Complete("hash:sparse")
		forget := func() {
			for _, lane := range s.Anchor("hash:sparse").LanesOn(bucket.Old) {
				s.Direct.HDel(t.Context(), lane.Control(), "e0", "e1", "e2", "e3")
			}
		}
		for i := range 20 {
			forget()
			s.want(s.app, fmt.Sprint("hget hash:sparse other", i), nil)
			forget()
			s.want(s.app, fmt.Sprint("hset hash:sparse other", i, " 1"), 1)
			s.want(s.app, fmt.Sprint("hdel hash:sparse other", i), 1)
		}
		forget()
		splittest.Fill(t, s.app, "hash:sparse", "hash", 100)
		forget()
		if n := len(s.app.HGetAll(t.Context(), "hash:sparse").Val()); n != 100 {
			t.Errorf("the key has %d fields", n)
		}
	})
}

func TestACommandOnADamagedAnchorFailsAndDropsNothing(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, s *shared) {
		for at := len(keyname.AnchorMagic) + 2; at < len(keyname.AnchorMagic)+14; at += 2 {
			key := fmt.Sprint("hash:", at)
			a := s.split(key, -1)
			redistest.Must(t, s.Direct.SetRange(t.Context(), key, int64(at), "\xff\xff j"))
			s.outlastTrust()
			s.app.HSet(t.Context(), key, "e1", 1) // it may get through, if the id is whole, but it must end
			splittest.WantError(t, s.app.TTL(t.Context(), key).Err(), "damaged")
			s.want(s.Direct, "exists "+bucketOf(a, "e1"), 1)
		}
	})
}
