package backend

import (
	"bytes"
	"slices"
	"strings"

	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

const readOnlyRefusal = "READONLY You can't write against a read only replica"

// The starts of errors by which a server says that it ran nothing, and that this will pass.
// Only the server's own wording counts, since a script that has written can return any code.
var (
	replicaRefusals = []string{
		"-" + readOnlyRefusal, "-READONLY Can not run", "-MASTERDOWN Link with MASTER is down",
		"-UNBLOCKED force unblock from blocking operation",
		"-EXECABORT Transaction discarded because of: READONLY",
		"-EXECABORT Transaction discarded because of: Transaction contains write commands but instance is now a read-only",
	}
	loadingRefusals = []string{"-LOADING Redis is loading", "-LOADING Valkey is loading"}
	clusterRefusals = []string{"-TRYAGAIN Multiple keys request", "-CLUSTERDOWN The cluster is down", "-CLUSTERDOWN Hash slot not served"}
)

func (c *Call) startsWithAny(starts []string) bool {
	return slices.ContainsFunc(starts, func(start string) bool { return bytes.HasPrefix(c.Reply, []byte(start)) })
}

// scripted reports whether a script may have had a part in the reply.
func (c *Call) scripted() bool {
	name := c.Args[0]
	return !c.queued && (command.Is(name, "evalsha") || command.Is(name, "eval") || command.Is(name, "fcall") ||
		command.Is(name, "exec") && !c.Is("EXECABORT"))
}

// mentionsReadOnly is a quick test for a reply that is done and no error, and yet may hold a replica's refusal.
func (c *Call) mentionsReadOnly() bool {
	const code = "READONLY "
	return len(c.Reply) > len(code) && !c.streamed && c.scripted() && bytes.Contains(c.Reply, []byte(code))
}

// refusedByReplica reports whether the reply is one that only a replica gives. Nothing was written then, even if the
// refusal lies inside the reply: Redis 6.2 wraps a script's errors, and a script can catch and return them.
func (c *Call) refusedByReplica() bool {
	return c.Err == nil && !c.streamed && (c.startsWithAny(replicaRefusals) || c.mentionsReadOnly() && holdsRefusal(c.Value()))
}

// holdsRefusal looks at errors alone. A string with the same words may be data that a primary has just handed out.
func holdsRefusal(v resp.Value) bool {
	return v.Kind == resp.Error && strings.Contains(v.Str, readOnlyRefusal) || slices.ContainsFunc(v.Elems, holdsRefusal)
}
