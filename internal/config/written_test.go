package config_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

func firstRule(t *testing.T, text string) *config.Rule {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keytamer.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(path)
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	return &cfg.Rules[0]
}

func TestWhatIsPrintedOfANameMatchesThatNameAlone(t *testing.T) {
	pieces := append(strings.Split(`a x 4 1 * ? [ ] ^ - \ \ ' " # : , { } ) é 键 \x41`, " "), " ", "\x00", "\n", "\xac", "\xe9", "\xff", "\u00a0", "\u2028", "\ufffd")
	random := rand.New(rand.NewPCG(13, 1))
	draw := func() (name string) {
		for range 1 + random.IntN(5) {
			name += pieces[random.IntN(len(pieces))]
		}
		return name
	}
	for range 600 {
		name := draw()
		shown := keyname.EscapeGlob(keyname.Literal(name))
		patterns := map[string]string{
			"--match":   keyname.ParseGlob(shown),
			"Go":        config.Config{Rules: []config.Rule{{Match: shown}}}.WithPatterns().WithPatterns().Rules[0].Match,
			"an ACL":    keyname.ForACL(keyname.ParseGlob(shown)),
			"a rule":    firstRule(t, fmt.Sprintf("rules: [{match: %s}]", keyname.InRule(keyname.Literal(name)))).Match,
			"one quote": firstRule(t, fmt.Sprintf("rules: [{match: '%s'}]", strings.ReplaceAll(shown, "'", "''"))).Match,
			"Go quotes": firstRule(t, fmt.Sprintf("rules: [{match: %q}]", shown)).Match,
		}
		if !strings.ContainsAny(name, `*?[\"`) {
			patterns["two quotes"] = firstRule(t, `rules: [{match: "`+shown+`"}]`).Match
		}
		if !strings.ContainsAny(name, ":# ") && strings.ContainsAny(shown[:1], `\ax`) {
			patterns["no quotes"] = firstRule(t, "rules:\n  - match: "+shown).Match
		}
		for way, pattern := range patterns {
			for _, other := range []string{name, draw(), name + "a", name[1:], "b" + name[1:], keyname.Escape(name)} {
				if got := keyname.Match(pattern, other); got != (other == name) {
					t.Fatalf("%s: %s, read as %q, matches %q: %v", way, shown, pattern, other, got)
				}
			}
		}
		field := "'" + strings.ReplaceAll(keyname.Escape(name), "'", "''") + "'"
		group := bucket.GroupsOf(firstRule(t, "rules: [{match: k, type: hash, split: {groups: [{name: g, fields: ["+field+"], prefixes: ["+field+"]}]}}]"))[0]
		if want := keyname.Escape(name); group.Fields[0] != want || group.Prefixes[0] != want {
			t.Fatalf("the field %s becomes %+v", field, group)
		}
	}
}

func TestDoubleQuotesKeepTheirMeaningForText(t *testing.T) {
	for written, name := range map[string]string{
		`"a\\[1\\]"`: "a[1]", `"a\\\\b"`: `a\b`, `"caf\u00e9"`: "café", `"caf\xE9"`: "café", `"a\tb\x00"`: "a\tb\x00", `"a\\\\x41"`: `a\x41`,
		`"caf\xe9"`: "caf\xe9", `"\xAC\xED\x00\x05*"`: "\xac\xed\x00\x05t", `!!binary rO0=`: "\xac\xed",
	} {
		if pattern := firstRule(t, "rules:\n  - match: "+written).Match; !keyname.Match(pattern, name) {
			t.Errorf("%s is read as %q, which does not match %q", written, pattern, name)
		}
	}
	rule := firstRule(t, `rules: [{match: k, type: hash, split: {groups: [{name: g, fields: &names ["\xff", 'a\b'], prefixes: *names}]}}]`)
	if got := fmt.Sprint(bucket.GroupsOf(rule)); got != `[{g [\xff a\\b] [\xff a\\b] 0}]` {
		t.Errorf("got the groups %s", got)
	}
}
