package copies

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/keyname"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
	"github.com/keytamer-dev/keytamer/internal/traffic/generation"
)

// infoScript is INFO on the node of its key. A user who may not run INFO gets nothing.
const infoScript = `local text = ''
for _, section in ipairs(ARGV) do
  local part = redis.pcall('INFO', section)
  if type(part) ~= 'string' then break end
  text = text .. part
end
return text`

// serverState is what the primaries said of themselves at the last reading.
type serverState struct {
	// tag stands for their generations. It is part of a reply's name in a copy, so a reply
	// from before a flush or a failover is not found by a client that has noticed that.
	tag string
	// fieldsExpire says that a hash's fields can have TTLs.
	fieldsExpire bool
	// flushes is how often Forget had been called before the reading.
	flushes int64
}

// Forget is for after this client has flushed a node. Copies are not read again until Tend has run.
func (c *Copies) Forget() { c.flushes.Add(1) }

// current returns the last serverState, or nil if copies must not be read.
func (c *Copies) current() *serverState {
	if s := c.serverState.Load(); s != nil && s.flushes == c.flushes.Load() {
		return s
	}
	return nil
}

// readServerState asks every primary for its generation, and reports whether its tag has changed.
func (c *Copies) readServerState(ctx context.Context, conn upstream.Conn, primaries []primary) bool {
	now := &serverState{flushes: c.flushes.Load()}
	calls := make([]*upstream.Call, len(primaries))
	for i, p := range primaries {
		args := []string{upstream.Spell("eval"), infoScript, "1", keyname.CopyName(keyname.CopyState, p[0][0], ""), "keyspace"}
		// As a write it is sent once, so a node that hangs holds the others up for one time-out only.
		calls[i] = &upstream.Call{Args: append(args, generation.Sections...), Key: 3, Write: true}
	}
	conn.Do(ctx, calls...)
	digest := sha256.New()
	for _, call := range calls {
		info := call.Reply.Str
		_, _ = fmt.Fprintln(digest, generation.Of(info)) // a hash takes every write
		now.fieldsExpire = now.fieldsExpire || strings.Contains(info, "subexpiry=") || strings.Contains(info, "keys_with_volatile_items=")
	}
	now.tag = string(digest.Sum(nil)[:8])
	was := c.serverState.Swap(now)
	return was != nil && was.tag != now.tag
}
