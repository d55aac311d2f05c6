package main

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
)

// TestManualCommands follows each page of the manual as a reader would, with a server of its own that
// has loaded examples/shop.rdb. Each line of an sh block runs in a shell, and must exit with 0.
// A YAML block that starts with "# keytamer.yaml" is saved so, and deployed to an application.
//
// A line's comment may say more:
//
//	# exits with 4
//	# prints TEXT      up to the next comma or semicolon
//	# keeps running    until the page ends; the next line waits for its first output, or for what it prints
//
// A command that cannot run here needs a mark anywhere on its page, and is then only parsed:
//
//	<!-- not run "START OF THE COMMAND": why -->
func TestManualCommands(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	for _, page := range manualPages(t) {
		if !strings.Contains(page.text, "```sh") {
			continue
		}
		t.Run(page.name, func(t *testing.T) {
			t.Parallel()
			reader := newManualReader(t)
			var marks []string
			for _, mark := range regexp.MustCompile(`<!-- not run "(.+?)": \S.* -->`).FindAllStringSubmatch(page.text, -1) {
				marks = append(marks, mark[1])
			}
			unused := slices.Clone(marks)
			for _, block := range page.blocks() {
				if block.language == "yaml" && strings.HasPrefix(block.text, "# keytamer.yaml\n") {
					reader.deploy(block.text)
				}
				if block.language != "sh" {
					continue
				}
				for line := range strings.Lines(block.text) {
					marked := func(start string) bool { return strings.HasPrefix(line, start) }
					if slices.ContainsFunc(marks, marked) {
						unused = slices.DeleteFunc(unused, marked)
						reader.parse(line)
					} else {
						reader.run(line)
					}
				}
			}
			if len(unused) > 0 {
				t.Errorf("no command starts as these marks say: %q", unused)
			}
		})
	}
}

// manualHaste is given to every command that has the flag, so that no page takes long.
var manualHaste = map[string]string{"hold": "0s", "sample": "100ms", "for": "500ms", "fields": "20000"}

// manualListeners has the commands that listen, with their default ports. They get a free one.
var manualListeners = map[string]string{"proxy": "6380", "serve": "7380"}

var (
	// manualCall finds a program and its arguments in a pipeline.
	manualCall = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|[^|<>#'"\n])+`)
	manualWord = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
	// manualPort finds the default ports of Redis, the proxy and the service.
	manualPort = regexp.MustCompile(`\b(6379|6380|7380)\b`)
)

// manualReader is a reader's folder, server and application.
type manualReader struct {
	*testing.T
	dir    string
	server *redistest.Server
	ports  map[string]string // for each default port, the one that stands in for it
	detach func()
}

func newManualReader(t *testing.T) *manualReader {
	r := &manualReader{T: t, dir: t.TempDir(), detach: func() {}}
	dump, err := os.ReadFile(manualRoot + "examples/shop.rdb")
	r.check(err)
	for _, name := range []string{"examples/shop.rdb", "dump.rdb", "backups/shop.rdb"} {
		r.check(os.MkdirAll(filepath.Join(r.dir, filepath.Dir(name)), 0o700))
		r.check(os.WriteFile(filepath.Join(r.dir, name), dump, 0o600))
	}
	r.server = redistest.Start(t, "--dir", filepath.Join(r.dir, "examples"), "--dbfilename", "shop.rdb", "--repl-diskless-sync-delay", "0")
	r.ports = map[string]string{"6379": strconv.Itoa(r.server.Port)}
	t.Cleanup(func() { r.detach() })
	r.deploy("")
	return r
}

func (r *manualReader) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// aim replaces the default addresses in text by those of this page's own servers.
func (r *manualReader) aim(text string) string {
	text = manualPort.ReplaceAllStringFunc(strings.ReplaceAll(text, "localhost", "127.0.0.1"), func(port string) string {
		if r.ports[port] == "" {
			r.Fatalf("%s: the page has started nothing on port %s", text, port)
		}
		return r.ports[port]
	})
	for _, url := range regexp.MustCompile(`(\w+)://([^/\s'"]*)`).FindAllStringSubmatch(text, -1) {
		if url[1] != "sqlite" {
			r.requireOwn(url[2])
		}
	}
	return text
}

func (r *manualReader) requireOwn(address string) {
	for _, port := range r.ports {
		if strings.TrimPrefix(address, "redis://") == "127.0.0.1:"+port {
			return
		}
	}
	r.Fatalf("%s is none of the test's servers; write localhost:6379, or mark the command as not run", address)
}

// deploy saves a configuration, and restarts the application with it. The application reads one product all the time.
func (r *manualReader) deploy(text string) {
	r.detach()
	watcher := r.server.Client()
	redistest.Must(r, watcher.Del(r.Context(), "kt:clients")) // in case the last report was not withdrawn in time
	path := filepath.Join(r.dir, "keytamer.yaml")
	r.check(os.WriteFile(path, []byte(r.aim(text)), 0o600))
	cfg, err := keytamer.LoadConfig(path)
	r.check(err)
	for _, url := range cfg.Targets {
		r.requireOwn(url)
	}
	rdb := redis.NewClient(&redis.Options{Addr: r.server.Addr, ReadTimeout: time.Minute})
	tamer, err := keytamer.Attach(rdb, cfg)
	r.check(err)
	ctx, cancel := context.WithCancel(context.Background())
	var traffic sync.WaitGroup
	traffic.Go(func() {
		for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
			rdb.Get(ctx, "product:1000")
		}
	})
	r.detach = sync.OnceFunc(func() {
		cancel()
		traffic.Wait()
		tamer.Close()
		_ = rdb.Close() // nothing is left to flush
	})
	redistest.Eventually(r, "the application's report", func() bool { return watcher.Exists(ctx, "kt:clients").Val() == 1 })
}

// manualWords splits a call as a shell would, and drops the variables that are set in front of it.
func manualWords(call string) (words []string) {
	for _, word := range manualWord.FindAllString(call, -1) {
		if len(words) > 0 || !strings.Contains(word, "=") {
			words = append(words, strings.Trim(word, `'"`))
		}
	}
	return words
}

// parseKeytamer holds arguments against the command tree. It returns the flags that hasten the command, and the servers that it names.
func (r *manualReader) parseKeytamer(args []string) (haste string, servers []string) {
	cmd, rest, err := newRootCommand(newApp(r.Output())).Find(args)
	if err == nil && cmd.HasParent() {
		err = cmp.Or(cmd.ParseFlags(rest), cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
	}
	if err != nil {
		r.Fatalf("keytamer %s: %v", strings.Join(args, " "), err)
	}
	for name, value := range manualHaste {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Value.Set(value) == nil { // inspect's --sample is a count
			haste += " --" + name + "=" + value
		}
	}
	if manualListeners[cmd.Name()] != "" {
		haste += " --listen=127.0.0.1:0"
	}
	servers = cmd.Flags().Args()
	if strings.Contains(cmd.Use, "KEY") && len(servers) > 1 {
		servers = servers[:1]
	}
	if upstream := cmd.Flags().Lookup("upstream"); upstream != nil {
		servers = append(servers, upstream.Value.String())
	}
	return haste, slices.DeleteFunc(servers, func(arg string) bool { return !topology.IsURL(arg) })
}

// parse checks what can be checked of a line without running it.
func (r *manualReader) parse(line string) {
	if out, err := exec.CommandContext(r.Context(), "sh", "-n", "-c", line).CombinedOutput(); err != nil {
		r.Errorf("%s: %v: %s", line, err, out)
	}
	makefile, err := os.ReadFile(manualRoot + "Makefile")
	r.check(err)
	words := manualWords(manualCall.FindString(line))
	if words[0] == "make" && !strings.Contains(string(makefile), "\n"+words[1]+":") {
		r.Errorf("%s: the Makefile has no such target", line)
	}
	// Behind sudo or docker, the word may name a user or an image first. A build's tag has only its folder after it.
	for i, word := range slices.Backward(words) {
		if word == "keytamer" && words[len(words)-1] != "." {
			r.parseKeytamer(words[i+1:])
			break
		}
	}
}

// prepare returns a line's script, aimed at the page's servers, and the default port on which it would listen.
func (r *manualReader) prepare(line string) (script, listens string) {
	calls := strings.Split(r.aim(strings.Replace(line, "go run ./cmd/keytamer", "keytamer", 1)), " | ")
	for i, call := range calls {
		program := manualCall.FindString(call)
		words := manualWords(strings.TrimPrefix(program, "xargs "))
		if _, err := exec.LookPath(words[0]); err != nil {
			redistest.Missing(r, err)
		}
		switch words[0] {
		case "keytamer":
			haste, servers := r.parseKeytamer(words[1:])
			for _, server := range servers {
				r.requireOwn(server)
			}
			if strings.Contains(haste, "--listen") {
				listens = manualListeners[words[1]]
			}
			calls[i] = program + haste + " " + call[len(program):]
		case "redis-cli":
			if words[1] != "-p" || slices.Contains(words, "-h") {
				r.Fatalf("%s: give redis-cli a port first, and no host", line)
			}
			r.requireOwn("127.0.0.1:" + words[2])
		case "curl", "gzip", "printf":
		default:
			r.Fatalf("%s: mark the command as not run, or let the test run %s", line, words[0])
		}
	}
	return strings.Join(calls, " | "), listens
}

func (r *manualReader) run(line string) {
	line, comment, _ := strings.Cut(strings.TrimSpace(line), " # ")
	said := func(pattern string) string {
		return append(regexp.MustCompile(pattern).FindStringSubmatch(comment), "", "")[1]
	}
	script, listens := r.prepare(line)
	stays, wantText, wantCode := said(`(keeps running)`) != "", said(`prints ([^,;]+)`), cmp.Or(said(`exits with (\d)`), "0")
	if strings.Contains(line, "redis-cli") && wantText == "" {
		r.Fatalf("%s: say what it prints, since redis-cli exits with 0 after an error reply too", line)
	}
	if stays {
		script = "exec " + script // so that the interrupt reaches it
	}
	log, err := os.CreateTemp(r.dir, "output")
	r.check(err)
	defer log.Close()
	output := func() string {
		text, err := os.ReadFile(log.Name())
		r.check(err)
		return string(text)
	}
	ctx, cancel := context.WithTimeout(r.Context(), 5*time.Minute)
	r.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "sh", "-c", script)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.Env = r.dir, log, log, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + r.dir, "TMPDIR=" + r.dir}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, time.Minute
	r.check(cmd.Start())
	finish := func(codes ...string) {
		_ = cmd.Wait() // the state has it
		r.Logf("$ %s\n%s", script, output())
		if got := strconv.Itoa(cmd.ProcessState.ExitCode()); !slices.Contains(codes, got) || !strings.Contains(output(), wantText) {
			r.Fatalf("%s: the exit code is %s, want %s and %q in its output", line, got, codes, wantText)
		}
	}
	if !stays {
		if strings.HasPrefix(line, "keytamer hot ") {
			finish(wantCode, strconv.Itoa(exitPartial)) // on a busy machine, MONITOR gives way
		} else {
			finish(wantCode)
		}
		return
	}
	r.Cleanup(func() { finish("0", strconv.Itoa(exitPartial)) }) // the end of the test's context interrupts it
	address := regexp.MustCompile(`(?:address=|http://)127\.0\.0\.1:(\d+)\D`)
	redistest.Eventually(r, line, func() bool {
		text := output()
		return text != "" && strings.Contains(text, wantText) && (listens == "" || address.MatchString(text))
	})
	if listens != "" {
		r.ports[listens] = address.FindStringSubmatch(output())[1]
	}
}
