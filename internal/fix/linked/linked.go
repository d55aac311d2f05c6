// Package linked looks after the keys that the elements of another key name: it finds the members whose key
// is gone, and deletes the keys of members that leave.
package linked

import (
	"context"
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/fix/remove"
	"github.com/keytamer-dev/keytamer/internal/form/cold"
	"github.com/keytamer-dev/keytamer/internal/form/stamp"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/throttle"
	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/router"
)

// MaxTemplates bounds the templates of one run, so that one element's keys fit into a short call.
const MaxTemplates = 16

// DefaultGrace is long enough for an application that adds a member first and then writes its key.
const DefaultGrace = 2 * time.Second

const (
	// AtOnce is how many named keys one round trip looks at or deletes.
	AtOnce = 256
	// sampled is how many keys of each batch are measured.
	sampled = 16
)

// Naming says which keys an element names.
type Naming struct {
	// Dangling makes an element stay if any of these keys exists.
	Dangling []Template
	// With are deleted when the element leaves.
	With []Template
	// ID is where in an element the text for the templates stands.
	ID stamp.Source
}

// Options say how the named keys are reached.
type Options struct {
	Naming
	Deployment *topology.Deployment
	Conn       upstream.Conn
	Rules      []config.Rule
	Throttle   throttle.Work
	// Backup, unless nil, moves a key to a store in place of deleting it.
	Backup func(ctx context.Context, key string) error
	// Grace is for how long after its removal a member returns if its key appears. Zero means DefaultGrace.
	Grace time.Duration
}

// Totals count what has been done.
type Totals struct {
	// Returned are the members that had left, and were put back because their key had appeared.
	Returned int64
	// Deleted are the keys of With that were deleted, or in a preview would be.
	Deleted int64
	// Adopted are the debts that killed runs have left.
	Adopted int64

	samples, sampleBytes int64
}

// DeletedMemory estimates, from a sample, the memory of the deleted keys.
func (t Totals) DeletedMemory() int64 {
	return int64(float64(t.Deleted) * float64(t.sampleBytes) / float64(max(t.samples, 1)))
}

// Keys is the work on the named keys of one run, which may cover many keys. It is not safe for concurrent use.
type Keys struct {
	Options
	Totals
	router  *router.Router
	remover *remove.Remover // nil until it is needed
	// waiting are the debts whose grace is not over, in the order of their next looks.
	waiting      []owed
	waitingBytes int
}

// New returns Keys, which the caller must Close.
func New(opts Options) *Keys {
	return &Keys{Options: opts, router: router.ForTool(opts.Conn, opts.Deployment.Cluster, opts.Rules)}
}

// Close closes the connections that Keys has opened.
func (k *Keys) Close() {
	if k.remover != nil {
		k.remover.Close()
	}
}

// HasID reports whether it can be told which keys an element names.
func (n *Naming) HasID(keyType string, e cold.Element) bool { return e.Text(keyType, n.ID) != "" }

// named returns the keys that an element names, but never the key that it is in.
func (n *Naming) named(templates []Template, key, keyType string, e cold.Element) (names []string) {
	if len(templates) == 0 {
		return nil
	}
	for _, id := range keyname.Readings(e.Text(keyType, n.ID)) {
		for _, t := range templates {
			if name := t.Fill(id); name != key && !keyname.IsOwn(name) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// exist tells for each name whether there is such a key.
func (k *Keys) exist(ctx context.Context, names []string) (found []bool, err error) {
	for some := range slices.Chunk(names, AtOnce) {
		calls := make([]*upstream.Call, len(some))
		for i, name := range some {
			calls[i] = upstream.Keyed("exists", name)
		}
		if err := k.Throttle.Do(ctx, 0, func() error { return upstream.RunAll(ctx, k.Conn, calls...) }); err != nil {
			return nil, err
		}
		for _, call := range calls {
			found = append(found, call.Reply.Int == 1)
		}
	}
	return found, nil
}

// AnyExists reports whether an element names an existing key by one of the templates, and how many of them name any.
func (k *Keys) AnyExists(ctx context.Context, templates []Template, key, keyType string, elements []cold.Element) (naming int64, exists bool, err error) {
	for some := range slices.Chunk(elements, AtOnce) {
		var names []string
		for _, e := range some {
			if k.HasID(keyType, e) {
				names, naming = append(names, k.named(templates, key, keyType, e)...), naming+1
			}
		}
		found, err := k.exist(ctx, names)
		if err != nil || slices.Contains(found, true) {
			return naming, err == nil, err
		}
	}
	return naming, false, nil
}

// Sift parts the elements into those that may leave, and those that stay because a key of Dangling exists.
func (k *Keys) Sift(ctx context.Context, key, keyType string, elements []cold.Element) (going, live []cold.Element, err error) {
	if len(k.Dangling) == 0 {
		return elements, nil, nil
	}
	var names []string
	ends := make([]int, len(elements))
	for i, e := range elements {
		names = append(names, k.named(k.Dangling, key, keyType, e)...)
		ends[i] = len(names)
	}
	found, err := k.exist(ctx, names)
	if err != nil {
		return nil, nil, err
	}
	for i, start := 0, 0; i < len(elements); i, start = i+1, ends[i] {
		if start == ends[i] || slices.Contains(found[start:ends[i]], true) {
			live = append(live, elements[i])
		} else {
			going = append(going, elements[i])
		}
	}
	return going, live, nil
}

// Measure samples the memory of the keys that would be deleted with the elements. If count is set, it counts them as deleted.
func (k *Keys) Measure(ctx context.Context, key, keyType string, elements []cold.Element, count bool) error {
	if len(k.With) == 0 {
		return nil
	}
	var calls []*upstream.Call
	var names []string
	for i, e := range elements {
		inSample := i%(len(elements)/sampled+1) == 0
		if !inSample && !count {
			continue
		}
		for _, name := range k.named(k.With, key, keyType, e) {
			names = append(names, name)
			if inSample {
				calls = append(calls, &upstream.Call{Args: []string{upstream.Spell("memory"), "usage", name}, Key: 2})
			}
		}
	}
	upstream.Run(ctx, k.Conn, calls...) // without it there is only no estimate
	for _, call := range calls {
		if call.Reply.Int > 0 {
			k.samples, k.sampleBytes = k.samples+1, k.sampleBytes+call.Reply.Int
		}
	}
	if !count {
		return nil
	}
	found, err := k.exist(ctx, names)
	k.Deleted += int64(len(slices.DeleteFunc(found, func(exists bool) bool { return !exists })))
	return err
}

// mayReturn reports whether a removed member may be put back. The keys of With are then deleted only after its grace.
func (k *Keys) mayReturn() bool { return len(k.Dangling) > 0 }

// Links returns the links of the first elements, and how many elements that is: as many as one short call can take, and at least one.
// Near says that the script which removes them may act on other keys.
func (k *Keys) Links(key, keyType string, elements []cold.Element, near bool) (links []cold.Link, n int) {
	duty := cold.DeleteKey
	if k.Backup != nil {
		duty = cold.BackUpKey
	}
	slot := keyname.Slot(key)
	add := func(duty cold.Duty, templates []Template, e, kept cold.Element) {
		for _, name := range k.named(templates, key, keyType, e) {
			rule := config.RuleFor(k.Rules, name)
			needsMore := duty != cold.ReturnElement && (k.mayReturn() || rule != nil && (rule.Copies != nil || rule.Archive != nil))
			links = append(links, cold.Link{Debt: cold.Debt{Duty: duty, Type: keyType, Element: kept, Named: name}, Place: n,
				Near: near && !needsMore && (!k.Deployment.Cluster || keyname.Slot(name) == slot)})
		}
	}
	for ; n < len(elements) && len(links) < AtOnce/2; n++ {
		add(cold.ReturnElement, k.Dangling, elements[n], elements[n])
		add(duty, k.With, elements[n], cold.Element{Name: elements[n].Name})
	}
	return links, n
}
