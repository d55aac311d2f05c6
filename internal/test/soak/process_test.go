//go:build unix

package soak

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/redis/localredis"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	_ "github.com/keytamer-dev/keytamer/stores" // the hook reads an archive through
)

// process is one run of the keytamer binary.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu      sync.Mutex
	output  []byte // the end of it
	stopped bool
}

// spawn starts one of the binaries under test. If it cannot, the process has exited and says why.
func (s *site) spawn(args ...string) *process {
	p := &process{cmd: exec.CommandContext(s.t.Context(), s.binaries[rand.IntN(len(s.binaries))], args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = s.dir, p, p, localredis.DieWithParent()
	if err := p.cmd.Start(); err != nil {
		p.output = []byte(err.Error())
		close(p.exited)
		return p
	}
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // code tells how it has ended
	}()
	return p
}

func (p *process) Write(data []byte) (int, error) {
	const kept = 32 << 10
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output = append(p.output, data...)
	p.output = p.output[max(0, len(p.output)-kept):]
	return len(data), nil
}

func (p *process) printed() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(bytes.TrimSpace(p.output))
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// code returns the exit code, or -1 if it runs or was killed.
func (p *process) code() int {
	if p.running() {
		return -1
	}
	return p.cmd.ProcessState.ExitCode()
}

// signal reports whether the process was there to get it.
func (p *process) signal(signal syscall.Signal) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = p.stopped || signal == syscall.SIGSTOP
	return p.running() && p.cmd.Process.Signal(signal) == nil
}

func (p *process) wasStopped() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stopped
}

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// door is an application's client.
type door struct {
	name string
	redis.UniversalClient
}

// doorTimeout is how long a door waits for a server. It is short, so that a door finds the new primary while the old one hangs.
const doorTimeout = time.Second

func (s *site) socket() string { return filepath.Join(s.dir, "proxy") }

func (s *site) store() string { return "sqlite://" + filepath.Join(s.dir, "archive.db") }

func (s *site) openDoors() {
	t, path := s.t, filepath.Join(s.dir, "keytamer.yaml")
	if err := os.WriteFile(path, rules(s.store()), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := keytamer.LoadConfig(path)
	if err != nil {
		t.Fatal(err)
	}
	hooked := s.client()
	tamer, err := keytamer.Attach(hooked, cfg)
	if err != nil {
		t.Fatal(err)
	}
	proxied := redis.NewClient(&redis.Options{Network: "unix", Addr: s.socket(), MaxRetries: -1, DialerRetries: 1, ReadTimeout: 3 * doorTimeout})
	s.doors = []door{{"hook", hooked}, {"proxy", proxied}}
	t.Cleanup(func() {
		tamer.Close()
		_, _ = hooked.Close(), proxied.Close()
		s.proxy.kill()
	})
	s.startProxy()
}

func (s *site) startProxy() {
	redistest.Eventually(s.t, "the proxy listens", func() bool {
		if s.proxy == nil || !s.proxy.running() {
			_ = os.Remove(s.socket()) // one that was killed has left it
			s.proxy = s.spawn("proxy", "--upstream", s.url(), "--listen", "unix://"+s.socket(), "--reply-timeout", doorTimeout.String())
		}
		_, err := os.Stat(s.socket())
		return err == nil
	})
}
