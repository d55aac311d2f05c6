package chunk

import (
	"context"
	_ "embed" // the script
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var (
	//go:embed lua/retime.lua
	retimeSource string

	retimeScript = upstream.NewScript(retimeSource)
)

// Expire changes the key's deadline, if m is still its manifest, and returns whether it did.
// With KeepTTL it only fits the chunks to the deadline that the key has.
func (s Store) Expire(ctx context.Context, m *Manifest, e form.Expiry) (bool, error) {
	epoch, cover := int64(-1), int64(0)
	for {
		code, values, err := s.script(ctx, m.Key, nil, "expire", m.ID, string(e.Kind), itoa(e.Ms), e.Conditions, itoa(epoch), itoa(cover))
		switch {
		case err != nil || code == codeRefused:
			return false, err
		case code == codeStale:
			return false, form.ErrChanged
		case code == codeOK:
			s.chores(ctx, m.Key, values[0])
			if values[1].Kind != resp.Null {
				if m, err = Parse(m.Key, values[1].Str); err == nil {
					_ = s.shorten(ctx, m) // the command has run, and the agenda has the key for its deadline
				}
			}
			return true, nil
		}
		if m, err = Parse(m.Key, values[1].Str); err != nil {
			return false, err
		}
		epoch, cover = m.epoch, values[0].Int
		if err := s.prolong(ctx, m, cover); errors.Is(err, ErrLost) {
			return false, s.missed(ctx, m)
		} else if err != nil {
			return false, err
		}
	}
}

// prolong makes the chunks last until cover at least, which a late shorten of m's epoch cannot undo.
func (s Store) prolong(ctx context.Context, m *Manifest, cover int64) error {
	return s.retime(ctx, m, itoa(m.epoch), itoa(cover), "0")
}

// shorten makes the chunks end at m's cover. No failover may be able to bring back an earlier epoch.
func (s Store) shorten(ctx context.Context, m *Manifest) error {
	return s.retime(ctx, m, itoa(m.epoch), itoa(m.cover), "1")
}

// retime runs retime.lua on every copy. The error is ErrLost if none is complete.
func (s Store) retime(ctx context.Context, m *Manifest, args ...string) error {
	outcome := ErrLost
	for _, each := range m.copies() {
		var calls []*upstream.Call
		for _, names := range each.batches() {
			calls = append(calls, retimeScript.Call(names, args))
		}
		if err := s.inRounds(ctx, calls, callsAtOnce); err != nil {
			return err
		}
		if !slices.ContainsFunc(calls, func(call *upstream.Call) bool { return call.Reply.Int > 0 }) {
			outcome = nil
		}
	}
	return outcome
}
