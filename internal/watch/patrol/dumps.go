package patrol

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/dump"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
	"github.com/keytamer-dev/keytamer/internal/store/storeurl"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

// newestDumps returns the dumps that were stored within the span of one backup before the newest.
func newestDumps(ctx context.Context, store objstore.Store) ([]objstore.Object, error) {
	const most = 10_000
	var dumps []objstore.Object
	var newest time.Time
	old := func(o objstore.Object) bool { return newest.Sub(o.Modified) > dump.MaxSpread }
	for o, err := range store.List(ctx, "") {
		if err != nil {
			return nil, err
		}
		if !dump.IsName(o.Name) || objstore.CheckName(o.Name) != nil || old(o) {
			continue
		}
		dumps = append(dumps, o)
		if o.Modified.After(newest) {
			newest = o.Modified
			dumps = slices.DeleteFunc(dumps, old)
		}
		if len(dumps) > most {
			return nil, fmt.Errorf("%s has over %d dumps of one age; name the folder of one target's backups", store, most)
		}
	}
	if len(dumps) == 0 {
		return nil, fmt.Errorf("%s holds no file named *.rdb, *.rdb.gz or *.rdb.zst", store)
	}
	return dumps, nil
}

// scanDumps gathers the newest backup in a folder of its own, where copies and replicas are told apart as in any other.
func (t *target) scanDumps(ctx context.Context) (string, error) {
	dumps, err := newestDumps(ctx, t.dumps)
	if err != nil {
		return "", err
	}
	// The name is the same each time, so that what a killed run has downloaded does not pile up.
	name := sha256.Sum256(fmt.Append(nil, os.Getuid(), t.Ledger, t.Instance, t.name))
	folder := filepath.Join(os.TempDir(), fmt.Sprintf("keytamer-dumps-%x", name[:8]))
	if err := cmp.Or(os.RemoveAll(folder), os.Mkdir(folder, 0o700)); err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(folder) }() // it is in the system's temporary folder
	for _, o := range dumps {
		if err := t.fetch(ctx, o.Name, filepath.Join(folder, filepath.FromSlash(o.Name))); err != nil {
			return "", fmt.Errorf("fetch %s from %s: %w", o.Name, t.dumps, err)
		}
	}
	prefix := folder + string(filepath.Separator)
	result, err := t.record(ctx, ledger.Scan{Source: ledger.FromDump, Primaries: t.primaries(ctx)}, func(sinks find.Sinks) error {
		return dump.Scan(ctx, folder, dump.Options{}, trimmed{sinks, prefix})
	})
	if err != nil {
		return "", errors.New(strings.ReplaceAll(err.Error(), prefix, ""))
	}
	return result, nil
}

// primaries returns how many the target has, or 0 if it does not say.
func (t *target) primaries(ctx context.Context) int {
	d, err := t.connect(ctx)
	if err != nil {
		return 0
	}
	shards, _ := d.Shards(ctx) // dumps are read without the server too
	return len(shards)
}

// fetch links a dump of a folder to path, and downloads any other.
func (t *target) fetch(ctx context.Context, name, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if scheme, root := storeurl.Split(string(t.settings.Dumps)); scheme != "s3" {
		source, err := filepath.Abs(filepath.Join(root, filepath.FromSlash(name)))
		if err != nil {
			return err
		}
		return os.Symlink(source, path)
	}
	source, err := t.dumps.Get(ctx, name)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Close())
}

// trimmed names dumps as their store does.
type trimmed struct {
	find.Sinks
	prefix string
}

func (t trimmed) Open(node *find.Node) find.Sink {
	node.Name = strings.TrimPrefix(node.Name, t.prefix)
	return t.Sinks.Open(node)
}
