package install

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

const (
	module      = "github.com/keytamer-dev/keytamer"
	tag         = "v0.7.3"
	checkoutDir = "../../.."
)

// targets finds the platforms in .goreleaser.yaml.
var targets = regexp.MustCompile(`targets: \[(.*)\]`)

// shell runs programs in one folder.
type shell struct {
	dir string
	env []string // beyond this process's
}

func (s shell) in(dir string) shell      { return shell{dir, s.env} }
func (s shell) with(env ...string) shell { return shell{s.dir, slices.Concat(s.env, env)} }

func (s shell) command(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = s.dir
	cmd.Env = append(cmd.Environ(), s.env...)
	return cmd
}

// run returns the output of a program that must succeed.
func (s shell) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := s.command(t, program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		redistest.Missing(t, fmt.Errorf("%w; .ci/run provides it", err))
	} else if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// publish copies the working tree into a new repository, tagged as a release, and returns a shell in
// it. There git takes that repository for the module's home, and can reach no other.
func publish(t *testing.T) shell {
	checkout := shell{dir: checkoutDir}
	if _, err := os.Stat(filepath.Join(checkout.dir, ".git")); err != nil {
		redistest.Missing(t, fmt.Errorf("this is no git checkout: %w", err))
	}
	repo, config := t.TempDir(), filepath.Join(t.TempDir(), "gitconfig")
	for name := range strings.SplitSeq(checkout.run(t, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"), "\x00") {
		source := filepath.Join(checkout.dir, name)
		if info, err := os.Stat(source); err == nil && !info.IsDir() {
			write(t, filepath.Join(repo, name), read(t, source), info.Mode())
		}
	}
	write(t, config, fmt.Sprintf(`[user]
	name = test
	email = test@keytamer.invalid
[maintenance]
	auto = false
[protocol]
	allow = never
[protocol "file"]
	allow = always
[url "file://%s"]
	insteadOf = https://%s
`, repo, module), 0o644)

	checkout.run(t, "go", "mod", "download") // all that follows finds the dependencies in the module cache
	// GOGC trades memory for a quicker compiler.
	s := shell{repo, []string{"GOGC=400", "GIT_CONFIG_GLOBAL=" + config, "GIT_CONFIG_NOSYSTEM=1", "GOWORK=off"}}
	s.run(t, "git", "init")
	s.run(t, "git", "remote", "add", "origin", "https://"+module)
	s.run(t, "git", "add", "--all")
	s.run(t, "git", "commit", "--message", "Release")
	s.run(t, "git", "tag", tag)
	return s
}

// goUser returns the shell of someone with a module cache of their own, so that the tag stays out of the real one.
// The real one stands in for the proxy, and -trimpath lets the two share compiled packages.
func goUser(t *testing.T, repo shell) shell {
	downloads := filepath.Join(repo.run(t, "go", "env", "GOMODCACHE"), "cache", "download")
	return repo.in(t.TempDir()).with("GOMODCACHE="+t.TempDir(), "GOPROXY=file://"+downloads,
		"GOPRIVATE="+module, "GONOPROXY="+module, "GOSUMDB=off", "GOFLAGS=-trimpath -modcacherw")
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func write(t *testing.T, path, content string, mode fs.FileMode) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode)); err != nil {
		t.Fatal(err)
	}
}

func wantIn(t *testing.T, what, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%s lacks %q; it begins:\n%.1000s", what, want, text)
		}
	}
}
