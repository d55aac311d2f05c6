package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
)

// ErrNothing says that the store has nothing of a key.
var ErrNothing = errors.New("the store has nothing of this key")

// latest returns the batches that a restore takes: those since the last backup, or else that backup.
func (j *job) latest() []Batch {
	if len(j.batches) == 0 {
		return nil
	}
	first := current(j.batches[:len(j.batches)-1])
	j.Earlier, j.total = first > 0, 0
	for _, b := range j.batches[first:] {
		switch b.Type {
		case typeDeleted:
		case cold.Groups:
			j.Type = "stream"
		default:
			j.Type, j.total = b.Type, j.total+int64(b.Count)
		}
	}
	return j.batches[first:]
}

// Holding counts what Restore would bring back at most, and changes nothing.
func (a *Archiver) Holding(ctx context.Context, key string) (Result, error) {
	j := a.newJob(key)
	err := j.list(ctx)
	if err == nil && j.latest() == nil {
		err = ErrNothing
	}
	j.Elements = j.total
	return j.outcome("restore", err)
}

// Restore moves a key's elements back from the store. An element that the key has stays as it is,
// and of several archived versions the newest wins. A list's items return to the end that they left.
func (a *Archiver) Restore(ctx context.Context, key string) (Result, error) {
	j := a.newJob(key)
	err := j.owning(ctx, func() error {
		batches := j.latest()
		if batches == nil && j.run.Giving == 0 {
			return ErrNothing
		}
		if n := len(batches); n > 0 && batches[n-1].Type == typeDeleted && batches[n-1].Seq < j.run.Giving {
			j.Earlier = true // a killed restore had only its end left, and this backup was no part of it
			return nil
		}
		if a.Matched && j.run.Giving == 0 && batches[len(batches)-1].Type == typeDeleted {
			if keyType, err := j.look(ctx); err != nil || keyType != "none" {
				j.Earlier = true
				return err
			}
		}
		ordered, err := j.inRestoringOrder(ctx, batches)
		for i := 0; i < len(ordered) && err == nil; i++ {
			err = j.restoreBatch(ctx, ordered[i], 0)
		}
		if err != nil {
			return err
		}
		// The mark goes last, so that a second attempt does not go on to an earlier backup.
		if n := len(batches); n > 0 && batches[n-1].Type == typeDeleted {
			return j.Store.Drop(ctx, j.key, batches[n-1].Seq)
		}
		j.run.Through = false
		return nil
	})
	return j.outcome("restore", err)
}

// restoreBatch gives back a batch, past the first given elements, and drops it. The last element goes first, but of a stream's entries the oldest.
func (j *job) restoreBatch(ctx context.Context, b Batch, given int) error {
	elements, err := j.Store.Read(ctx, j.key, b)
	if err != nil {
		return err
	}
	if b.Type != "list" && b.Type != "string" && b.Type != typeDump {
		given = 0 // repeating is harmless, and deleted fields may have left the batch since
	} else if len(elements) != b.Count {
		return fmt.Errorf("batch %d in %s has %d elements of %d; someone has edited it", b.Seq, j.Store, len(elements), b.Count)
	}
	if _, err := j.look(ctx); err != nil {
		return err
	}
	holders, err := j.holders(ctx)
	if err != nil {
		return err
	}
	if b.Type != "stream" {
		slices.Reverse(elements)
	}
	for changes, wasOpen := 0, j.open; given < len(elements); {
		part := elements[given:]
		part = part[:fitting(part, bucket.Batch)]
		var added int64
		j.open = true
		err := j.write(ctx, len(part), func() (err error) {
			added, err = j.give(ctx, b, given, part)
			return err
		})
		if errors.Is(err, form.ErrChanged) {
			keyType, err := j.look(ctx)
			changes++
			if err == nil && (keyType != redisType(b) && keyType != "none" || changes > maxPasses) {
				j.open = wasOpen || given > 0
				err = fmt.Errorf("it now holds a %s, which a restore never overwrites; rename or delete that first. The store keeps what it has", keyType)
			}
			if err == nil {
				err = j.addHolders(ctx, holders)
			}
			if err != nil {
				return err
			}
			continue
		} else if err != nil {
			j.open = j.open && (wasOpen || !errors.Is(err, ErrLater))
			return err
		}
		given += len(part)
		if b.Type == cold.Groups {
			continue
		}
		for _, e := range part {
			j.Bytes += int64(sizeOf(e))
		}
		j.Elements, j.Skipped = j.Elements+added, j.Skipped+int64(len(part))-added
		j.show("restoring", j.Elements+j.Skipped)
	}
	if err := j.awaitReplicas(ctx, holders, ofAll); err != nil {
		return err
	}
	if err := j.Store.Drop(ctx, j.key, b.Seq); err != nil {
		return err
	}
	j.open = false
	return nil
}

// give adds the elements of a batch that follow those given already.
func (j *job) give(ctx context.Context, b Batch, given int, elements []cold.Element) (added int64, err error) {
	if redisType(b) == "stream" {
		if _, err = j.run.Give(j.client(ctx), b.Type, "", b.Seq, given, 0, nil); err == nil {
			added, err = j.addToStream(ctx, j.key.Name, b, elements)
		}
		if err == nil {
			err = j.run.Check(ctx) // as below
		}
		return added, err
	}
	if !j.spread() {
		return j.run.Give(j.client(ctx), b.Type, b.End, b.Seq, given, b.TTLMs, elements)
	}
	if j.split.Type != b.Type {
		return 0, form.ErrChanged
	}
	flags, err := j.each(ctx, elements, func(e cold.Element) []string { return cold.Adding(j.key.Name, b.Type, e) })
	if err == nil {
		// The batch must not be dropped if a later run may have taken these elements out again.
		err = j.run.Check(ctx)
	}
	return int64(strings.Count(flags, "1")), err
}
