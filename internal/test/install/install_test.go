package install

import (
	"debug/buildinfo"
	"debug/elf"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

func TestInstall(t *testing.T) {
	redistest.Slow(t)
	if runtime.GOOS != "linux" {
		t.Skip("the .deb is for Linux")
	}
	repo := publish(t)
	user := goUser(t, repo)
	app := buildApp(t, user)

	t.Run("the hook links nothing that only the command needs", func(t *testing.T) {
		packages := strings.Fields(user.run(t, "go", "list", "-deps", "."))
		if !slices.Contains(packages, module) {
			t.Fatalf("the application does not import %s, only %v", module, packages)
		}
		heavy := regexp.MustCompile(`^(github.com/(spf13|jackc|go-sql-driver|minio|prometheus)/|modernc.org/|database/sql$)`)
		for _, pkg := range packages {
			if heavy.MatchString(pkg) {
				t.Errorf("the hook links %s", pkg)
			}
		}
	})
	t.Run("go install", func(t *testing.T) {
		bin := t.TempDir()
		user.in(bin).with("GOBIN="+bin).run(t, "go", "install", module+"/cmd/keytamer@latest")
		findAndSplit(t, filepath.Join(bin, "keytamer"), app)
	})
	t.Run("release", func(t *testing.T) {
		stem := release(t, repo)
		t.Run("archive", func(t *testing.T) {
			here := shell{dir: t.TempDir()}
			here.run(t, "tar", "-xzf", stem+".tar.gz")
			dir := filepath.Join(here.dir, filepath.Base(stem))
			checkProgram(t, filepath.Join(dir, "keytamer"), read(t, dir, "THIRD-PARTY-LICENSES.txt"))
			wantIn(t, "LICENSE", read(t, dir, "LICENSE"), "MIT License")
			checkCompletions(t, dir, "completions/keytamer.bash", "completions/_keytamer", "completions/keytamer.fish")
			findAndSplit(t, filepath.Join(dir, "keytamer"), app)
		})
		t.Run("deb", func(t *testing.T) {
			root := t.TempDir()
			shell{}.run(t, "dpkg-deb", "--raw-extract", stem+".deb", root)
			wantIn(t, "control", read(t, root, "DEBIAN/control"), "Version: "+tag[1:]+"\n")
			wantIn(t, "conffiles", read(t, root, "DEBIAN/conffiles"), configFile)
			checkProgram(t, root+"/usr/bin/keytamer", read(t, root, "usr/share/doc/keytamer/THIRD-PARTY-LICENSES.txt"))
			wantIn(t, "copyright", read(t, root, "usr/share/doc/keytamer/copyright"), "MIT License")
			checkCompletions(t, root+"/usr/share", "bash-completion/completions/keytamer", "zsh/vendor-completions/_keytamer", "fish/vendor_completions.d/keytamer.fish")
			findAndSplit(t, root+"/usr/bin/keytamer", app)
			checkServices(t, root)
		})
	})
	t.Run("time zones are built in, since the image has none", func(t *testing.T) {
		wantIn(t, "the list of packages", repo.run(t, "go", "list", "-deps", "./cmd/keytamer"), "\ntime/tzdata\n")
	})
}

// buildApp builds testdata/app as a module of its own, and returns the program.
func buildApp(t *testing.T, user shell) string {
	write(t, filepath.Join(user.dir, "main.go"), read(t, "testdata/app/main.go"), 0o644)
	user.run(t, "go", "mod", "init", "example.com/app")
	user.run(t, "go", "get", module+"@"+tag)
	user.run(t, "go", "build", "-mod=mod", "-buildvcs=false", "-o", "app")
	return filepath.Join(user.dir, "app")
}

// release does what "make release" does, for this platform alone. It returns the packages' path without its ending.
func release(t *testing.T, repo shell) string {
	platform := runtime.GOOS + "_" + runtime.GOARCH
	config := filepath.Join(t.TempDir(), "goreleaser.yaml")
	write(t, config, targets.ReplaceAllString(read(t, repo.dir, ".goreleaser.yaml"), "targets: ["+platform+"]"), 0o644)
	repo.run(t, "goreleaser", "release", "--clean", "--snapshot", "--config", config)
	dist := repo.in(filepath.Join(repo.dir, "dist"))
	dist.run(t, "sha256sum", "--check", "SHA256SUMS")
	return filepath.Join(dist.dir, "keytamer_"+tag[1:]+"_"+platform)
}

// findAndSplit is the main job: program finds a big hash in a dump and splits it, and app goes on using it.
func findAndSplit(t *testing.T, program, app string) {
	const key = "profile:1"
	server := redistest.Start(t)
	rdb, here := server.Client(), shell{dir: t.TempDir()}
	wantIn(t, "--version", here.run(t, program, "--version"), " "+tag+" ", runtime.GOOS+"/"+runtime.GOARCH)

	want := map[string]string{}
	for i := range 6000 {
		want[fmt.Sprint("field:", i)] = fmt.Sprint(i * i)
	}
	redistest.Must(t, rdb.HSet(t.Context(), key, want))
	redistest.Must(t, rdb.Save(t.Context()))
	wantIn(t, "the scan", here.run(t, program, "scan", filepath.Join(server.Dir, "dump.rdb"), "--format", "jsonl"),
		`"key":"profile:1"`, `"elements":6000`, `"big":true`)

	here.run(t, program, "split", "run", server.URL(), key, "--force", "--stages", "100", "--hold", "0s", "--execute")
	if kind := redistest.Must(t, rdb.Type(t.Context(), key)).Val(); kind == "hash" {
		t.Errorf("after the split, %s is still one hash", key)
	}
	var got map[string]string
	if err := json.Unmarshal([]byte(here.run(t, app, server.Addr)), &got); err != nil {
		t.Fatal(err)
	}
	want["from"] = "app"
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the split hash through the hook (-want +got):\n%s", diff)
	}
}

// checkProgram wants a static program, and the licence of each module that the linker says is in it.
func checkProgram(t *testing.T, program, licences string) {
	file, err := elf.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Errorf("%s is linked dynamically", program)
	}
	info, err := buildinfo.ReadFile(program)
	if err != nil {
		t.Fatal(err)
	}
	for _, dep := range info.Deps {
		wantIn(t, "the file of licences", licences, fmt.Sprintf("======== %s %s: ", dep.Path, dep.Version))
	}
	wantIn(t, "the file of licences", licences, info.GoVersion+": LICENSE\n", ": LICENSE-SQLITE\n", ": NOTICE\n", ": zstd/internal/xxhash/LICENSE.txt\n",
		"under that licence, from https://github.com/go-sql-driver/mysql at v")
	if strings.Contains(licences, "github.com/chromedp") {
		t.Error("the file of licences names a module that only tests use")
	}
}

func checkCompletions(t *testing.T, dir, bash, zsh, fish string) {
	wantIn(t, bash, read(t, dir, bash), "-F __start_keytamer keytamer")
	wantIn(t, zsh, read(t, dir, zsh), "#compdef keytamer")
	wantIn(t, fish, read(t, dir, fish), "complete -c keytamer")
}
