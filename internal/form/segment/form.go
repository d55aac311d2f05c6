package segment

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/form/expiring"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Form keeps a list in segments. The contract of each method is in form.Marked.
var Form form.Marked = inSegments{}

type inSegments struct{ form.Defaults }

// route has the anchor that the latest script has returned. It only says which segments the next script is likely to need.
type route struct {
	form.Known
	anchor  atomic.Pointer[Anchor]
	sharing [len(joinable)]form.Sharing[parcel]
}

func (inSegments) String() string { return "split" }

func (inSegments) Takes(rule *config.Rule) bool { return rule.Split != nil && rule.Type == "list" }

func (inSegments) Handle(r *form.Request) form.Handling {
	switch {
	case handlers[r.Name] == nil:
		return form.Handling{Objection: cmp.Or(objections[r.Name], form.NotSupported)}
	case handlers[r.Name].alone != nil:
		return form.Handling{}
	case r.Name == "lrange" && len(r.Args) == 4 && mayBeLong(r.Args[2], r.Args[3]):
		return form.Handling{} // it goes alone, so that the router can bound the memory of a pipeline's replies
	}
	return form.Handling{Group: form.Shared}
}

func mayBeLong(start, stop string) bool {
	first, _ := form.ParseInt(start) // the command fails by itself
	last, _ := form.ParseInt(stop)
	return (first < 0) != (last < 0) || last-first > maxSteps
}

func (inSegments) ObjectToTransaction(requests []*form.Request) (*form.Request, string) {
	for _, r := range requests {
		if handlers[r.Name].step == nil {
			return r, "a transaction on a segmented list cannot hold a move; pop and push, or send the move apart"
		}
	}
	if len(requests) > form.MaxInTransaction {
		return requests[0], "a transaction on a segmented list can hold at most 10,000 commands; send smaller ones"
	}
	return nil, ""
}

func (inSegments) Marks(start string) bool { return strings.HasPrefix(start, keyname.ListMagic) }

func (f inSegments) Look(c *form.Client, key string) (string, error) {
	a, keyType, err := Store{c.Conn}.Look(c.Ctx, strings.Clone(key)) // a door may reuse the memory of key
	if a != nil {
		rt := &route{Known: form.Known{In: f, As: "list"}}
		rt.anchor.Store(a)
		c.Remember(key, rt)
	} else if err == nil {
		c.Remember(key, nil)
	}
	return keyType, err
}

func (inSegments) Describe(ctx context.Context, conn upstream.Conn, key string) (form.Description, error) {
	a, _, err := Store{conn}.Look(ctx, key)
	if a == nil {
		return form.Description{}, cmp.Or(err, form.ErrChanged)
	}
	return form.Description{Form: form.Segments, Type: "list", Elements: a.Len(), Parts: a.Segments(), ExpireAtMs: a.ExpireAt, Mark: a}, nil
}

var markHead = regexp.MustCompile(`^list\d+ [[:alnum:]]+ \d+ \S+ \S+ \S+ \d+ `)

// An anchor that can be read may still say that the list has segments which it
// lacks. Damage can make those billions, and Remove would go through all their names. So a long list's ends are looked up.
func (inSegments) Check(ctx context.Context, conn upstream.Conn, mark form.Mark) (form.Health, error) {
	const few = 10_000
	a, err := Parse(mark.Key, mark.Text)
	if health := mark.Health("list", Version, markHead, err); health != form.Sound || a.Segments() <= few {
		return health, nil
	}
	for _, index := range []int64{a.Cut - a.Head, -1} {
		_, _, err := Store{conn}.Do(ctx, a, Step{Verb: "LINDEX", Indexes: []int64{index}})
		if errors.Is(err, form.ErrBroken) {
			return form.Unreadable, nil
		} else if err != nil && !errors.Is(err, form.ErrChanged) {
			return form.Sound, err
		}
	}
	return form.Sound, nil
}

func (inSegments) Remove(c *form.Client, _ string, d form.Description) error {
	_, _, err := Store{c.Conn}.Do(c.Ctx, d.Mark.(*Anchor), Step{Verb: "DEL"})
	return err
}

func (inSegments) Keeper(conn upstream.Conn, entry expiring.Entry) expiring.Keeper {
	if entry.Form != EntryForm {
		return nil
	}
	return Store{conn}
}
