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
	prepaid     int    // items to come whose overhead the budget has counted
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
	r.prepaid = elements * (r.width - r.skip)
	if err := r.budget.SpendBytes(int64(r.prepaid) * form.ElementOverhead); err != nil {
		return err
	}
	r.value.Elems = slices.Grow(r.value.Elems, r.prepaid+r.prepaid/64) // a key that grows a little must not cause a copy of it all
	if r.seen != nil {
		r.seen.expect(elements)
	}
	return nil
}

// Add takes a page. It leaves out an element of a hash, a set or a sorted set that the reply has already.
func (r *Reply) Add(items []string) error {
	r.take(items)
	return r.pay(items)
}

// pay counts a page against the budget. It may run while another goroutine is in take.
func (r *Reply) pay(items []string) error {
	n := len(items) / r.width * (r.width - r.skip)
	unpaid := max(0, n-r.prepaid)
	r.prepaid -= n - unpaid
	return r.budget.SpendBytes(int64(bytesOf(items) + unpaid*form.ElementOverhead))
}

func bytesOf(items []string) (bytes int) {
	for _, item := range items {
		bytes += len(item)
	}
	return bytes
}

// take is Add without the budget.
func (r *Reply) take(items []string) {
	for ; len(items) > 0; items = items[r.width:] {
		if r.seen != nil && !r.seen.add(items[0]) {
			continue
		}
		for i := r.skip; i < r.width; i++ {
			r.value.Elems = append(r.value.Elems, resp.Value{Kind: r.kindOf(i), Str: items[i]})
		}
	}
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
