package undeclared

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/script"
)

const (
	// librariesLifetime is how long the functions are taken to stay as they were read, unless a door sees them change.
	librariesLifetime = 5 * time.Second
	// askFor is how long an unknown script is answered with NOSCRIPT. A client that has not sent the text by then never will.
	askFor = 2 * time.Second
	// maxAsked bounds the digests that are remembered without a text.
	maxAsked = 4096
	// maxLoads bounds the scripts that a door loads, since the server never evicts those, and the texts that it shares.
	maxLoads = 500
	// sharedFor is how long a script's text stays in Redis. Every door that starts and meets the script renews it.
	sharedFor = 90 * 24 * time.Hour
	// maxUnwatched bounds the scripts and functions that a report names as beyond a door's sight.
	maxUnwatched = 16
	// surveyLifetime is how long the index of split keys is taken to stay as it was read.
	surveyLifetime = time.Second
)

// Texts is what a door knows of the scripts and functions on the server. It is safe for concurrent use.
type Texts struct {
	scripts   script.Known
	loads     atomic.Int64
	shares    atomic.Int64
	libraries atomic.Pointer[libraries]
	changedAt atomic.Int64 // when a door last saw the functions about to change, in Unix nanoseconds
	reading   sync.Mutex   // held while the libraries are read

	mu    sync.Mutex
	asked map[string]time.Time // by digest: when the application was first asked for the text; zero if only the server was

	unwatched      sync.Map // an unwatched for each description
	unwatchedCount atomic.Int64
}

type unwatched struct {
	digest string
	lastAt time.Time
}

// libraries is one reading of the server's functions.
type libraries struct {
	at        time.Time
	functions map[string]*script.Reach
	byCode    map[string]map[string]*script.Reach
}

// note follows a SCRIPT or FUNCTION command.
func (t *Texts) note(name string, n int, word func(int) string) {
	switch verb := word(1); {
	case name == "function" && command.IsOneOf(verb, "load", "restore", "delete", "flush"):
		t.changedAt.Store(time.Now().UnixNano())
	case name == "script" && command.IsOneOf(verb, "load") && n == 3:
		t.scripts.Learn(word(2))
	case name == "script" && command.IsOneOf(verb, "flush"):
		t.scripts.Forget()
	}
}

// reachOf returns the reach of what a command runs, by its first argument, or nil if the server has to be asked.
func (t *Texts) reachOf(name, first string) *script.Reach {
	if strings.HasPrefix(name, "fcall") {
		if l := t.current(); l != nil {
			return l.functions[first]
		}
	} else if s := t.knownScript(name, first); s != nil {
		return s.Reach
	}
	return nil
}

func (t *Texts) knownScript(name, first string) *script.Script {
	if strings.HasPrefix(name, "evalsha") {
		return t.scripts.ByDigest(first)
	}
	return t.scripts.Learn(first)
}

// script returns what a command runs, or nil if it names a script whose text cannot be had.
// Another door may have left that in Redis. Of the servers, only Valkey shows it.
func (t *Texts) script(ctx context.Context, conn upstream.Conn, name, first string) *script.Script {
	if s := t.knownScript(name, first); s != nil || !t.firstSight(first) {
		return s
	}
	for _, call := range []*upstream.Call{upstream.Keyed("get", keyname.ScriptText(first)), {Args: []string{upstream.Spell("script"), "show", first}}} {
		if upstream.RunAll(ctx, conn, call) == nil && strings.EqualFold(script.Digest(call.Reply.Str), first) {
			return t.scripts.Learn(call.Reply.Str)
		}
	}
	return nil
}

// share leaves a script's text in Redis, so that another door, or this one after a restart, need not ask the application for it.
func (t *Texts) share(conn upstream.Conn, s *script.Script) {
	if s.Shared.Load() || s.Text == "" || s.Shared.Swap(true) || t.shares.Add(1) > maxLoads {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), upstream.Patience)
		defer cancel()
		// If this fails, the other door asks.
		upstream.Run(ctx, conn, upstream.Keyed("set", keyname.ScriptText(s.Digest), s.Text, "ex", strconv.Itoa(int(sharedFor.Seconds()))))
	}()
}

// noteUnwatched remembers a script or function whose keys no door can see. Digest is set if that ends once its text is known.
func (t *Texts) noteUnwatched(what, digest string) {
	if _, known := t.unwatched.Load(what); !known && t.unwatchedCount.Load() >= maxUnwatched {
		return
	}
	if _, known := t.unwatched.Swap(what, unwatched{strings.Clone(digest), time.Now()}); !known {
		t.unwatchedCount.Add(1)
	}
}

// Unwatched returns the scripts and functions whose keys no door can see, which have run within a day, and whose text has not turned up since.
func (t *Texts) Unwatched() []string {
	var names []string
	for what, value := range t.unwatched.Range {
		if u := value.(unwatched); time.Since(u.lastAt) <= 24*time.Hour && t.scripts.ByDigest(u.digest) == nil {
			names = append(names, what.(string))
		} else if t.unwatched.CompareAndDelete(what, u) {
			t.unwatchedCount.Add(-1)
		}
	}
	slices.Sort(names)
	return names
}

func (t *Texts) firstSight(digest string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, seen := t.asked[digest]; seen || len(digest) != digestLength {
		return false
	}
	if t.asked == nil || len(t.asked) >= maxAsked {
		t.asked = map[string]time.Time{}
	}
	t.asked[strings.Clone(digest)] = time.Time{}
	return true
}

// mayAskFor reports whether the application may still be asked for the text of a script.
func (t *Texts) mayAskFor(digest string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	since, seen := t.asked[digest]
	if seen && since.IsZero() {
		t.asked[strings.Clone(digest)] = time.Now()
		return true
	}
	return seen && time.Since(since) < askFor
}

// loadOnce does what the application's EVAL would have: it leaves the script on the server, for SCRIPT EXISTS and other clients.
func (t *Texts) loadOnce(ctx context.Context, conn upstream.Conn, s *script.Script) {
	if !s.Loaded.Swap(true) && t.loads.Add(1) <= maxLoads {
		conn.Do(ctx, &upstream.Call{Args: []string{upstream.Spell("script"), "load", s.Text}}) // without it, they get NOSCRIPT and load it
	}
}

// current returns the libraries if they need not be read again. A change that a door has seen may take a moment to run.
func (t *Texts) current() *libraries {
	l := t.libraries.Load()
	if l == nil || time.Since(l.at) > librariesLifetime {
		return nil
	}
	if changed := time.Unix(0, t.changedAt.Load()); l.at.Before(changed.Add(time.Second)) {
		return nil
	}
	return l
}

// function returns the reach of a function. That is open if the server does not show its code.
func (t *Texts) function(ctx context.Context, conn upstream.Conn, name string) *script.Reach {
	needsReading := func(l *libraries) bool {
		return l == nil || l.functions[name] == nil && time.Since(l.at) > librariesLifetime/50
	}
	l, began := t.current(), time.Now()
	if needsReading(l) {
		t.reading.Lock()
		if l = t.libraries.Load(); l == nil || l.at.Before(began) {
			l = readLibraries(ctx, conn, l)
			t.libraries.Store(l)
		}
		t.reading.Unlock()
	}
	if reach := l.functions[name]; reach != nil {
		return reach
	}
	return &script.Reach{Open: true}
}

// readLibraries asks for the code of the server's functions, and reads what has changed. If the server refuses, nothing has.
func readLibraries(ctx context.Context, conn upstream.Conn, old *libraries) *libraries {
	l := &libraries{at: time.Now(), functions: map[string]*script.Reach{}, byCode: map[string]map[string]*script.Reach{}}
	if old == nil {
		old = l
	}
	list := &upstream.Call{Args: []string{upstream.Spell("function"), "list", "withcode"}}
	if upstream.RunAll(ctx, conn, list) != nil {
		l.functions, l.byCode = old.functions, old.byCode
		return l
	}
	for _, library := range list.Reply.Elems {
		code := fieldOf(library, "library_code").Str
		l.byCode[code] = old.byCode[code]
		if l.byCode[code] == nil {
			plain, others := script.OfLibrary(code)
			l.byCode[code] = map[string]*script.Reach{}
			for _, function := range fieldOf(library, "functions").Elems {
				name := fieldOf(function, "name").Str
				l.byCode[code][name] = cmp.Or(plain[name], others)
			}
		}
		maps.Copy(l.functions, l.byCode[code])
	}
	return l
}

func fieldOf(pairs resp.Value, name string) resp.Value {
	for i := 0; i+1 < len(pairs.Elems); i += 2 {
		if pairs.Elems[i].Str == name {
			return pairs.Elems[i+1]
		}
	}
	return resp.Value{}
}

// survey is one look into the index of split keys.
type survey struct {
	at    time.Time
	found bool
}

// anyInParts reports whether any key of the rules is in parts, by what the router has met and by a sample of the index.
func (k *Checker) anyInParts(c *form.Client) bool {
	last := k.survey.Load()
	if last != nil && time.Since(last.at) < surveyLifetime {
		return last.found
	}
	now := &survey{at: time.Now(), found: k.router.KeysInParts() > 0}
	if !k.survey.CompareAndSwap(last, now) || now.found { // one caller asks for all
		return now.found
	}
	calls := make([]*upstream.Call, keyname.IndexSets)
	for i := range calls {
		calls[i] = upstream.Keyed("sscan", keyname.Index(uint32(i)), "0", "count", "16")
	}
	upstream.Run(c.Ctx, k.router.Host.Own, calls...)
	found := slices.ContainsFunc(calls, func(call *upstream.Call) bool {
		return len(call.Reply.Elems) == 2 && slices.ContainsFunc(call.Reply.Elems[1].Elems, func(key resp.Value) bool { return k.router.Matching(key.Str).Split != nil })
	})
	k.survey.Store(&survey{now.at, found})
	return found
}
