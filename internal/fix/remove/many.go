package remove

import (
	"cmp"
	"context"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
)

const (
	// quickBytes is how much a server frees in under a millisecond, however many pieces it is in.
	quickBytes = 256 << 10
	// unknownBytes is what a key counts as where the server will not tell its memory.
	unknownBytes = 8 << 10
)

// batch deletes the small, ordinary keys among some in a few round trips. It returns the names of the others.
func (r *Remover) batch(ctx context.Context, names []string) (others []string, missing int64, err error) {
	keys, err := r.sieve.Weigh(ctx, names)
	if err != nil {
		return nil, 0, err
	}
	r.sample.add(keys)
	leave := func(apart func(key keyspace.Key) bool) {
		keys = slices.DeleteFunc(keys, func(key keyspace.Key) bool {
			if !apart(key) {
				return false
			}
			others = append(others, key.Name)
			return true
		})
	}
	leave(r.needsOwnCall)
	largest, err := r.describeLargest(ctx, keys) // before the search for marks, which is an access
	if err == nil {
		err = r.sieve.FindSpecial(ctx, keys)
	}
	if err != nil {
		return nil, 0, err
	}
	leave(func(key keyspace.Key) bool { return key.Special })
	found := len(keys)
	keys = slices.DeleteFunc(keys, func(key keyspace.Key) bool { return key.Type == "none" })
	missing = int64(found - len(keys))
	for len(keys) > 0 && ctx.Err() == nil {
		n := quickToFree(keys)
		others, keys = append(others, r.unlinkAll(ctx, keys[:n], largest)...), keys[n:]
	}
	return others, missing, ctx.Err()
}

func (r *Remover) needsOwnCall(key keyspace.Key) bool {
	if key.Bytes == keyspace.Unknown && key.Type != "none" && (key.Type == "stream" || r.InBatches) {
		return true
	}
	rule := config.RuleFor(r.Rules, key.Name)
	return key.Bytes > quickBytes || rule != nil && rule.Copies != nil
}

// describeLargest returns, by their names, the keys that the Report may come to list.
func (r *Remover) describeLargest(ctx context.Context, keys []keyspace.Key) (map[string]*Key, error) {
	var largest []keyspace.Key
	for _, key := range keys {
		if key.Type != "none" && !key.Special && r.wouldList(key.Bytes) {
			largest = append(largest, key)
		}
	}
	slices.SortStableFunc(largest, func(a, b keyspace.Key) int { return cmp.Compare(b.Bytes, a.Bytes) })
	var names []string
	for _, key := range largest[:min(len(largest), maxListed)] {
		names = append(names, key.Name)
	}
	described, err := r.glance(ctx, names...)
	byName := map[string]*Key{}
	var each []*Key
	for i := range described {
		byName[names[i]], each = &described[i], append(each, &described[i])
	}
	r.count(ctx, each...)
	return byName, err
}

// quickToFree returns how many of the keys may go in one round trip. A server frees most small keys in the foreground, even for UNLINK.
func quickToFree(keys []keyspace.Key) int {
	var bytes int64
	for i, key := range keys {
		if key.Bytes == keyspace.Unknown {
			key.Bytes = unknownBytes
		}
		bytes += key.Bytes
		if bytes > quickBytes {
			return max(i, 1)
		}
	}
	return len(keys)
}

// unlinkAll deletes keys in one round trip, and returns the names of those for which that has failed.
func (r *Remover) unlinkAll(ctx context.Context, keys []keyspace.Key, largest map[string]*Key) (failed []string) {
	verb := "unlink"
	if r.InBatches {
		verb = "del"
	}
	name := func(i int) string { return keys[i].Name }
	groups := r.sieve.Together(len(keys), name)
	for g, call := range r.sieve.OnGroups(ctx, verb, groups, name) {
		ok := call.Failure() == nil
		for _, i := range groups[g] {
			switch described := largest[keys[i].Name]; {
			case !ok:
				failed = append(failed, keys[i].Name)
			case described != nil:
				r.add(*described)
			default:
				r.KeysTotal, r.MemoryBytes = r.KeysTotal+1, r.MemoryBytes+max(keys[i].Bytes, 0)
			}
		}
	}
	return failed
}
