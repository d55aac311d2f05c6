package trim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/linked"
)

// A wrong template of Dangling would remove every member, and one of With would leave every named key an orphan. So the templates
// must first name one key that exists. An element of any key in the run vouches for them, since one user's sessions may all have
// ended. It vouches only for keys of its own type, since a pattern such as user:* also matches the users' hashes.

// UnprovenError says that no element names a key that exists.
type UnprovenError struct {
	Elements int64
	// With says that the templates are those of With, and not of Dangling.
	With bool
}

func (e *UnprovenError) Error() string {
	flag, unless := "--dangling", "all are dangling"
	if e.With {
		flag, unless = "--with", "all their keys are gone"
	}
	return fmt.Sprintf("none of %s has its key, so the template of %s or the database is probably wrong, and nothing was removed; "+
		"compare an element with a key's name, or add --force if %s", config.Count(e.Elements).Of("element"), flag, unless)
}

var errProven = errors.New("an element has its key")

// admit returns an *UnprovenError for a type of key for which the templates seem wrong.
func (t *trimmer) admit(ctx context.Context, keys eachKey, named bool, keyType string) error {
	refusal, known := t.proofs[keyType]
	if !known {
		defer func(n int64) { t.report.KeysUnfit = n }(t.report.KeysUnfit) // the trim's own walk counts those
		var err error
		if refusal, err = t.prove(ctx, keys, named, keyType, t.Naming.Dangling); refusal == nil && err == nil {
			if refusal, err = t.prove(ctx, keys, named, keyType, t.Naming.With); refusal != nil {
				refusal.With = true
			}
		}
		if err != nil {
			return err
		}
		t.proofs[keyType] = refusal
	}
	if refusal != nil {
		return refusal
	}
	return nil
}

func (t *trimmer) prove(ctx context.Context, keys eachKey, named bool, keyType string, templates []linked.Template) (*UnprovenError, error) {
	if len(templates) == 0 {
		return nil, nil
	}
	var elements int64
	err := keys(func(key string) error {
		return t.eachPart(ctx, key, named, func(p part) error {
			n, found, err := t.Archiver.FindNamed(ctx, p.key, keyType, t.Linked, templates)
			elements += n
			if found {
				return errProven
			}
			return err
		})
	})
	switch {
	case errors.Is(err, errProven):
		return nil, nil
	case err != nil || elements == 0:
		return nil, err
	}
	return &UnprovenError{Elements: elements}, nil
}

// sumUpProofs returns an *UnprovenError if the templates were wrong for all keys. Otherwise the report names the types for which they were.
func (t *trimmer) sumUpProofs() error {
	var sum UnprovenError
	for keyType, refusal := range t.proofs {
		if refusal != nil {
			t.report.UnprovenTypes = append(t.report.UnprovenTypes, keyType)
			sum.Elements, sum.With = sum.Elements+refusal.Elements, sum.With || refusal.With
		}
	}
	slices.Sort(t.report.UnprovenTypes)
	if sum.Elements > 0 && len(t.report.UnprovenTypes) == len(t.proofs) {
		return &sum
	}
	return nil
}
