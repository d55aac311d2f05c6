package resp_test

import (
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

func TestTextsGoOutAsTheirElementsDo(t *testing.T) {
	items := []string{"", "1.5", strings.Repeat("a", 100_000), "inf", "ten bytes.", "-0"}
	for _, kind := range []resp.Kind{resp.Array, resp.Set, resp.Map, resp.Pairs} {
		for _, resp3 := range []bool{false, true} {
			v := resp.NewTexts(kind, items)
			var streamed []byte
			v.Stream(resp3, func(piece []byte) { streamed = append(streamed, piece...) })
			want := string(v.Expanded().Append(nil, resp3))
			if string(streamed) != want || string(v.Append(nil, resp3)) != want || v.Size() != v.Expanded().Size() {
				t.Errorf("kind %d, RESP3 %v: got %.80q, want %.80q, and the same size", kind, resp3, streamed, want)
			}
		}
	}
}
