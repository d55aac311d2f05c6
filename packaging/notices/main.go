// Command notices writes the licences of all that is linked into keytamer for one platform.
//
//	go run ./packaging/notices linux/amd64 THIRD-PARTY-LICENSES.txt
//
// It takes every licence and notice between each linked package and the root of its module,
// since some modules carry other projects' code under further terms, as SQLite's does.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const preface = `keytamer for %s holds the software below, unchanged. Each part has its own terms, which follow.
The source of a module is at its path, and "go mod download PATH@VERSION" fetches it.

`

// mozillaNote is what section 3.2 of that licence has us tell those who get the program.
const mozillaNote = "This module is under the Mozilla Public License 2.0. You may have its source, under that licence, from https://%s at %s.\n\n"

var noticeName = regexp.MustCompile(`^(?i:licen[cs]e|copying|notice|patents)([-._][A-Z0-9][\w-]*)?(\.md|\.txt)?$`)

// part is a module, or Go itself.
type part struct {
	Path, Version, Dir string
	Main               bool

	folders map[string]bool // below Dir, that hold linked code
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: notices GOOS/GOARCH FILE")
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal("notices: ", err)
	}
}

func run(platform, file string) error {
	parts, err := linked(platform)
	if err != nil {
		return err
	}
	text := fmt.Appendf(nil, preface, platform)
	for _, p := range parts {
		text = fmt.Appendf(text, "  %s %s\n", p.Path, p.Version)
	}
	for _, p := range parts {
		if text, err = p.appendNotices(text); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return os.WriteFile(file, text, 0o644)
}

// linked returns the parts of the program, by path.
func linked(platform string) ([]*part, error) {
	toolchain, err := goJSON[struct{ GOROOT, GOVERSION string }](platform, "env", "-json")
	if err != nil {
		return nil, err
	}
	packages, err := goJSON[struct {
		Dir    string
		Module *part
	}](platform, "list", "-deps", "-json=Dir,Module", "./cmd/keytamer")
	if err != nil {
		return nil, err
	}
	parts := map[string]*part{}
	for _, pkg := range packages {
		p := pkg.Module
		if p == nil {
			p = &part{Path: "Go runtime and standard library", Version: toolchain[0].GOVERSION, Dir: toolchain[0].GOROOT}
		} else if p.Main {
			continue
		}
		if parts[p.Path] == nil {
			parts[p.Path], p.folders = p, map[string]bool{".": true}
		}
		folder, err := filepath.Rel(p.Dir, pkg.Dir)
		if err != nil {
			return nil, err
		}
		for ; folder != "."; folder = filepath.Dir(folder) {
			parts[p.Path].folders[folder] = true
		}
	}
	return slices.SortedFunc(maps.Values(parts), func(a, b *part) int { return strings.Compare(a.Path, b.Path) }), nil
}

// goJSON runs the go command for a platform, and returns the values that it prints.
func goJSON[T any](platform string, args ...string) ([]T, error) {
	goos, goarch, _ := strings.Cut(platform, "/")
	cmd := exec.Command("go", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmd, err)
	}
	var values []T
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var value T
		if err := decoder.Decode(&value); err != nil {
			return nil, fmt.Errorf("%s: %w", cmd, err)
		}
		values = append(values, value)
	}
	return values, nil
}

// appendNotices fails for a part that has none, which we would have no right to ship.
func (p *part) appendNotices(text []byte) ([]byte, error) {
	start := len(text)
	for _, folder := range slices.Sorted(maps.Keys(p.folders)) {
		entries, err := os.ReadDir(filepath.Join(p.Dir, folder))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.IsDir() || !noticeName.MatchString(entry.Name()) {
				continue
			}
			name := filepath.Join(folder, entry.Name())
			notice, err := os.ReadFile(filepath.Join(p.Dir, name))
			if err != nil {
				return nil, err
			}
			text = fmt.Appendf(text, "\n\n======== %s %s: %s\n\n", p.Path, p.Version, filepath.ToSlash(name))
			if bytes.HasPrefix(notice, []byte("Mozilla Public License")) {
				text = fmt.Appendf(text, mozillaNote, p.Path, p.Version)
			}
			text = append(text, notice...)
		}
	}
	if len(text) == start {
		return nil, fmt.Errorf("%s has no licence file in %s", p.Path, p.Dir)
	}
	return text, nil
}
