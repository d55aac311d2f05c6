package install

import (
	"bufio"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

const configFile = "/etc/keytamer/keytamer.yaml"

// checkServices runs the units' commands from a .deb that is unpacked in root.
func checkServices(t *testing.T, root string) {
	const serve, proxy = "keytamer-serve.service", "keytamer-proxy@.service"
	state := t.TempDir()
	asShipped := strings.ReplaceAll(read(t, root, configFile), "/var/lib/keytamer", state)
	write(t, root+configFile, asShipped, 0o644)
	for _, unit := range []string{serve, proxy} {
		wantIn(t, unit+"'s sandbox", read(t, root, "lib/systemd/system", unit+".d/10-sandbox.conf"), "\nUser=keytamer\n")
		cmd := unitCommand(t, root, unit, "ExecStart")
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 2 {
			t.Errorf("without a target, %s ends with %v, want the status 2 that it is not restarted on:\n%s", unit, cmd.ProcessState, out)
		}
	}

	server := redistest.Start(t)
	redistest.Must(t, server.Client().Set(t.Context(), "greeting", "hello", 0))
	write(t, root+configFile, strings.NewReplacer("#targets:", "targets:", "#  shop: redis://127.0.0.1:6379", "  shop: "+server.URL()).Replace(asShipped), 0o644)
	whileRunning(t, unitCommand(t, root, serve, "ExecStart"), func(address string) {
		response, err := http.Get("http://" + address + "/metrics")
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			t.Errorf("GET /metrics: %s", response.Status)
		}
	})
	if out, err := unitCommand(t, root, proxy, "ExecReload").CombinedOutput(); err != nil {
		t.Errorf("the check before a reload: %v\n%s", err, out)
	}
	wantIn(t, "the ledger", read(t, state, "keytamer.db"), "SQLite format 3")
	whileRunning(t, unitCommand(t, root, proxy, "ExecStart"), func(address string) {
		rdb := redis.NewClient(&redis.Options{Addr: address, ReadTimeout: -1})
		defer rdb.Close()
		if got := redistest.Must(t, rdb.Get(t.Context(), "greeting")).Val(); got != "hello" {
			t.Errorf("GET through the proxy = %q, want hello", got)
		}
	})
}

// unitCommand returns the first command of a unit's setting as systemd would expand it, for the target shop and on a free port.
func unitCommand(t *testing.T, root, unit, setting string) *exec.Cmd {
	_, line, _ := strings.Cut(read(t, root, "lib/systemd/system", unit), "\n"+setting+"=")
	line, _, _ = strings.Cut(line, "\n")
	words := strings.Fields(strings.NewReplacer("%i", "shop", "$FLAGS", "--listen 127.0.0.1:0").Replace(line))
	for i, word := range words {
		if strings.HasPrefix(word, "/") {
			words[i] = root + word
		}
	}
	return shell{dir: t.TempDir()}.command(t, words[0], words[1:]...)
}

var ready = regexp.MustCompile(`\bready\b.*?(127\.0\.0\.1:\d+)`)

// whileRunning calls use once a service is ready, and then stops the service as systemd does.
func whileRunning(t *testing.T, cmd *exec.Cmd, use func(address string)) {
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	var log strings.Builder
	lines := bufio.NewScanner(io.TeeReader(stderr, &log))
	used := false
	for lines.Scan() {
		if match := ready.FindStringSubmatch(lines.Text()); match != nil && !used {
			use(match[1])
			used = true
			_ = cmd.Process.Signal(syscall.SIGTERM) // Wait tells if it has died
		}
	}
	if err := cmd.Wait(); err != nil || !used {
		t.Errorf("%s: ready %t, ended with %v\n%s", cmd, used, err, &log)
	}
}
