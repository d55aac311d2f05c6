package dump

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// laterWrites is the commands that a server has logged after a dump, in other files than the dump's own.
type laterWrites struct {
	listed bool     // a manifest has the dump as its base, so there are no other files than these
	files  []string // the incremental files
	writes bool     // there are writes that are known of without reading a file
}

// tail is what a run of logged commands amounts to.
type tail struct {
	bytes  int64
	writes bool // it may change a key. What cannot be understood counts as a write
}

func (s laterWrites) read(ctx context.Context) (tail, error) {
	all := tail{writes: s.writes}
	for _, path := range s.files {
		one, err := readIncrement(ctx, path)
		if err != nil {
			return all, fmt.Errorf("look for later writes in %s: %w", path, err)
		}
		all.bytes, all.writes = all.bytes+one.bytes, all.writes || one.writes
	}
	return all, nil
}

// readIncrement reads a file only as far as its first write.
func readIncrement(ctx context.Context, path string) (tail, error) {
	src, err := os.Open(path)
	if err != nil {
		return tail{}, err
	}
	defer src.Close()
	stat, err := src.Stat()
	if err != nil {
		return tail{}, err
	}
	plain, err := decompress(bufio.NewReader(metered{ctx, src, func(int64) {}}))
	if err != nil {
		return tail{}, err
	}
	defer plain.Close()
	return tail{bytes: stat.Size(), writes: mayWrite(bufio.NewReader(plain))}, ctx.Err()
}

// readTail reads src to its end.
func readTail(src io.Reader) (t tail, err error) {
	counted := metered{context.Background(), src, func(n int64) { t.bytes += n }}
	t.writes = mayWrite(bufio.NewReader(counted))
	_, err = io.Copy(io.Discard, counted)
	return t, err
}

func startsCommands(start []byte) bool {
	return bytes.HasPrefix(start, []byte("*")) || bytes.HasPrefix(start, []byte("#TS:"))
}

// keyless are the commands that a server may log, and that change no key.
var keyless = []string{"select", "multi", "exec", "ping", "script", "function"}

// mayWrite reads commands up to the first that is not known to leave every key alone, and reports whether there is one.
//
//	#TS:1798711133 CRLF                  an annotation
//	*2 CRLF $6 CRLF SELECT CRLF $1 ...   a command
func mayWrite(in *bufio.Reader) bool {
	for {
		first, err := in.Peek(1)
		switch {
		case err != nil:
			return !errors.Is(err, io.EOF)
		case first[0] == '#':
			if _, err := in.ReadSlice('\n'); err != nil {
				return true
			}
		case !skipKeyless(in):
			return true
		}
	}
}

// skipKeyless reads one command, and reports whether that is whole and keyless.
func skipKeyless(in *bufio.Reader) bool {
	words, ok := readLength(in, "*")
	for i := 0; i < words && ok; i++ {
		var length int
		if length, ok = readLength(in, "$"); !ok {
			return false
		}
		if i == 0 {
			name, _ := in.Peek(length) // one that is cut short or very long is not in the list
			ok = slices.Contains(keyless, strings.ToLower(string(name)))
		}
		_, err := in.Discard(length)
		end, _ := in.ReadSlice('\n')
		ok = ok && err == nil && string(end) == "\r\n"
	}
	return ok && words > 0
}

func readLength(in *bufio.Reader, mark string) (n int, ok bool) {
	line, readErr := in.ReadSlice('\n')
	digits, marked := strings.CutPrefix(strings.TrimSuffix(string(line), "\r\n"), mark)
	length, err := strconv.ParseUint(digits, 10, 31)
	return int(length), readErr == nil && marked && err == nil
}

// inherit makes f answer for the writes in an append-only file that is left out in its favour.
func (f *file) inherit(left *file) {
	if f.isAOF() { // the two have one base, and may have gone on differently
		f.later.files = append(f.later.files, left.later.files...)
		f.later.writes = f.later.writes || left.isAOF() && !left.later.listed && left.size > f.size
		return
	}
	// Commands carry no time, so only a file's own tells whether it has any from after the dump.
	for _, path := range left.later.files {
		if stat, err := os.Stat(path); err != nil || stat.ModTime().After(f.modified) {
			f.later.files = append(f.later.files, path)
		}
	}
	f.later.writes = f.later.writes || left.isAOF() && !left.later.listed && left.modified.After(f.modified)
}

// isManifest reports whether a file of a folder lists the parts of an append-only file, whose name need not end in .aof.
func isManifest(path string) bool {
	if !strings.HasSuffix(path, manifestSuffix) {
		return false
	}
	lines, _ := manifestLines(path) // the folder may hold anything
	return len(lines) > 0 || strings.HasSuffix(path, ".aof"+manifestSuffix)
}

// manifestLine is a line such as: file appendonly.aof.1.base.rdb seq 1 type b
var manifestLine = regexp.MustCompile(`(?m)^file ("(?:[^"\\]|\\.)*"|\S+) .*\btype ([bi])\b`)

func manifestLines(path string) ([][]string, error) {
	src, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer src.Close()
	text, err := io.ReadAll(io.LimitReader(src, 1<<20))
	return manifestLine.FindAllStringSubmatch(string(text), -1), err
}

// readManifest returns the base of an append-only folder.
func readManifest(path string) (file, error) {
	lines, err := manifestLines(path)
	if err != nil {
		return file{}, err
	}
	folder := filepath.Dir(path)
	base := file{regular: true, later: laterWrites{listed: true}, home: filepath.Dir(folder)}
	for _, match := range lines {
		name := match[1]
		if unquoted, err := strconv.Unquote(name); err == nil {
			name = unquoted
		}
		part := filepath.Join(folder, filepath.Base(name))
		stat, err := os.Stat(part)
		switch {
		case err != nil:
			return file{}, fmt.Errorf("%s lists a file that is not there; copy the whole folder: %w", path, err)
		case match[2] == "b":
			base.path, base.size = part, stat.Size()
		default:
			base.later.files = append(base.later.files, part)
		}
	}
	if base.path == "" {
		return file{}, fmt.Errorf("%s lists no base file; run BGREWRITEAOF first, or scan an RDB file", path)
	}
	return base, nil
}
