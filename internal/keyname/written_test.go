package keyname_test

import (
	"fmt"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

func TestAWrittenByteInAClassIsOnlyThatByte(t *testing.T) {
	for first := range 256 {
		for _, last := range []int{first, '-', '\\', ']', '^', 'x', 0xff} {
			texts := []string{fmt.Sprintf(`[\x%02x-\x%02x]`, first, last), fmt.Sprintf(`[^\x%02x-\x%02x]`, first, last)}
			if first == last {
				texts[0] = fmt.Sprintf(`[\x%02x\x%02[1]x\x%02[1]x]`, first)
			}
			for i, text := range texts {
				pattern := keyname.ParseGlob(keyname.EscapeGlob(keyname.ParseGlob(text)))
				for c := range 256 {
					if want := (min(first, last) <= c && c <= max(first, last)) == (i == 0); keyname.Match(pattern, []byte{byte(c)}) != want {
						t.Fatalf("%s, read as %q, matches the byte %#x: %v", text, pattern, c, !want)
					}
				}
			}
		}
	}
}

func TestAPatternWithoutAWrittenByteIsRedisOwn(t *testing.T) {
	for _, pattern := range []string{`a:*`, `a\[1\]?`, `[^a-c\]]`, `a\\x41`, `[a-]`, `a\`, `[`, `用户:*`, "\xac\xed\x00*"} {
		if got := keyname.ParseGlob(pattern); got != pattern {
			t.Errorf("ParseGlob(%q) = %q", pattern, got)
		}
	}
}

func FuzzParseGlob(f *testing.F) {
	f.Add(`\x5cx41[\x00-\xff]\*`, `\x41a*`)
	f.Add(`\x\x34\x31`, "x41")
	f.Fuzz(func(t *testing.T, text, name string) {
		pattern := keyname.ParseGlob(text)
		if keyname.Match(keyname.ParseGlob(pattern), name) != keyname.Match(pattern, name) {
			t.Errorf("a second reading of %q changes whether it matches %q", text, name)
		}
		if keyname.Match(keyname.ForACL(pattern), name) != keyname.Match(pattern, name) {
			t.Errorf("%q treats %q otherwise in an ACL", pattern, name)
		}
		if got := keyname.ParseField(keyname.Escape(name)); got != name {
			t.Errorf("the field %q reads back as %q", name, got)
		}
	})
}
