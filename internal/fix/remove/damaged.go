package remove

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// maxDamaged is how many damaged keys share one walk of the keyspace.
const maxDamaged = 1000

// lookDamaged reports whether a key's anchor or manifest is beyond reading, and if so sets the key's damage.
func (r *Remover) lookDamaged(ctx context.Context, key *Key) (bool, error) {
	mark, health, err := r.markOf(ctx, key.Name)
	if health == form.Unreadable {
		key.setDamage(mark)
	}
	return key.damage != nil, err
}

func (r *Remover) markOf(ctx context.Context, name string) (mark form.Mark, health form.Health, err error) {
	if mark, err = stored.ReadMark(ctx, r.reader, name); mark.Form != nil {
		health, err = mark.Form.Check(ctx, r.reader, mark)
	}
	return mark, health, err
}

// stands reports whether a key still has a mark.
func (r *Remover) stands(ctx context.Context, mark *form.Mark) (bool, error) {
	now, err := stored.ReadMark(ctx, r.conn, mark.Key)
	return now == *mark, err
}

// client returns the client through which the forms delete their keys.
func (r *Remover) client(ctx context.Context) *form.Client {
	return r.router.Host.NewClient(ctx, unlinker{r.conn, r})
}

func (k *Key) setDamage(mark form.Mark) {
	k.Form, k.Elements, k.MemoryBytes, k.damage = form.Damaged, nil, nil, &mark
}

// deleteInParts deletes a key that is kept in parts, or sets its damage if it cannot be deleted in the regular way.
// It returns false for an ordinary key.
func (r *Remover) deleteInParts(ctx context.Context, key *Key) (bool, error) {
	mark, health, err := r.markOf(ctx, key.Name)
	if err != nil {
		return true, err
	}
	if health != form.Unreadable {
		found, err := stored.Remove(r.client(ctx), key.Name)
		if !errors.Is(err, form.ErrBroken) || health == form.Later || mark.Form == nil {
			return found.Form != form.Plain, err
		}
	}
	key.setDamage(mark)
	return true, nil
}

func (r *Remover) queueDamaged(ctx context.Context, key Key) error {
	r.damaged[key.Name] = key
	if len(r.damaged) < maxDamaged {
		return nil
	}
	return r.deleteDamaged(ctx)
}

// deleteDamaged deletes the damaged keys. Nothing says where their parts are, but each part has its key's name in its own.
func (r *Remover) deleteDamaged(ctx context.Context) error {
	if len(r.damaged) == 0 {
		return nil
	}
	defer clear(r.damaged)
	if err := keyspace.EachOwn(ctx, r.servers.d, &r.Throttle, func(names []string) error { return r.unlinkParts(ctx, names) }); err != nil {
		return fmt.Errorf("delete the parts of damaged keys: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(r.damaged)) {
		key := r.damaged[name]
		stands, err := r.stands(ctx, key.damage)
		if stands {
			err = key.damage.Form.RemoveMark(r.client(ctx), name)
		}
		var through bool
		if stands && err == nil {
			through, err = cold.IsReadThrough(ctx, r.conn, name)
		}
		if through { // its archived fields go with it
			_, err = cold.Delete(r.client(ctx), "UNLINK", name)
		}
		if err == nil {
			r.add(key)
		} else if err := r.Failed(fmt.Errorf("delete %s: %w", keyname.Shell(name), err)); err != nil {
			return err
		}
	}
	return nil
}

// unlinkParts removes those of keytamer's own keys that are parts of a damaged key. If a
// client has replaced that key meanwhile, they may be the new one's, and are left to gc.
func (r *Remover) unlinkParts(ctx context.Context, names []string) error {
	stands := map[string]bool{}
	var calls []*upstream.Call
	for _, name := range names {
		part, ok := keyname.ParsePart(name)
		damage := r.damaged[part.Key].damage
		if !ok || damage == nil || part.Role == keyname.Generations {
			continue
		}
		if _, known := stands[part.Key]; !known {
			var err error
			if stands[part.Key], err = r.stands(ctx, damage); err != nil {
				return err
			}
		}
		if stands[part.Key] {
			calls = append(calls, upstream.Keyed("unlink", name))
		}
	}
	const atOnce = 16 // UNLINK frees a chunk or a segment in line
	for some := range slices.Chunk(calls, atOnce) {
		if err := r.Throttle.Wait(ctx, len(some)); err != nil {
			return err
		}
		if err := upstream.RunAll(ctx, unlinker{r.conn, r}, some...); err != nil {
			return err
		}
	}
	return nil
}
