// Package memory predicts what MEMORY USAGE key SAMPLES 0 answers for a key that a
// server has just loaded from a dump. It follows the structures of 64-bit builds
// with jemalloc. Where a server draws lots (skiplist levels, hash collisions) it
// gives the expected value.
package memory

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Server is a product and its version. The zero Server is unknown.
type Server struct {
	Valkey       bool
	Major, Minor int
}

// ParseServer reads a version such as "7.4.7", "redis-8.8" or "Valkey 9.1".
func ParseServer(text string) (Server, error) {
	version, valkey := strings.CutPrefix(strings.ToLower(strings.TrimSpace(text)), "valkey")
	version = strings.TrimLeft(strings.TrimPrefix(version, "redis"), " -:v")
	parts := append(strings.Split(version, "."), "0")
	major, majorErr := strconv.ParseUint(parts[0], 10, 8)
	minor, minorErr := strconv.ParseUint(parts[1], 10, 8)
	if majorErr != nil || minorErr != nil || major == 0 {
		return Server{}, fmt.Errorf("%q is no server version; write it like redis-7.4 or valkey-9.1", text)
	}
	return Server{Valkey: valkey, Major: int(major), Minor: int(minor)}, nil
}

// ServerOf returns the server that the fields of INFO server describe, or the zero Server.
func ServerOf(info map[string]string) Server {
	text := info["redis_version"]
	if version := info["valkey_version"]; version != "" {
		text = "valkey-" + version
	}
	server, _ := ParseServer(text) // unknown is an answer
	return server
}

func (s Server) String() string {
	if s.Valkey {
		return fmt.Sprintf("Valkey %d.%d", s.Major, s.Minor)
	}
	return fmt.Sprintf("Redis %d.%d", s.Major, s.Minor)
}

// Since reports whether the version is this one or a later one.
func (s Server) Since(major, minor int) bool {
	return s.Major > major || s.Major == major && s.Minor >= minor
}

// Options describe the server to model. The zero value is a recent Redis with its defaults.
type Options struct {
	Server     Server
	Thresholds Thresholds
	// Coarse says that the allocator rounds to 16 bytes, as the system jemalloc in
	// Debian's and Ubuntu's packages does. The jemalloc that the servers ship rounds to 8.
	Coarse bool
}

// Model knows one server's structures and settings. It is safe for concurrent use.
type Model struct {
	layout
	limits
	round int64 // the allocator's smallest step, less one

	shortStrings [256]int64 // what anySDS returns, by length
}

// New returns the model of a server.
func New(opts Options) *Model {
	m := &Model{layout: layoutOf(opts.Server), limits: opts.Thresholds.limits(), round: 7}
	if opts.Coarse {
		m.round = 15
	}
	for n := range m.shortStrings {
		m.shortStrings[n] = m.anySDS(int64(n))
	}
	return m
}

// Server returns the version whose structures the model follows: the one asked for, or the nearest known.
func (m *Model) Server() Server { return m.server }

// GuessesTrees reports whether MEMORY USAGE counts a flat sum for each node of a stream's trees, which is several times too much.
func (m *Model) GuessesTrees() bool { return !m.weighedTrees }

// Kind is a value's type, as TYPE names it.
type Kind string

// The kinds of value that the model knows.
const (
	String Kind = "string"
	List   Kind = "list"
	Set    Kind = "set"
	Zset   Kind = "zset"
	Hash   Kind = "hash"
	Stream Kind = "stream"
	Array  Kind = "array"
)

// Shape describes a hash, set or zset by its means.
type Shape struct {
	Kind       Kind
	KeyBytes   int64 // the length of the key's name
	Elements   int64
	NameBytes  int64 // the mean length of a field's name, or of a member
	ValueBytes int64 // the mean length of a field's value
	Integers   bool  // the members of a set are all integers
}

// Estimate returns the memory and the encoding of a collection whose elements all have
// the mean size. One element over a threshold can make the real key a table where
// this says listpack.
func (m *Model) Estimate(shape Shape) (bytes int64, encoding string) {
	name, value := Element{Size: shape.NameBytes}, Element{Size: shape.ValueBytes}
	if shape.Integers {
		name.Int, _ = strconv.ParseInt(strings.Repeat("5", int(min(max(name.Size, 1), 19))), 10, 64) // a middling number of that length
		name.IsInt = true
	}
	meter := NewMeter(m)
	meter.Begin(shape.Kind, shape.Elements)
	switch shape.Kind {
	case Hash:
		meter.Field(name, value, 0)
	case Zset:
		meter.Scored(name, 1<<31) // as wide as a timestamp
	default:
		meter.Member(name)
	}
	meter.repeat(shape.Elements)
	return meter.End(shape.KeyBytes, false)
}

// PackedLimits returns the most elements, and the longest name, value or member, with which
// a collection keeps a compact encoding. Both are 0 if the server has none for it.
func (m *Model) PackedLimits(kind Kind, integers bool) (elements, width int64) {
	switch {
	case kind == Hash:
		return m.hashEntries, m.hashValue
	case kind == Zset:
		return m.zsetEntries, m.zsetValue
	case kind == Set && integers:
		return m.intsetEntries, math.MaxInt64
	case kind == Set && m.bareListpack:
		return m.setEntries, m.setValue
	}
	return 0, 0
}

// Unpacked returns the model of the same server, with no hash, set or zset in a compact encoding.
func (m *Model) Unpacked() *Model {
	unpacked := *m
	unpacked.hashEntries, unpacked.setEntries, unpacked.zsetEntries, unpacked.intsetEntries = 0, 0, 0, 0
	return &unpacked
}
