// Package expire gives a TTL to keys that have none.
package expire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/find/live"
	"github.com/keytamer-dev/keytamer/internal/fix/keyspace"
	"github.com/keytamer-dev/keytamer/internal/fix/remove"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/copies"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
)

const (
	// DefaultSpread is the Spread for whoever has not chosen one.
	DefaultSpread = 0.1
	// MaxTTL keeps the longest TTL within what a time.Duration holds.
	MaxTTL = 100 * 365 * 24 * time.Hour
	// maxListed is how many keys a Report names. Its totals count all.
	maxListed = 100
	// noTTL is what PTTL says of a key without one.
	noTTL = -1
)

// Options say which TTL keys get.
type Options struct {
	// Execute sets the TTLs. Without it the keys are only counted.
	Execute bool
	// TTL is the least that a key gets, from a millisecond to MaxTTL.
	TTL time.Duration
	// Spread, from 0 to 1, is the share of TTL that a key gets on top at most. Zero gives all the same.
	Spread float64
	// Force gives a TTL even to keys that the server would free in one long call, or that a framework counts on.
	Force bool
	// Type, unless empty, is the only type of key that gets a TTL.
	Type string
	// Skip, unless nil, names keys that are neither looked at nor counted.
	Skip func(key string) bool
	// Rules name the object stores of chunked strings, and say which keys have read copies.
	Rules    []config.Rule
	Throttle throttle.Work
	// Failed is told of a key that could not get its TTL. If it returns nil, the others are still tried. Nil stops at the first.
	Failed func(error) error
}

// Report is what has got a TTL, or would. A key that a walk meets twice is counted twice, unless the first time has changed it.
type Report struct {
	Executed    bool  `json:"executed"`
	KeysTotal   int64 `json:"keys_total"`
	MemoryBytes int64 `json:"memory_bytes_total"` // an estimate
	// The keys expire between Earliest and Latest. Both are zero if there are none.
	Earliest time.Time `json:"earliest,omitzero"`
	Latest   time.Time `json:"latest,omitzero"`

	// These count the keys that are left as they are.
	WithTTL     int64 `json:"keys_with_ttl"`
	Missing     int64 `json:"keys_missing"` // of the named ones
	InWindows   int64 `json:"keys_in_windows"`
	ReadThrough int64 `json:"keys_read_through"`
	TooBig      int64 `json:"keys_too_big"`
	// Big has the largest of those that are TooBig.
	Big []remove.Key `json:"big_keys"`
}

// Expirer gives TTLs in one database. It is not safe for concurrent use.
type Expirer struct {
	Options
	Report
	d      *topology.Deployment
	sieve  *keyspace.Sieve
	router *router.Router
	// viewer describes the keys that need a closer look. It is nil until there is one.
	viewer *remove.Remover
	// meter recognises the keys of frameworks. It is nil until it is needed.
	meter *live.Meter
	// lazy says whether every primary frees expired keys in the background. It is nil until that matters.
	lazy *bool
	// askFirst says that the last batch had keys with a TTL. PEXPIRE counts as an access even where NX stops it, and PTTL does not.
	askFirst bool
	// triedNX says that a server has been sent PEXPIRE NX, and lacksNX that one did not know it.
	triedNX, lacksNX bool
}

// New returns an Expirer, which the caller must Close.
func New(d *topology.Deployment, opts Options) (*Expirer, error) {
	if opts.TTL < time.Millisecond || opts.TTL > MaxTTL || !(opts.Spread >= 0 && opts.Spread <= 1) {
		return nil, errors.New("the TTL must be from 1 ms to 100 years, and its spread from 0 to 100%")
	}
	if opts.Failed == nil {
		opts.Failed = func(err error) error { return err }
	}
	e := &Expirer{Options: opts, Report: Report{Executed: opts.Execute, Big: []remove.Key{}}, d: d,
		router: router.ForTool(d.Conn(), d.Cluster, opts.Rules), askFirst: true}
	e.sieve = keyspace.NewSieve(d, &e.Throttle, opts.Execute)
	return e, nil
}

// Close closes the Expirer's own connections.
func (e *Expirer) Close() {
	e.sieve.Close()
	e.router.Host.CloseStores()
	if e.viewer != nil {
		e.viewer.Close()
	}
	if e.meter != nil {
		e.meter.Close()
	}
}

// Longest returns the longest TTL that a key may get.
func (o *Options) Longest() time.Duration { return o.TTL + time.Duration(float64(o.TTL)*o.Spread) }

// Named gives a TTL to those of the keys that have none.
func (e *Expirer) Named(ctx context.Context, names ...string) error {
	return e.some(ctx, slices.Clone(names), true)
}

// Matching is Named for the keys that match a pattern.
func (e *Expirer) Matching(ctx context.Context, pattern string) error {
	if err := e.heedPattern(pattern); err != nil {
		return err
	}
	if keyname.FixedStart(pattern) == pattern { // it needs no walk
		return e.Named(ctx, pattern)
	}
	// In a database that has proved plain, the Sieve no longer asks for types.
	return e.sieve.Each(ctx, pattern, e.Type == "", func(names []string) error { return e.some(ctx, names, false) })
}

func (o *Options) takes(keyType string) bool { return o.Type == "" || o.Type == keyType }

func (e *Expirer) some(ctx context.Context, names []string, named bool) error {
	names = slices.DeleteFunc(names, func(name string) bool { return keyname.IsOwn(name) || e.Skip != nil && e.Skip(name) })
	for names := range e.sieve.Batches(names) {
		if err := e.batch(ctx, names, named); err != nil {
			return err
		}
	}
	return nil
}

func (e *Expirer) batch(ctx context.Context, names []string, named bool) (err error) {
	defer func(before int64) { e.askFirst = e.WithTTL > before }(e.WithTTL)
	// In a database that is not plain, the search for marks is an access too.
	if e.askFirst || !e.Execute || !e.sieve.Plain() {
		if names, err = e.withoutTTL(ctx, names); err != nil {
			return err
		}
	}
	if names, err = e.withoutWindows(ctx, names); err != nil || len(names) == 0 {
		return err
	}
	keys, err := e.sieve.Weigh(ctx, names)
	if err == nil {
		err = e.sieve.FindSpecial(ctx, keys)
	}
	if err != nil {
		return err
	}
	var closer []string
	small := slices.DeleteFunc(keys, func(key keyspace.Key) bool {
		switch {
		case key.Type == "none" && !key.Special:
			e.miss(named)
		case key.Special || key.Bytes == keyspace.Unknown || key.Bytes > int64(alwaysQuick) || named && key.Type != "string":
			closer = append(closer, key.Name)
		case e.takes(key.Type):
			return false
		}
		return true
	})
	err = e.give(ctx, small)
	for i := 0; i < len(closer) && err == nil; i++ {
		err = e.one(ctx, closer[i], named)
	}
	return err
}

func (e *Expirer) miss(named bool) {
	if named {
		e.Missing++
	}
}

func (e *Expirer) fail(name string, err error) error {
	return e.Failed(fmt.Errorf("give %s a TTL: %w", keyname.Shell(name), err))
}

// withoutTTL returns the names that are not known to have a TTL, and counts the others.
func (e *Expirer) withoutTTL(ctx context.Context, names []string) (left []string, err error) {
	calls := keyspace.CallsLike(upstream.Keyed("pttl", ""), len(names), func(i int) string { return names[i] })
	if err := e.Throttle.Do(ctx, 0, func() error { return keyspace.Ask(ctx, e.sieve.Conn, calls...) }); err != nil {
		return nil, err
	}
	for i, call := range calls {
		if call.Failure() == nil && call.Reply.Int > noTTL {
			e.WithTTL++
		} else {
			left = append(left, names[i])
		}
	}
	return left, nil
}

// draw returns a TTL for one key, in milliseconds.
func (e *Expirer) draw() string {
	return strconv.FormatInt(e.TTL.Milliseconds()+rand.Int64N((e.Longest()-e.TTL).Milliseconds()+1), 10)
}

// count adds keys that have just got their TTL to the report.
func (e *Expirer) count(keys, bytes int64) {
	if keys == 0 {
		return
	}
	now := time.Now().UTC().Truncate(time.Second)
	e.KeysTotal, e.MemoryBytes = e.KeysTotal+keys, e.MemoryBytes+bytes
	e.Earliest, e.Latest = cmp.Or(e.Earliest, now.Add(e.TTL)), now.Add(e.Longest()+time.Second)
}

// unlessItHasOne is PEXPIRE NX for Redis 6.2.
var unlessItHasOne = upstream.NewScript(`if redis.call('PTTL', KEYS[1]) ~= -1 then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[1])`)

// give gives ordinary keys their TTL, each in one step that leaves an existing TTL alone.
func (e *Expirer) give(ctx context.Context, keys []keyspace.Key) error {
	var given, bytes int64
	defer func() { e.count(given, bytes) }()
	if !e.Execute {
		for _, key := range keys {
			given, bytes = given+1, bytes+max(key.Bytes, 0)
		}
		return nil
	}
	if !e.triedNX && len(keys) > 1 { // an old server need not count a whole batch of errors
		if err := e.give(ctx, keys[:1]); err != nil {
			return err
		}
		keys = keys[1:]
	}
	model, ttlAt := upstream.Keyed("pexpire", "", "", "nx"), 2
	if e.lacksNX {
		model, ttlAt = unlessItHasOne.Call([]string{""}, ""), 4
	}
	calls := keyspace.CallsLike(model, len(keys), func(i int) string { return keys[i].Name })
	for _, call := range calls {
		call.Args[ttlAt] = e.draw()
	}
	upstream.Run(ctx, e.sieve.Conn, calls...)
	e.triedNX = e.triedNX || len(calls) > 0
	var again []keyspace.Key
	var stop error
	for i, call := range calls {
		err := call.Failure()
		switch {
		case err == nil && call.Reply.Int == 0: // or it has just been deleted
			e.WithTTL++
		case err == nil:
			given, bytes = given+1, bytes+max(keys[i].Bytes, 0)
			err = copies.AfterWrite(ctx, e.d.Conn(), e.Rules, keys[i].Name) // a copy must not outlive its key
		case !e.lacksNX && strings.Contains(err.Error(), "wrong number of arguments"):
			again, err = append(again, keys[i]), nil
		case e.lacksNX && topology.Refused(err):
			err = fmt.Errorf("%w; a server before Redis 7.0 needs a script for this, so allow the user EVAL, EVALSHA, PTTL and PEXPIRE", err)
		}
		if err != nil && stop == nil { // the rest of the batch has run, and is still counted
			stop = e.fail(keys[i].Name, err)
		}
	}
	if stop != nil || len(again) == 0 {
		return stop
	}
	e.lacksNX = true
	return e.give(ctx, again)
}
