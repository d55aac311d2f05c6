package keyname

import (
	"slices"
	"strconv"
	"strings"
)

// OwnPrefix starts the name of every key that keytamer creates.
const OwnPrefix = "kt:"

// AnchorMagic starts the value of an anchor: the string that stands at a split
// key's own name. The format version and JSON follow it.
const AnchorMagic = "\x00keytamer-split:"

// ListMagic starts the anchor of a list that is cut into segments. The format version follows it.
const ListMagic = AnchorMagic + "list"

// ManifestField is the only field of a manifest: the hash that stands at a chunked string's own name.
const ManifestField = "\x00keytamer-chunks"

// IndexSets is how many sets list the split keys. They may list more; gc rebuilds them.
const IndexSets = 256

// Index returns the name of the set that lists the split keys with this hash.
func Index(hash uint32) string { return OwnPrefix + "index:" + strconv.Itoa(int(hash%IndexSets)) }

// Expiring is the name of the sorted set by which the parts of expired keys are found.
const Expiring = OwnPrefix + "expiry"

// ArchivePrefix starts the names of a key's archive state and graves. A tag, "}:", their kind, ":" and the key follow it.
const ArchivePrefix = OwnPrefix + "archive:{"

// ScriptText returns the name of the string in which doors leave the text of an application's script for one another.
func ScriptText(digest string) string { return OwnPrefix + "script:" + strings.ToLower(digest) }

// Role says what a part of a split key holds.
type Role byte

// The parts of a split key.
const (
	Control     Role = 'g'
	Journal     Role = 'j'
	Bucket      Role = 'b'
	Chunk       Role = 'c' // some bytes of a string
	Generations Role = 'l' // the generations of a chunked string
	Segment     Role = 's' // some elements of a list
	Whole       Role = 'w' // the original string or list, or the one that it is merged into
)

// HoldsData reports whether a part holds some of the key's content.
func (r Role) HoldsData() bool { return r == Bucket || r == Chunk || r == Segment || r == Whole }

// Part is the name of one physical key of a split key:
//
//	kt:{tag}:layout:b12:profile:1
type Part struct {
	Tag    string // hashes to the lane's slot
	Layout string // the layout's id
	Role   Role
	Number int    // the lane of a control key or journal, or which bucket, chunk or segment
	Key    string // the logical key
}

func (p Part) String() string {
	var short [128]byte
	return string(p.Append(short[:0]))
}

// Append appends the name to dst.
func (p Part) Append(dst []byte) []byte {
	dst = append(append(append(dst, OwnPrefix+"{"...), p.Tag...), "}:"...)
	dst = append(append(dst, p.Layout...), ':', byte(p.Role))
	return append(append(strconv.AppendInt(dst, int64(p.Number), 10), ':'), p.Key...)
}

// ParsePart reports whether name is a part of a split key, and which.
func ParsePart(name string) (Part, bool) {
	rest, ok := strings.CutPrefix(name, OwnPrefix+"{")
	if !ok {
		return Part{}, false
	}
	tag, rest, _ := strings.Cut(rest, "}:")
	layout, rest, _ := strings.Cut(rest, ":")
	label, key, ok := strings.Cut(rest, ":")
	if !ok || len(label) < 2 {
		return Part{}, false
	}
	number, err := strconv.ParseUint(label[1:], 10, 31)
	role := Role(label[0])
	if err != nil || role != Control && role != Journal && role != Generations && !role.HoldsData() {
		return Part{}, false
	}
	return Part{Tag: tag, Layout: layout, Role: role, Number: int(number), Key: key}, true
}

// IsOwn reports whether name is one of keytamer's keys: a part of a split key,
// a read copy, a job, the index of split keys or a client's report.
func IsOwn(name string) bool {
	rest, ok := strings.CutPrefix(name, OwnPrefix)
	if !ok {
		return false
	}
	kind, _, _ := strings.Cut(rest, ":")
	if slices.Contains([]string{"job", "index", "client", "copy", "archive", "script"}, kind) || rest == "clients" || name == Expiring {
		return true
	}
	_, ok = ParsePart(name)
	return ok
}
