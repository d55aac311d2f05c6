package chunk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"
	"unsafe"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// tripBytes bounds a round trip. A server runs all of a pipeline of reads before it serves anyone else.
const tripBytes = 1 << 20

// perTrip returns how many chunks one round trip moves.
func (m *Manifest) perTrip() int { return min(batch, max(1, tripBytes/m.Size)) }

// A value has megabytes, and one more copy of it would take as long as the rest of a read.
// Neither view is ever written through.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
func asBytes(s string) []byte  { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// errMissing says that a part did not come. Only a primary can tell why.
var errMissing = errors.New("a part is missing")

// Read returns the whole value of a generation. The error is ErrChanged if that has been replaced and
// dropped meanwhile, and errLost if it is the current one but lacks a part.
func (s Store) Read(ctx context.Context, m *Manifest) (string, error) {
	stored, err := s.fetch(ctx, m, 0, m.Stored)
	switch {
	case err != nil:
		return "", err
	case m.Kind != Whole && crc32.Checksum(stored, castagnoli) != m.CRC:
		return "", m.damaged(errors.New("its checksum does not match"))
	case m.Codec == "":
		return asString(stored), nil
	}
	value, err := codecs[m.Codec].unpack(stored, m.Length)
	if err == nil && len(value) != m.Length {
		err = errLength
	}
	if err != nil {
		return "", m.damaged(err)
	}
	return asString(value), nil
}

// readRange is Read for the bytes from from up to to, which lie in the value. Unless that is compressed,
// it fetches only their chunks.
func (s Store) readRange(ctx context.Context, m *Manifest, from, to int) (string, error) {
	if m.Codec == "" && to-from < m.Length {
		piece, err := s.fetch(ctx, m, from, to)
		return asString(piece), err
	}
	value, err := s.Read(ctx, m)
	if err != nil {
		return "", err
	}
	return string(asBytes(value[from:to])), nil // a copy, which does not keep the whole value alive
}

// fetch returns some of the stored bytes.
func (s Store) fetch(ctx context.Context, m *Manifest, from, to int) (stored []byte, err error) {
	if m.Kind == Object {
		stored, err = s.fetchObject(ctx, m, from, to)
	} else {
		stored, err = s.fetchChunks(ctx, m, from, to)
	}
	if errors.Is(err, errMissing) {
		err = s.explainMiss(ctx, m)
	}
	return stored, err
}

func (s Store) fetchChunks(ctx context.Context, m *Manifest, from, to int) ([]byte, error) {
	var stored strings.Builder // which, unlike make, does not clear its memory first
	stored.Grow(to - from)
	for first, end := from/m.Size, (to+m.Size-1)/m.Size; first < end; first += m.perTrip() {
		calls := make([]*upstream.Call, min(m.perTrip(), end-first))
		for j := range calls {
			i := first + j
			if m.Kind == Whole {
				calls[j] = upstream.Keyed("getrange", m.part(keyname.Whole, 0), i*m.Size, (i+1)*m.Size-1)
			} else {
				calls[j] = upstream.Keyed("get", m.part(keyname.Chunk, i))
			}
		}
		if err := s.roundTrip(ctx, calls); err != nil {
			return nil, err
		}
		if err := s.readSpare(ctx, m, first, calls); err != nil {
			return nil, err
		}
		for j, call := range calls {
			at, piece := (first+j)*m.Size, call.Reply.Str
			if piece == "" {
				return nil, errMissing
			}
			if len(piece) != min(m.Size, m.Stored-at) {
				return nil, m.damaged(fmt.Errorf("chunk %d has %d bytes", first+j, len(piece)))
			}
			stored.WriteString(piece[max(0, from-at):min(len(piece), to-at)])
		}
	}
	return asBytes(stored.String()), nil
}

// readSpare replaces the reads of chunks from first on that have found nothing by reads of the spare copy.
func (s Store) readSpare(ctx context.Context, m *Manifest, first int, calls []*upstream.Call) error {
	var again []*upstream.Call
	for j, call := range calls {
		if m.Spare && call.Reply.Str == "" {
			calls[j] = upstream.Keyed("get", m.spare().part(keyname.Chunk, first+j))
			again = append(again, calls[j])
		}
	}
	return s.roundTrip(ctx, again)
}

// roundTrip makes one round trip with chunks.
func (s Store) roundTrip(ctx context.Context, calls []*upstream.Call) error {
	if s.Pace != nil && len(calls) > 0 {
		if err := s.Pace(ctx, len(calls)); err != nil {
			return err
		}
	}
	return upstream.RunAll(ctx, s.Conn, calls...)
}

func (s Store) fetchObject(ctx context.Context, m *Manifest, from, to int) ([]byte, error) {
	if s.Objects == nil {
		return nil, ErrNoObjects
	}
	stored := make([]byte, to-from)
	body, err := s.Objects.GetRange(ctx, m.object(), int64(from), int64(len(stored)))
	if err == nil {
		defer body.Close()
		_, err = io.ReadFull(body, stored)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errMissing
	case err != nil:
		return nil, fmt.Errorf("read the value of %s from %s: %w", keyname.Escape(m.Key), s.Objects, err)
	}
	return stored, nil
}

// explainMiss says why a part of a generation did not come: the value has been replaced, a replica that answered is behind, or the
// part is lost. Only then does it delete the key, as an eviction of a plain string would have.
func (s Store) explainMiss(ctx context.Context, m *Manifest) error {
	found, err := s.Look(ctx, m.Key)
	switch {
	case err != nil:
		return err
	case found.Manifest == nil || found.Manifest.ID != m.ID:
		return form.ErrChanged
	case m.Kind == Object: // a store does not evict, so this client may well have the wrong one
		return resp.ReplyError(fmt.Sprintf("KTBROKEN the value of %s is not in %s as %s; all clients must name the same chunk.offload.store",
			keyname.Escape(m.Key), s.Objects, m.object()))
	}
	// The spare goes only after the chunks are complete, so it is asked first.
	var lacking []string
	var holder node
	for _, each := range slices.Backward(m.copies()) {
		groups := each.dataBatches()
		nodes, err := s.probe(ctx, groups)
		i := slices.IndexFunc(nodes, node.lacks)
		if err != nil || i < 0 {
			return cmp.Or(err, form.ErrChanged) // a replica is behind
		}
		lacking, holder = groups[i], nodes[i]
	}
	if !m.together() {
		if holder.mayBeDeposed() { // its word is good for a miss, but the new primary may have the chunk
			return errLost
		}
		lacking = nil
	}
	// The script looks for the lacking parts again. Other failures do not count, so that a user who may only read still gets a miss.
	if _, _, err := s.change(ctx, m.Key, lacking, "replace", m.ID, "UNLINK", m.Key); errors.Is(err, form.ErrChanged) {
		return form.ErrChanged
	}
	return errLost
}
