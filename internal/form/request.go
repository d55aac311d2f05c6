package form

import (
	"errors"
	"time"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/redis/command"
	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// Command is one of an application's commands, and its outcome.
type Command struct {
	// Args may be nil if Origin is set and no key matches.
	Args []string
	// Keys holds the positions of the keys in Args.
	Keys []int
	// Origin is the door's own. It comes back in the Call that passes the command on.
	Origin any
	// Opaque says that the door cannot have the command replaced by others, as inside a MULTI
	// that it does not hold whole. Such a command cannot be right on a key in parts.
	Opaque bool
	// Verbatim says that the door can deliver only the server's own reply, so no stage may make one up.
	Verbatim bool
	// MayShare says that any connection will do, so the command may share a script with other callers' commands.
	MayShare bool
	// TTL is what a guard wants the key to have after the command, unless it has one. Zero asks for nothing.
	TTL time.Duration

	// Reply is the answer, an error reply too, unless Passed or Err is set.
	Reply resp.Value
	// Passed says that the server answered a Call with this Origin, and not with an error.
	Passed bool
	// Err is set if there is no answer. A write may or may not have run.
	Err error
	// HasTTL says that a form has seen to the TTL.
	HasTTL bool
	// Shield says what answered a read in place of the key's own node.
	Shield clients.Shield
}

// Finish sets the outcome. An error reply stays a reply.
func (c *Command) Finish(reply resp.Value, err error) {
	if replyErr, ok := errors.AsType[resp.ReplyError](err); ok {
		reply, err = resp.NewError(string(replyErr)), nil
	}
	c.Reply, c.Err, c.Passed = reply, err, false
}

// Fail sets an error as the outcome.
func (c *Command) Fail(err error) { c.Finish(resp.Value{}, err) }

// Failure returns why the command failed, by an error reply or for lack of a reply, or nil.
func (c *Command) Failure() error {
	if c.Err != nil {
		return c.Err
	}
	return c.Reply.Err()
}

// Request is a Command with what the router has made of it.
type Request struct {
	*Command
	Spec *command.Spec
	Name string // in lower case

	// Key is the first key whose rule has a form, or the first whose rule enforces one. Rule and Form are that key's.
	Key  string
	Rule *config.Rule
	Form Form
	Handling
	// Route is that of the first key which is known to be in parts, or nil.
	Route Route

	// Again is set by a form that has run nothing of the request, and leaves it to the router.
	Again bool
}

// ArityError returns the server's reply to a call with the wrong number of arguments.
func (r *Request) ArityError() resp.ReplyError {
	return resp.ReplyError("ERR wrong number of arguments for '" + r.Name + "' command")
}

// TTLOf returns the TTL that a guard wants the key of some requests to have, or zero.
func TTLOf[R interface{ wantedTTL() time.Duration }](requests []R) time.Duration {
	for _, r := range requests {
		if ttl := r.wantedTTL(); ttl > 0 {
			return ttl
		}
	}
	return 0
}

func (c *Command) wantedTTL() time.Duration { return c.TTL }
