package config

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// WithPatterns returns c with each rule's Match read by keyname.ParseGlob, as RuleFor
// needs it. Load has done that, and doing it again changes nothing.
func (c Config) WithPatterns() Config {
	c.Rules = slices.Clone(c.Rules)
	for i := range c.Rules {
		c.Rules[i].Match = keyname.ParseGlob(c.Rules[i].Match)
	}
	return c
}

var yamlEscape = regexp.MustCompile(`\\(\\|x[[:xdigit:]]{2})`)

// keepBytes makes \xNN one byte in the patterns and field names between double quotes, as it is anywhere else.
// To YAML it is the character of that number, which from 80 on is two bytes. A node does not tell how it
// was written, so the values are taken from a second reading, of a text in which those backslashes are doubled.
func keepBytes(root *yaml.Node, data []byte) {
	data, _, _ = transform.Bytes(textunicode.BOMOverride(transform.Nop), data) // YAML has read it, so it decodes
	doubled := yamlEscape.ReplaceAllFunc(data, func(escape []byte) []byte {
		if escape[1] == '\\' {
			return escape
		}
		return append([]byte{'\\'}, escape...)
	})
	if len(doubled) == len(data) {
		return
	}
	if twin, _ := onlyDocument(doubled); twin != nil {
		respell(root, twin)
	}
}

func respell(node, twin *yaml.Node) {
	for i := range min(len(node.Content), len(twin.Content)) {
		if node.Kind != yaml.MappingNode || i%2 == 0 || !slices.Contains([]string{"match", "fields", "prefixes"}, node.Content[i-1].Value) {
			respell(node.Content[i], twin.Content[i])
			continue
		}
		names, twins := scalars(node.Content[i]), scalars(twin.Content[i])
		for j, name := range names[:min(len(names), len(twins))] {
			if name.Style&yaml.DoubleQuotedStyle != 0 && !spellsLetters(twins[j].Value) {
				name.Value = twins[j].Value
			}
		}
	}
}

// scalars returns a value, or the items of a list.
func scalars(node *yaml.Node) []*yaml.Node {
	resolved := func(node *yaml.Node) *yaml.Node {
		if node.Kind == yaml.AliasNode {
			return node.Alias
		}
		return node
	}
	all := []*yaml.Node{resolved(node)}
	for _, item := range all[0].Content {
		all = append(all, resolved(item))
	}
	return all
}

// spellsLetters reports whether text is as programs write letters in YAML: "caf\xE9" for café. They
// use capitals, which keytamer never prints, so both kinds of text keep the meaning that they were given.
func spellsLetters(text string) bool {
	return !slices.ContainsFunc(yamlEscape.FindAllString(text, -1), func(escape string) bool {
		c := keyname.ParseField(escape)[0]
		return escape != `\\` && (c <= unicode.MaxASCII || !unicode.IsLetter(rune(c)) || escape[2:] != strings.ToUpper(escape[2:]))
	})
}
