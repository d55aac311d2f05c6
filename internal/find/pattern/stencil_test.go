package pattern

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestANameThatFitsAStencilHasItsShape(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	alphabets := []string{"0123456789", "0123456789abcdefABCDEF", "abcdef", "vuserG@g`", "v1", ":-/_{", "/:\x10\x19\xb0\xe1*"}
	pick := func(from string) byte { return from[rng.IntN(len(from))] }
	fitted := 0
	for range 5000 {
		var name []byte
		for size := 8 + rng.IntN(maxStencil-7); len(name) < size; {
			for alphabet, n := alphabets[rng.IntN(len(alphabets))], 1+rng.IntN(10); n > 0 && len(name) < size; n-- {
				name = append(name, pick(alphabet))
			}
			if rng.IntN(2) == 0 && len(name) < size {
				name = append(name, pick(":-"))
			}
		}
		var s stencil
		if s.cut(name); !s.fits(name) {
			t.Fatalf("%q does not fit its own stencil", name)
		}
		for other, tries := bytes.Clone(name), 0; tries < 40; tries++ {
			at := rng.IntN(len(name))
			if other[at] = pick(alphabets[rng.IntN(len(alphabets))]); !s.fits(other) {
				other[at] = name[at]
			} else if fitted++; !bytes.Equal(appendShape(nil, other), appendShape(nil, name)) || stencilSlot(other) != stencilSlot(name) {
				t.Fatalf("%q fits the stencil of %q, but its shape is %q and not %q", other, name, appendShape(nil, other), appendShape(nil, name))
			}
		}
	}
	if fitted < 10_000 {
		t.Errorf("only %d changed names fitted", fitted)
	}
}
