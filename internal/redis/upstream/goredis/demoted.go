package goredis

import (
	"context"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// After a failover behind one address, the open connections still lead to the old primary. go-redis closes one
// that answers READONLY and sends the command again, but it misses that answer inside a script's reply or
// after a pipeline's first command, and it repeats no call that is marked as a write.

// maxRepeats is how often calls are sent again after READONLY, as go-redis does by default.
const maxRepeats = 3

var readOnlyReply = resp.NewError("READONLY You can't write against a read only replica.")

// saysReadOnly reports whether a reply is that error or holds it. Redis 6.2 puts a script's name and line first.
// A replica refuses a script's first write like all the others, so such a script has changed nothing.
func saysReadOnly(reply *resp.Value) bool {
	if reply.Kind == resp.Error {
		return reply.Is("READONLY") || strings.Contains(reply.Str, "-"+readOnlyReply.Str)
	}
	for i := range reply.Elems {
		if saysReadOnly(&reply.Elems[i]) {
			return true
		}
	}
	return false
}

func metReplica(call *upstream.Call) bool {
	return call.Reply.Kind == resp.Error && call.Reply.Str == readOnlyReply.Str
}

// leaveReplica has go-redis close the connections to a replica, if that has refused any of the calls.
// It reports whether it has, and has then reached a primary.
func (c *Conn) leaveReplica(ctx context.Context, calls []*upstream.Call, pipelined bool) bool {
	at := slices.IndexFunc(calls, func(call *upstream.Call) bool { return metReplica(call) && call.Key > 0 && call.Args != nil })
	if at < 0 {
		return false
	}
	// A replica refuses this write in the form that go-redis knows, and a primary rejects its argument.
	probe := upstream.Keyed("pexpire", calls[at].Args[calls[at].Key], "primary?")
	c.send(ctx, []*upstream.Call{probe}, pipelined) // pipelines may have a pool of their own
	return probe.Err == nil && !metReplica(probe)
}

// toRepeat returns the calls that a replica has refused, with the reads that must come after them.
// It returns none if they follow a command of the application's, which may have opened a MULTI.
func toRepeat(calls []*upstream.Call) []*upstream.Call {
	first := slices.IndexFunc(calls, metReplica)
	if slices.ContainsFunc(calls[:first], func(call *upstream.Call) bool { return call.Origin != nil }) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(calls[first:]), func(call *upstream.Call) bool { return call.Write && !metReplica(call) })
}
