package migrate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/show/progress"
)

const (
	walkKeys = 500
	// rewalkAfter is how long a standing migrator waits before it looks for keys that have grown.
	rewalkAfter = 10 * time.Minute
)

var sizeCommands = map[string]string{"hash": "hlen", "set": "scard", "zset": "zcard"}

// finder walks a pattern's keys, and starts those that are over the lines.
type finder struct {
	start Start

	nodes         []string // the primaries that are left
	cursor        uint64
	candidates    []string
	walked, total int64
	ended         time.Time // of the last walk
	declined      int
}

// finding reports whether the job has a walk under way, or due.
func (j *job) finding() bool {
	f := j.finder
	return f != nil && !j.isOver(j.control) && (f.ended.IsZero() || time.Since(f.ended) > rewalkAfter)
}

// isOver reports whether someone has begun to finish or abort the job.
func (j *job) isOver(control Control) bool { return control.ID != j.id || control.Keep != "" }

// withdrawIfOver aborts a key that was started while its pattern was being finished or aborted. That
// marks the job and then lists its keys, and this does the reverse, so one of the two sees the other.
func (j *job) withdrawIfOver(ctx context.Context, key string) error {
	control, err := j.Control(ctx, j.subject)
	if err != nil || !j.isOver(control) {
		return err
	}
	_, err = j.edit(ctx, key, func(a *bucket.Anchor) (bool, error) {
		fresh := a.Phase() == bucket.Copying
		a.Keep, a.Plan = bucket.Old.String(), a.Plan+1
		return fresh, nil
	})
	if err == nil {
		j.control = control
	}
	return err
}

// advance starts one key, or looks at the next 500.
func (f *finder) advance(ctx context.Context, j *job) error {
	if len(f.candidates) > 0 {
		err := j.begin(ctx, f.candidates[0], f.start)
		if err == nil {
			err = j.withdrawIfOver(ctx, f.candidates[0])
		}
		if declined, ok := errors.AsType[*Declined](err); ok {
			if f.declined++; f.declined <= 10 {
				j.opts.Observer.Printf("leaving %s as it is: %v", keyname.Escape(f.candidates[0]), declined)
			}
		} else if err != nil {
			return err
		}
		f.candidates = f.candidates[1:]
		return nil
	}
	if f.start.Again {
		return f.listSplit(ctx, j)
	}
	if f.nodes == nil {
		return f.begin(ctx, j.Migrator)
	}
	if len(f.nodes) == 0 {
		f.nodes, f.ended = nil, time.Now()
		return nil
	}
	keys, cursor, err := j.d.Node(f.nodes[0]).Scan(ctx, f.cursor, j.subject.Name, walkKeys).Result()
	if err == nil {
		f.candidates, err = j.overTheLines(ctx, keys, f.start.Lines)
	}
	if err != nil {
		f.nodes = nil // the cursor may be another process's by now
		return fmt.Errorf("walk %s: %w", j.subject, err)
	}
	if f.cursor, f.walked = cursor, min(f.walked+walkKeys, f.total); cursor == 0 {
		f.nodes = f.nodes[1:]
	}
	return nil
}

func (f *finder) begin(ctx context.Context, m *Migrator) error {
	shards, err := m.d.Shards(ctx)
	f.cursor, f.walked, f.total = 0, 0, 0
	for _, shard := range shards {
		f.nodes = append(f.nodes, shard.Primary)
		f.total += m.d.Node(shard.Primary).DBSize(ctx).Val() // only for the progress bar
	}
	return err
}

// listSplit is the walk of a resize or a merge: over the keys that are split already.
func (f *finder) listSplit(ctx context.Context, j *job) error {
	if f.nodes != nil {
		f.nodes, f.ended = nil, time.Now()
		return nil
	}
	anchors, err := j.Anchors(ctx, j.subject)
	if err != nil {
		return err
	}
	for _, a := range anchors {
		f.candidates = append(f.candidates, a.Key)
	}
	f.nodes = []string{}
	return nil
}

// overTheLines returns the hashes, sets and sorted sets among keys that are big.
func (m *Migrator) overTheLines(ctx context.Context, keys []string, lines func(string) config.Lines) (big []string, err error) {
	types := make([]*upstream.Call, len(keys))
	for i, key := range keys {
		types[i] = upstream.Keyed("type", key)
	}
	if err := upstream.RunAll(ctx, m.conn, types...); err != nil {
		return nil, err
	}
	var calls []*upstream.Call
	for i, key := range keys {
		if size := sizeCommands[types[i].Reply.Str]; size != "" && !keyname.IsOwn(key) {
			calls = append(calls, upstream.Keyed(size, key), &upstream.Call{Args: []string{"memory", "usage", key}, Key: 2})
		}
	}
	upstream.Run(ctx, m.conn, calls...)
	for ; len(calls) > 0; calls = calls[2:] {
		key, memory := calls[0].Args[1], calls[1]
		// A key may have changed its type since, and a service may lack MEMORY.
		if err := errors.Join(calls[0].Failure(), memory.Err); err != nil && !calls[0].Reply.Is("WRONGTYPE") {
			return nil, err
		}
		if line := lines(key); calls[0].Reply.Int > int64(line.Elements) || memory.Reply.Int > int64(line.Memory) {
			big = append(big, key)
		}
	}
	return big, nil
}

// Candidates gives visit each key of a pattern that a start would plan, and changes nothing.
func (m *Migrator) Candidates(ctx context.Context, s Subject, lines func(string) config.Lines, visit func(key string) error) error {
	j := &job{Migrator: m, subject: s}
	for f := (&finder{start: Start{Lines: lines}}); f.ended.IsZero(); f.candidates = nil {
		if err := f.advance(ctx, j); err != nil {
			return err
		}
		m.opts.Observer.Update(progress.State{Label: fmt.Sprintf("walking %s", s), Done: f.walked, Total: f.total})
		for _, key := range f.candidates {
			if err := visit(key); err != nil {
				return err
			}
		}
	}
	return nil
}
