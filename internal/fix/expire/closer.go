package expire

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
	"github.com/keytamer-dev/keytamer/internal/fix/remove"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/window"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/traffic/copies"
)

// A server frees these in a few milliseconds.
const (
	alwaysQuick = config.MB
	// quickInFewPieces is for a string, or a collection of few elements.
	quickInFewPieces = 16 * config.MB
)

// guessedElement is the bytes of an element where the server will not tell a key's memory.
const guessedElement = 64

// withoutWindows returns the names that are neither windows nor their index, and counts the others.
// Each write sets the deadline of its window and of the index anew, from the application's own setting.
func (e *Expirer) withoutWindows(ctx context.Context, names []string) ([]string, error) {
	owned := map[string]bool{}
	for _, owner := range e.sieve.WindowOwners(ctx, names) {
		w, err := window.Find(ctx, e.d.Conn(), owner)
		if errors.Is(err, window.ErrNoWindows) || errors.Is(err, resp.ReplyError("WRONGTYPE")) {
			continue
		}
		var parts []string
		if err == nil {
			parts, err = w.Parts(ctx)
		}
		if err != nil {
			return nil, err
		}
		for _, part := range append(parts, w.Index()) {
			owned[part] = true
		}
	}
	left := slices.DeleteFunc(names, func(name string) bool { return owned[name] })
	e.InWindows += int64(len(names) - len(left))
	return left, nil
}

// one takes a closer look at a key, and gives it a TTL if that does no harm.
func (e *Expirer) one(ctx context.Context, name string, named bool) (err error) {
	if e.viewer == nil {
		if e.viewer, err = remove.New(ctx, e.d, remove.Options{Rules: e.Rules, Throttle: e.Throttle}); err != nil {
			return err
		}
	}
	key, err := e.viewer.Describe(ctx, name)
	if err != nil {
		return e.Failed(err)
	}
	if key.Type != "none" && !e.takes(key.Type) {
		return nil
	}
	if err := e.heedFramework(ctx, key); err != nil {
		return e.Failed(err)
	}
	var through bool
	if key.Type == "hash" {
		if through, err = cold.IsReadThrough(ctx, e.d.Conn(), name); err != nil {
			return e.fail(name, err)
		}
	}
	bytes := *cmp.Or(key.MemoryBytes, new(int64))
	switch {
	case key.Type == "none":
		e.miss(named)
	case key.Form == form.Damaged:
		return e.fail(name, errors.New("it is damaged; keytamer delete removes it"))
	case key.Form == form.Windows:
		e.InWindows++
	case through: // its archived fields would outlive it
		e.ReadThrough++
	case key.Form != "":
		if err := e.inParts(ctx, name, bytes); err != nil {
			return e.fail(name, err)
		}
	case e.Force || !e.stalls(ctx, key):
		return e.give(ctx, []keyspace.Key{{Name: name, Bytes: bytes}})
	default:
		return e.holdBack(ctx, key)
	}
	return nil
}

// holdBack counts a key as too big, unless it has a TTL already.
func (e *Expirer) holdBack(ctx context.Context, key remove.Key) error {
	left, err := e.withoutTTL(ctx, []string{key.Name})
	if len(left) > 0 {
		e.TooBig++
		find.KeepTop(&e.Big, maxListed, key, remove.LargestFirst)
	}
	return err
}

// inParts gives a TTL through the key's form, whose parts are freed in short calls afterwards.
func (e *Expirer) inParts(ctx context.Context, name string, bytes int64) error {
	c := e.router.Host.NewClient(ctx, e.d.Conn())
	defer c.Remember(name, nil)
	reply, err := c.Call("pttl", name)
	given := reply.Int == noTTL
	if err == nil && given && e.Execute {
		reply, err = c.Call("pexpire", name, e.draw(), "nx")
		given = reply.Int == 1
	}
	switch {
	case err != nil:
		return err
	case !given:
		if reply.Int > noTTL {
			e.WithTTL++
		}
		return nil
	}
	e.count(1, bytes)
	if !e.Execute {
		return nil
	}
	return copies.AfterWrite(ctx, c.Conn, e.Rules, name)
}

// stalls reports whether the server would free an ordinary key in one long call when it expires.
func (e *Expirer) stalls(ctx context.Context, key remove.Key) bool {
	length := *cmp.Or(key.Elements, new(int64))
	size := config.Size(length * guessedElement)
	if key.MemoryBytes != nil {
		size = config.Size(*key.MemoryBytes)
	} else if key.Type == "string" {
		size = config.Size(length)
	}
	switch {
	case size <= alwaysQuick:
		return false
	case key.Type == "stream" && key.HasFewPieces(): // its groups may make it big, and the server overlooks most of that
		return true
	case key.HasFewPieces(): // no setting has these freed in the background
		return size > quickInFewPieces
	}
	if e.lazy == nil {
		e.lazy = new(freesLazily(ctx, e.d))
	}
	return !*e.lazy
}

// freesLazily reports whether every primary says that it frees expired keys in the background.
func freesLazily(ctx context.Context, d *topology.Deployment) bool {
	const setting = "lazyfree-lazy-expire"
	shards, err := d.Shards(ctx)
	return err == nil && !slices.ContainsFunc(shards, func(shard topology.Shard) bool {
		return d.Node(shard.Primary).ConfigGet(ctx, setting).Val()[setting] != "yes"
	})
}
