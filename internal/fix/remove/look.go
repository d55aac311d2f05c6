// Package remove deletes keys of any size and form without stalling the server.
package remove

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/stored"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	lookAtOnce = 16
	// sampledParts is how many parts of a split key are measured.
	sampledParts = 32
)

// Key is what is known of a key before it is deleted. A nil figure is unknown.
type Key struct {
	Name string `json:"-"`
	Key  string `json:"key"`  // escaped
	Type string `json:"type"` // "none" if there is no such key
	// Form is how keytamer has split it, or empty.
	Form        stored.Form `json:"form,omitempty"`
	Elements    *int64      `json:"elements,omitempty"`
	MemoryBytes *int64      `json:"memory_bytes,omitempty"` // an estimate
	IdleSeconds *int64      `json:"idle_seconds,omitempty"`
	Frequency   *int64      `json:"frequency,omitempty"` // the LFU counter
}

// Remover deletes keys in one database. It is not safe for concurrent use.
type Remover struct {
	Conn     upstream.Conn
	Throttle throttle.Work
	// Rules name the object stores of chunked strings.
	Rules []config.Rule
	// InBatches is set once the server has refused UNLINK.
	InBatches bool
}

func aboutKey(command, subcommand, key string) *upstream.Call {
	return &upstream.Call{Args: []string{upstream.Mark(command), subcommand, key}, Key: 2}
}

// figure returns a call's number, or nil if the server would not or could not tell.
func figure(call *upstream.Call) *int64 {
	if call.Reply.Kind != resp.Int {
		return nil
	}
	return &call.Reply.Int
}

// ask pipelines calls, and fails only if one has no reply.
func (r *Remover) ask(ctx context.Context, calls ...*upstream.Call) error {
	return r.Throttle.Do(ctx, 0, func() error {
		upstream.Run(ctx, r.Conn, calls...)
		for _, call := range calls {
			if call.Err != nil || call.Refused() {
				return call.Failure()
			}
		}
		return nil
	})
}

// Look describes keys. It sends nothing that counts as an access to an ordinary key, so a preview leaves idle times as they are.
func (r *Remover) Look(ctx context.Context, names ...string) (keys []Key, err error) {
	for names := range slices.Chunk(names, lookAtOnce) {
		var calls []*upstream.Call
		for _, name := range names {
			calls = append(calls, upstream.Keyed("type", name), aboutKey("memory", "usage", name), aboutKey("object", "idletime", name), upstream.Keyed("sismember", keyname.Index(bucket.Hash(name)), name),
				upstream.Keyed("exists", chunk.Ledger(name)))
		}
		if err := r.ask(ctx, calls...); err != nil {
			return nil, err
		}
		for i, name := range names {
			own := calls[5*i:]
			key := Key{Name: name, Key: keyname.Escape(name), Type: own[0].Reply.Str, MemoryBytes: figure(own[1]), IdleSeconds: figure(own[2])}
			err := own[0].Failure()
			if err == nil && own[2].Failure() != nil && !topology.Refused(own[2].Failure()) { // the policy is LFU
				call := aboutKey("object", "freq", name)
				err = r.ask(ctx, call)
				key.Frequency = figure(call)
			}
			if err == nil && key.Type == "none" { // all its fields may be in an archive that clients read through
				call := upstream.Keyed("hexists", cold.Keys(name)[1], "through")
				if err = r.ask(ctx, call); call.Reply.Int == 1 {
					key.Type = "hash"
				}
			}
			if err == nil && own[3].Reply.Int+own[4].Reply.Int > 0 {
				err = r.lookSplit(ctx, &key)
			}
			if err != nil {
				return nil, fmt.Errorf("look at %s: %w", keyname.Shell(name), err)
			}
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// lookSplit replaces the figures of an anchor by those of its parts.
func (r *Remover) lookSplit(ctx context.Context, key *Key) error {
	a, err := bucket.Store{Conn: r.Conn}.Peek(ctx, key.Name)
	if err != nil {
		return err
	}
	if a == nil {
		d, err := stored.Describe(ctx, r.Conn, key.Name)
		if err == nil && d.Form != stored.Plain {
			key.Type, key.Form, key.Elements, key.MemoryBytes = d.Type, d.Form, &d.Elements, nil
		}
		if d.Form == stored.Chunks {
			key.MemoryBytes = new(int64(d.Manifest.Stored))
		}
		return err
	}
	key.Type, key.Form, key.Frequency = a.Type, stored.Buckets, nil
	var guards []string
	var memory int64
	for _, side := range a.Sides() {
		var buckets []string
		for _, lane := range a.LanesOn(side) {
			guards = append(guards, lane.Guard())
			for i := range lane.Len() {
				buckets = append(buckets, lane.Bucket(i))
			}
		}
		bytes, sampleErr := r.memoryOf(ctx, slices.Compact(buckets))
		memory, err = memory+bytes, errors.Join(err, sampleErr)
	}
	if key.MemoryBytes != nil {
		key.MemoryBytes = &memory
	}
	return errors.Join(err, r.lastUse(ctx, key, guards)) // every command reads a guard
}

// memoryOf estimates what the parts take from a sample of them.
func (r *Remover) memoryOf(ctx context.Context, parts []string) (int64, error) {
	calls := make([]*upstream.Call, min(len(parts), sampledParts))
	for i := range calls {
		calls[i] = aboutKey("memory", "usage", parts[i*len(parts)/len(calls)])
	}
	err := r.ask(ctx, calls...)
	var sum int64
	for _, call := range calls {
		sum += call.Reply.Int
	}
	return sum * int64(len(parts)) / int64(max(len(calls), 1)), err
}

// lastUse sets the key's idle time to the least of some of its parts.
func (r *Remover) lastUse(ctx context.Context, key *Key, parts []string) error {
	calls := make([]*upstream.Call, len(parts))
	for i, part := range parts {
		calls[i] = aboutKey("object", "idletime", part)
	}
	err := r.ask(ctx, calls...)
	key.IdleSeconds = nil
	for _, call := range calls {
		if idle := figure(call); idle != nil && (key.IdleSeconds == nil || *idle < *key.IdleSeconds) {
			key.IdleSeconds = idle
		}
	}
	return err
}
