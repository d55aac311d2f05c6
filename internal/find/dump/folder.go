package dump

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/memory"
	"github.com/keytamer-dev/keytamer/internal/find/rdb"
)

// file is a dump to read.
type file struct {
	path    string
	size    int64
	regular bool
	later   laterWrites
	notes   []string

	// Known for the files of a folder.
	info      rdb.Info
	modified  time.Time
	start     [sha256.Size]byte // tells a copy from another dump
	firstKeys []uint64          // hashes of their names
	home      string            // the working folder of the server that wrote it
}

var (
	dumpName       = regexp.MustCompile(`(?i)\.rdb(\.gz|\.zst|\.zstd)?$`)
	unfinishedName = regexp.MustCompile(`^temp-.*\.(rdb|aof|manifest)$`)
	aofPartName    = regexp.MustCompile(`\.\d+\.(base\.(rdb|aof)|incr\.aof)$`)
)

const manifestSuffix = ".manifest"

// IsName reports whether a path with slashes is named like a finished dump, and not like part of an append-only file.
func IsName(name string) bool {
	name = name[strings.LastIndex(name, "/")+1:]
	return dumpName.MatchString(name) && !unfinishedName.MatchString(name) && !aofPartName.MatchString(name)
}

// list returns the dumps that a path stands for.
func list(ctx context.Context, path string) ([]file, error) {
	stat, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("read %s: %w; a source is a dump, a folder of dumps, -, a URL or a target's name", path, errors.Unwrap(err))
	case err != nil:
		return nil, err
	case stat.IsDir():
		return listFolder(ctx, path)
	case strings.HasSuffix(path, manifestSuffix):
		base, err := readManifest(path)
		return []file{base}, err
	case aofPartName.MatchString(path):
		// Without a manifest that names it as its base, the file is read as it is.
		base, err := readManifest(aofPartName.ReplaceAllString(path, manifestSuffix))
		if err == nil && base.path == filepath.Clean(path) {
			return []file{base}, nil
		}
	}
	return []file{{path: path, size: stat.Size(), regular: stat.Mode().IsRegular()}}, nil
}

// listFolder finds the dumps in a folder and below it, one for each server.
func listFolder(ctx context.Context, root string) ([]file, error) {
	var files []file
	var passed []string // notes on what is left out
	// The separator makes the walk follow a root that is a link.
	err := filepath.WalkDir(root+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if entry != nil && entry.Name() == "lost+found" {
			return fs.SkipDir
		}
		if err = cmp.Or(err, ctx.Err()); err != nil || entry.IsDir() {
			return err
		}
		name := entry.Name()
		f := file{path: path, regular: true, home: filepath.Dir(path)}
		stat, err := os.Stat(path)
		switch {
		case err == nil && stat.IsDir():
			passed = append(passed, fmt.Sprintf("%s is a link to a folder and was not followed; give it as a source of its own.", path))
		case err == nil && !stat.Mode().IsRegular(), strings.HasPrefix(name, "._"): // the latter are macOS's notes on files
		case unfinishedName.MatchString(name):
			passed = append(passed, fmt.Sprintf("%s was left out: a server has not finished writing it.", path))
		case isManifest(path):
			if f, err = readManifest(path); err != nil {
				return err
			}
			f.probe()
			files = append(files, f)
		case aofPartName.MatchString(name) && exists(aofPartName.ReplaceAllString(path, manifestSuffix)):
		case f.probe() || dumpName.MatchString(name) || strings.HasSuffix(name, ".aof"):
			files = append(files, f)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the folder %s: %w", root, err)
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("the folder %s holds no dump; a server's is where CONFIG GET dir says", root)
	}
	files = dropDuplicates(files)
	if doubt := notOneBackup(files); doubt != "" {
		return nil, fmt.Errorf("%s, so they may be backups of one server, whose keys would count twice; "+
			"give the folder of one backup, or if they are of different servers, each dump as a source", doubt)
	}
	files[0].notes = append(files[0].notes, passed...)
	return files, nil
}

// MaxSpread is how far apart the shards of one backup are expected to be saved.
const MaxSpread = 2 * time.Hour

// notOneBackup says why the files do not look like the shards of one backup, if they do not.
func notOneBackup(files []file) string {
	dated := slices.DeleteFunc(slices.Clone(files), func(f file) bool { return f.info.Time.IsZero() })
	slices.SortFunc(dated, func(a, b file) int { return a.info.Time.Compare(b.info.Time) })
	if len(dated) > 1 {
		first, last := dated[0], dated[len(dated)-1]
		if spread := last.info.Time.Sub(first.info.Time); spread > MaxSpread {
			return fmt.Sprintf("%s and %s were saved %.0f hours apart", first.path, last.path, spread.Hours())
		}
	}
	// Shards share no keys, while a server saves its keys in much the same order each time.
	const telling = 8
	holder := map[uint64]int{}
	for i, f := range files {
		shared := map[int]int{}
		for _, key := range f.firstKeys {
			if other, ok := holder[key]; ok && other != i {
				if shared[other]++; shared[other] >= max(telling, len(f.firstKeys)/2) {
					return fmt.Sprintf("%s and %s start with the same keys", files[other].path, f.path)
				}
			}
			holder[key] = i
		}
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// probe reads the start of the file, and reports whether it is that of a dump.
func (f *file) probe() bool {
	src, err := os.Open(f.path)
	if err != nil {
		return false
	}
	defer src.Close()
	if stat, err := src.Stat(); err == nil {
		f.size, f.modified = stat.Size(), stat.ModTime()
	}
	plain, err := unpack(src)
	if err != nil {
		return false
	}
	defer plain.Close()
	start, _ := io.ReadAll(io.LimitReader(plain, 64<<10)) // an error comes again when the file is read
	reader, err := rdb.NewReader(bytes.NewReader(start), memory.Options{})
	if err != nil {
		return false
	}
	f.info, f.start = reader.Info, sha256.Sum256(start)
	for key := new(find.Key); len(f.firstKeys) < 256 && reader.Next(key) == nil; {
		f.firstKeys = append(f.firstKeys, xxhash.Sum64(key.Name))
	}
	return true
}

func (f *file) isAOF() bool { return f.info.AOF || f.later.listed || strings.HasSuffix(f.path, ".aof") }

// duplicates says why f holds the same keys as kept, if it does.
func (f *file) duplicates(kept *file) string {
	switch {
	case f.start == kept.start && f.info.Format != "":
		return "it is a copy of this dump"
	case f.info.ReplID != "" && f.info.ReplID == kept.info.ReplID:
		return "it is no newer, and comes from the same primary or a replica of it"
	case f.logs(kept):
		return "it is the append-only file of the same server"
	case kept.logs(f):
		return "the append-only file of the same server has a newer base"
	}
	return ""
}

// logs reports whether f is the append-only file of the server that wrote a plain dump.
func (f *file) logs(dump *file) bool {
	return f.isAOF() && !dump.isAOF() && (f.home == dump.home || f.later.listed && filepath.Dir(f.path) == dump.home)
}

// saved returns when the keys were written out, as finely as that can be told. A dump has the time only in seconds.
func (f *file) saved() (seconds, written time.Time) {
	if f.isAOF() && !f.later.listed { // commands have been appended to it since
		return f.info.Time, time.Time{}
	}
	return f.info.Time, f.modified
}

// dropDuplicates keeps one dump of each data set: the newest. It answers for the writes that the others have logged after it.
func dropDuplicates(files []file) (kept []file) {
	slices.SortStableFunc(files, func(a, b file) int {
		aSeconds, aWritten := a.saved()
		bSeconds, bWritten := b.saved()
		if !a.logs(&b) && !b.logs(&a) {
			bWritten = aWritten // of copies, the first in the folder is as good as any
		}
		return cmp.Or(bSeconds.Compare(aSeconds), bWritten.Compare(aWritten))
	})
	for _, f := range files {
		i := slices.IndexFunc(kept, func(k file) bool { return f.duplicates(&k) != "" })
		if i < 0 {
			kept = append(kept, f)
			continue
		}
		kept[i].notes = append(kept[i].notes, fmt.Sprintf("%s was left out: %s.", f.path, f.duplicates(&kept[i])))
		kept[i].inherit(&f)
	}
	slices.SortFunc(kept, func(a, b file) int { return strings.Compare(a.path, b.path) })
	return kept
}
