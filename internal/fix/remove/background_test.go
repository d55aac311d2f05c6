package remove_test

import (
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

const (
	huge = `local v = string.rep('x', 1e6) for i = 1, 12 do `
	// The server guesses the pending entries of all groups from the first.
	pending = `redis.call('xgroup', 'create', 'k', 'a', 0, 'mkstream') redis.call('xgroup', 'create', 'k', 'z', 0)
		for i = 1, 10000 do redis.call('xadd', 'k', '*', 'f', 'v') end
		redis.call('xreadgroup', 'group', 'z', 'c', 'streams', 'k', '>') redis.call('xtrim', 'k', 'maxlen', 5)`
)

// freedInTheForeground has scripts that make the key k big in a way that UNLINK overlooks.
var freedInTheForeground = map[string]string{
	"hash":      huge + `redis.call('hset', 'k', i, v) end`,
	"set":       huge + `redis.call('sadd', 'k', v .. i) end`,
	"zset":      huge + `redis.call('zadd', 'k', i, v .. i) end`,
	"list":      huge + `redis.call('rpush', 'k', v) end`,
	"stream":    huge + `redis.call('xadd', 'k', '*', 'f', v) end`,
	"one node":  `for i = 1, 5000 do redis.call('rpush', 'k', string.rep('-', 20)) end redis.call('rpush', 'k', string.rep('x', 1e7))`,
	"pending":   pending,
	"consumers": `redis.call('xgroup', 'create', 'k', 'a', 0, 'mkstream') for i = 1, 6000 do redis.call('xgroup', 'createconsumer', 'k', 'a', i) end`,
}

func (s site) create(script string) {
	s.t.Helper()
	redistest.Must(s.t, s.Direct.Do(s.t.Context(), "acl", "setuser", "default", "+@all"))
	redistest.Must(s.t, s.Direct.Eval(s.t.Context(), script+" return 1", []string{"k"}))
	redistest.Must(s.t, s.Direct.Do(s.t.Context(), "config", "resetstat"))
}

func TestBigKeysOfFewPiecesAreFreedInTheBackground(t *testing.T) {
	t.Parallel()
	for _, version := range []redistest.Version{redistest.Default, redistest.Redis62, redistest.Redis88, redistest.Valkey91} {
		t.Run(version.String(), func(t *testing.T) {
			s := newSite(t, splittest.Standalone(version.Start(t)))
			for name, script := range freedInTheForeground {
				s.create(script)
				before := s.info("memory").Int("lazyfreed_objects")
				redistest.Must(t, s.Direct.ConfigSet(t.Context(), "maxmemory", "1")) // which is when keys are deleted
				s.want(execute, "k", 1, 0)
				redistest.Must(t, s.Direct.ConfigSet(t.Context(), "maxmemory", "0"))
				redistest.Eventually(t, "nothing waits to be freed", func() bool { return s.info("memory").Int("lazyfree_pending_objects") == 0 })
				if s.info("memory").Int("lazyfreed_objects") == before {
					t.Errorf("%s: it was freed in the foreground", name)
				}
				if name == "consumers" && s.calls("memory")+s.calls("memory|usage") > 0 {
					t.Error("MEMORY USAGE has visited every consumer")
				}
				s.wantLeft("*")
			}
		})
	}
}

func TestBigKeysOfFewPiecesShrinkWhereThatIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	for _, refused := range []string{"-unlink", "-@scripting"} {
		for name, command := range map[string]string{"hash": "hdel", "set": "srem", "zset": "zremrangebyrank", "list": "ltrim", "stream": "xtrim", "pending": "xack"} {
			s.create(freedInTheForeground[name])
			redistest.Must(t, s.Direct.Do(t.Context(), "acl", "setuser", "default", refused))
			s.want(execute, "k", 1, 0)
			if calls := s.calls(command); calls < 2 {
				t.Errorf("with %s, a %s is shrunk by %d calls of %s", refused, name, calls, command)
			}
			s.wantLeft("*")
		}
	}
}

func TestAKeyThatMayNotBeDeletedIsNotAddedTo(t *testing.T) {
	t.Parallel()
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	s.create(freedInTheForeground["list"])
	redistest.Must(t, s.Direct.Do(t.Context(), "acl", "setuser", "default", "-unlink", "-del", "-ltrim"))
	_, err := s.try(execute, "k")
	splittest.WantError(t, err, "NOPERM")
	if n := s.Direct.LLen(t.Context(), "k").Val(); n != 12 {
		t.Errorf("it has %d items, want 12", n)
	}
}

func TestAKeyOfManyPiecesGoesAtOnceWithoutScripts(t *testing.T) {
	t.Parallel()
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	for _, add := range []string{"'rpush', 'k'", "'xadd', 'k', '*', 'f'"} {
		s.create("local v = string.rep('x', 1500) for i = 1, 7000 do redis.call(" + add + ", v) end")
		redistest.Must(t, s.Direct.Do(t.Context(), "acl", "setuser", "default", "-@scripting"))
		s.want(execute, "k", 1, 0)
		if calls := s.calls("ltrim") + s.calls("xtrim"); calls > 0 {
			t.Errorf("clients have seen it shrink, in %d calls", calls)
		}
	}
}
