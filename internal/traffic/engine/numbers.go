package engine

import (
	"slices"
	"strconv"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/number"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Every server reads an integer alike, but not a score or a cursor. For an unusual spelling of those, the server
// is sent the same command on a key of another type. It reads the numbers first, so WRONGTYPE says that it takes them.

// parseInt reads a number as the server does: in its shortest form only.
func parseInt(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || strconv.FormatInt(n, 10) != text {
		return 0, errNotInteger
	}
	return n, nil
}

// judge sends such commands, and returns the server's first objection.
func (s *session) judge(calls ...*upstream.Call) error {
	upstream.Run(s.ctx, s.store.Conn, calls...)
	for _, call := range calls {
		if err := call.Failure(); err != nil && !call.Reply.Is("WRONGTYPE") {
			return err
		}
	}
	return nil
}

// prepare is r.prepare for a key that is split. It also checks the scores of a ZADD, since
// the server adds nothing if one is wrong, while each step would fail or succeed alone.
func (s *session) prepare(r *request, rt *route) bool {
	if !r.prepare(rt.anchor.Type) {
		return false
	}
	if r.name != "zadd" || len(r.steps) == 1 {
		return true
	}
	if err := s.checkScores(rt, r.steps); err != nil {
		r.finish(resp.Value{}, err)
		r.steps = nil
		return false
	}
	return true
}

// checkScores asks the node of each score's lane, as the nodes may run different versions.
// A guard is a hash or is missing, so ZADD XX never changes it.
func (s *session) checkScores(rt *route, steps []bucket.Step) error {
	var byLane [bucket.MaxLanes][]string
	for i := range steps {
		if score := steps[i].Args[steps[i].Element-1]; !number.IsPlainScore(score) {
			lane := rt.anchor.LaneOf(rt.anchor.PlaceStep(&steps[i]))
			byLane[lane] = append(byLane[lane], score, "")
		}
	}
	var calls []*upstream.Call
	for lane := range byLane {
		for pairs := range slices.Chunk(byLane[lane], 2*bucket.Batch) {
			// The first pair keeps a score such as "nx" from being taken for an option.
			head := []string{rt.believed().Lane(rt.anchor, lane).Guard(), "xx", "0", ""}
			calls = append(calls, upstream.Keyed("zadd", append(head, pairs...)...))
		}
	}
	return s.judge(calls...)
}

// checkBounds checks the ends of a range by score on a split key.
func (s *session) checkBounds(key, from, to string) error {
	if number.IsPlainBound(from) && number.IsPlainBound(to) {
		return nil
	}
	return s.judge(upstream.Keyed("zcount", key, from, to))
}

// parseCursor reads the cursor of HSCAN, SSCAN or ZSCAN on a split key.
func (s *session) parseCursor(r *request) (uint64, error) {
	text := r.Args[2]
	if cursor, err := strconv.ParseUint(text, 10, 64); err == nil {
		return cursor, nil
	}
	return number.Cursor(text), s.judge(upstream.Keyed(r.name, r.key, text))
}
