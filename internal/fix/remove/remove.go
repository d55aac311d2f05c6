// Package remove deletes keys of any size and form without stalling the server.
package remove

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/segment"
	"github.com/keytamer-dev/keytamer/internal/form/window"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream/goredis"
	"github.com/keytamer-dev/keytamer/internal/traffic/copies"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
)

// maxListed is how many keys a Report names. Its totals count all.
const maxListed = 100

// Options say which keys are deleted, and how.
type Options struct {
	// Execute deletes. Without it the keys are only described.
	Execute bool
	// IfIdle spares the keys that were used within that time, on a primary or a replica. Zero spares none.
	IfIdle time.Duration
	// IgnoreReplicas makes IfIdle go by the primaries alone.
	IgnoreReplicas bool
	// Backup, unless nil, moves a key's elements to a store, as archive.Archiver's does.
	Backup func(ctx context.Context, key string) error
	// Rules name the object stores of chunked strings, and say which keys have read copies.
	Rules    []config.Rule
	Throttle throttle.Work
	// Failed is told of a key that could not be deleted. If it returns nil, the others are still tried. Nil stops at the first.
	Failed func(error) error
}

// Report is what was deleted, or would be.
type Report struct {
	Executed    bool  `json:"executed"`
	KeysTotal   int64 `json:"keys_total"`
	MemoryBytes int64 `json:"memory_bytes_total"`
	InUse       int64 `json:"keys_in_use"`
	Missing     int64 `json:"keys_missing"`
	Keys        []Key `json:"keys"` // the largest
	// IdleUnknown are the keys that IfIdle has kept because the server has no idle time of their own.
	IdleUnknown int64 `json:"keys_idle_unknown,omitempty"`
	// Sampled says that many small strings were not weighed. They count at the mean size of a sample, and are not among the Keys.
	Sampled bool `json:"sampled,omitempty"`
	// InBatches is set once the server has refused UNLINK.
	InBatches bool `json:"-"`
}

func (r *Report) add(key Key) {
	r.KeysTotal, r.MemoryBytes = r.KeysTotal+1, r.MemoryBytes+key.memory()
	key.usedKeys, key.windows, key.damage = nil, nil, nil
	find.KeepTop(&r.Keys, maxListed, key, LargestFirst)
}

// wouldList reports whether a key of so many bytes is among the largest so far.
func (r *Report) wouldList(bytes int64) bool {
	return len(r.Keys) < maxListed || bytes > r.Keys[maxListed-1].memory()
}

// Remover deletes keys in one database. It is not safe for concurrent use.
type Remover struct {
	Options
	Report
	servers servers
	// Keys are changed through conn. They are looked at through reader, which leaves idle times alone if the servers allow that.
	conn, reader upstream.Conn
	router       *router.Router
	sieve        *keyspace.Sieve
	scale        keyspace.Scale
	sample       sample
	// lacksRefcount says that the server refuses OBJECT REFCOUNT.
	lacksRefcount bool
	// damaged are the damaged keys that wait for their parts to be looked for.
	damaged map[string]Key
}

// New returns a Remover, which the caller must Close.
func New(ctx context.Context, d *topology.Deployment, opts Options) (*Remover, error) {
	if opts.Failed == nil {
		opts.Failed = func(err error) error { return err }
	}
	conn := d.Conn()
	r := &Remover{Options: opts, Report: Report{Executed: opts.Execute, Keys: []Key{}}, servers: servers{d: d, clients: map[string]*redis.Client{}},
		conn: conn, reader: conn, router: router.ForTool(conn, d.Cluster, opts.Rules), damaged: map[string]Key{}}
	mayTouch := opts.Execute && opts.IfIdle == 0
	if !mayTouch {
		if err := r.servers.connectNoTouch(ctx); err != nil {
			return nil, err
		}
	}
	if r.servers.noTouch {
		r.reader = &goredis.Conn{Client: r.servers.quiet}
	}
	r.sieve, r.scale = keyspace.NewSieve(d, &r.Throttle, mayTouch), keyspace.Scale{Conn: r.reader, MayTouch: mayTouch || r.servers.noTouch}
	return r, nil
}

// Close closes the Remover's own connections.
func (r *Remover) Close() {
	r.sieve.Close()
	r.servers.close()
}

// Named deletes keys with all their parts and windows. Fields that clients read through from an archive go with them.
// It takes any number of names, and only counts those that are missing.
func (r *Remover) Named(ctx context.Context, names ...string) error {
	missing, err := r.some(ctx, names)
	r.Missing += missing
	if err != nil {
		return err
	}
	return r.deleteDamaged(ctx)
}

// Matching is Named for the keys that match a pattern.
func (r *Remover) Matching(ctx context.Context, pattern string) error {
	var triedStrings bool
	// Of a key that is all in windows, only their index has its name, somewhere inside.
	err := r.sieve.Each(ctx, "*"+pattern+"*", r.batched(), func(found []string) error {
		if r.sieve.Plain() && !triedStrings && r.sample.ofSmallStrings() {
			triedStrings = true
			r.smallStrings(ctx, pattern)
		}
		owned, err := r.ownedWindows(ctx, pattern, found)
		if err != nil {
			return err
		}
		names := make([]string, 0, len(found))
		var byIndex []string
		for _, name := range found {
			if keyname.Match(pattern, name) && !owned[name] {
				names = append(names, name)
			} else if name, ok := window.NameOf(name); ok && keyname.Match(pattern, name) && !keyname.IsOwn(name) {
				byIndex = append(byIndex, name)
			}
		}
		keys, err := r.glance(ctx, byIndex...)
		for i := 0; i < len(keys) && err == nil; i++ {
			if keys[i].Type == "none" { // or else the walk meets it by its own name
				_, err = r.one(ctx, keys[i])
			}
		}
		if err == nil {
			_, err = r.some(ctx, names)
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.deleteDamaged(ctx)
}

// batched reports whether keys may be deleted many at a time.
func (r *Remover) batched() bool { return r.Execute && r.IfIdle == 0 && r.Backup == nil }

// some deletes keys, in batches where it can, and returns how many are missing.
func (r *Remover) some(ctx context.Context, names []string) (missing int64, err error) {
	for names := range r.sieve.Batches(names) {
		if r.batched() {
			var n int64
			if names, n, err = r.batch(ctx, names); err != nil {
				return missing, err
			}
			missing += n
		}
		keys, err := r.glance(ctx, names...)
		for i := 0; i < len(keys) && err == nil; i++ {
			var found bool
			if found, err = r.one(ctx, keys[i]); !found {
				missing++
			}
		}
		if err != nil {
			return missing, err
		}
	}
	return missing, nil
}

// ownedWindows tells which of the names are windows, or their index, of a key
// that matches the pattern too. Those stay or go with that key, and not one by one.
func (r *Remover) ownedWindows(ctx context.Context, pattern string, names []string) (map[string]bool, error) {
	unmatched := func(name string) bool { return !keyname.Match(pattern, name) }
	owners := r.sieve.WindowOwners(ctx, slices.DeleteFunc(slices.Clone(names), unmatched))
	keys, err := r.glance(ctx, slices.DeleteFunc(owners, unmatched)...)
	owned := map[string]bool{}
	for i := 0; i < len(keys) && err == nil; i++ {
		if keys[i].windowed {
			err = r.examine(ctx, &keys[i])
		}
		for _, name := range keys[i].windows {
			owned[name] = true
		}
	}
	return owned, err
}

// one deletes a key that has had a glance, unless it is in use, and reports whether there is such a key.
func (r *Remover) one(ctx context.Context, key Key) (found bool, err error) {
	if !key.listed && r.inUse(key) { // a closer look would start its idle time afresh
		r.InUse++
		return true, nil
	}
	if r.Execute && r.IfIdle > 0 { // the keys before it may have taken long
		again, err := r.glance(ctx, key.Name)
		if err != nil {
			return true, err
		}
		key = again[0]
	}
	if err := r.examine(ctx, &key); err != nil {
		return true, r.Failed(err)
	}
	if key.Type == "none" {
		return false, nil
	}
	if r.IfIdle > 0 && !r.inUse(key) && r.mayBeShared(ctx, &key) {
		r.IdleUnknown++
		return true, nil
	}
	if err := r.completeIdle(ctx, &key); err != nil {
		return true, err
	}
	if r.inUse(key) {
		r.InUse++
		return true, nil
	}
	if r.Execute || r.servers.noTouch && r.wouldList(key.memory()) {
		r.count(ctx, &key)
	}
	if err := r.dispose(ctx, &key); err != nil {
		return true, r.Failed(err)
	}
	if key.damage != nil && r.Execute {
		return true, r.queueDamaged(ctx, key)
	}
	r.add(key)
	return true, nil
}

func (r *Remover) inUse(key Key) bool {
	return key.IdleSeconds != nil && time.Duration(*key.IdleSeconds)*time.Second < r.IfIdle
}

// completeIdle makes a key's idle time fit to decide by, if there is a decision to make.
func (r *Remover) completeIdle(ctx context.Context, key *Key) error {
	switch {
	case r.IfIdle == 0 || r.inUse(*key):
	case key.IdleSeconds == nil:
		return fmt.Errorf("--if-idle cannot tell when %s was last used; Redis keeps no idle times under an LFU maxmemory-policy, and the user needs OBJECT IDLETIME",
			keyname.Shell(key.Name))
	case !r.IgnoreReplicas:
		if err := r.servers.seeReplicas(ctx, key); err != nil {
			return fmt.Errorf("--if-idle cannot tell whether %s is read on a replica: %w; if no client reads from replicas, add --ignore-replicas", keyname.Shell(key.Name), err)
		}
	}
	return nil
}

// dispose deletes a key, unless it is damaged. Its damage is set afterwards in that case.
func (r *Remover) dispose(ctx context.Context, key *Key) error {
	if r.Execute && r.Backup != nil && key.Form == "" { // the index may lack a damaged key
		if _, err := r.lookDamaged(ctx, key); err != nil {
			return err
		}
	}
	switch {
	case r.Backup != nil && key.damage != nil:
		return fmt.Errorf("%s is damaged, so its contents cannot be backed up; delete it without --backup", keyname.Shell(key.Name))
	case r.Backup != nil && key.Form == form.Windows:
		return fmt.Errorf("%s is kept in windows, each of which has a backup of its own; first delete those, with --backup and --match %s",
			keyname.Shell(key.Name), keyname.Quote(keyname.EscapeGlob(keyname.Literal(window.Layout{Name: key.Name}.Key(""))+"*")))
	case !r.Execute || key.damage != nil:
		return nil
	case r.Backup != nil:
		return r.backUp(ctx, key)
	}
	err := cmp.Or(r.delete(ctx, key), copies.AfterWrite(ctx, r.conn, r.Rules, key.Name))
	for i := 0; i < len(key.windows) && err == nil; i++ {
		if err = r.Throttle.Wait(ctx, 1); err == nil {
			err = upstream.RunAll(ctx, unlinker{r.conn, r}, upstream.Keyed("unlink", key.windows[i]))
		}
	}
	if err != nil {
		return fmt.Errorf("delete %s: %w", keyname.Shell(key.Name), err)
	}
	return nil
}

// backUp moves a key to the store, and then deletes the empty parts of a split key or a segmented list. It never
// deletes anything else: what stands at an ordinary key's name afterwards is new, and not in the backup.
func (r *Remover) backUp(ctx context.Context, key *Key) error {
	if err := r.Backup(ctx, key.Name); err != nil {
		return err
	}
	c := r.client(ctx)
	defer c.Remember(key.Name, nil)
	route, err := c.Look(c, key.Name)
	if a := bucket.AnchorOf(route); a != nil {
		var refilled resp.Value
		if refilled, err = c.Call("exists", key.Name); err == nil && refilled.Int == 0 {
			err = bucket.Store{Conn: c.Conn}.DeleteIfEmpty(ctx, a)
		}
	} else if route != nil && route.Type() == "list" {
		err = segment.DeleteIfEmpty(c, key.Name)
	}
	if err != nil {
		return fmt.Errorf("delete the empty parts of %s: %w", keyname.Shell(key.Name), err)
	}
	return nil
}

func (r *Remover) delete(ctx context.Context, key *Key) error {
	// These tell without a script, which a server that lacks UNLINK may lack too.
	archived := upstream.Keyed("exists", cold.Keys(key.Name)[1])
	mark := upstream.Keyed("hexists", key.Name, keyname.ManifestField)
	if key.Type == "string" {
		mark = upstream.Keyed("getrange", key.Name, 0, len(keyname.AnchorMagic)-1)
	}
	calls := []*upstream.Call{archived}
	if key.Form == "" && (key.Type == "string" || key.Type == "hash") {
		calls = append(calls, mark)
	}
	if err := r.Throttle.Do(ctx, 1, func() error { return upstream.RunAll(ctx, r.conn, calls...) }); err != nil && !mark.Reply.Is("WRONGTYPE") {
		return err
	}
	var inParts bool
	var err error
	if key.Form != "" && key.Form != form.Windows || mark.Reply.Int == 1 || mark.Reply.Str == keyname.AnchorMagic || mark.Reply.Is("WRONGTYPE") {
		inParts, err = r.deleteInParts(ctx, key)
	}
	if err == nil && !inParts {
		err = r.unlink(ctx, key)
	}
	if err == nil && archived.Reply.Int == 1 && key.damage == nil {
		_, err = cold.Delete(r.client(ctx), "UNLINK", key.Name)
	}
	return err
}
