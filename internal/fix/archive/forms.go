package archive

import (
	"context"
	"errors"
	"fmt"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// What look calls the forms whose elements cannot be moved one by one.
const (
	chunkedString = "chunked string"
	segmentedList = "segmented list"
)

var errSegmented = errors.New("it is a segmented list; run keytamer split merge first")

// look finds out what stands at the key.
func (j *job) look(ctx context.Context) (keyType string, err error) {
	j.split = nil
	if j.form, err = stored.Describe(ctx, j.Conn, j.key.Name); err != nil {
		return "", err
	}
	switch {
	case j.form.Manifest != nil:
		return chunkedString, nil
	case j.form.List != nil:
		return segmentedList, nil
	case j.form.Anchor == nil:
		return j.form.Type, nil
	}
	store := bucket.Store{Conn: j.Conn}
	found, err := store.Read(ctx, j.key.Name) // unlike Describe, it knows if the key has expired
	if found.Anchor == nil {
		return found.Type, err
	}
	if found.Anchor.Moving() { // its control keys may have to be confirmed before they can be read
		if _, err := store.Push(ctx, found.Anchor, 0); err != nil && !errors.Is(err, form.ErrChanged) {
			return "", err
		}
	}
	j.split = found.Anchor
	_, err = j.router.Look(j.router.Host.Background(ctx), j.key.Name)
	return found.Anchor.Type, err
}

// makeOrdinary puts a chunked string or a segmented list together again for its backup. Clients see no change.
func (j *job) makeOrdinary(ctx context.Context) error {
	if m := j.form.Manifest; m != nil {
		if size := config.Size(m.Length); size > MaxWhole {
			return tooLarge(size)
		}
		store, err := chunk.StoreFor(j.Conn, j.Rules, j.key.Name)
		if err == nil {
			_, err = store.Restore(ctx, j.key.Name)
		}
		if errors.Is(err, form.ErrChanged) {
			return nil // the caller looks again
		}
		return err
	}
	store := segment.Store{Conn: j.Conn}
	list, err := store.Turn(ctx, j.form.List, true)
	var page upstream.Page
	for bytes := int64(0); err == nil && list != nil && list.Merging; {
		n := page.After(bytes)
		err = j.Throttle.Do(ctx, n, func() (err error) {
			list, _, bytes, err = store.Move(ctx, list, n)
			return err
		})
	}
	if errors.Is(err, form.ErrChanged) {
		return nil
	}
	return err
}

func tooLarge(size config.Size) error {
	return fmt.Errorf("it takes %s, and over %s only hashes, lists, sets and sorted sets can be backed up without stalling the server; save it from a replica, and delete it without --backup",
		size, MaxWhole)
}
