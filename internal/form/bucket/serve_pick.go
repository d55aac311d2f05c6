package bucket

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

var sampleScript = upstream.LoadScript(lua, "prelude common draw view sample")

// pick is what SPOP, SRANDMEMBER, HRANDFIELD or ZRANDMEMBER asks for.
type pick struct {
	count  int64 // negative if an element may come more than once
	single bool  // the command has no count, so its reply is no array
	values bool
}

func (c client) parsePick(r *form.Request, rt *route) (pick, error) {
	if len(r.Args) == 2 {
		return pick{count: 1, single: true}, nil
	}
	option := map[string]string{"hash": "withvalues", "zset": "withscores"}[r.Spec.Type]
	count, err := form.ParseInt(r.Args[2])
	p := pick{count: count, values: len(r.Args) == 4 && option != "" && strings.EqualFold(r.Args[3], option)}
	outOfRange := count == math.MinInt64 || count < 0 && r.Name == "spop" || p.values && max(count, -count) > math.MaxInt64/2
	if err != nil || outOfRange || len(r.Args) > 3 && !p.values {
		return p, c.serversObjection(r, rt)
	}
	return p, nil
}

// serversObjection returns the server's own words on arguments that are wrong, which differ from one version to the next.
// It sends the command on the journal of a lane that no key has, and so changes nothing.
func (c client) serversObjection(r *form.Request, rt *route) error {
	part := rt.believed().Lane(rt.anchor, 0).part(keyname.Journal, MaxLanes).String()
	return cmp.Or(c.firstObjection(upstream.Keyed(r.Name, part, r.Args[2:])), error(form.ErrSyntax))
}

// reply returns the reply for picked items, as RESP2 has it. They come bucket by bucket, so it shuffles them.
func (p pick) reply(items []string) resp.Value {
	width := 1
	if p.values {
		width = 2
	}
	rand.Shuffle(len(items)/width, func(i, j int) {
		for k := range width {
			items[i*width+k], items[j*width+k] = items[j*width+k], items[i*width+k]
		}
	})
	switch {
	case !p.single:
		return bulks(items)
	case len(items) == 0:
		return resp.Value{}
	}
	return resp.NewBulk(items[0])
}

// random serves SRANDMEMBER, HRANDFIELD and ZRANDMEMBER.
func (c client) random(r *form.Request, rt *route) (resp.Value, error) {
	p, err := c.parsePick(r, rt)
	if err != nil {
		return resp.Value{}, err
	}
	var picked []member
	err = c.withView(rt, func(v View) (err error) {
		picked, err = v.pick(c.Ctx, p, c.Budget())
		return err
	})
	return form.Typed(r.Args, p.reply(itemsOf(picked, p.values))), err
}

// pick returns elements at random, each as likely as any other. The text of a member is its value or score, if those are asked for.
func (v View) pick(ctx context.Context, p pick, budget form.Budget) (picked []member, err error) {
	wanted, seen := max(p.count, -p.count), map[string]bool{}
	keep := func(items []string) error {
		for len(items) > 0 {
			m := member{Name: items[0]}
			items = items[1:]
			if p.values {
				m.Text, items = items[0], items[1:]
			}
			if seen[m.Name] {
				continue
			}
			if p.count > 0 {
				seen[m.Name] = true
			}
			picked = append(picked, m)
			if err := budget.SpendBytes(int64(len(m.Name)+len(m.Text)) + form.ElementOverhead); err != nil {
				return err
			}
		}
		return nil
	}
	for backoff := (upstream.Backoff{AtOnce: 8}); int64(len(picked)) < wanted; {
		groups, ends, err := v.sizes(ctx)
		if err != nil {
			return nil, err
		}
		total, had := ends[len(ends)-1], len(picked)
		if total == 0 {
			break
		}
		// Draws would too often meet an element that has been picked already.
		if p.count > 1 && p.count > total/3 {
			picked, seen = nil, map[string]bool{}
			err := v.all(ctx, p.values, budget, keep)
			rand.Shuffle(len(picked), func(i, j int) { picked[i], picked[j] = picked[j], picked[i] })
			return picked[:min(wanted, int64(len(picked)))], err
		}
		if err := v.draw(ctx, groups, ends, min(wanted-int64(had), 2*pageElements), p.values, keep); err != nil {
			return nil, err
		}
		if len(picked) == had { // others have emptied the buckets that it has tried
			if err := backoff.Wait(ctx); err != nil {
				return nil, err
			}
		}
	}
	return picked, nil
}

// all gives keep each page of the view, with scores as a range prints them.
func (v View) all(ctx context.Context, values bool, budget form.Budget, keep func(items []string) error) error {
	if v.Anchor.Type == "zset" && values {
		s := everyScore(false)
		s.count = beyondAll
		members, err := v.members(ctx, s, budget)
		return cmp.Or(err, keep(itemsOf(members, true)))
	}
	for scanner := v.Scanner(values); !scanner.Done(); {
		items, err := scanner.Next(ctx)
		if err == nil {
			err = keep(items)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sizes returns readings without calls that cover the view, one for each counter, and how many elements there are up to the end of each.
func (v View) sizes(ctx context.Context) (groups []reading, ends []int64, err error) {
	var asked []reading
	var counted []Lane
	for _, lane := range v.Anchor.distinctLanes(v.Side) {
		if lane.counted() {
			counted = append(counted, lane)
		} else {
			asked = append(asked, v.bind(reading{lanes: []Lane{lane}, light: true}, sampleScript, "sizes"))
		}
	}
	for _, lanes := range v.neighbours(counted) {
		var counters []string
		for i := 0; i < lanes[0].Len(); i += Batch {
			counters = append(counters, "n"+lanes[0].counter(i))
		}
		asked = append(asked, v.bind(reading{lanes: lanes, last: -1, light: true}, sampleScript, "sizes", counters))
	}
	var total int64
	err = v.readInRounds(ctx, asked, func(r reading, counts []resp.Value) error {
		perLane := len(counts) / len(r.lanes)
		for i, count := range counts {
			l, first := i/perLane, i%perLane*Batch
			total += count.Int
			groups = append(groups, reading{lanes: r.lanes[l : l+1], first: first, last: min(first+Batch, r.lanes[l].Len()) - 1})
			ends = append(ends, total)
		}
		return nil
	})
	return groups, ends, err
}

// draw deals so many draws to the groups by their sizes, and gives keep what they yield. An element may come more than once.
func (v View) draw(ctx context.Context, groups []reading, ends []int64, draws int64, values bool, keep func(items []string) error) error {
	shares := make([]int, len(groups))
	for range draws {
		i, _ := slices.BinarySearch(ends, 1+rand.Int64N(ends[len(ends)-1]))
		shares[i]++
	}
	var readings []reading
	for i, share := range shares {
		if share > 0 {
			readings = append(readings, v.sampling(groups[i:i+1], "draw", share, values, seed())...)
		}
	}
	return v.readInRounds(ctx, readings, func(_ reading, reply []resp.Value) error { return keep(list(reply).Strings()) })
}
