package chunk

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

const (
	linger    = 10 * time.Second // as in manifest.lua
	maxChores = 16               // as in generations.lua
)

// work is what a script leaves to its caller.
type work struct {
	// next is when the key needs another look. Zero means that it needs none.
	next   time.Duration
	chores []resp.Value
}

func workOf(v resp.Value) work {
	if len(v.Elems) != 2 {
		return work{}
	}
	return work{next: time.Duration(v.Elems[0].Int) * time.Millisecond, chores: v.Elems[1].Elems}
}

// Collect retires the generations of a key that are not current, and those of writers whose lease is over.
// What has to wait for a replica goes on the agenda. Any process may call it at any time.
func (s Store) Collect(ctx context.Context, key string) error {
	next, err := s.tend(ctx, key, true)
	s.lookAgain(ctx, key, next)
	return err
}

// tend does what is due for a key, and returns when it needs another look. Unless all is
// set, it spares for a while a generation whose manifest may have been renamed.
func (s Store) tend(ctx context.Context, key string, all bool) (next time.Duration, err error) {
	for {
		_, values, err := s.script(ctx, key, nil, "tidy", map[bool]string{false: "0", true: "1"}[all])
		if err != nil {
			return 0, err
		}
		w := workOf(values[0])
		err = s.doChores(ctx, key, w.chores)
		if err == nil && len(w.chores) == maxChores {
			continue
		}
		if values[1].Kind == resp.Null {
			return w.next, err
		}
		m, parseErr := Parse(key, values[1].Str)
		if parseErr != nil || m.Kind == Object || m.Moved() {
			return w.next, err // a damaged manifest is for its readers to report
		}
		next, settleErr := s.settle(ctx, m, values[2].Str, w.next)
		return next, errors.Join(err, settleErr)
	}
}

// chores does the work that a command has left. What fails stays in the generation list, for the next writer or gc.
func (s Store) chores(ctx context.Context, key string, v resp.Value) {
	w := workOf(v)
	s.lookAgain(ctx, key, w.next)
	_ = s.doChores(ctx, key, w.chores)
}

// doChores gives replaced generations a short TTL, and drops dead ones.
func (s Store) doChores(ctx context.Context, key string, chores []resp.Value) (failure error) {
	done := []string{"done"}
	for _, chore := range chores {
		state, id := chore.Elems[0].Str, chore.Elems[1].Str
		m, err := parseBody(key, id, chore.Elems[2].Str)
		if err == nil && !m.Moved() {
			err = s.retire(ctx, m, state)
		}
		if failure = errors.Join(failure, err); err == nil {
			done = append(done, state, id)
		}
	}
	if len(done) == 1 {
		return failure
	}
	_, _, err := s.script(ctx, key, nil, done...)
	return errors.Join(failure, err)
}

// retire drops a generation in the state d, and has any other linger.
func (s Store) retire(ctx context.Context, m *Manifest, state string) error {
	switch {
	case m.Kind == Object && s.Objects == nil:
		return ErrNoObjects
	case m.Kind == Object:
		return s.Objects.Delete(ctx, m.object())
	}
	for _, each := range m.copies() {
		groups, atOnce := each.batches(), callsAtOnce
		if state == "d" {
			groups = each.fewAtATime()
		}
		var calls []*upstream.Call
		for _, names := range groups {
			switch {
			case each.together():
				calls = append(calls, verbCall(m.Key, names, "free", m.ID, state))
			case state == "d":
				calls = append(calls, upstream.Keyed("unlink", names))
			default:
				atOnce = 2 * batch
				for _, name := range names {
					calls = append(calls, upstream.Keyed("pexpire", name, itoa(linger.Milliseconds())))
				}
			}
		}
		if err := s.inRounds(ctx, calls, atOnce); err != nil {
			return err
		}
	}
	return nil
}

// fewAtATime is batches for UNLINK, which frees strings in line.
func (m *Manifest) fewAtATime() (groups [][]string) {
	for _, names := range m.batches() {
		groups = slices.AppendSeq(groups, slices.Chunk(names, max(1, m.perTrip()/4)))
	}
	return groups
}

// InUse reports whether a key's manifest or generation list names the generation that has a part of this layout.
func (s Store) InUse(ctx context.Context, key, layout string) (bool, error) {
	id := layout
	if len(layout) > idLength {
		id = strings.TrimSuffix(layout, spareSuffix)
	}
	listed := upstream.Keyed("hexists", Generations(key), id)
	if err := upstream.RunAll(ctx, s.Conn, listed); err != nil || listed.Reply.Int == 1 {
		return true, err
	}
	found, err := s.Look(ctx, key) // the generation list may have been evicted
	return found.Manifest != nil && found.Manifest.ID == id, err
}
