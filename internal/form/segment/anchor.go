// Package segment is the stored form of a long list, which is cut by position. docs/reference/formats.md describes it.
//
// All parts of a list are in its own slot, and one script does each step, so there is never a second copy:
//
//	anchor:   head              cut                              tail
//	           | the whole part  | segment | segment | ... | segment |
//
// A split moves the cut to the head, a few elements at a time, and a merge moves it to the tail.
// The list is complete wherever the cut stands, so either may stop or turn round at any time.
//
// An element keeps its position until one is removed or inserted in the middle. That shifts the nearer side; see lua/shift.lua.
//
// The anchor has the list's TTL, and the parts have none, since Redis would evict them one by one. A record
// beside them says which they are, so that they can be freed once the anchor has expired.
package segment

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

const (
	// Version is the latest version of the stored format: the anchor, and the names of the parts. A list is of version 1 until its first shift.
	Version = 2
	// MaxSize is the most elements in a segment.
	MaxSize = 1000

	ring         = 1 << 31 // segment numbers go round, so that a queue can run for ever
	segmentBytes = 512 << 10
)

// Size returns how many elements of a mean length keep a segment within its bounds.
func Size(meanBytes float64) int { return int(max(1, min(MaxSize, segmentBytes/max(meanBytes, 1)))) }

// Anchor is the string that stands at the list's own name, as it was at one time:
//
//	ListMagic "1" SP id SP size SP head SP cut SP tail SP ["0"] expireAt SP merging
//	ListMagic "2" SP id SP size SP head SP cut SP tail SP ["0"] expireAt SP merging SP shifts SP uneven SP toward SP change
type Anchor struct {
	Key, ID         string
	Size            int64 // positions in a segment
	Head, Cut, Tail int64
	ExpireAt        int64 // Unix milliseconds; 0 is never
	Merging         bool
	// HasTTL says that the key's Redis TTL counts, where a client without the rule has made it differ from ExpireAt.
	// The scripts return an anchor in which the two agree.
	HasTTL bool
	// Shifts counts the elements that were removed or inserted in the middle.
	Shifts int64
	// Toward is 1 or -1 while the segments from Uneven to the tail or the head have yet to make up for a Change in length.
	Uneven, Toward, Change int64
}

// unreadableError says that an anchor is damaged, or of a later format.
type unreadableError string

func (e unreadableError) Error() string { return string(e) }

// Parse reads the value of key. It returns nil if that is not a list's anchor.
func Parse(key, text string) (*Anchor, error) {
	rest, ok := strings.CutPrefix(text, keyname.ListMagic)
	if !ok {
		return nil, nil
	}
	fields := strings.Split(rest, " ")
	length, known := map[string]int{"1": 8, "2": 12}[fields[0]]
	if !known {
		return nil, unreadableError(fmt.Sprintf("%s is segmented in format %.8q, and this keytamer reads formats up to %d; upgrade it", keyname.Escape(key), fields[0], Version))
	}
	a := &Anchor{Key: key}
	sound := len(fields) == length && (fields[7] == "0" || fields[7] == "1")
	for i, number := range []*int64{&a.Size, &a.Head, &a.Cut, &a.Tail, &a.ExpireAt, new(int64), &a.Shifts, &a.Uneven, &a.Toward, &a.Change} {
		if sound && i+2 < length {
			var err error
			*number, err = strconv.ParseInt(fields[i+2], 10, 55)
			sound = err == nil
		}
	}
	if !sound || a.Size < 1 || a.Size > MaxSize || a.Head > a.Cut || a.Cut > a.Tail || a.Shifts < 0 || a.Toward < -1 || a.Toward > 1 {
		return nil, unreadableError(fmt.Sprintf("the anchor of %s is damaged: %.80q", keyname.Escape(key), rest))
	}
	a.ID, a.Merging = fields[1], fields[7] == "1"
	a.HasTTL = len(fields[6]) > 1 && fields[6][0] == '0'
	return a, nil
}

// Len returns the number of elements.
func (a *Anchor) Len() int64 { return a.Tail - a.Head }

// Left returns how many elements are yet to be moved.
func (a *Anchor) Left() int64 {
	if a.Merging {
		return a.Tail - a.Cut
	}
	return a.Cut - a.Head
}

// Segments returns how many segments have elements.
func (a *Anchor) Segments() int64 {
	if a.Cut == a.Tail {
		return 0
	}
	return a.segmentOf(a.Tail-1) - a.segmentOf(a.Cut) + 1
}

func (a *Anchor) segmentOf(position int64) int64 {
	if position < 0 {
		position -= a.Size - 1
	}
	return position / a.Size
}

func (a *Anchor) part(role keyname.Role, number int64) string {
	return keyname.Part{Tag: keyname.Tag(keyname.Slot(a.Key)), Layout: a.ID, Role: role, Number: int(number & (ring - 1)), Key: a.Key}.String()
}

// record returns the name of the string that says which segments the list has.
func (a *Anchor) record() string { return a.part(keyname.Journal, 0) }

// keys returns what a script declares, with these segments. The third is a fence, which never exists: while the slot
// is being moved, Redis then turns the script away, rather than stop it halfway at a part that it has emptied. The fifth is the log of shifts.
func (a *Anchor) keys(segments ...int64) []string {
	keys := append(make([]string, 0, 5+len(segments)), a.Key, a.part(keyname.Whole, 0), a.part(keyname.Control, 0), a.record(), a.part(keyname.Journal, 1))
	for _, segment := range segments {
		keys = append(keys, a.part(keyname.Segment, segment))
	}
	return keys
}
