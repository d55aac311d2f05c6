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

// survey is what the primaries said of themselves at the last look.
type survey struct {
	// tag stands for their generations. It is part of a reply's name in a copy, so a reply
	// from before a flush or a failover is not found by a client that has noticed that.
	tag string
	// fieldsExpire says that a hash's fields can have TTLs.
	fieldsExpire bool
	// wipes is the count of Forget from before the look.
	wipes int64
}

// Forget is for after this client has flushed a node. Copies are not read again until Tend has run.
func (c *Copies) Forget() { c.wipes.Add(1) }

// current returns the last survey, or nil if copies must not be read.
func (c *Copies) current() *survey {
	if s := c.survey.Load(); s != nil && s.wipes == c.wipes.Load() {
		return s
	}
	return nil
}

// look makes a survey, and reports whether its tag has changed.
func (c *Copies) look(ctx context.Context, conn upstream.Conn, primaries []primary) bool {
	now := &survey{wipes: c.wipes.Load()}
	calls := make([]*upstream.Call, len(primaries))
	for i, p := range primaries {
		args := []string{upstream.Mark("eval"), infoScript, "1", keyname.CopyName(keyname.CopyState, p[0][0], ""), "keyspace"}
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
	was := c.survey.Swap(now)
	return was != nil && was.tag != now.tag
}
