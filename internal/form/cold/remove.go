package cold

import (
	"context"
	"fmt"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var cutScript = upstream.LoadScript(scripts, "stream cut")

// Leaving is some elements that are to leave a key, each only if it is unchanged.
type Leaving struct {
	Type string
	// End is the old end of a list, "head" or "tail". The elements of a list or stream are in order, the oldest first,
	// and none leaves while an older one stays.
	End string
	// Keep is how many elements a list or stream must be left with.
	Keep int64
	// Forced takes also fields with a TTL of their own, and entries that a group still needs.
	Forced   bool
	Elements []Element
	Links    []Link
}

// Left says what has become of a Leaving.
type Left struct {
	// Flags has a 1 for each element that has left, and a 0 for the others.
	Flags string
	// Fates has a Fate for each link.
	Fates []Fate
	// Missing counts the members that were gone already.
	Missing int64
}

func (l Leaving) run(c *form.Client, key, verb, token, where string) (Left, error) {
	keys, links := Keys(key), make([]string, 0, 3*len(l.Links))
	if len(l.Links) > 0 {
		keys = append(keys, DebtsOf(key))
	}
	for _, link := range l.Links {
		index := 0
		if link.Near {
			keys = append(keys, link.Named)
			index = len(keys)
		}
		links = append(links, strconv.Itoa(link.Place+1), strconv.Itoa(index), link.field())
	}
	own := [4]string{l.End, strconv.FormatInt(form.Truth(l.Forced).Int, 10), where, strconv.FormatInt(l.Keep, 10)}
	reply, err := onElements(c, keys, verb, token, l.Type, own, l.Elements, links)
	flags, err := outcome(reply, err)
	if err != nil {
		return Left{}, err
	}
	return Left{flags.Str, []Fate(reply.Elems[2].Str), reply.Elems[3].Int}, nil
}

// Move removes the open batch's elements from a place on, and adds that to its receipt in the same step.
func (r *Run) Move(c *form.Client, place int, l Leaving) (Left, error) {
	return l.run(c, r.keys[0], "move", r.token, fmt.Sprint(r.Seq, place))
}

// Trim is Move for elements that are kept nowhere. It needs no Run, and any number may act on a key at once.
func Trim(c *form.Client, key string, l Leaving) (Left, error) { return l.run(c, key, "trim", "", "") }

// Range is elements that their place alone makes cold, so that they need not be read.
type Range struct {
	Type string
	// Keep is how many of the newest or highest elements stay in any case.
	Keep int64
	// End is the old end of a list.
	End string
	// From and To bound the scores of a sorted set, or To the ids of a stream unless it is empty. To itself stays.
	From, To string
	// Forced takes also the entries that a group still needs.
	Forced bool
}

// Cut removes at most so many of a range's oldest elements, and returns how many. The key must not be in buckets.
func Cut(c *form.Client, key string, r Range, most int64) (int64, error) {
	own := map[string][]any{"list": {r.End}, "zset": {r.From, r.To}, "stream": {r.To, r.Forced}}[r.Type]
	call := cutScript.Call([]string{key}, r.Type, most, r.Keep, own)
	call.Write = true
	if c.Route(key) != nil && r.Type != "list" {
		return 0, form.ErrChanged
	}
	reply, err := runOnKey(c, key, r.Type, nil, call)
	if reply.Int < 0 {
		return 0, form.ErrChanged
	}
	return reply.Int, err
}

// CheckTrim returns ErrThrough for a hash that Trim would refuse.
func CheckTrim(ctx context.Context, conn upstream.Conn, key string) error {
	through, err := IsReadThrough(ctx, conn, key)
	if through {
		return ErrThrough
	}
	return err
}

// Adding returns the command that adds an element to a hash, set or sorted set unless that has it.
func Adding(key, keyType string, e Element) []string {
	args := map[string][]string{"hash": {e.Name, e.Value}, "set": {e.Name}, "zset": {"NX", e.Value, e.Name}}[keyType]
	return append([]string{command.VerbsByType[keyType].Add, key}, args...)
}
