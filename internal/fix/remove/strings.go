package remove

import (
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
)

// A key is weighed so that a big one can be freed in a gentler way. For a string there is none, and to weigh it costs the
// server more than to delete it. So where nearly all keys are small strings, only a sample of those is weighed.

const (
	// sampleEvery is of how many batches one is weighed.
	sampleEvery = 16
	// smallString is the mean size up to which a whole batch is quick to free.
	smallString = quickBytes / 512
)

// errUneven ends the deletion of strings without weighing.
var errUneven = errors.New("the strings are not all small")

// sample is what has been weighed.
type sample struct{ keys, strings, stringBytes, largestString int64 }

func (s *sample) add(keys []keyspace.Key) {
	for _, key := range keys {
		if key.Type != "none" {
			s.keys++
		}
		if key.Type == "string" && key.Bytes != keyspace.Unknown {
			s.strings, s.stringBytes, s.largestString = s.strings+1, s.stringBytes+key.Bytes, max(s.largestString, key.Bytes)
		}
	}
}

func (s *sample) ofSmallStrings() bool {
	return s.strings > s.keys*9/10 && s.stringBytes <= s.strings*smallString && s.largestString <= quickBytes
}

// smallStrings deletes the strings that match a pattern, for as long as the database is plain and the sample shows them to be small.
// What it leaves, or fails on, is met by the ordinary walk afterwards.
func (r *Remover) smallStrings(ctx context.Context, pattern string) {
	var batches int
	_ = r.sieve.EachString(ctx, pattern, func(names []string) error {
		keys := make([]keyspace.Key, len(names))
		for i, name := range names {
			keys[i] = keyspace.Key{Name: name, Type: "string", Bytes: r.sample.stringBytes / r.sample.strings}
		}
		if err := r.Throttle.Wait(ctx, len(keys)); err != nil {
			return err
		}
		batches++
		if batches%sampleEvery == 0 {
			if err := r.scale.Measure(ctx, keys); err != nil {
				return err
			}
			r.sample.add(keys)
		}
		if !r.sample.ofSmallStrings() {
			return errUneven
		}
		r.Sampled = true
		r.unlinkAll(ctx, slices.DeleteFunc(keys, func(key keyspace.Key) bool { return key.Type == "none" || r.needsOwnCall(key) }), nil)
		return nil
	})
}
