// Package storetest starts real databases and a real S3 server on loopback for a test, and
// stops them when it ends. A start takes seconds, so let subtests share one server.
// scripts/install-stores installs the programs.
package storetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// Password is the password, or secret key, in every URL that this package returns.
const Password = "pw-not-to-be-printed"

// find returns a program on PATH, or else the last one in the folders that match a pattern.
func find(tb testing.TB, name, folders string) string {
	tb.Helper()
	redistest.Slow(tb) // every program here takes seconds to start
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	matches, _ := filepath.Glob(filepath.Join(folders, name))
	if len(matches) == 0 {
		redistest.Missing(tb, fmt.Errorf("%s is not installed; run scripts/install-stores", name))
	}
	return matches[len(matches)-1]
}

// host runs a server's programs in a folder of their own.
type host struct {
	tb           testing.TB
	dir          string
	unprivileged bool // the programs refuse to run as root
}

func newHost(tb testing.TB, unprivileged bool) host {
	tb.Helper()
	dir, err := os.MkdirTemp("", "keytamer-store-") //nolint:usetesting // another user cannot enter tb.TempDir, and it is too long for a socket
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	h := host{tb: tb, dir: dir, unprivileged: unprivileged && os.Geteuid() == 0}
	if h.unprivileged {
		if err := os.Chown(dir, nobody, nobody); err != nil {
			tb.Fatal(err)
		}
	}
	return h
}

const nobody = 65534

func (h host) write(name, content string) string {
	h.tb.Helper()
	path := filepath.Join(h.dir, name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		h.tb.Fatal(err)
	}
	return path
}

func (h host) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.WithoutCancel(h.tb.Context()), program, args...)
	cmd.Dir, cmd.Env = h.dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + h.dir, "TMPDIR=" + h.dir}
	cmd.SysProcAttr = attributes(h.unprivileged)
	return cmd
}

// serve starts a server and waits until ready succeeds. If the server exits, as it does when
// another process took its port first, it tries again with other arguments.
func (h host) serve(program string, stop os.Signal, args func() []string, ready func(context.Context) error) {
	h.tb.Helper()
	logPath := filepath.Join(h.dir, "server.log")
	var err error
	for deadline, tries := time.Now().Add(4*time.Minute), 0; tries < 5 && time.Now().Before(deadline); tries++ {
		cmd := h.command(program, args()...)
		log, createErr := os.Create(logPath)
		if createErr != nil {
			h.tb.Fatal(createErr)
		}
		cmd.Stdout, cmd.Stderr = log, log
		if err := cmd.Start(); err != nil {
			h.tb.Fatal(err)
		}
		running, exited := context.WithCancel(context.Background())
		go func() {
			_, _ = cmd.Wait(), log.Close() // it ends by our signal, or its log is reported below
			exited()
		}()
		h.tb.Cleanup(func() {
			_ = cmd.Process.Signal(stop) // it may have exited already
			<-running.Done()
		})
		for ; running.Err() == nil && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			ctx, cancel := context.WithTimeout(running, 30*time.Second)
			err = ready(ctx)
			cancel()
			if err == nil {
				return
			}
		}
	}
	log, _ := os.ReadFile(logPath)
	h.tb.Fatalf("%s did not start: %v\n%s", program, err, log)
}

// freePorts returns n ports that are free now. They lie below those of Redis servers and outgoing connections.
func freePorts(tb testing.TB, n int) (ports []string) {
	for port := 10000 + rand.IntN(1900); len(ports) < n; port++ {
		listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err == nil && listener.Close() == nil {
			ports = append(ports, strconv.Itoa(port))
		} else if port > 65535 {
			tb.Fatal(err)
		}
	}
	return ports
}
