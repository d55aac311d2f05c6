package keyname_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

func TestEscapeGlobReadsBack(t *testing.T) {
	for _, typed := range []string{`cart:*`, `a\[1\]*`, `a\\b?`, `a\\x41`, `用户:\xff*`, `a\`} {
		if got := keyname.EscapeGlob(keyname.ParseGlob(typed)); got != typed {
			t.Errorf("%s is shown as %s", typed, got)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(n int) string {
		const alphabet = "\\\\x41*?\xff\n"
		text := make([]byte, random.IntN(n))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		return string(text)
	}
	for range 50_000 {
		pattern, name := draw(6), draw(4)
		shown := keyname.EscapeGlob(pattern)
		if strings.ContainsFunc(shown, unicode.IsControl) || keyname.Match(keyname.ParseGlob(shown), name) != keyname.Match(pattern, name) {
			t.Fatalf("%q is shown as %q, which treats %q otherwise", pattern, shown, name)
		}
	}
}
