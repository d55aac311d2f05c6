package segment

import (
	"cmp"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// adapter makes each command of another script one step of steps.lua. The reply is that of the last step, which
// has the anchor and the segments to sweep, with the other script's reply in place of the step's own.
const adapter = `local last
local function onKey(verb, ...)
  if verb == 'PEXPIRE' then return onKey('EXPIRE', 'in', ..., '') end
  last = runForm({formArgs[1], '1', '0', verb, select('#', ...), ...})
  return last[3][1]
end
onKey('LLEN') -- This checks the anchor, even if the other script has no command on the list.
local reply = runOther(onKey)
last[3] = {reply}
return last`

// RunScript implements form.ScriptRunner. The script may send LLEN, LRANGE, LTRIM, LPUSH, RPUSH, PEXPIRE and DEL.
func (inSegments) RunScript(c *form.Client, key string, _ []string, script *upstream.Call) (resp.Value, error) {
	rt, segmented := c.Route(key).(*route)
	if !segmented {
		return resp.Value{}, form.ErrChanged
	}
	replies, now, err := Store{c.Conn}.run(c.Ctx, rt.anchor.Load(), nil, false, 0, script)
	if now != nil {
		rt.anchor.Store(now)
	} else if err == nil {
		c.Forget(key, rt)
	}
	if len(replies) == 0 {
		return resp.Value{}, cmp.Or(err, form.ErrChanged)
	}
	return replies[0], replies[0].Err()
}

var deleteIfEmptyScript = upstream.NewScript(`return KEYS.onKey('LLEN') == 0 and KEYS.onKey('DEL') or 0`)

// DeleteIfEmpty removes the anchor of a list that has no element. The client must know the list's route.
func DeleteIfEmpty(c *form.Client, key string) error {
	_, err := inSegments{}.RunScript(c, key, nil, deleteIfEmptyScript.Call([]string{key}))
	return err
}
