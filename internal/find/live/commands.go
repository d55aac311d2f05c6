package live

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/find"
	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// MEMORY USAGE looks at a collection's first elements and scales them up. A key that
// may have more than quickSamples is measured again with deepSamples, so a collection
// within the default line of 5,000 elements is exact, however uneven it is.
const (
	quickSamples = 64
	deepSamples  = 5000
	// leastElementBytes is below what any server spends on an element of a hash table or skip list.
	leastElementBytes = 12
)

// command is a read-only command about one key, whose reply is no array.
type command struct {
	name       string
	head, tail []byte // the encoded command before and after the key
	apply      func(*item, reply)
}

func newCommand(name string, apply func(*item, reply), afterKey ...string) *command {
	words := strings.Fields(name)
	c := &command{name: name, apply: apply, head: resp.AppendHeader(nil, '*', int64(len(words)+1+len(afterKey)))}
	for _, word := range words {
		c.head = resp.AppendBulk(c.head, word)
	}
	for _, word := range afterKey {
		c.tail = resp.AppendBulk(c.tail, word)
	}
	return c
}

// These do not count as an access to the key.
var (
	typeCommand = newCommand("TYPE", func(it *item, r reply) {
		it.Type = intern(r.text, "string", "hash", "set", "zset", "list", "stream")
		it.vanishIf(it.Type == "none")
	})
	ttlCommand = newCommand("PTTL", func(it *item, r reply) {
		it.vanishIf(r.n == -2)
		if it.ExpireAtMs = find.NoExpiry; r.n >= 0 {
			it.ExpireAtMs = it.askedAtMs + r.n
		}
	})
	quickMemoryCommand = newCommand("MEMORY USAGE", func(it *item, r reply) {
		it.vanishIf(r.n < 0)
		it.MemoryBytes = r.n
	}, "SAMPLES", strconv.Itoa(quickSamples))
	deepMemoryCommand = newCommand("MEMORY USAGE", func(it *item, r reply) {
		it.vanishIf(r.n < 0)
		it.Estimated = r.n > deepSamples*leastElementBytes
		it.MemoryBytes, it.Uncertain = r.n, it.Estimated && (r.n > 2*it.MemoryBytes || it.MemoryBytes > 2*r.n)
	}, "SAMPLES", strconv.Itoa(deepSamples))
	encodingCommand = newCommand("OBJECT ENCODING", func(it *item, r reply) {
		it.Encoding = intern(r.text, "embstr", "raw", "int", "listpack", "ziplist", "intset", "quicklist", "hashtable", "skiplist")
	})
	// A null reply is -1, which is find.Unknown.
	idleCommand      = newCommand("OBJECT IDLETIME", func(it *item, r reply) { it.IdleSeconds = r.n })
	frequencyCommand = newCommand("OBJECT FREQ", func(it *item, r reply) { it.Frequency = r.n })
)

// These count as an access, unless CLIENT NO-TOUCH is on.
var (
	lengthCommands = map[string]*command{
		"string": newLength("STRLEN"), "hash": newLength("HLEN"), "set": newLength("SCARD"), "zset": newLength("ZCARD"),
		"list": newLength("LLEN"), "stream": newLength("XLEN"), "array": newLength("ARCOUNT"), "vectorset": newLength("VCARD"),
	}
	anchorCommand = newCommand("GETRANGE", func(it *item, r reply) {
		it.Anchor = string(r.text) == keyname.AnchorMagic
	}, "0", strconv.Itoa(len(keyname.AnchorMagic)-1))
	manifestCommand = newCommand("HEXISTS", func(it *item, r reply) { it.Anchor = r.n == 1 }, keyname.ManifestField)
)

func newLength(name string) *command {
	return newCommand(name, func(it *item, r reply) {
		it.vanishIf(r.n == 0 && slices.Contains([]string{"hash", "set", "zset", "list"}, it.Type))
		it.Elements = r.n
	})
}

// intern returns text as a string, without allocating if it is one of the usual ones.
func intern(text []byte, usual ...string) string {
	for _, word := range usual {
		if string(text) == word {
			return word
		}
	}
	return string(text)
}

// losses says what is lost without each command that a scan can do without.
var losses = map[string]string{
	"SCAN": "only dumps can be scanned",
	"TYPE": "only dumps can be scanned",
	"INFO": "the server's version, memory and number of keys are unknown",
	"PTTL": "TTLs are unknown",
	"MEMORY USAGE": "memory is unknown, but for collections that one element shows to be large. A stream of large entries, " +
		"or a few huge elements among small ones, is missed: scan a dump",
	"HRANDFIELD": unweighed, "HSTRLEN": unweighed, "SRANDMEMBER": unweighed, "LINDEX": unweighed, "ZSCAN": unweighed, "LRANGE": unweighed,
	"OBJECT ENCODING": "encodings are unknown",
	"OBJECT IDLETIME": "idle times are unknown",
	"OBJECT FREQ":     "access frequencies are unknown",
	"GETRANGE":        "the anchor of a split key counts as a string of its own",
	"HEXISTS":         "the manifest of a chunked string counts as a hash of its own",
	"SSCAN":           "the anchor of a split key counts as a string of its own",
	"ZRANDMEMBER":     "the memory of a big sorted set is judged by its lowest members alone",
	"SELECT":          "only database 0 was scanned",
	"READONLY":        "the keys of a replica cannot be read",
	"CLUSTER SLOTS":   "only this node was scanned, not the cluster",
	"CLUSTER NODES":   "keys that a resharding has just begun to move may be missing",
}

const unweighed = "large elements may be missed"

// refusal is the note for a command that the server refuses. The consequence may be empty if losses has it.
func refusal(name, consequence string) string {
	if consequence == "" {
		consequence = losses[name]
	}
	if consequence == "" {
		consequence = "the lengths that it gives are unknown"
	}
	return fmt.Sprintf("The server refuses %s (permission +%s), so %s.", name, strings.ToLower(strings.ReplaceAll(name, " ", "|")), consequence)
}
