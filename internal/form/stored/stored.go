// Package stored is the list of the forms, and what works on a key in whichever of them it is.
package stored

import (
	"context"
	"errors"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/expiring"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Forms is every form. A command goes to the first that takes its key's rule and does not decline it.
var Forms = []form.Form{cold.Form, bucket.Form, segment.Form, chunk.Form}

// Marked is those of the Forms that replace a key by a mark.
var Marked = func() (marked []form.Marked) {
	for _, f := range Forms {
		if m, ok := f.(form.Marked); ok {
			marked = append(marked, m)
		}
	}
	return marked
}()

// FormOf returns the form in which a rule's keys are stored once they are big, or nil.
func FormOf(rule *config.Rule) form.Marked {
	for _, f := range Marked {
		if f.Takes(rule) {
			return f
		}
	}
	return nil
}

// Objection returns why a call cannot be right on a key of a type once that is in parts, with the way out, or "" if it can.
// It asks the form that would serve the key, so it says just what a door reports under observe and refuses under enforce.
func Objection(keyType string, args []string) string {
	rule := config.RuleForParts("*", keyType, nil)
	cmd := &form.Command{Args: args, Keys: command.KeysOf(args)}
	return FormOf(rule).Handle(&form.Request{Command: cmd, Spec: command.Lookup(args[0]), Name: strings.ToLower(args[0]), Rule: rule}).Objection
}

// Description has the mark by its own type too, for the commands that move keys between forms.
type Description struct {
	form.Description
	Anchor   *bucket.Anchor
	Manifest *chunk.Manifest
	List     *segment.Anchor
}

// Describe says what stands at a key's name. It changes nothing, so a key in buckets or segments may have expired.
func Describe(ctx context.Context, conn upstream.Conn, key string) (d Description, err error) {
	_, d.Description, err = describe(ctx, conn, key)
	d.Anchor, _ = d.Mark.(*bucket.Anchor)
	d.Manifest, _ = d.Mark.(*chunk.Manifest)
	d.List, _ = d.Mark.(*segment.Anchor)
	return d, err
}

func describe(ctx context.Context, conn upstream.Conn, key string) (form.Marked, form.Description, error) {
	for {
		f, keyType, err := FormAt(ctx, conn, key)
		if f == nil {
			return nil, form.Description{Form: form.Plain, Type: keyType}, err
		}
		if d, err := f.Describe(ctx, conn, key); !errors.Is(err, form.ErrChanged) {
			return f, d, err
		}
	}
}

// Remove deletes a key that is kept in parts, at one instant, and frees the parts in
// short calls. It leaves a plain key alone. It returns what it found last.
func Remove(c *form.Client, key string) (form.Description, error) {
	defer c.Remember(key, nil)
	for {
		f, d, err := describe(c.Ctx, c.Conn, key)
		if f != nil && err == nil {
			err = f.Remove(c, key, d)
		}
		if !errors.Is(err, form.ErrChanged) {
			return d, err
		}
	}
}

// Reaper returns what frees the parts of expired keys in every form.
func Reaper(conn upstream.Conn) expiring.Reaper {
	return expiring.Reaper{Conn: conn, KeeperOf: func(conn upstream.Conn, entry expiring.Entry) expiring.Keeper {
		for _, f := range Marked {
			if keeper := f.Keeper(conn, entry); keeper != nil {
				return keeper
			}
		}
		return nil
	}}
}
