package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestHotGroupIsProposedOnlyForSkewedTraffic(t *testing.T) {
	for hotCalls, want := range map[int][]string{1000: {"level", `name\x00`}, 100: nil} {
		f, p := &facts{usage: &Usage{}}, &Plan{}
		f.Type, f.Elements = "hash", 5000
		for i := range 200 {
			f.usage.fields.add([]string{"hset", "k", fmt.Sprint("cold", i), "value"})
		}
		for range hotCalls {
			f.usage.fields.add([]string{"hmget", "k", "name\x00", "level"})
		}
		f.proposeHotGroup(p)
		if !slices.Equal(p.HotFields, want) || strings.Contains(fmt.Sprint(p.Advice), `fields: ["level", "name\x00"]`) != (want != nil) {
			t.Errorf("with %d hot calls HotFields=%q, want %q; advice %q", hotCalls, p.HotFields, want, p.Advice)
		}
	}
}
