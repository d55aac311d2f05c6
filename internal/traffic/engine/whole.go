package engine

import (
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

func (s *session) view(rt *route) (bucket.View, error) {
	return s.store.Open(s.ctx, rt.anchor, rt.anchor.ReadSide())
}

// length serves HLEN, SCARD and ZCARD.
func (s *session) length(_ *request, rt *route) (resp.Value, error) {
	v, err := s.view(rt)
	if err != nil {
		return resp.Value{}, err
	}
	n, err := v.Len(s.ctx)
	return resp.NewInt(n), err
}

// walk gives visit each page of a split key. An element may come twice.
func (s *session) walk(rt *route, values bool, visit func(items []string) error) error {
	v, err := s.view(rt)
	if err != nil {
		return err
	}
	for scanner := v.Scanner(values); !scanner.Done(); {
		items, err := scanner.Next(s.ctx)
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
func (s *session) everything(r *request, rt *route) (resp.Value, error) {
	reply, width, first := resp.Value{Kind: resp.Array}, 1, 0
	switch r.name {
	case "hgetall":
		reply.Kind, width = resp.Map, 2
	case "hvals":
		width, first = 2, 1
	case "smembers":
		reply.Kind = resp.Set
	}
	seen, budget := map[string]struct{}{}, s.budget()
	err := s.walk(rt, width == 2, func(items []string) error {
		for ; len(items) > 0; items = items[width:] {
			if _, twice := seen[items[0]]; twice {
				continue
			}
			seen[items[0]] = struct{}{}
			for _, item := range items[first:width] {
				if err := budget.spend(item); err != nil {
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
func (s *session) scan(r *request, rt *route) (resp.Value, error) {
	cursor, err := s.parseCursor(r)
	if err != nil {
		return resp.Value{}, err
	}
	pattern, count, values := "*", int64(10), r.name != "sscan"
	for args := r.Args[3:]; len(args) > 0; args = args[1:] {
		switch option := strings.ToLower(args[0]); {
		case option == "novalues" && r.name == "hscan", option == "noscores" && r.name == "zscan":
			values = false
		case option == "match" && len(args) > 1:
			pattern, args = args[1], args[1:]
		case option == "count" && len(args) > 1:
			if count, err = parseInt(args[1]); err != nil {
				return resp.Value{}, err
			}
			if args = args[1:]; count < 1 {
				return resp.Value{}, errSyntax
			}
		default:
			return resp.Value{}, errSyntax
		}
	}
	next, items, err := s.store.Scan(s.ctx, rt.anchor, cursor, count, values)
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
