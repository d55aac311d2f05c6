// Package resp models the replies of a Redis server, apart from the protocol version that carries them.
package resp

import (
	"slices"
	"strings"
)

// Kind is the type of a Value. Some kinds look different in RESP2 and RESP3.
type Kind uint8

// The kinds, with the fields of a Value that each uses.
const (
	Null      Kind = iota // a missing string
	NullArray             // a missing array; in RESP3 the same as Null
	Simple                // Str, such as OK
	Error                 // Str, starting with a code such as WRONGTYPE
	Int                   // Int
	Bulk                  // Str
	Double                // Str, as the server printed it; a Bulk in RESP2
	Array                 // Elems
	Set                   // Elems; an Array in RESP2
	Map                   // Elems: name, value, name, value; an Array in RESP2
	Pairs                 // Elems: member, score, member, score; flat in RESP2, an Array of twos in RESP3
)

// Value is one reply. The zero Value is Null.
type Value struct {
	Kind  Kind
	Int   int64
	Str   string
	Elems []Value
	// Texts, unless nil, stands in for the Elems of a long reply that is on its way to a door.
	Texts *Texts
}

// OK is the reply +OK.
var OK = Value{Kind: Simple, Str: "OK"}

// NewInt returns an Int.
func NewInt(n int64) Value { return Value{Kind: Int, Int: n} }

// NewBulk returns a Bulk.
func NewBulk(s string) Value { return Value{Kind: Bulk, Str: s} }

// NewError returns an Error. The message starts with its code.
func NewError(message string) Value { return Value{Kind: Error, Str: message} }

// Is reports whether v is an Error with the given code.
func (v Value) Is(code string) bool {
	rest, ok := strings.CutPrefix(v.Str, code)
	return v.Kind == Error && ok && (rest == "" || rest[0] == ' ')
}

// Err returns v as a ReplyError if it is an Error, and otherwise nil.
func (v Value) Err() error {
	if v.Kind != Error {
		return nil
	}
	return ReplyError(v.Str)
}

// ReplyError is an error reply as a Go error. go-redis takes it for one of its server errors.
type ReplyError string

func (e ReplyError) Error() string { return string(e) }

// RedisError marks the type as go-redis expects.
func (ReplyError) RedisError() {}

// Is makes errors.Is match a ReplyError that is only a code.
func (e ReplyError) Is(target error) bool {
	code, ok := target.(ReplyError)
	return ok && NewError(string(e)).Is(string(code))
}

// Strings returns the strings of an array, and of the arrays in it, so that pairs read the same in RESP2 and RESP3.
func (v Value) Strings() []string {
	if v.Texts != nil {
		return slices.Clone(v.Texts.Items)
	}
	items := make([]string, 0, len(v.Elems))
	for _, item := range v.Elems {
		if item.Kind == Array {
			items = append(items, item.Strings()...)
		} else {
			items = append(items, item.Str)
		}
	}
	return items
}
