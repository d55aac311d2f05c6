package migrate_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func (s *site) gc(execute bool, grace time.Duration) *migrate.Garbage {
	s.t.Helper()
	garbage, err := s.GC(s.t.Context(), execute, grace)
	s.Must(err)
	return garbage
}

// expire lets the key's deadline pass, with no command on it afterwards.
func (s *site) expire() {
	header := strings.SplitN(s.do("get", key).(string), " ", 4)
	header[2] = "1"
	s.do("set", key, strings.Join(header, " "))
}

func TestGCFreesAnExpiredKey(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready(50)
	s.expire()
	before := len(s.Keys("kt:[{ji]*"))
	want(t, "the expired keys", s.gc(false, 0).Expired, 1)
	want(t, "the keys after a look", len(s.Keys("kt:[{ji]*")), before)
	garbage := s.gc(true, time.Hour)
	want(t, "the expired keys, orphans and jobs", [3]int{garbage.Expired, len(garbage.Orphans), garbage.Jobs}, [3]int{1, 0, 1})
	want(t, "EXISTS", s.do("exists", key), any(int64(0)))
	s.wantNoTrace()
}

func TestAKeyThatExpiresEndsItsMigrator(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready(50)
	task, log := tend(t, s.Operator, subject, start, migrate.Options{})
	log.Await(t, "ready")
	redistest.Must(t, s.app.PExpire(t.Context(), key, 20*time.Millisecond))
	s.Must(task.Wait())
	want(t, "EXISTS", s.do("exists", key), any(int64(0)))
	s.wantNoTrace()
}

func TestGCDropsOrphansOnlyInASecondSweepAfterTheGrace(t *testing.T) {
	t.Parallel()
	s := newSite(t).ready(50)
	const other = "profile:other"
	splittest.Fill(t, s.Direct, other, "hash", 100)
	s.Begin(other, shape)
	s.Complete(other)
	s.do("del", other) // as a client without keytamer would
	for _, index := range s.Keys("kt:index:*") {
		s.do("del", index)
	}
	for _, c := range []struct {
		execute bool
		grace   time.Duration
		due     bool
	}{{false, 0, false}, {true, 0, false}, {true, time.Hour, false}, {false, 0, true}, {true, 0, true}} {
		garbage := s.gc(c.execute, c.grace)
		if len(garbage.Orphans) != 1 || garbage.Orphans[0].Key != other || garbage.Orphans[0].Due != c.due || garbage.SplitKeys != 1 || garbage.Jobs != 0 {
			t.Fatalf("the sweep %+v found %+v", c, garbage)
		}
		want(t, "the orphan is gone", len(s.Keys("kt:{*"+other)) == 0, c.execute && c.due)
	}
	want(t, "the keys in the rebuilt index", len(s.Status(pattern).Keys), 1)
	s.Complete(key)
	wantFilled(t, s.app, key, fields)
}

func TestADeleteIsWholeWhereverItsClientDies(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for calls, died := int64(1), true; died; calls++ {
		splittest.Fill(t, s.Direct, key, "hash", fields)
		s.ready(50)
		ctx, kill := context.WithCancel(t.Context())
		mortal := &splittest.Mortal{Conn: &goredis.Conn{Client: s.Direct}, Kill: kill}
		mortal.Left.Store(calls)
		_, err := s.With(migrate.Options{Conn: mortal}).Store().Delete(ctx, s.Anchor(key))
		kill()
		died = err != nil
		app := splittest.Hook(t, s.servers, splittest.Enforce("profile:*", "hash", ""))
		want(t, "HLEN", redistest.Must(t, app.HLen(t.Context(), key)).Val(), 0)
		want(t, "the parts left", len(s.Keys("kt:{*")), 0)
	}
}
