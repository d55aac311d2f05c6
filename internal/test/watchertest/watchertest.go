// Package watchertest finds the programs of Prometheus that tests hold keytamer's output against.
package watchertest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// Find returns a program on PATH, or else in the folder where scripts/install-watchers has put it.
func Find(tb testing.TB, folder, name string) string {
	tb.Helper()
	redistest.Slow(tb)
	tools := cmp.Or(os.Getenv("KEYTAMER_TOOLS"), os.ExpandEnv("$HOME/.cache/keytamer"))
	for _, file := range []string{name, filepath.Join(tools, folder, "bin", name)} {
		if path, err := exec.LookPath(file); err == nil {
			return path
		}
	}
	redistest.Missing(tb, fmt.Errorf("%s is not installed; run scripts/install-watchers", name))
	return ""
}
