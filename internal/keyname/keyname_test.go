package keyname_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestEscapeAndShell(t *testing.T) {
	for _, c := range []struct{ name, shown, shell string }{
		{"user:1", "user:1", "user:1"},
		{"用户:画像", "用户:画像", "用户:画像"},
		{"a\\b", `a\\b`, `'a\\b'`},
		{"\x00\xff\r\n", `\x00\xff\x0d\x0a`, `'\x00\xff\x0d\x0a'`},
		{"\x1b[2J", `\x1b[2J`, `'\x1b[2J'`},
		{"a\u202eb", `a\xe2\x80\xaeb`, `'a\xe2\x80\xaeb'`},
		{"it's $(x)", "it's $(x)", `'it'\''s $(x)'`},
		{"--execute", "--execute", `'\x2d-execute'`},
		{"", "", "''"},
	} {
		if got := keyname.Escape(c.name); got != c.shown {
			t.Errorf("Escape(%q)=%s, want %s", c.name, got, c.shown)
		}
		if got := keyname.Shell(c.name); got != c.shell {
			t.Errorf("Shell(%q)=%s, want %s", c.name, got, c.shell)
		}
	}
}

func TestParseRefusesStrayBackslash(t *testing.T) {
	for _, text := range []string{`a\`, `a\n`, `\x4`, `\xzz`, `\x+1`} {
		if name, err := keyname.Parse(text); err == nil {
			t.Errorf("Parse(%s)=%q, want an error", text, name)
		}
	}
}

func FuzzEscapeRoundTrip(f *testing.F) {
	for _, seed := range []string{"a", `\x41`, "\xe7\x94", "\ufffd", "kt:{a}:b:g1:k"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		shown := keyname.Escape(name)
		if back, err := keyname.Parse(shown); err != nil || back != name {
			t.Fatalf("Parse(Escape(%q))=%q, %v", name, back, err)
		}
		if strings.ContainsFunc(shown, unicode.IsControl) {
			t.Fatalf("Escape(%q)=%q holds a control character", name, shown)
		}
		if !keyname.Match(keyname.Literal(name), name) {
			t.Fatalf("%q does not match its own literal", name)
		}
		part := keyname.Part{Tag: "3x", Layout: "abc", Role: keyname.Bucket, Number: 7, Key: name}
		if back, ok := keyname.ParsePart(part.String()); !ok || back != part {
			t.Fatalf("ParsePart(%q)=%+v, %v", part, back, ok)
		}
	})
}

func randomText(rng *rand.Rand, alphabet string, most int) string {
	text := make([]byte, 1+rng.IntN(most))
	for i := range text {
		text[i] = alphabet[rng.IntN(len(alphabet))]
	}
	return string(text)
}

func TestMatchAgreesWithServer(t *testing.T) {
	rdb, rng := redistest.Start(t).Client(), rand.New(rand.NewPCG(1, 1))
	var names []string
	for range 300 {
		name := randomText(rng, `abc-]^*\`, 4)
		if rdb.SetNX(t.Context(), name, 1, 0).Val() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for range 2000 {
		pattern := randomText(rng, `abc**?[]^-\`, 6)
		want := slices.Sorted(slices.Values(rdb.Keys(t.Context(), pattern).Val()))
		var got []string
		for _, name := range names {
			if keyname.MayMatch(pattern, name) && keyname.Match(pattern, name) {
				got = append(got, name)
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("pattern %s (-server +ours):\n%s", pattern, diff)
		}
	}
}

func TestSlotAgreesWithServer(t *testing.T) {
	rdb, rng := redistest.Start(t, "--cluster-enabled", "yes").Client(), rand.New(rand.NewPCG(2, 2))
	for range 2000 {
		name := randomText(rng, "ab{}\xff", 7)
		if got, want := keyname.Slot(name), rdb.ClusterKeySlot(t.Context(), name).Val(); int64(got) != want {
			t.Fatalf("Slot(%q)=%d, want %d", name, got, want)
		}
	}
}

func TestEverySlotHasAShortTag(t *testing.T) {
	for slot := range keyname.Slots {
		if tag := keyname.Tag(slot); len(tag) > 4 || keyname.Slot("x{"+tag+"}y") != slot {
			t.Fatalf("Tag(%d)=%q", slot, tag)
		}
	}
}
