package slowlog_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/find/slowlog"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// logged runs commands as the client "shop" on a server that logs them all, and returns their entries.
func logged(t *testing.T, server *redistest.Server, commands ...[]any) []slowlog.Entry {
	t.Helper()
	conn := server.Client().Conn()
	defer conn.Close()
	redistest.Must(t, conn.ClientSetName(t.Context(), "shop"))
	redistest.Must(t, conn.ConfigSet(t.Context(), "slowlog-log-slower-than", "0"))
	redistest.Must(t, conn.Do(t.Context(), "slowlog", "reset"))
	for _, command := range commands {
		conn.Do(t.Context(), command...) // a failed command is logged too
	}
	entries, err := slowlog.Read(t.Context(), server.Client())
	if err != nil {
		t.Fatal(err)
	}
	if text := fmt.Sprint(entries); strings.Contains(strings.ToLower(text), "secret") {
		t.Errorf("an argument leaked: %s", text)
	}
	slices.Reverse(entries)
	return slices.DeleteFunc(entries, func(e slowlog.Entry) bool { return e.ClientName != "shop" || strings.HasPrefix(e.Command, "SLOWLOG") })
}

func TestOnlyCommandsAndKeysComeOut(t *testing.T) {
	t.Parallel()
	long, wide := strings.Repeat("k", 200), []any{"hset", "wide"}
	for range 100 {
		wide = append(wide, "secret")
	}
	for _, version := range []redistest.Version{redistest.Redis62, redistest.Redis74, redistest.Redis88, redistest.Valkey91} {
		var got []string
		for _, e := range logged(t, version.Start(t),
			[]any{"set", "a", "secret"}, []any{"mset", "b", "secret", "c", "secret"}, []any{"eval", "return 'secret'", 1, "d", "secret"},
			[]any{"eval", "return 1", 0, "secret"}, []any{"echo", "secret"}, []any{"publish", "secret", "secret"}, []any{"keys", "secret*"},
			[]any{"xread", "streams", "e", "secret"}, []any{"get", long}, wide,
		) {
			got = append(got, fmt.Sprint(e.Command, e.Keys))
		}
		want := []string{
			"SET[{a false}]", "MSET[{b false} {c false}]", "EVAL[{d false}]", "EVAL[]", "ECHO[]", "PUBLISH[]", "KEYS[]",
			"XREAD[{e false}]", "GET[{" + long[:128] + " true}]", "HSET[{wide false}]",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", version, diff)
		}
	}
}

func TestKeysAreFoundWithoutCOMMAND(t *testing.T) {
	t.Parallel()
	entries := logged(t, redistest.Start(t, "--rename-command", "COMMAND", ""), []any{"hgetall", "h"}, []any{"echo", "secret"})
	if len(entries) != 2 || !slices.Equal(entries[0].Keys, []slowlog.Key{{Name: "h"}}) {
		t.Errorf("got %+v", entries)
	}
}

func TestGroupsNameTheSplitKeyAndTheCaller(t *testing.T) {
	t.Parallel()
	bucket := func(n int) string {
		return keyname.Part{Tag: "0", Layout: "l", Role: keyname.Bucket, Number: n, Key: "profile:1"}.String()
	}
	groups := slowlog.Summarize(logged(t, redistest.Valkey91.Start(t),
		[]any{"hgetall", bucket(1)}, []any{"hgetall", bucket(2)}, []any{"set", "page", strings.Repeat("x", 2<<20)}, []any{"get", "page"}))
	var got []string
	for _, g := range groups {
		got = append(got, fmt.Sprintln(g.Worst.Kind, g.Worst.Command, g.Key.Name, g.Split, g.Callers, g.Worst.Bytes>>20))
	}
	slices.Sort(got)
	want := []string{
		"large-reply GET page false [{127.0.0.1 shop 1}] 2\n", "large-request SET page false [{127.0.0.1 shop 1}] 2\n",
		"slow GET page false [{127.0.0.1 shop 1}] 0\n", "slow HGETALL profile:1 true [{127.0.0.1 shop 2}] 0\n", "slow SET page false [{127.0.0.1 shop 1}] 0\n",
	}
	if diff := cmp.Diff(want, got); diff != "" || groups[0].Worst.Kind != slowlog.Slow {
		t.Errorf("the first is %+v\n%s", groups[0], diff)
	}
}
