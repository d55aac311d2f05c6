package resp_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

func FuzzStreamIsAppendInPieces(f *testing.F) {
	for _, length := range []uint32{0, 1, 32<<10 - 8, 32 << 10, 200_000} {
		f.Add(length, uint8(resp.Map), uint16(4), true)
	}
	f.Add(uint32(3), uint8(resp.Pairs), uint16(60_000), true)
	f.Fuzz(func(t *testing.T, length uint32, kind uint8, count uint16, resp3 bool) {
		text := strings.Repeat("x", int(length)%(1<<20/(int(count)+1)+1))
		v := resp.Value{Kind: resp.Kind(kind) % (resp.Pairs + 1)}
		for range count {
			v.Elems = append(v.Elems, resp.NewBulk(text), resp.NewInt(7))
		}
		var got []byte
		v.Stream(resp3, func(piece []byte) {
			if len(piece) > 64<<10 {
				t.Errorf("a piece has %d bytes", len(piece))
			}
			got = append(got, piece...)
		})
		if want := v.Append(nil, resp3); !bytes.Equal(got, want) {
			t.Errorf("Stream gave %d bytes that differ from the %d of Append", len(got), len(want))
		}
	})
}
