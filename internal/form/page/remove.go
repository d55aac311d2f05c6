package page

import (
	"fmt"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// removeRest takes the reply to the first batch of a removal, and sends the others. Each leaves a command
// that removes the rest, and the last batch is that command itself.
func (q *Query) removeRest(c *form.Client, values []resp.Value) (resp.Value, error) {
	rest, removed := *q, int64(0)
	for {
		removed, rest.from, rest.to = removed+values[0].Int, values[1].Str, values[2].Str
		call := rest.First(int64(inBatch[q.spec.Type]))
		upstream.Run(c.Ctx, c.Conn, call)
		code, next, err := call.Coded()
		if err == nil && code == codeUnordered {
			err = errUnordered
		}
		if err != nil {
			// With the cause's own code, the router or a client might send the command again, and a range of ranks would go twice.
			return resp.Value{}, resp.ReplyError(fmt.Sprintf("ERR keytamer: %s has stopped after removing at least %s elements in batches; "+
				"look at the key before you repeat it: %v", strings.ToUpper(q.Name()), config.Count(removed), err))
		}
		if code == codeDone {
			return q.ofRemoval(removed + next[0].Int), nil
		}
		values = next
	}
}

// ofRemoval returns the reply to a removal of so many elements.
func (q *Query) ofRemoval(removed int64) resp.Value {
	if q.spec.Type == "list" {
		return resp.OK
	}
	return resp.NewInt(removed)
}
