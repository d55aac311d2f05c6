// Package cold is the Redis side of archiving and trimming: the scripts that move elements out and back,
// and reading archived fields through. It imports no database driver.
//
// Elements leave in numbered batches. Beside a key, in its slot, stands a hash with its state:
//
//	format, store   the version of this layout, and the store that has the batches
//	owner           the token of the one run that may act; a new run takes it and so stops the last
//	born, last      the first and the latest number drawn here; numbers are never drawn twice
//	drawn           the number of the latest batch, and the primary's run and replication ids when it was drawn
//	seq, receipt    the open batch, and a 0 or 1 for each of its elements so far: whether it left
//	doubt           on a spread key, the end of the elements whose removal may be under way
//	giving, given   the batch that is being restored, and how many of its elements are back
//	through, gen    set if clients read through; gen changes when what the store told them may be stale
//	floor           batches up to this number belong to a key that was deleted
//
// A second hash holds graves: fields that a client has deleted, each with the newest batch that has it.
// The invariants:
//
//  1. A batch is durable in the store, marked pending, before it is opened.
//  2. An element leaves only if it has its batch's value. If all of the key is in its own slot, the same script writes its receipt.
//     On a spread key it needs the batch's Permit, and what the receipt leaves in doubt is looked up after a Revoke.
//  3. A batch is settled, cut down to what its receipt lists, before the next is opened.
//  4. A batch is dropped from the store only once all of it is given back.
//  5. A batch is settled or dropped only once the replicas have what was done with it. Until then a
//     failover may take the key and its state back together, and a step that finds them so is refused.
package cold

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/stamp"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var (
	//go:embed lua
	scripts     embed.FS
	stateScript = upstream.LoadScript(scripts, "stream state give remove")
)

// Keys returns a key, and the names of its state and its graves.
func Keys(key string) []string {
	slot := keyname.Slot(key)
	return []string{key, StateIn(slot, key), prefixIn(slot) + "graves:" + key}
}

// StateIn returns the name that a key's state would have in a slot. It exists only in the key's own.
func StateIn(slot int, key string) string { return prefixIn(slot) + "state:" + key }

func prefixIn(slot int) string { return keyname.ArchivePrefix + keyname.Tag(slot) + "}:" }

// Element is a hash's field and value, a sorted set's member and score, or a set's member.
// A list's item, a string and a DUMP payload are values without a name. A stream's entry is its id, and its fields and values as Words.
type Element struct{ Name, Value string }

// Text returns what stands at a source in an element. A stream's entry reads as a JSON object, with the time in its id for a score.
func (e Element) Text(keyType string, source stamp.Source) string {
	if keyType != "stream" {
		return source.Text(keyType, e.Name, e.Value)
	}
	if source.IsScore() {
		ms, _, _ := strings.Cut(e.Name, "-")
		return ms
	}
	return source.Text("hash", e.Name, entryJSON(e.Value))
}

// State is what the last run has left.
type State struct {
	Born, Seq, Floor int64
	Receipt          string
	Doubt            int
	Giving           int64
	Given            int
	Through          bool
	drawn            string
}

// DrawnIn reports whether Next has drawn a batch's number here in this reign. If so, the state has every step of that batch.
func (s State) DrawnIn(seq int64, reign string) bool { return s.drawn == fmt.Sprint(seq, " ", reign) }

// Errors that callers act on.
var (
	// ErrTaken says that a later run has taken the key over.
	ErrTaken = errors.New("another archive run, restore or backup has taken the key over, and finishes what this one began")
	// ErrBehind says that Redis has forgotten the run's last steps.
	ErrBehind = errors.New("a server has restarted or failed over in the middle of a batch; nothing is lost, so run this again")
	// ErrThrough says that a trim has met a hash whose archived fields clients read through.
	ErrThrough = errors.New("clients read its old fields through from an archive, and would get an archived value in place of a trimmed one; use keytamer archive run")
)

// Run is the right to move one key's elements, until another Run takes it. A step fails with
// form.ErrChanged if the key is of another type or in another form, or if it would overwrite a string.
type Run struct {
	State // as it was found, but for the Seq of a batch that it opens
	conn  upstream.Conn
	keys  []string
	token string
}

// Take begins a run. Unless force is set, it refuses a key that is tied to another store.
func Take(ctx context.Context, conn upstream.Conn, key, store string, force bool) (*Run, error) {
	r := &Run{conn: conn, keys: Keys(key), token: rand.Text()}
	reply, err := r.step(ctx, "take", store, force)
	fields := map[string]string{}
	for i := 0; i+1 < len(reply.Elems); i += 2 {
		fields[reply.Elems[i].Str] = reply.Elems[i+1].Str
	}
	switch {
	case errors.Is(err, ErrTaken) && fields["format"] != "1":
		return nil, fmt.Errorf("its archive has format %.8q, and this keytamer reads format 1; upgrade it", fields["format"])
	case errors.Is(err, ErrTaken):
		return nil, fmt.Errorf("it is read through from %s, or a run into that store is unfinished; use that store, or add --force if this is the same under another name",
			keyname.Escape(fields["store"]))
	}
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(fields[name], 10, 64) // a missing field is 0
		return n
	}
	r.State = State{Born: number("born"), Seq: number("seq"), Floor: number("floor"), Receipt: fields["receipt"], Doubt: int(number("doubt")),
		Giving: number("giving"), Given: int(number("given")), Through: fields["through"] != "", drawn: fields["drawn"]}
	return r, err
}

func (r *Run) call(verb string, args ...any) *upstream.Call {
	call := stateScript.Call(r.keys, verb, r.token, args)
	call.Write = true
	return call
}

// outcome reads a reply of state.lua.
func outcome(reply resp.Value, err error) (value resp.Value, _ error) {
	if err != nil {
		return value, err
	}
	if len(reply.Elems) > 1 {
		value = reply.Elems[1]
	}
	return value, [...]error{nil, ErrTaken, form.ErrChanged, ErrBehind, ErrThrough}[reply.Elems[0].Int]
}

func (r *Run) step(ctx context.Context, verb string, args ...any) (resp.Value, error) {
	return outcome(upstream.Ask(ctx, r.conn, r.call(verb, args...)))
}

// runOnKey runs a script that acts on the named elements of a key, in the form that the client knows the key to have.
func runOnKey(c *form.Client, key, keyType string, names []string, script *upstream.Call) (resp.Value, error) {
	route := c.Route(key)
	if route == nil {
		return upstream.Ask(c.Ctx, c.Conn, script)
	}
	if runner, ok := route.Form().(form.ScriptRunner); ok && route.Type() == keyType {
		return runner.RunScript(c, key, names, script)
	}
	return resp.Value{}, form.ErrChanged
}

// onElements runs a verb that acts on elements. It takes the end of a list and three arguments of its own.
func onElements(c *form.Client, keys []string, verb, token, keyType string, own [4]string, elements []Element, more []string) (resp.Value, error) {
	const head = 8
	n := len(elements)
	args := make([]string, head+2*n, head+2*n+len(more))
	copy(args, []string{verb, token, keyType, own[0], own[1], own[2], own[3], strconv.Itoa(n)})
	for i, e := range elements {
		args[head+i], args[head+n+i] = e.Name, e.Value
	}
	call := stateScript.CallWords(keys, append(args, more...))
	call.Write = true
	return runOnKey(c, keys[0], keyType, args[head:head+n], call)
}

func (r *Run) do(ctx context.Context, verb string, args ...any) error {
	_, err := r.step(ctx, verb, args...)
	return err
}

// Check fails if another run has taken the key over.
func (r *Run) Check(ctx context.Context) error { return r.do(ctx, "check") }

// Next draws a number for a batch. It is the server's time in microseconds, unless that is not above the given one.
// Reign is any text that a failover or a restart of the key's primary changes.
func (r *Run) Next(ctx context.Context, above int64, reign string) (int64, error) {
	reply, err := r.step(ctx, "next", above, reign)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(reply.Str, 10, 64)
}

// Open begins the receipt of a batch. If r.Through is set, clients read the batches up to it through.
func (r *Run) Open(ctx context.Context, seq int64) error {
	r.Seq = seq
	return r.do(ctx, "open", seq, r.Through)
}

// Note is for removals that cannot write their own receipt. It adds flags at a place of the
// receipt, and says that elements before the place doubt may be about to leave.
func (r *Run) Note(ctx context.Context, place int, flags string, doubt int) error {
	return r.do(ctx, "note", flags, doubt, fmt.Sprint(r.Seq, place))
}

// Give adds those elements of batch seq that the key lacks, and records that they are done after the given ones.
// If that creates the key, it gets the TTL, unless that is 0.
func (r *Run) Give(c *form.Client, keyType, end string, seq int64, given int, ttlMs int64, elements []Element) (added int64, err error) {
	reply, err := outcome(onElements(c, r.keys, "give", r.token, keyType, [4]string{end, fmt.Sprint(ttlMs), fmt.Sprint(seq, given, r.Floor)}, elements, nil))
	return reply.Int, err
}

// Level gives forget some graves at a time, each a field and a batch's number, and then removes them.
func (r *Run) Level(ctx context.Context, forget func(graves []Element) error) error {
	return upstream.Scan(func(cursor string) (resp.Value, error) {
		return upstream.Ask(ctx, r.conn, upstream.Keyed("hscan", r.keys[2], cursor, "count", 128))
	}, func(items []string) error {
		var graves []Element
		for pair := range slices.Chunk(items, 2) {
			graves = append(graves, Element{pair[0], pair[1]})
		}
		if len(graves) == 0 {
			return nil
		}
		if err := forget(graves); err != nil {
			return err
		}
		return r.do(ctx, "level", items)
	})
}

// Release ends a run that leaves no batch half done. The state stays only if r.Through is set.
func (r *Run) Release(ctx context.Context) error { return r.do(ctx, "release", r.Through) }
