package config_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/config"
)

func load(t *testing.T, text string) (config.Config, error) {
	t.Helper()
	return config.Load(write(t, text))
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "k.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const sample = `targets:
  shop: redis://localhost:6379
big: {string: 20kb, elements: 010}
rules:
  - match: "profile:*"
    type: hash
    owner: growth
    big:
      memory: 1.5 MB
      elements: 50,000
    split: &strict {mode: enforce, placement: together}
  - match: tags:*
    type: set
    split:
      <<: *strict
      placement: spread
`

func TestLoadReadsFilesAsPeopleSaveThem(t *testing.T) {
	want := config.Config{
		Targets: map[string]string{"shop": "redis://localhost:6379"},
		Big:     config.Lines{String: 20480, Elements: 10},
		Rules: []config.Rule{
			{Match: "profile:*", Type: "hash", Owner: "growth", Big: config.Lines{Memory: 1572864, Elements: 50000},
				Split: &config.Split{Mode: config.Enforce, Placement: config.Together}},
			{Match: "tags:*", Type: "set", Split: &config.Split{Mode: config.Enforce, Placement: config.Spread}},
		},
	}
	for name, text := range map[string]string{
		"clean":   sample,
		"windows": "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"utf-16":  "\xff\xfe" + strings.Join(strings.Split(sample, ""), "\x00") + "\x00",
		"markers": "---\n" + sample + "---\n",
	} {
		got, err := load(t, text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestLinesFallBack(t *testing.T) {
	cfg, err := load(t, sample)
	if err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string]config.Lines{
		"profile:1": {String: 20480, Elements: 50000, Memory: 1572864},
		"other":     {String: 20480, Elements: 10, Memory: config.MB},
	} {
		if got := cfg.LinesOf(key); got != want {
			t.Errorf("lines for %s = %v, want %v", key, got, want)
		}
	}
}

func TestEmptyFileIsTheDefault(t *testing.T) {
	cfg, err := load(t, "# nothing yet\n")
	if err != nil || cfg.LinesFor(nil) != config.DefaultLines {
		t.Errorf("got %v, %v", cfg, err)
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"big:\n  elemnts: 5\n", `:2: big: unknown setting "elemnts"; the settings here are string, elements, memory`},
		{"big:\n  string: 1,5MB\n", `:2: big.string: "1,5MB" is not a size`},
		{"big:\n  string: 1.000kb\n", `:2: big.string: "1.000kb" could be a fraction`},
		{"big:\n  elements: 5.000\n", `:2: big.elements: "5.000" is not a whole number`},
		{"big: {elements: 5,000}\n", `:1: big.elements: between { and }, a comma ends the value`},
		{"big:\n  elements:\n", `:2: big.elements: is empty`},
		{"rules:\n  - match: a\n    type: hash\n    split:\n      mode:\n", `:5: rules[0].split.mode: is empty`},
		{"rules:\n  - match: “cart:*”\n", `:2: rules[0].match: has a curly quote`},
		{"rules:\n  - match: cart:*\u00a0\n", `:2: rules[0].match: has a no-break space`},
		{"big:\n\u00a0\u00a0string: 1kb\n", `:2: has a no-break space`},
		{"big:\n  string:\u00a01kb\n  memory: 1mb\n", `line 2 has a no-break space`},
		{"big:\n  string: 1kb\n  memory：1mb\n", `line 3 has a full-width colon`},
		{"```yaml\nbig: {}\n```\n", "line 1 has the ``` of a code block"},
		{"rules:\n  - match: \"a\\[1]\"\n", `in single quotes`},
		{"big: {elements: 0}\n", `:1: big.elements: "0" is not a whole number above zero`},
		{"big: {}\nbig: {}\n", `:2: mapping key "big" already defined at line 1`},
		{"rules:\n  match: a\n", `:2: rules: must be a list`},
		{"rules:\n  - owner: a\n", `:2: rules[0]: needs a pattern`},
		{"rules:\n  - match: *:cart\n", `needs quotes`},
		{"rules:\n  - match: {a}\n", `:2: rules[0].match: must be a single value`},
		{"rules:\n  - match: a\n    type: stream\n    split: {}\n", `:4: rules[0].split: needs the rule's type to be hash`},
		{"rules:\n  - match: a\n    type: hash\n    split:\n", `:4: rules[0].split: is empty`},
		{"rules:\n  - match: a\n    type: hash\n    split:\n      mode: enforced\n", `:5: rules[0].split.mode: "enforced" is not one of observe, enforce`},
		{"rules:\n  - match: a\n    type: hash\n    big: {string: 1kb}\n", `:4: rules[0].big.string: is the line for strings`},
		{"rules:\n  - match: 'cart:*'\n  - match: 'cart:vip:*'\n", `:3: rules[1].match: "cart:vip:*" never applies`},
		{"big:\n\tstring: 1kb\n", `:2: found character that cannot start any token; line 2 has a tab`},
		{"big: {string: 1kb\n", `the file must be YAML`},
		{"big: {}\n---\nrules: []\n", `:3: a second YAML document`},
		{strings.Repeat("#", config.MaxFileBytes+1), `is over 4 MB`},
	} {
		_, err := load(t, c.text)
		if _, ok := errors.AsType[*config.Error](err); !ok || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q:\n got %v\nwant %s", c.text, err, c.want)
		}
	}
}

func TestUnitsPrint(t *testing.T) {
	for got, want := range map[string]string{
		config.Size(900).String(): "900 B", (10 * config.KB).String(): "10 KB", config.Size(1572864).String(): "1.5 MB",
		config.Size(330e6).String(): "315 MB", config.Count(2600000).String(): "2,600,000", config.Count(-100).String(): "-100",
		config.Duration(0).String(): "0s", config.Duration(90 * time.Second).String(): "1m30s", config.Duration(10 * time.Minute).String(): "10m",
		config.Duration(90 * time.Minute).String(): "1h30m", config.Duration(10 * time.Hour).String(): "10h", config.Duration(48 * time.Hour).String(): "2d",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestQuotesKeepOddCharacters(t *testing.T) {
	cfg, err := load(t, "rules:\n  - match: \"“a\u00a0b”\"\n    owner: 增长：平台 # a\u00a0note\n")
	if want := []config.Rule{{Match: "“a\u00a0b”", Owner: "增长：平台"}}; err != nil || !cmp.Equal(cfg.Rules, want) {
		t.Errorf("got %v, %v, want %v", cfg.Rules, err, want)
	}
}

func TestWarningsNameARuleThatHidesASplit(t *testing.T) {
	const wide = `{match: "cart:*", type: hash, split: {}}`
	for narrow, want := range map[string]int{
		`{match: "cart:1", owner: a}`:              1,
		`{match: "cart:1", type: hash, split: {}}`: 0,
		`{match: "cart:1:note", type: string}`:     0,
		`{match: "user:1", owner: a}`:              0,
	} {
		cfg, err := load(t, "rules: ["+narrow+", "+wide+"]")
		if got := cfg.Warnings(); err != nil || len(got) != want {
			t.Errorf("%s: got %q, %v, want %d warnings", narrow, got, err, want)
		}
	}
}

func TestReadSecret(t *testing.T) {
	for text, want := range map[string]string{
		"s3 cret":                        "s3 cret",
		"\ufeffs3cret \r\n \r\n":         "s3cret",
		"\xff\xfep\x00w\x00\r\x00\n\x00": "pw", // as PowerShell's > writes it
		"s3\xffcret\n":                   "s3\xffcret",
	} {
		if got, err := config.ReadSecret(write(t, text)); err != nil || string(got) != want {
			t.Errorf("ReadSecret(%q) = %q, %v, want %q", text, string(got), err, want)
		}
	}
	for text, want := range map[string]string{" \n": "is empty", "# note\ns3cret\n": "several lines", strings.Repeat("s3cret", 20_000): "is over 64 KB"} {
		if _, err := config.ReadSecret(write(t, text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("ReadSecret(%.20q) gives %v, want %q", text, err, want)
		}
	}
}
