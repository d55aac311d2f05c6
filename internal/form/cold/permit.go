package cold

import (
	"context"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// The buckets of a spread key lie on other nodes than its state, so taking a run over does not stop a removal
// that is under way. Each control key therefore names the one batch whose elements may leave its lane.

// permitScript never creates a control key. Its first write needs no memory, which lets the second pass above maxmemory.
var permitScript = upstream.NewScript(`redis.call('HDEL', KEYS[1], 'permit')
if ARGV[1] ~= '0' and redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], 'permit', ARGV[1]) end
return 0`)

// Permit lets the elements of a batch leave a split key, and no others. It comes before the batch is
// stored, so that whoever finds the batch can Revoke it for good. A layout that is made later has no permit.
func Permit(ctx context.Context, conn upstream.Conn, a *bucket.Anchor, seq int64) error {
	var calls []*upstream.Call
	for _, side := range a.Sides() {
		for _, lane := range a.LanesOn(side) {
			call := permitScript.Call([]string{lane.Control()}, seq)
			call.Write = true
			calls = append(calls, call)
		}
	}
	return upstream.RunAll(ctx, conn, calls...)
}

// Revoke stops every removal from a split key that has not run yet.
func Revoke(ctx context.Context, conn upstream.Conn, a *bucket.Anchor) error {
	return Permit(ctx, conn, a, 0)
}

// Removal returns the step that takes an element of batch seq out of a split key, for bucket.RemoveUnchanged.
// A trim has no batch to settle, and so passes 0 and needs no permit.
func Removal(verb string, seq int64, e Element) bucket.Step {
	return bucket.Step{Verb: verb, Args: []string{e.Name, e.Value, strconv.FormatInt(seq, 10)}, Effect: bucket.Removes, Hash: bucket.Hash(e.Name)}
}
