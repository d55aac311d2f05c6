package bucket

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

func (c client) view(rt *route) (View, error) {
	return c.store.Open(c.Ctx, rt.anchor, rt.anchor.ReadSide())
}

// length serves HLEN, SCARD and ZCARD.
func (c client) length(_ *form.Request, rt *route) (resp.Value, error) {
	v, err := c.view(rt)
	if err != nil {
		return resp.Value{}, err
	}
	n, err := v.Len(c.Ctx)
	return resp.NewInt(n), err
}

// walk gives visit each page of a split key. An element may come twice.
func (c client) walk(rt *route, values bool, visit func(items []string) error) error {
	v, err := c.view(rt)
	if err != nil {
		return err
	}
	for scanner := v.Scanner(values); !scanner.Done(); {
		items, err := scanner.Next(c.Ctx)
		if err == nil {
			err = visit(items)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// everything serves HGETALL, HKEYS, HVALS and SMEMBERS.
func (c client) everything(r *form.Request, rt *route) (resp.Value, error) {
	reply := resp.Value{Kind: cmp.Or(r.Spec.Reply, resp.Array)}
	width, first := 1, 0 // the items that are read for each element, and the first of them that the reply has
	switch r.Name {
	case "hgetall":
		width = 2
	case "hvals":
		width, first = 2, 1
	}
	seen, budget := map[string]struct{}{}, c.Budget()
	err := c.walk(rt, width == 2, func(items []string) error {
		for ; len(items) > 0; items = items[width:] {
			if _, twice := seen[items[0]]; twice {
				continue
			}
			seen[items[0]] = struct{}{}
			for _, item := range items[first:width] {
				if err := budget.Spend(item); err != nil {
					return err
				}
				reply.Elems = append(reply.Elems, resp.NewBulk(item))
			}
		}
		return nil
	})
	return reply, err
}

// scan serves HSCAN, SSCAN and ZSCAN.
func (c client) scan(r *form.Request, rt *route) (resp.Value, error) {
	cursor, err := c.parseCursor(r)
	if err != nil {
		return resp.Value{}, err
	}
	pattern, count, values := "*", int64(10), r.Name != "sscan"
	for args := r.Args[3:]; len(args) > 0; args = args[1:] {
		switch option := strings.ToLower(args[0]); {
		case option == "novalues" && r.Name == "hscan", option == "noscores" && r.Name == "zscan":
			values = false
		case option == "match" && len(args) > 1:
			pattern, args = args[1], args[1:]
		case option == "count" && len(args) > 1:
			if count, err = form.ParseInt(args[1]); err != nil {
				return resp.Value{}, err
			}
			args = args[1:]
			if count < 1 {
				return resp.Value{}, form.ErrSyntax
			}
		default:
			return resp.Value{}, form.ErrSyntax
		}
	}
	next, items, err := c.store.Scan(c.Ctx, rt.anchor, cursor, count, values)
	page, width := resp.Value{Kind: resp.Array}, 1
	if values {
		width = 2
	}
	for ; len(items) > 0; items = items[width:] {
		if keyname.Match(pattern, items[0]) {
			for _, item := range items[:width] {
				page.Elems = append(page.Elems, resp.NewBulk(item))
			}
		}
	}
	return resp.Value{Kind: resp.Array, Elems: []resp.Value{resp.NewBulk(strconv.FormatUint(next, 10)), page}}, err
}
