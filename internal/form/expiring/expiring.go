// Package expiring keeps the list by which the parts of an expired key are found.
//
// An anchor has its key's TTL and expires by itself, but the parts have none: Redis would evict them one by
// one. So every door and service looks at the listed keys in turn, and frees what has lost its anchor.
// They share the work, and it does not grow with their number. The list is advice: gc rebuilds it.
package expiring

import (
	"slices"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// batch is how many entries one call asks for.
const batch = 128

// Entry names parts of a key. It is stored as "1 FORM PARTS KEY".
type Entry struct {
	Form  string
	Parts string // what the form needs to find them, without spaces
	Key   string
}

const version = "1"

func (e Entry) member() string { return version + " " + e.Form + " " + e.Parts + " " + e.Key }

// parse reads every step-th of some members. One of a later version is left to the programs that know it.
func parse(members []string, step int) (entries []Entry) {
	for member := range slices.Chunk(members, step) {
		if fields := strings.SplitN(member[0], " ", 4); len(fields) == 4 && fields[0] == version {
			entries = append(entries, Entry{Form: fields[1], Parts: fields[2], Key: fields[3]})
		}
	}
	return entries
}

// The score of an entry is when it is next looked at. Both scripts must work above maxmemory, which is when
// they matter most, and Redis allows that once a script has made a write that needs no memory.
var (
	addScript = upstream.NewScript(upstream.Clock + `redis.call('ZREM', KEYS[1], '')
return redis.call('ZADD', KEYS[1], 'LT', now() + ARGV[2], ARGV[1])`)

	// An entry has its turn every two seconds, or less often if that would take over 200 looks a second.
	claimScript = upstream.NewScript(upstream.Clock + `local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now(), 'LIMIT', 0, ARGV[1])
if #due == 0 then return due end
redis.call('ZREM', KEYS[1], '')
local turn = now() + math.max(2000, 5 * redis.call('ZCARD', KEYS[1]))
for _, member in ipairs(due) do redis.call('ZADD', KEYS[1], turn, member) end
return due`)
)

// Add returns the call that lists an entry, to be looked at after so long at the latest.
func Add(e Entry, within time.Duration) *upstream.Call {
	return addScript.Call([]string{keyname.Expiring}, e.member(), within)
}

// Remove returns the call that takes an entry off the list.
func Remove(e Entry) *upstream.Call { return upstream.Keyed("zrem", keyname.Expiring, e.member()) }
