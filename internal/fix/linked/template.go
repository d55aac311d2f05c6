package linked

import (
	"fmt"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Template makes a key's name of an id. It is the text around each place where the id goes.
type Template []string

// ParseTemplate reads a key's name with %s for the id, and %% for a per cent sign. Other bytes are written as in a rule.
func ParseTemplate(text string) (Template, error) {
	t, rest := Template{""}, text
	for {
		plain, after, found := strings.Cut(rest, "%")
		t[len(t)-1] += keyname.ParseField(plain)
		switch {
		case !found && len(t) == 1:
			return nil, fmt.Errorf("%s has no %%s, which stands for the member, as in 'job:%%s'", keyname.Quote(text))
		case !found:
			return t, nil
		case strings.HasPrefix(after, "s"):
			t = append(t, "")
		case strings.HasPrefix(after, "%"):
			t[len(t)-1] += "%"
		default:
			return nil, fmt.Errorf("%s has a %% that is not %%s; write %%%% for a per cent sign", keyname.Quote(text))
		}
		rest = after[1:]
	}
}

// Fill returns the name for an id.
func (t Template) Fill(id string) string { return strings.Join(t, id) }

// Pattern returns a glob pattern for all the names that the template makes.
func (t Template) Pattern() string {
	parts := make([]string, len(t))
	for i, text := range t {
		parts[i] = keyname.Literal(text)
	}
	return strings.Join(parts, "*")
}
