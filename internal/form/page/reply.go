package page

import (
	"cmp"
	"slices"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// Reply puts the reply to a read together from its pages, within the client's budget. Ordinary keys and keys in parts share it.
type Reply struct {
	value  resp.Value
	budget form.Budget
	// width is the items that a page has for each element, and skip how many of those the reply leaves out.
	width, skip int
	seen        *names // nil for a list, whose items may be equal
	paidFor     int    // items whose overhead the budget has counted
}

// NewReply begins the reply to HGETALL, HKEYS, HVALS, SMEMBERS or a range.
func NewReply(c *form.Client, spec *command.Spec, withScores bool) *Reply {
	r := &Reply{value: resp.Value{Kind: cmp.Or(spec.Reply, resp.Array)}, budget: c.Budget(), width: 1}
	switch {
	case withScores:
		r.value.Kind, r.width = resp.Pairs, 2
	case spec.Name == "hgetall":
		r.width = 2
	case spec.Name == "hvals":
		r.width, r.skip = 2, 1
	}
	if spec.Type != "list" {
		r.seen = newNames()
	}
	return r
}

// WantsValues reports whether a page is to have a value or a score after each name.
func (r *Reply) WantsValues() bool { return r.width == 2 }

// Expect makes room for so many elements, or says at once that they would not fit.
func (r *Reply) Expect(elements int) error {
	r.paidFor = elements * (r.width - r.skip)
	if err := r.budget.SpendBytes(int64(r.paidFor) * form.ElementOverhead); err != nil {
		return err
	}
	r.value.Elems = slices.Grow(r.value.Elems, r.paidFor+r.paidFor/64) // a key that grows a little must not cause a copy of it all
	if r.seen != nil {
		r.seen.expect(elements)
	}
	return nil
}

// Add takes a page. It leaves out an element of a hash, a set or a sorted set that the reply has already.
func (r *Reply) Add(items []string) error {
	var bytes int64
	for ; len(items) > 0; items = items[r.width:] {
		bytes += r.take(items[:r.width])
	}
	unpaid := max(0, len(r.value.Elems)-r.paidFor)
	r.paidFor += unpaid
	return r.budget.SpendBytes(bytes + int64(unpaid)*form.ElementOverhead)
}

// take adds one element unless it is there, and returns the bytes that this keeps in memory.
func (r *Reply) take(element []string) (bytes int64) {
	if r.seen != nil && !r.seen.add(element[0]) {
		return 0
	}
	for i, item := range element {
		bytes += int64(len(item))
		if i >= r.skip {
			r.value.Elems = append(r.value.Elems, resp.Value{Kind: r.kindOf(i), Str: item})
		}
	}
	return bytes
}

// clear drops the elements of a hash, a set or a sorted set, and keeps their room.
func (r *Reply) clear() {
	r.cut(0)
	r.seen.all = r.seen.all[:0]
	clear(r.seen.slots)
}

// kindOf returns the kind of an element's first or second item.
func (r *Reply) kindOf(item int) resp.Kind {
	if item == 1 && r.value.Kind == resp.Pairs {
		return resp.Double
	}
	return resp.Bulk
}

// Len returns how many elements the reply has.
func (r *Reply) Len() int { return len(r.value.Elems) / (r.width - r.skip) }

// cut keeps the first n elements at most.
func (r *Reply) cut(n int) { r.value.Elems = r.value.Elems[:min(n, r.Len())*(r.width-r.skip)] }

// Value returns the reply.
func (r *Reply) Value() resp.Value { return r.value }

// ofItems returns the reply that has these items, as a script has passed them on.
func (q *Query) ofItems(items []resp.Value) resp.Value {
	if !q.withScores {
		return resp.Value{Kind: cmp.Or(q.spec.Reply, resp.Array), Elems: items}
	}
	for i := 1; i < len(items); i += 2 {
		items[i].Kind = resp.Double
	}
	return resp.Value{Kind: resp.Pairs, Elems: items}
}
