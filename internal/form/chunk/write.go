package chunk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// KeepTTL is the kind of expiry that leaves a key's deadline as it is.
const KeepTTL form.ExpiryKind = "keep"

// errLate is the outcome of a write that has not taken effect.
const errLate = resp.ReplyError("TRYAGAIN keytamer: the chunks took too long to write, or a failover or an eviction took some meanwhile, and the command has not run")

// Lease is how long a writer has, besides a second for each megabyte. Then others may drop its chunks.
const Lease = time.Minute

// Write is a SET of a large value.
type Write struct {
	Key, Value string
	// Rule has its defaults filled in. Its Placement is Together unless the servers are a cluster.
	Rule config.Chunk
	// Condition is NX, XX or empty.
	Condition string
	Expiry    form.Expiry
	// Over, unless nil, is what must still stand at the key, or else the error is ErrChanged. If it has
	// no manifest, any plain string or none will do, and Set returns that.
	Over *Found
	// Lease replaces the package's, unless it is zero.
	Lease time.Duration
}

// isOffloaded reports whether the value goes to an object store.
func (w *Write) isOffloaded() bool {
	return w.Rule.Offload != nil && len(w.Value) > int(w.Rule.Offload.Over)
}

// SizeFor returns how long a rule's chunks are. A server puts a header before a string, and its allocator rounds the sum up to a power of
// two or a quarter step between those. A chunk of exactly 64 KB would take 80, so a size that is a power of two leaves room for the header.
func SizeFor(rule config.Chunk) int {
	const header = 16
	size := int(rule.Size)
	if size&(size-1) != 0 || rule.Size <= config.KB {
		return size
	}
	return size - header
}

// describe returns the manifest for a value, and the bytes to store.
func describe(w *Write) (*Manifest, string) {
	m := &Manifest{Key: w.Key, ID: newID(), Length: len(w.Value), Size: SizeFor(w.Rule), Origin: []byte(w.Key)}
	m.keepTogether()
	stored := w.Value
	if packed := compress(w.Rule.Compress, asBytes(stored)); packed != nil {
		stored, m.Codec = asString(packed), w.Rule.Compress
	}
	m.Stored, m.CRC = len(stored), crc32.Checksum(asBytes(stored), castagnoli)
	switch {
	case w.isOffloaded():
		m.Kind = Object
	case w.Rule.Placement == config.Spread || w.Rule.Placement == "" && m.Count() >= SpreadFrom:
		m.Slot, m.Lanes = rand.IntN(keyname.Slots), min(m.Count(), maxLanes)
	}
	return m, stored
}

// Set stores a value as a new generation, and returns whether the condition held. It enters the generation in the
// key's list, writes the parts, and then commits: one script checks that the entry still stands, and swaps the manifest in.
func (s Store) Set(ctx context.Context, w Write) (done bool, old resp.Value, err error) {
	if len(w.Value) > maxLength {
		return false, old, resp.ReplyError("ERR string exceeds maximum allowed size (512MB)")
	}
	m, stored := describe(&w)
	s.placeForReplicas(ctx, m)
	condition := w.Condition
	if w.Over != nil {
		condition = "" // the commit is to tell what was there
	}
	cover, begun, err := s.begin(ctx, m, w.Lease, condition, w.Expiry)
	if !begun {
		return false, old, err
	}
	defer func() {
		if !done {
			s.abandon(ctx, m)
		}
	}()
	for _, each := range m.copies() {
		if err := s.put(ctx, each, stored, cover); err != nil {
			return false, old, err
		}
	}
	parts, history, err := s.commitChecks(ctx, m)
	if err != nil {
		return false, old, err
	}
	var expected []string
	if w.Over != nil {
		expected = []string{cmp.Or(w.Over.Manifest, new(Manifest)).ID}
	}
	for {
		code, values, err := s.change(ctx, m.Key, parts, "commit", m.ID, cover, history, w.Condition, string(w.Expiry.Kind), w.Expiry.Ms, expected)
		if err != nil || code != codeShort {
			return err == nil && code == codeOK, values[1], err
		}
		// The deadline has moved since the write began, as a relative one does, and the chunks must outlive it.
		cover = values[0].Int
		if err := s.prolong(ctx, m, cover); errors.Is(err, errLost) {
			return false, old, errLate
		} else if err != nil {
			return false, old, err
		}
	}
}

// setPlain is Set that stores one plain string. It takes the expiry as the options of SET.
func (s Store) setPlain(ctx context.Context, w Write, expiry []string) (done bool, old resp.Value, err error) {
	args := append([]string{w.Key, w.Value}, expiry...)
	if w.Over != nil && w.Over.Manifest != nil {
		err = s.Replace(ctx, w.Over.Manifest, append([]string{"SET"}, args...)...)
		return err == nil, old, err
	}
	if w.Condition != "" {
		args = append(args, w.Condition)
	}
	if w.Over != nil {
		args = append(args, "get")
	}
	call := upstream.Keyed("set", args)
	call.Write = true
	reply, err := upstream.Ask(ctx, s.Conn, call)
	switch {
	case reply.Is("WRONGTYPE"):
		return false, old, form.ErrChanged
	case err != nil:
		return false, old, err
	}
	_ = s.Collect(ctx, w.Key) // the command has run, and what is not collected now stays in the generation list
	if w.Over == nil {
		return reply.Kind != resp.Null, old, nil
	}
	existed := reply.Kind != resp.Null
	return w.Condition == "" || existed == (w.Condition == "XX"), reply, nil
}

// commitChecks returns what lets a commit tell that no failover has taken a chunk out of the key's slot since it was written. The commit
// looks for the first batch of chunks itself. The others are looked for here, and the commit checks that the server's history is still the same.
func (s Store) commitChecks(ctx context.Context, m *Manifest) (parts []string, history string, err error) {
	if m.Spare {
		m = m.spare()
	}
	if !m.together() {
		return nil, "", nil
	}
	groups := m.dataBatches()
	nodes, err := s.probe(ctx, groups[1:])
	for _, n := range nodes {
		history = nodes[0].history
		if n.lacks() || n.history != history {
			return nil, "", errLate
		}
	}
	return groups[0], history, err
}

// begin enters a generation in the generation list, and returns until when its parts are to live.
// It moves the generation into the key's slot if the generation list has no room for another outside it.
func (s Store) begin(ctx context.Context, m *Manifest, lease time.Duration, condition string, e form.Expiry) (cover int64, begun bool, err error) {
	lease = cmp.Or(lease, Lease+time.Duration(m.Stored>>20)*time.Second)
	code, values, err := s.script(ctx, m.Key, nil, "begin", m.ID, m.body(), lease, condition, string(e.Kind), e.Ms)
	if code == codeCrowded {
		m.keepTogether()
		return s.begin(ctx, m, lease, condition, e)
	}
	return values[0].Int, err == nil && code == codeOK, err
}

// abandon drops a generation unless it was committed, and keeps a commit that is still on its way from succeeding.
func (s Store) abandon(ctx context.Context, m *Manifest) {
	if ctx.Err() != nil { // the caller's time is up, but a short try spares the server a minute of dead chunks
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 250*time.Millisecond)
		defer cancel()
	}
	_, _, _ = s.change(ctx, m.Key, nil, "abandon", m.ID, m.body()) // if it fails, the generation goes when its lease is over
}

// fillScript writes a piece into a Whole, and ticks it off in the control key: a failover may forget some pieces and not
// the later ones. A Whole that has been dropped or evicted must not come back with holes either.
var fillScript = upstream.NewScript(`if redis.call('EXISTS', KEYS[2]) == 0 then return 0 end
redis.call('SETRANGE', KEYS[2], ARGV[2], ARGV[3])
return redis.call('SETRANGE', KEYS[1], ARGV[1], '+')`)

func (s Store) put(ctx context.Context, m *Manifest, stored string, cover int64) error {
	switch {
	case m.Kind == Object && s.Objects == nil:
		return ErrNoObjects
	case m.Kind == Object:
		if err := s.Objects.Put(ctx, m.object(), strings.NewReader(stored), int64(len(stored))); err != nil {
			return fmt.Errorf("write the value of %s to %s: %w", keyname.Escape(m.Key), s.Objects, err)
		}
		return nil
	}
	for first := 0; first < m.Count(); first += m.perTrip() {
		calls := make([]*upstream.Call, min(m.perTrip(), m.Count()-first))
		for j := range calls {
			i := first + j
			piece := stored[i*m.Size : min((i+1)*m.Size, len(stored))]
			if m.Kind == Whole {
				calls[j] = fillScript.Call(m.batches()[0], i, i*m.Size, piece)
			} else {
				calls[j] = setChunk(m.part(keyname.Chunk, i), piece, cover)
			}
		}
		if err := s.roundTrip(ctx, calls); err != nil {
			return err
		}
	}
	return nil
}

func setChunk(name, piece string, cover int64) *upstream.Call {
	if cover == 0 {
		return upstream.Keyed("set", name, piece)
	}
	return upstream.Keyed("set", name, piece, "pxat", cover)
}
