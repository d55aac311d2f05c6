// Package command has what keytamer knows of Redis's commands.
//
// The table in table.go needs no server, since managed services may refuse COMMAND. A test checks it against the
// reply of every supported server. The proxy must turn away exactly what its own server would, so it also reads a Listing.
package command

import (
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// Spec is one command's row of the table. It never changes.
type Spec struct {
	// Name is in lower case. It is empty for a command that the table lacks.
	Name string
	// Arity is as COMMAND gives it: with the name, and negative for "at least". It is 0 if the table does not say.
	Arity int
	// Type is that of its keys, as TYPE names it. It is empty if they may have any.
	Type string
	// Reply is the kind of its reply in RESP3, where a script or RESP2 would lose that. Otherwise it is zero.
	Reply resp.Kind
	// Values is set for the usual writes, whose arguments show what they store.
	Values *Values

	keys   *layout // nil if it has one key, which comes first
	access access
	traits Trait
}

// access says whether a command changes its keys, and in which of them it stores something.
type access int

const (
	mayStore     access = iota // nobody can tell, as with a script
	reads                      // it changes nothing
	removes                    // it may remove from its keys or change their TTLs
	stores                     // in its first key
	storesSecond               // in its second key
	storesEach
)

// Trait is a fact about a command. Traits can be joined with |.
type Trait uint32

// The traits.
const (
	// Element says that the argument after the key is a field or a member.
	Element Trait = 1 << iota
	// ReadsPart says that its reply is some of the key.
	ReadsPart
	// ReadsAll says that its reply is all of the key.
	ReadsAll
	// OneValue says that its reply has at most one stored value, unless it is given a count, and NoValue that it has none.
	OneValue
	NoValue
	// Range says that the two arguments after the key are the ends of a range, which may take in every element.
	Range
	// Traverses says that it goes through every element, at once or page by page.
	Traverses
	// Ordered says that it depends on the order of a sorted set.
	Ordered
	// Script says that it runs a script or a function.
	Script
	// Shareable says that its reply depends on nothing but the content of its one key, so a cache may keep it.
	Shareable
	// TakesString says that it reads, changes or replaces a key that holds any string, where others fail with WRONGTYPE.
	TakesString
	// NoScript says that a script cannot run it, or would change its reply.
	NoScript
	// Everyday says that applications send it all the time, to keys of every kind.
	Everyday
	// Replaces says that it may overwrite or delete its keys, whatever they hold.
	Replaces
	// Random says that it picks elements at random, as a scan does to measure a key.
	Random
	// EachKey says that it acts on each of its keys apart, and replies with how many there were.
	EachKey
	// Blocks says that the server may hold it back until another client acts.
	Blocks
	// Wipes says that it has no keys, and yet may change any.
	Wipes
)

// index holds every row by a hash of its name. The hook looks each command up, and would feel the cost of a map.
var index = func() (index [2048]*Spec) {
	for _, row := range table {
		for name := range strings.FieldsSeq(row.Name) {
			at := hash(name)
			for index[at%uint(len(index))] != nil {
				at++
			}
			row.Name = name
			index[at%uint(len(index))] = new(row)
		}
	}
	return index
}()

func hash(name string) uint {
	n := len(name)
	const lower = 0x20
	return uint(n)*977 + uint(name[0]|lower)*389 + uint(name[n/2]|lower)*61 + uint(name[n-1]|lower)*7
}

var unknown = new(Spec)

// Lookup returns the row of a command, by its name in any case. It does not allocate. A command that the table lacks, such as a
// module's, is taken to have one key, which comes first and in which it may store something.
func Lookup(name string) *Spec {
	if name == "" {
		return unknown
	}
	for at := hash(name); ; at++ {
		switch spec := index[at%uint(len(index))]; {
		case spec == nil:
			return unknown
		case spec.Name == name, len(spec.Name) == len(name) && strings.EqualFold(spec.Name, name):
			return spec
		}
	}
}

// All returns every row, in the order of their names.
func All() []*Spec {
	all := slices.DeleteFunc(slices.Clone(index[:]), func(s *Spec) bool { return s == nil })
	slices.SortFunc(all, func(a, b *Spec) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Has reports whether the command has any of the given traits.
func (s *Spec) Has(traits Trait) bool { return s.traits&traits != 0 }

// Writes is false only for a command that is known to change nothing.
func (s *Spec) Writes() bool { return s.access != reads }

// Fits reports whether the command takes so many words, its name included.
func (s *Spec) Fits(words int) bool { return words == s.Arity || s.Arity <= 0 && words >= -s.Arity }

// ReadsWhole reports whether a call asks for every element of one collection.
func (s *Spec) ReadsWhole(args []string) bool {
	if !s.Has(Range) {
		return s.Has(ReadsAll) && s.keys == nil && (s.Type == "hash" || s.Type == "set")
	}
	if len(args) < 4 || HasOption(args, 4, "limit", "count") {
		return false
	}
	open := func(end string) bool { return IsOneOf(end, "-", "+", "-inf", "+inf", "inf") }
	return args[2] == "0" && args[3] == "-1" && !strings.Contains(s.Name, "by") || open(args[2]) && open(args[3])
}

// Effect is what a command is known to do to one of its keys.
type Effect int

const (
	// Unknown is for a command that may or may not store something, as a script, or that the table lacks.
	Unknown Effect = iota
	// Leaves says that the command stores nothing in the key. It may read it, remove from it or change its TTL.
	Leaves
	// Stores says that the command creates the key or stores something in it.
	Stores
)

// EffectOn returns what a call does to the nth of its keys, counted from 0.
func (s *Spec) EffectOn(args []string, nth int) Effect {
	switch {
	case s.access == reads, s.access == removes, s.access == stores && nth != 0, s.access == storesSecond && nth != 1:
		return Leaves
	case s.Name == "bitfield" && !HasOption(args, 2, "set", "incrby"):
		return Leaves
	case s.access == mayStore:
		return Unknown
	case s.Name == "renamenx", s.Name == "copy" && (HasOption(args, 3, "db") || !HasOption(args, 3, "replace")), s.Name == "pfadd" && len(args) == 2:
		return Unknown // it leaves a key alone that is there already, or that is in this database
	}
	return Stores
}

// ReturnsOld reports whether a call is SET with GET, whose reply is the value that it has replaced.
func (s *Spec) ReturnsOld(args []string) bool { return s.Name == "set" && HasOption(args, 3, "get") }

// IsOneOf reports whether an argument is one of some words, in any case.
func IsOneOf(arg string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(arg, word) })
}

// HasOption reports whether any argument from a position on is one of some words, in any case.
func HasOption(args []string, from int, words ...string) bool {
	return slices.ContainsFunc(args[min(from, len(args)):], func(arg string) bool { return IsOneOf(arg, words...) })
}
