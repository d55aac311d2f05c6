package remove

import (
	"context"
	"crypto/rand"
	_ "embed" // the script

	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// quickInFewPieces is how much a server frees in about a millisecond, if that is in few pieces.
const quickInFewPieces = 8 << 20

var (
	//go:embed background.lua
	backgroundSource string
	backgroundScript = upstream.NewScript(backgroundSource)
)

// HasFewPieces reports whether an ordinary key is known to be too short for the server to free it in the background.
func (k *Key) HasFewPieces() bool {
	const entriesInNode = 100 // of a stream, by default
	switch {
	case k.Type == "string":
		return true
	case k.Elements == nil:
		return false
	case k.Type == "stream":
		return *k.Elements <= keyspace.LazyAbove*entriesInNode
	}
	return *k.Elements <= keyspace.LazyAbove
}

// slowToUnlink reports whether UNLINK may free an ordinary key in the foreground, and take long over it.
// Nothing helps a string, which is one piece.
func (k *Key) slowToUnlink() bool {
	switch k.Type {
	case "stream":
		return k.MemoryBytes == nil || k.memory() > quickBytes
	case "list":
		return k.memory() > quickInFewPieces
	case "hash", "set", "zset":
		return k.memory() > quickInFewPieces && (k.Elements == nil || k.HasFewPieces())
	}
	return false
}

// unlink deletes an ordinary key, in the gentlest way that the server allows.
func (r *Remover) unlink(ctx context.Context, key *Key) error {
	if key.slowToUnlink() && !r.InBatches {
		if done, err := r.inBackground(ctx, key.Name); done || err != nil {
			return err
		}
		// Clients would see it shrink, so that is only for a key that UNLINK surely frees in the foreground. If it
		// fails, one long call is still better than no deletion, and that call meets any other fault too.
		if key.HasFewPieces() {
			_ = r.shrink(ctx, key.Name, key.Type)
		}
	}
	return upstream.RunAll(ctx, unlinker{r.conn, r}, upstream.Keyed("unlink", key.Name))
}

// inBackground has the server free a key in the background. It returns false if the server refuses that, and has changed nothing.
func (r *Remover) inBackground(ctx context.Context, name string) (done bool, err error) {
	unused := "keytamer:" + rand.Text()
	// The script must not add to a key that it then may not unlink.
	reply, err := upstream.Ask(ctx, r.conn, upstream.Keyed("unlink", name+unused))
	if err == nil {
		reply, err = upstream.Ask(ctx, r.conn, backgroundScript.Call([]string{name}, unused))
	}
	if reply.Err() != nil {
		return false, nil //nolint:nilerr // the plain way reports whatever is more than a refusal
	}
	return reply.Int == 1, err
}
