package config

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"
)

// lookalike is text that chats, web pages and input methods put where YAML wants ASCII.
type lookalike struct {
	text, name string
	// spoils reports whether the text makes a value without quotes mean what nobody sees.
	// It is nil for text that is only ever out of place in the syntax.
	spoils func(value, text string) bool
}

var lookalikes = []lookalike{
	{"```", "the ``` of a code block", nil},
	{"\u00a0", "a no-break space", strings.Contains},
	{"\u200b", "a zero-width space", strings.Contains},
	{"\u3000", "a full-width space", strings.HasPrefix},
	{"“", "a curly quote", strings.HasPrefix},
	{"‘", "a curly quote", strings.HasPrefix},
	{"：", "a full-width colon", nil},
	{"\t", "a tab", nil},
}

// spoiled returns a fault for a value without quotes that is not what it looks like.
// As a pattern, it would silently match no key.
func spoiled(node *yaml.Node, setting string) *Error {
	if node.Kind != yaml.ScalarNode || node.Style != 0 {
		return nil
	}
	for _, l := range lookalikes {
		if l.spoils != nil && l.spoils(node.Value, l.text) {
			return &Error{Line: node.Line, Setting: setting,
				Message: fmt.Sprintf(`has %s; retype it, or if it is meant, put the value between plain " quotes`, l.name)}
		}
	}
	return nil
}

// blame names the lookalike behind a fault of syntax, or returns "".
// The parser may stumble only on the line after the cause.
func blame(data []byte, line int) string {
	lines := strings.SplitN(string(data), "\n", line+1)
	for at := min(line, len(lines)); at >= max(1, line-1); at-- {
		code, _, _ := strings.Cut(lines[at-1], "#")
		for _, l := range lookalikes {
			if strings.Contains(code, l.text) {
				return fmt.Sprintf("line %d has %s; remove or retype it, and indent with plain spaces", at, l.name)
			}
		}
	}
	return ""
}
