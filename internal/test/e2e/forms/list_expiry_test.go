package forms

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/form/expiring"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

// cutList stores the numbers below n in segments of 5, but for the first ten, which stay in the whole part.
func (s *site) cutList(key string, n int) {
	s.Helper()
	redistest.Must(s, s.Direct.Do(s.Context(), numbered(key, n)...))
	s.turn(key, 5, false)
	for s.describe(key).List.Left() > 10 {
		s.move(key, 5)
	}
}

func (s *site) awaitFreed(key string) {
	s.Helper()
	redistest.Eventually(s.T, "nothing is left of "+key, func() bool {
		entries := s.Direct.ZRange(s.Context(), keyname.Expiring, 0, -1).Val()
		return len(s.Keys("*"+key)) == 0 && !slices.ContainsFunc(entries, func(entry string) bool { return strings.HasSuffix(entry, key) })
	})
}

func TestAnExpiredListIsFreedWithoutACommand(t *testing.T) {
	t.Parallel()
	onEveryKind(t, listRule, func(s *site) {
		ctx := s.Context()
		for i, rdb := range s.doors {
			key := fmt.Sprint("l:moved", i)
			s.cutList(key, 300)
			redistest.Must(s, rdb.Expire(ctx, key, time.Hour))
			// Both ends move, the head past position 0.
			redistest.Must(s, rdb.LTrim(ctx, key, 20, -1))
			redistest.Must(s, rdb.Do(ctx, append([]any{"lpush"}, numbered(key, 60)[1:]...)...))
			redistest.Must(s, rdb.Do(ctx, numbered(key, 40)...))
			for _, name := range s.Keys("kt:{*" + key) {
				s.want("the TTL of "+name, s.Direct.PTTL(ctx, name).Val(), time.Duration(-1))
			}
			redistest.Must(s, rdb.PExpire(ctx, key, 10*time.Millisecond))
		}
		// The parts of a list that Redis evicts go likewise.
		s.cutList("l:evicted", 50)
		redistest.Must(s, s.doors[0].Expire(ctx, "l:evicted", time.Hour))
		redistest.Must(s, s.Direct.Del(ctx, "l:evicted"))
		for _, key := range []string{"l:moved0", "l:moved1", "l:evicted"} {
			s.awaitFreed(key)
		}
	})
}

func TestAnExpiredListIsFreedAboveMaxmemory(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s, ctx := newSite(t, redistest.Default, false, listRule(t)), t.Context()
	s.cutList("l:a", 400)
	redistest.Must(t, s.Direct.ConfigSet(ctx, "maxmemory", "1"))
	redistest.Must(t, s.doors[0].PExpire(ctx, "l:a", 10*time.Millisecond))
	s.awaitFreed("l:a")
}

func TestAStrangersCommandsOnAListsDeadline(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t, redistest.Default, true, listRule(t)), t.Context()
	for i, rdb := range s.doors {
		key := fmt.Sprint("l:a", i)
		wantHours := func(what string, hours time.Duration) {
			t.Helper()
			for range 2 {
				for _, asker := range []redis.UniversalClient{rdb, s.Direct} {
					s.want("the TTL "+what, asker.TTL(ctx, key).Val().Round(time.Hour), hours*time.Hour)
				}
				redistest.Must(t, rdb.RPush(ctx, key, "x"))
				s.move(key, 1)
			}
		}
		s.cutList(key, 50)
		redistest.Must(t, rdb.Expire(ctx, key, time.Hour))
		wantHours("that a door has set", 1)
		redistest.Must(t, s.Direct.Expire(ctx, key, 3*time.Hour))
		wantHours("that a stranger has set", 3)
		s.want("a stranger's PERSIST", s.Direct.Persist(ctx, key).Val(), true)
		wantHours("after that", 0)
		redistest.Must(t, s.Direct.Expire(ctx, key, 2*time.Hour))
		s.want("PERSIST of a stranger's TTL", rdb.Persist(ctx, key).Val(), true)
		wantHours("after that", 0)

		// A plain list that is empty does not exist, so it gets no TTL.
		redistest.Must(t, rdb.LTrim(ctx, key, 1, 0))
		redistest.Must(t, s.Direct.Expire(ctx, key, time.Hour))
		redistest.Must(t, rdb.Do(ctx, numbered(key, 20)...))
		wantHours("of a list that was empty", 0)

		redistest.Must(t, s.Direct.Expire(ctx, key, 4*time.Hour))
		s.convert(key, 5, 5, true)
		wantHours("after a merge", 4)
	}
}

func TestAListThatIsCreatedAgainStartsAfresh(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s, ctx := newSite(t, redistest.Default, false, listRule(t)), t.Context()
	for i, rdb := range s.doors {
		for _, how := range []string{"expired", "deleted"} {
			key := fmt.Sprint("l:", how, i)
			s.cutList(key, 50)
			redistest.Must(t, rdb.Expire(ctx, key, time.Hour))
			first := s.describe(key).List.ID
			redistest.Must(t, s.Direct.Do(ctx, map[string][]any{"expired": {"pexpire", key, 1}, "deleted": {"del", key}}[how]...))
			redistest.Eventually(t, "the list is gone", func() bool { return s.Direct.Exists(ctx, key).Val() == 0 })
			if i == 0 {
				s.want("a push", rdb.RPush(ctx, key, 0).Val(), int64(1))
				s.want("the list", s.Direct.LPop(ctx, key).Val(), "0")
			}
			s.cutList(key, 30)
			redistest.Eventually(t, "the first list's parts are gone", func() bool { return len(s.Keys("kt:*:"+first+":*")) == 0 })
			s.want("the second list", len(rdb.LRange(ctx, key, 0, -1).Val()), 30)
			s.want("its TTL", rdb.TTL(ctx, key).Val(), time.Duration(-1))
		}
	}
}

// Earlier versions stored a list's deadline only in its anchor's text, and no record.
func TestAListOfAnEarlierVersionExpiresByItself(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s, ctx := newSite(t, redistest.Default, false, listRule(t)), t.Context()
	ways := map[string]func(key string) error{
		"l:pushed": func(key string) error { return s.doors[1].RPush(ctx, key, "x").Err() },
		"l:gc": func(string) error {
			_, err := s.GC(ctx, true, time.Hour)
			return err
		},
		"l:run": func(key string) error {
			_, err := s.Convert(ctx, migrate.Subject{Name: key}, migrate.Conversion{Type: "list", Config: &config.Config{}})
			return err
		},
	}
	for key, takeUp := range ways {
		id := (key[2:] + "abcdefghij")[:10] // no two lists share one
		part := func(role keyname.Role, n int) string {
			return keyname.Part{Tag: keyname.Tag(keyname.Slot(key)), Layout: id, Role: role, Number: n, Key: key}.String()
		}
		for n := range 3 {
			redistest.Must(t, s.Direct.Do(ctx, numbered(part(keyname.Segment, n), 5)...))
		}
		redistest.Must(t, s.Direct.Set(ctx, key, fmt.Sprint(keyname.ListMagic, "1 ", id, " 5 0 0 15 ", time.Now().Add(time.Hour).UnixMilli(), " 0"), 0))
		s.want("the list", len(s.doors[0].LRange(ctx, key, 0, -1).Val()), 15)
		s.want("its TTL", s.doors[0].TTL(ctx, key).Val().Round(time.Hour), time.Hour)
		s.Must(takeUp(key))
		s.want("the TTL of "+key, s.Direct.TTL(ctx, key).Val().Round(time.Hour), time.Hour)
		redistest.Must(t, s.Direct.PExpire(ctx, key, time.Millisecond))
	}
	for key := range ways {
		s.awaitFreed(key)
	}
}

func TestAListThatStandsIsNeverFreed(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t, redistest.Default, false, listRule(t)), t.Context()
	lists := segment.Store{Conn: s.conn}
	free := func(key, id string) {
		t.Helper()
		dropped, err := lists.Free(ctx, expiring.Entry{Form: segment.EntryForm, Parts: id, Key: key})
		s.Must(err)
		s.want("whether it was freed", dropped, false)
	}
	// A deposed primary has let the anchor expire, and the order to free it reaches the new one.
	s.cutList("l:renewed", 50)
	redistest.Must(t, s.doors[0].Expire(ctx, "l:renewed", time.Hour))
	free("l:renewed", s.describe("l:renewed").List.ID)

	s.cutList("l:renamed", 50)
	id := s.describe("l:renamed").List.ID
	redistest.Must(t, s.Direct.Rename(ctx, "l:renamed", "away"))
	free("l:renamed", id)
	redistest.Must(t, s.Direct.Rename(ctx, "away", "l:renamed"))
	for _, key := range []string{"l:renewed", "l:renamed"} {
		s.want(key, len(s.doors[1].LRange(ctx, key, 0, -1).Val()), 50)
	}
}

func TestEveryCommandThatNeedsALostPartNotices(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t, redistest.Default, false, listRule(t)), t.Context()
	// Of 23 elements, 10 are in the whole part, 5 each in the segments 2 and 3, and 3 in the segment 4.
	needs := map[string][][]any{
		"w0": {{"lpush", "x"}, {"lpushx", "x"}, {"lpop"}, {"lindex", 3}, {"lset", 3, "x"}, {"lrange", 0, 1}, {"ltrim", 1, -1}, {"rpop", 20}},
		"s3": {{"lindex", 16}, {"lset", 16, "x"}, {"lrange", 0, -1}, {"lpop", 17}, {"rpop", 4}, {"ltrim", 16, -1}},
		"s4": {{"rpush", "x"}, {"rpushx", "x"}, {"rpop"}, {"lindex", -1}, {"ltrim", 0, -2}},
	}
	for part, commands := range needs {
		key := "l:" + part
		s.cutList(key, 23)
		redistest.Must(t, s.Direct.Del(ctx, s.Keys("kt:*:"+part+":"+key)...))
		anchor := s.Direct.Get(ctx, key).Val()
		for _, rdb := range s.doors {
			for _, command := range commands {
				args := slices.Insert(slices.Clone(command), 1, any(key))
				s.wantError(rdb.Do(ctx, args...).Err(), "KTBROKEN")
				_, err := rdb.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Do(ctx, args...).Err() })
				s.wantError(err, "KTBROKEN")
			}
		}
		s.want("the anchor", s.Direct.Get(ctx, key).Val(), anchor)
		s.want("the lost part", s.Keys("kt:*:"+part+":"+key), []string(nil))
		_, err := s.Convert(ctx, migrate.Subject{Name: key}, migrate.Conversion{Type: "list", Merge: true, Config: &config.Config{}})
		splittest.WantError(t, err, "KTBROKEN")
	}
}

func TestAListIsNotCutWhereItsSegmentsCouldBeEvicted(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t, redistest.Default, false, listRule(t)), t.Context()
	redistest.Must(t, s.Direct.Do(ctx, numbered("l:a", 50)...))
	redistest.Must(t, s.Direct.ConfigSet(ctx, "maxmemory-policy", "allkeys-lru"))
	_, err := s.With(migrate.Options{Force: true}).Convert(ctx, migrate.Subject{Name: "l:a"}, migrate.Conversion{Type: "list", Config: &config.Config{}})
	splittest.WantError(t, err, "allkeys-lru")
}
