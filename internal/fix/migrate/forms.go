package migrate

import (
	"context"
	"errors"

	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// FormStatus is where a chunked string or a segmented list stands.
type FormStatus struct {
	Key  string      `json:"key"`
	Type string      `json:"type"`
	Form stored.Form `json:"form"`
	// Elements is the length of a string, and StoredBytes what compression has left of it.
	Elements    int64  `json:"elements"`
	StoredBytes int64  `json:"stored_bytes,omitempty"`
	Codec       string `json:"codec,omitempty"`
	Parts       int64  `json:"parts"`
	Slots       int    `json:"slots"`
	// Unfinished is the subcommand, run or merge, that has begun and has Left elements or bytes to move.
	Unfinished string `json:"unfinished,omitempty"`
	Left       int64  `json:"left,omitempty"`
	ExpireAtMs int64  `json:"expire_at_ms,omitempty"`
}

// formStatuses describes those of the keys that are chunked or segmented.
func (m *Migrator) formStatuses(ctx context.Context, keys []string) (all []FormStatus, err error) {
	for _, key := range keys {
		d, err := stored.Describe(ctx, m.conn, key)
		if err != nil {
			return nil, err
		}
		f := FormStatus{Key: keyname.Escape(key), Type: d.Type, Form: d.Form, Elements: d.Elements, Parts: d.Parts, Slots: 1, ExpireAtMs: d.ExpireAtMs}
		switch {
		case d.Manifest != nil:
			if f.StoredBytes, f.Codec, f.Slots = int64(d.Manifest.Stored), d.Manifest.Codec, d.Manifest.Lanes; d.Manifest.Kind == chunk.Whole {
				f.Unfinished, f.Left, f.Parts = "run", f.Elements, 0
			}
		case d.List == nil:
			continue
		case d.List.Merging:
			f.Unfinished, f.Left = "merge", d.List.Left()
		case d.List.Left() > 0:
			f.Unfinished, f.Left = "run", d.List.Left()
		}
		all = append(all, f)
	}
	return all, nil
}

// collectChunks does for a string what its next writer would.
func (s *sweeper) collectChunks(ctx context.Context, key string) error {
	if s.garbage.ChunkedKeys++; !s.execute {
		return nil
	}
	store, err := stored.ChunkStore(s.conn, s.opts.Rules, key)
	if err == nil {
		err = store.Collect(ctx, key)
	}
	if errors.Is(err, chunk.ErrNoObjects) {
		s.garbage.ObjectsLeft++
		return nil
	}
	return err
}

// formUses reports whether a part's layout is a generation of a string, or the segments of a list.
// It destroys a list that has expired.
func (s *sweeper) formUses(ctx context.Context, part keyname.Part) (bool, error) {
	if used, err := (chunk.Store{Conn: s.conn}).InUse(ctx, part.Key, part.Layout); used || err != nil {
		return used, err
	}
	lists := segment.Store{Conn: s.conn}
	a, _, err := lists.Look(ctx, part.Key)
	if a == nil || a.ID != part.Layout {
		return false, err
	}
	if s.lists[a.ID] = a; a.ExpireAt > 0 && a.ExpireAt < s.now.UnixMilli() {
		if s.garbage.Expired++; s.execute {
			_, _, err = lists.Do(ctx, a, segment.Step{Verb: "LLEN"})
		}
		if errors.Is(err, segment.ErrGone) {
			err = nil
		}
		return true, err
	}
	s.examined[a.Key] = true
	if s.garbage.SplitKeys++; s.execute {
		err = s.enlist(ctx, a.Key)
	}
	return true, err
}

// sweepSegment drops a segment that a client has trimmed away, and died before it could free.
func (s *sweeper) sweepSegment(ctx context.Context, part keyname.Part) error {
	if a := s.lists[part.Layout]; a != nil && s.execute && !a.Has(part) {
		return segment.Store{Conn: s.conn}.Sweep(ctx, a, int64(part.Number), int64(part.Number))
	}
	return nil
}
