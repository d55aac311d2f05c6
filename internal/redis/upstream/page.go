package upstream

import "github.com/keytamer-dev/keytamer/internal/redis/resp"

// PageBytes is about as much as one call of bulk work should carry.
const PageBytes = 256 << 10

// Page is how many elements to ask for at a time. It starts low, in case they are huge.
type Page int

// Next returns the size of the page after one with these items. It is at most 256.
func (p *Page) Next(last []string) int {
	bytes := 0
	for _, item := range last {
		bytes += len(item)
	}
	return p.After(int64(bytes))
}

// After is Next for a page of so many bytes.
func (p *Page) After(bytes int64) int {
	if bytes > PageBytes {
		*p = max(*p/2, 1)
	} else if bytes < PageBytes/4 {
		*p = min(max(*p*4, 4), 256)
	}
	return int(*p)
}

// FromEnd returns the call for n items of a list, past the first skip from its head or its tail.
// The reply is in the list's own order.
func FromEnd(key string, tail bool, skip, n int64) *Call {
	from, to := skip, skip+n-1
	if tail {
		from, to = -1-to, -1-from
	}
	return Keyed("lrange", key, from, to)
}

// Scan gives visit each page of a SCAN, HSCAN, SSCAN or ZSCAN, which ask sends with
// the cursor that it is given. A page may be empty, and an element may come twice.
func Scan(ask func(cursor string) (resp.Value, error), visit func(items []string) error) error {
	for cursor := "0"; ; {
		reply, err := ask(cursor)
		if err != nil {
			return err
		}
		cursor = reply.Elems[0].Str
		if err := visit(reply.Elems[1].Strings()); err != nil || cursor == "0" {
			return err
		}
	}
}
