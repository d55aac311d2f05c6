package bucket

import (
	_ "embed" // the script

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

//go:embed lua/adapter.lua
var adapter string

// RunScript implements form.ScriptRunner, for up to Batch elements. The script may send the commands that adapter.lua lists.
func (inBuckets) RunScript(fc *form.Client, key string, elements []string, script *upstream.Call) (resp.Value, error) {
	c, effect := newClient(fc), Reads
	if script.Write { // so that the call has the journals, and waits for a frozen lane
		effect = MayAdd
	}
	steps, _ := stepsOf("HGET", 1, effect)(elements) // any number fits
	c.Served.Add(1)
	for rt, tries := c.route(key), new(retries); rt != nil && rt.anchor.Together(); {
		op := NewOp(rt.anchor, rt.believed(), steps, AnyDeadline)
		op.Call = form.Combine(op.Call, script, adapter)
		out, ran, next, err := c.sendAlone(rt, op, op.lanes[0].Side, tries)
		if err != nil {
			return resp.Value{}, err
		}
		if out.Emptied {
			c.forgetDeadlineIfEmpty(rt, true)
		}
		if ran {
			return out.Replies[0], out.Replies[0].Err()
		}
		rt = next
	}
	return resp.Value{}, form.ErrChanged
}
