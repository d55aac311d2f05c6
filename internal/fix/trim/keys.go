package trim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/fix/archive"
	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/form/window"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// matches reports whether a pattern means a key, or the key of which it may be a window.
func matches(pattern, key string) bool {
	owner, ok := window.OwnerOf(key)
	return keyname.Match(pattern, key) || ok && keyname.Match(pattern, owner)
}

// matching walks the keys of a pattern that may have something to lose. For one in windows, it gives their index.
func (t *trimmer) matching(ctx context.Context, pattern string) eachKey {
	return func(visit func(string) error) error {
		if keyname.FixedStart(pattern) == pattern { // it needs no walk
			return t.some(ctx, pattern, []string{pattern, window.Layout{Name: pattern}.Index()}, visit)
		}
		// Of a key that is all in windows, only their index has its name, somewhere inside.
		return keyspace.Each(ctx, t.Archiver.Deployment, "*"+pattern+"*", &t.Archiver.Throttle, func(found []string) error {
			return t.some(ctx, pattern, found, visit)
		})
	}
}

// some visits those of some keys that deserve it. Their glances share round trips.
func (t *trimmer) some(ctx context.Context, pattern string, keys []string, visit func(string) error) error {
	keys = slices.DeleteFunc(keys, func(key string) bool {
		name, isIndex := window.NameOf(key)
		return keyname.IsOwn(key) || !keyname.Match(pattern, key) && (!isIndex || !keyname.Match(pattern, name))
	})
	if err := t.Archiver.Throttle.Wait(ctx, 0); err != nil {
		return err
	}
	wanted, errs := make([]bool, len(keys)), make([]error, len(keys))
	upstream.Interleave(ctx, t.Archiver.Conn, len(keys), func(ctx context.Context, conn upstream.Conn, i int) {
		wanted[i], errs[i] = t.glance(ctx, conn, pattern, keys[i])
	})
	for i, key := range keys {
		err := errs[i]
		if err != nil {
			err = t.Failed(fmt.Errorf("look at %s: %w", keyname.Shell(key), err))
		} else if wanted[i] {
			err = visit(key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// glance reports whether a key that the walk has met deserves a closer look.
func (t *trimmer) glance(ctx context.Context, conn upstream.Conn, pattern, key string) (bool, error) {
	takes := func(key, keyType string) bool { return t.Takes == nil || t.Takes(key, keyType) }
	if owner, ok := window.OwnerOf(key); ok && (strings.HasSuffix(key, ":windows") || strings.HasSuffix(key, ":pending")) {
		// These two hold no elements of the application, and the windows would break without theirs.
		if w, err := findWindows(ctx, conn, owner); w != nil || err != nil {
			return w != nil && key == w.Index() && keyname.Match(pattern, owner) && takes(owner, w.Kind.Type()), err
		}
	}
	if !keyname.Match(pattern, key) {
		return false, nil
	}
	inParts, keyType, err := stored.FormAt(ctx, conn, key)
	if inParts != nil && err == nil {
		d, err := stored.Describe(ctx, conn, key)
		return takes(key, d.Type), err
	}
	if err != nil || keyType == "none" || !takes(key, keyType) {
		return false, err
	}
	if t.Check(keyType) != nil {
		t.report.KeysUnfit++
		return false, nil //nolint:nilerr // a pattern passes over what it does not fit
	}
	if t.KeepLast == 0 || t.IdleConsumers > 0 {
		return true, nil
	}
	length := upstream.Keyed(command.VerbsByType[keyType].Length, key)
	upstream.Run(ctx, conn, length) // a failure shows again at the closer look
	return length.Reply.Int > t.KeepLast || length.Failure() != nil, nil
}

// findWindows returns nil for a name that has no windows.
func findWindows(ctx context.Context, conn upstream.Conn, name string) (*window.Windows, error) {
	w, err := window.Find(ctx, conn, name)
	if reply, replied := errors.AsType[resp.ReplyError](err); errors.Is(err, window.ErrNoWindows) || replied && strings.HasPrefix(string(reply), "WRONGTYPE") {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &w, nil
}

// part is a key, or one of its windows.
type part struct {
	key string
	// isWindow is set for the original of windows too. Continues says that its elements are older than those of the parts before it.
	isWindow, continues bool
	// oldest is the old end of a list, if that is known.
	oldest string
}

// eachPart visits a key, or else its windows and then their original, the newest first. A key that is not named may be their index.
func (t *trimmer) eachPart(ctx context.Context, key string, named bool, visit func(part) error) error {
	name, isIndex := window.NameOf(key)
	if !isIndex {
		name = key
	}
	if !named && !isIndex {
		return visit(part{key: key})
	}
	w, err := findWindows(ctx, t.Archiver.Conn, name)
	switch {
	case err != nil:
		return err
	case w == nil:
		return visit(part{key: key})
	case named && isIndex:
		return archive.UnfitError(keyname.Shell(key) + " lists the windows of " + keyname.Shell(name) + "; name that")
	}
	windows, err := w.Parts(ctx)
	if w.Kind == window.Board && err == nil { // the last is its points in transit
		windows = windows[:len(windows)-1]
	}
	slices.Reverse(windows)
	for i := 0; i < len(windows) && err == nil; i++ {
		err = visit(part{windows[i], true, w.Kind != window.Board, "tail"})
	}
	if err != nil {
		return err
	}
	return visit(part{name, true, w.Kind != window.Board, ""})
}
