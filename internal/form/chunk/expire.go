package chunk

import (
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Expire changes the key's deadline, if m is still its manifest, and returns whether it did.
// With KeepTTL it only fits the chunks to the deadline that the key has.
//
// The chunks must outlive the manifest at every moment. So for a later deadline the script first answers
// with how long they have to last, and accepts it only at the next call, once they have been prolonged.
func (s Store) Expire(ctx context.Context, m *Manifest, e form.Expiry) (bool, error) {
	epoch, cover := int64(-1), int64(0)
	for {
		code, values, err := s.change(ctx, m.Key, nil, "expire", m.ID, e.Args(), epoch, cover)
		if err != nil || values[1].Kind == resp.Null {
			return err == nil && code == codeOK, err
		}
		m, err = Parse(m.Key, values[1].Str)
		switch {
		case err != nil:
			return code == codeOK, err
		case code == codeOK:
			_ = s.shorten(ctx, m) // the command has run, and the agenda has the key for its deadline
			return true, nil
		}
		epoch, cover = m.epoch, values[0].Int
		if err := s.prolong(ctx, m, cover); errors.Is(err, errLost) {
			return false, s.explainMiss(ctx, m)
		} else if err != nil {
			return false, err
		}
	}
}

// prolong makes the chunks last until cover at least. They learn m's epoch too, so a shorten of that epoch which comes late does nothing.
func (s Store) prolong(ctx context.Context, m *Manifest, cover int64) error {
	return s.retime(ctx, m, m.epoch, cover, false)
}

// shorten makes the chunks end at m's cover. The caller must know that no failover can bring back a manifest with a later deadline.
func (s Store) shorten(ctx context.Context, m *Manifest) error {
	return s.retime(ctx, m, m.epoch, m.cover, true)
}

// retime runs retime.lua on every copy. The error is errLost if none is complete.
func (s Store) retime(ctx context.Context, m *Manifest, epoch, deadline int64, mayComeNearer bool) error {
	outcome := errLost
	for _, each := range m.copies() {
		var calls []*upstream.Call
		for _, names := range each.batches() {
			calls = append(calls, retimeScript.Call(names, epoch, deadline, mayComeNearer))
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
