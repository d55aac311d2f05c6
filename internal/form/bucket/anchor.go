package bucket

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
)

// Version is the version of the stored format: the anchor, the names of the parts, the
// control keys' fields and Hash.
const Version = 1

// Anchor is the string that stands at a split key's own name:
//
//	AnchorMagic "1" SP ttlRev SP expireAt SP owed SP dying SP id SP JSON
//
// Scripts change the numbers, and Go changes the JSON. An Anchor is not changed once it is shared.
type Anchor struct {
	Key string `json:"-"`
	ID  string `json:"-"` // tells this split from a later one of the same name

	Type  string  `json:"type"`
	Lanes int     `json:"lanes"`
	Old   Layout  `json:"old"`
	New   *Layout `json:"new,omitempty"` // nil unless the key is being moved
	// Groups are the fields of a hash that have lanes of their own. Like Lanes, they are fixed while the key is split.
	Groups []Group `json:"groups,omitempty"`
	// Plan counts the decisions so far. A lane is given up only under the latest.
	Plan int64 `json:"plan"`
	// Ready says that the backfill is done.
	Ready bool `json:"ready,omitempty"`
	// Verified has the start of the run_id of each server on which a verify was clean.
	Verified []string `json:"verified,omitempty"`
	// OnNew is the read switch: the percentage that the new side should own.
	OnNew int `json:"onNew,omitempty"`
	// Keep is "old" or "new" once cleanup has begun. It is final.
	Keep string `json:"keep,omitempty"`

	TTLRev   int64 `json:"-"` // counts the changes of ExpireAt
	ExpireAt int64 `json:"-"` // Unix milliseconds; 0 is never
	Owed     bool  `json:"-"` // some control key may have a later deadline than ExpireAt, or one that was removed
	Dying    bool  `json:"-"` // the key is deleted or has expired; whoever sees this destroys it
	HasTTL   bool  `json:"-"` // ExpireAt is a copy of the anchor's own TTL, which counts if they differ
	Now      int64 `json:"-"` // the server's time when it was read

	body  string      // the JSON as stored
	index *groupIndex // nil without Groups
}

// UnreadableError is for an anchor that is damaged, or of a later format. The fault is that one key's.
type UnreadableError struct{ error }

// ParseAnchor reads the value of key. It returns nil if that is not an anchor.
func ParseAnchor(key, text string) (*Anchor, error) {
	rest, ok := strings.CutPrefix(text, keyname.AnchorMagic)
	if !ok || strings.HasPrefix(text, keyname.ListMagic) {
		return nil, nil
	}
	fields := strings.SplitN(rest, " ", 7)
	if fields[0] != strconv.Itoa(Version) {
		return nil, UnreadableError{fmt.Errorf("%s is split in format %.8q, and this keytamer reads format %d; upgrade it", keyname.Escape(key), fields[0], Version)}
	}
	a := &Anchor{Key: key}
	if err := a.parse(fields); err != nil {
		return nil, UnreadableError{fmt.Errorf("the anchor of %s is damaged: %w", keyname.Escape(key), err)}
	}
	return a, nil
}

// headerFormat is what header.lua accepts. An anchor that only one of the two could read would be tried again and again.
var headerFormat = regexp.MustCompile(`^\d+ \d+ \d+ [01] [[:alnum:]]+$`)

func (a *Anchor) parse(fields []string) error {
	if len(fields) != 7 {
		return errors.New("it is cut short")
	}
	if !headerFormat.MatchString(strings.Join(fields[1:6], " ")) {
		return errors.New("its numbers or its id cannot be read")
	}
	var revErr, atErr error
	a.TTLRev, revErr = strconv.ParseInt(fields[1], 10, 64)
	a.ExpireAt, atErr = strconv.ParseInt(fields[2], 10, 64)
	a.HasTTL = len(fields[2]) > 1 && fields[2][0] == '0'
	a.Owed, a.Dying, a.ID, a.body = fields[3] != "0", fields[4] != "0", fields[5], fields[6]
	if err := errors.Join(revErr, atErr, json.Unmarshal([]byte(a.body), a)); err != nil {
		return err
	}
	return a.validate()
}

func (a *Anchor) validate() error {
	isPower := func(n, most int) bool { return n > 0 && n <= most && n&(n-1) == 0 }
	switch {
	case a.Type != "hash" && a.Type != "set" && a.Type != "zset":
		return fmt.Errorf("a %.20q cannot be split into buckets", a.Type)
	case !isPower(a.Lanes, MaxLanes):
		return fmt.Errorf("lanes must be a power of two up to %d, not %d", MaxLanes, a.Lanes)
	case a.Keep != "" && (a.New == nil || a.Keep != Old.String() && a.Keep != New.String()):
		return errors.New("it keeps a side that it lacks")
	}
	for _, side := range a.Sides() {
		l := a.Layout(side)
		if !l.Whole() && (!isPower(l.Buckets, MaxBuckets) || l.Buckets < a.Lanes) {
			return fmt.Errorf("buckets must be a power of two from %d to %d, not %d", a.Lanes, MaxBuckets, l.Buckets)
		}
		if l.Spread && (l.Whole() || len(l.Tags) != a.Lanes) || !l.Spread && len(l.Tags) != 1 {
			return errors.New("its tags do not match its lanes")
		}
	}
	return a.indexGroups()
}

func (a *Anchor) encodeBody() (string, error) {
	if err := a.validate(); err != nil {
		return "", err
	}
	body, err := json.Marshal(a)
	return string(body), err
}

// Moving reports whether the key has two layouts.
func (a *Anchor) Moving() bool { return a.New != nil }

// Sides returns the sides that the key has.
func (a *Anchor) Sides() []Side {
	if a.Moving() {
		return []Side{Old, New}
	}
	return []Side{Old}
}

// Layout returns the layout of a side.
func (a *Anchor) Layout(side Side) *Layout {
	if side == New {
		return a.New
	}
	return &a.Old
}

// Together reports whether every part of the key is in its own slot.
func (a *Anchor) Together() bool { return !a.Old.Spread && (a.New == nil || !a.New.Spread) }

// LaneOf returns the lane of an element with the given Place.
func (a *Anchor) LaneOf(hash uint32) int { return int(hash) & (a.Lanes - 1) }

// LanesOn returns every lane of some sides.
func (a *Anchor) LanesOn(sides ...Side) []Lane {
	lanes := make([]Lane, len(sides)*a.Lanes)
	for i := range lanes {
		lanes[i] = Lane{a, sides[i/a.Lanes], i % a.Lanes}
	}
	return lanes
}

// Kept returns the side that cleanup keeps, if it has begun.
func (a *Anchor) Kept() (side Side, ok bool) {
	if a.Keep == New.String() {
		return New, true
	}
	return Old, a.Keep != ""
}

// LanesOnNew returns how many lanes the new side should own. They are the first ones.
// A key of one lane is on the new side if the hash of its name falls in the share.
func (a *Anchor) LanesOnNew() int {
	kept, cleaning := a.Kept()
	switch {
	case cleaning:
		return a.Lanes * int(kept)
	case !a.Moving() || a.OnNew <= 0:
		return 0
	case a.OnNew >= 100:
		return a.Lanes
	case a.Lanes == 1 && int(Hash(a.Key)%100) < a.OnNew:
		return 1
	}
	return min(a.Lanes-1, max(1, int(math.Round(float64(a.Lanes*a.OnNew)/100))))
}

// Target returns the side that should own a lane.
func (a *Anchor) Target(lane int) Side {
	if lane < a.LanesOnNew() {
		return New
	}
	return Old
}

// ReadSide returns the side that serves reads of the whole key.
func (a *Anchor) ReadSide() Side { return a.Target(a.Lanes - 1) }

// SamePlan reports whether b is the same split under the same decisions.
func (a *Anchor) SamePlan(b *Anchor) bool { return b != nil && a.ID == b.ID && a.Plan == b.Plan }

func (a *Anchor) sameLayouts(b *Anchor) bool {
	return a.Old.ID == b.Old.ID && a.Moving() == b.Moving() && (!a.Moving() || a.New.ID == b.New.ID)
}

// Phase is where a split stands, as operators name it.
type Phase string

// The phases, in order.
const (
	Copying     Phase = "dual write (copying)"
	Ready       Phase = "dual write (ready)"
	GrayRead    Phase = "gray read"
	Observation Phase = "observation"
	Cleanup     Phase = "cleanup"
	Done        Phase = "done"
)

// Phase returns where the split stands.
func (a *Anchor) Phase() Phase {
	switch {
	case !a.Moving():
		return Done
	case a.Keep != "":
		return Cleanup
	case !a.Ready:
		return Copying
	case a.OnNew == 0:
		return Ready
	case a.OnNew < 100:
		return GrayRead
	}
	return Observation
}
