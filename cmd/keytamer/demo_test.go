package main

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/demo"
	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestDemoServesItsDashboardUntilInterrupted(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	if _, err := localredis.Find(""); err != nil {
		redistest.Missing(t, err)
	}
	cmd := exec.CommandContext(t.Context(), "keytamer", "demo", "--serve", "--fields", strconv.Itoa(demo.MinFields))
	cmd.Dir, cmd.Stderr = t.TempDir(), t.Output()
	cmd.Env = append(os.Environ(), "TMPDIR="+cmd.Dir)
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = cmd.Process.Signal(os.Interrupt) // if it has ended, Wait tells how
		err := cmd.Wait()
		if left, _ := os.ReadDir(cmd.Dir); err != nil || len(left) > 0 {
			t.Errorf("the demo ends with %v, and leaves %v behind", err, left)
		}
	}()
	url, found := "", false
	for lines := bufio.NewScanner(stdout); !found && lines.Scan(); {
		url, found = strings.CutPrefix(lines.Text(), "The dashboard is at ")
	}
	if !found {
		t.Fatal("the demo names no dashboard")
	}
	for path, want := range map[string]string{"/ledger": "product:banner", "/": "Memory by pattern", "/audit": "split planned"} {
		redistest.Eventually(t, path+" shows "+want, func() bool {
			response, err := http.Get(url + path)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			page, err := io.ReadAll(response.Body)
			return err == nil && strings.Contains(string(page), want)
		})
	}
}
