// Package chunk is the stored form of a large string. docs/reference/formats.md describes it.
//
// A value is written as a generation of immutable parts under a fresh id, and then
// a manifest that names them is swapped in at the key. The invariants:
//
//  1. A generation is in the key's generation list before any of its parts exists, and it is published
//     only while its entry there says that it is being written.
//  2. Parts are dropped only after that entry has said otherwise, which is final.
//  3. The parts of the current generation expire after its manifest.
//  4. Anything may replace or delete a manifest. The generation list still tells what to collect.
//
// A failover takes one node back in time, and the manifest with the parts in its own slot goes back as one. For the others:
//
//  5. A spread generation has a spare copy in the key's slot, until the replicas of all its nodes have its chunks.
//  6. Parts outside the key's slot are dropped, and any part gets a nearer deadline, only once the
//     manifest's replicas have seen why. A primary that was deposed never hears that they have.
//  7. Parts in the key's slot are dropped by a script that looks at the generation list itself.
//
// Nothing waits for a replica. While one is far behind, new generations stay in the key's slot, which bounds what 5 and 6 keep.
package chunk

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/keyname"
)

const (
	// Version is the version of the stored format: the manifest, the generation list and the names of the parts.
	Version = 1
	// maxLength is the longest value, as in Redis.
	maxLength = 512 << 20
	// SpreadFrom is from how many chunks a value spreads over a cluster.
	SpreadFrom = 50

	maxLanes = 16
	// batch is the most chunks that one script or one UNLINK names.
	batch = 128
	// generationsID stands for the layout in the name of a generation list.
	generationsID = "all"
	idLength      = 16
	// spareSuffix follows a generation's id in the names of its spare copy.
	spareSuffix = "s"
)

// Kind says where the bytes of a generation are.
type Kind string

// The kinds.
const (
	Chunks Kind = "chunks"
	// Whole is a plain string under a private name, on its way into chunks or out of them. It has no checksum.
	Whole Kind = "whole"
	// Object is in an object store.
	Object Kind = "object"
)

// Manifest describes one generation of a value. It is stored in the field keyname.ManifestField of a hash:
//
//	"1" SP id SP epoch SP cover SP JSON
//
// Scripts change the two numbers, and nothing changes the JSON.
type Manifest struct {
	Key string `json:"-"`
	ID  string `json:"-"`

	Kind   Kind   `json:"kind"`
	Length int    `json:"length"`          // of the value
	Stored int    `json:"stored"`          // after compression
	Codec  string `json:"codec,omitempty"` // empty if it is not compressed
	CRC    uint32 `json:"crc"`             // CRC-32C of the stored bytes
	Size   int    `json:"size"`            // of every chunk but the last
	// Chunk i is in lane i mod Lanes. The lanes lie evenly over all slots, the first in Slot.
	Slot  int `json:"slot"`
	Lanes int `json:"lanes"`
	// Spare says that it was written with a copy in the key's slot, which may be gone by now.
	Spare bool `json:"spare,omitempty"`
	// Origin is the key that it was written for, after which its parts are named. Earlier versions did not record it.
	Origin []byte `json:"origin,omitempty"`

	epoch int64 // counts how often the chunks' deadline has come nearer
	cover int64 // until when the chunks are known to live; 0 is for ever
}

func newID() string { return strings.ToLower(rand.Text()[:idLength]) }

// Parse reads the text of the manifest at key.
func Parse(key, text string) (*Manifest, error) {
	fields := strings.SplitN(text, " ", 5)
	if fields[0] != strconv.Itoa(Version) || len(fields) != 5 {
		return nil, fmt.Errorf("%s is chunked in format %.8q, and this keytamer reads format %d; upgrade it", keyname.Escape(key), fields[0], Version)
	}
	m, err := parseBody(key, fields[1], fields[4])
	if err != nil {
		return nil, err
	}
	var epochErr, coverErr error
	m.epoch, epochErr = strconv.ParseInt(fields[2], 10, 64)
	if m.cover, coverErr = strconv.ParseInt(fields[3], 10, 64); epochErr != nil || coverErr != nil {
		return nil, m.damaged(errors.Join(epochErr, coverErr))
	}
	return m, nil
}

func parseBody(key, id, body string) (*Manifest, error) {
	m := &Manifest{Key: key, ID: id}
	if err := json.Unmarshal([]byte(body), m); err != nil {
		return nil, m.damaged(err)
	}
	_, known := codecs[m.Codec]
	switch {
	case !slices.Contains([]Kind{Chunks, Whole, Object}, m.Kind) || !known && m.Codec != "":
		return nil, m.damaged(fmt.Errorf("its kind %.20q or codec %.20q is unknown", m.Kind, m.Codec))
	case m.Stored < 1 || m.Stored > m.Length || m.Length > maxLength || m.Codec == "" && m.Stored != m.Length,
		m.Size < int(config.KB) || m.Size > int(config.MB), m.Slot < 0 || m.Slot >= keyname.Slots || m.Lanes < 1 || m.Lanes > maxLanes:
		return nil, m.damaged(errors.New("its numbers are out of range"))
	}
	return m, nil
}

func (m *Manifest) body() string {
	body, _ := json.Marshal(m) // it has only numbers and words
	return string(body)
}

// Count returns the number of chunks, or of the pieces in which a Whole is read.
func (m *Manifest) Count() int { return (m.Stored + m.Size - 1) / m.Size }

func (m *Manifest) part(role keyname.Role, i int) string {
	slot := (m.Slot + i%m.Lanes*(keyname.Slots/m.Lanes)) % keyname.Slots
	return keyname.Part{Tag: keyname.Tag(slot), Layout: m.ID, Role: role, Number: i, Key: m.origin()}.String()
}

func (m *Manifest) origin() string { return cmp.Or(string(m.Origin), m.Key) }

// Moved reports whether the manifest was renamed or copied to its key. It can be read, but its parts are another key's; see Store.Reclaim.
func (m *Manifest) Moved() bool { return m.origin() != m.Key }

// together reports whether all parts are in the key's slot.
func (m *Manifest) together() bool {
	return m.Kind != Object && m.Lanes == 1 && m.Slot == keyname.Slot(m.origin())
}

// keepTogether places a generation that has not been written yet in its key's slot.
func (m *Manifest) keepTogether() {
	m.Kind, m.Slot, m.Lanes, m.Spare = Chunks, keyname.Slot(m.origin()), 1, false
}

// spare describes the spare copy.
func (m *Manifest) spare() *Manifest {
	spare := *m
	spare.keepTogether()
	spare.ID += spareSuffix
	return &spare
}

// copies returns the generation itself, and its spare copy if it was given one.
func (m *Manifest) copies() []*Manifest {
	if m.Spare {
		return []*Manifest{m, m.spare()}
	}
	return []*Manifest{m}
}

func (m *Manifest) object() string { return "strings/" + m.ID }

// batches returns the names of the generation's keys in groups of one slot. Each group starts with its control key,
// which exists only once the deadline has come nearer.
func (m *Manifest) batches() (groups [][]string) {
	switch m.Kind {
	case Whole:
		return [][]string{{m.part(keyname.Control, 0), m.part(keyname.Whole, 0)}}
	case Object:
		return nil
	}
	for lane := range m.Lanes {
		for i, n := lane, 0; i < m.Count(); i, n = i+m.Lanes, n+1 {
			if n%batch == 0 {
				groups = append(groups, []string{m.part(keyname.Control, i)})
			}
			groups[len(groups)-1] = append(groups[len(groups)-1], m.part(keyname.Chunk, i))
		}
	}
	return groups
}

// dataBatches is batches without the control keys.
func (m *Manifest) dataBatches() [][]string {
	groups := m.batches()
	for i := range groups {
		groups[i] = groups[i][1:]
	}
	return groups
}

// Generations returns the name of the hash that lists a key's generations. It is in the key's slot.
func Generations(key string) string { return own(key, keyname.Generations) }

func own(key string, role keyname.Role) string {
	return keyname.Part{Tag: keyname.Tag(keyname.Slot(key)), Layout: generationsID, Role: role, Key: key}.String()
}
