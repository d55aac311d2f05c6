package engine

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// lookAhead looks at the keys of the commands that need it before they are sent. A transaction cannot be repeated
// once a part of it has run, and a read through an archive does not look for an anchor. It returns the
// commands that may go on; the others have an error, because one of their keys has an anchor that cannot be read.
func (s *session) lookAhead(cmds []*Command, inTx bool) []*Command {
	var keys []string
	for _, cmd := range cmds {
		if !slices.ContainsFunc(cmd.Keys, func(at int) bool { return s.mayNeedLook(cmd, cmd.Args[at], inTx) }) {
			continue
		}
		r := s.classify(cmd)
		if inTx && r.care == byScript && !r.needsOwnScript() { // the server must queue the command itself, and abort if it is wrong
			cmd.Verbatim, r.care = true, byLook
		}
		for _, at := range cmd.Keys {
			key := cmd.Args[at]
			c := s.coverOf(key)
			needed := r.care == byLook || r.care == byGlance && s.glances.due(key) || c.exempt() && (inTx || c.first.Archive != nil)
			if needed && c.handled() && s.partedType(key) == "" {
				keys = append(keys, key)
			}
		}
	}
	if len(keys) == 0 {
		return cmds
	}
	opaque := slices.ContainsFunc(cmds, func(cmd *Command) bool { return cmd.Opaque })
	if opaque { // the application's connection may be inside MULTI
		s = &session{s.Engine, s.ctx, bucket.Store{Conn: s.opts.Conn}}
	}
	parted, err := s.discover(keys)
	if err == nil {
		return cmds
	}
	return slices.DeleteFunc(slices.Clone(cmds), func(cmd *Command) bool {
		stopped := inTx || opaque || slices.ContainsFunc(cmd.Keys, func(at int) bool { return slices.Contains(parted, cmd.Args[at]) })
		if stopped {
			(&request{Command: cmd}).finish(resp.Value{}, err)
		}
		return stopped
	})
}

// mayNeedLook spares the commonest commands the work of lookAhead.
func (e *Engine) mayNeedLook(cmd *Command, key string, inTx bool) bool {
	c := e.coverOf(key)
	if c.first != c.split || c.first == nil {
		return c.handled()
	}
	name := strings.ToLower(cmd.Args[0])
	spec, _ := formOf(c.first).spec(name)
	return spec == nil || spec.object != nil || inTx || cmd.Opaque || cmd.Verbatim || len(cmd.Keys) > 1 || c.chunk != nil && name != "get"
}

// discover has the engine know those of keys that are stored in parts, and returns them. The error is from reading
// one of those. A key that it cannot look at counts as ordinary: the command that follows meets the same fault, or
// the user has no right to scripts, and so none to keys in parts.
func (s *session) discover(keys []string) (parted []string, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	calls := make([]*upstream.Call, len(keys))
	_ = s.upkeep(func(store bucket.Store) error {
		for i, key := range keys {
			calls[i] = formScript.Call([]string{key})
		}
		return upstream.RunAll(s.ctx, store.Conn, calls...)
	})
	for i, call := range calls {
		if f, ok := formsByName[call.Reply.Str]; ok {
			_, lookErr := s.lookAs(keys[i], f)
			parted, err = append(parted, keys[i]), cmp.Or(err, lookErr)
		}
	}
	return parted, err
}

// learnFrom looks at the keys of commands that were passed on and have met a key of another type, but could not be
// repeated. The next command on such a key is then served, or has the error.
func (s *session) learnFrom(cmds []*Command) {
	var keys []string
	for _, cmd := range cmds {
		for _, at := range cmd.Keys {
			if key := cmd.Args[at]; cmd.Reply.Is("WRONGTYPE") && !cmd.Opaque && s.Matches(key) && s.ruleFor(key) == nil && s.glances.due(key) {
				keys = append(keys, key)
			}
		}
	}
	_, _ = s.discover(keys)
}

// glances remembers, as far as there is room, which keys have been looked at in this second.
type glances struct{ marks [1024]atomic.Uint64 }

var glanceSeed = maphash.MakeSeed()

// due reports whether a key is to be looked at, and takes it that it will be.
func (g *glances) due(key string) bool {
	hash := maphash.String(glanceSeed, key)
	mark := hash + uint64(time.Now().Unix())
	return g.marks[hash%uint64(len(g.marks))].Swap(mark) != mark
}
