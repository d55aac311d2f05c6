package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
)

// recover leaves every batch settled and whole, with nothing in it that clients have deleted.
func (j *job) recover(ctx context.Context) error {
	if err := j.list(ctx); err != nil {
		return err
	}
	// If a later run has taken the key over, a pending batch may be that run's, and in use.
	if err := j.run.Check(ctx); err != nil {
		return err
	}
	first, changed := current(j.batches), false
	for i, b := range j.batches {
		var err error
		switch {
		case i >= first && b.Seq <= j.run.Floor:
			err = j.dropDeleted(ctx, b)
		case b.Pending:
			err = j.settleFound(ctx, b)
		case b.Seq == j.run.Giving:
			if err = j.restoreBatch(ctx, b, j.run.Given); errors.Is(err, ErrLater) { // the batch stays in the store, and in nobody's way
				err = nil
			}
		default:
			continue
		}
		if err != nil {
			return fmt.Errorf("finish the work of an earlier run: %w", err)
		}
		changed = true
	}
	if t, ok := j.Store.(tables); ok && j.run.Through {
		if err := t.addIndex(ctx); err != nil {
			return err
		}
		if err := j.forgetDeleted(ctx, t); err != nil {
			return err
		}
	}
	if changed {
		return j.list(ctx)
	}
	return nil
}

// dropDeleted drops a batch of a key that a client has deleted, once no failover can undo that.
func (j *job) dropDeleted(ctx context.Context, b Batch) error {
	holders, err := j.holders(ctx)
	if err == nil {
		err = j.awaitReplicas(ctx, holders, ofAll)
	}
	if err != nil {
		return err
	}
	return j.Store.Drop(ctx, j.key, b.Seq)
}

// forgetDeleted does the same for single fields.
func (j *job) forgetDeleted(ctx context.Context, t tables) error {
	holders, err := j.holders(ctx)
	if err != nil {
		return err
	}
	return j.run.Level(ctx, func(graves []cold.Element) error {
		if err := j.awaitReplicas(ctx, holders, ofAll); err != nil {
			return err
		}
		return t.forget(ctx, j.key, graves)
	})
}

// settleFound settles a batch that a killed run has left pending. The key may be in another form by now.
func (j *job) settleFound(ctx context.Context, b Batch) error {
	if _, err := j.look(ctx); err != nil {
		return err
	}
	holders, err := j.holders(ctx)
	if err == nil && j.split != nil {
		err = cold.Revoke(ctx, j.Conn, j.split)
	}
	if err != nil {
		return err
	}
	opened := b.Seq == j.run.Seq
	receipt, doubt := j.run.Receipt, j.run.Doubt
	if !opened {
		receipt, doubt = "", 0
	}
	switch {
	case j.receiptMayBeShort(b, holders):
		doubt = b.Count
	case b.Seq < j.run.Born: // Redis has lost the receipt, so any of it may be the only copy
		receipt = strings.Repeat("1", b.Count)
	}
	if doubt > len(receipt) {
		flags, err := j.probe(ctx, b, len(receipt), doubt)
		if err == nil && opened {
			err = j.run.Note(ctx, len(receipt), flags, 0)
		}
		if err != nil {
			return err
		}
		receipt += flags
	}
	p := ofAll
	if strings.Count(receipt, "1") == b.Count { // the store keeps all of it
		p = ofOnline
	}
	return j.settle(ctx, b, receipt, holders, p)
}

// receiptMayBeShort reports whether elements may have left that the state does not know of. That needs a batch
// from buckets, which keep their removals if they lie on other nodes, and a failover of the state's own since.
func (j *job) receiptMayBeShort(b Batch, now holders) bool {
	switch {
	case !hasMembers(b.Type) || b.End == fromKey:
		return false
	case b.End == "" && j.run.Through && !j.spread(): // the batch does not say, but a spread hash is never read through
		return false
	}
	return !j.run.DrawnIn(b.Seq, now.homeReign())
}

// probe returns the receipt of a batch between two places, going by what the key has now.
func (j *job) probe(ctx context.Context, b Batch, from, to int) (string, error) {
	elements, err := j.Store.Read(ctx, j.key, b)
	if err != nil {
		return "", err
	}
	if len(elements) != b.Count { // its own run has just settled it, so the places are others
		return "", fmt.Errorf("batch %d has changed in %s meanwhile; run this again", b.Seq, j.Store)
	}
	if keyType, err := j.look(ctx); err != nil || keyType != b.Type {
		return strings.Repeat("1", to-from), err
	}
	var present strings.Builder
	for part := range slices.Chunk(elements[from:to], bucket.Batch) {
		if err := j.Throttle.Do(ctx, len(part), func() error {
			flags, err := j.each(ctx, part, func(e cold.Element) []string { return []string{command.VerbsByType[b.Type].Has, j.key.Name, e.Name} })
			present.WriteString(flags)
			return err
		}); err != nil {
			return "", err
		}
	}
	return strings.NewReplacer("0", "1", "1", "0").Replace(present.String()), nil // what the key lacks has left it
}
