package engine

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/keyspec"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/script"
)

// Scripts, functions and SORT can use keys that they do not declare. Such a command is never refused for an ordinary
// key; that is reported, and keeps the key from being split. For a key in parts it is refused, in the first way that fits:
//
//  1. Its text shows that it uses no undeclared key of a rule with split or chunk. It goes on as it is.
//  2. Its text is at hand. It is wrapped, and the server stops it at the key; see watching.go.
//  3. It is a function, or its text is not at hand. The names that it may use are looked at first.

const (
	usesUndeclared   = "it uses the key without declaring it, and would see only an anchor or a manifest; send those commands from the application"
	mayUseUndeclared = "its arguments or literals make up this key's name, and keytamer cannot see whether it uses the key, " +
		"because it is a function or was loaded past keytamer; send its text with EVAL or SCRIPT LOAD, which is watched exactly"
	haltedHalfway = "the script's commands before that one have run"

	digestLength = 40

	// maxSortWords is the longest SORT that a script can send. Lua fails near 8,000.
	maxSortWords = 4000
	// sortSource runs a SORT, so that it can be wrapped like any script.
	sortSource = "return redis.pcall(unpack(ARGV))"
)

// Reaches reports whether a command has to go through the engine for keys that it does not declare. Its name is in
// lower case, and it has n words, which word returns. A door asks of every command, also so that the engine sees scripts loaded.
func (e *Engine) Reaches(name string, n int, word func(int) string) bool {
	switch name {
	case "eval", "eval_ro", "evalsha", "evalsha_ro", "fcall", "fcall_ro", "sort", "sort_ro", "script", "function":
	default:
		return false
	}
	watcher := e.watcher.Load()
	if watcher == nil || n < 2 {
		return false
	}
	switch name {
	case "script", "function":
		e.texts.note(name, n, word)
		return name == "script" && keyspec.IsOneOf(word(1), "exists")
	case "sort", "sort_ro":
		return n <= maxSortWords && sortReaches(watcher, n, word)
	}
	if strings.HasPrefix(name, "evalsha") {
		if known := e.texts.scripts.ByDigest(word(1)); known != nil {
			e.texts.share(e.opts.Conn, known)
		}
	}
	reach := e.texts.reachOf(name, word(1))
	if reach == nil || reach.Open || reach.Closed() {
		return reach == nil || reach.Open
	}
	words := make([]string, n)
	for i := 2; i < n; i++ {
		words[i] = word(i)
	}
	keys, args, ok := keysAndArgs(words)
	return ok && len(e.splittable(reach.Names(keys, args))) > 0
}

// sortReaches reports whether a pattern after BY or GET may give the name of a key that can be in parts.
func sortReaches(watcher *script.Watcher, n int, word func(int) string) bool {
	for i := 3; i < n; i++ {
		start, _, isPattern := strings.Cut(word(i), "*")
		if isPattern && keyspec.IsOneOf(word(i-1), "by", "get") &&
			slices.ContainsFunc(watcher.Patterns, func(pattern string) bool { return keyname.MayOverlap(keyname.Literal(start), pattern) }) {
			return true
		}
	}
	return false
}

// keysAndArgs returns KEYS and ARGV of a call of a script or function, unless the server will turn it away.
func keysAndArgs(words []string) (keys, args []string, ok bool) {
	if len(words) < 3 {
		return nil, nil, false
	}
	count, err := strconv.Atoi(words[2])
	if err != nil || count < 0 || count > len(words)-3 {
		return nil, nil, false
	}
	return words[3 : 3+count], words[3+count:], true
}

// splittable keeps the names that a rule with split or chunk matches.
func (e *Engine) splittable(names []string) []string {
	return slices.DeleteFunc(names, func(key string) bool { return e.coverOf(key).split == nil })
}

// reaching is a command that may use undeclared keys.
type reaching struct {
	*Command
	name    string
	script  *script.Script // nil if it cannot be wrapped
	named   []string       // undeclared keys that its text shows
	guessed []string       // others that it may use
	unknown bool           // it is an EVALSHA whose text is not at hand
}

// reachingOf returns nil if a command can go on as it is.
func (s *session) reachingOf(watcher *script.Watcher, cmd *Command) *reaching {
	if len(cmd.Args) < 2 || !strings.ContainsAny(cmd.Args[0][:min(1, len(cmd.Args[0]))], "eEfFsS") {
		return nil
	}
	r := &reaching{Command: cmd, name: strings.ToLower(cmd.Args[0])}
	if r.name == "script" || r.name == "function" || !s.Reaches(r.name, len(cmd.Args), func(i int) string { return cmd.Args[i] }) {
		return nil
	}
	if strings.HasPrefix(r.name, "sort") {
		if !s.lacksEval.Load() {
			r.script = s.texts.scripts.Learn(sortSource)
		}
		return r
	}
	keys, args, ok := keysAndArgs(cmd.Args)
	if !ok {
		return nil
	}
	var reach *script.Reach
	if strings.HasPrefix(r.name, "fcall") {
		reach = s.texts.function(s.ctx, s.opts.Conn, cmd.Args[1])
	} else if known := s.texts.script(s.ctx, s.opts.Conn, r.name, cmd.Args[1]); known == nil {
		reach, r.unknown = &script.Reach{Open: true}, true
	} else if reach = known.Reach; known.Text != "" && !s.lacksEval.Load() {
		r.script = known
	}
	switch {
	case r.unknown && len(cmd.Args[1]) == digestLength:
		s.texts.noteUnwatched("the script "+shown(cmd.Args[1])+", whose text it has not seen", cmd.Args[1])
	case strings.HasPrefix(r.name, "fcall") && reach.Open:
		s.texts.noteUnwatched("the function "+shown(cmd.Args[1])+", which computes the names of keys", "")
	case !r.unknown && (reach.Evades || reach.Open && r.script == nil):
		s.texts.noteUnwatched("a script that computes the names of keys, and that it cannot wrap", "")
	}
	r.named = s.splittable(reach.Names(keys, args))
	if r.script == nil || r.script.Halted.Load() { // one that has been stopped halfway is refused whole from then on
		r.guessed = reach.Guess(watcher.Patterns, keys, args)
	}
	if !reach.Open && len(r.named) == 0 {
		return nil
	}
	return r
}

// vetReach refuses the commands that would use an undeclared key in parts, as far as that shows before they run.
// It returns the others, and the connection through which they are to go.
func (s *session) vetReach(cmds []*Command, inTx bool) ([]*Command, upstream.Conn) {
	watcher := s.watcher.Load()
	var all []*reaching
	var names []string
	whole := inTx || slices.ContainsFunc(cmds, func(cmd *Command) bool { return cmd.Opaque }) // all run, or none
	if watcher != nil && !whole && slices.ContainsFunc(cmds, isScriptExists) {
		cmds = slices.DeleteFunc(slices.Clone(cmds), s.asksForTexts)
	}
	for i := 0; watcher != nil && i < len(cmds); i++ {
		if r := s.reachingOf(watcher, cmds[i]); r != nil {
			if all = append(all, r); r.script == nil || whole {
				names = slices.Concat(names, r.named, r.guessed)
			}
		}
	}
	if len(all) == 0 {
		return cmds, s.store.Conn
	}
	own := session{s.Engine, s.ctx, s.store}
	own.store.Conn = s.opts.Conn     // the application's may be inside MULTI
	parted, _ := own.discover(names) // a key whose anchor cannot be read is among them
	conn := &watching{Conn: s.store.Conn, engine: s.Engine, watcher: watcher, byOrigin: map[any]*reaching{}}
	for _, r := range all {
		refusal := own.refusalOf(r, parted, whole)
		switch {
		case refusal.Kind != resp.Error && r.script != nil && r.Origin != nil:
			conn.byOrigin[r.Origin] = r
		case refusal.Kind != resp.Error:
			s.observeReach(r, r.named, usesUndeclared)
			s.observeReach(r, r.guessed, mayUseUndeclared)
		default:
			cmds = slices.DeleteFunc(slices.Clone(cmds), func(cmd *Command) bool {
				if whole || cmd == r.Command {
					cmd.Reply, cmd.Passed, cmd.Err = refusal, false, nil
				}
				return whole || cmd == r.Command
			})
		}
	}
	return cmds, conn
}

func isScriptExists(cmd *Command) bool {
	return len(cmd.Args) > 2 && strings.EqualFold(cmd.Args[0], "script") && strings.EqualFold(cmd.Args[1], "exists")
}

// asksForTexts answers SCRIPT EXISTS with no, if an EVALSHA of one of its scripts would get NOSCRIPT, and reports whether it has.
// A client that asks first, as redis-py does for a pipeline, then loads its scripts, and would not recover from NOSCRIPT.
func (s *session) asksForTexts(cmd *Command) bool {
	if !isScriptExists(cmd) || cmd.Verbatim || !slices.ContainsFunc(cmd.Args[2:], func(digest string) bool {
		return s.texts.script(s.ctx, s.opts.Conn, "evalsha", digest) == nil && s.anyInParts() && s.texts.mayAskFor(digest)
	}) {
		return false
	}
	cmd.Reply, cmd.Passed, cmd.Err = resp.Value{Kind: resp.Array, Elems: slices.Repeat([]resp.Value{resp.NewInt(0)}, len(cmd.Args)-2)}, false, nil
	return true
}

// refusalOf returns the error reply of a command that must not be sent, given which of its names are in parts.
func (s *session) refusalOf(r *reaching, parted []string, whole bool) resp.Value {
	inParts := func(key string) bool { return slices.Contains(parted, key) }
	named, guessed := slices.IndexFunc(r.named, inParts), slices.IndexFunc(r.guessed, inParts)
	switch {
	case named >= 0:
		return s.refuseReach(r, r.named[named], usesUndeclared)
	case guessed >= 0 && r.script != nil:
		return s.refuseReach(r, r.guessed[guessed], usesUndeclared)
	case guessed >= 0 && !r.unknown:
		return s.refuseReach(r, r.guessed[guessed], mayUseUndeclared)
	case guessed >= 0:
		s.refuseReach(r, r.guessed[guessed], mayUseUndeclared)
		return sendTheText
	case r.unknown && !whole && s.anyInParts() && s.texts.mayAskFor(r.Args[1]):
		return sendTheText
	}
	return resp.Value{}
}

// sendTheText is what every client library answers with the script's text, as it must after a failover.
var sendTheText = resp.NewError("NOSCRIPT No matching script. keytamer needs its text, to keep it from keys that are stored in parts; send it with EVAL or SCRIPT LOAD")

func (e *Engine) refuseReach(r *reaching, key, why string) resp.Value {
	c := e.coverOf(key)
	if c.split != nil { // the rules may have changed
		e.counters.refused.Add(1)
		e.refusals.add(&request{name: r.name, key: key, rule: c.split}, why, 1, 0)
	}
	return resp.NewError(fmt.Sprintf("%s %s on %s, which is stored in parts: %s", ErrRefused, strings.ToUpper(r.name), shown(key), why))
}

// observeReach reports undeclared keys that are ordinary, once for each rule. One that a narrower rule exempts is nobody's concern.
func (e *Engine) observeReach(r *reaching, keys []string, why string) {
	var reported []string
	for _, key := range keys {
		if c := e.coverOf(key); c.split != nil && !c.exempt() && !slices.Contains(reported, c.split.Match) {
			reported = append(reported, c.split.Match)
			e.observe(&request{name: r.name, key: key, rule: c.split}, why)
		}
	}
}
