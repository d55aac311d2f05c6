package archive

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
)

func (j *job) next(ctx context.Context, reign string) (int64, error) {
	var last int64
	if len(j.batches) > 0 {
		last = j.batches[len(j.batches)-1].Seq
	}
	return j.run.Next(ctx, last, reign)
}

// ship stores one batch, removes from Redis what has not changed, and returns how many that was.
func (j *job) ship(ctx context.Context, s *Selection, b Batch, elements []cold.Element) (moved int, err error) {
	b.Server, b.Count = j.Server, len(elements)
	if b.TTLMs, err = j.ttl(ctx); err != nil {
		return 0, err
	}
	holders, err := j.holders(ctx)
	if err == nil {
		b.Seq, err = j.next(ctx, holders.homeReign())
	}
	if err == nil && !j.shipped { // a replica without the state could not tell what has left of a pending batch
		err = j.awaitReplicas(ctx, holders, ofOnline)
	}
	switch {
	case err != nil || !hasMembers(b.Type):
	case !j.spread():
		b.End = fromKey
	case j.run.Through && !s.backup:
		err = errSpread
	default:
		j.split = cmp.Or(bucket.AnchorOf(j.router.Route(j.key.Name)), j.split)
		b.End, err = fromBuckets, cold.Permit(ctx, j.Conn, j.split, b.Seq)
	}
	if err != nil {
		return 0, err
	}
	j.shipped = true
	j.open = true // even a Put that fails may have written
	if err := j.Store.Put(ctx, j.key, b, elements); err != nil {
		return 0, err
	}
	j.batches = append(j.batches, b)
	if err := j.run.Open(ctx, b.Seq); errors.Is(err, cold.ErrTaken) {
		return 0, errors.Join(err, j.Store.Drop(ctx, j.key, b.Seq))
	} else if err != nil {
		return 0, err
	}
	receipt, err := j.remove(ctx, s, b, elements)
	if err != nil && !errors.Is(err, form.ErrChanged) {
		return 0, err
	}
	if err := j.settle(ctx, b, receipt, holders, ofOnline); err != nil {
		return 0, err
	}
	j.open = false
	if b.Type != cold.Groups {
		j.count(elements[:len(receipt)], receipt)
	}
	return strings.Count(receipt, "1"), err
}

// settle cuts a pending batch down to what has left Redis.
func (j *job) settle(ctx context.Context, b Batch, receipt string, holders holders, p proof) error {
	if err := j.awaitReplicas(ctx, holders, p); err != nil {
		return err
	}
	if b.Count > 0 && !strings.Contains(receipt, "1") {
		return j.Store.Drop(ctx, j.key, b.Seq)
	}
	return j.Store.Settle(ctx, j.key, b, receipt)
}
