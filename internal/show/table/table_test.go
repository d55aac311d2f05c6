package table_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/show/table"
)

func TestLines(t *testing.T) {
	keys := table.New(table.Figures("Size"), "Owner", "Key")
	keys.Columns[1].Spare = 1
	keys.Row(7, "画像组", "user:0123456789:0123456789:tags")
	keys.Row(12345, "ads", "")
	facts := table.New()
	facts.Row("键", "a")
	facts.Fact("Phase", "%d %%", 5)
	for name, c := range map[string]struct{ got, want []string }{
		"wide characters":   {keys.Lines(0), []string{" SIZE  OWNER   KEY", "    7  画像组  user:0123456789:0123456789:tags", "12345  ads"}},
		"a narrow terminal": {keys.Lines(25), []string{" SIZE  KEY", "    7  user:012345…9:tags", "12345"}},
		"no heading":        {facts.Lines(0), []string{"键     a", "Phase  5 %"}},
		"nothing":           {table.New().Lines(80), nil},
	} {
		if diff := cmp.Diff(c.want, c.got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
