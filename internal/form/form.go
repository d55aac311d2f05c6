// Package form says what a form is: a way to store a key that has grown too big for Redis's own.
//
// Each form is a package below this one. It owns its commands and its refusals, and describes, removes and
// tidies its keys. Package stored lists the forms, and package router gives each command to the right one.
package form

import (
	"context"

	"github.com/keytamer-dev/keytamer/internal/config"
	"github.com/keytamer-dev/keytamer/internal/form/clients"
	"github.com/keytamer-dev/keytamer/internal/form/expiring"
	"github.com/keytamer-dev/keytamer/internal/redis/upstream"
)

// Form is one way to store big keys. Its methods serve an application's commands on them.
//
// A Form has no state, so it is safe for concurrent use and can be compared with ==. It embeds Defaults for the methods that
// it has no use for. Other processes may change any key between two calls, so no method trusts a Route without the server's word.
type Form interface {
	// String says what the form does to a key, as in "the rule allows it to be split".
	String() string
	// Takes reports whether a rule gives its keys to this form.
	Takes(rule *config.Rule) bool
	// Open prepares what a rule that the form takes needs outside Redis. An error keeps the rule from coming into force.
	Open(host *Host, rule *config.Rule) error

	// Handle says how a request is served, or why it cannot be. It does no I/O, and the planner asks it too.
	// Of the request it may use the arguments, Spec, Name and Rule, and Route if that is not nil.
	Handle(r *Request) Handling
	// Pass sees a request that is about to be sent as it is, and may change its call.
	// It returns the calls that are to follow it, if any.
	Pass(c *Client, r *Request, call *upstream.Call) []FollowUp
	// Serve serves one request, or several of one Group in their order. Each has the right number of arguments, and a Route
	// unless it is Always served. For each, Serve sets either the outcome, or Again if nothing of it has run because the key
	// is no longer in this form. It never repeats a write whose outcome is unknown.
	Serve(c *Client, requests []*Request)
	// ObjectToTransaction returns one of a transaction's requests and why it keeps the transaction from being right on
	// keys in this form, or nil. They are those that the form has, none with an Objection. A Transactor is asked about one key at a time. It does no I/O.
	ObjectToTransaction(requests []*Request) (*Request, string)
}

// Marked is a Form that replaces a key by a mark, and keeps its data in parts. A form that is not Marked wraps the others.
type Marked interface {
	Form

	// Marks reports whether the mark that begins with this text is the form's own. A manifest begins with its field's name.
	Marks(start string) bool
	// Look asks a primary about a key, and has the router remember or forget its Route. The type is empty if the key is
	// in this form. Otherwise it is what the server sees, which may be another form's mark.
	Look(c *Client, key string) (keyType string, err error)
	// Describe says what a key with the form's mark holds. It changes nothing. The error is ErrChanged if the mark is gone.
	Describe(ctx context.Context, conn upstream.Conn, key string) (Description, error)
	// Check says whether a mark of this form can be followed to the parts.
	Check(ctx context.Context, conn upstream.Conn, mark Mark) (Health, error)
	// Remove deletes a key at one instant, and frees its parts in short calls. The error is ErrChanged if it is not as described.
	Remove(c *Client, key string, d Description) error
	// RemoveMark deletes a damaged mark, after the caller has searched the keyspace for its parts and deleted those.
	RemoveMark(c *Client, key string) error
	// Tend does the form's share of upkeep, such as collecting garbage. Any number of processes call it about once a second.
	Tend(c *Client) error
	// Keeper returns what frees the parts that an entry among the expiring keys names, or nil if that is another form's.
	Keeper(conn upstream.Conn, entry expiring.Entry) expiring.Keeper
}

// Handling is a form's word on one request.
type Handling struct {
	// Declined leaves the request to the next form that the rule has, if any.
	Declined bool
	// Objection says why the request cannot be right in this form, and gives the way out.
	Objection string
	// Enforced makes an objection a refusal even while the keys are ordinary. The router sets it too, under a rule that enforces.
	Enforced bool
	// Native says that the command is right on the form's mark as it is, so it need not wait for the form.
	Native bool
	// Always has the form serve the request even if its key has no Route.
	Always bool
	// HoldsBack makes a pipeline's later commands on the key wait. They could run while this one is turned away, and overtake it.
	HoldsBack bool
	// Group lets neighbours in a pipeline share round trips, if they have the same form and number. Zero means alone,
	// and a form that has one kind of them uses Shared.
	Group int
}

// Shared is the first Group.
const Shared = 1

// FollowUp is a call that is sent after a command has been passed on, and what to do once it has its outcome.
type FollowUp struct {
	Call *upstream.Call
	Then func()
}

// Route is what a router remembers of a key in some form. It is safe for concurrent use.
type Route interface {
	Form() Marked
	// Type is the key's type as applications see it.
	Type() string
	// Stale reports whether the form should Look at the key again before the route is used.
	Stale() bool
	// TakeTraffic returns the calls to each side since it was last asked, if the key is being moved.
	TakeTraffic() clients.Traffic
}

// Known is a Route that says no more than which form a key was last seen in. That only
// saves a round trip, since the server turns away a command that is sent the wrong way.
type Known struct {
	In Marked
	As string // the type
}

// Form implements Route.
func (k Known) Form() Marked { return k.In }

// Type implements Route.
func (k Known) Type() string { return k.As }

// Stale implements Route.
func (Known) Stale() bool { return false }

// TakeTraffic implements Route.
func (Known) TakeTraffic() clients.Traffic { return clients.Traffic{} }

// Defaults has those methods of a Form that not every form needs. Each does nothing, or what is right for an ordinary key.
type Defaults struct{}

// Open implements Form.
func (Defaults) Open(*Host, *config.Rule) error { return nil }

// Pass implements Form.
func (Defaults) Pass(*Client, *Request, *upstream.Call) []FollowUp { return nil }

// RemoveMark implements Marked.
func (Defaults) RemoveMark(c *Client, key string) error {
	return upstream.RunAll(c.Ctx, c.Conn, upstream.Keyed("unlink", key))
}

// Tend implements Marked.
func (Defaults) Tend(*Client) error { return nil }

// Keeper implements Marked.
func (Defaults) Keeper(upstream.Conn, expiring.Entry) expiring.Keeper { return nil }
