package archive

import (
	"cmp"
	"context"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// readAheadFrom is the size of a key from which its next page is read while the last is dealt with. The server and we then work at the same time.
const readAheadFrom = 20_000

// scan visits the elements of a hash, set or sorted set. One may come twice.
func (j *job) scan(ctx context.Context, visit func(cold.Element) error) error {
	var seen int64
	visitPage := func(items []string) error {
		for i := 0; i < len(items); i++ {
			e := cold.Element{Name: items[i]}
			if j.Type != "set" {
				i++
				e.Value = items[i]
			}
			if err := visit(e); err != nil {
				return err
			}
			seen++
		}
		j.show("reading", seen)
		return nil
	}
	if j.total < readAheadFrom || j.route != nil {
		return j.pages(ctx, visitPage)
	}
	// The reader has a throttle of its own, since showing progress is not safe for concurrent use.
	archiver := *j.Archiver
	archiver.Throttle.Progress = nil
	reader := &job{Archiver: &archiver, Result: j.Result, key: j.key, router: j.router}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	pages := make(chan []string, 1)
	var readErr, err error
	go func() {
		defer close(pages)
		readErr = reader.pages(ctx, func(items []string) error {
			pages <- items
			return nil
		})
	}()
	for items := range pages {
		if err != nil {
			continue // until the reader has stopped
		}
		if err = visitPage(items); err != nil {
			stop()
		}
	}
	return cmp.Or(err, readErr)
}

func (j *job) pages(ctx context.Context, visit func(items []string) error) error {
	var size upstream.Page
	count := size.Next(nil)
	return upstream.Scan(func(cursor string) (resp.Value, error) {
		return j.call(ctx, command.VerbsByType[j.Type].Scan, cursor, "count", strconv.Itoa(count))
	}, func(items []string) error {
		count = size.Next(items)
		return visit(items)
	})
}
