package chunk

import (
	"context"
	"errors"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// pacedLease is for a conversion, which a throttle may hold up.
const pacedLease = time.Hour

// TakeOver chunks a plain string that is longer than the rule allows, or finishes doing so. It returns false if
// there is nothing to do. The string first gets a private name, under which it cannot change while it
// is read in pieces; an application's write meanwhile wins.
func (s Store) TakeOver(ctx context.Context, key string, rule config.Chunk) (bool, error) {
	for changed := false; ; {
		found, err := s.Look(ctx, key)
		switch m := found.Manifest; {
		case err != nil:
		case m != nil && m.Kind == Whole:
			changed, err = true, s.rewrite(ctx, m, rule, pacedLease)
		case found.Type == "string":
			var large bool
			if large, err = s.adopt(ctx, key, rule); err == nil && !large {
				return changed, nil
			}
		default:
			return changed, nil
		}
		if err != nil && !errors.Is(err, form.ErrChanged) && !errors.Is(err, errLost) {
			return changed, err
		}
	}
}

// rewrite replaces a generation by a new one with the same value, if it is still the current one.
func (s Store) rewrite(ctx context.Context, m *Manifest, rule config.Chunk, lease time.Duration) error {
	value, err := s.Read(ctx, m)
	if err == nil {
		_, _, err = s.Set(ctx, Write{Key: m.Key, Value: value, Rule: rule, Expiry: form.Expiry{Kind: KeepTTL}, Over: &Found{Manifest: m}, Lease: lease})
	}
	return err
}

// Reclaim gives a value whose manifest has Moved parts of its own, before the key that it came from collects them.
func (s Store) Reclaim(ctx context.Context, m *Manifest, rule config.Chunk) error {
	err := s.rewrite(ctx, m, rule, 0)
	if err == nil {
		s.lookAgain(ctx, m.origin(), soon)
	}
	return err
}

func (s Store) adopt(ctx context.Context, key string, rule config.Chunk) (large bool, err error) {
	length, start := upstream.Keyed("strlen", key), upstream.Keyed("getrange", key, "0", len(keyname.AnchorMagic)-1)
	if err := upstream.RunAll(ctx, s.Conn, length, start); length.Reply.Is("WRONGTYPE") || start.Reply.Is("WRONGTYPE") {
		return false, form.ErrChanged
	} else if err != nil || length.Reply.Int <= int64(rule.Over) || start.Reply.Str == keyname.AnchorMagic {
		return false, err
	}
	m := whole(key, int(length.Reply.Int), int(rule.Size))
	_, _, err = s.change(ctx, key, []string{m.part(keyname.Whole, 0)}, "adopt", m.ID, m.body(), m.Length)
	return true, err
}

func whole(key string, length, size int) *Manifest {
	return &Manifest{Key: key, ID: newID(), Kind: Whole, Length: length, Stored: length, Size: size, Slot: keyname.Slot(key), Lanes: 1, Origin: []byte(key)}
}

// Restore makes a chunked value a plain string again, which it puts together under a private name.
// It returns false if there is nothing to do. The error is ErrChanged if the value was replaced meanwhile.
func (s Store) Restore(ctx context.Context, key string) (done bool, err error) {
	found, err := s.Look(ctx, key)
	if found.Manifest == nil {
		return false, err
	}
	value, err := s.Read(ctx, found.Manifest)
	if errors.Is(err, errLost) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	m := whole(key, len(value), found.Manifest.Size)
	if _, _, err := s.begin(ctx, m, pacedLease, "", form.Expiry{Kind: form.ExpireNever}); err != nil {
		return false, err
	}
	// The string has its full length from the start, so that the server never has to copy it.
	allocate := upstream.Keyed("setrange", m.part(keyname.Whole, 0), m.Length-1, "\x00")
	allocate.Write = true // a late repeat would overwrite the last byte
	if err = upstream.RunAll(ctx, s.Conn, allocate); err == nil {
		err = s.put(ctx, m, value, 0)
	}
	if err == nil {
		_, _, err = s.change(ctx, key, m.batches()[0], "restore", m.ID, found.Manifest.ID, m.Count())
	}
	if err != nil {
		s.abandon(ctx, m)
	}
	return err == nil, err
}
