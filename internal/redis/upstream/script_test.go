package upstream_test

import (
	"slices"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

func TestArgumentsAreSpeltAndFlattened(t *testing.T) {
	got := upstream.Keyed("set", "k", -1, int64(1)<<60, true, false, 2*time.Second, []string{"a", ""}, []string(nil), []any{7, []string{"b"}}).Args
	if want := []string{"seT", "k", "-1", "1152921504606846976", "1", "0", "2000", "a", "", "7", "b"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestACallAllocatesOnlyItselfAndItsArguments(t *testing.T) {
	script, keys := upstream.NewScript("return 1"), []string{t.Name()}
	var call *upstream.Call
	if got := testing.AllocsPerRun(10, func() { call = script.Call(keys, keys[0], keys) }); got > 2 {
		t.Errorf("%q took %v allocations, want 2", call.Args, got)
	}
}

func TestScanGoesOnPastAnEmptyPage(t *testing.T) {
	page := func(cursor string, items ...resp.Value) resp.Value {
		return resp.Value{Kind: resp.Array, Elems: []resp.Value{resp.NewBulk(cursor), {Kind: resp.Array, Elems: items}}}
	}
	pages := map[string]resp.Value{"0": page("5", resp.NewBulk("a")), "5": page("3"), "3": page("0", resp.NewBulk("b"))}
	var got []string
	err := upstream.Scan(func(cursor string) (resp.Value, error) { return pages[cursor], nil }, func(items []string) error {
		got = append(got, items...)
		return nil
	})
	if err != nil || !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("got %q and %v, want a and b", got, err)
	}
}
