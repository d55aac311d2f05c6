// Package expiring keeps the list by which the parts of an expired key are found.
//
// An anchor has its key's TTL and expires by itself, but the parts have none: Redis would evict them one by
// one. So every door and service looks at the listed keys in turn, and frees what has lost its anchor.
// They share the work, and it does not grow with their number. The list is advice: gc rebuilds it.
package expiring

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Batch is the most entries that Claim returns.
const Batch = 128

// Entry names parts of a key. It is stored as "1 FORM PARTS KEY".
type Entry struct {
	Form  string
	Parts string // what the form needs to find them, without spaces
	Key   string
}

const version = "1"

func (e Entry) member() string { return version + " " + e.Form + " " + e.Parts + " " + e.Key }

// parse reads a member. One of a later version is left to the programs that know it.
func parse(member string) (Entry, bool) {
	fields := strings.SplitN(member, " ", 4)
	if len(fields) != 4 || fields[0] != version {
		return Entry{}, false
	}
	return Entry{Form: fields[1], Parts: fields[2], Key: fields[3]}, true
}

const now = `local t = redis.call('TIME')
local now = t[1] * 1000 + math.floor(t[2] / 1000)
`

// The score of an entry is when it is next looked at. Both scripts must work above maxmemory, which is when
// they matter most, and Redis allows that once a script has made a write that needs no memory.
var (
	addScript = upstream.NewScript(now + `redis.call('ZREM', KEYS[1], '')
return redis.call('ZADD', KEYS[1], 'LT', now + ARGV[2], ARGV[1])`)

	// An entry has its turn every two seconds, or less often if that would take over 200 looks a second.
	claimScript = upstream.NewScript(now + `local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now, 'LIMIT', 0, ARGV[1])
if #due == 0 then return due end
redis.call('ZREM', KEYS[1], '')
local turn = now + math.max(2000, 5 * redis.call('ZCARD', KEYS[1]))
for _, member in ipairs(due) do redis.call('ZADD', KEYS[1], turn, member) end
return due`)
)

// Add returns the call that lists an entry, to be looked at after so long at the latest.
func Add(e Entry, within time.Duration) *upstream.Call {
	return addScript.Call([]string{keyname.Expiring}, e.member(), strconv.FormatInt(within.Milliseconds(), 10))
}

// Remove returns the call that takes an entry off the list.
func Remove(e Entry) *upstream.Call { return upstream.Keyed("zrem", keyname.Expiring, e.member()) }

// Claim returns entries whose turn it is. They stay listed, and get another turn, unless they are removed.
// More says that further entries may be due.
func Claim(ctx context.Context, conn upstream.Conn) (entries []Entry, more bool, err error) {
	// Most servers have no split key, and then this costs no script and needs no right to run one.
	listed := upstream.Keyed("exists", keyname.Expiring)
	if err := upstream.RunAll(ctx, conn, listed); err != nil || listed.Reply.Int == 0 {
		return nil, false, err
	}
	call := claimScript.Call([]string{keyname.Expiring}, strconv.Itoa(Batch))
	if err := upstream.RunAll(ctx, conn, call); err != nil {
		return nil, false, err
	}
	for _, member := range call.Reply.Elems {
		if entry, ok := parse(member.Str); ok {
			entries = append(entries, entry)
		}
	}
	return entries, len(call.Reply.Elems) == Batch, nil
}

// Each calls visit with every entry, perhaps more than once.
func Each(ctx context.Context, conn upstream.Conn, visit func(Entry) error) error {
	for cursor := "0"; ; {
		call := upstream.Keyed("zscan", keyname.Expiring, cursor, "count", strconv.Itoa(Batch))
		if err := upstream.RunAll(ctx, conn, call); err != nil {
			return err
		}
		for pair := range slices.Chunk(call.Reply.Elems[1].Elems, 2) {
			if entry, ok := parse(pair[0].Str); ok {
				if err := visit(entry); err != nil {
					return err
				}
			}
		}
		cursor = call.Reply.Elems[0].Str
		if cursor == "0" {
			return nil
		}
	}
}
