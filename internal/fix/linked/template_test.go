package linked_test

import (
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/fix/linked"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

func FuzzTemplate(f *testing.F) {
	f.Add("job:", "42", `:50%s\x01*`)
	f.Add("\xac\xed", "%s", "%")
	f.Fuzz(func(t *testing.T, before, id, after string) {
		written := func(text string) string { return strings.ReplaceAll(keyname.Escape(text), "%", "%%") }
		template, err := linked.ParseTemplate(written(before) + "%s" + written(after))
		if name := before + id + after; err != nil || template.Fill(id) != name || !keyname.Match(template.Pattern(), name) {
			t.Errorf("got %q and %v, want it to make and to match %q", template, err, name)
		}
		_, _ = linked.ParseTemplate(before + after) // any text may be refused, but none may panic
	})
}
