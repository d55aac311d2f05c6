// Package localredis runs throwaway Redis and Valkey servers on loopback, for
// the demo, the benchmarks and the tests.
package localredis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// startTimeout is generous, because a server may load a large dump on a busy machine.
const startTimeout = 2 * time.Minute

// Tools returns the folder in which the project's scripts install programs.
func Tools() string {
	return cmp.Or(os.Getenv("KEYTAMER_TOOLS"), os.ExpandEnv("$HOME/.cache/keytamer"))
}

// Find returns the server program of a version such as "redis-7.4" or "valkey-9.1",
// as scripts/install-servers installs them. For the empty version it looks on PATH.
func Find(version string) (string, error) {
	if version == "" {
		for _, name := range []string{"redis-server", "valkey-server"} {
			if path, err := exec.LookPath(name); err == nil {
				return path, nil
			}
		}
		return "", errors.New("no redis-server or valkey-server is on PATH; install one, or use make, which does")
	}
	root := Tools()
	name, _, _ := strings.Cut(version, "-")
	path, err := exec.LookPath(filepath.Join(root, version, "bin", name+"-server"))
	if err != nil {
		return "", fmt.Errorf("%s is not installed in %s; run scripts/install-servers", version, root)
	}
	return path, nil
}

// Server is one server process with a folder of its own. It is not safe for concurrent use.
type Server struct {
	Addr string // 127.0.0.1:port
	Port int
	Dir  string // the working folder; SAVE writes dump.rdb here

	program string
	args    []string
	process *os.Process
	exited  chan struct{}
}

// Start runs program with the given redis-server arguments on a free port, and waits until it
// serves. In an argument, {port} stands for that port. Nothing is saved unless the arguments ask
// for it. The caller must Close the server; on Linux it also dies with this process.
func Start(ctx context.Context, program string, args ...string) (*Server, error) {
	dir, err := os.MkdirTemp("", "keytamer-redis-")
	if err != nil {
		return nil, fmt.Errorf("make a folder for the server: %w", err)
	}
	s := &Server{Dir: dir, program: program, args: args}
	for range 20 { // another process may take the port first
		s.Port = FreePort(ctx)
		s.Addr = "127.0.0.1:" + strconv.Itoa(s.Port)
		if err = s.Restart(ctx); err == nil {
			return s, nil
		}
		if !strings.Contains(err.Error(), "already in use") {
			break
		}
	}
	s.Close()
	return nil, err
}

// FreePort returns a port that is free now, as is the cluster bus port 10,000 above it.
// Both lie below the range that outgoing connections draw from.
func FreePort(ctx context.Context) int {
	free := func(port int) bool {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(port))
		return err == nil && listener.Close() == nil
	}
	port := 0
	for range 100 {
		if port = 12000 + rand.IntN(10000); free(port) && free(port+10000) {
			break
		}
	}
	return port
}

// Restart kills the process if it runs, and starts it again on the same port and folder.
func (s *Server) Restart(ctx context.Context) error {
	s.Kill()
	// A Sentinel needs a configuration file that it can rewrite.
	conf, logPath := filepath.Join(s.Dir, "server.conf"), filepath.Join(s.Dir, "server.log")
	if err := errors.Join(os.WriteFile(conf, nil, 0o600), os.WriteFile(logPath, nil, 0o600)); err != nil {
		return fmt.Errorf("prepare the server's folder: %w", err)
	}
	args := []string{conf, "--bind", "127.0.0.1", "--port", "{port}", "--dir", s.Dir, "--logfile", logPath, "--save", ""}
	args = append(args, s.args...)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "{port}", strconv.Itoa(s.Port))
	}
	var output strings.Builder
	cmd := exec.CommandContext(context.WithoutCancel(ctx), s.program, args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr, cmd.WaitDelay = &output, &output, DieWithParent(), time.Second
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the server: %w", err)
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // it ends by our signal, or Restart reports its log
		close(exited)
	}()

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		if log := s.Log(); strings.Contains(log, "Ready to accept connections") || strings.Contains(log, "Sentinel ID is") {
			return nil
		}
		select {
		case <-exited:
			return fmt.Errorf("%s exited at start:\n%s%s", s.program, output.String(), s.Log())
		case <-ctx.Done():
			s.Kill()
			return fmt.Errorf("wait for %s: %w\n%s", s.program, ctx.Err(), s.Log())
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// Log returns what the server has logged since it last started.
func (s *Server) Log() string {
	log, _ := os.ReadFile(filepath.Join(s.Dir, "server.log"))
	return string(log)
}

// Signal sends the process a signal, such as SIGSTOP.
func (s *Server) Signal(signal os.Signal) error { return s.process.Signal(signal) }

// Kill ends the process at once, as a crash would, and keeps its folder.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill() // it may have exited already
		<-s.exited
	}
}

// Close ends the process and removes its folder.
func (s *Server) Close() {
	s.Kill()
	_ = os.RemoveAll(s.Dir) // a temporary folder
}
