package patrol

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/find/dump"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/find/report"
	"github.com/keytamer-dev/keytamer/internal/fix/migrate"
	"github.com/keytamer-dev/keytamer/internal/store/objstore"
	"github.com/keytamer-dev/keytamer/internal/store/storeurl"
	"github.com/keytamer-dev/keytamer/internal/watch/ledger"
)

func (t *target) scan(ctx context.Context) (string, error) {
	d, err := t.connect(ctx)
	if err != nil {
		return "", err
	}
	return t.record(ctx, ledger.FromScan, func(sinks find.Sinks) error {
		return live.Scan(ctx, d, live.Options{Config: &t.Config, Rate: float64(t.settings.Rate), Replicas: *t.settings.Replicas}, sinks)
	})
}

// record runs a scan into the ledger. What a partial one has found is kept, but it counts as a failure.
func (t *target) record(ctx context.Context, source ledger.Source, run func(find.Sinks) error) (string, error) {
	scan := ledger.Scan{Ledger: t.Ledger, Target: t.name, Source: source}
	if t.Address.HasDB {
		scan.DB = &t.Address.DB
	}
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(5*time.Second, cancel) })()
	collector := report.New(report.Options{Config: t.Config, OnBig: func(row *report.Row) error { return scan.Add(writing, row) }})
	stopped := cmp.Or(run(collector), ctx.Err())
	if stopped != nil && collector.Empty() {
		return "", stopped
	}
	r, err := collector.Finish(stopped)
	if err == nil {
		err = scan.Finish(writing, r)
	}
	if err != nil {
		return "", err
	}
	if !r.Complete {
		return "", errors.New(r.Partial)
	}
	return fmt.Sprintf("%s keys, %s of them big", config.Count(r.KeysTotal), config.Count(r.BigKeys)), nil
}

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
		if dumps = append(dumps, o); o.Modified.After(newest) {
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
	folder, err := os.MkdirTemp("", "keytamer-dumps-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(folder) }() // it is in the system's temporary folder
	for _, o := range dumps {
		if err := t.fetch(ctx, o.Name, filepath.Join(folder, filepath.FromSlash(o.Name))); err != nil {
			return "", fmt.Errorf("fetch %s from %s: %w", o.Name, t.dumps, err)
		}
	}
	prefix := folder + string(filepath.Separator)
	result, err := t.record(ctx, ledger.FromDump, func(sinks find.Sinks) error {
		return dump.Scan(ctx, folder, dump.Options{}, trimmed{sinks, prefix})
	})
	if err != nil {
		return "", errors.New(strings.ReplaceAll(err.Error(), prefix, ""))
	}
	return result, nil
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

// collect is split gc.
func (t *target) collect(ctx context.Context) (string, error) {
	d, err := t.connect(ctx)
	if err != nil {
		return "", err
	}
	garbage, err := t.migrator(d, nil).GC(ctx, true, migrate.DefaultGrace)
	if err != nil {
		return "", err
	}
	dropped := len(slices.DeleteFunc(garbage.Orphans, func(o migrate.Orphan) bool { return !o.Due }))
	result := fmt.Sprintf("%d split keys in use; removed %d that had expired, %d orphaned layouts and %d old jobs", garbage.SplitKeys, garbage.Expired, dropped, garbage.Jobs)
	if garbage.Expired+dropped+garbage.Jobs == 0 {
		return result, nil
	}
	return result, t.Ledger.Log(ctx, ledger.Action{Actor: ledger.Self, Verb: "gc", Target: t.name, Detail: result})
}
