package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// maxAlgebra is the most members that SINTER, SUNION or SDIFF may read and look up.
const maxAlgebra = 2_000_000

var (
	errAlgebraLimit = resp.ReplyError(fmt.Sprintf(
		"%s combining these sets takes over %s reads; walk one with SSCAN and test its members with SMISMEMBER", form.ErrLimit, config.Count(maxAlgebra)))
	errEnough = errors.New("the limit is reached")
)

// combine serves SINTER, SINTERCARD, SUNION and SDIFF. A union walks every set. The others walk
// one, the smallest for an intersection, and look its members up in the rest.
func (c client) combine(r *form.Request) (resp.Value, error) {
	limit, err := intersectionLimit(r)
	if err != nil {
		return resp.Value{}, err
	}
	walked, probed, err := c.planCombine(r, limit)
	if err != nil {
		return resp.Value{}, err
	}
	reply := resp.Value{Kind: resp.Set}
	seen, budget, work := map[string]struct{}{}, c.Budget(), 0
	visit := func(members []string) (err error) {
		if work += len(members) * (1 + len(probed)); work > 2*maxAlgebra {
			return errAlgebraLimit
		}
		for _, key := range probed {
			if members, err = c.filter(members, key, r.Name != "sdiff"); err != nil {
				return err
			}
		}
		budget.DropPages()
		for _, name := range members {
			if _, twice := seen[name]; !twice && err == nil {
				seen[name], err = struct{}{}, budget.Spend(name)
				if reply.Elems = append(reply.Elems, resp.NewBulk(name)); int64(len(reply.Elems)) == limit {
					return errEnough
				}
			}
		}
		return err
	}
	for _, key := range walked {
		if err = c.walkSet(key, visit); err != nil && !errors.Is(err, errEnough) {
			return resp.Value{}, err
		}
	}
	if r.Name == "sintercard" {
		return resp.NewInt(int64(len(reply.Elems))), nil
	}
	return reply, nil
}

// intersectionLimit returns SINTERCARD's LIMIT, or 0.
func intersectionLimit(r *form.Request) (limit int64, err error) {
	if r.Name != "sintercard" {
		return 0, nil
	}
	if n, _ := form.ParseInt(r.Args[1]); n <= 0 {
		return 0, resp.ReplyError("ERR numkeys should be greater than 0")
	} else if n != int64(len(r.Keys)) {
		return 0, resp.ReplyError("ERR Number of keys can't be greater than number of args")
	}
	for args := r.Args[2+len(r.Keys):]; len(args) > 0; args = args[2:] {
		if len(args) < 2 || !strings.EqualFold(args[0], "limit") {
			return 0, form.ErrSyntax
		}
		if limit, err = form.ParseInt(args[1]); err != nil || limit < 0 {
			return 0, resp.ReplyError("ERR LIMIT can't be negative")
		}
	}
	return limit, nil
}

func (c client) planCombine(r *form.Request, limit int64) (walked, probed []string, err error) {
	keys, commands := make([]string, len(r.Keys)), make([][]string, len(r.Keys))
	for i, position := range r.Keys {
		keys[i], commands[i] = r.Args[position], []string{"scard", r.Args[position]}
	}
	sizes, work := map[string]int64{}, int64(0)
	for i, cmd := range c.Do(commands...) {
		if err := cmd.Failure(); err != nil {
			return nil, nil, err
		}
		sizes[keys[i]], work = cmd.Reply.Int, work+cmd.Reply.Int
	}
	walked = keys
	if r.Name != "sunion" {
		if r.Name != "sdiff" {
			slices.SortStableFunc(keys, func(a, b string) int { return cmp.Compare(sizes[a], sizes[b]) })
		}
		walked, probed, work = keys[:1], keys[1:], sizes[keys[0]]*int64(len(keys))
	}
	if work > maxAlgebra && limit == 0 {
		return nil, nil, errAlgebraLimit
	}
	return walked, probed, nil
}

// filter keeps the members that are in a set, or those that are not.
func (c client) filter(members []string, key string, in bool) ([]string, error) {
	if len(members) == 0 {
		return nil, nil
	}
	reply, err := c.Call(append([]string{"smismember", key}, members...)...)
	var kept []string
	for i, found := range reply.Elems {
		if (found.Int == 1) == in {
			kept = append(kept, members[i])
		}
	}
	return kept, err
}

// walkSet gives visit each page of a set, split or not. A member may come twice.
func (c client) walkSet(key string, visit func([]string) error) error {
	if rt := c.route(key); rt != nil {
		if split, err := c.withRoute(rt, func(rt *route) error { return c.walk(rt, false, visit) }); split {
			return err
		}
	}
	return upstream.Scan(func(cursor string) (resp.Value, error) { return c.Call("sscan", key, cursor, "count", "256") }, visit)
}
