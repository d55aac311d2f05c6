package objstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// folder keeps each object in a file. Files that start with a dot are unfinished.
type folder struct{ root string }

func (f folder) String() string { return "file://" + filepath.ToSlash(f.root) }

func (f folder) path(ctx context.Context, name string) (string, error) {
	return filepath.Join(f.root, filepath.FromSlash(name)), errors.Join(ctx.Err(), CheckName(name))
}

func (f folder) Put(ctx context.Context, name string, body io.Reader, size int64) error {
	target, err := f.path(ctx, name)
	if err != nil {
		return err
	}
	dir := filepath.Dir(target)
	if err := makeDir(dir); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, ".unfinished-*")
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, body, size)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), target)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("write %s: %w", target, err), os.Remove(file.Name()))
	}
	return syncDir(dir)
}

// makeDir creates a folder and its parents, so that they survive a power cut.
func makeDir(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = makeDir(parent); err == nil {
			err = os.Mkdir(dir, 0o700)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncDir(filepath.Dir(dir))
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" { // it cannot sync a folder
		return nil
	}
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (f folder) open(ctx context.Context, name string) (*os.File, error) {
	path, err := f.path(ctx, name)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

func (f folder) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	file, err := f.open(ctx, name)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (f folder) GetRange(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	file, err := f.open(ctx, name)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, length), file}, nil
}

func (f folder) Delete(ctx context.Context, name string) error {
	path, err := f.path(ctx, name)
	if err != nil {
		return err
	}
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func (f folder) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		dir, _ := path.Split(prefix)
		if dir == "" || CheckName(strings.TrimSuffix(dir, "/")) == nil {
			f.walk(ctx, dir, prefix, yield)
		}
	}
}

// walk yields the objects under dir, which is empty or ends with a slash, and reports whether to go on.
func (f folder) walk(ctx context.Context, dir, prefix string, yield func(Object, error) bool) bool {
	entries, err := os.ReadDir(filepath.Join(f.root, filepath.FromSlash(dir)))
	if errors.Is(err, fs.ErrNotExist) {
		return true
	} else if err = errors.Join(err, ctx.Err()); err != nil {
		yield(Object{}, err)
		return false
	}
	nameOf := func(entry fs.DirEntry) string {
		if entry.IsDir() {
			return entry.Name() + "/"
		}
		return entry.Name()
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(nameOf(a), nameOf(b)) })
	for _, entry := range entries {
		name := dir + nameOf(entry)
		if entry.Name()[0] == '.' || !strings.HasPrefix(name, prefix) {
			continue
		}
		if entry.IsDir() {
			if !f.walk(ctx, name, prefix, yield) {
				return false
			}
			continue
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) { // deleted meanwhile
			continue
		} else if err != nil {
			yield(Object{}, err)
			return false
		}
		if !yield(Object{Name: name, Size: info.Size(), Modified: info.ModTime()}, nil) {
			return false
		}
	}
	return true
}
