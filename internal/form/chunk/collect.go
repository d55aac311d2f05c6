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

// workOf reads the work that a script leaves to its caller: when the key needs another look, where zero is never, and the
// chores. A chore is a generation whose parts the script cannot reach, because they are undeclared, in other slots or in an object store.
func workOf(v resp.Value) (next time.Duration, chores []resp.Value) {
	if len(v.Elems) != 2 {
		return 0, nil
	}
	return time.Duration(v.Elems[0].Int) * time.Millisecond, v.Elems[1].Elems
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
		_, values, err := s.script(ctx, key, nil, "tidy", all)
		if err != nil {
			return 0, err
		}
		next, chores := workOf(values[0])
		err = s.doChores(ctx, key, chores)
		if err == nil && len(chores) == maxChores {
			continue // the script may have more
		}
		if values[1].Kind == resp.Null {
			return next, err
		}
		m, parseErr := Parse(key, values[1].Str)
		if parseErr != nil || m.Kind == Object || m.Moved() {
			return next, err // a damaged manifest is for its readers to report
		}
		next, settleErr := s.settle(ctx, m, values[2].Str, next)
		return next, errors.Join(err, settleErr)
	}
}

// doChores retires generations, and then tells the generation list which of them are done. One that fails stays listed.
func (s Store) doChores(ctx context.Context, key string, chores []resp.Value) (failure error) {
	var done []string
	for _, chore := range chores {
		state, id := chore.Elems[0].Str, chore.Elems[1].Str
		m, err := parseBody(key, id, chore.Elems[2].Str)
		if err == nil && !m.Moved() {
			err = s.retire(ctx, m, state)
		}
		failure = errors.Join(failure, err)
		if err == nil {
			done = append(done, state, id)
		}
	}
	if len(done) == 0 {
		return failure
	}
	_, _, err := s.script(ctx, key, nil, "done", done)
	return errors.Join(failure, err)
}

// retire drops a generation in the state d. Any other has just been replaced and may still have readers, so its chunks get a short TTL.
// Parts in the key's slot go through a script that checks the generation list again, since our orders may be from a deposed primary.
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
			groups = each.unlinkBatches()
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
					calls = append(calls, upstream.Keyed("pexpire", name, linger))
				}
			}
		}
		if err := s.inRounds(ctx, calls, atOnce); err != nil {
			return err
		}
	}
	return nil
}

// unlinkBatches is batches in smaller groups, because UNLINK frees a string at once and not in the background.
func (m *Manifest) unlinkBatches() (groups [][]string) {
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
	if listed, err := upstream.Ask(ctx, s.Conn, upstream.Keyed("hexists", Generations(key), id)); err != nil || listed.Int == 1 {
		return true, err
	}
	found, err := s.Look(ctx, key) // the generation list may have been evicted
	return found.Manifest != nil && found.Manifest.ID == id, err
}
