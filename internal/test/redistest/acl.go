package redistest

import (
	"errors"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

// DocumentedACL returns the rules that docs/reference/permissions.md gives in the first
// code block under each heading, so that a test holds the page to its word.
func DocumentedACL(tb testing.TB, headings ...string) (rules []string) {
	tb.Helper()
	var page []byte
	err := fs.ErrNotExist
	for up := ""; errors.Is(err, fs.ErrNotExist) && len(up) < 30; up += "../" { // a test runs in its package's folder
		page, err = os.ReadFile(up + "docs/reference/permissions.md")
	}
	if err != nil {
		tb.Fatal(err)
	}
	for _, heading := range headings {
		block := regexp.MustCompile("(?m)^#+ " + regexp.QuoteMeta(heading) + "\n(?s:.*?)^```\n([^`]*)^```").FindSubmatch(page)
		if block == nil {
			tb.Fatalf("docs/reference/permissions.md has no rules under %q", heading)
		}
		rules = append(rules, strings.Fields(string(block[1]))...)
	}
	return rules
}

// SetUser creates or replaces an ACL user, whose password is its name.
func (s *Server) SetUser(name string, rules ...string) {
	s.tb.Helper()
	args := []any{"acl", "setuser", name, "reset", "on", ">" + name}
	for _, rule := range rules {
		args = append(args, rule)
	}
	Must(s.tb, s.Client().Do(s.tb.Context(), args...))
}
