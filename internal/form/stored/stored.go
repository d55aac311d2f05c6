// Package stored describes and removes a key in whichever form it is kept.
package stored

import (
	"cmp"
	"context"
	"errors"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Form is how a key is kept.
type Form string

// The forms.
const (
	Plain    Form = "plain"
	Buckets  Form = "buckets" // field groups too
	Chunks   Form = "chunks"
	Object   Form = "object"
	Segments Form = "segments"
	// Windows lie beside a key and not at its name, so Describe never gives this; see period.Find.
	Windows Form = "windows"
	// Damaged is a key whose anchor or manifest is beyond reading. Describe fails on one; see Mark.
	Damaged Form = "damaged"
)

// Description is a key as applications see it, and how it is kept.
type Description struct {
	Form Form
	// Type is as TYPE names it through keytamer, and "none" if there is nothing at the name.
	Type string
	// The figures are set unless the form is Plain. Elements is the length of a string.
	Elements, Parts, ExpireAtMs int64

	// One of these is set, unless the form is Plain.
	Anchor   *bucket.Anchor
	Manifest *chunk.Manifest
	List     *segment.Anchor
}

// Describe says what stands at a key's name. It changes nothing, so a key in buckets or segments may have expired.
func Describe(ctx context.Context, conn upstream.Conn, key string) (Description, error) {
	found, err := chunk.Store{Conn: conn}.Look(ctx, key)
	if m := found.Manifest; m != nil {
		d := Description{Form: Chunks, Type: "string", Elements: int64(m.Length), Parts: int64(m.Count()), ExpireAtMs: found.ExpireAt, Manifest: m}
		if m.Kind == chunk.Object {
			d.Form, d.Parts = Object, 1
		}
		return d, nil
	}
	if err != nil || found.Type != "string" {
		return Description{Form: Plain, Type: found.Type}, err
	}
	list, keyType, err := segment.Store{Conn: conn}.Look(ctx, key)
	if list != nil {
		return Description{Form: Segments, Type: "list", Elements: list.Len(), Parts: list.Segments(), ExpireAtMs: list.ExpireAt, List: list}, nil
	}
	store := bucket.Store{Conn: conn}
	var a *bucket.Anchor
	if err == nil {
		a, err = store.Peek(ctx, key)
	}
	if a == nil {
		return Description{Form: Plain, Type: keyType}, err
	}
	d := Description{Form: Buckets, Type: a.Type, Parts: int64(cmp.Or(a.New, &a.Old).Buckets), ExpireAtMs: a.ExpireAt, Anchor: a}
	if d.Elements, err = store.Raw(a, a.ReadSide()).Len(ctx); errors.Is(err, bucket.ErrChanged) || Broken(err) {
		err = nil // it is half deleted or broken, and can still be removed
	}
	return d, err
}

// Remove deletes a key that is kept in parts, at one instant, and frees the parts in short calls. It leaves a
// plain key alone. It returns what it found last. Rules name the object store, if the value is in one.
func Remove(ctx context.Context, conn upstream.Conn, rules []config.Rule, key string) (Description, error) {
	for {
		d, err := Describe(ctx, conn, key)
		switch {
		case err != nil || d.Form == Plain:
		case d.Anchor != nil:
			store, ours := bucket.Store{Conn: conn}, false
			if ours, err = store.Delete(ctx, d.Anchor); err == nil && !ours {
				_, err = store.Read(ctx, key) // which finishes another's delete
				err = cmp.Or(err, bucket.ErrChanged)
			}
		case d.List != nil:
			_, _, err = segment.Store{Conn: conn}.Do(ctx, d.List, segment.Step{Verb: "DEL"})
		default:
			var store chunk.Store
			if store, err = ChunkStore(conn, rules, key); err == nil && d.Form == Object && store.Objects == nil {
				err = chunk.ErrNoObjects
			}
			if err == nil {
				err = store.Replace(ctx, d.Manifest, "UNLINK", key)
			}
		}
		if !errors.Is(err, bucket.ErrChanged) && !errors.Is(err, segment.ErrGone) && !errors.Is(err, chunk.ErrChanged) {
			return d, err
		}
	}
}

// ChunkStore returns the store for a string, with the object store that its rule names.
func ChunkStore(conn upstream.Conn, rules []config.Rule, key string) (store chunk.Store, err error) {
	store.Conn = conn
	if rule := config.RuleFor(rules, key); rule != nil {
		store.Objects, err = chunk.OpenObjects(rule.Chunk)
	}
	return store, err
}
