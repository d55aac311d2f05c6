package bucket

import (
	_ "embed" // the script
	"time"

	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

//go:embed lua/adapter.lua
var adapter string

// RunScript implements form.ScriptRunner, for up to Batch elements. The script may send the commands that adapter.lua lists.
func (Form) RunScript(fc *form.Client, key string, elements []string, script *upstream.Call) (resp.Value, error) {
	c, effect := newClient(fc), Reads
	if script.Write { // so that the call has the journals, and waits for a frozen lane
		effect = MayAdd
	}
	steps, _ := stepsOf("HGET", 1, effect)(elements) // any number fits
	c.Served.Add(1)
	for rt, tries := c.route(key), new(retries); rt != nil && rt.anchor.Together(); {
		a, last, began := rt.anchor, rt, time.Now()
		op := NewOp(a, rt.believed(), steps, AnyDeadline)
		op.Call = form.Combine(op.Call, script, adapter)
		upstream.Run(c.Ctx, c.Conn, op.Call)
		out, err := op.Outcome()
		if err == nil && out.Status == OK {
			c.served(rt, op.lanes[0].Side, time.Since(began), out.Replies)
			if out.Emptied {
				c.forgetDeadlineIfEmpty(rt, true)
			}
			return out.Replies[0], out.Replies[0].Err()
		}
		if err == nil {
			rt, err = c.redirect(rt, out, tries)
		}
		if err != nil {
			c.failed(last, op.lanes[0].Side, err)
			return resp.Value{}, err
		}
		if rt != nil && rt.anchor.Type != a.Type {
			break
		}
	}
	return resp.Value{}, form.ErrChanged
}
