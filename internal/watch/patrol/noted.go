package patrol

import (
	"context"
	"maps"
)

// noted is what a job keeps in the ledger, so that it outlasts a restart or passes to another instance.
type noted[T comparable] struct {
	name  string
	all   map[string]T // nil until the ledger has given it
	saved map[string]T
}

// load reads the note, unless it has been read.
func (n *noted[T]) load(ctx context.Context, t *target) error {
	if n.all != nil {
		return nil
	}
	all := map[string]T{}
	if err := t.Ledger.Note(ctx, t.name, n.name, &all); err != nil {
		return err
	}
	n.all, n.saved = all, maps.Clone(all)
	return nil
}

// save writes the note, if it has changed.
func (n *noted[T]) save(ctx context.Context, t *target) error {
	if maps.Equal(n.all, n.saved) {
		return nil
	}
	if err := t.Ledger.SaveNote(ctx, t.name, n.name, n.all); err != nil {
		return err
	}
	n.saved = maps.Clone(n.all)
	return nil
}
