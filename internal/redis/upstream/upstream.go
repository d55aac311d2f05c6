// Package upstream is how the engine and the migrator reach Redis, whichever
// client or connection lies behind it.
package upstream

import (
	"context"
	"errors"

	"github.com/keytamer-dev/keytamer/internal/redis/resp"
)

// Call is one command to the server, and its outcome.
type Call struct {
	Args []string
	// Key is the index in Args of the key that picks the node, or 0 if any node will do.
	Key int
	// Write says that the call must not be sent again once its outcome is unknown.
	Write bool
	// Commits says that the call is one key's share of a transaction, which may be sent as a part of another call; see form.Share.
	Commits bool
	// Origin is set when the call stands for an application's command: it is what the door
	// put in that command. The Conn may then keep the reply in the door's own form, and
	// fill in Reply only if it is an error. It must send Args, which may be spelt
	// differently (see Spell); they are nil only if the door gave none.
	Origin any
	// Shape, unless zero, says that the caller reads a long reply only through Strings. The Conn may then set Items in place of Reply.
	Shape Shape
	Items []string

	// Reply is the server's answer, an error reply too. Replies to scripts and other
	// calls without an Origin use only the kinds that RESP2 has; a Simple may come as a Bulk.
	Reply resp.Value
	// Err is set if there is no answer. A write may or may not have run.
	Err error
}

// Shape is what a reply that consists of strings looks like.
type Shape uint8

// The shapes.
const (
	List     Shape = iota + 1 // an array of strings
	ScanPage                  // a cursor, and an array of strings
	Pairs                     // members with their scores
)

// Strings returns the strings of the reply, as resp.Value.Strings does. They may share their memory.
func (c *Call) Strings() []string {
	if c.Items != nil {
		return c.Items
	}
	return c.Reply.Strings()
}

// Failure returns why the call failed, by an error reply or for lack of a reply, or nil.
func (c *Call) Failure() error {
	if c.Err != nil {
		return c.Err
	}
	return c.Reply.Err()
}

// ErrWatched is what Multi returns when EXEC ran nothing, because a watched key had changed.
var ErrWatched = errors.New("a watched key changed")

// Conn sends calls to the primaries of one database, as one user. It follows MOVED and ASK.
// A Conn is safe for concurrent use unless its door says otherwise.
type Conn interface {
	// Do pipelines the calls and sets the outcome of each. Calls to one slot run in order.
	Do(ctx context.Context, calls ...*Call)
	// Multi runs calls to one slot between MULTI and EXEC, and sets the outcome of each.
	// It returns an error if the transaction did not run as a whole, or may not have.
	Multi(ctx context.Context, calls ...*Call) error
}
