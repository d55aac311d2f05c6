package trim

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/find/framework"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// maxNotes bounds a report's notes.
const maxNotes = 3

// heedFramework refuses a key from which a framework is known to lose work or live entries, or to be left with orphans, and notes
// a safer command where there is one. A stream's groups, and the keys of dangling members, speak for themselves.
func (t *trimmer) heedFramework(ctx context.Context, key string) error {
	if t.Archiver.Force || t.KeepAll || len(t.Naming.Dangling) > 0 {
		return nil
	}
	if t.meter == nil {
		t.meter = live.NewMeter(t.Archiver.Deployment)
	}
	measured, err := t.meter.Measure(ctx, key)
	if err != nil || measured.Type == "stream" {
		return nil //nolint:nilerr // the trim meets the same fault, and tells of it
	}
	known := t.meter.Recognise(ctx, measured, t.Server)
	switch {
	case known == nil || known.Certainty == framework.Possible:
	case known.Keytamer == nil:
		harm := "No trim is known to be safe for it"
		if known.Kind == framework.Backlog {
			harm = "Trimming it would lose work that is still to be done"
		}
		return fmt.Errorf("%s was left alone. %s %s; keytamer inspect %s %[1]s says what cures it. To trim it all the same, add --force",
			keyname.Shell(key), known.Headline(), harm, t.Server)
	case strings.Contains(known.Keytamer.Command, " --dangling "): // it is an index
		return fmt.Errorf("%s was left alone. %s These flags may also take entries that are in use out of it; to do that, add --force. The trim that is safe for it: %s",
			keyname.Shell(key), known.Headline(), known.Keytamer.Command)
	case len(t.report.Notes) < maxNotes && !t.Execute:
		if note := known.Headline() + " The trim that is safe for it: " + known.Keytamer.Command; !slices.Contains(t.report.Notes, note) {
			t.report.Notes = append(t.report.Notes, note)
		}
	}
	return nil
}
