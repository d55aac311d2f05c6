package framework

import (
	"errors"
	"strings"
	"text/template"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// part is some bytes of a name. A template that prints one as it is gets it escaped, which is right for prose.
// In a command it goes through env or names.
type part string

func (p part) String() string { return keyname.Brief(string(p)) }

// fill turns an entry into the advice on one key.
func (e *entry) fill(key Key, groups map[string]string, certainty Certainty) *Match {
	text := func(form string) string {
		filled, _ := expand(form, key, groups) // only env fails, and only commands use it
		return filled
	}
	step := func(s Step, start string) *Step {
		command, err := expand(s.Command, key, groups)
		if command == "" || err != nil {
			return nil
		}
		return &Step{Text: text(s.Text), Command: start + command, Loses: text(s.Loses)}
	}
	m := &Match{
		ID: e.id, Framework: e.framework, Kind: e.kind, Certainty: certainty,
		What: text(e.what), Cause: text(e.cause), Cure: text(e.cure), NoSplit: text(e.noSplit),
	}
	if certainty == Possible {
		return m
	}
	m.Own = step(e.own, "")
	if e.keytamerIfSure && certainty != Sure {
		return m
	}
	start := "keytamer trim " + key.Server + " " + keyname.Shell(key.Name) + " "
	if key.Type == manyKeys {
		start = ExpireCommand(key.Server, key.Name) + " "
	}
	m.Keytamer = step(e.keytamer, start)
	return m
}

// ExpireCommand returns the start of the command that previews a TTL for the keys of a glob pattern.
func ExpireCommand(server, pattern string) string {
	return "keytamer expire " + server + " --match " + keyname.Quote(keyname.EscapeGlob(pattern))
}

var errNotPlain = errors.New("the name cannot be handed to a program as it is")

func expand(form string, key Key, groups map[string]string) (string, error) {
	if !strings.Contains(form, "{{") {
		return form, nil
	}
	functions := template.FuncMap{
		"cluster": func() bool { return key.Cluster },
		"is":      func(keyType string) bool { return key.Type == keyType },
		// env is the value of a variable in a shell. A snippet takes names only from its environment, so that no name is ever code.
		"env": func(p part) (string, error) {
			text := string(p)
			if keyname.Escape(text) != text || key.Type == manyKeys && strings.Contains(text, "*") {
				return "", errNotPlain
			}
			return keyname.Quote(text), nil
		},
		// names is a value of --dangling or --with: a part of the key's name, and then a rest that has %s.
		"names": func(p part, rest string) string {
			return keyname.Shell(strings.ReplaceAll(string(p), "%", "%%") + rest)
		},
		// unstored is the start of p that the elements lack, because the client adds it to each key's name.
		"unstored": func(p part) part {
			if len(key.Elements) == 0 {
				return ""
			}
			n := 0
			for !strings.HasPrefix(key.Elements[0].Text, string(p[n:])) {
				n++
			}
			return p[:n]
		},
	}
	parts := map[string]part{}
	for group, text := range groups {
		parts[group] = part(text)
	}
	var filled strings.Builder
	t := template.Must(template.New("").Option("missingkey=zero").Funcs(functions).Parse(form))
	err := t.Execute(&filled, parts)
	return filled.String(), err
}
