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
	kind   resp.Kind
	items  []string
	budget form.Budget
	// width is the items that a page has for each element, and skip how many of those the reply leaves out.
	width, skip int
	seen        *names // nil for a list, whose items may be equal
	prepaid     int    // items to come whose overhead the budget has counted
}

// NewReply begins the reply to HGETALL, HKEYS, HVALS, SMEMBERS or a range.
func NewReply(c *form.Client, spec *command.Spec, withScores bool) *Reply {
	r := &Reply{kind: cmp.Or(spec.Reply, resp.Array), budget: c.Budget(), width: 1}
	switch {
	case withScores:
		r.kind, r.width = resp.Pairs, 2
	case spec.Name == "hgetall":
		r.width = 2
	case spec.Name == "hvals":
		r.width, r.skip = 2, 1
	}
	if spec.Type != "list" {
		r.seen = newNames(0)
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
	r.items = slices.Grow(r.items, r.prepaid+r.prepaid/64) // a key that grows a little must not cause a copy of it all
	if r.seen != nil {
		r.seen.expected = elements
	}
	return nil
}

// Add takes a page. It leaves out an element of a hash, a set or a sorted set that the reply has already.
func (r *Reply) Add(items []string) error { return r.Visit(items, true) }

// Visit is Add for the pages of a Scanner.
func (r *Reply) Visit(items []string, mayRepeat bool) error {
	r.take(items, mayRepeat)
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

// take is Visit without the budget.
func (r *Reply) take(items []string, mayRepeat bool) {
	checks := mayRepeat && r.seen != nil
	if !checks && r.skip == 0 {
		r.items = append(r.items, items...)
		return
	}
	for ; len(items) > 0; items = items[r.width:] {
		if !checks || r.seen.add(items[0]) {
			r.items = append(r.items, items[r.skip:r.width]...)
		}
	}
}

// Len returns how many elements the reply has.
func (r *Reply) Len() int { return len(r.items) / (r.width - r.skip) }

// cut keeps the first n elements at most.
func (r *Reply) cut(n int) { r.items = r.items[:min(n, r.Len())*(r.width-r.skip)] }

// Value returns the reply, with Elems.
func (r *Reply) Value() resp.Value { return r.ValueFor(nil) }

// ValueFor returns the reply for a command with this Origin; see For.
func (r *Reply) ValueFor(origin any) resp.Value { return For(origin, resp.NewTexts(r.kind, r.items)) }

// For fits a reply that may have Texts to a command with this Origin. Only a door takes those.
func For(origin any, reply resp.Value) resp.Value {
	if origin == nil {
		return reply.Expanded()
	}
	return reply
}

// RangeKind returns the kind of the reply to a range of a sorted set.
func RangeKind(withScores bool) resp.Kind {
	if withScores {
		return resp.Pairs
	}
	return resp.Array
}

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
