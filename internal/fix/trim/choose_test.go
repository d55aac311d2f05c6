package trim_test

import (
	"slices"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/trim"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
)

func TestWrongChoicesAreNamed(t *testing.T) {
	for want, retain := range map[string]config.Retain{
		"--dangling: session: has no %s":           {Dangling: []string{"session:"}},
		"--with: 'job:%d' has a % that is not %s":  {KeepLast: 1, With: []string{"job:%d"}},
		"--with: there are 17 templates":           {KeepLast: 1, With: slices.Repeat([]string{"%s"}, 17)},
		"--with does nothing without --keep-last":  {IdleConsumers: 1, With: []string{"%s"}},
		"--time does nothing without --older-than": {KeepLast: 1, Time: "value"},
		"--id does nothing without --dangling":     {KeepLast: 1, ID: "value"},
		"--id: a score is no id":                   {Dangling: []string{"%s"}, ID: "score"},
		"--zone: it is not a zone's name":          {OlderThan: 1, Zone: "Mars"},
		"--keep is empty":                          {Keep: []string{""}},
	} {
		_, err := trim.Choose(retain, now, trim.AsFlag)
		splittest.WantError(t, err, want)
	}
}
