package segment

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// searches has the steps that look for an element by its value.
var searches = map[string]bool{"LPOS": true, "LREM": true, "LINSERT": true}

// The states of search.lua.
const (
	searchEnded = iota
	_           // it has paused
	searchLost
	searchDeep
)

const (
	// firstReach is how many segments the first call of a search declares. Most searches end near where they begin.
	firstReach = 3
	// unlimited stands for a count of 0.
	unlimited = math.MaxInt64
	// maxRestarts is how often a search may lose its place.
	maxRestarts = 8

	errTooManyShifts = resp.ReplyError("TRYAGAIN the segmented list is edited in the middle too fast for this search to keep its place; an LREM may have removed some elements")
)

// search is LPOS, LREM or LINSERT.
type search struct {
	verb      string
	direction int64 // 1 from the head, or -1 from the tail
	wanted    int64 // matches
	skip      int64 // matches to pass over first
	left      int64 // elements to compare
	element   string

	counted         bool // LPOS replies with an array
	where, inserted string
}

func parseSearch(r *form.Request) (s search, err error) {
	s = search{verb: strings.ToUpper(r.Name), direction: 1, wanted: 1, left: unlimited, element: r.Args[2]}
	switch r.Name {
	case "lrem":
		var count int64
		count, err = form.ParseInt(r.Args[2])
		s.element, s.wanted = r.Args[3], cmp.Or(s.goBy(count), unlimited)
	case "linsert":
		s.where, s.element, s.inserted = strings.ToUpper(r.Args[2]), r.Args[3], r.Args[4]
		if !command.IsOneOf(s.where, "before", "after") {
			err = form.ErrSyntax
		}
	default:
		for options := r.Args[3:]; len(options) > 0 && err == nil; options = options[2:] {
			if len(options) == 1 {
				return s, form.ErrSyntax
			}
			err = s.setOption(strings.ToUpper(options[0]), options[1])
		}
	}
	return s, err
}

// goBy sets the direction by the sign of a count or a rank, and returns its size.
func (s *search) goBy(n int64) int64 {
	s.direction = 1
	if n < 0 {
		s.direction = -1
	}
	return s.direction * exact(n)
}

func (s *search) setOption(option, value string) error {
	n, err := form.ParseInt(value)
	switch {
	case option == "RANK" && err != nil:
		return err
	case option == "RANK" && n == 0:
		return resp.ReplyError("ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list")
	case option == "RANK" && n == math.MinInt64: // older servers overflow on it
		return resp.ReplyError("ERR value is out of range, value must between -9223372036854775807 and 9223372036854775807")
	case option == "RANK":
		s.skip = s.goBy(n) - 1
	case option != "COUNT" && option != "MAXLEN":
		return form.ErrSyntax
	case err != nil || n < 0:
		return resp.ReplyError("ERR " + option + " can't be negative")
	case option == "COUNT":
		s.wanted, s.counted = cmp.Or(n, unlimited), true
	default:
		s.left = cmp.Or(n, unlimited)
	}
	return nil
}

func (s search) step() Step {
	return Step{Verb: s.verb, Indexes: []int64{s.direction, s.wanted, s.skip, s.left}, Args: []string{s.element, s.where, s.inserted}}
}

// reply makes the command's reply of the results of its steps.
func (s search) reply(results []resp.Value, exists bool) resp.Value {
	switch {
	case s.counted:
		return resp.Value{Kind: resp.Array, Elems: results}
	case len(results) > 0:
		return results[0]
	case s.verb == "LPOS":
		return resp.Value{}
	case s.verb == "LINSERT" && exists:
		return resp.NewInt(-1)
	}
	return resp.NewInt(0)
}

// searchStep and searched serve a search in a transaction, as one step.
func searchStep(r *form.Request) (Step, error) {
	s, err := parseSearch(r)
	return s.step(), err
}

func searched(r *form.Request, v resp.Value) resp.Value {
	s, _ := parseSearch(r) // its step has been made
	if v.Kind != resp.Array {
		return s.reply(nil, false)
	}
	return s.reply(v.Elems[4].Elems, true)
}

// searchReach returns how many segments one call of a search may go through.
func (a *Anchor) searchReach() int64 { return min(128, 32_000/a.Size) }

// searchFromEnd returns the first n segments of a search.
func (a *Anchor) searchFromEnd(direction, n int64) []int64 {
	if direction > 0 {
		return a.along(a.segmentOf(a.Cut), 1, n)
	}
	return a.along(a.segmentOf(a.Tail-1), -1, n)
}

// searchWalk is a search that goes through a list in short calls. Each goes on from the place where the last one has paused,
// which pushes and pops do not move, and which the script follows through shifts. So it meets every element that stays in the list.
type searchWalk struct {
	search
	c      *form.Client
	anchor *Anchor // as the last call has left it
	place  *int64  // nil at the start

	budget  form.Budget
	results []resp.Value
	removed int64
}

func serveSearch(c *form.Client, r *form.Request) (resp.Value, error) {
	s, err := parseSearch(r)
	if err != nil {
		return resp.Value{}, err
	}
	rt := r.Route.(*route)
	w := &searchWalk{search: s, c: c, anchor: rt.anchor.Load(), budget: c.Budget()}
	for restarts := 0; restarts < maxRestarts; {
		state, err := w.advance()
		switch {
		case errors.Is(err, form.ErrChanged):
			c.Forget(r.Key, rt)
			return w.finishOnOrdinaryList(r.Key)
		case err != nil:
			return resp.Value{}, err
		}
		rt.anchor.Store(w.anchor)
		switch state {
		case searchEnded:
			return s.reply(w.results, w.anchor.Len() > 0), nil
		case searchDeep:
			if err := (Store{c.Conn}).cutPast(c.Ctx, w.anchor, *w.place); err != nil {
				return resp.Value{}, err
			}
		case searchLost:
			restarts++
			w.search, w.place = s, nil
			w.wanted -= w.removed
			if w.removed == 0 {
				w.results, w.budget = nil, c.Budget()
			}
		}
	}
	return resp.Value{}, errTooManyShifts
}

// advance makes one call, and returns the state of the search.
func (w *searchWalk) advance() (state int64, err error) {
	a, step := w.anchor, w.step()
	if w.place == nil {
		step.segments = a.searchFromEnd(w.direction, firstReach)
	} else {
		step.Args = append(step.Args, a.ID, strconv.FormatInt(a.Shifts, 10), strconv.FormatInt(*w.place, 10))
		from := a.segmentOf(max(a.Cut, *w.place)) // a search from the tail has yet to see the position before its place
		step.segments = a.along(from, w.direction, 1+a.searchReach())
	}
	step.segments = append(step.segments, a.segmentOf(a.Cut-1), a.segmentOf(a.Tail)) // an insertion may begin either
	reply, now, err := Store{w.c.Conn}.Do(upstream.Alone(w.c.Ctx), a, step)
	switch {
	case err != nil || now == nil:
		return 0, cmp.Or(err, form.ErrChanged)
	case reply.Str != "":
		return 0, errBroken(a.Key)
	}
	w.anchor = now
	if reply.Kind != resp.Array { // the list is empty
		return searchEnded, nil
	}
	w.place, w.skip, w.left = &reply.Elems[1].Int, reply.Elems[2].Int, reply.Elems[3].Int
	return reply.Elems[0].Int, w.take(reply.Elems[4].Elems)
}

// take adds the results of one call.
func (w *searchWalk) take(results []resp.Value) error {
	if w.verb == "LREM" && len(results) > 0 {
		w.wanted, w.removed = w.wanted-results[0].Int, w.removed+results[0].Int
		w.results = []resp.Value{resp.NewInt(w.removed)}
		return nil
	}
	w.wanted, w.results = w.wanted-int64(len(results)), append(w.results, results...)
	return w.budget.SpendBytes(int64(len(results)) * form.ElementOverhead)
}

// finishOnOrdinaryList is for a list that has been merged or deleted. Only an LREM that has begun to remove cannot start again.
func (w *searchWalk) finishOnOrdinaryList(key string) (resp.Value, error) {
	if w.removed == 0 {
		return resp.Value{}, form.ErrChanged
	}
	rest, err := w.c.Call("lrem", key, strconv.FormatInt(w.direction*w.wanted, 10), w.element)
	return resp.NewInt(w.removed + rest.Int), err
}
