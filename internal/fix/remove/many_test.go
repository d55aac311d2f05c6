package remove_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/fix/remove"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/window"
)

// crowd is enough keys for most of them to come after the survey.
const crowd = 15_000

var execute = remove.Options{Execute: true}

// fill sends a command for each of n keys, whose name goes after the command's, and returns the names.
func (s site) fill(n int, command string, args ...any) (names []string) {
	s.t.Helper()
	pipe := s.Direct.Pipeline()
	for i := range n {
		names = append(names, fmt.Sprint("s:", i))
		pipe.Do(s.t.Context(), append([]any{command, names[i]}, args...)...)
	}
	_, err := pipe.Exec(s.t.Context())
	s.Must(err)
	return names
}

func (s site) info(section string) topology.Info {
	info, err := topology.ReadInfo(s.t.Context(), s.Direct, section)
	s.Must(err)
	return info
}

func (s site) calls(command string) (n int) {
	_, _ = fmt.Sscanf(s.info("commandstats")["cmdstat_"+command], "calls=%d", &n) // a command that was never called is not listed
	return n
}

func TestManyKeysGoInFewCalls(t *testing.T) {
	t.Parallel()
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	s.fill(crowd, "sadd", "a")
	splittest.Fill(t, s.Direct, "s:largest", "zset", 100)
	redistest.Must(t, s.Direct.Set(t.Context(), "other:s:1", 1, 0))
	report := s.want(execute, "s:*", crowd+1, 0)
	if first := report.Keys[0]; len(report.Keys) != 100 || first.Key != "s:largest" || first.Type != "zset" || *first.Elements != 100 || first.IdleSeconds == nil {
		t.Errorf("the report lists %d keys, first %+v", len(report.Keys), first)
	}
	if unlinks, types := s.calls("unlink"), s.calls("type"); unlinks > crowd/100 || types > crowd/2 {
		t.Errorf("%d keys took %d calls of UNLINK and %d of TYPE", crowd, unlinks, types)
	}
	s.wantLeft("*", "other:s:1")
}

func TestOnlyASampleOfManySmallStringsIsWeighed(t *testing.T) {
	t.Parallel()
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	s.fill(crowd, "set", "v")
	redistest.Must(t, s.Direct.Eval(t.Context(), "for i = 1, 20 do redis.call('xadd', 's:stream' .. i, '*', 'f', string.rep('x', 3e5)) end return 1", nil))
	redistest.Must(t, s.Direct.Set(t.Context(), "other:s:1", 1, 0))
	want := s.want(remove.Options{}, "s:*", crowd+20, 0).MemoryBytes
	before := s.calls("memory|usage")
	report := s.want(execute, "s:*", crowd+20, 0)
	if weighed := s.calls("memory|usage") - before; !report.Sampled || weighed > crowd/2 || report.Keys[19].Type != "stream" {
		t.Errorf("%d keys were weighed, and the twentieth largest is %+v", weighed, report.Keys[19])
	}
	if got := report.MemoryBytes; got < want*9/10 || got > want*11/10 {
		t.Errorf("the memory is estimated at %d bytes, want %d", got, want)
	}
	s.wantLeft("*", "other:s:1")
}

func TestNamedTakesManyKeysOfWhichManyAreMissing(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0)
	s := newSite(t, splittest.Cluster(cluster))
	names := s.fill(2000, "hset", "f", "v")
	for i := range 1000 {
		names = append(names, fmt.Sprint("{s:1}gone:", i))
	}
	r, err := remove.New(t.Context(), s.Deployment, execute)
	s.Must(err)
	defer r.Close()
	s.Must(r.Named(t.Context(), "first"))
	slot := keyname.Slot("s:1") // it moves after the Remover has listed the primaries
	cluster.MoveSlot(slot, cluster.Primaries[cluster.FirstOwner(slot)], cluster.Primaries[1-cluster.FirstOwner(slot)], func() {})
	s.Must(r.Named(t.Context(), names...))
	if r.KeysTotal != 2000 || r.Missing != 1001 {
		t.Errorf("%d keys are deleted and %d missing", r.KeysTotal, r.Missing)
	}
	s.wantLeft("*")
}

func TestOneSpecialKeyAmongManyIsNoticed(t *testing.T) {
	t.Parallel()
	servers, ctx := splittest.Standalone(redistest.Start(t)), t.Context()
	s := newSite(t, servers)
	windowed := func(key string) {
		feed, err := window.NewFeed(s.Direct, key, window.Options{Period: window.Day, Zone: time.UTC, Keep: window.Forever})
		s.Must(err)
		s.Must(feed.Add(ctx, time.Now(), "new"))
		redistest.Must(t, s.Direct.RPush(ctx, key, "older"))
	}
	for name, create := range map[string]func(key string){
		"buckets":  func(key string) { s.inParts(servers, form.Buckets, key) },
		"segments": func(key string) { s.inParts(servers, form.Segments, key) },
		"chunks":   func(key string) { s.inParts(servers, form.Chunks, key) },
		"archive": func(key string) {
			redistest.Must(t, s.Direct.HSet(ctx, key, "f", "v"))
			redistest.Must(t, s.Direct.HSet(ctx, cold.Keys(key)[1], "format", 1, "through", 1, "seq", 7, "last", 7))
		},
		"windows": windowed, "windows with a tag": windowed,
	} {
		s.FlushAll()
		s.fill(crowd, "set", "v")
		key := "s:special"
		if name == "windows with a tag" {
			key = "s:{special}"
		}
		create(key)
		redistest.Must(t, s.Direct.Del(ctx, "kt:clients", keyname.Index(bucket.Hash(key))))
		s.want(execute, "s:*", crowd+1, 0)
		for _, left := range append(s.left(key), s.Keys("*special}:*")...) {
			if s.Direct.TTL(ctx, left).Val() == -1 { // chunks outlive their manifest briefly
				t.Errorf("%s: %q is left for ever", name, left)
			}
		}
		if name == "archive" && !s.Direct.HExists(ctx, cold.Keys(key)[1], "floor").Val() {
			t.Error("the archived fields are not deleted")
		}
	}
}

func TestMidSizedKeysGoFewAtATime(t *testing.T) {
	t.Parallel()
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	var members []any
	for i := range 64 { // one more, and the server would free them in the background
		members = append(members, fmt.Sprintf("%0100d", i))
	}
	s.fill(500, "sadd", members...)
	report := s.want(execute, "*", 500, 0)
	if each := report.MemoryBytes / int64(s.calls("unlink")); each > 256<<10 {
		t.Errorf("one UNLINK frees %d bytes", each)
	}
}

func TestManyKeysGoWhateverIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, splittest.Standalone(redistest.Start(t)))
	for _, refused := range []string{"-memory", "-unlink", "-@scripting", "-xinfo"} {
		s.fill(1000, "set", "v")
		redistest.Must(t, s.Direct.XAdd(t.Context(), &redis.XAddArgs{Stream: "stream", Values: []string{"f", strings.Repeat("v", 1<<20)}}))
		redistest.Must(t, s.Direct.Do(t.Context(), "acl", "setuser", "default", "+@all", refused))
		s.want(execute, "*", 1001, 0)
		s.wantLeft("*")
	}
}
