package router

import (
	"context"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
)

const (
	// maxRoutes bounds the keys that are remembered.
	maxRoutes = 1 << 16
	// refreshPatience is how long a command waits for its route to be read again. The parts may well be up while the mark's node is not.
	refreshPatience = 250 * time.Millisecond
)

// routes remembers the keys that were last seen in parts. Reading it takes no lock, so a report that goes through all of it delays no command.
type routes struct {
	byKey sync.Map // a form.Route for each key
	count atomic.Int64
}

// Route implements form.Router.
func (rs *routes) Route(key string) form.Route {
	if rs.count.Load() == 0 {
		return nil
	}
	found, _ := rs.byKey.Load(key)
	route, _ := found.(form.Route)
	return route
}

// Routes implements form.Router.
func (rs *routes) Routes() iter.Seq2[string, form.Route] {
	return func(yield func(string, form.Route) bool) {
		rs.byKey.Range(func(key, route any) bool { return yield(key.(string), route.(form.Route)) })
	}
}

// KeysInParts returns how many keys are known to be in parts.
func (rs *routes) KeysInParts() int { return int(rs.count.Load()) }

// Remember implements form.Router. If too many keys are known, it forgets another, which costs that key one more look.
func (rs *routes) Remember(key string, route form.Route) {
	if route == nil {
		if _, was := rs.byKey.LoadAndDelete(key); was {
			rs.count.Add(-1)
		}
		return
	}
	// The count rises first, so that it is never zero while there is a route. A door may reuse the memory of key.
	known := rs.count.Add(1)
	if _, was := rs.byKey.Swap(strings.Clone(key), route); was {
		rs.count.Add(-1)
		return
	}
	if known <= maxRoutes {
		return
	}
	for other, itsRoute := range rs.Routes() {
		if other != key {
			rs.Forget(other, itsRoute)
			return
		}
	}
}

// Forget implements form.Router.
func (rs *routes) Forget(key string, route form.Route) {
	if rs.byKey.CompareAndDelete(key, route) {
		rs.count.Add(-1)
	}
}

// ofAnotherType reports whether a request would get WRONGTYPE on the word of its route alone, without the server being asked.
func (r *request) ofAnotherType() bool {
	return r.served() && r.Spec.Type != "" && r.Spec.Type != r.Route.Type()
}

// stillInParts looks again before requests are refused only because their keys were seen in parts. It returns false if one no longer is.
func (t *Router) stillInParts(c *form.Client, requests ...*request) bool {
	var keys []string
	expected := map[string]form.Marked{}
	for _, r := range requests {
		if r.Route != nil && !r.Enforced {
			keys, expected[r.keyInParts] = append(keys, r.keyInParts), r.Route.Form()
		}
	}
	t.lookAtAll(c.NewClient(c.Ctx, connForLooks(c, requests)), keys, expected)
	return !slices.ContainsFunc(keys, func(key string) bool { return t.Route(key) == nil })
}

// refresh reads the stale routes of some requests again, all in one round trip, and reports whether there were any.
func (t *Router) refresh(c *form.Client, requests []*request) bool {
	var stale []string
	var last form.Route
	for _, r := range requests {
		if r.Route != nil && (r.ofAnotherType() || r.Route != last && r.Route.Stale()) {
			stale = append(stale, r.keyInParts)
		}
		last = r.Route
	}
	if stale == nil {
		return false
	}
	slices.Sort(stale)
	stale = slices.Compact(stale)
	ctx, cancel := context.WithTimeout(c.Ctx, refreshPatience)
	defer cancel()
	c.NewClient(ctx, connForLooks(c, requests)).Interleave(len(stale), func(c *form.Client, i int) {
		if route := t.Route(stale[i]); route != nil {
			_, _ = route.Form().Look(c, stale[i]) // if it fails, the command goes on with what is known
		}
	})
	return true
}
