package engine

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/bucket"
	"github.com/keytamer-dev/keytamer/internal/form/chunk"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// A command on a string is first sent as it is. A manifest is a hash, so it turns away those that need the
// value, and these are then served from the chunks. The rest are right as they are, and leave chunks to collect.
var stringSpecs map[string]*spec

func init() { // the table refers to functions that refer to the table
	native := func(arity int, write, replaces bool) *spec {
		return &spec{keyType: "string", arity: arity, write: write, replaces: replaces}
	}
	expiry := func(arity int) *spec { return &spec{arity: arity, write: true, chunked: (*session).expireChunked} }
	stringSpecs = map[string]*spec{
		"get":      {keyType: "string", arity: 2, chunked: (*session).getChunked},
		"strlen":   {keyType: "string", arity: 2, chunked: lengthOfChunked},
		"getrange": {keyType: "string", arity: 4, chunked: (*session).rangeOfChunked},
		"substr":   {keyType: "string", arity: 4, chunked: (*session).rangeOfChunked},
		"getex":    {keyType: "string", arity: -2, write: true, chunked: (*session).getAndExpire},
		"getdel":   {keyType: "string", arity: 2, write: true, chunked: (*session).getAndReplace},
		"getset":   {keyType: "string", arity: 3, write: true, chunked: (*session).getAndReplace},
		"set":      {keyType: "string", arity: -3, write: true, replaces: true, chunked: (*session).getAndReplace, object: objectToSetIf},
		"mget":     {keyType: "string", arity: -2, many: (*session).getMany},
		"type":     {arity: 2, chunked: typeOfChunked},

		"setex": native(4, true, true), "psetex": native(4, true, true), "setnx": native(3, true, false),
		"mset": native(-3, true, true), "msetnx": native(-3, true, false),
		"del": native(-2, true, true), "unlink": native(-2, true, true),
		"exists": native(-2, false, false), "touch": native(-2, false, false), "watch": native(-2, false, false),
		"expire": expiry(-3), "pexpire": expiry(-3), "expireat": expiry(-3), "pexpireat": expiry(-3), "persist": expiry(2),
	}
	for name := range strings.FieldsSeq("ttl pttl expiretime pexpiretime") {
		stringSpecs[name] = native(2, false, false)
	}
	// No chunked value is a number, so these fail on it either way.
	for name := range strings.FieldsSeq("incr decr incrby decrby incrbyfloat") {
		stringSpecs[name] = native(-2, true, false)
	}
}

const (
	setIf         = "the server cannot compare a value that is in chunks; use WATCH, GET and a transaction with SET"
	txChunked     = "a transaction cannot wait for chunks; send this command apart, or give SET its own EX"
	movesManifest = "it would act on the manifest and not on the value; GET the value and SET it"
	storedPlain   = "a large value stays one plain string when it is written by MSET, MSETNX or a transaction; send a SET of its own"
)

var stringObjections = tableOf(map[string]string{
	"chunks never change; GET the value and SET the new one, or keep this key under a rule without chunk": `append setrange setbit bitfield bitop pfadd pfmerge`,
	"the server would need the whole value in one key; GET it and work on it in the application":          `getbit bitcount bitpos bitfield_ro pfcount lcs digest`,
	movesManifest: `rename renamenx copy move migrate dump restore object memory`,
	"a script sees only the manifest; send its commands from the application": `eval evalsha eval_ro evalsha_ro fcall fcall_ro`,
	setIf: `delex delifeq`,
})

func stringObjection(name string) string {
	return cmp.Or(stringObjections[name], "chunked strings do not support it; if this key is never large, put a rule without chunk before this one")
}

func objectToSetIf(args []string) string {
	if len(args) > 3 && slices.ContainsFunc(args[3:], func(arg string) bool { return len(arg) > 2 && strings.EqualFold(arg[:2], "if") }) {
		return setIf
	}
	return ""
}

// needsChunks reports whether a manifest turns the request away.
func (r *request) needsChunks() bool {
	if r.form != inChunks || r.objection != "" || r.spec.chunked == nil || !r.spec.fits(r.Args) {
		return false
	}
	return r.name != "set" || slices.ContainsFunc(r.Args[3:], func(arg string) bool { return strings.EqualFold(arg, "get") })
}

// writesLarge reports whether the request sets a value that is to be chunked.
func (r *request) writesLarge() bool {
	if r.form != inChunks || !r.enforced || r.objection != "" || !r.spec.fits(r.Args) {
		return false
	}
	large := func(arg string) bool { return len(arg) > int(r.rule.Chunk.Over) }
	switch r.name {
	case "set", "setnx", "getset":
		return large(r.Args[2])
	case "setex", "psetex", "mset", "msetnx":
		return slices.ContainsFunc(r.Args[2:], large)
	}
	return false
}

// stringWay is wayOf for a string that nothing objects to.
func (r *request) stringWay() way {
	if r.spec.many != nil || r.parted && r.needsChunks() || r.writesLarge() && !strings.HasPrefix(r.name, "mset") {
		return alone
	}
	return direct
}

// fence holds the keys of a pipeline's commands that a manifest may turn away. Such a command is served again
// afterwards, so a later one on its key must wait for the next round trip.
type fence map[string]bool

func (f *fence) admits(r *request) bool {
	if !r.Opaque && len(*f) > 0 && slices.ContainsFunc(r.Keys, func(i int) bool { return (*f)[r.Args[i]] }) {
		return false
	}
	if r.needsChunks() {
		if *f == nil {
			*f = fence{}
		}
		(*f)[r.key] = true
	}
	return true
}

// ledgerProbes returns calls that tell, after the requests have run, whether they have left chunks behind.
func (s *session) ledgerProbes(requests []*request) (probes []*upstream.Call) {
	for _, r := range requests {
		if r.Opaque {
			return nil // they might end up inside the application's MULTI
		}
		if r.form != inChunks || r.objection != "" || !r.spec.replaces {
			continue
		}
		for _, i := range r.Keys {
			if rule := s.ruleFor(r.Args[i]); rule != nil && rule.Chunk != nil {
				probes = append(probes, upstream.Keyed("exists", chunk.Ledger(r.Args[i])))
			}
		}
	}
	return probes
}

// collectChunks acts on the replies to ledgerProbes. The commands have run, and what is not collected now stays in the ledger.
func (s *session) collectChunks(probes []*upstream.Call) {
	for _, probe := range probes {
		if probe.Reply.Int == 1 {
			part, _ := keyname.ParsePart(probe.Args[1])
			s.forms.set(part.Key, nil, false)
			_ = s.chunks(part.Key).Collect(s.ctx, part.Key)
		}
	}
}

func (s *session) chunks(key string) chunk.Store {
	store := chunk.Store{Conn: s.store.Conn}
	if rule := s.ruleFor(key); rule != nil && rule.Chunk != nil {
		store.Objects, _ = s.forms.objectsFor(rule.Chunk) // Reload has opened it
	}
	return store
}

func (s *session) lookAtString(key string) (chunk.Found, error) {
	found, err := s.chunks(key).Look(s.ctx, key)
	if err == nil {
		s.forms.set(key, nil, found.Manifest != nil)
	}
	return found, err
}

// serveString serves a large write, or a command on a chunked value. It returns false
// if the request has not run, because the value has been replaced or is no longer chunked.
func (s *session) serveString(r *request) bool {
	var found chunk.Found
	var reply resp.Value
	var err error
	if r.needsChunks() && r.spec.write {
		found, err = s.lookAtString(r.key)
	} else if r.needsChunks() {
		if found.Manifest, err = s.chunks(r.key).Peek(s.ctx, r.key); found.Manifest == nil {
			s.forms.set(r.key, nil, false)
		}
	}
	if err == nil && found.Manifest != nil && found.Manifest.Moved() {
		err = s.reclaim(r, found.Manifest)
	}
	switch {
	case err != nil:
	case r.writesLarge():
		reply, err = s.setLarge(r, found)
	case found.Manifest == nil:
		return false
	default:
		reply, err = r.spec.chunked(s, r, found)
	}
	if errors.Is(err, chunk.ErrLost) && !r.spec.write {
		reply, err = map[string]resp.Value{"getrange": resp.NewBulk(""), "substr": resp.NewBulk("")}[r.name], nil
	}
	if errors.Is(err, chunk.ErrChanged) || errors.Is(err, chunk.ErrLost) {
		s.counters.retries.Add(1)
		return false
	}
	s.finishParted(r, reply, err)
	return true
}

// finishParted sets and counts the outcome of a request on a chunked or segmented key.
func (s *session) finishParted(r *request, reply resp.Value, err error) {
	if s.counters.served.Add(1); err != nil && isFault(err) {
		s.counters.errors.Add(1)
	}
	r.finish(reply, err)
}

func (s *session) getChunked(r *request, found chunk.Found) (resp.Value, error) {
	if err := s.roomForValue(int64(found.Manifest.Length)); err != nil {
		return resp.Value{}, err
	}
	value, err := s.chunks(r.key).Read(s.ctx, found.Manifest)
	return resp.NewBulk(value), err
}

func lengthOfChunked(_ *session, _ *request, found chunk.Found) (resp.Value, error) {
	return resp.NewInt(int64(found.Manifest.Length)), nil
}

func typeOfChunked(*session, *request, chunk.Found) (resp.Value, error) {
	return resp.Value{Kind: resp.Simple, Str: "string"}, nil
}

func (s *session) rangeOfChunked(r *request, found chunk.Found) (resp.Value, error) {
	m := found.Manifest
	from, fromErr := parseInt(r.Args[2])
	last, lastErr := parseInt(r.Args[3])
	if err := cmp.Or(fromErr, lastErr); err != nil || from < 0 && last < 0 && from > last {
		return resp.NewBulk(""), err
	}
	length := int64(m.Length)
	if from < 0 {
		from = max(0, from+length)
	}
	if last < 0 {
		last = max(0, last+length)
	}
	if last = min(last, length-1); from > last {
		return resp.NewBulk(""), nil
	}
	held := last - from + 1
	if m.Codec != "" { // a compressed value is read whole
		held = length
	}
	if err := s.roomForValue(held); err != nil {
		return resp.Value{}, err
	}
	piece, err := s.chunks(r.key).ReadRange(s.ctx, m, int(from), int(last+1))
	return resp.NewBulk(piece), err
}

func (s *session) expireChunked(r *request, found chunk.Found) (resp.Value, error) {
	e, err := parseExpiry(r)
	if err != nil {
		return resp.Value{}, err
	}
	done, err := s.chunks(r.key).Expire(s.ctx, found.Manifest, e)
	return truth(done), err
}

func truth(holds bool) resp.Value {
	if holds {
		return resp.NewInt(1)
	}
	return resp.NewInt(0)
}

// getAndExpire serves GETEX.
func (s *session) getAndExpire(r *request, found chunk.Found) (resp.Value, error) {
	options, err := parseSetOptions(r.name, r.Args[2:])
	if err != nil {
		return resp.Value{}, err
	}
	value, err := s.getChunked(r, found)
	if err == nil && len(r.Args) > 2 {
		_, err = s.chunks(r.key).Expire(s.ctx, found.Manifest, options.expiry)
	}
	return value, err
}

// getAndReplace serves GETDEL, and GETSET or SET with GET of a value that stays plain. It reads first,
// and writes only if the value is still the same, so that one client alone gets it.
func (s *session) getAndReplace(r *request, found chunk.Found) (resp.Value, error) {
	command, condition := []string{"UNLINK", r.key}, ""
	if r.name != "getdel" {
		options, err := parseSetOptions(r.name, r.Args[3:])
		if err != nil {
			return resp.Value{}, err
		}
		command, condition = append([]string{"SET", r.key, r.Args[2]}, options.expiryArgs...), options.condition
	}
	value, err := s.getChunked(r, found)
	if err == nil && condition != "NX" {
		err = s.chunks(r.key).Replace(s.ctx, found.Manifest, command...)
	}
	return value, err
}

// setLarge serves the SET family. Found is what stands at the key, if the command returns that.
func (s *session) setLarge(r *request, found chunk.Found) (resp.Value, error) {
	value, args := r.Args[2], r.Args[3:]
	switch r.name {
	case "setnx":
		args = []string{"nx"}
	case "setex":
		value, args = r.Args[3], []string{"ex", r.Args[2]}
	case "psetex":
		value, args = r.Args[3], []string{"px", r.Args[2]}
	}
	options, err := parseSetOptions(r.name, args)
	if err != nil {
		return resp.Value{}, err
	}
	w := chunk.Write{Key: r.key, Value: value, Rule: *r.rule.Chunk, Condition: options.condition, Expiry: options.expiry}
	if w.Rule.Placement == "" && s.isHot(r.key) {
		w.Rule.Placement = config.Spread
	}
	var old resp.Value
	if r.needsChunks() {
		if w.Over = &found; found.Manifest != nil {
			if old, err = s.getChunked(r, found); err != nil || w.Condition == "NX" {
				return old, err
			}
		} else if found.Type != "string" && found.Type != "none" {
			return wrongType, nil
		}
	}
	done, plain, err := s.chunks(r.key).Set(s.ctx, w)
	if done {
		s.forms.set(r.key, nil, true)
	}
	switch {
	case r.name == "setnx":
		return truth(done), err
	case found.Manifest != nil:
		return old, err
	case w.Over != nil || !done:
		return plain, err
	}
	return resp.OK, err
}

// getMany serves MGET. To the server a manifest is a missing value, so those are asked for again.
func (s *session) getMany(r *request) (resp.Value, error) {
	keys := r.Args[1:]
	values := make([]resp.Value, len(keys))
	atOnce := !s.opts.Cluster || !slices.ContainsFunc(keys, func(key string) bool { return keyname.Slot(key) != keyname.Slot(r.key) })
	if atOnce {
		call := upstream.Keyed("mget", keys...)
		if err := upstream.RunAll(s.ctx, s.store.Conn, call); err != nil {
			return resp.Value{}, err
		}
		copy(values, call.Reply.Elems)
	}
	var open []int
	var commands [][]string
	for i, key := range keys {
		if isAnchor(values[i]) && s.Matches(key) { // it is no string
			values[i] = resp.Value{}
		}
		if values[i].Kind == resp.Null && (!atOnce || s.ruleFor(key) != nil) {
			open, commands = append(open, i), append(commands, []string{"get", key})
		}
	}
	budget := s.budget()
	for len(open) > 0 {
		n := 1 // a chunked value goes alone, so that the limit holds
		for n < len(open) && n < bucket.Batch {
			if _, chunked := s.forms.get(keys[open[n]]); chunked {
				break
			}
			n++
		}
		for i, cmd := range s.do(commands[:n]...) {
			if cmd.Reply.Is("WRONGTYPE") {
				continue
			}
			if err := cmp.Or(cmd.failure(), budget.spend(cmd.Reply.Str)); err != nil {
				return resp.Value{}, err
			}
			values[open[i]] = cmd.Reply
		}
		open, commands = open[n:], commands[n:]
	}
	return resp.Value{Kind: resp.Array, Elems: values}, nil
}

// A key is hot for its chunks from this many calls or bytes a second, in this client alone.
const hotCalls, hotBytes = 1000, 16 << 20

func (e *Engine) isHot(key string) bool {
	window, name := e.window.Load(), keyname.Escape(key)
	return slices.ContainsFunc(window.Keys, func(k clients.HotKey) bool {
		return k.Key == name && k.DB == e.opts.DB && (window.Rate(k.Calls) >= hotCalls || window.Rate(k.Bytes) >= hotBytes)
	})
}
