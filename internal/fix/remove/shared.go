package remove

import (
	"context"

	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Many servers keep one object for each number from 0 to 9999, which all keys with that value share. The idle time is then
// the object's, and a write does not reset it, so a counter that was set a moment ago may seem unused for months.

// longestShared is the length of the longest such number.
const longestShared = 4

// findShared takes the idle time from those strings whose value is shared.
func (r *Remover) findShared(ctx context.Context, keys []Key) error {
	var asked []*Key
	var calls []*upstream.Call
	for i := 0; i < len(keys) && !r.lacksRefcount; i++ {
		if key := &keys[i]; key.Type == "string" && key.IdleSeconds != nil {
			asked, calls = append(asked, key), append(calls, keyspace.About("object", "refcount", key.Name))
		}
	}
	if len(calls) == 0 {
		return nil
	}
	err := r.ask(ctx, calls...)
	for i, call := range calls {
		const fewHolders = 1 << 20 // a shared object has the highest count of 31 bits
		if call.Reply.Int > fewHolders {
			asked[i].IdleSeconds, asked[i].shared = nil, true
		}
		r.lacksRefcount = r.lacksRefcount || topology.Refused(call.Failure())
	}
	return err
}

// mayBeShared reports whether a key's idle time must not be decided by. Where OBJECT REFCOUNT is refused it goes by
// the value's length, unless it is a preview and that question would count as an access.
func (r *Remover) mayBeShared(ctx context.Context, key *Key) bool {
	if key.shared || !r.lacksRefcount || key.Type != "string" || key.Form != "" || !r.Execute && !r.servers.noTouch {
		return key.shared
	}
	r.count(ctx, key)
	return key.Elements == nil || *key.Elements <= longestShared
}
