package chunk

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	txChunked = "a transaction cannot wait for chunks; send this command apart, or give SET its own EX"
	// StoredPlain is the word on a write that is served, but not in chunks.
	StoredPlain = "a large value stays one plain string when it is written by MSET, MSETNX or a transaction; send a SET of its own"
)

func (inChunks) Handle(r *form.Request) form.Handling {
	_, served := handlers[r.Name]
	compares := func(option string) bool { return len(option) > 2 && strings.EqualFold(option[:2], "if") }
	switch {
	case !served:
		return form.Handling{Objection: cmp.Or(objections[r.Name], notSupported)}
	case r.Name == "set" && len(r.Args) > 3 && slices.ContainsFunc(r.Args[3:], compares):
		return form.Handling{Objection: setIf}
	case r.Name == "mget":
		return form.Handling{Always: true}
	case r.Name == "strlen" || r.Name == "type":
		return form.Handling{HoldsBack: true, Group: form.Shared}
	}
	needsValue := needsValue(r)
	return form.Handling{Native: !needsValue, HoldsBack: needsValue, Always: len(r.Keys) == 1 && !strings.HasPrefix(r.Name, "mset") && writesLarge(r)}
}

// needsValue reports whether a manifest turns the request away.
func needsValue(r *form.Request) bool {
	return handlers[r.Name] != nil && r.Spec.Fits(len(r.Args)) && (r.Name != "set" || r.Spec.ReturnsOld(r.Args))
}

// writesLarge reports whether the request sets a value that its rule wants in chunks.
func writesLarge(r *form.Request) bool {
	return r.Spec.Values != nil && r.Rule.Enforces() && slices.ContainsFunc(r.Keys, func(at int) bool {
		longest, _ := r.Spec.Measure(r.Args, at)
		return longest > int64(r.Rule.Chunk.Over)
	})
}

// After a command that may have replaced a manifest, it looks whether chunks are left to collect.
func (f inChunks) Pass(c *form.Client, r *form.Request, _ *upstream.Call) (after []form.FollowUp) {
	if writesLarge(r) {
		c.Observe(r, StoredPlain)
	}
	if !r.Spec.Has(command.Replaces) {
		return nil
	}
	for _, at := range r.Keys {
		key := r.Args[at]
		if rule := c.Rule(key); rule == nil || !f.Takes(rule) {
			continue
		}
		listed := upstream.Keyed("exists", Generations(key))
		after = append(after, form.FollowUp{Call: listed, Then: func() {
			if listed.Reply.Int == 1 {
				remember(c, key, false)
				_ = storeFor(c, key).Collect(c.Ctx, key) // the command has run, and what is not collected now stays in the generation list
			}
		}})
	}
	return after
}

func (inChunks) Serve(c *form.Client, requests []*form.Request) {
	c.Interleave(len(requests), func(c *form.Client, i int) { serve(c, requests[i]) })
}

// serve serves MGET, a large write, or a command on a value that was chunked when it was last seen.
func serve(c *form.Client, r *form.Request) {
	if r.Name == "mget" {
		r.Finish(getMany(c, r))
		return
	}
	var reply resp.Value
	found, err := find(c, r)
	switch {
	case err != nil:
	case writesLarge(r):
		reply, err = setLarge(c, r, found)
	case found.Manifest == nil:
		r.Again = true
		return
	default:
		reply, err = handlers[r.Name](c, r, found)
	}
	if errors.Is(err, errLost) && !r.Spec.Writes() { // the key counts as missing
		reply, err = resp.Value{}, nil
		if r.Spec.Has(command.ReadsPart) {
			reply = resp.NewBulk("")
		}
	}
	if errors.Is(err, form.ErrChanged) || errors.Is(err, errLost) {
		c.Retries.Add(1)
		r.Again = true
		return
	}
	c.Answer(r, reply, err)
}

// find returns what stands at the key, if the request needs that. A replica may answer for one that only reads.
func find(c *form.Client, r *form.Request) (found Found, err error) {
	switch {
	case r.Native:
		return found, nil
	case r.Spec.Writes():
		found, err = look(c, r.Key)
	default:
		if found.Manifest, err = storeFor(c, r.Key).Peek(c.Ctx, r.Key); found.Manifest == nil {
			remember(c, r.Key, false)
		}
	}
	if err == nil && found.Manifest != nil && found.Manifest.Moved() {
		err = reclaim(c, r, found.Manifest)
	}
	return found, err
}

// reclaim gives a value that a client without the rule has renamed or copied chunks of its own. The error
// is ErrChanged if it has. A request that only reads goes ahead if that fails, as it does for a user who may not write.
func reclaim(c *form.Client, r *form.Request, m *Manifest) error {
	err := c.RoomForValue(int64(m.Length))
	if err == nil {
		err = storeFor(c, r.Key).Reclaim(c.Ctx, m, *r.Rule.Chunk)
	}
	switch {
	case err == nil:
		return form.ErrChanged
	case r.Spec.Writes() || errors.Is(err, form.ErrChanged):
		return err
	}
	return nil
}

// The transaction is sent as it is, so a command that a manifest
// would turn away must follow one that has left none at its key, as EXPIRE may follow SET or INCR.
func (inChunks) ObjectToTransaction(requests []*form.Request) (*form.Request, string) {
	plain := map[string]bool{}
	for _, r := range requests {
		switch {
		case r.Name == "mget" || !r.Native && !plain[r.Key]:
			return r, txChunked
		case r.Spec.Has(command.Replaces) && (r.Name != "set" || !command.HasOption(r.Args, 3, "nx")),
			strings.HasPrefix(r.Name, "incr"), strings.HasPrefix(r.Name, "decr"):
			for _, at := range r.Keys {
				plain[r.Args[at]] = true
			}
		}
	}
	return nil, ""
}
