package engine

import (
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/keyspec"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/script"
)

// A key may be stored in parts without this engine having met it. Most commands then fail with WRONGTYPE, which
// tells. This file is about those that would not: they would read, change or replace the anchor or the manifest.

// care is how such a command is kept from that.
type care int

const (
	noCare   care = iota
	byReply       // it only reads a whole string, and an anchor shows in its reply
	byGlance      // as byLook, but a key that was ordinary this very second is not looked at again
	byScript      // it runs in a script that stops at an anchor or a manifest
	byLook        // its keys are looked at first; for commands that a script cannot run, or whose reply it would change
)

// hazard is what makes a command unsafe on an anchor or a manifest.
type hazard struct {
	care care
	// common marks what applications send all the time to keys of any kind. Where no rule says that
	// a key may be split, or is a collection, it is not slowed down.
	common bool
	// status says that its reply is a status, unless it returns the old value.
	status bool
}

var hazards = func() map[string]hazard {
	table := map[string]hazard{}
	for h, names := range map[hazard]string{
		{care: byReply}: `get mget`,
		{care: byScript, common: true, status: true}: `set setex psetex mset`,
		{care: byScript, common: true}:               `setnx msetnx del unlink exists touch ttl pttl expiretime pexpiretime expire pexpire expireat pexpireat persist`,
		{care: byScript, status: true}:               `type rename restore pfmerge`,
		{care: byScript}: `append setrange setbit getbit bitcount bitpos getrange substr strlen getset getdel getex bitop dump
			sdiffstore sinterstore sunionstore zdiffstore zinterstore zunionstore zrangestore geosearchstore`,
		{care: byLook, common: true}: `watch msetex eval evalsha eval_ro evalsha_ro fcall fcall_ro`,
		{care: byLook}:               `bitfield bitfield_ro lcs stralgo digest delex delifeq renamenx copy move migrate restore-asking object memory`,
	} {
		for name := range strings.FieldsSeq(names) {
			table[name] = h
		}
	}
	return table
}()

// maxScriptedValue is the longest argument that is worth copying through Lua to save a round trip.
const maxScriptedValue = 64 << 10

// careFor returns the care that a request needs which is not known to touch a key in parts.
func (e *Engine) careFor(r *request) (most care) {
	if r.enforced && r.objection != "" {
		return noCare // it is refused
	}
	for nth, at := range r.Keys {
		if c := e.coverOf(r.Args[at]); c.handled() {
			most = max(most, r.careForKey(c, nth))
		}
	}
	if most == byScript && !r.needsOwnScript() && !e.mayScript(r) {
		return byLook
	}
	return most
}

func (r *request) careForKey(c cover, nth int) care {
	h := hazards[r.name]
	served := c.first == c.split && r.objection == ""
	switch {
	case r.needsOwnScript():
		return byScript
	case c.chunk != nil && (!served || r.form != inChunks) && (r.name == "mget" || r.name[0] == 'h'):
		// A manifest is a hash. Where the rule says that the keys are hashes, such commands are too common for a look each.
		if c.first.Type == "hash" {
			return byGlance
		}
		return byLook
	case nth > 0 && (r.name == "sort" || strings.HasPrefix(r.name, "georadius")): // it is replaced
		h.care = byLook
	case served && h.common:
		return noCare // under a rule for strings, it does to an anchor what it would do to the key
	}
	switch collection := c.first.Type != "" && c.first.Type != "string"; {
	case c.split != nil || h.care <= byReply:
		return h.care
	case h.common && !collection:
		return noCare
	}
	return byGlance
}

// needsOwnScript reports whether the request's form serves it on keys of any type, as DEL or EXPIRE.
func (r *request) needsOwnScript() bool {
	return r.rule != nil && r.objection == "" && r.spec.keyType == "" && r.spec.fits(r.Args) && len(r.Args) <= maxPlainKeys+1
}

// mayScript reports whether a script can stand in for a request.
func (e *Engine) mayScript(r *request) bool {
	slot := keyname.Slot(r.Args[r.Keys[0]])
	return !r.Opaque && !r.Verbatim && !e.lacksEval.Load() && len(r.Args) <= maxPlainKeys &&
		!slices.ContainsFunc(r.Args, func(arg string) bool { return len(arg) > maxScriptedValue }) &&
		!(e.opts.Cluster && slices.ContainsFunc(r.Keys, func(at int) bool { return keyname.Slot(r.Args[at]) != slot }))
}

// carefulSource has a letter for each key in ARGV[1]: a to stop at an anchor, m at a manifest too, or a dash. It goes
// by its text, because repeating it after NOSCRIPT would move it behind the rest of a pipeline.
const carefulSource = "-- keytamer: runs a command unless one of its keys is stored in parts.\n" + script.FormSource + `for i, key in ipairs(KEYS) do
  local stop = string.sub(ARGV[1], i, i)
  if stop ~= '-' and form(key, stop == 'm') then return {} end
end
return redis.pcall(unpack(ARGV, 2))`

var formsByName = map[string]form{"split": inBuckets, "list": inSegments, "chunks": inChunks}

var formScript = upstream.NewScript(script.FormSource + `return form(KEYS[1], true)`)

// carefulCall returns the call for a request whose care is byScript.
func (e *Engine) carefulCall(r *request) *upstream.Call {
	args := append(make([]string, 0, 4+len(r.Keys)+len(r.Args)), upstream.Mark("eval"), carefulSource, strconv.Itoa(len(r.Keys)))
	stops := make([]byte, len(r.Keys))
	for i, at := range r.Keys {
		args = append(args, r.Args[at])
		switch c, served := e.coverOf(r.Args[at]), r.form == inChunks && r.objection == ""; {
		case !c.handled():
			stops[i] = '-'
		case served && r.needsOwnScript(), !served && c.chunk != nil: // any other that is served meets WRONGTYPE there
			stops[i] = 'm'
		default:
			stops[i] = 'a'
		}
	}
	return &upstream.Call{Args: append(append(args, string(stops)), r.Args...), Key: 3, Write: keyspec.AccessOf(r.name).Write}
}

// metParts reports whether the request's care has kept it from a key in parts, and then withholds its reply.
func (s *session) metParts(r *request) bool {
	switch {
	case r.care == byScript && r.Reply.Kind == resp.Array:
		r.Reply = notRun
		return true
	case r.care == byScript && r.Reply.Kind == resp.Error && strings.Contains(r.Reply.Str, "Wrong number of args calling"):
		r.Reply = r.arityError()
	case r.care == byScript && r.Reply.Kind == resp.Bulk && hazards[r.name].status && !returnsOld(r):
		r.Reply.Kind = resp.Simple
	case r.care == byReply && (r.Passed && s.opts.ShowsAnchor(r.Origin) || isAnchor(r.Reply) || slices.ContainsFunc(r.Reply.Elems, isAnchor)):
		r.Reply, r.Passed = wrongType, false
		return true
	}
	return false
}

func returnsOld(r *request) bool {
	return r.name == "set" && slices.ContainsFunc(r.Args[min(3, len(r.Args)):], func(arg string) bool { return strings.EqualFold(arg, "get") })
}

func isAnchor(v resp.Value) bool { return strings.HasPrefix(v.Str, keyname.AnchorMagic) }

// refusedEval reports whether the server has refused the user a script that the application did not send. The
// engine does without those from then on.
func (e *Engine) refusedEval(reply resp.Value) bool {
	refused := reply.Is("NOPERM") && strings.Contains(reply.Str, "'eval'")
	if refused {
		e.lacksEval.Store(true)
	}
	return refused
}
