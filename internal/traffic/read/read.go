// Package read describes the reads that a cache or a copy may answer.
package read

import (
	"slices"
	"time"

	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// Read is a command on one key whose reply depends on nothing but the key's content.
type Read struct {
	// Args has the name in lower case, the key, and the rest.
	Args []string
	// WantUntil asks the loader for Until, which costs the server another command.
	WantUntil bool

	// Reply has the kinds that the server gives in RESP3. Others may share it, so it is never changed.
	Reply resp.Value
	Err   error
	// Until is how long the reply may be kept: no longer than the key lives. It is zero if that is unknown.
	Until  time.Time
	Shield clients.Shield
	// Skipped says that there is no outcome: the command is better sent as it is.
	Skipped bool
}

// Loader sets the outcome of each read.
type Loader func(reads []*Read)

// Key returns the key.
func (r *Read) Key() string { return r.Args[1] }

// Failed reports whether the read has an error reply, or none.
func (r *Read) Failed() bool { return r.Err != nil || r.Reply.Kind == resp.Error }

// Shareable reports whether a command of so many words is a Read.
func Shareable(spec *command.Spec, words int) bool {
	switch spec.Name {
	case "exists":
		return words == 2
	case "zrank", "zrevrank": // the reply to WITHSCORE has kinds of its own
		return words == 3
	}
	return spec.Has(command.Shareable) && words >= 2
}

// SetReply takes a reply in any of the forms in which it reaches the engine, and gives it its kinds.
func (r *Read) SetReply(reply resp.Value) {
	double := func(score *resp.Value) {
		if score.Kind == resp.Bulk {
			score.Kind = resp.Double
		}
	}
	switch spec := command.Lookup(r.Args[0]); {
	case spec.Reply == resp.Double:
		double(&reply)
		for i := range reply.Elems {
			double(&reply.Elems[i])
		}
	case reply.Kind != resp.Array:
	case spec.Reply != 0:
		reply.Kind = spec.Reply
	case spec.Has(command.Range) && command.HasOption(r.Args, 4, "withscores"):
		if len(reply.Elems) > 0 && reply.Elems[0].Kind == resp.Array {
			flat := make([]resp.Value, 0, 2*len(reply.Elems))
			for _, pair := range reply.Elems {
				flat = append(flat, pair.Elems...)
			}
			reply.Elems = flat
		}
		for i := 1; i < len(reply.Elems); i += 2 {
			double(&reply.Elems[i])
		}
		reply.Kind = resp.Pairs
	}
	r.Reply = reply
}

// SetUntil takes the reply to a PTTL that was sent after the read, both no sooner than began.
func (r *Read) SetUntil(began time.Time, pttl resp.Value) {
	const never = 10 * 365 * 24 * time.Hour
	switch {
	case pttl.Kind != resp.Int || r.Failed():
	case pttl.Int >= 0:
		r.Until = began.Add(time.Duration(min(pttl.Int, never.Milliseconds())) * time.Millisecond)
	case pttl.Int == -1 || absent(r.Reply, r.Args[0] == "getrange"): // otherwise it has gone in between
		r.Until = began.Add(never)
	}
}

// absent reports whether a missing key gives this reply.
func absent(v resp.Value, emptyText bool) bool {
	return v.Int == 0 && v.Str == "" && (v.Kind != resp.Bulk || emptyText) &&
		!slices.ContainsFunc(v.Elems, func(e resp.Value) bool { return !absent(e, false) })
}
